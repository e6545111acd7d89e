//! The state that connections share, and the loop that accepts them.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::backend::Backend;
use crate::cluster::Cluster;
use crate::connection;
use crate::fetch_sessions::FetchSessions;
use crate::frame::Hangup;
use crate::group::Groups;
use crate::limits::Limits;
use crate::listener::{self, Accepted, Listener};
use crate::login::Users;
use crate::memory_budget::MemoryBudget;
use crate::precedence::Precedence;
use crate::produce::TopicStore;
use crate::session::{Endpoint, Session};
use crate::spread::Turns;
use crate::traffic::Traffic;

/// How clients know this broker.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: i32,
    pub cluster_id: String,
}

pub struct Broker {
    pub(crate) node: Node,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    pub(crate) turns: Turns,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) topics: Arc<dyn TopicStore>,
    pub(crate) groups: Groups,
    pub(crate) fetch_memory: MemoryBudget,
    pub(crate) request_memory: MemoryBudget,
    pub(crate) users: Arc<Users>,
    pub(crate) limits: Limits,
    pub(crate) fetch_sessions: FetchSessions,
    pub(crate) precedence: Precedence,
    pub(crate) traffic: Arc<Traffic>,
}

impl Broker {
    pub fn new(node: Node, backend: Arc<dyn Backend>, topics: Arc<dyn TopicStore>, groups: Groups) -> Self {
        let limits = Limits::default();
        Self {
            turns: Turns::of(node.id),
            node,
            cluster: None,
            backend,
            topics,
            groups,
            fetch_memory: MemoryBudget::new(limits.fetch_memory_bytes),
            request_memory: MemoryBudget::new(limits.request_memory_bytes),
            precedence: Precedence::new(limits.replay_bytes_per_second),
            users: Arc::new(Users::new(Vec::new(), limits.failed_logins_per_minute)),
            limits,
            fetch_sessions: FetchSessions::default(),
            traffic: Arc::default(),
        }
    }

    /// Without this there are no users, and the limits are the defaults.
    pub fn restrict(self, users: Arc<Users>, limits: Limits) -> Self {
        let fetch_memory = MemoryBudget::new(limits.fetch_memory_bytes);
        let request_memory = MemoryBudget::new(limits.request_memory_bytes);
        let precedence = Precedence::new(limits.replay_bytes_per_second);
        Self { fetch_memory, request_memory, precedence, users, limits, ..self }
    }

    /// Writes responses with history on `runtime`, whose threads should give way to others. Call it after `restrict`.
    pub fn write_history_on(mut self, runtime: Handle) -> Self {
        self.precedence.runtime = Some(runtime);
        self
    }

    /// Without this it is the only broker.
    pub fn join(self, cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    pub fn count_in(self, traffic: Arc<Traffic>) -> Self {
        Self { traffic, ..self }
    }

    /// Serves until `shutdown`. On return every connection is closed.
    pub async fn serve(self, listeners: Vec<Listener<Arc<Endpoint>>>, shutdown: CancellationToken) {
        let broker = Arc::new(self);
        let mut connections = JoinSet::new();
        let shared = broker.clone();
        let converse = move |endpoint, accepted| shared.clone().converse(endpoint, accepted);
        tokio::select! {
            () = listener::accept(&listeners, &broker.limits, &mut connections, converse) => {}
            () = broker.groups.keep_time() => {}
            () = shutdown.cancelled() => {}
        }
        drop(listeners);
        connections.shutdown().await;
    }

    async fn converse(self: Arc<Self>, endpoint: Arc<Endpoint>, Accepted { stream, peer, certified_names }: Accepted) {
        let session = Session::new(&self.users, endpoint, peer.ip(), &certified_names);
        let _connected = self.traffic.connect();
        let (reader, writer) = tokio::io::split(stream);
        let served = connection::serve(&self, reader, writer, Arc::new(session));
        match served.await {
            // A refused login is logged where it is refused.
            Ok(()) | Err(Hangup::Login(_)) => {}
            Err(Hangup::Io(error)) => debug!(%peer, %error, "lost a Kafka connection"),
            Err(cause) => warn!(%peer, "closed a Kafka connection: {cause}"),
        }
    }
}
