//! Decides how a table is read for a repair or an audit, and what becomes of the differences.

use change::{TableName, TableSchema};

use crate::repair::{Causes, Held};
use crate::{
    Absent, AuditOutcome, Cause, ChangeBuffer, Comparison, DifferenceKind, Differences, Extra, Operation, SourceError,
    TopicForm, shell_word,
};

#[derive(Clone)]
pub(super) enum Work {
    Repair(Causes),
    Audit { repairs: bool, is_scheduled: bool },
}

impl Work {
    fn has(&self, cause: Cause) -> bool {
        matches!(self, Self::Repair(causes) if causes.contains(&cause))
    }

    pub fn emits(&self) -> bool {
        !matches!(self, Self::Audit { repairs: false, .. })
    }

    pub fn is_paced(&self) -> bool {
        !matches!(self, Self::Audit { is_scheduled: false, .. })
    }

    /// Whether the row store may have rows that the table has not.
    pub fn doubts_kept_rows(&self) -> bool {
        let is_harmless = |cause: &Cause| matches!(cause, Cause::DoubtedCascade | Cause::Fill | Cause::Columns);
        !matches!(self, Self::Repair(causes) if causes.iter().all(is_harmless))
    }
}

/// One read of the table.
pub(super) struct Pass {
    /// `None` if it is only for the row store.
    pub comparison: Option<Comparison>,
    pub condition: Option<String>,
}

pub(super) enum Plan {
    Passes(Vec<Pass>),
    /// Its topic is new and cannot be compared, so it gets every row.
    Backfill,
    /// An audit leaves it out, for this reason.
    Skipped(&'static str),
}

/// Why the table's topic cannot be folded into the table.
fn obstacle(buffer: &ChangeBuffer, table: &TableSchema, form: TopicForm) -> Option<&'static str> {
    if form.is_outbox {
        Some("it is an outbox, whose rows are events")
    } else if table.key.is_empty() {
        Some("it has no key to fold its topic by")
    } else if buffer.options.skips(Operation::Create) || buffer.options.skips(Operation::Update) {
        Some("`skip_operations` leaves out its inserts or its updates")
    } else {
        None
    }
}

pub(super) fn plan(
    buffer: &mut ChangeBuffer,
    work: &Work,
    table: TableSchema,
    identity: Vec<usize>,
    readers_obstacle: Option<&'static str>,
) -> Result<Plan, SourceError> {
    let name = table.name.clone();
    let is_in_doubt = [Cause::Cascade, Cause::DoubtedCascade, Cause::Value].into_iter().any(|cause| work.has(cause));
    let needs_fill = table.id.is_some_and(|id| buffer.rows.needs_fill(id) || is_in_doubt && buffer.rows.has_table(id));
    let fill = Plan::Passes(Vec::from_iter(needs_fill.then_some(Pass { comparison: None, condition: None })));
    let is_only_fill = matches!(work, Work::Repair(causes) if causes.iter().all(|cause| *cause == Cause::Fill));
    if is_only_fill || !buffer.capture_state.captured().contains(&name) {
        return Ok(fill);
    }
    let form = buffer.topic_form(&table)?;
    if let Some(obstacle) = readers_obstacle.or(obstacle(buffer, &table, form)) {
        if let Work::Audit { .. } = work {
            return Ok(Plan::Skipped(obstacle));
        }
        if work.has(Cause::Renamed) && !form.is_outbox {
            return Ok(Plan::Backfill);
        }
        let is_ddl = [Cause::Columns, Cause::Partitions, Cause::Replaced].into_iter().any(|cause| work.has(cause));
        if is_ddl && !form.is_outbox {
            buffer.capture_state.record(format!("did not repair the topic of {name} after DDL, since {obstacle}"));
        }
        return Ok(fill);
    }

    let absent = match buffer.finds_missing_rows(&name) {
        // The rows that the topic has are about to go, or are in another topic.
        _ if work.has(Cause::Key) || work.has(Cause::Renamed) => Absent::Missing,
        true => Absent::MissingUnlessExpired,
        false => Absent::Nothing,
    };
    let deletes = match work {
        Work::Repair(_) => work.has(Cause::Agreed) || !buffer.holds_deletes(&name),
        Work::Audit { repairs, .. } => {
            *repairs && buffer.repairs.queue.held(&name).is_none() && !buffer.options.skips(Operation::Delete)
        }
    };
    let extra = match deletes {
        _ if form.drops_deletes => Extra::Ignore,
        true => Extra::Delete,
        false => Extra::Count,
    };
    let whole = Comparison { table, identity, emits: work.emits(), absent, judges_known_keys: true, extra };
    let was_read_whole = buffer.repairs.versions.get(&name).is_some_and(|version| version.was_read_whole);
    let condition = buffer.options.snapshot_filter(&name).filter(|_| !was_read_whole && absent != Absent::Nothing);
    if condition.is_none() {
        return Ok(Plan::Passes(vec![Pass { comparison: Some(whole), condition }]));
    }
    // Only a read of all rows shows which keys are gone, and only one under the filter which rows should be there.
    let filtered = Comparison { judges_known_keys: false, extra: Extra::Ignore, ..whole.clone() };
    let whole = Comparison { absent: Absent::Nothing, ..whole };
    Ok(Plan::Passes(vec![
        Pass { comparison: Some(whole), condition: None },
        Pass { comparison: Some(filtered), condition },
    ]))
}

