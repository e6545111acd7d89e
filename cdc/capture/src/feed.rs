//! The half of a reader that is the same for every database: it gathers changes and state, and emits them together.
//!
//! Each connection starts from the sink's state. What an earlier one did not emit is dropped, and is read again.

use std::fmt::Display;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use change::state::{State, StateChanges};
use change::{ChangeBuilder, Content, Engine, Origin, TableName, TableSchema, layout, notice};
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use super::output::Output;
use super::{
    Emission, Here, Lineage, PositionIndex, Shared, Sink, Slot, SourceError, SourceOptions, SourceState, now_us,
    shell_word,
};
use crate::snapshot::{Job, Purpose, Snapshots};

pub(crate) struct Feed<S> {
    pub options: Arc<SourceOptions>,
    pub shared: Arc<Shared>,
    pub sink: S,
    pub ledger: Ledger,
    pub snapshots: Snapshots,
    pub lineage: Lineage,
    pub engine: Engine,
    /// Asks the reader to stop between two transactions.
    pub halt: CancellationToken,
    /// Whether the source has got as far as its log since the gateway started.
    pub has_connected: bool,
    output: Output,
    next: Emission,
    /// Why a table that was declared cannot be captured. The next emission fails with it.
    refusal: Option<SourceError>,
    /// The schema of the last rows of a snapshot, as they were read and as it was traced.
    read_schemas: Option<(SchemaRef, SchemaRef)>,
    idle_rules: Vec<String>,
    newest_definitions: Option<Vec<TableSchema>>,
}

impl<S: Sink> Feed<S> {
    pub fn new(options: Arc<SourceOptions>, shared: Arc<Shared>, sink: S) -> Self {
        Self {
            engine: options.url.engine,
            options,
            shared,
            sink,
            ledger: Ledger::default(),
            snapshots: Snapshots::default(),
            lineage: Lineage::default(),
            halt: CancellationToken::new(),
            has_connected: false,
            output: Output::default(),
            next: Emission::default(),
            refusal: None,
            read_schemas: None,
            idle_rules: Vec::new(),
            newest_definitions: None,
        }
    }

    /// Before a reader starts: finds what the lineage needs to go on from a state of format 1.
    pub(super) async fn recall_definitions(&mut self) -> Result<(), SourceError> {
        if self.newest_definitions.is_none() {
            let is_needed = self.sink.column_rules().has_rules() && !Lineage::is_stored_in(&self.sink.state());
            self.newest_definitions = Some(if is_needed { self.sink.newest_definitions().await? } else { Vec::new() });
        }
        Ok(())
    }

    /// Goes back to the last emission, and returns its state.
    pub fn restore(&mut self) -> Result<State, SourceError> {
        let state = self.sink.state();
        *self.shared.positions.lock() = PositionIndex::restore(&state)?;
        (self.ledger, self.snapshots) = (Ledger::restore(&state)?, Snapshots::restore(&state)?);
        (self.output, self.next, self.refusal, self.read_schemas) = Default::default();
        self.lineage = Lineage::restore(&state, self.sink.column_rules())?;
        if let Some(newest) = &self.newest_definitions {
            self.lineage.upgrade(&state, newest)?;
        }
        self.shared.show_orders(self.ledger.orders());
        Ok(state)
    }

