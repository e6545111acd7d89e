//! The half of a reader that is the same for every database: it gathers changes and state, and emits them together.
//!
//! Each connection starts from the journal's state. What an earlier one did not emit is dropped, and is read again.

mod batches;
mod kept_rows;
mod repairs;
mod transaction;

use std::fmt::Display;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use change::state::{State, StateChanges};
use change::{ChangeBuilder, Content, Engine, Origin, SourceValues, TableName, TableSchema, layout, notice};
use events::route::ColumnOptions;
use tokio_util::sync::CancellationToken;

pub use self::batches::BuilderId;
use self::batches::OpenBatches;
pub use self::transaction::TransactionMetadata;
use crate::output::LogBatches;
use crate::repair::Repairs;
use crate::snapshot::{Job, Purpose, Snapshots};
use crate::{
    AnyOptions, CaptureState, CaptureStep, CommitWatch, ConnectorKind, FailingSnapshot, Lineage, LogPosition, Output,
    PositionIndex, RowStore, SharedStatus, SourceError, SourceOptions, SourceState, now_us, shell_word,
};

const PAUSED_BACKFILLS: &str = "backfills are paused, until `logweir snapshot --resume` or a resume-snapshot signal";

/// Readers get it with the output's type erased, which is why that is the last field.
pub struct ChangeBuffer<O: ?Sized = dyn Output> {
    pub options: Arc<SourceOptions>,
    pub shared: Arc<SharedStatus>,
    pub capture_state: CaptureState,
    pub snapshots: Snapshots,
    pub lineage: Lineage,
    pub rows: RowStore,
    pub(crate) repairs: Repairs,
    /// Asks the reader to stop between two transactions.
    pub halt: CancellationToken,
    /// Whether the source has got as far as its log since the gateway started.
    pub has_connected: bool,
    kind: ConnectorKind,
    records_digest: u64,
    /// Whether the state names its connector.
    is_named: bool,
    /// The engine and the database that notices are from.
    notice_source: Option<(Engine, String)>,
    batches: OpenBatches,
    next: CaptureStep,
    /// Why a table that was declared cannot be captured. The next step fails with it.
    refusal: Option<SourceError>,
    /// The schema of the last rows of a snapshot, as they were read and as it was traced.
    read_schemas: Option<(SchemaRef, SchemaRef)>,
    unmatched_rules: Vec<String>,
    newest_definitions: Option<Vec<TableSchema>>,
    output: O,
}

impl<O: Output> ChangeBuffer<O> {
    pub(crate) fn new(options: &AnyOptions, shared: Arc<SharedStatus>, output: O) -> Self {
        Self {
            options: Arc::new(SourceOptions::clone(options)),
            shared,
            capture_state: CaptureState::default(),
            snapshots: Snapshots::default(),
            lineage: Lineage::default(),
            rows: RowStore::default(),
            repairs: Repairs::default(),
            halt: CancellationToken::new(),
            has_connected: false,
            kind: options.kind(),
            records_digest: options.records_digest(),
            is_named: false,
            notice_source: None,
            batches: OpenBatches::default(),
            next: CaptureStep::default(),
            refusal: None,
            read_schemas: None,
            unmatched_rules: Vec::new(),
            newest_definitions: None,
            output,
        }
    }

    pub(crate) fn into_output(self) -> O {
        self.output
    }
}

impl ChangeBuffer {
    pub(crate) fn kind(&self) -> &ConnectorKind {
        &self.kind
    }

    /// The state as of the last step.
    pub fn stored_state(&self) -> State {
        self.output.state()
    }

    /// Call on each connection, before its first row. `log` names the server and whatever of the URL chooses changes.
    /// It must differ whenever the log may no longer hold what was read from it, as after a restart of the server.
    pub async fn bind(&mut self, log: &str) -> Result<(), SourceError> {
        self.output.bind(&format!("{log} settings {:016x}", self.records_digest)).await?;
        self.open_row_store().await
    }

    /// False from an unclean stop until the horizon is passed. Until then, rows may come from nothing but the log.
    pub fn is_settled(&self) -> bool {
        self.output.is_settled()
    }

    /// Call once all is emitted that the log held when the connection began, or if nothing can have been served.
    pub fn pass_horizon(&mut self) {
        self.output.pass_horizon();
    }

    pub(crate) async fn jump(&mut self) -> Result<(), SourceError> {
        self.output.jump().await
    }

    pub(crate) async fn jump_far(&mut self) -> Result<(), SourceError> {
        self.output.jump_far().await
    }

    /// Starts the commit of all that was emitted.
    pub fn commit_soon(&mut self) {
        self.output.commit_soon();
    }

    /// Waits until all that was emitted is durable.
    pub async fn commit(&mut self) -> Result<(), SourceError> {
        self.output.commit().await
    }

