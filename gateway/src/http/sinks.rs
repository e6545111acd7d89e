//! The status of sinks, and the command to one that has stopped.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::error::not_found;
use super::sources::CommandOutcome;
use super::{ApiError, Caller, Node};
use crate::services::sinks::SinkStatus;

#[derive(Serialize, ToSchema)]
pub(super) struct SinkList {
    sinks: Vec<SinkStatus>,
}

/// The status of every sink.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/sinks", responses((status = 200, body = SinkList)))]
pub(super) async fn list_sinks(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<SinkList>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    Ok(Json(SinkList { sinks: node.sinks.statuses() }))
}

/// Has a sink that has stopped try again.
///
/// Needs `alter` on the cluster.
#[utoipa::path(post, path = "/v1/sinks/{sink}/retry", responses((status = 200, body = CommandOutcome)))]
pub(super) async fn retry_sink(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<CommandOutcome>, ApiError> {
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    match node.sinks.retry(&name) {
        true => Ok(Json(CommandOutcome { done: "trying again".to_owned() })),
        false if node.sinks.statuses().iter().any(|sink| sink.name == name) => {
            Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, "no node runs the sink at the moment; try again".into()))
        }
        false => Err(not_found(format!("there is no sink `{name}`"))),
    }
}
