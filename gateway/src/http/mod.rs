//! The routes on the `admin` address.

mod caller;
mod metrics;
mod positions;
mod server;
mod sources;

use std::sync::{Arc, OnceLock};

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use tokio_util::sync::CancellationToken;

pub use self::caller::Caller;
pub use self::server::Server;
use crate::pipeline::{History, SourceView};
use crate::registry::{self, Registry};

pub struct Node {
    id: i32,
    sources: Vec<SourceView>,
    pub registry: Registry,
    /// Set when Kafka clients are served.
    retired: OnceLock<Vec<History>>,
}

impl Node {
    pub fn new(id: i32, sources: Vec<SourceView>) -> Self {
        Self { id, sources, registry: Registry::default(), retired: OnceLock::new() }
    }

    pub fn set_ready(&self, retired: Vec<History>) {
        self.retired.get_or_init(|| retired);
    }

    fn retired(&self) -> Result<&[History], Refusal> {
        let starting = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the journals are being opened; try again".into());
        self.retired.get().map(Vec::as_slice).ok_or_else(starting)
    }
}

/// An error answer: `{"error": "..."}`.
pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

pub async fn serve(server: Server, node: Arc<Node>, stop: CancellationToken) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(node): State<Arc<Node>>| node.retired().map(|_| "ok\n")))
        .route("/metrics", get(metrics::show))
        .route("/v1/sources", get(sources::list))
        .route("/v1/sources/{name}", get(sources::show))
        .route("/v1/sources/{name}/{command}", post(sources::command))
        .route("/v1/topics/{topic}/offsets", get(positions::offsets_of))
        .route("/v1/topics/{topic}/partitions/{partition}/offsets/{offset}", get(positions::position_of))
        .merge(registry::routes(node.registry.clone()))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "there is no such route".into()))
        .with_state(node);
    stop.run_until_cancelled(server.serve(routes)).await;
    Ok(())
}
