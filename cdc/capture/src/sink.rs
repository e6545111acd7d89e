//! Where a source's changes go. The gateway implements this on a journal.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use bytes::Bytes;
use change::state::{State, StateChanges};
use change::{Origin, TableSchema};
use events::route::ColumnOptions;

use super::SourceError;

/// One atomic step of a source: after a crash, all of it is in the journal or none.
#[derive(Default)]
pub struct Emission {
    /// Tables that need their topic, even while they are empty.
    pub tables: Vec<TableSchema>,
    pub batches: Vec<RecordBatch>,
    pub state: StateChanges,
    /// Whether it depends on anything but the log, so that it must be committed before it is served.
    pub decision: bool,
    /// Set if its reads replace rows whose changes were missed. It is the same for all chunks of one job.
    pub repair: Option<u64>,
}

pub trait Sink: Send {
    /// The state as of the last emission.
    fn state(&self) -> State;

    /// For use from another task: a key's durable value, and how long the next commit has been waiting.
    fn watch_commits(&self, key: &'static str) -> Box<dyn Fn() -> (Option<Bytes>, Duration) + Send>;

    /// Says which columns must never be stored as the database has them.
    fn column_rules(&self) -> &ColumnOptions;

    /// The table of each partition's last record, as it is stored there. The oldest comes first.
    fn newest_definitions(&mut self) -> impl Future<Output = Result<Vec<TableSchema>, SourceError>> + Send;

    /// The topic of all of a table's changes, or `None` if each row's values choose it.
    fn topic_of(&mut self, table: &TableSchema) -> Result<Option<Arc<str>>, SourceError>;

    /// A warning, if the table's events are without some of its columns for their types.
    fn omissions(&self, table: &TableSchema) -> Option<String>;

    /// Waits while the journal's tail is full.
    fn emit(&mut self, emission: Emission) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// Waits until all that was emitted is durable.
    fn commit(&mut self) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// Names the server and the settings under which the following changes are read.
    fn bind(&mut self, fingerprint: &str) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// False from an unclean stop until the horizon is passed or the offsets jump.
    fn is_settled(&self) -> bool;

    fn pass_horizon(&mut self);

    fn jump(&mut self) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// Emits a delete for each key of `tables` that is live in its topic and has no record at `since_sequence` or later.
    fn delete_vanished(
        &mut self,
        tables: &[TableSchema],
        since_sequence: u64,
        origin: &Origin<'_>,
        tombstones: bool,
    ) -> impl Future<Output = Result<(), SourceError>> + Send;
}
