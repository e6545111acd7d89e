//! The snapshot work of one connection: starts scanners, and takes their chunks into the stream at the right places.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use change::{Rows, TableName, TableSchema, layout};
use tokio::time::Instant;

use super::background::Background;
use super::{Chunk, Job, Purpose, Scanner, control, filling};
use crate::{Backoff, ChangeBuffer, Session, SourceError};

const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(10);
/// After this many failures in a row, a backfill with a condition is given up, so that later ones get their turn.
const CONDITION_FAILURES_MAX: u32 = 10;
/// After this many, a job in the background is put off.
const BACKGROUND_FAILURES_MAX: u32 = 6;
/// After this many, any other job lets the rest go first.
const FAILURES_IN_TURN_MAX: u32 = 3;
const POSTPONED_FIRST: Duration = Duration::from_millis(500);
const POSTPONED_MAX: Duration = Duration::from_secs(10);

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

    /// A place that the stream will reach, after all that the server has committed.
    async fn log_end(&mut self) -> Result<Self::Place, SourceError>;

    /// Notices the DDL that the log does not tell of, and asks for the repairs that it needs.
    async fn look_for_changes(&mut self) -> Result<(), SourceError> {
        Ok(())
    }

    /// Makes [`Self::schema`] of one table current, before a job is queued for it.
    async fn describe_table(&mut self, _table: &TableName) -> Result<(), SourceError> {
        Ok(())
    }

    /// Gives [`crate::RowStore::fill`] those of a chunk's rows that are kept.
    async fn keep_rows(&mut self, _table: &TableSchema, _rows: &Rows) -> Result<(), SourceError> {
        Ok(())
    }

    /// A table as its events now describe it, if it is being read.
    fn schema(&self, table: &TableName) -> Option<TableSchema>;

    /// Why the table's topic cannot be folded into the table, where only its reader can tell.
    fn obstacle_to_folding(&self, _table: &TableName) -> Option<&'static str> {
        None
    }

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
    postponements: Backoff,
    /// When the postponed jobs get their next turn, once no other is left.
    resume_at: Option<Instant>,

    background: Background<P>,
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
        let backoff = Backoff::new(RETRY_FIRST, RETRY_MAX);
        Self {
            scanner: None,
            chunk: None,
            failures: 0,
            backoff,
            retry_at: None,
            postponements: Backoff::new(POSTPONED_FIRST, POSTPONED_MAX),
            resume_at: None,
            background: Background::default(),
        }
    }
}

