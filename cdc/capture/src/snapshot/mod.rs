//! Snapshots: a table's rows, merged into the stream of its changes chunk by chunk.
//!
//! Invariant: a row from a snapshot is emitted only if the log has not changed its key since the job was queued. It
//! is then the row's current value, so it replaces no newer change and revives no deleted row. A key that the log
//! did change has been delivered whole by that change, so leaving it out loses nothing and repeats nothing.
//!
//! The reader upholds two conditions. A chunk is read only after all that was streamed before the job is visible to
//! queries, and it is emitted only after the stream has passed all that its query can have seen.
//!
//! An update that lacks an unchanged large value does not deliver its row. A chunk that has such a key is read again
//! while the stream waits, so that it is no older than that update.
//!
//! The first snapshot also keeps the stream waiting for a while, so that it normally shows every table at one
//! instant, before any change. A table without a key is always read that way. Its rows are matched by all their
//! values and counted: for each that the log has added by then, one equal row is left out.

mod audits;
mod backfill;
mod background;
mod changed_keys;
mod chunking;
mod condition;
mod control;
mod filling;
mod job;
mod passes;
mod progress;
mod queue;
mod scanner;
mod signal;

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
pub use backfill::{Backfill, Hold, SnapshotSession};
use change::state::{State, StateChanges, entries};
use change::{ChangeBuilder, Origin, SnapshotMark, TableName};
use changed_keys::ChangedKeys;
pub use chunking::{ChunkSize, Cut, WholeTable};
pub use condition::{SqlQuoting, check_condition};
pub use control::handle_request;
pub use job::{Chunk, ChunkSchema, Cursor, Job, JobId, Purpose};
use progress::Progress;
pub use queue::{enqueue, enqueue_added, enqueue_initial, enqueue_returning};
pub use scanner::{ChunkSender, ScannedRows, Scanner};
use signal::WaitingSignals;

use crate::{FailingSnapshot, Problem, SnapshotProgress, SourceError, decode, put};

const JOB_PREFIX: &str = "snapshot/job/";
const SWEEP_PREFIX: &str = "snapshot/sweep/";
const PAUSED_KEY: &str = "snapshot/paused";
const BEGUN_KEY: &str = "snapshot/begun";

/// A table with jobs, and the columns that identify its rows.
#[derive(Default)]
struct WatchedTable {
    /// One for each job.
    salts: Vec<u64>,
    key: Vec<usize>,
}

#[derive(Default)]
pub struct Snapshots {
    jobs: BTreeMap<JobId, Job>,
    /// Jobs that have failed, and let the others go first. They are stored and watched as before.
    postponed: BTreeMap<JobId, Job>,
    /// Why these jobs failed, until they give a chunk again.
    failures: BTreeMap<JobId, FailingSnapshot>,
    watched: HashMap<TableName, WatchedTable>,
    changed_keys: ChangedKeys,
    /// Tables that were read again after a gap, by job, and the sequence at which that began.
    sweeps: BTreeMap<JobId, (TableName, u64)>,
    /// Whether a row has been marked as the first.
    begun: bool,
    /// Set when chunks already read can no longer be used.
    stale: bool,
    progress: Progress,
    /// Whether the jobs that were requested stay among the postponed ones.
    is_paused: bool,
    signals: WaitingSignals,

    changes: StateChanges,
}

