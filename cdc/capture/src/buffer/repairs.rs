//! The buffer's part in repairs: takes requests for them, makes a truncate reach every topic, and compares with topics.

use arrow_array::RecordBatch;
use change::{Origin, TableId, TableName, TableSchema};

use super::ChangeBuffer;
use crate::repair::Held;
use crate::{
    Cause, Comparison, Differences, HeldDeletes, LogPosition, Operation, RepairDeletes, SourceError, TopicForm,
    Truncation, shell_word,
};

impl ChangeBuffer {
    /// The table has changed in a way that the log does not have.
    pub fn request_repair(&mut self, table: &TableName, cause: Cause) {
        let is_off = |kind| self.options.reading.repairs.skip.contains(&kind);
        if !self.options.is_exact() {
            self.warn_of_unlogged_change(table, cause);
        } else if cause.kind().is_some_and(is_off) {
            self.warn_of_unlogged_change(table, cause);
            self.repairs.queue.request(table, Cause::Fill);
        } else {
            self.repairs.queue.request(table, cause);
        }
    }

    fn warn_of_unlogged_change(&self, table: &TableName, cause: Cause) {
        let what = match cause {
            Cause::Partitions => "a partition of it was dropped, detached, emptied or exchanged",
            _ if !self.options.is_exact() || !self.capture_state.captured().contains(table) => return,
            Cause::Cascade | Cause::DoubtedCascade => "a foreign key has cascaded to it",
            Cause::Value => "an update of it has left a value out",
            _ => "DDL has changed it",
        };
        let [source, name] = [self.options.name.as_str(), &table.to_string()].map(shell_word);
        let remedy = format!("To bring its topic into line, run `logweir audit {source} {name} --repair`");
        self.shared
            .warn(&unlogged_subject(table), format!("{table}: {what}, for which the server logs no rows. {remedy}"));
    }

    /// The table has been compared with its topic, and the differences have been emitted.
    pub(crate) fn note_repaired(&self, table: &TableName) {
        self.shared.clear_warning(&unlogged_subject(table));
    }

    pub fn awaits_repair(&self, table: &TableName, cause: Cause) -> bool {
        self.repairs.queue.causes_of(table).is_some_and(|causes| causes.contains(&cause))
    }

    /// Notes the next version of a captured table. Another table under its name, another key, and a column's name that
    /// has passed to another column each bring a repair.
    pub fn note_definition(&mut self, table: &TableSchema) {
        if let Some(cause) = self.options.is_exact().then(|| self.repairs.versions.note(table)).flatten() {
            self.request_repair(&table.name, cause);
        }
    }

    /// The same for a version that may be older than the last that was noted.
    pub fn note_earlier_definition(&mut self, table: &TableSchema) {
        match self.repairs.versions.conflict(table) {
            Some(cause) => self.request_repair(&table.name, cause),
            None if self.repairs.versions.get(&table.name).is_none() => self.note_definition(table),
            None => {}
        }
    }

    /// A table with rows has come to have this name.
    pub fn note_rename(&mut self, to: &TableName, id: Option<TableId>) {
        let is_known = self.repairs.versions.get(to).is_some_and(|version| version.id != id);
        self.request_repair(to, if is_known { Cause::Replaced } else { Cause::Renamed });
    }

    pub fn topic_form(&mut self, table: &TableSchema) -> Result<TopicForm, SourceError> {
        self.output.topic_form(&self.lineage.annotated(table))
    }

    /// Whether a repair can find the rows that the table's topic lacks.
    pub fn finds_missing_rows(&self, table: &TableName) -> bool {
        let was_read_whole = self.repairs.versions.get(table).is_some_and(|version| version.was_read_whole);
        was_read_whole || self.options.snapshots_table(table)
    }

    /// Whether a repair only reports the keys that the table no longer has.
    pub(crate) fn holds_deletes(&self, table: &TableName) -> bool {
        let by_default = self.repairs.history().began_without
            || self.options.skips(Operation::Delete)
            || self.options.skips(Operation::Truncate);
        let chosen = self.options.reading.repairs.deletes.map(|deletes| deletes == RepairDeletes::Hold);
        chosen.unwrap_or(by_default) || self.repairs.queue.held(table).is_some()
    }

    /// Call at a truncate, with all before it emitted. It deletes the keys that a `t` event would leave behind, and
    /// returns whether that event is to follow.
    pub async fn before_truncate(&mut self, table: &TableSchema, origin: &Origin<'_>) -> Result<bool, SourceError> {
        let name = &table.name;
        self.snapshots.invalidate(name);
        self.repairs.compared.take_if(|compared| compared == name);
        if !self.options.is_exact() || table.key.is_empty() {
            return Ok(!self.options.skips(Operation::Truncate));
        }
        if self.options.skips(Operation::Truncate) {
            let held = self.repairs.queue.held(name).unwrap_or(Held::Declined(0));
            self.repairs.queue.set_held(name, Some(held));
            return Ok(false);
        }
        // What follows depends on the topic, so every such truncate is a decision. A replay that meets one has
        // therefore passed all that was served.
        self.pass_horizon();
        self.decide();
        let form = self.topic_form(table)?;
        if form.truncation == Truncation::Event || form.is_outbox || form.drops_deletes {
            return Ok(true);
        }
        let is_off = Cause::Truncate.kind().is_some_and(|kind| self.options.reading.repairs.skip.contains(&kind));
        if is_off || self.holds_deletes(name) {
            self.request_repair(name, Cause::Truncate);
            return Ok(true);
        }
        let since = self.repairs.versions.get(name).map_or(0, |version| version.cleared_at);
        let traced = [self.lineage.annotated(table)];
        self.output.delete_keys(&traced, since..u64::MAX, origin).await?;
        self.repairs.versions.edit(name, |version| version.cleared_at = origin.sequence);
        Ok(form.truncation == Truncation::DeletesAndEvent)
    }

    pub(crate) async fn begin_comparison(&mut self, mut comparison: Comparison) -> Result<(), SourceError> {
        self.repairs.compared = Some(comparison.table.name.clone());
        comparison.table = self.trace(&comparison.table, false)?;
        self.output.begin_comparison(comparison).await
    }

    pub(crate) async fn is_folded(&mut self) -> Result<bool, SourceError> {
        self.output.is_folded().await
    }

    /// All changes so far must have been emitted.
    pub(crate) async fn compare(&mut self, reads: RecordBatch) -> Result<(), SourceError> {
        let reads = self.traced_reads(reads)?;
        self.output.compare(reads).await
    }

    pub(crate) async fn end_comparison(&mut self, here: &LogPosition) -> Result<Differences, SourceError> {
        let origin = self.origin(here);
        self.output.end_comparison(&origin).await
    }

    pub(crate) fn abandon_comparison(&mut self) {
        self.repairs.compared = None;
        self.output.abandon_comparison();
    }

    pub(super) fn show_repairs(&self) {
        let held = self.repairs.queue.undecided().map(|(table, keys)| HeldDeletes { table: table.to_string(), keys });
        let held_deletes = held.collect();
        let (pending, repairs) = self.repairs.queue.status();
        let status = &mut self.shared.report.lock().status;
        status.repairs_pending = pending;
        status.repairs = repairs;
        status.held_deletes = held_deletes;
    }
}

fn unlogged_subject(table: &TableName) -> String {
    format!("unlogged/{table}")
}