    /// What must never be stored as the database has it.
    pub fn column_rules(&self) -> &ColumnOptions {
        self.output.column_rules()
    }

    /// Known to no client, and the same for as long as the source has its history.
    pub fn secret(&self) -> u64 {
        self.output.key_seed()
    }

    /// The records of the table's topic from a sequence on, a partition at a time. It waits for all that was emitted.
    pub async fn records_since(&mut self, table: &TableSchema, sequence: u64) -> Result<LogBatches, SourceError> {
        self.output.records_since(table, sequence).await
    }

    /// Lets another task see the durable value of a key of the state.
    pub fn watch_commits(&self, key: &'static str) -> CommitWatch {
        self.output.watch_commits(key)
    }

    /// Before a reader starts: finds what the lineage needs to go on from a state of format 1.
    pub(crate) async fn recall_definitions(&mut self) -> Result<(), SourceError> {
        if self.newest_definitions.is_none() {
            let is_needed = self.output.column_rules().has_rules() && !Lineage::is_stored_in(&self.output.state());
            self.newest_definitions =
                Some(if is_needed { self.output.newest_definitions().await? } else { Vec::new() });
        }
        Ok(())
    }

    /// Goes back to the last step, and returns its state.
    pub fn restore(&mut self) -> Result<State, SourceError> {
        let state = self.output.state();
        *self.shared.positions.lock() = PositionIndex::restore(&state, self.kind.positions)?;
        self.capture_state = CaptureState::restore(&state)?;
        self.snapshots = Snapshots::restore(&state)?;
        self.is_named = ConnectorKind::is_any_named_in(&state);
        self.rows.restore(&state)?;
        self.abandon_comparison();
        self.repairs = Repairs::restore(&state, !self.capture_state.captured().is_empty())?;
        self.show_repairs();
        self.shared.report.lock().status.audit.clone_from(&self.repairs.history().last_audit);
        self.batches = OpenBatches::default();
        self.next = CaptureStep::default();
        self.refusal = None;
        self.read_schemas = None;
        self.lineage = Lineage::restore(&state, self.output.column_rules())?;
        if let Some(newest) = &self.newest_definitions {
            self.lineage.upgrade(&state, self.kind.format_1_tables, newest)?;
        }
        self.shared.show_commands(self.capture_state.commands());
        Ok(state)
    }

