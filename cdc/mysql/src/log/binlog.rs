//! The events of a binlog connection, each with its checksum verified and its place known.

use std::sync::Arc;
use std::time::Duration;

use capture::SourceError;
use futures::{FutureExt, StreamExt};
use mysql_async::binlog::BinlogChecksumAlg;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Kind;
use crate::position::{FilePosition, Resume};
use crate::server::{Server, driver_error, is_denied, is_unreadable_log};

/// An idle server says this often where its log ends, which is how the horizon is passed on a quiet database.
const HEARTBEAT: Duration = Duration::from_millis(250);
const SILENCE_MAX: Duration = Duration::from_secs(15);
/// MariaDB is silent while it searches a file for the starting GTID, and one large row can take long to arrive.
const LONG_SILENCE_MAX: Duration = Duration::from_secs(120);

pub(crate) struct Binlog {
    stream: BinlogStream,
    source: String,
    /// Where the last event ends.
    position: FilePosition,
    /// Whether the server has found the starting position.
    flowing: bool,
    /// How long the next event has been waited for. Time in which nobody asks for it does not count.
    silence: Duration,
    last_damage: Arc<Mutex<Option<FilePosition>>>,
}

/// Adds its lifetime to a total, also when the wait that it measures is cancelled.
struct Stopwatch<'a>(Instant, &'a mut Duration);

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        *self.1 += self.0.elapsed();
    }
}

/// Where in the log the next event is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Inside {
    Nothing,
    Transaction,
    /// Its events have no checksum and no place of their own.
    CompressedTransaction,
}

/// Random, because the server drops an older connection that has the same id.
fn random_server_id() -> u32 {
    rand::random_range(1 << 24..1 << 31)
}

fn silent_for(limit: Duration) -> SourceError {
    let cause = format!("the server has sent nothing for {} s", limit.as_secs());
    SourceError::environment(cause, "check the network; logweir connects again by itself")
}

impl Binlog {
    /// With `follow` it waits for new events as the replica of that id. Without, it ends where the log does.
    pub async fn open(
        server: &Server,
        source: &str,
        from: &Resume,
        follow: Option<Option<u32>>,
    ) -> Result<Self, SourceError> {
        let conn = server.endpoint.connect().await?;
        let request = tokio::time::timeout(SILENCE_MAX, Self::request(conn, from, follow));
        let stream = request.await.map_err(|_| silent_for(SILENCE_MAX))??;
        let position = FilePosition::default();
        Ok(Self {
            stream,
            source: source.to_owned(),
            position,
            flowing: false,
            silence: Duration::ZERO,
            last_damage: server.last_damage.clone(),
        })
    }

    async fn request(mut conn: Conn, from: &Resume, follow: Option<Option<u32>>) -> Result<BinlogStream, SourceError> {
        let period = HEARTBEAT.as_nanos();
        conn.query_drop(format!(
            "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}, @mariadb_slave_capability = 4"
        ))
        .await.map_err(driver_error)?;
        let request = BinlogStreamRequest::new(follow.flatten().unwrap_or_else(random_server_id));
        let request = if follow.is_some() { request } else { request.with_non_blocking() };
        let request = match from {
            Resume::Mysql(set) => request.with_gtid().with_gtid_set(set.sids()),
            Resume::Mariadb(set) => {
                // A scan may begin after a number that no transaction has.
                let strict = u8::from(follow.is_some());
                conn.query_drop(format!("SET @slave_connect_state = '{set}', @slave_gtid_strict_mode = {strict}"))
                    .await
                    .map_err(driver_error)?;
                request
            }
            Resume::File(next) => request.with_filename(next.file.as_bytes()).with_pos(next.offset),
        };
        conn.get_binlog_stream(request).await.map_err(driver_error)
    }

    /// Whether the user may read the log at all.
    pub async fn is_permitted(server: &Server) -> Result<bool, SourceError> {
        // Registering as a replica needs the grant. The request itself names no file that exists.
        let request = BinlogStreamRequest::new(random_server_id()).with_non_blocking().with_filename(b"-");
        let outcome = match server.endpoint.connect().await?.get_binlog_stream(request).await {
            Ok(mut stream) => stream.next().await.transpose().map(drop),
            Err(error) => Err(error),
        };
        Ok(!outcome.is_err_and(|error| is_denied(&error)))
    }

