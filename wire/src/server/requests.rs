//! One connection's requests. They are answered in order, and but for writes one at a time, as Kafka does.
//!
//! A large request and the records of a response hold memory that all connections share. A connection keeps it only
//! while it keeps pace or nobody else needs it, so a client that stalls loses its own connection and nothing more.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::broker::Broker;
use crate::connection::frame::{ConnectionError, Response};
use crate::connection::memory_budget::{MemoryBudget, Reservation};
use crate::connection::pipeline::{PendingResponses, is_write};
use crate::connection::session::Session;
use crate::net::principal::Principal;
use crate::net::quota::Quota;
use crate::{api, clock};

/// A request up to this size takes no shared memory, so heartbeats and most fetches never wait for it.
/// It is also the largest request before a login.
const SMALL_REQUEST_MAX_BYTES: usize = 16 << 10;
/// How far a client may fall behind `PACE_MIN_BYTES_PER_SECOND` while another needs the memory that it holds.
const STALL_MAX: Duration = Duration::from_secs(1);
const PACE_MIN_BYTES_PER_SECOND: f64 = 128.0 * 1024.0;
/// How long a large request may wait for its answer while another needs its memory. Clients time out by then.
const HOLD_MAX: Duration = Duration::from_secs(30);

struct Frame {
    /// Without its length.
    bytes: Bytes,
    reservation: Option<Reservation>,
}

pub(crate) async fn serve(
    broker: &Arc<Broker>,
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Send + Unpin + 'static,
    session: Arc<Session>,
) -> Result<(), ConnectionError> {
    let mut reader = BufReader::new(reader);
    let mut login_deadline = clock::now() + broker.limits.login;
    let (mut pending, mut has_moved_records) = (PendingResponses::default(), false);
    loop {
        while let Some(response) = pending.next(&mut reader).await? {
            writer = deliver(broker, response, writer).await?;
        }
        if session.is_refused() {
            break;
        }
        let principal = session.principal();
        let quota = principal.as_ref().and_then(|principal| principal.quota.as_deref());
        if let Some(quota) = quota.filter(|_| has_moved_records) {
            // The next request waits in the client's socket, where it takes none of the shared memory.
            quota.wait().await;
        }
        let (deadline, max_bytes) = match principal {
            Some(_) => (clock::now() + broker.limits.idle, broker.limits.request_bytes),
            None => (login_deadline, SMALL_REQUEST_MAX_BYTES),
        };
        let mut revoked = pin!(revocation(principal.as_deref()));
        let frame = tokio::select! {
            biased;
            () = &mut revoked => break,
            frame = timeout_at(deadline, read_frame(broker, &mut reader, max_bytes)) => frame,
        };
        let Ok(frame) = frame else { break };
        let Some(Frame { bytes, reservation }) = frame? else { break };
        if let Some(principal) = &principal {
            if principal.has_expired() && !is_one_of(&bytes, &[ApiKey::SaslHandshake]) {
                return Err(ConnectionError::Expired);
            }
            // For a login that begins with this request.
            login_deadline = clock::now() + broker.limits.login;
        }
        // Only these count towards a quota and wait for it: a delayed heartbeat would cost a consumer its partitions.
        has_moved_records = is_one_of(&bytes, &[ApiKey::Fetch, ApiKey::ShareFetch, ApiKey::Produce]);
        // A user who changes their own password must still learn that it has worked.
        let may_be_dropped = !is_write(&bytes) && !is_one_of(&bytes, &[ApiKey::AlterUserScramCredentials]);
        let response = tokio::select! {
            biased;
            () = &mut revoked, if may_be_dropped => break,
            response = answer(broker, bytes, &session, quota.filter(|_| has_moved_records)) => response?,
            () = closed(&mut reader), if may_be_dropped => break,
            () = in_the_way(clock::now() + HOLD_MAX, &broker.request_memory), if reservation.is_some() => {
                return Err(ConnectionError::Stalled);
            }
        };
        pending.push(response);
    }
    // A TLS client takes an end without notice for an attack.
    let _ = timeout(STALL_MAX, writer.shutdown()).await;
    Ok(())
}

/// Resolves when the user is changed or removed. Its client connects again, and gets the permissions that it has then.
async fn revocation(principal: Option<&Principal>) {
    match principal {
        Some(principal) => principal.revoked.cancelled().await,
        None => std::future::pending().await,
    }
}

fn is_one_of(frame: &[u8], keys: &[ApiKey]) -> bool {
    keys.iter().any(|key| frame.starts_with(&(*key as i16).to_be_bytes()))
}

