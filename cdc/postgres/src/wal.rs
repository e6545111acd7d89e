//! The replication stream, or a step of catching up in its place, and what the server is told about it.
//!
//! Invariant: the server hears only of positions that are committed in the journal, since it may then discard the
//! log before them. A task of its own does the telling, so that a reader that waits is not taken for dead.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use capture::{SourceError, now_us};
use futures::FutureExt;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Lsn;
use super::catch_up::{self, Step};
use super::client::{Client, Error, Frames, Mode, ServerError, Socket, identifier};
use super::pgoutput::{EPOCH_US, Input, Malformed, Message};
use super::server::Server;

/// Each report asks for an answer, which says where the log ends. That is how a quiet database passes the horizon.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A server that shuts down waits until all that it sent is confirmed. So with commits stalled, the reader leaves.
const STALL_MAX: Duration = Duration::from_secs(10);
/// Less than a TLS record, so a read that gives this little has emptied the socket.
const SMALL_READ_BYTES: usize = 16_000;
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// Before version 15 a server is silent while it passes over a large transaction.
const OLD_SERVER_SILENCE_MAX: Duration = Duration::from_secs(600);
/// A slot that is invalid, or a publication that did not exist when a change was made.
const CANNOT_DECODE: [&str; 3] = ["55000", "42704", "58P01"];
/// Text that the database's own encoding does not allow, or that UTF-8 lacks.
const CANNOT_CONVERT: [&str; 2] = ["22021", "22P05"];

pub(super) enum Frame {
    /// A message of `pgoutput`, and the place of the record that it came from.
    Data(Lsn, Bytes),
    /// Every transaction that ends by `end` has been sent. A server that shuts down waits until that is confirmed.
    Keepalive { end: Lsn, is_waiting: bool },
    /// The last frame of a step, with the bytes that the step had.
    StepEnd(Step, u64),
}

impl Frame {
    /// Between two transactions: whether all that commit before `place` have been sent.
    pub fn reaches(&self, place: Lsn) -> bool {
        match self {
            Self::Data(_, bytes) => match Message::parse(bytes) {
                Ok(Message::Begin { commit, .. }) => commit >= place,
                Ok(Message::Logical { lsn, .. }) => lsn > place,
                _ => false,
            },
            Self::Keepalive { end, .. } => *end >= place,
            Self::StepEnd(..) => false,
        }
    }
}

pub(super) struct Wal {
    frames: Frames,
    step: Option<Step>,
    received_bytes: u64,
    reporter: Option<JoinHandle<()>>,
    source: String,
    silence_max: Duration,
    silent_since: Option<Instant>,
}

impl Drop for Wal {
    fn drop(&mut self) {
        self.reporter.iter().for_each(JoinHandle::abort);
    }
}

impl Wal {
    /// `committed` gives the position that is durable, and how long the next commit has been waiting. After a change
    /// of `leaving` the server is told that position at once, and for the last time.
    pub async fn open(
        server: &Server,
        publications: &[&str],
        (from, step): (Lsn, Option<Step>),
        committed: impl Fn() -> (Lsn, Duration) + Send + 'static,
        leaving: watch::Receiver<()>,
    ) -> Result<Self, SourceError> {
        let names = publications.iter().map(|name| identifier(name)).collect::<Vec<_>>().join(",");
        let Client { frames, writer } = match step {
            Some(step) => step.start(server, &names).await?,
            None => start_streaming(server, &names, from).await?,
        };
        let silence_max = if server.version < 150_000 { OLD_SERVER_SILENCE_MAX } else { SILENCE_MAX };
        // The reader meets the same failure as the reporter, and tells of it.
        let reporter = step.is_none().then(|| tokio::spawn(report(writer, committed, leaving).map(drop)));
        let source = server.endpoint.options.source.name.clone();
        Ok(Self { frames, step, received_bytes: 0, reporter, source, silence_max, silent_since: None })
    }

    pub fn is_catching_up(&self) -> bool {
        self.step.is_some()
    }

