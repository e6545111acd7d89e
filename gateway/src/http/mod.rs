//! The routes on the `admin` address.

mod audits;
mod caller;
mod config;
mod console;
mod error;
mod event_positions;
mod forward;
mod groups;
mod metrics;
mod node;
mod offsets;
mod openapi;
mod positions;
mod records;
mod registry;
mod reset;
mod routes;
mod server;
mod sinks;
mod site;
mod sources;
mod sync;
mod teardown;
mod topic_changes;
mod topic_schemas;
mod topics;
mod views;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use tiered_storage::Bucket;
use tokio_util::sync::CancellationToken;

use self::caller::Caller;
use self::error::{ApiError, internal};
pub use self::forward::Routes;
use self::metrics::ResponseCounts;
pub use self::server::Server;
pub use self::site::Site;
use crate::cluster::Leaders;
use crate::registry::Registry;
use crate::reload::{Components, LiveConfig};
use crate::render::Renderers;
use crate::services::sinks::Sinks;
use crate::services::source::Sources;
use crate::sync::GroupSync;
use crate::topics::TopicCatalog;

/// What the handlers see of this node.
pub struct Node {
    pub leaders: Leaders,
    live: LiveConfig,
    sources: Sources,
    topics: TopicCatalog,
    sinks: Sinks,

    registry: Registry,
    groups: wire::Groups,
    pub sync: GroupSync,
    bucket: Bucket,
    traffic: Arc<wire::Traffic>,
    responses: ResponseCounts,
    renderers: Renderers,
    /// Whether Kafka clients are served.
    is_ready: AtomicBool,
}

impl Node {
    pub fn new(
        leaders: Leaders,
        live: LiveConfig,
        Components { sources, topics, sinks, .. }: Components,
        registry: Registry,
        groups: wire::Groups,
        bucket: Bucket,
        traffic: Arc<wire::Traffic>,
    ) -> Self {
        Self {
            sync: GroupSync::new(groups.clone(), topics.clone(), sources.clone(), leaders.clone()),
            leaders,
            live,
            sources,
            topics,
            sinks,
            registry,
            groups,
            bucket,
            traffic,
            responses: ResponseCounts::default(),
            renderers: Renderers::default(),
            is_ready: AtomicBool::new(false),
        }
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

pub async fn serve(server: Server, node: Arc<Node>, for_peers: Routes, stop: CancellationToken) {
    let responses = node.responses.clone();
    let router = routes::router(&node);
    for_peers.open(router.clone(), node, server.users.clone());
    stop.run_until_cancelled(server.serve(router, responses)).await;
}

/// Does work that grows with the number of topics away from the threads that serve consumers.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(internal)
}
