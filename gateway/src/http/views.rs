//! The views in force, and what is wrong with any of them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node};

/// A problem can name what a view hides, so this is not for those who may only read the view.
pub(super) async fn list(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    Ok(Json(json!({ "views": node.topics.view_statuses() })))
}