    /// The next frame that has been read already.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<Frame>, SourceError> {
        while let Some((tag, body)) = self.frames.buffered()? {
            match tag {
                b'd' => return Ok(Some(self.frame(body).map_err(Error::from)?)),
                b'E' => return Err(explain(&self.source, ServerError::parse(&body))),
                // From version 18 a publication that is missing is only a warning, and its changes are left out.
                b'N' => match ServerError::parse(&body) {
                    notice if CANNOT_DECODE.contains(&notice.code.as_str()) => {
                        return Err(explain(&self.source, notice));
                    }
                    notice => tracing::debug!("the server notes: {notice}"),
                },
                b'c' | b'C' if self.step.is_none() => return Err(Error::Closed.into()),
                _ => {}
            }
        }
        Ok(None)
    }

    #[inline]
    fn frame(&mut self, body: Bytes) -> Result<Frame, Malformed> {
        let Some(step) = self.step else { return streamed_frame(body) };
        self.received_bytes += body.len() as u64;
        let message = catch_up::message(&body)?;
        Ok(message.map_or(Frame::StepEnd(step, self.received_bytes), |(lsn, data)| Frame::Data(lsn, data)))
    }

    /// Whether the last read took all that the server had sent.
    pub fn is_drained(&self) -> bool {
        self.step.is_none() && self.frames.last_read_bytes < SMALL_READ_BYTES
    }

    /// Waits for more bytes. Cancel-safe.
    pub async fn fill(&mut self) -> Result<(), SourceError> {
        let deadline = *self.silent_since.get_or_insert_with(Instant::now) + self.silence_max;
        let outcome = tokio::time::timeout_at(deadline, self.frames.fill()).await;
        self.silent_since = None;
        Ok(outcome.unwrap_or(Err(Error::Silent(self.silence_max)))?)
    }
}

async fn start_streaming(server: &Server, publications: &str, from: Lsn) -> Result<Client, SourceError> {
    let options = &server.endpoint.options;
    let mut client = server.endpoint.connect(Mode::Replication).await?;
    // This grammar knows only plain strings.
    let names = format!("'{}'", publications.replace('\'', "''"));
    let slot = identifier(&options.records.slot_name());
    let sql = format!(
        "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {names}, messages 'true')"
    );
    client.start_command(&sql).await?;
    loop {
        match client.frames.next().await? {
            (b'W', _) => return Ok(client),
            (b'E', fields) => return Err(explain(&options.source.name, ServerError::parse(&fields))),
            _ => {}
        }
    }
}

fn streamed_frame(body: Bytes) -> Result<Frame, Malformed> {
    let mut input = Input(&body);
    match (input.byte()?, input.lsn()?) {
        (b'k', end) => {
            let _time = input.array::<8>()?;
            Ok(Frame::Keepalive { end, is_waiting: input.byte()? != 0 })
        }
        (b'w', start) => {
            let _end_and_time = input.array::<16>()?;
            Ok(Frame::Data(start, body.slice_ref(input.0)))
        }
        _ => Err(Malformed("a replication message of an unknown kind")),
    }
}

fn explain(source: &str, error: ServerError) -> SourceError {
    if CANNOT_DECODE.contains(&error.code.as_str()) || CANNOT_CONVERT.contains(&error.code.as_str()) {
        return SourceError::gap(source, format!("the server cannot decode its log from the slot's position: {error}"));
    }
    Error::Server(error).into()
}

async fn report(
    mut writer: WriteHalf<Box<dyn Socket>>,
    committed: impl Fn() -> (Lsn, Duration),
    mut leaving: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut is_last = false;
    loop {
        let (position, stalled_for) = committed();
        if stalled_for > STALL_MAX {
            tracing::warn!("commits are stalled, so the reader disconnects from PostgreSQL until they go on");
            writer.write_all(b"X\0\0\0\x04").await?;
            return writer.shutdown().await;
        }
        let mut message = b"d\0\0\0\x26r".to_vec();
        [position.0; 3].into_iter().for_each(|written_flushed_applied| message.put_u64(written_flushed_applied));
        message.put_i64(now_us() - EPOCH_US);
        message.put_u8(1);
        writer.write_all(&message).await?;
        writer.flush().await?;
        if is_last {
            return Ok(());
        }
        is_last = tokio::select! {
            () = tokio::time::sleep(REPORT_INTERVAL) => false,
            Ok(()) = leaving.changed() => true,
        };
    }
}
