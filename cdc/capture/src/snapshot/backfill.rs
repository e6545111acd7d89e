//! The snapshot work of one connection: starts scanners, and takes their chunks into the stream at the right places.

use std::collections::HashMap;
use std::time::Duration;

use change::{Rows, TableName, TableSchema};
use tokio::time::Instant;

use super::{Chunk, Job, Scanner};
use crate::{Backoff, Session, SourceError};

const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(10);
/// After this many failures in a row, a backfill with a condition is given up, so that later ones get their turn.
const CONDITION_FAILURES_MAX: u32 = 10;
const WARNING: &str = "snapshot";

/// Whether the stream waits while the tables are read.
pub enum Hold<V> {
    /// It waits at the place of a consistent read that is open already, for a limited time.
    Since(Box<V>, Duration),
    /// It waits at the place of a new consistent read.
    ForOneRead,
    /// It goes on, and each chunk is read as the table then is.
    No,
}

/// What snapshots need of a database.
#[expect(async_fn_in_trait, reason = "it is only used with known types, whose futures are seen to be `Send`")]
pub trait SnapshotSession: Session {
    /// A place in the log.
    type Place: Clone + Send + Sync + 'static;
    /// An open read transaction at a known place.
    type ConsistentRead: Send;
    /// A job, with what it takes to read its table.
    type Scan: Send;

    fn has_reached(&self, place: &Self::Place) -> bool;

    /// A table as its events now describe it, if it is being read.
    fn schema(&self, table: &TableName) -> Option<TableSchema>;

    /// The columns of the table's batches that identify a row. Empty if none do.
    fn identity(&self, table: &TableName) -> Vec<usize>;

    /// The server's guess at each table's rows.
    async fn estimate(&mut self, tables: &[TableName]) -> Result<HashMap<TableName, u64>, SourceError>;

    /// Refuses an operator's condition that could do more than choose rows.
    fn check_condition(&self, condition: &str) -> Result<(), String>;

    /// Has the server judge a job's query, without reading a row.
    async fn try_out(&mut self, job: Job) -> Result<(), SourceError>;

    /// `None` if the table is not read any more.
    async fn plan(&mut self, job: Job) -> Result<Option<Self::Scan>, SourceError>;

    /// `ends_snapshot` says that no job follows these.
    fn scan(
        &self,
        scans: Vec<Self::Scan>,
        hold: Hold<Self::ConsistentRead>,
        ends_snapshot: bool,
    ) -> Scanner<Self::Place>;

    /// The rows between a job's cursor and a chunk's as they are now, in the chunk's shape. It is asked only of a
    /// database whose log can leave values out of a row.
    async fn read_again(&mut self, _job: Job, chunk: &Chunk<Self::Place>) -> Result<Rows, SourceError> {
        Ok(chunk.rows.clone())
    }
}

pub struct Backfill<P> {
    scanner: Option<Scanner<P>>,
    /// A chunk that waits for the stream to reach its place.
    chunk: Option<Chunk<P>>,
    failures: u32,
    backoff: Backoff,
    retry_at: Option<Instant>,
}

/// A snapshot is shown as done only once its last records are served, which takes their commit.
async fn emit_progress(session: &mut impl Session) -> Result<(), SourceError> {
    session.emit().await?;
    if session.buffer().snapshots.is_idle() {
        session.buffer().commit().await?;
    }
    session.buffer().show_activity();
    Ok(())
}

impl<P> Default for Backfill<P> {
    fn default() -> Self {
        Self { scanner: None, chunk: None, failures: 0, backoff: Backoff::new(RETRY_FIRST, RETRY_MAX), retry_at: None }
    }
}

