//! Runs repairs, audits and the row store's reads, one table at a time, while the stream goes on.
//!
//! Invariant: a table is compared only once the stream has passed all that the server had logged when its turn came.
//! Every record from then on was made after the DDL or the gap that is being made up for, and carries its whole row. So a
//! key that gets one is right, and any other is compared with the row that a chunk has for it.
//!
//! Nothing of a comparison is stored. One that is cut short starts again, and finds what is left.

use std::time::Duration;

use arrow_array::RecordBatch;
use change::TableName;
use tokio::time::Instant;

use super::passes::{self, Pass, Plan, Work};
use super::{Chunk, Job, JobId, Purpose, SnapshotSession, audits, enqueue};
use crate::{AuditOutcome, Backoff, Cause, ChangeBuffer, Differences, Session, SnapshotMode, SourceError};

/// How often it looks whether a fold, the row store's index or a snapshot has ended.
const POLL: Duration = Duration::from_millis(20);
const RETRY_FIRST: Duration = Duration::from_secs(2);
const RETRY_MAX: Duration = Duration::from_secs(300);
/// A table is not repaired again for this many times as long as its last repair took.
const REST_PER_REPAIR: u32 = 2;
/// How often an audit of a table gives way to a repair of it, or starts again.
const AUDIT_ATTEMPTS_MAX: u32 = 6;
const WARNING: &str = "repair";

enum Stage<P> {
    CatchingUp(P),
    Folding(Pass),
    Reading(Pass, JobId),
}

struct Task<P> {
    table: TableName,
    work: Work,
    /// That of the audit which it is part of.
    audit_id: String,
    stage: Option<Stage<P>>,
    /// The last comes next.
    later_passes: Vec<Pass>,
    found: Differences,
    started: Instant,
}

enum End {
    Done,
    /// Its table was altered or emptied.
    Overtaken,
    Skipped(&'static str),
    Failed(String),
}

/// What stops a task. Only an error of the stream itself ends the connection.
enum Stop {
    Source(SourceError),
    Task(End),
}

impl From<SourceError> for Stop {
    fn from(error: SourceError) -> Self {
        Self::Source(error)
    }
}

fn of_task(error: SourceError) -> Stop {
    match error {
        SourceError::Journal(_) => Stop::Source(error),
        other => Stop::Task(End::Failed(other.to_string())),
    }
}

pub(super) struct Background<P> {
    task: Option<Task<P>>,
    /// When [`Self::advance`] has something to do, even if nothing else happens.
    pub wake_at: Option<Instant>,
    /// The next chunk is not taken before this.
    pub paced_until: Option<Instant>,
    /// The queue is not searched again before this.
    next_search: Instant,
    backoff: Backoff,
}

impl<P> Default for Background<P> {
    fn default() -> Self {
        let backoff = Backoff::new(RETRY_FIRST, RETRY_MAX);
        Self { task: None, wake_at: None, paced_until: None, next_search: Instant::now(), backoff }
    }
}

impl<P> Background<P> {
    fn pass(&self) -> Option<(&Work, &Pass)> {
        let task = self.task.as_ref()?;
        if let Some(Stage::Reading(pass, _)) = &task.stage { Some((&task.work, pass)) } else { None }
    }

    /// Whether the rows that are being read go to the row store.
    pub fn fills(&self) -> bool {
        self.pass().is_none_or(|(work, pass)| work.emits() && pass.condition.is_none())
    }

    pub fn doubts_kept_rows(&self) -> bool {
        self.pass().is_none_or(|(work, _)| work.doubts_kept_rows())
    }

    /// Whether some of them may become records.
    pub fn emits(&self) -> bool {
        self.pass().is_some_and(|(work, pass)| work.emits() && pass.comparison.is_some())
    }

    /// False if the chunk is of another definition than the topic was folded under.
    pub fn expects(&self, chunk: &Chunk<P>) -> bool {
        self.pass().is_some_and(|(_, pass)| pass.comparison.as_ref().is_none_or(|it| it.table == chunk.shape.table))
    }

