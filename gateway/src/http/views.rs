//! The views in force, and what is wrong with any of them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node};
use crate::topics::ViewStatus;

#[derive(Serialize, ToSchema)]
pub(super) struct ViewList {
    views: Vec<ViewStatus>,
}

/// The views, and what is wrong with any.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/views", responses((status = 200, body = ViewList)))]
pub(super) async fn list_views(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<ViewList>, ApiError> {
    // A problem can name what a view hides, so this is not for those who may only read the view.
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    Ok(Json(ViewList { views: node.topics.view_statuses() }))
}