impl<P: Clone + Send + Sync + 'static> Backfill<P> {
    pub fn holds_stream(&self) -> bool {
        self.chunk.is_none() && self.scanner.as_ref().is_some_and(|scanner| scanner.holds_stream)
    }

    /// Waits for the scanner, or for the time to start one again. Cancel-safe.
    pub async fn next(&mut self) -> Result<(), SourceError> {
        match (&mut self.scanner, self.retry_at) {
            (Some(scanner), _) if self.chunk.is_none() => match scanner.next().await {
                Some(chunk) => self.chunk = Some(chunk?),
                None => self.scanner = None,
            },
            (None, Some(retry_at)) => {
                tokio::time::sleep_until(retry_at).await;
                self.retry_at = None;
            }
            _ => std::future::pending().await,
        }
        Ok(())
    }

    /// Does what the snapshots need done here, between two transactions and past the horizon.
    pub async fn advance(&mut self, session: &mut impl SnapshotSession<Place = P>) -> Result<(), SourceError> {
        let chunk = self.chunk.take_if(|chunk| chunk.after.as_ref().is_none_or(|at| session.has_reached(at)));
        if chunk.is_some() {
            session.buffer().gather()?;
        }
        if session.buffer().snapshots.take_stale() {
            self.scanner = None;
            self.chunk = None;
        } else if let Some(chunk) = chunk {
            self.accept(session, chunk).await?;
        }
        if self.scanner.is_none() && self.retry_at.is_none() && session.buffer().snapshots.jobs().len() > 0 {
            self.start(session, None).await?;
        }
        while let Some((tables, since)) = session.buffer().snapshots.next_sweep() {
            session.emit().await?;
            let tables: Vec<_> = tables.iter().filter_map(|table| session.schema(table)).collect();
            let here = session.log_position();
            let buffer = session.buffer();
            buffer.delete_vanished(&tables, since, &here).await?;
            buffer.snapshots.end_sweep(since);
            emit_progress(session).await?;
        }
        Ok(())
    }

    async fn accept(
        &mut self,
        session: &mut impl SnapshotSession<Place = P>,
        mut chunk: Chunk<P>,
    ) -> Result<(), SourceError> {
        if let Some(mut job) = session.buffer().snapshots.job_to_read_again(&chunk).cloned() {
            job.condition = session.buffer().condition_of(&job);
            match session.read_again(job, &chunk).await {
                Ok(rows) => chunk.refresh(&rows)?,
                Err(error) => {
                    self.failed(session, &error);
                    return Ok(());
                }
            }
        }
        self.failures = 0;
        self.backoff.reset();
        let here = session.log_position();
        let buffer = session.buffer();
        let origin = buffer.origin(&here);
        let repair = buffer.snapshots.repair_of(chunk.job);
        if let Some(batch) = buffer.snapshots.accept(chunk, &origin)? {
            buffer.push_reads(batch, repair)?;
        }
        buffer.decide();
        buffer.shared.clear_warning(WARNING);
        emit_progress(session).await
    }

    /// Reads all jobs in the given consistent read; or else the next table without a key, or the tables up to it.
    pub async fn start<C: SnapshotSession<Place = P>>(
        &mut self,
        session: &mut C,
        consistent_read: Option<C::ConsistentRead>,
    ) -> Result<(), SourceError> {
        let mut scans = Vec::new();
        let mut all_keyed = true;
        let mut next = 0;
        while let Some(mut job) = session.buffer().snapshots.job_from(next).cloned() {
            let id = job.id;
            let table = job.table.clone();
            job.condition = session.buffer().condition_of(&job);
            let Some(scan) = session.plan(job).await? else {
                session.buffer().snapshots.remove(id);
                continue;
            };
            let keyed = !session.identity(&table).is_empty();
            if consistent_read.is_none() && !scans.is_empty() && !(all_keyed && keyed) {
                break;
            }
            scans.push(scan);
            all_keyed = all_keyed && keyed;
            next = id + 1;
        }
        let buffer = session.buffer();
        buffer.gather()?;
        buffer.snapshots.start_reading();
        buffer.show_activity();
        let hold = match consistent_read {
            Some(consistent_read) => Hold::Since(Box::new(consistent_read), buffer.options.reading.snapshots.hold),
            None if all_keyed => Hold::No,
            None => Hold::ForOneRead,
        };
        let ends_snapshot = buffer.snapshots.job_from(next).is_none();
        self.scanner = (!scans.is_empty()).then(|| session.scan(scans, hold, ends_snapshot));
        Ok(())
    }

    /// A snapshot that fails, as it does when DDL overtakes it, is tried again while the stream goes on.
    pub fn failed(&mut self, session: &mut impl Session, error: &SourceError) {
        self.scanner = None;
        self.retry_at = Some(Instant::now() + self.backoff.next_delay());
        self.failures += 1;
        let buffer = session.buffer();
        let Some(job) = buffer.snapshots.jobs().next().cloned() else { return };
        if job.condition.is_some() && self.failures >= CONDITION_FAILURES_MAX {
            buffer.snapshots.remove(job.id);
            buffer.capture_state.record(format!("gave up a backfill of {}: {}", job.table, error.problem().cause));
            buffer.shared.clear_warning(WARNING);
            buffer.show_activity();
        } else if self.failures > 1 {
            buffer.shared.warn(WARNING, format!("the snapshot of {} is being retried: {error}", job.table));
        }
    }
}
