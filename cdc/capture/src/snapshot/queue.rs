//! The occasions on which snapshots are queued.

use change::TableName;

use super::{Job, Purpose, SnapshotSession};
use crate::SourceError;

/// The most tables that can wait for a snapshot at once.
const JOBS_MAX: usize = 1_000_000;

/// Queues the tables that are being read. With `deletes` their topics have missed changes: the rows replace those
/// of the topics, and keys that have vanished are deleted afterwards.
pub async fn enqueue(
    session: &mut impl SnapshotSession,
    mut tables: Vec<TableName>,
    purpose: Purpose,
    condition: Option<&str>,
    deletes: bool,
) -> Result<(), SourceError> {
    let capture_state = &session.buffer().capture_state;
    tables.retain(|table| {
        capture_state.captured().contains(table) && !capture_state.commands().set_aside.contains(table)
    });
    if tables.is_empty() {
        return Ok(());
    }
    tables.sort();
    let estimates = session.estimate(&tables).await?;
    // Changes from before a job must not count as having delivered its rows.
    session.buffer().gather()?;
    let since = deletes.then(|| session.buffer().shared.positions.lock().fence());
    for table in &tables {
        let identity = session.identity(table);
        let buffer = session.buffer();
        let condition = condition.map(str::to_owned);
        let mut job = Job { condition, replaces: deletes, ..Job::new(table.clone(), purpose) };
        job.rows_estimated = estimates.get(table).copied().unwrap_or(0);
        job.sweep_since = since.filter(|_| buffer.condition_of(&job).is_none());
        buffer.snapshots.enqueue(job);
        buffer.snapshots.set_key(table, identity);
    }
    Ok(())
}

/// Queues the snapshot with which a source starts, or starts again.
pub async fn enqueue_initial(session: &mut impl SnapshotSession, deletes: bool) -> Result<(), SourceError> {
    let buffer = session.buffer();
    let covered = |table: &&TableName| buffer.options.reading.snapshots.tables.selects(&table.to_string());
    let tables = buffer.capture_state.captured().iter().filter(covered).cloned().collect();
    enqueue(session, tables, Purpose::Initial, None, deletes).await
}

/// Queues tables that have rows from before they were captured, unless the source takes no snapshots.
pub async fn enqueue_added(session: &mut impl SnapshotSession, mut added: Vec<TableName>) -> Result<(), SourceError> {
    let options = &session.buffer().options;
    added.retain(|table| options.backfills_added(table));
    // A table that is captured for a second time has missed its deletes.
    enqueue(session, added, Purpose::Backfill, None, true).await
}

/// Takes the tables that an operator has called back out of those that are set aside, and backfills them.
pub async fn enqueue_returning(session: &mut impl SnapshotSession) -> Result<(), SourceError> {
    let capture_state = &mut session.buffer().capture_state;
    let returning: Vec<_> = capture_state.commands().returning.iter().cloned().collect();
    for table in &returning {
        capture_state.amend(|commands| {
            commands.set_aside.remove(table);
            commands.returning.remove(table);
        });
        capture_state.record(format!("took the table {table} back in, with a backfill"));
    }
    enqueue(session, returning, Purpose::Backfill, None, true).await
}

/// A backfill that was asked for, and can be started.
pub(super) struct Chosen<'a> {
    tables: Vec<TableName>,
    /// Those that were set aside.
    returning: Vec<TableName>,
    condition: Option<&'a str>,
    deletes: bool,
}

pub(super) async fn choose<'a>(
    session: &mut impl SnapshotSession,
    mut tables: Vec<TableName>,
    condition: Option<&'a str>,
    deletes: bool,
) -> Result<Chosen<'a>, String> {
    let buffer = session.buffer();
    if buffer.snapshots.jobs().len() + tables.len() > JOBS_MAX {
        return Err(format!("at most {JOBS_MAX} tables can wait for a snapshot; try later"));
    }
    let returning: Vec<_> =
        tables.extract_if(.., |table| buffer.capture_state.commands().set_aside.contains(table)).collect();
    if let Some(condition) = condition {
        if deletes || !returning.is_empty() {
            return Err(
                "with --deletes, and for a table that was set aside, all rows are read: drop --where".to_owned()
            );
        }
        session.check_condition(condition)?;
        for table in &tables {
            let job = Job { condition: Some(condition.to_owned()), ..Job::new(table.clone(), Purpose::Backfill) };
            let outcome = session.try_out(job).await;
            outcome.map_err(|error| format!("the condition fails on {table}: {}", error.problem().cause))?;
        }
    }
    Ok(Chosen { tables, returning, condition, deletes })
}

/// Returns how many tables it has.
pub(super) async fn start_backfills(
    session: &mut impl SnapshotSession,
    chosen: Chosen<'_>,
) -> Result<usize, SourceError> {
    let Chosen { tables, returning, condition, deletes } = chosen;
    let count = tables.len() + returning.len();
    let first = session.buffer().snapshots.next_id();
    enqueue(session, tables, Purpose::Backfill, condition, deletes).await?;
    session.buffer().snapshots.mark_requested(first);
    if !returning.is_empty() {
        session.buffer().capture_state.amend(|commands| commands.returning.extend(returning));
    }
    Ok(count)
}