/// Takes what a pass has found into what its table's have. It also notes the deletes that were held back, or made.
pub(super) fn add_findings(
    buffer: &mut ChangeBuffer,
    work: &Work,
    comparison: &Comparison,
    found: Differences,
    all: &mut Differences,
) {
    let table = &comparison.table.name;
    let queue = &mut buffer.repairs.queue;
    match (comparison.extra, queue.held(table), work) {
        (Extra::Delete, ..) => queue.set_held(table, None),
        (Extra::Count, Some(Held::Declined(keys)), Work::Repair(_)) if found.extra <= keys => {}
        (Extra::Count, _, Work::Repair(_)) => {
            queue.set_held(table, (found.extra > 0).then_some(Held::Undecided(found.extra)));
        }
        (Extra::Count | Extra::Ignore, ..) => {}
    }
    if comparison.judges_known_keys {
        *all = found;
    } else {
        all.missing += found.missing;
        all.unjudged = all.unjudged.saturating_sub(found.missing);
        all.differences.extend(found.differences);
        all.differences.truncate(crate::EXAMPLES_MAX);
    }
}

/// An audit's verdict on a table, and its notes. Keys that are kept on purpose do not count.
pub(super) fn verdict(
    buffer: &ChangeBuffer,
    table: &TableName,
    found: &mut Differences,
) -> (AuditOutcome, Vec<String>) {
    let [source, name] = [buffer.options.name.as_str(), &table.to_string()].map(shell_word);
    let agree = format!("`logweir source agree {source} {name}` deletes them");
    let mut notes = Vec::new();
    match buffer.repairs.queue.held(table) {
        _ if found.extra == 0 => {}
        Some(Held::Undecided(_)) => notes.push(format!("its deletes are held back: {agree}")),
        held if held.is_some() || buffer.options.skips(Operation::Delete) => {
            notes
                .push(format!("its topic keeps {} keys on purpose that the table no longer has: {agree}", found.extra));
            found.extra = 0;
            found.differences.retain(|difference| difference.kind != DifferenceKind::Extra);
        }
        _ => {}
    }
    if found.unjudged > 0 {
        notes.push(format!(
            "{} rows have no record and were not judged: retention has dropped part of the topic, or its snapshot left \
             rows out",
            found.unjudged
        ));
    }
    if found.sharing_a_key > 0 {
        notes.push(format!(
            "{} rows were not judged, since their key in the topic is another row's",
            found.sharing_a_key
        ));
    }
    (if found.count() > 0 { AuditOutcome::Different } else { AuditOutcome::Equal }, notes)
}
