//! The half of a reader that is the same for every database: it gathers changes and state, and emits them together.
//!
//! A feed lives for one connection, and starts from the sink's state. What it has not emitted when the connection
//! ends is dropped with it, and is read again.

use arrow_array::RecordBatch;

use super::ledger::Ledger;
use super::output::Output;
use super::{
    Emission, PositionIndex, Shared, Sink, Slot, SourceError, SourceOptions, SourceState, State, StateChanges,
};
use crate::change::{ChangeBuilder, Content, Engine, Origin, TableName, TableSchema, notice};
use crate::snapshot::Snapshots;

/// Open batches are emitted once they hold this much.
const EMISSION_MAX_BYTES: usize = 1 << 20;

pub(crate) struct Feed<'a, S> {
    pub options: &'a SourceOptions,
    pub shared: &'a Shared,
    pub sink: &'a mut S,
    pub ledger: Ledger,
    pub snapshots: Snapshots,
    engine: Engine,
    output: Output,
    next: Emission,
}

impl<'a, S: Sink> Feed<'a, S> {
    pub fn restore(
        options: &'a SourceOptions,
        shared: &'a Shared,
        sink: &'a mut S,
        engine: Engine,
        state: &State,
    ) -> Result<Self, SourceError> {
        *shared.positions.lock() = PositionIndex::restore(state)?;
        let (ledger, snapshots) = (Ledger::restore(state)?, Snapshots::restore(state)?);
        let (output, next) = (Output::default(), Emission::default());
        Ok(Self { options, shared, sink, ledger, snapshots, engine, output, next })
    }

    /// Gives a table its topic, with the next emission.
    pub fn declare(&mut self, table: TableSchema) {
        self.next.tables.push(table);
    }

    /// Gives the notices that are switched on their topics.
    pub fn declare_notices(&mut self) {
        for (content, wanted) in [
            (Content::Transactions, self.options.transaction_topic),
            (Content::SchemaChanges, self.options.schema_change_topic),
            (Content::Heartbeats, self.options.heartbeat.is_some()),
        ] {
            if wanted {
                self.declare(notice::schema(self.engine, &self.options.name, content));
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
        let topic = self.sink.topic_of(table)?;
        Ok(self.output.add(table, topic, self.options.tombstones)?)
    }

    /// Ends a table's schema version, and with it the slot that it had.
    pub fn forget(&mut self, table: &TableName) -> Result<(), SourceError> {
        self.gather()?;
        self.snapshots.invalidate(table);
        Ok(self.output.forget(table)?)
    }

    #[inline]
    pub fn builder(&mut self, slot: Slot) -> Result<&mut ChangeBuilder, SourceError> {
        Ok(self.output.builder(slot)?)
    }

    pub fn notice(&mut self, content: Content, origin: &Origin, values: &[Option<&str>]) -> Result<(), SourceError> {
        let slot = match self.output.slot(content, &TableName::default()) {
            Some(slot) => slot,
            None => self.slot(&notice::schema(self.engine, &self.options.name, content))?,
        };
        notice::push(self.builder(slot)?, origin, values);
        Ok(())
    }

    /// Adds a snapshot's rows after all changes so far.
    pub fn push_reads(&mut self, batch: RecordBatch) {
        self.next.batches.push(batch);
    }

    pub fn is_full(&mut self) -> bool {
        self.output.size_bytes() >= EMISSION_MAX_BYTES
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
        self.gather()?;
        let mut emission = std::mem::take(&mut self.next);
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