    /// For a record that is made between transactions, not read from the log.
    pub fn origin<'h>(&self, here: &'h Here) -> Origin<'h> {
        let (now, sequence) = (now_us(), self.shared.positions.lock().last());
        let (position, file, pos) = (here.position.as_str(), &*here.file, here.offset);
        Origin { committed_at_us: now, captured_at_us: now, position, sequence, file, pos, ..Origin::default() }
    }

    /// The first snapshot follows the configuration, so that a mistake in a filter can be fixed there.
    pub fn condition_of(&self, job: &Job) -> Option<String> {
        let filter = self.options.snapshots.filters.iter().find(|filter| filter.tables.matches(&job.table.to_string()));
        job.condition.clone().or(filter.filter(|_| job.purpose == Purpose::Initial).map(|f| f.condition.clone()))
    }

    /// Leaves the orders and jobs from before a new beginning behind. Those of a rebind, which takes no snapshot, stay.
    pub fn begin(&mut self, position: &str, snapshot: bool) {
        self.decide();
        self.lineage.begin();
        self.shared.positions.lock().start_run(position);
        self.ledger.amend(|orders| {
            orders.restart = None;
            if snapshot {
                orders.skip.clear();
                orders.set_aside.clear();
                orders.returning.clear();
            }
        });
        if snapshot {
            self.snapshots.clear();
        }
    }

    /// An error in the data, with the commands that get past it.
    pub fn stop(&self, position: &str, table: Option<&TableName>, cause: impl Display) -> SourceError {
        let source = shell_word(&self.options.name);
        let skip = format!("run `logweir source skip {source} {}` to leave out this transaction", shell_word(position));
        let place = table.map_or_else(|| position.to_owned(), |table| format!("{position}, in the table {table}"));
        // A view, or a table that the user cannot see, is not captured and so cannot be set aside.
        let remedy = match table.filter(|table| self.ledger.captured().contains(table)) {
            Some(table) => format!(
                "run `logweir source set-aside {source} {0}` to go on without this table, and later `logweir \
                 snapshot {source} {0}` to backfill it; or {skip}",
                shell_word(&table.to_string())
            ),
            None => format!("{skip}, and then `logweir snapshot {source} --deletes` to make up for it"),
        };
        SourceError::data(format!("at {place}, {cause}"), remedy)
    }

    /// Notes that a transaction that an operator ordered to be skipped has been.
    pub fn skipped(&mut self, position: &str) {
        self.ledger.amend(|orders| orders.skip.retain(|name| name != position));
        self.ledger.record(format!("skipped the transaction {position}"));
    }

    /// Gives a table its topic, with the next emission.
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

    /// Every version of a table goes to the sink through here.
    fn trace(&mut self, table: &TableSchema, has_rows: bool) -> Result<TableSchema, SourceError> {
        let (traced, subject) = (self.lineage.trace(table, has_rows)?, hidden_subject(&table.name));
        match traced.warning {
            Some(warning) => self.shared.warn(&subject, warning),
            None => self.shared.clear_warning(&subject),
        }
        if let Some(notice) = traced.key_change {
            self.ledger.record(notice);
        }
        Ok(traced.table)
    }

    fn show_idle_rules(&mut self) {
        let idle = self.lineage.idle_rules();
        self.idle_rules.iter().filter(|text| !idle.contains(text)).for_each(|text| self.shared.clear_warning(text));
        idle.iter()
            .filter(|text| !self.idle_rules.contains(text))
            .for_each(|text| self.shared.warn(text, text.clone()));
        self.idle_rules = idle;
    }

    fn show_omissions(&self, table: &TableSchema) {
        let subject = format!("omissions {}", table.name);
        match self.sink.omissions(table) {
            Some(warning) => self.shared.warn(&subject, warning),
            None => self.shared.clear_warning(&subject),
        }
    }

    /// Gives the notices that are switched on their topics.
    pub fn declare_notices(&mut self) {
        for (content, wanted) in [
            (Content::Transactions, self.options.transaction_topic),
            (Content::SchemaChanges, self.options.schema_change_topic),
            (Content::Heartbeats, self.options.heartbeat.is_some()),
        ] {
            if wanted {
                self.declare(self.notice_schema(content));
            }
        }
    }

    /// Marks the next emission as depending on more than the log.
    pub fn decide(&mut self) {
        self.next.decision = true;
    }

    pub fn state_changes(&mut self) -> &mut StateChanges {
        &mut self.next.state
    }

    pub fn slot(&mut self, table: &TableSchema) -> Result<Slot, SourceError> {
        if let Some(slot) = self.output.slot(table.content, &table.name) {
            return Ok(slot);
        }
        self.show_omissions(table);
        let table = self.trace(table, true)?;
        let topic = self.sink.topic_of(&table)?;
        Ok(self.output.add(&table, topic, self.options.tombstones)?)
    }

    /// Ends a table's schema version, and with it the slot that it had.
    pub fn forget(&mut self, table: &TableName) -> Result<(), SourceError> {
        self.gather()?;
        self.snapshots.invalidate(table);
        self.shared.clear_warning(&hidden_subject(table));
        Ok(self.output.forget(table)?)
    }

    #[inline]
    pub fn builder(&mut self, slot: Slot) -> Result<&mut ChangeBuilder, SourceError> {
        Ok(self.output.builder(slot)?)
    }

    pub fn notice(&mut self, content: Content, origin: &Origin, values: &[Option<&str>]) -> Result<(), SourceError> {
        notice::push(self.notice_builder(content)?, origin, values);
        Ok(())
    }

    pub fn message(&mut self, origin: &Origin, prefix: &str, content: &[u8]) -> Result<(), SourceError> {
        notice::push_message(self.notice_builder(Content::Messages)?, origin, prefix, content);
        Ok(())
    }

    fn notice_builder(&mut self, content: Content) -> Result<&mut ChangeBuilder, SourceError> {
        let slot = match self.output.slot(content, &TableName::default()) {
            Some(slot) => slot,
            None => self.slot(&self.notice_schema(content))?,
        };
        self.builder(slot)
    }

    fn notice_schema(&self, content: Content) -> TableSchema {
        let database = if self.engine == Engine::Postgres { self.options.database() } else { "" };
        TableSchema { database: database.to_owned(), ..notice::schema(self.engine, &self.options.name, content) }
    }

    /// Adds a snapshot's rows after all changes so far. `repair` is as in [`Emission`].
    pub fn push_reads(&mut self, batch: RecordBatch, repair: Option<u64>) -> Result<(), SourceError> {
        let (read, columns, _) = batch.into_parts();
        let traced = match self.read_schemas.take().filter(|(known, _)| Arc::ptr_eq(known, &read)) {
            Some((_, traced)) => traced,
            None => layout::batch_schema(&self.trace(&layout::table_of(&read)?, true)?)?,
        };
        self.next.batches.push(RecordBatch::try_new(traced.clone(), columns)?);
        (self.read_schemas, self.next.repair) = (Some((read, traced)), repair);
        Ok(())
    }

    /// See [`Sink::delete_vanished`].
    pub async fn delete_vanished(
        &mut self,
        tables: &[TableSchema],
        since: u64,
        here: &Here,
    ) -> Result<(), SourceError> {
        let tables = tables.iter().map(|table| self.trace(table, false)).collect::<Result<Vec<_>, _>>()?;
        let origin = self.origin(here);
        self.sink.delete_vanished(&tables, since, &origin, self.options.tombstones).await
    }

    pub fn is_full(&mut self) -> bool {
        self.output.is_full()
    }

    /// Closes the open batches, and shows them to the snapshots, which must know what the log has changed.
    pub fn gather(&mut self) -> Result<(), SourceError> {
        for (table, batch) in self.output.take()? {
            self.snapshots.observe(&table, &batch)?;
            self.next.batches.push(batch);
        }
        Ok(())
    }

    pub async fn emit(&mut self) -> Result<(), SourceError> {
        self.refusal.take().map_or(Ok(()), Err)?;
        self.gather()?;
        let mut emission = std::mem::take(&mut self.next);
        // A connection declares all its tables at once. Until then, no rule is known to be idle.
        if !emission.tables.is_empty()
            || self.lineage.has_just_begun()
            || self.lineage.idle_count() < self.idle_rules.len()
        {
            self.show_idle_rules();
        }
        self.lineage.take_changes(self.ledger.captured(), &mut emission.state);
        self.shared.positions.lock().take_changes(&mut emission.state);
        self.snapshots.take_changes(&mut emission.state);
        let orders = self.ledger.take_changes();
        if !orders.is_empty() {
            emission.state.extend(orders);
            self.shared.show_orders(self.ledger.orders());
        }
        if emission.state.is_empty() && emission.batches.is_empty() && emission.tables.is_empty() {
            return Ok(());
        }
        self.sink.emit(emission).await
    }

    /// Shows that the source is reading, and how far its snapshots are.
    pub fn show_activity(&mut self) {
        let progress = self.snapshots.progress();
        let state = if progress.is_some() { SourceState::Snapshotting } else { SourceState::Streaming };
        self.shared.report.lock().status.snapshot = progress;
        self.shared.set_state(state, None);
    }
}

fn hidden_subject(table: &TableName) -> String {
    format!("hidden {table}")
}