impl<P: Clone + Send + Sync + 'static> Backfill<P> {
    pub fn holds_stream(&self) -> bool {
        self.chunk.is_none() && self.scanner.as_ref().is_some_and(|scanner| scanner.holds_stream)
    }

    /// Waits for the scanner, or until there is something else to do. Cancel-safe.
    pub async fn next(&mut self) -> Result<(), SourceError> {
        let Some(wake_at) = self.background.wake_at else { return self.next_of_scanner().await };
        tokio::time::timeout_at(wake_at, self.next_of_scanner()).await.unwrap_or(Ok(()))
    }

    async fn next_of_scanner(&mut self) -> Result<(), SourceError> {
        match (&mut self.scanner, self.retry_at) {
            (Some(scanner), _) if self.chunk.is_none() => {
                if let Some(until) = self.background.paced_until.filter(|_| !scanner.holds_stream) {
                    tokio::time::sleep_until(until).await;
                }
                match scanner.next().await {
                    Some(chunk) => self.chunk = Some(chunk?),
                    None => self.scanner = None,
                }
            }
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
        if session.buffer().snapshots.has_signals() {
            Box::pin(control::obey_signals(session)).await?;
        }
        let chunk = self.chunk.take_if(|chunk| chunk.after.as_ref().is_none_or(|at| session.has_reached(at)));
        if chunk.is_some() {
            session.buffer().gather()?;
        }
        if !self.drop_stale_chunks(session.buffer())
            && let Some(chunk) = chunk
        {
            Box::pin(self.accept(session, chunk)).await?;
        }
        self.background.advance(session).await?;
        self.resume_postponed(session.buffer());

        self.drop_stale_chunks(session.buffer());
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

    #[inline]
    fn resume_postponed(&mut self, buffer: &mut ChangeBuffer) {
        let Some(at) = self.resume_at.filter(|_| buffer.snapshots.is_idle()) else { return };
        match at.checked_duration_since(Instant::now()) {
            Some(left) => self.background.wake_in(left),
            None => {
                self.resume_at = None;
                buffer.snapshots.resume_postponed(); // Their tables may have been dropped meanwhile.
                buffer.show_activity();
            }
        }
    }

    /// Ends a scanner whose rows are out of date, or that has no job left. Returns whether it did.
    #[inline]
    fn drop_stale_chunks(&mut self, buffer: &mut ChangeBuffer) -> bool {
        let is_stale = buffer.snapshots.take_stale()
            || buffer.rows.has_overtaken_read()
            || self.scanner.is_some() && buffer.snapshots.jobs().len() == 0;
        if is_stale {
            self.scanner = None;
            self.chunk = None;
            buffer.rows.start_reading(HashSet::new());
        }
        is_stale
    }

    async fn accept(
        &mut self,
        session: &mut impl SnapshotSession<Place = P>,
        mut chunk: Chunk<P>,
    ) -> Result<(), SourceError> {
        let buffer = session.buffer();
        let Some(mut job) = buffer.snapshots.job(chunk.job).cloned() else { return Ok(()) };
        job.condition = buffer.condition_of(&job);
        let is_background = job.purpose == Purpose::Background;
        if is_background && !self.background.expects(&chunk) {
            self.background.give_up(buffer, None);
            return Ok(());
        }
        let shape = chunk.shape.clone();
        let kept = shape.table.id.filter(|_| buffer.options.is_exact() && (!is_background || self.background.fills()));
        if kept.is_some() && !shape.key.is_empty() {
            buffer.decide();
            session.keep_rows(&shape.table, &chunk.rows).await?;
        }
        if let Some(is_outdated) = session.buffer().snapshots.partly_logged(&chunk)
            && (!is_background || self.background.emits())
        {
            match session.read_again(job.clone(), &chunk).await {
                Ok(rows) => chunk.refresh(&is_outdated, &rows)?,
                Err(error) => {
                    self.failed(session, &error);
                    return Ok(());
                }
            }
        }
        self.failures = 0;
        self.backoff.reset();
        let rows_read = chunk.rows.len();
        let is_last = chunk.ends_job;
        let here = session.log_position();
        let buffer = session.buffer();
        let origin = buffer.origin(&here);
        let repair = buffer.snapshots.repair_of(chunk.job);
        let reads = buffer.snapshots.accept(chunk, &origin)?;
        if !is_background || kept.is_some() {
            buffer.decide();
        }
        if let Some((id, reads)) = kept.zip(reads.as_ref())
            && shape.key.is_empty()
            && buffer.rows.is_filled_by(id, job.salt)
        {
            session.keep_rows(&shape.table, &layout::rows(reads, layout::AFTER)?).await?;
        }
        let buffer = session.buffer();
        if let Some(id) = kept.filter(|_| is_last) {
            filling::end(buffer, &job, id);
        }
        if is_background {
            session.emit().await?;
            return self.background.accept(session, reads, rows_read, is_last).await;
        }
        reads.into_iter().try_for_each(|reads| buffer.push_reads(reads, repair))?;
        emit_progress(session).await
    }

    /// Reads all jobs in the given consistent read; or else the next table without a key, or the tables up to it.
    pub async fn start<C: SnapshotSession<Place = P>>(
        &mut self,
        session: &mut C,
        consistent_read: Option<C::ConsistentRead>,
    ) -> Result<(), SourceError> {
        let mut scans = Vec::new();
        let mut reads = Vec::new();
        let mut all_keyed = true;
        let mut next = 0;
        while let Some(mut job) = session.buffer().snapshots.job_from(next).cloned() {
            let id = job.id;
            let table = job.table.clone();
            job.condition = session.buffer().condition_of(&job);
            let Some(scan) = session.plan(job.clone()).await? else {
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
            let is_background = job.purpose == Purpose::Background;
            if session.buffer().options.is_exact() && (!is_background || self.background.fills()) {
                let id = session.schema(&table).and_then(|schema| schema.id);
                reads.extend(id.map(|table| filling::Read { job, table, is_keyed: keyed }));
            }
            if is_background {
                break;
            }
        }
        let buffer = session.buffer();
        buffer.gather()?;
        buffer.snapshots.start_reading();
        filling::begin(buffer, reads, self.background.doubts_kept_rows());
        buffer.show_activity();
        let hold = match consistent_read {
            Some(consistent_read) => Hold::Since(Box::new(consistent_read), buffer.options.reading.snapshots.hold),
            None if all_keyed => Hold::No,
            None => Hold::ForOneRead,
        };
        let ends_snapshot = buffer.snapshots.job_from(next).is_none() && !buffer.snapshots.has_postponed();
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
        if job.purpose == Purpose::Background {
            if self.failures >= BACKGROUND_FAILURES_MAX {
                self.background.give_up(buffer, Some(error));
                self.failures = 0;
                self.backoff.reset();
            }
        } else if job.condition.is_some() {
            if self.failures >= CONDITION_FAILURES_MAX {
                buffer.snapshots.remove(job.id);
                buffer.capture_state.record(format!("gave up a backfill of {}: {}", job.table, error.problem().cause));
                self.start_afresh(buffer);
            }
        } else if self.failures >= FAILURES_IN_TURN_MAX || buffer.snapshots.has_failed(job.id) {
            if !buffer.snapshots.has_failed(job.id) {
                tracing::warn!("the snapshot of {} is being retried, after the other tables: {error}", job.table);
                self.postponements.reset();
            }
            buffer.snapshots.postpone(job.id, error.problem().clone());
            let wait = self.postponements.next_delay();
            self.resume_at.get_or_insert_with(|| Instant::now() + wait);
            self.start_afresh(buffer);
        }
    }

    /// The job that failed is out of the way.
    fn start_afresh(&mut self, buffer: &mut ChangeBuffer) {
        self.failures = 0;
        self.backoff.reset();
        buffer.show_activity();
    }
}
