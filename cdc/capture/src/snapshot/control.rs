//! Starts, stops, pauses and resumes backfills, at an operator's command or at a signal.

use std::collections::BTreeMap;

use change::{Pattern, TableName};
use serde::Deserialize;

use super::queue::{choose, start_backfills};
use super::signal::{DATA_MAX_BYTES, Signal, WAITING_MAX};
use super::{SnapshotSession, audits};
use crate::{BackfillControl, ChangeBuffer, Command, Request, SourceError};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SignalData {
    data_collections: Vec<String>,
    additional_conditions: Vec<Condition>,
    /// The form of Debezium 2.0 to 2.3, for all tables.
    additional_condition: Option<String>,
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Condition {
    data_collection: String,
    filter: String,
}

/// Carries out the commands that need a connection, and gives back any other request.
pub async fn handle_request(
    session: &mut impl SnapshotSession,
    request: Request,
) -> Result<Option<Request>, SourceError> {
    let outcome = match &request.command {
        Command::Snapshot { table, condition, deletes } => {
            let named = named(session.buffer(), table.as_deref());
            let chosen = async { choose(session, named?, condition.as_deref(), *deletes).await }.await;
            match chosen {
                Ok(chosen) => Ok(queued(start_backfills(session, chosen).await?)),
                Err(refusal) => Err(refusal),
            }
        }
        Command::Backfills(BackfillControl::Stop(table)) => {
            named(session.buffer(), table.as_deref()).map(|tables| stop(session.buffer(), &tables))
        }
        Command::Backfills(control) => Ok(set_paused(session.buffer(), matches!(control, BackfillControl::Pause))),
        Command::Signal { partition, offset, message } => {
            let ChangeBuffer { capture_state, snapshots, .. } = session.buffer();
            if capture_state.commands().signal_offsets.get(partition).is_none_or(|next| next <= offset) {
                capture_state.amend(|commands| commands.signal_offsets.extend([(partition.clone(), offset + 1)]));
                snapshots.signals.push(Signal::of_message(message, *offset), &mut snapshots.changes);
            }
            Ok("took the signal".to_owned())
        }
        _ => return audits::handle_request(session, request).await,
    };
    if outcome.is_ok() {
        session.emit().await?;
        session.buffer().commit().await?;
        session.buffer().show_activity();
    }
    request.answer(outcome);
    Ok(None)
}

/// Obeys the signals that wait. One that cannot be obeyed is recorded in the status, and holds up no other.
pub(super) async fn obey_signals(session: &mut impl SnapshotSession) -> Result<(), SourceError> {
    // A signal often names a table that has just been created.
    session.look_for_changes().await?;
    while let Some(signal) = session.buffer().snapshots.signals.first() {
        let outcome = obey(session, &signal).await?.unwrap_or_else(|why| format!("refused, since {why}"));
        let ChangeBuffer { capture_state, snapshots, .. } = session.buffer();
        snapshots.signals.remove_first(&mut snapshots.changes);
        capture_state.record(format!("signal {}: {outcome}", signal.id));
        if let dropped @ 1.. = std::mem::take(&mut snapshots.signals.dropped) {
            capture_state.record(format!("dropped {dropped} signals, since {WAITING_MAX} were waiting"));
        }
    }
    session.emit().await?;
    session.buffer().commit().await?;
    session.buffer().show_activity();
    Ok(())
}

async fn obey(session: &mut impl SnapshotSession, signal: &Signal) -> Result<Result<String, String>, SourceError> {
    let data = match data_of(signal) {
        Ok(data) => data,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let buffer = session.buffer();
    Ok(match signal.kind.to_ascii_lowercase().as_str() {
        "execute-snapshot" => return execute(session, &data).await,
        "stop-snapshot" if data.data_collections.is_empty() => named(buffer, None).map(|tables| stop(buffer, &tables)),
        "stop-snapshot" => matching(buffer, &data.data_collections).map(|tables| stop(buffer, &tables)),
        "pause-snapshot" => Ok(set_paused(buffer, true)),
        "resume-snapshot" => Ok(set_paused(buffer, false)),
        "log" => Ok(data.message),
        _ => {
            Err("its type is none of execute-snapshot, stop-snapshot, pause-snapshot, resume-snapshot and log"
                .to_owned())
        }
    })
}

fn data_of(signal: &Signal) -> Result<SignalData, String> {
    let data = signal.data.as_deref().ok_or_else(|| format!("its data has more than {DATA_MAX_BYTES} bytes"))?;
    let parsed = serde_json::from_str::<Option<SignalData>>(if data.trim().is_empty() { "null" } else { data });
    parsed.map(Option::unwrap_or_default).map_err(|error| format!("its data is not the JSON of a signal: {error}"))
}

/// Nothing is started unless all can be.
async fn execute(session: &mut impl SnapshotSession, data: &SignalData) -> Result<Result<String, String>, SourceError> {
    let choosing = async {
        let mut all = Vec::new();
        for (condition, tables) in by_condition(session.buffer(), data)? {
            all.push(choose(session, tables, condition, false).await?);
        }
        Ok(all)
    };
    let all = match choosing.await {
        Ok(all) => all,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let mut count = 0;
    for chosen in all {
        count += start_backfills(session, chosen).await?;
    }
    Ok(Ok(queued(count)))
}

fn by_condition<'a>(
    buffer: &ChangeBuffer,
    data: &'a SignalData,
) -> Result<BTreeMap<Option<&'a str>, Vec<TableName>>, String> {
    let patterns = data.additional_conditions.iter().map(|it| Ok((pattern(&it.data_collection)?, it.filter.as_str())));
    let patterns = patterns.collect::<Result<Vec<_>, String>>()?;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for table in matching(buffer, &data.data_collections)? {
        let own = patterns.iter().find(|(pattern, _)| pattern.matches(&table.to_string())).map(|(_, filter)| *filter);
        let condition = own.or(data.additional_condition.as_deref()).map(condition_in).filter(|it| !it.is_empty());
        tables.entry(condition).or_default().push(table);
    }
    Ok(tables)
}

/// A blocking snapshot's filter is a whole statement.
fn condition_in(filter: &str) -> &str {
    let filter = filter.trim().trim_end_matches(';');
    let starts = filter.split_whitespace().take(5).map(str::to_ascii_lowercase).collect::<Vec<_>>();
    match starts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["select", "*", "from", _] => "",
        ["select", "*", "from", _, "where"] => after_where(filter).unwrap_or(filter),
        _ => filter,
    }
}