    pub fn wake_in(&mut self, wait: Duration) {
        let at = Instant::now() + wait;
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Does what can be done now, between two transactions and past the horizon.
    pub async fn advance(&mut self, session: &mut impl SnapshotSession<Place = P>) -> Result<(), SourceError> {
        let buffer = session.buffer();
        buffer.rows.rest()?;
        self.wake_at = buffer.rows.rests_at().map(Instant::from_std);
        if buffer.options.reading.snapshot == SnapshotMode::InitialOnly {
            return Ok(());
        }
        if buffer.rows.is_loading() {
            self.wake_in(POLL);
        } else {
            buffer.rows.loaded().await?;
        }
        if self.task.is_none() && !self.choose(session.buffer()) {
            return Ok(());
        }
        let outcome = Box::pin(self.step(session)).await;
        self.stop_on(outcome, session).await
    }

    /// Takes the next table that is due, if any is.
    fn choose(&mut self, buffer: &mut ChangeBuffer) -> bool {
        let is_auditing = buffer.shared.audit.lock().as_ref().is_some_and(|audit| audit.is_running());
        if !is_auditing && let Some(left) = audits::start_if_due(buffer) {
            self.wake_in(left);
        }
        if !is_auditing && buffer.repairs.queue.is_empty() {
            return false;
        }
        let now = Instant::now();
        self.wake_in(POLL);
        if now < self.next_search || !buffer.snapshots.is_idle() || buffer.rows.is_loading() {
            return false;
        }
        let next = buffer.repairs.queue.next(buffer.options.reading.repairs.delay);
        let repair = next.filter(|(due, _)| *due <= now).map(|(_, table)| table.clone());
        let shared = buffer.shared.clone();
        let mut audit = shared.audit.lock();
        let audit = audit.as_mut().filter(|audit| audit.is_running());
        let audit_id = audit.as_ref().map(|audit| audit.report.summary.id.clone()).unwrap_or_default();
        let (table, work) = match (repair, audit) {
            (Some(table), _) => (table.clone(), Work::Repair(buffer.repairs.queue.start(&table))),
            (None, Some(audit)) => {
                let Some(table) = audit.pending.front().cloned() else { return false };
                if buffer.repairs.queue.causes_of(&table).is_some() && audit.attempts < AUDIT_ATTEMPTS_MAX {
                    audit.attempts += 1;
                    (table.clone(), Work::Repair(buffer.repairs.queue.start(&table)))
                } else {
                    audit.report.summary.table = Some(table.to_string());
                    (table, Work::Audit { repairs: audit.report.summary.repairs, is_scheduled: audit.is_scheduled })
                }
            }
            (None, None) => {
                self.next_search = now + POLL;
                return false;
            }
        };
        let found = Differences::default();
        self.task = Some(Task { table, work, audit_id, stage: None, later_passes: Vec::new(), found, started: now });
        true
    }

    async fn step(&mut self, session: &mut impl SnapshotSession<Place = P>) -> Result<(), Stop> {
        let Some(task) = &mut self.task else { return Ok(()) };
        let buffer = session.buffer();
        let is_replaced =
            || buffer.shared.audit.lock().as_ref().is_some_and(|it| it.report.summary.id != task.audit_id);
        let is_overtaken = match &task.stage {
            _ if matches!(task.work, Work::Audit { .. }) && is_replaced() => true,
            Some(Stage::Reading(_, job)) if buffer.snapshots.job(*job).is_none() => true,
            Some(Stage::Folding(pass) | Stage::Reading(pass, _)) => {
                pass.comparison.is_some() && buffer.repairs.compared.is_none()
            }
            Some(Stage::CatchingUp(_)) | None => false,
        };
        if is_overtaken {
            return Err(Stop::Task(End::Overtaken));
        }
        if task.stage.is_none() {
            task.stage = Some(Stage::CatchingUp(session.log_end().await.map_err(of_task)?));
        }
        if matches!(&task.stage, Some(Stage::CatchingUp(end)) if session.has_reached(end))
            && session.buffer().snapshots.is_idle()
        {
            task.plan(session).await?;
        }
        if let Some(Stage::Folding(pass)) = &task.stage
            && session.buffer().snapshots.is_idle()
            && (pass.comparison.is_none() || session.buffer().is_folded().await.map_err(of_task)?)
        {
            task.enqueue(session).await?;
        }
        if !matches!(task.stage, Some(Stage::Reading(..))) {
            self.wake_in(POLL);
        }
        Ok(())
    }

    /// Takes the rows of a chunk that the log has not delivered. All changes so far must have been emitted.
    pub async fn accept(
        &mut self,
        session: &mut impl SnapshotSession<Place = P>,
        reads: Option<RecordBatch>,
        rows_read: usize,
        is_last: bool,
    ) -> Result<(), SourceError> {
        let Some(task) = &mut self.task else { return Ok(()) };
        let buffer = session.buffer();
        let pause = Duration::from_secs(rows_read as u64) / buffer.options.reading.repairs.rows_per_second.max(1);
        self.paced_until = (task.work.is_paced() && !is_last).then(|| Instant::now() + pause);
        task.show_progress(buffer, rows_read as u64);
        let outcome = task.accept(session, reads, is_last).await;
        self.stop_on(outcome, session).await
    }

    /// The table cannot be read as it was planned. With a `failure` that is put off, and otherwise it starts again.
    pub fn give_up(&mut self, buffer: &mut ChangeBuffer, failure: Option<&SourceError>) {
        self.end(buffer, failure.map_or(End::Overtaken, |error| End::Failed(error.to_string())));
    }

    async fn stop_on(
        &mut self,
        outcome: Result<(), Stop>,
        session: &mut impl SnapshotSession<Place = P>,
    ) -> Result<(), SourceError> {
        let mut end = match outcome {
            Ok(()) => return Ok(()),
            Err(Stop::Source(error)) => return Err(error),
            Err(Stop::Task(end)) => end,
        };
        let Some(task) = &self.task else { return Ok(()) };
        if task.found.count() > 0 && task.work.emits() {
            // It is shown as done only once its records are served.
            session.buffer().commit().await?;
        } else if task.found.count() > 0 {
            // A difference may be from DDL that is yet to be noticed, or to be repaired.
            session.look_for_changes().await?;
            let buffer = session.buffer();
            let may_wait = buffer.shared.audit.lock().as_ref().is_some_and(|it| it.attempts < AUDIT_ATTEMPTS_MAX);
            let causes = buffer.repairs.queue.causes_of(&task.table);
            if may_wait && causes.is_some_and(|causes| causes.iter().any(|cause| *cause != Cause::Fill)) {
                end = End::Overtaken;
            }
        }
        self.end(session.buffer(), end);
        session.emit().await
    }

    fn end(&mut self, buffer: &mut ChangeBuffer, end: End) {
        let Some(task) = self.task.take() else { return };
        if let Some(Stage::Reading(_, job)) = task.stage {
            buffer.snapshots.invalidate(&task.table);
            buffer.snapshots.remove(job);
        }
        buffer.abandon_comparison();
        self.paced_until = None;
        self.wake_in(Duration::ZERO);
        if matches!(end, End::Done) && task.work.emits() && task.found.rows > 0 {
            buffer.note_repaired(&task.table);
        }
        match task.work {
            Work::Repair(_) => self.end_repair(buffer, &task, end),
            Work::Audit { .. } => end_audit(buffer, task, end),
        }
    }

    fn end_repair(&mut self, buffer: &mut ChangeBuffer, task: &Task<P>, end: End) {
        let table = &task.table;
        match end {
            End::Done | End::Skipped(_) => {
                let Differences { rows, missing, changed, extra, .. } = task.found;
                if rows + extra > 0 {
                    tracing::info!(
                        "repaired {table}: of {rows} rows {missing} were missing and {changed} changed, and {extra} keys are gone"
                    );
                }
                self.backoff.reset();
                buffer.shared.clear_warning(&format!("{WARNING}/{table}"));
                buffer.repairs.queue.end(true, task.started.elapsed() * REST_PER_REPAIR);
            }
            End::Overtaken => buffer.repairs.queue.end(false, Duration::ZERO),
            End::Failed(cause) => {
                let text = format!("the repair of {table} failed, and is tried again: {cause}");
                buffer.shared.warn(&format!("{WARNING}/{table}"), text);
                buffer.repairs.queue.end(false, self.backoff.next_delay());
            }
        }
    }
}

fn end_audit<P>(buffer: &mut ChangeBuffer, mut task: Task<P>, end: End) {
    let shared = buffer.shared.clone();
    let mut current = shared.audit.lock();
    let Some(audit) = current.as_mut().filter(|audit| audit.report.summary.id == task.audit_id) else { return };
    let (outcome, notes) = match end {
        End::Done => passes::verdict(buffer, &task.table, &mut task.found),
        End::Skipped(why) => (AuditOutcome::Skipped, vec![why.to_owned()]),
        End::Failed(cause) => (AuditOutcome::Failed, vec![cause]),
        End::Overtaken if audit.attempts <= AUDIT_ATTEMPTS_MAX => return audit.attempts += 1,
        End::Overtaken => (AuditOutcome::Failed, vec!["it keeps being altered or emptied".to_owned()]),
    };
    audit.record(outcome, task.found, notes);
    let is_over = audit.pending.is_empty();
    drop(current);
    if is_over {
        audits::finish(buffer);
    }
}

impl<P> Task<P> {
    async fn plan(&mut self, session: &mut impl SnapshotSession<Place = P>) -> Result<(), Stop> {
        session.describe_table(&self.table).await.map_err(of_task)?;
        let schema = session.schema(&self.table);
        let obstacle = session.obstacle_to_folding(&self.table);
        let identity = session.identity(&self.table);
        let buffer = session.buffer();
        let Some(schema) = schema else {
            return Err(Stop::Task(match buffer.capture_state.captured().contains(&self.table) {
                _ if buffer.capture_state.commands().set_aside.contains(&self.table) => End::Skipped("it is set aside"),
                true => End::Failed("its definition is not known".to_owned()),
                false => End::Skipped("it is no longer captured"),
            }));
        };
        match passes::plan(buffer, &self.work, schema, identity, obstacle).map_err(of_task)? {
            Plan::Passes(passes) => self.later_passes = passes.into_iter().rev().collect(),
            Plan::Backfill => enqueue(session, vec![self.table.clone()], Purpose::Backfill, None, false).await?,
            Plan::Skipped(why) => return Err(Stop::Task(End::Skipped(why))),
        }
        self.next_pass(session).await
    }

