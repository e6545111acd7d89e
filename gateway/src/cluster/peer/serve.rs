//! The other nodes' connections to this one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use hyper::{Request, Response, StatusCode};
use ids::NodeId;
use percent_encoding::percent_decode_str;
use tiered_storage::Journal;
use tokio::task::JoinSet;
use tokio::time::timeout;
use wire::{Accepted, Limits, Listener, Stream};

use super::channel::{self, CONNECTION_WINDOW_BYTES, Channel, FRAME_MAX_BYTES, WINDOW_BYTES};
use super::{CALL_MAX_BYTES, CALLS, PeerError, Shared, TAILS};

const CONNECTIONS_MAX: usize = 1024;
/// Tails and calls on one connection. Further ones wait at the caller.
const CHANNELS_MAX: u32 = 16 << 10;
const HEADERS_MAX_BYTES: u32 = 16 << 10;
/// For TLS, and then for the handshake.
const GREETING_MAX: Duration = Duration::from_secs(5);
/// Longer than the caller's, which is the end that connects again.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn serve(listener: Listener<Arc<Shared>>) {
    let limits = Limits { connections: CONNECTIONS_MAX, login: GREETING_MAX, ..Limits::default() };
    let converse = async |shared: Arc<Shared>, Accepted { stream, peer, .. }| {
        if let Err(error) = shared.converse(stream).await {
            // A node that is refused says so in its own log.
            tracing::debug!(%peer, "a connection from another node has ended: {error}");
        }
    };
    wire::accept(&[listener], &limits, &mut JoinSet::new(), converse).await;
}

impl Shared {
    async fn converse(self: Arc<Self>, mut stream: Box<dyn Stream>) -> Result<(), PeerError> {
        let greeting = async {
            let caller = self.credentials.answer(&mut stream, self.node, &self.token).await?;
            let connection = h2::server::Builder::new()
                .initial_window_size(WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_frame_size(FRAME_MAX_BYTES)
                .max_concurrent_streams(CHANNELS_MAX)
                .max_pending_accept_reset_streams(CHANNELS_MAX as usize)
                .max_header_list_size(HEADERS_MAX_BYTES)
                .handshake(stream);
            Ok((caller, connection.await.map_err(PeerError::connection)?))
        };
        let (caller, mut connection) = timeout(GREETING_MAX, greeting).await.map_err(PeerError::connection)??;
        let silence = channel::silence(connection.ping_pong(), PATIENCE);
        let accepting = async {
            while let Some(accepted) = connection.accept().await {
                let (request, response) = accepted.map_err(PeerError::connection)?;
                // A call that has begun is finished, even if its caller is lost. A tail ends with the connection.
                tokio::spawn(self.clone().respond(caller, request, response));
            }
            Ok(())
        };
        tokio::select! {
            ended = accepting => ended,
            silent = silence => Err(silent),
        }
    }

    async fn respond(
        self: Arc<Self>,
        caller: NodeId,
        request: Request<RecvStream>,
        mut response: SendResponse<Bytes>,
    ) -> anyhow::Result<()> {
        let path = percent_decode_str(request.uri().path()).decode_utf8()?.into_owned();
        let led = path.strip_prefix(TAILS).and_then(|name| self.journals.read().get(name).cloned());
        let open = || anyhow::Ok(Channel::new(response.send_response(Response::new(()), false)?, request.into_body()));
        if let Some(journal) = led.filter(Journal::is_leading) {
            journal.stream_to(caller, open()?).await?;
        } else if let Some(method) = path.strip_prefix(CALLS) {
            let mut channel = open()?;
            let body = channel.read_all(CALL_MAX_BYTES).await?;
            channel.finish_with((self.handler)(method.to_owned(), body).await)?;
        } else {
            response.send_response(Response::builder().status(StatusCode::NOT_FOUND).body(())?, true)?;
        }
        Ok(())
    }
}
