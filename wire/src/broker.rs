//! The state that connections share, and the loop that accepts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::backend::Backend;
use crate::cluster::Cluster;
use crate::connection;
use crate::connection::frame::Hangup;
use crate::connection::memory_budget::MemoryBudget;
use crate::connection::session::{Endpoint, Session};
use crate::fetch::precedence::Precedence;
use crate::fetch::sessions::FetchSessions;
use crate::fetch::spread::Turns;
use crate::group::Groups;
use crate::net::limits::Limits;
use crate::net::listener::{self, Accepted, Listener};
use crate::net::login::Users;
use crate::net::traffic::Traffic;
use crate::produce::TopicStore;

/// How long a broker that has left its cluster still names the others. Clients reconnect within a second.
const FAREWELL: Duration = Duration::from_secs(3);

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
    has_left: AtomicBool,
}

impl Broker {
    pub fn new(
        node: Node,
        backend: Arc<dyn Backend>,
        topics: Arc<dyn TopicStore>,
        groups: Groups,
        users: Arc<Users>,
        limits: Limits,
    ) -> Self {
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
            users,
            limits,
            fetch_sessions: FetchSessions::default(),
            traffic: Arc::default(),
            has_left: AtomicBool::new(false),
        }
    }

    /// Writes responses with history on `runtime`, whose threads should give way to others.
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
    ///
    /// Clients refresh their list of brokers only every few minutes, so some may know of none that stays. A closed
    /// connection makes them ask again, and this broker is there a little longer to answer.
    pub async fn serve(self, listeners: Vec<Listener<Arc<Endpoint>>>, shutdown: CancellationToken) {
        let broker = Arc::new(self);
        let mut connections = JoinSet::new();
        let shared = broker.clone();
        let converse = move |endpoint, accepted| shared.clone().converse(endpoint, accepted);
        tokio::select! {
            () = listener::accept(&listeners, &broker.limits, &mut connections, converse.clone()) => {}
            () = broker.groups.keep_time() => {}
            () = shutdown.cancelled() => {}
        }
        if broker.traffic.connections() > 0 && broker.has_serving_peers() {
            broker.has_left.store(true, Ordering::Relaxed);
            connections.shutdown().await;
            let _ = timeout(FAREWELL, listener::accept(&listeners, &broker.limits, &mut connections, converse)).await;
        }
        drop(listeners);
        connections.shutdown().await;
    }

    /// It then serves no records, and names only the other brokers.
    pub(crate) fn has_left(&self) -> bool {
        self.has_left.load(Ordering::Relaxed)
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