    async fn next_pass(&mut self, session: &mut impl Session) -> Result<(), Stop> {
        let pass = self.later_passes.pop().ok_or(Stop::Task(End::Done))?;
        if let Some(comparison) = pass.comparison.clone() {
            session.emit().await?;
            session.buffer().begin_comparison(comparison).await.map_err(of_task)?;
        }
        self.stage = Some(Stage::Folding(pass));
        Ok(())
    }

    async fn enqueue(&mut self, session: &mut impl SnapshotSession<Place = P>) -> Result<(), Stop> {
        session.describe_table(&self.table).await.map_err(of_task)?;
        let Some(Stage::Folding(pass)) = self.stage.take() else { return Ok(()) };
        let identity = session.identity(&self.table);
        let buffer = session.buffer();
        // Changes from before a job must not count as having delivered its rows.
        buffer.gather()?;
        let job = Job { condition: pass.condition.clone(), ..Job::new(self.table.clone(), Purpose::Background) };
        self.stage = Some(Stage::Reading(pass, buffer.snapshots.enqueue(job)));
        buffer.snapshots.set_key(&self.table, identity);
        Ok(())
    }

    async fn accept(
        &mut self,
        session: &mut impl Session,
        reads: Option<RecordBatch>,
        is_last: bool,
    ) -> Result<(), Stop> {
        let here = session.log_position();
        let buffer = session.buffer();
        if let Some(Stage::Reading(Pass { comparison: Some(comparison), .. }, _)) = &self.stage {
            if buffer.repairs.compared.is_none() {
                return Err(Stop::Task(End::Overtaken));
            }
            if let Some(reads) = reads {
                buffer.compare(reads).await.map_err(of_task)?;
            }
            if is_last {
                let found = buffer.end_comparison(&here).await.map_err(of_task)?;
                passes::add_findings(buffer, &self.work, comparison, found, &mut self.found);
            }
        }
        if is_last { self.next_pass(session).await } else { Ok(()) }
    }

    fn show_progress(&self, buffer: &ChangeBuffer, rows: u64) {
        if let Work::Audit { .. } = self.work {
            buffer.shared.audit.lock().iter_mut().for_each(|audit| audit.report.summary.rows_done += rows);
        } else if let Some(done) =
            buffer.shared.report.lock().status.repairs.first_mut().and_then(|it| it.rows_done.as_mut())
        {
            *done += rows;
        }
    }
}
