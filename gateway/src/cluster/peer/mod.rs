//! The connections between nodes, which carry journals' tails and calls.
//!
//! A node opens at most one to each other node. After TLS, if configured, and the `handshake`, it speaks HTTP/2, whose
//! flow control keeps a slow tail from holding up the others: `/tails/<journal>` is an open stream in both directions,
//! and `/calls/<method>` is a request with an answer.

mod channel;
mod dial;
mod handshake;
mod serve;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use capture::Backoff;
use futures::future::BoxFuture;
use ids::NodeId;
use parking_lot::RwLock;
use tiered_storage::{Follower, Journal, Leader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use wire::{Listener, ServerTls, TlsFiles};

use self::dial::Dialer;
use self::handshake::Credentials;
use super::coordinator::{Member, Roster};
use crate::client_tls::ClientTls;
use crate::config::ClusterConfig;

const TAILS: &str = "/tails/";
const CALLS: &str = "/calls/";
const CALL_MAX_BYTES: usize = 16 << 20;
/// The pause before a tail is asked for again, which doubles while that fails at once.
const RETRY_MIN: Duration = Duration::from_millis(20);
const RETRY_MAX: Duration = Duration::from_millis(500);

/// Answers a call, given its method and body.
pub type Handler = Arc<dyn Fn(String, Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// A call that failed may have been carried out.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PeerError {
    #[error("node {0} is not a member of the cluster")]
    Unknown(NodeId),
    #[error("the connection failed: {0}; check that nodes can reach one another's `cluster.advertise`")]
    Connection(String),
    #[error(
        "the other end does not speak logweir's protocol between nodes; check `cluster.advertise` and `cluster.tls`"
    )]
    NotAPeer,
    #[error("the other node speaks only version {0} of the protocol between nodes; upgrade by one release at a time")]
    Version(u16),
    #[error("the nodes do not trust each other; give all of them the same `cluster.secret`")]
    Untrusted,
    #[error("the other node does not serve this now")]
    Refused,
    #[error("a call between nodes, or its answer, has more than {CALL_MAX_BYTES} bytes")]
    TooLarge,
}

impl PeerError {
    fn connection(cause: impl Display) -> Self {
        Self::Connection(cause.to_string())
    }
}

/// Everything stops when the last clone is dropped.
#[derive(Clone)]
pub struct Peers {
    shared: Arc<Shared>,
    stop: CancellationToken,
    _stop_on_drop: Arc<DropGuard>,
}

struct Shared {
    node: NodeId,
    token: String,
    credentials: Credentials,
    dialer: Dialer,
    handler: Handler,
    journals: RwLock<HashMap<String, Journal>>,
}

impl Peers {
    pub fn start(
        config: &ClusterConfig,
        socket: TcpListener,
        me: &Member,
        roster: watch::Receiver<Arc<Roster>>,
        handler: Handler,
    ) -> anyhow::Result<Self> {
        let tls = config.tls.clone().map(|tls| {
            let client = ClientTls { ca: Some(tls.ca.clone()), identity: Some((tls.cert.clone(), tls.key.clone())) };
            let files =
                TlsFiles { cert: tls.cert, key: tls.key, client_ca: Some(tls.ca), is_client_cert_optional: false };
            anyhow::Ok((Arc::new(ServerTls::load(files)?), client))
        });
        let (server_tls, client_tls) = tls.transpose().context("cannot use `cluster.tls`")?.unzip();
        let credentials = Credentials::new(config.secret.as_ref());
        let shared = Arc::new(Shared {
            node: me.node_id,
            token: me.token.clone(),
            dialer: Dialer::new(me.node_id, credentials.clone(), client_tls, roster),
            credentials,
            handler,
            journals: RwLock::default(),
        });
        let stop = CancellationToken::new();
        let listener = Listener { socket, tls: server_tls, context: shared.clone() };
        tokio::spawn(stop.clone().run_until_cancelled_owned(serve::serve(listener)));
        Ok(Self { shared, _stop_on_drop: Arc::new(stop.clone().drop_guard()), stop })
    }

    /// From now on the journal follows whichever other node leads it, and feeds the others while this one does.
    pub fn add(&self, follower: Follower) {
        let journal = follower.journal();
        self.shared.journals.write().insert(journal.name().to_owned(), journal);
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(self.shared.clone().follow(follower)));
    }

    /// Has a node's [`Handler`] answer. It takes as long as that does, unless the node is lost or falls silent.
    pub async fn call(&self, node: NodeId, method: &str, body: Bytes) -> Result<Bytes, PeerError> {
        if node == self.shared.node {
            return Ok((self.shared.handler)(method.to_owned(), body).await);
        }
        if body.len() > CALL_MAX_BYTES {
            return Err(PeerError::TooLarge);
        }
        self.shared.dialer.open(node, CALLS, method, Some(body)).await?.read_all(CALL_MAX_BYTES).await
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, follower: Follower) {
        loop {
            let Leader { epoch, node } = follower.journal().leader();
            match node.filter(|node| *node != self.node) {
                Some(node) => tokio::select! {
                    () = follower.succeeded(epoch) => {}
                    () = self.follow_node(&follower, node) => {}
                },
                None => follower.succeeded(epoch).await,
            }
        }
    }

    /// Never returns.
    async fn follow_node(&self, follower: &Follower, node: NodeId) {
        let journal = follower.journal();
        let mut backoff = Backoff::new(RETRY_MIN, RETRY_MAX);
        loop {
            let started = tokio::time::Instant::now();
            let following = async {
                let channel = self.dialer.open(node, TAILS, journal.name(), None).await?;
                anyhow::Ok(follower.follow(channel).await?)
            };
            if let Err(error) = following.await {
                tracing::debug!(journal = journal.name(), node = node.0, "no tail from the leader: {error}");
            }
            if started.elapsed() > RETRY_MAX {
                backoff.reset();
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}