impl Snapshots {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let mut snapshots =
            Self { changed_keys: ChangedKeys::restore(state), begun: state.contains_key(BEGUN_KEY), ..Self::default() };
        for (key, value) in entries(state, JOB_PREFIX) {
            snapshots.insert(decode(key, value)?);
        }
        snapshots.signals = WaitingSignals::restore(state)?;
        snapshots.is_paused = state.contains_key(PAUSED_KEY);
        snapshots.hold_paused();
        for (key, value) in entries(state, SWEEP_PREFIX) {
            let (id, table, since) = decode(key, value)?;
            snapshots.sweeps.insert(id, (table, since));
        }
        Ok(snapshots)
    }

    fn insert(&mut self, job: Job) {
        if job.purpose != Purpose::Background {
            self.progress.add(&job);
        }
        self.watched.entry(job.table.clone()).or_default().salts.push(job.salt);
        self.jobs.insert(job.id, job);
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.jobs.values()
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    /// The first job with this id or a later one.
    pub fn job_from(&self, id: JobId) -> Option<&Job> {
        self.jobs.range(id..).next().map(|(_, job)| job)
    }

    /// Tells a job that repairs a topic from every other.
    pub fn repair_of(&self, id: JobId) -> Option<u64> {
        self.jobs.get(&id).filter(|job| job.replaces).map(|job| job.salt)
    }

    /// Whether nothing is to be read now.
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.sweeps.is_empty()
    }
    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    pub fn has_failed(&self, id: JobId) -> bool {
        self.failures.contains_key(&id)
    }

    pub fn failures(&self) -> impl Iterator<Item = &FailingSnapshot> {
        self.failures.values()
    }

    pub fn postpone(&mut self, id: JobId, problem: Problem) {
        let Some(job) = self.jobs.remove(&id) else { return };
        self.failures.insert(id, FailingSnapshot { table: job.table.to_string(), error: problem });
        self.postponed.insert(id, job);
    }

    pub fn resume_postponed(&mut self) {
        self.jobs.append(&mut self.postponed);
        self.hold_paused();
    }

    fn hold_paused(&mut self) {
        if self.is_paused {
            self.postponed.extend(self.jobs.extract_if(.., |_, job| job.is_requested));
        }
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.changes.push((PAUSED_KEY.to_owned(), is_paused.then(|| "true".into())));
        self.resume_postponed();
        self.stale = true;
    }

    /// Says that an operator asked for the jobs from this one on.
    fn mark_requested(&mut self, first: JobId) {
        for job in self.jobs.range_mut(first..).map(|(_, job)| job) {
            job.is_requested = true;
            put(&mut self.changes, key(JOB_PREFIX, job.id), job);
        }
        self.hold_paused();
    }

    /// Returns how many there were.
    fn stop_requested(&mut self, tables: &[TableName]) -> usize {
        let tables: HashSet<_> = tables.iter().collect();
        let jobs = self.jobs.values().chain(self.postponed.values());
        let ids: Vec<_> =
            jobs.filter(|job| job.is_requested && tables.contains(&job.table)).map(|job| job.id).collect();
        self.stale |= !ids.is_empty();
        ids.into_iter().filter_map(|id| self.remove(id)).count()
    }

    /// Whether [`Backfill::advance`] has signals to obey.
    pub fn has_signals(&self) -> bool {
        !self.signals.is_empty()
    }

    pub(crate) fn note_signals(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        self.signals.push_rows(batch, &mut self.changes)
    }

    /// Without those in the background.
    pub fn jobs_of<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = &'a Job> {
        let jobs = self.watched.contains_key(table).then(|| self.jobs.values().chain(self.postponed.values()));
        jobs.into_iter().flatten().filter(move |job| job.table == *table && job.purpose != Purpose::Background)
    }

    fn next_id(&self) -> JobId {
        let last =
            self.jobs.keys().next_back().max(self.postponed.keys().next_back()).max(self.sweeps.keys().next_back());
        last.map_or(0, |last| last + 1)
    }

    pub fn enqueue(&mut self, mut job: Job) -> JobId {
        job.id = self.next_id();
        if job.purpose != Purpose::Background {
            put(&mut self.changes, key(JOB_PREFIX, job.id), &job);
        }
        let id = job.id;
        self.insert(job);
        id
    }

    /// Says which columns identify the rows of a table that has jobs. It must follow every change of the table.
    pub fn set_key(&mut self, table: &TableName, key: Vec<usize>) {
        if let Some(watched_table) = self.watched.get_mut(table) {
            watched_table.key = key;
        }
    }

    /// The table was altered or emptied, so chunks of it that were read earlier are out of date.
    pub fn invalidate(&mut self, table: &TableName) {
        self.stale |= self.watched.contains_key(table);
    }

    /// Whether the chunks in flight must be dropped and read again.
    pub fn take_stale(&mut self) -> bool {
        std::mem::take(&mut self.stale)
    }

    /// A scanner starts, and sees all that has been streamed.
    pub fn start_reading(&mut self) {
        self.stale = false;
        self.changed_keys.forget_partly_logged();
    }

    /// Which of the chunk's rows have had an update that did not deliver them, if any has.
    pub fn partly_logged<P>(&self, chunk: &Chunk<P>) -> Option<Vec<bool>> {
        let job = self.jobs.get(&chunk.job).filter(|_| !chunk.shape.key.is_empty())?;
        self.changed_keys.partly_logged(job.salt, &chunk.rows, &chunk.shape.key)
    }

    /// Whether the log has changed a table since a job of it was queued.
    pub fn has_seen_changes(&self) -> bool {
        !self.changed_keys.is_empty()
    }

    /// Notes the keys that a batch from the log changes.
    pub fn observe(&mut self, table: &TableName, batch: &RecordBatch) -> Result<(), ArrowError> {
        let Some(watched_table) = self.watched.get(table) else { return Ok(()) };
        for salt in &watched_table.salts {
            self.changed_keys.observe(*salt, batch, &watched_table.key)?;
            if self.changed_keys.is_full() {
                // Starting afresh is safe: rows changed so far may then be sent again, with their current values.
                self.changed_keys.clear(&mut self.changes);
                self.stale = true;
                break;
            }
        }
        Ok(())
    }

    /// Turns a chunk into changes, and moves its job on. The batches before it must have been observed.
    pub fn accept<P>(&mut self, chunk: Chunk<P>, origin: &Origin) -> Result<Option<RecordBatch>, ArrowError> {
        let Some(job) = self.jobs.get_mut(&chunk.job) else { return Ok(None) };
        self.failures.remove(&chunk.job);
        let mut rows = chunk.rows;
        let first_in_table = job.rows_done == 0;
        if job.purpose != Purpose::Background {
            self.progress.advance(rows.len() as u64);
        }
        job.rows_done += rows.len() as u64;
        job.cursor = chunk.cursor;
        let ChunkSchema { schema, key, .. } = &*chunk.shape;
        if !self.changed_keys.is_empty() {
            rows = rows.filter(&self.changed_keys.undelivered(job.salt, &rows, key))?;
        }
        let purpose = job.purpose;
        let first = !self.begun;
        let count = rows.len();
        let has_documents = chunk.shape.table.documents.is_some();
        let mark = |row| match (row == 0, row + 1 == count) {
            _ if purpose != Purpose::Initial => SnapshotMark::Incremental,
            (_, true) if chunk.last_of_all => SnapshotMark::Last,
            // Debezium has no other marks for them.
            _ if has_documents => SnapshotMark::Inside,
            (true, _) if first => SnapshotMark::First,
            (_, true) if chunk.last_of_table => SnapshotMark::LastInTable,
            (true, _) if first_in_table => SnapshotMark::FirstInTable,
            _ => SnapshotMark::Inside,
        };
        let batch = (count > 0).then(|| ChangeBuilder::reads(schema, rows, origin, mark)).transpose()?;
        if count > 0 && purpose == Purpose::Initial && !self.begun {
            self.begun = true;
            put(&mut self.changes, BEGUN_KEY, &true);
        }
        if !chunk.ends_job {
            if purpose != Purpose::Background {
                put(&mut self.changes, self::key(JOB_PREFIX, job.id), job);
            }
        } else if let Some(Job { id, table, sweep_since: Some(since), .. }) = self.remove(chunk.job) {
            put(&mut self.changes, self::key(SWEEP_PREFIX, id), &(id, &table, since));
            self.sweeps.insert(id, (table, since));
        }
        Ok(batch)
    }

    /// Ends a job, finished or not.
    pub fn remove(&mut self, id: JobId) -> Option<Job> {
        let job = self.jobs.remove(&id).or_else(|| self.postponed.remove(&id))?;
        self.failures.remove(&id);
        let was_last = self.jobs.is_empty() && self.postponed.is_empty();

        if job.purpose != Purpose::Background {
            self.changes.push((key(JOB_PREFIX, id), None));
            self.progress.remove(&job);
            if was_last {
                self.progress.finish();
            }
        }
        if let Some(watched_table) = self.watched.get_mut(&job.table) {
            watched_table.salts.retain(|salt| *salt != job.salt);
            if watched_table.salts.is_empty() {
                self.watched.remove(&job.table);
            }
        }
        if was_last {
            self.changed_keys.clear(&mut self.changes);
            self.begun = false;
            self.changes.push((BEGUN_KEY.to_owned(), None));
        }
        Some(job)
    }

    /// Drops every job, as a new snapshot from the beginning does.
    pub fn clear(&mut self) {
        self.jobs.append(&mut self.postponed);
        while let Some(id) = self.jobs.keys().next().copied() {
            self.remove(id);
        }
    }

    /// Once all jobs are done: tables whose vanished keys are still to be deleted, with a common starting sequence.
    pub fn next_sweep(&self) -> Option<(Vec<TableName>, u64)> {
        let (_, since) = self.sweeps.values().next().filter(|_| self.jobs.is_empty())?;
        let tables = self.sweeps.values().filter(|(_, other)| other == since).map(|(table, _)| table.clone());
        Some((tables.collect(), *since))
    }

    pub fn end_sweep(&mut self, since: u64) {
        for (id, _) in self.sweeps.extract_if(.., |_, (_, other)| *other == since) {
            self.changes.push((key(SWEEP_PREFIX, id), None));
        }
    }

    pub fn progress(&mut self) -> Option<SnapshotProgress> {
        let table = self.jobs.values().find(|job| job.purpose != Purpose::Background).map(|job| &job.table);
        let table = table.or(self.sweeps.values().next().map(|(table, _)| table));
        let table = table.or(self.postponed.values().next().map(|job| &job.table))?;
        Some(self.progress.report(table, self.jobs.len() + self.postponed.len()))
    }

    pub fn take_changes(&mut self, into: &mut StateChanges) {
        into.append(&mut self.changes);
        self.changed_keys.take_changes(into);
    }
}

/// The key of a source's state for a place in the log that has a row's key in it.
pub const SEALED_POSITION_KEY: &str = "sealed/position";

/// Whether a key of a source's state can hold values of rows. A job has the key of the last row that it read.
pub fn holds_values(key: &str) -> bool {
    key.starts_with(JOB_PREFIX) || key == SEALED_POSITION_KEY
}

fn key(prefix: &str, id: JobId) -> String {
    format!("{prefix}{id:010}")
}