async fn answer(
    broker: &Broker,
    frame: Bytes,
    session: &Arc<Session>,
    quota: Option<&Quota>,
) -> Result<Response, ConnectionError> {
    if session.expects_bare_message() {
        return Ok(Response::bare(&session.continue_login(&broker.users, &frame).await?));
    }
    let Some(quota) = quota else { return api::answer(broker, frame, session).await };
    quota.wait().await;
    quota.charge(frame.len());
    api::answer(broker, frame, session).await.inspect(|response| quota.charge(response.size_bytes()))
}

/// The next request, or `None` if the client has closed the connection.
async fn read_frame(
    broker: &Broker,
    reader: &mut BufReader<impl AsyncRead + Unpin>,
    max_bytes: usize,
) -> Result<Option<Frame>, ConnectionError> {
    if reader.fill_buf().await?.is_empty() {
        return Ok(None);
    }
    let size = reader.read_u32().await? as usize;
    if size > max_bytes {
        return Err(ConnectionError::FrameSize { max_bytes });
    }
    // All at once, or two requests could each wait for the other's half.
    let reservation = if size > SMALL_REQUEST_MAX_BYTES { broker.request_memory.reserve(size).await } else { None };
    let (mut frame, mut pace) = (Vec::new(), Pace::new());
    while frame.len() < size {
        let missing = size - frame.len();
        if frame.len() == frame.capacity() {
            // The buffer grows as bytes arrive, so that a claimed length costs nothing.
            frame.reserve_exact(frame.len().max(SMALL_REQUEST_MAX_BYTES).min(missing));
        }
        let mut room = (&mut frame).limit(missing);
        tokio::select! {
            biased;
            read = reader.read_buf(&mut room) => match read? {
                0 => return Ok(None),
                bytes => pace.advance(bytes),
            },
            () = in_the_way(pace.due, &broker.request_memory), if reservation.is_some() => return Err(ConnectionError::Stalled),
        }
    }
    Ok(Some(Frame { bytes: frame.into(), reservation }))
}

/// Resolves if the client goes away with no further request, so that its long poll does not outlive it.
async fn closed(reader: &mut BufReader<impl AsyncRead + Unpin>) {
    if reader.fill_buf().await.is_ok_and(|next_request| !next_request.is_empty()) {
        std::future::pending().await
    }
}

/// Sends a response on the threads that suit it, and gives the writer back.
async fn deliver<W>(broker: &Arc<Broker>, response: Response, writer: W) -> Result<W, ConnectionError>
where
    W: AsyncWrite + Send + Unpin + 'static,
{
    let Some(runtime) = broker.replay_throttle.runtime.as_ref().filter(|_| response.has_history) else {
        return send(broker, response, writer).await;
    };
    let broker = broker.clone();
    let sending = runtime.spawn(async move { send(&broker, response, writer).await });
    AbortOnDropHandle::new(sending).await.map_err(std::io::Error::from)?
}

async fn send<W: AsyncWrite + Unpin>(
    broker: &Broker,
    mut response: Response,
    mut writer: W,
) -> Result<W, ConnectionError> {
    let holds_memory = response.holds_fetch_memory();
    let idle = broker.limits.idle;
    let mut pace = Pace::new();
    while !response.is_sent() {
        tokio::select! {
            biased;
            sent = timeout(idle, response.send_some(&mut writer)) => {
                pace.advance(sent.map_err(|_| ConnectionError::Stalled)??);
            }
            () = in_the_way(pace.due, &broker.fetch_memory), if holds_memory => return Err(ConnectionError::Stalled),
        }
    }
    drop(response);
    timeout(idle, writer.flush()).await.map_err(|_| ConnectionError::Stalled)??;
    Ok(writer)
}

/// Resolves once it is past `due` and another connection waits for `memory`.
async fn in_the_way(due: Instant, memory: &MemoryBudget) {
    sleep_until(due).await;
    memory.wanted().await;
}

/// When a transfer counts as stalled, unless more of it moves.
struct Pace {
    due: Instant,
}

impl Pace {
    fn new() -> Self {
        Self { due: clock::now() + STALL_MAX }
    }

    fn advance(&mut self, bytes: usize) {
        let (now, earned) = (clock::now(), Duration::from_secs_f64(bytes as f64 / PACE_MIN_BYTES_PER_SECOND));
        self.due = (self.due.max(now) + earned).min(now + STALL_MAX);
    }
}
