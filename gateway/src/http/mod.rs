//! The routes on the `admin` address.

mod caller;
mod config;
mod forward;
mod server;
mod site;
mod sources;
mod teardown;
mod views;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use wire::{Operation, Resource};

pub use self::caller::Caller;
pub use self::forward::Routes;
pub use self::server::Server;
pub use self::site::Site;
pub use self::watch::Watched;
use crate::cluster::{Leaders, Overview};
use crate::registry::{self, Registry};
use crate::reload::{Components, LiveConfig};
use crate::services::source::Sources;
use crate::topics::TopicCatalog;

pub struct Node {
    leaders: Leaders,
    live: LiveConfig,
    sources: Sources,
    topics: TopicCatalog,
    registry: Registry,
    watched: Watched,
    /// Whether Kafka clients are served.
    is_ready: AtomicBool,
}

impl Node {
    pub fn new(
        leaders: Leaders,
        live: LiveConfig,
        Components { sources, topics, .. }: Components,
        registry: Registry,
        watched: Watched,
    ) -> Self {
        Self { leaders, live, sources, topics, registry, watched, is_ready: AtomicBool::new(false) }
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Release);
    }

    fn require_ready(&self) -> Result<(), ApiError> {
        let starting =
            || ApiError(StatusCode::SERVICE_UNAVAILABLE, "the node is starting or stopping; try again".into());
        self.is_ready.load(Ordering::Acquire).then_some(()).ok_or_else(starting)
    }
}

/// An error answer: `{"error": "..."}`.
pub struct ApiError(pub StatusCode, pub String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

pub async fn serve(server: Server, node: Arc<Node>, for_peers: Routes, stop: CancellationToken) {
    let answers = node.watched.answers.clone();
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(node): State<Arc<Node>>| node.require_ready().map(|()| "ok\n")))
        .route("/v1/config", get(config::show).post(config::apply))
        .route("/v1/config/schema", get(config::schema))
        .route("/v1/openapi.json", get(config::openapi))
        .route("/v1/cluster", get(cluster))
        .route("/v1/journals/unopened", get(unopened))
        .route("/v1/sources", get(sources::list))
        .route("/v1/sources/{name}", get(sources::show))
        .route("/v1/sources/{name}/{command}", post(sources::command))
        .route("/v1/sources/{name}/teardown", post(teardown::run))
        .route("/v1/views", get(views::list))
        .merge(watch::routes())
        .route_layer(from_fn_with_state(node.clone(), forward::by_route))
        .merge(
            registry::routes(node.registry.clone()).route_layer(from_fn_with_state(node.clone(), forward::to_registry)),
        )
        .fallback(async || ApiError(StatusCode::NOT_FOUND, "there is no such route".into()))
        .with_state(node.clone());
    for_peers.open(routes.clone(), node, server.users.clone());
    stop.run_until_cancelled(server.serve(routes, answers)).await;
}

async fn cluster(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Overview>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    node.leaders
        .overview()
        .map(Json)
        .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, "this node is not in a cluster".into()))
}

async fn unopened(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let journals = node.leaders.unopened().all().into_iter();
    let journals = Vec::from_iter(journals.map(|(name, error)| json!({"name": name, "error": error})));
    Ok(Json(json!({ "journals": journals })))
}