    pub fn position(&self) -> &FilePosition {
        &self.position
    }

    /// The next event and the offset at which it starts. Cancel-safe.
    pub(super) async fn next(&mut self, inside: Inside) -> Result<Option<(Event, u64)>, SourceError> {
        let event = match self.stream.next().now_or_never() {
            Some(event) => event,
            None => {
                let limit = if self.flowing && inside == Inside::Nothing { SILENCE_MAX } else { LONG_SILENCE_MAX };
                let left = limit.saturating_sub(self.silence);
                let _waiting = Stopwatch(Instant::now(), &mut self.silence);
                tokio::time::timeout(left, self.stream.next()).await.map_err(|_| silent_for(limit))?
            }
        };
        self.silence = Duration::ZERO;
        let compressed = inside == Inside::CompressedTransaction;
        let Some(event) = event.transpose().map_err(|error| self.explain(error))? else { return Ok(None) };
        if !compressed {
            self.verify(&event)?;
            self.locate(&event)?;
        }
        let start =
            self.position.offset.saturating_sub(if compressed { 0 } else { event.header().event_size().into() });
        Ok(Some((event, start)))
    }

    fn explain(&self, error: mysql_async::Error) -> SourceError {
        match &error {
            // Later the same code also reports passing troubles, so the verdict waits for a new connection.
            mysql_async::Error::Server(refusal) if is_unreadable_log(&error) && !self.flowing => {
                SourceError::gap(&self.source, format!("the server cannot send its log: {}", refusal.message))
            }
            _ => driver_error(error),
        }
    }

    fn verify(&self, event: &Event) -> Result<(), SourceError> {
        let crc32 = BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32;
        if event.footer().get_checksum_alg() != Ok(Some(crc32))
            || event.checksum().map(u32::from_le_bytes) == Some(event.calc_checksum(crc32))
        {
            return Ok(());
        }
        let cause = format!("the binlog event after {} fails its checksum", self.position);
        // Damage on the way does not strike the same event twice.
        match self.last_damage.lock().replace(self.position.clone()) {
            Some(earlier) if earlier == self.position => Err(SourceError::gap(&self.source, cause)),
            _ => Err(SourceError::environment(
                cause,
                "logweir reads it again by itself. If this recurs, check the network",
            )),
        }
    }

    fn locate(&mut self, event: &Event) -> Result<(), SourceError> {
        let header = event.header();
        match Kind::of(header.event_type_raw()) {
            Kind::Rotate => {
                if let Some((offset, file)) = without_checksum(event).split_first_chunk() {
                    let next = FilePosition::new(&String::from_utf8_lossy(file), u64::from_le_bytes(*offset));
                    if next.file_number() < self.position.file_number() {
                        let cause = format!("the server went back from {} to {next}, so it was reset", self.position);
                        return Err(SourceError::environment(cause, "logweir connects again and checks its history"));
                    }
                    self.position = next;
                }
            }
            Kind::Heartbeat => {
                if event.data() == self.position.file.as_bytes() {
                    self.position.offset = self.position.offset.max(header.log_pos().into());
                }
            }
            // These open a file, and are sent again, with any position, when reading starts in its middle.
            Kind::FormatDescription | Kind::Passive if self.position.offset >= header.log_pos().into() => {}
            // MariaDB 11.4 writes no position inside a transaction.
            _ if header.log_pos() == 0 => self.position.offset += u64::from(header.event_size()),
            _ => self.position.advance_to(header.log_pos()),
        }
        Ok(())
    }

    /// Notes that the server has got past finding the starting position.
    pub fn mark_flowing(&mut self) {
        self.flowing = true;
    }
}

/// The first rotate event comes before the one that says whether events have checksums, and MariaDB gives it one.
fn without_checksum(event: &Event) -> &[u8] {
    let header = event.header();
    let data = event.data();
    let Some((body, checksum)) = data.split_last_chunk() else { return data };
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header.timestamp().to_le_bytes());
    hasher.update(&[header.event_type_raw()]);
    [header.server_id(), header.event_size(), header.log_pos()].iter().for_each(|n| hasher.update(&n.to_le_bytes()));
    hasher.update(&header.flags_raw().to_le_bytes());
    hasher.update(body);
    if hasher.finalize() == u32::from_le_bytes(*checksum) { body } else { data }
}
