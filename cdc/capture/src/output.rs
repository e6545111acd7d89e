//! Where a source's changes go. The gateway implements these on a journal.
//!
//! They are object-safe, so that no reader is generic and each is compiled in its own crate. None is called for each
//! row.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use change::state::{State, StateChanges};
use change::{Origin, TableSchema};
use events::route::ColumnOptions;

use crate::SourceError;

/// One atomic step of a source: after a crash, all of it is in the journal or none.
#[derive(Default)]
pub struct CaptureStep {
    /// Tables that need their topic, even while they are empty.
    pub tables: Vec<TableSchema>,
    pub batches: Vec<RecordBatch>,
    pub state: StateChanges,
    /// Whether it depends on anything but the log, so that it must be committed before it is served.
    pub decision: bool,
    /// Set if its reads replace rows whose changes were missed. It is the same for all chunks of one job.
    pub repair: Option<u64>,
}

/// Gives a key's durable value, and how long the next commit has been waiting.
pub type CommitWatch = Box<dyn Fn() -> (Option<Bytes>, Duration) + Send>;

/// Adds to a journal.
#[async_trait]
pub trait Appender {
    /// Waits while the journal's tail is full.
    async fn append(&mut self, step: CaptureStep) -> Result<(), SourceError>;

    /// Appends a delete for each key of `tables` that is live in its topic and has no record at `since_sequence` or
    /// later.
    async fn delete_vanished(
        &mut self,
        tables: &[TableSchema],
        since_sequence: u64,
        origin: &Origin<'_>,
        tombstones: bool,
    ) -> Result<(), SourceError>;

    /// Waits until all that was appended is durable.
    async fn commit(&mut self) -> Result<(), SourceError>;

    /// For use from another task.
    fn watch_commits(&self, key: &'static str) -> CommitWatch;
}

/// Goes on after a stop, so that no offset that was served comes to mean another change.
#[async_trait]
pub trait Recovery {
    /// The state as of the last step.
    fn state(&self) -> State;

    /// Names the server and the options under which the following changes are read. Before the horizon, another
    /// fingerprint than the last makes the offsets jump.
    async fn bind(&mut self, fingerprint: &str) -> Result<(), SourceError>;

    /// False from an unclean stop until the horizon is passed or the offsets jump.
    fn is_settled(&self) -> bool;

    fn pass_horizon(&mut self);

    async fn jump(&mut self) -> Result<(), SourceError>;
}

/// Says what becomes of a table in its topic.
#[async_trait]
pub trait TopicQueries {
    /// The topic of all of a table's changes, or `None` if each row's values choose it.
    fn topic_of(&mut self, table: &TableSchema) -> Result<Option<Arc<str>>, SourceError>;

    /// Says which columns must never be stored as the database has them.
    fn column_rules(&self) -> &ColumnOptions;

    /// A warning, if the table's events are without some of its columns for their types.
    fn omissions(&self, table: &TableSchema) -> Option<String>;

    /// The table of each partition's last record, as it is stored there. The oldest comes first.
    async fn newest_definitions(&mut self) -> Result<Vec<TableSchema>, SourceError>;
}

/// All that a source needs of its journal.
pub trait Output: Appender + Recovery + TopicQueries + Send + Sync + 'static {}

impl<T: Appender + Recovery + TopicQueries + Send + Sync + 'static> Output for T {}
