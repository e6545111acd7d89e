//! This node, its health and its cluster.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::error::not_found;
use super::{ApiError, Caller, Node, routes};
use crate::cluster::Overview;

/// 200 while the process runs.
#[utoipa::path(get, path = "/healthz", security(), responses((status = 200, body = String)))]
pub(super) async fn alive() -> &'static str {
    "ok\n"
}

/// 200 once Kafka clients are served.
#[utoipa::path(get, path = "/readyz", security(), responses((status = 200, body = String)))]
pub(super) async fn ready(State(node): State<Arc<Node>>) -> Result<&'static str, ApiError> {
    node.require_ready().map(|()| "ok\n")
}

#[derive(Serialize, ToSchema)]
pub(super) struct NodeIdentity {
    node: i32,
    version: &'static str,
    user: String,
    /// Whether the caller may describe the cluster.
    sees_cluster: bool,
}

/// This node, and the caller.
#[utoipa::path(get, path = "/v1/node", responses((status = 200, body = NodeIdentity)))]
pub(super) async fn show_node(State(node): State<Arc<Node>>, caller: Caller) -> Json<NodeIdentity> {
    Json(NodeIdentity {
        node: node.leaders.node_id().0,
        version: env!("CARGO_PKG_VERSION"),
        user: caller.0.name().to_owned(),
        sees_cluster: caller.may(Operation::Describe, Resource::Cluster),
    })
}

/// The nodes and each journal's leader; 404 on a single node.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/cluster", responses((status = 200, body = Overview)))]
pub(super) async fn show_cluster(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Overview>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    node.leaders.overview().map(Json).ok_or_else(|| not_found("this node is not in a cluster".into()))
}

#[derive(Serialize, ToSchema)]
pub(super) struct UnopenedJournals {
    journals: Vec<UnopenedJournal>,
}

#[derive(Serialize, ToSchema)]
struct UnopenedJournal {
    name: String,
    error: String,
}

/// The journals that this node has failed to open, and tries again.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/journals/unopened", responses((status = 200, body = UnopenedJournals)))]
pub(super) async fn list_unopened_journals(
    State(node): State<Arc<Node>>,
    caller: Caller,
) -> Result<Json<UnopenedJournals>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let unopened = node.leaders.unopened().all().into_iter();
    let journals = unopened.map(|(name, error)| UnopenedJournal { name, error }).collect();
    Ok(Json(UnopenedJournals { journals }))
}

/// This description.
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, body = Object)))]
pub(super) async fn openapi() -> Json<Value> {
    Json(routes::description())
}
