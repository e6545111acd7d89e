//! Starts and ends audits, and takes an operator's word on deletes that are held back.

use std::time::{Duration, SystemTime};

use change::TableName;

use super::SnapshotSession;
use crate::repair::{Audit, Held};
use crate::{Cause, ChangeBuffer, Command, Request, SourceError};

/// Carries out these commands, and gives back any other request.
pub(super) async fn handle_request(
    session: &mut impl SnapshotSession,
    request: Request,
) -> Result<Option<Request>, SourceError> {
    let outcome = match &request.command {
        Command::Audit { table, repair } => {
            if session.buffer().is_settled() {
                session.look_for_changes().await?;
            }
            start(session.buffer(), table.as_deref(), *repair, false)
        }
        Command::HeldDeletes { table, agrees } => {
            let outcome = decide_deletes(session.buffer(), table.as_deref(), *agrees);
            session.emit().await?;
            session.buffer().commit().await?;
            outcome
        }
        _ => return Ok(Some(request)),
    };
    request.answer(outcome);
    Ok(None)
}

/// Returns its id. An operator's audit takes the place of a scheduled one.
fn start(buffer: &ChangeBuffer, table: Option<&str>, repairs: bool, is_scheduled: bool) -> Result<String, String> {
    let tables = match table {
        Some(table) => vec![buffer.capture_state.find(table)?],
        None => buffer.capture_state.captured().iter().cloned().collect(),
    };
    if tables.is_empty() {
        return Err("the source captures no table".to_owned());
    }
    let mut current = buffer.shared.audit.lock();
    if current.as_ref().is_some_and(|audit| audit.is_running() && !audit.is_scheduled) {
        return Err("an audit of the source is running already; `logweir status` shows how far it is".to_owned());
    }
    Ok(current.insert(Audit::new(tables, repairs, is_scheduled)).report.summary.id.clone())
}

/// Starts the scheduled audit if it is due, and otherwise says how long that takes.
pub(super) fn start_if_due(buffer: &ChangeBuffer) -> Option<Duration> {
    let options = &buffer.options.reading.audit;
    let left = options.every?.saturating_sub(buffer.repairs.history().audited_at.elapsed().unwrap_or_default());
    if left.is_zero() {
        start(buffer, None, options.repair, true).ok()?;
    }
    Some(left)
}

/// Ends the audit, which has no table left.
pub(super) fn finish(buffer: &mut ChangeBuffer) {
    let shared = buffer.shared.clone();
    let mut current = shared.audit.lock();
    let Some(audit) = &mut *current else { return };
    let summary = &mut audit.report.summary;
    summary.finished_at = Some(SystemTime::now());
    let text = format!("audit done: {} of {} tables differ", summary.tables_different, summary.tables_total);
    if summary.tables_different > 0 {
        tracing::warn!("{text}")
    } else {
        tracing::info!("{text}")
    }
    let covers_all_tables = audit.is_scheduled || summary.tables_total == buffer.capture_state.captured().len();
    let mut changes = Vec::new();
    buffer.repairs.note_audit(summary.clone(), covers_all_tables, &mut changes);
    buffer.state_changes().extend(changes);
}

fn decide_deletes(buffer: &mut ChangeBuffer, table: Option<&str>, agrees: bool) -> Result<String, String> {
    let queue = &buffer.repairs.queue;
    let undecided: Vec<(TableName, u64)> = queue.undecided().map(|(table, keys)| (table.clone(), keys)).collect();
    let tables = match table {
        None => undecided,
        // One that is held may have been dropped since.
        Some(text) => match undecided.into_iter().find(|(table, _)| table.to_string() == text) {
            Some(held) => vec![held],
            None => {
                let table = buffer.capture_state.find(text)?;
                match queue.held(&table) {
                    Some(Held::Undecided(keys)) => vec![(table, keys)],
                    _ if agrees => vec![(table, 0)],
                    _ => Vec::new(),
                }
            }
        },
    };
    if tables.is_empty() {
        return Err("no deletes are held back".to_owned());
    }
    for (table, keys) in &tables {
        buffer.repairs.queue.set_held(table, Some(Held::Declined(*keys)));
        if agrees {
            buffer.repairs.queue.request(table, Cause::Agreed);
        }
    }
    let names = tables.iter().map(|(table, _)| table.to_string()).collect::<Vec<_>>().join(", ");
    let what = if agrees { "agreed to delete" } else { "declined to delete" };
    let done = format!("{what} the keys that are gone from {names}");
    buffer.capture_state.record(done.clone());
    Ok(done)
}