fn after_where(statement: &str) -> Option<&str> {
    let word = statement.split_whitespace().nth(4)?;
    statement.get(word.as_ptr().addr() - statement.as_ptr().addr() + word.len()..)
}

fn pattern(collection: &str) -> Result<Pattern, String> {
    Pattern::try_from(collection.trim().replace(['"', '`'], ""))
}

fn matching(buffer: &ChangeBuffer, collections: &[String]) -> Result<Vec<TableName>, String> {
    let patterns = collections.iter().map(|collection| pattern(collection)).collect::<Result<Vec<_>, _>>()?;
    let captured = buffer.capture_state.captured().iter();
    let tables: Vec<_> =
        captured.filter(|table| patterns.iter().any(|it| it.matches(&table.to_string()))).cloned().collect();
    if tables.is_empty() { Err("its `data-collections` match no captured table".to_owned()) } else { Ok(tables) }
}

/// One table, or all.
fn named(buffer: &ChangeBuffer, table: Option<&str>) -> Result<Vec<TableName>, String> {
    Ok(match table {
        Some(table) => vec![buffer.capture_state.find(table)?],
        None => buffer.capture_state.captured().iter().cloned().collect(),
    })
}

fn queued(count: usize) -> String {
    format!("queued a snapshot of {count} table{}", if count == 1 { "" } else { "s" })
}

fn stop(buffer: &mut ChangeBuffer, tables: &[TableName]) -> String {
    let count = buffer.snapshots.stop_requested(tables);
    format!("stopped {count} backfill{}", if count == 1 { "" } else { "s" })
}

fn set_paused(buffer: &mut ChangeBuffer, is_paused: bool) -> String {
    buffer.snapshots.set_paused(is_paused);
    format!("{} the backfills", if is_paused { "paused" } else { "resumed" })
}
