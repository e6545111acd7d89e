//! The state that connections share, and the loop that accepts them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, warn};

use crate::access::Principal;
use crate::backend::Backend;
use crate::connection;
use crate::fetch_memory::FetchMemory;
use crate::fetch_sessions::FetchSessions;
use crate::frame::Hangup;
use crate::group::{Coordinator, GroupChange, GroupStore};

const CONNECTIONS_MAX: usize = 10_000;
/// Accepting fails for as long as the process has no file descriptor left.
const ACCEPT_RETRY: Duration = Duration::from_millis(250);

/// How clients know and reach this broker.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: i32,
    pub host: String,
    pub port: u16,
    pub cluster_id: String,
}

pub struct Broker {
    pub(crate) node: Node,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) groups: Coordinator,
    pub(crate) fetch_memory: FetchMemory,
    pub(crate) fetch_sessions: FetchSessions,
    pub(crate) anonymous: Arc<Principal>,
}

impl Broker {
    /// `saved` is what `store` holds: the last change to each group's membership and to each of its offsets.
    pub fn new(node: Node, backend: Arc<dyn Backend>, store: Arc<dyn GroupStore>, saved: Vec<GroupChange>) -> Self {
        Self {
            node,
            backend,
            groups: Coordinator::new(store, saved),
            fetch_memory: FetchMemory::new(),
            fetch_sessions: FetchSessions::default(),
            anonymous: Arc::new(Principal::unrestricted()),
        }
    }

    /// Serves until `shutdown`. On return every connection is closed, and nothing more is saved to the store.
    pub async fn serve(self, listener: TcpListener, shutdown: CancellationToken) {
        let broker = Arc::new(self);
        let mut connections = JoinSet::new();
        tokio::select! {
            () = broker.accept(listener, &mut connections) => {}
            () = broker.groups.keep_time() => {}
            () = shutdown.cancelled() => {}
        }
        connections.shutdown().await;
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener, connections: &mut JoinSet<()>) {
        loop {
            let accepted = listener.accept().await;
            while let Some(ended) = connections.try_join_next() {
                if let Err(error) = ended {
                    error!(%error, "a Kafka connection failed");
                }
            }
            match accepted {
                Ok((_, peer)) if connections.len() >= CONNECTIONS_MAX => {
                    warn!(%peer, "refused a Kafka connection: {CONNECTIONS_MAX} are open; close idle clients");
                }
                Ok((stream, peer)) => {
                    connections.spawn(self.clone().converse(stream, peer));
                }
                Err(error) => {
                    warn!(%error, "cannot accept a Kafka connection; check the limit on open files (ulimit -n)");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, mut stream: TcpStream, peer: SocketAddr) {
        let served = async {
            stream.set_nodelay(true)?;
            let (reader, writer) = stream.split();
            connection::serve(&self, reader, writer, peer.ip()).await
        };
        match served.await {
            Ok(()) => {}
            Err(Hangup::Io(error)) => debug!(%peer, %error, "lost a Kafka connection"),
            Err(cause) => warn!(%peer, "closed a Kafka connection: {cause}"),
        }
    }
}
