//! What operators watch a node through: its topics, records and groups, its metrics, and the console.

mod console;
mod groups;
mod metrics;
mod positions;
mod records;
mod refusals;
mod reset;
mod schemas;
mod start;
mod topics;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tiered_storage::Bucket;
use wire::{Operation, Resource};

pub(super) use self::metrics::Answers;
use self::refusals::{UNFIT, bad_request, broken, not_found};
use super::{ApiError, Caller, Node};
use crate::render::Renderers;

/// The parts of a node that are watched.
pub struct Watched {
    pub(super) groups: wire::Groups,
    bucket: Bucket,
    traffic: Arc<wire::Traffic>,
    pub(super) answers: Answers,
    renderers: Renderers,
}

impl Watched {
    pub fn new(groups: wire::Groups, bucket: Bucket, traffic: Arc<wire::Traffic>) -> Self {
        Self { groups, bucket, traffic, answers: Answers::default(), renderers: Renderers::default() }
    }
}

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/", get(console::page))
        .route("/console/{file}", get(console::file))
        .route("/metrics", get(metrics::show))
        .route("/v1/node", get(node))
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{topic}", get(topics::show))
        .route("/v1/topics/{topic}/offsets", get(start::show))
        .route("/v1/topics/{topic}/partitions/{partition}/offsets/{offset}", get(positions::show))
        .route("/v1/topics/{topic}/records", get(records::show))
        .route("/v1/topics/{topic}/schemas", get(schemas::show))
        .route("/v1/groups", get(groups::list))
        .route("/v1/groups/{group}", get(groups::show))
        .route("/v1/groups/{group}/reset", post(reset::reset))
}

async fn node(State(node): State<Arc<Node>>, caller: Caller) -> Json<Value> {
    Json(json!({
        "node": node.leaders.node_id(),
        "version": env!("CARGO_PKG_VERSION"),
        "user": caller.0.name(),
        "sees_cluster": caller.may(Operation::Describe, Resource::Cluster),
    }))
}

/// Does work that grows with the number of topics away from the threads that serve consumers.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(broken)
}