    /// For a record that is made between transactions, not read from the log.
    pub fn origin<'h>(&self, here: &'h LogPosition) -> Origin<'h> {
        let now = now_us();
        Origin {
            committed_at_us: now,
            captured_at_us: now,
            position: &here.position,
            sequence: self.shared.positions.lock().last(),
            snapshot: None,
            events_before: None,
            source: &*here.source,
        }
    }

    /// The first snapshot follows the configuration, so that a mistake in a filter can be fixed there.
    pub(crate) fn condition_of(&self, job: &Job) -> Option<String> {
        let is_initial = job.purpose == Purpose::Initial;
        job.condition.clone().or_else(|| self.options.snapshot_filter(&job.table).filter(|_| is_initial))
    }

    /// Leaves the commands and jobs from before a new beginning behind. Those of a rebind, which takes no snapshot,
    /// stay.
    pub fn begin(&mut self, position: &str, snapshot: bool) {
        self.decide();
        self.lineage.begin();
        // Ids may be another server's, and changes may have been missed.
        self.rows.retain(|_| false);
        self.repairs.versions.clear();
        self.shared.positions.lock().start_run(position);
        self.capture_state.amend(|commands| {
            commands.restart = None;
            if snapshot {
                commands.skip.clear();
                commands.set_aside.clear();
                commands.returning.clear();
            }
        });
        if snapshot {
            self.snapshots.clear();
            self.repairs.queue.clear();
        }
    }

    /// An error in the data, with the commands that get past it.
    pub fn stop(&self, position: &str, table: Option<&TableName>, cause: impl Display) -> SourceError {
        let source = shell_word(&self.options.name);
        let skip = format!("run `logweir source skip {source} {}` to leave out this transaction", shell_word(position));
        let place = table.map_or_else(|| position.to_owned(), |table| format!("{position}, in the table {table}"));
        // A view, or a table that the user cannot see, is not captured and so cannot be set aside.
        let remedy = match table.filter(|table| self.capture_state.captured().contains(table)) {
            Some(table) => format!(
                "run `logweir source set-aside {source} {0}` to go on without this table, and later `logweir \
                 snapshot {source} {0}` to backfill it; or {skip}",
                shell_word(&table.to_string())
            ),
            None => format!("{skip}, and then `logweir snapshot {source} --deletes` to make up for it"),
        };
        SourceError::data(format!("at {place}, {cause}"), remedy)
    }

    /// Notes that a transaction that an operator marked to be skipped has been.
    pub fn skipped(&mut self, position: &str) {
        self.capture_state.amend(|commands| commands.skip.retain(|name| name != position));
        self.capture_state.record(format!("skipped the transaction {position}"));
        self.reset_row_store();
    }

    /// Gives a table its topic, with the next step.
    pub fn declare(&mut self, table: TableSchema) {
        self.show_omissions(&table);
        match self.trace(&table, false) {
            Ok(traced) => self.next.tables.push(traced),
            Err(refusal) => self.refusal = Some(refusal),
        }
    }

    /// Shows the rules for columns a version of a table that gets no topic.
    pub fn note_version(&mut self, table: &TableSchema) {
        self.lineage.note(table);
    }

    /// Every version of a table goes to the output through here.
    fn trace(&mut self, table: &TableSchema, has_rows: bool) -> Result<TableSchema, SourceError> {
        let traced = self.lineage.trace(table, has_rows)?;
        let subject = hidden_subject(&table.name);
        match traced.warning {
            Some(warning) => self.shared.warn(&subject, warning),
            None => self.shared.clear_warning(&subject),
        }
        if let Some(notice) = traced.key_change {
            self.capture_state.record(notice);
        }
        Ok(traced.table)
    }

    fn show_unmatched_rules(&mut self) {
        let idle = self.lineage.unmatched_rules();
        self.unmatched_rules
            .iter()
            .filter(|text| !idle.contains(text))
            .for_each(|text| self.shared.clear_warning(text));
        idle.iter()
            .filter(|text| !self.unmatched_rules.contains(text))
            .for_each(|text| self.shared.warn(text, text.clone()));
        self.unmatched_rules = idle;
    }

    fn show_omissions(&self, table: &TableSchema) {
        let subject = format!("omissions {}", table.name);
        match self.output.omissions(table) {
            Some(warning) => self.shared.warn(&subject, warning),
            None => self.shared.clear_warning(&subject),
        }
    }

    /// Says where notices are from, and gives those that the shared options switch on their topics. `database` is
    /// empty unless the source has exactly one.
    pub fn declare_notices(&mut self, engine: Engine, database: &str) -> Result<(), SourceError> {
        self.notice_source = Some((engine, database.to_owned()));
        if self.options.records.transaction_topic {
            self.declare_notice(Content::Transactions)?;
        }
        if self.options.reading.heartbeat.is_some() {
            self.declare_notice(Content::Heartbeats)?;
        }
        Ok(())
    }

    /// Gives one more kind of notice its topic.
    pub fn declare_notice(&mut self, content: Content) -> Result<(), SourceError> {
        self.declare(self.notice_schema(content)?);
        Ok(())
    }

    /// Marks the next step as depending on more than the log.
    pub fn decide(&mut self) {
        self.next.decision = true;
    }

    pub fn state_changes(&mut self) -> &mut StateChanges {
        &mut self.next.state
    }

    pub fn builder_id(&mut self, table: &TableSchema) -> Result<BuilderId, SourceError> {
        if let Some(builder_id) = self.batches.builder_id(table.content, &table.name) {
            return Ok(builder_id);
        }
        self.show_omissions(table);
        let table = self.trace(table, true)?;
        let topic = self.output.topic_of(&table)?;
        // The delete of a plain record is its tombstone.
        Ok(self.batches.add(&table, topic, self.options.records.tombstones && table.plain.is_none())?)
    }

    /// Ends a table's schema version, and with it the builder id that it had.
    pub fn forget(&mut self, table: &TableName) -> Result<(), SourceError> {
        self.gather()?;
        self.snapshots.invalidate(table);
        self.shared.clear_warning(&hidden_subject(table));
        Ok(self.batches.forget(table)?)
    }

    #[inline]
    pub fn builder(&mut self, builder_id: BuilderId) -> Result<&mut ChangeBuilder, SourceError> {
        Ok(self.batches.builder(builder_id)?)
    }

    pub fn notice(
        &mut self,
        content: Content,
        origin: &Origin<impl SourceValues>,
        values: &[Option<&str>],
    ) -> Result<(), SourceError> {
        notice::push(self.notice_builder(content)?, origin, values);
        Ok(())
    }

    pub fn message(
        &mut self,
        origin: &Origin<impl SourceValues>,
        prefix: &str,
        content: &[u8],
    ) -> Result<(), SourceError> {
        notice::push_message(self.notice_builder(Content::Messages)?, origin, prefix, content);
        Ok(())
    }

    fn notice_builder(&mut self, content: Content) -> Result<&mut ChangeBuilder, SourceError> {
        let builder_id = match self.batches.builder_id(content, &TableName::default()) {
            Some(builder_id) => builder_id,
            None => self.builder_id(&self.notice_schema(content)?)?,
        };
        self.builder(builder_id)
    }

    fn notice_schema(&self, content: Content) -> Result<TableSchema, SourceError> {
        let undeclared = || SourceError::data("a notice came before notices were declared", "report this as a bug");
        let (engine, database) = self.notice_source.clone().ok_or_else(undeclared)?;
        Ok(TableSchema { database, ..notice::schema(engine, &self.options.name, content) })
    }

    /// Adds a snapshot's rows after all changes so far. `repair` is as in [`CaptureStep`].
    pub(crate) fn push_reads(&mut self, batch: RecordBatch, repair: Option<u64>) -> Result<(), SourceError> {
        let batch = self.traced_reads(batch)?;
        self.next.batches.push(batch);
        self.next.repair = repair;
        Ok(())
    }

    fn traced_reads(&mut self, batch: RecordBatch) -> Result<RecordBatch, SourceError> {
        let (read, columns, _) = batch.into_parts();
        let traced = match self.read_schemas.take().filter(|(known, _)| Arc::ptr_eq(known, &read)) {
            Some((_, traced)) => traced,
            None => layout::batch_schema(&self.trace(&layout::table_of(&read)?, true)?)?,
        };
        self.read_schemas = Some((read, traced.clone()));
        Ok(RecordBatch::try_new(traced, columns)?)
    }

    /// Deletes the keys of the tables that have no record at `since` or later.
    pub(crate) async fn delete_vanished(
        &mut self,
        tables: &[TableSchema],
        since: u64,
        here: &LogPosition,
    ) -> Result<(), SourceError> {
        let tables = tables.iter().map(|table| self.trace(table, false)).collect::<Result<Vec<_>, _>>()?;
        let origin = self.origin(here);
        self.output.delete_keys(&tables, 0..since, &origin).await
    }

    pub fn is_full(&mut self) -> bool {
        self.batches.is_full(self.rows.unlogged_bytes())
    }

    /// Closes the open batches, and shows them to the snapshots, which must know what the log has changed.
    pub fn gather(&mut self) -> Result<(), SourceError> {
        for (table, batch) in self.batches.take()? {
            self.snapshots.observe(&table, &batch)?;
            if self.options.reading.signals.has_table(&table) {
                self.snapshots.note_signals(&batch)?;
            }
            self.next.batches.push(batch);
        }
        Ok(())
    }

    pub async fn emit(&mut self) -> Result<(), SourceError> {
        self.refusal.take().map_or(Ok(()), Err)?;
        self.gather()?;
        let mut step = std::mem::take(&mut self.next);
        // A connection declares all its tables at once. Until then, no rule is known to be idle.
        if !step.tables.is_empty()
            || self.lineage.has_just_begun()
            || self.lineage.unmatched_count() < self.unmatched_rules.len()
        {
            self.show_unmatched_rules();
        }
        self.lineage.take_changes(self.capture_state.captured(), &mut step.state);
        let sequence = {
            let mut positions = self.shared.positions.lock();
            positions.take_changes(&mut step.state);
            positions.last()
        };
        self.snapshots.take_changes(&mut step.state);
        self.rows.take_changes(sequence, &mut step)?;
        self.repairs.versions.take_changes(self.capture_state.captured(), &mut step.state);
        if self.repairs.queue.take_changes(&mut step.state) {
            self.show_repairs();
        }
        let commands = self.capture_state.take_changes();
        if !commands.is_empty() {
            step.state.extend(commands);
            self.shared.show_commands(self.capture_state.commands());
        }
        if step.state.is_empty() && step.batches.is_empty() && step.tables.is_empty() && step.kept_rows.is_empty() {
            return self.rows.settle(None);
        }
        if self.options.is_exact() {
            self.repairs.save_beginning(&mut step.state);
        }
        if !self.is_named {
            self.kind.store_name(&mut step.state);
        }
        step.paced = !step.decision;
        step.decision |= !self.kind.replays;
        let row_logs = step.row_logs.clone();
        self.output.append(step).await?;
        self.is_named = true;
        self.rows.settle(row_logs)
    }

    /// Shows that the source is reading, and how far its snapshots are.
    pub fn show_activity(&mut self) {
        match self.snapshots.is_paused() {
            true => self.shared.warn("paused backfills", PAUSED_BACKFILLS.to_owned()),
            false => self.shared.clear_warning("paused backfills"),
        }
        let progress = self.snapshots.progress();
        let state = if progress.is_some() { SourceState::Snapshotting } else { SourceState::Streaming };
        self.shared.report.lock().status.snapshot = progress;
        self.shared.report.lock().status.failing_snapshots =
            self.snapshots.failures().take(FailingSnapshot::SHOWN_MAX).cloned().collect();

        self.shared.set_state(state, None);
    }
}

fn hidden_subject(table: &TableName) -> String {
    format!("hidden {table}")
}
