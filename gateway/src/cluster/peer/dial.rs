//! This node's connections to the others. Each is opened when it is first needed, and again after it fails.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Connection, SendRequest};
use hyper::Request;
use ids::NodeId;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use wire::Stream;

use super::PeerError;
use super::channel::{self, CONNECTION_WINDOW_BYTES, Channel, FRAME_MAX_BYTES, WINDOW_BYTES};
use super::handshake::Credentials;
use crate::client_tls::ClientTls;
use crate::cluster::coordinator::{Member, Roster};

const CONNECT_MAX: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(2);
/// All who need a node share one failure to reach it for this long.
const FAILURE_LIFETIME: Duration = Duration::from_millis(100);

type Outcome = Result<SendRequest<Bytes>, PeerError>;

pub(super) struct Dialer {
    caller: Arc<Caller>,
    roster: watch::Receiver<Arc<Roster>>,
    links: Mutex<HashMap<NodeId, Link>>,
}

struct Caller {
    node: NodeId,
    credentials: Credentials,
    tls: Option<ClientTls>,
}

struct Link {
    /// That of the process at the other end.
    token: String,
    /// `None` while it connects.
    outcome: watch::Receiver<Option<Outcome>>,
    task: AbortOnDropHandle<()>,
}

impl Dialer {
    pub fn new(
        node: NodeId,
        credentials: Credentials,
        tls: Option<ClientTls>,
        roster: watch::Receiver<Arc<Roster>>,
    ) -> Self {
        Self { caller: Arc::new(Caller { node, credentials, tls }), roster, links: Mutex::default() }
    }

    /// Opens a channel to `name` under `route`. A `body` is all that this end sends.
    pub async fn open(&self, node: NodeId, route: &str, name: &str, body: Option<Bytes>) -> Result<Channel, PeerError> {
        let mut outcome = self.link(node)?;
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        let requests = outcome.ok_or_else(|| PeerError::connection("the node has restarted"))??;
        let request = Request::post(format!("http://node{route}{}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        let request = request.body(()).map_err(PeerError::connection)?;
        let opening = async {
            let (response, mut output) = requests.ready().await?.send_request(request, false)?;
            body.map(|body| output.send_data(body, true)).transpose()?;
            Ok::<_, h2::Error>((response.await?, output))
        };
        let (response, output) = opening.await.map_err(PeerError::connection)?;
        if response.status().is_success() {
            Ok(Channel::new(output, response.into_body()))
        } else {
            Err(PeerError::Refused)
        }
    }

    fn link(&self, node: NodeId) -> Result<watch::Receiver<Option<Outcome>>, PeerError> {
        let roster = self.roster.borrow().clone();
        let mut links = self.links.lock();
        let member = roster.members.get(&node);
        let last = links.get(&node);
        // A node that has lost touch with the coordinator may still lead, so a working link outlasts its membership.
        let is_current = |link: &&Link| !link.task.is_finished() && member.is_none_or(|it| it.token == link.token);
        if let Some(link) = last.filter(is_current) {
            return Ok(link.outcome.clone());
        }
        let member = member.ok_or(PeerError::Unknown(node))?.clone();
        let last_failure = last.and_then(|link| link.outcome.borrow().clone()?.err());
        let ((sender, outcome), token) = (watch::channel(None), member.token.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(self.caller.clone().keep(member, sender, last_failure)));
        links.insert(node, Link { token, outcome: outcome.clone(), task });
        Ok(outcome)
    }
}

impl Caller {
    async fn keep(
        self: Arc<Self>,
        to: Member,
        outcome: watch::Sender<Option<Outcome>>,
        last_failure: Option<PeerError>,
    ) {
        let connected = tokio::time::timeout(CONNECT_MAX, self.connect(&to)).await;
        match connected.unwrap_or_else(|_| Err(PeerError::connection(format!("no answer in {CONNECT_MAX:?}")))) {
            Ok((requests, mut connection)) => {
                outcome.send_replace(Some(Ok(requests)));
                let silence = channel::silence(connection.ping_pong(), PATIENCE);
                let error = tokio::select! {
                    ended = connection => ended.err().map(PeerError::connection),
                    silent = silence => Some(silent),
                };
                tracing::debug!(node = to.node_id.0, ?error, "a connection to another node has ended");
            }
            Err(error) => {
                if last_failure.as_ref() != Some(&error) {
                    tracing::warn!("cannot connect to node {} at {}, and will retry: {error}", to.node_id, to.peer);
                }
                outcome.send_replace(Some(Err(error)));
                tokio::time::sleep(FAILURE_LIFETIME).await;
            }
        }
    }

    async fn connect(&self, to: &Member) -> Result<(SendRequest<Bytes>, Connection<Box<dyn Stream>>), PeerError> {
        let mut stream = self.reach(&to.peer).await.map_err(|error| PeerError::connection(format!("{error:#}")))?;
        self.credentials.call(&mut stream, self.node, &to.token).await?;
        h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_MAX_BYTES)
            .enable_push(false)
            .handshake(stream)
            .await
            .map_err(PeerError::connection)
    }

    async fn reach(&self, address: &str) -> anyhow::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = self.tls.clone() else { return Ok(Box::new(socket)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        // Read for each connection, so that a renewed certificate needs no restart.
        let config = tokio::task::spawn_blocking(move || tls.load()).await??;
        let name = ServerName::try_from(host.to_owned())?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, socket).await?))
    }
}
