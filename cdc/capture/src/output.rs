//! Where a source's changes go. The gateway implements these on a journal.
//!
//! They are object-safe, so that no reader is generic and each is compiled in its own crate. None is called for each
//! row.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use change::state::{State, StateChanges};
use change::{Origin, TableSchema};
use events::route::ColumnOptions;
use futures::stream::BoxStream;

use crate::{Comparison, Differences, LogId, SourceError, TopicForm};

/// One atomic step of a source: after a crash, all of it is in the journal or none.
#[derive(Default)]
pub struct CaptureStep {
    /// Tables that need their topic, even while they are empty.
    pub tables: Vec<TableSchema>,
    pub batches: Vec<RecordBatch>,
    pub state: StateChanges,
    /// Whether it depends on anything but the log, so that it must be committed before it is served.
    pub decision: bool,
    /// For a decision that may come many times a second, and can wait a moment to share its commit.
    pub paced: bool,
    /// Set if its reads replace rows whose changes were missed. It is the same for all chunks of one job.
    pub repair: Option<u64>,
    /// What it adds to the row store's logs. One that does not exist is created.
    pub kept_rows: Vec<(LogId, RecordBatch)>,
    /// If it is set, all other logs are deleted.
    pub row_logs: Option<BTreeSet<LogId>>,
}

/// The batches of a topic, or of one of the row store's logs, in order. A [`SourceError::Data`] says that it is damaged or missing.
pub type LogBatches = BoxStream<'static, Result<RecordBatch, SourceError>>;

/// Gives a key's durable value, and how long the next commit has been waiting.
pub type CommitWatch = Box<dyn Fn() -> (Option<Bytes>, Duration) + Send>;

/// Adds to a journal.
#[async_trait]
pub trait Appender {
    /// Waits while the journal's tail is full.
    async fn append(&mut self, step: CaptureStep) -> Result<(), SourceError>;

    /// Appends a delete for each key of `tables` that is live in its topic, and whose last record has one of these
    /// sequences.
    async fn delete_keys(
        &mut self,
        tables: &[TableSchema],
        sequences: Range<u64>,
        origin: &Origin<'_>,
    ) -> Result<(), SourceError>;

    /// Waits until all that was appended is durable.
    async fn commit(&mut self) -> Result<(), SourceError>;

    /// Starts that commit, and does not wait. A step without rows may otherwise wait a minute for one.
    fn commit_soon(&mut self);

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

    /// Skips every offset that may have been served since the last commit.
    async fn jump(&mut self) -> Result<(), SourceError>;

    /// Skips far more, for a bucket that was restored from a backup.
    async fn jump_far(&mut self) -> Result<(), SourceError>;
}

/// Says what becomes of a table in its topic.
#[async_trait]
pub trait TopicQueries {
    /// The topic of all of a table's changes, or `None` if each row's values choose it.
    fn topic_of(&mut self, table: &TableSchema) -> Result<Option<Arc<str>>, SourceError>;

    fn topic_form(&mut self, table: &TableSchema) -> Result<TopicForm, SourceError>;

    /// Says which columns must never be stored as the database has them.
    fn column_rules(&self) -> &ColumnOptions;

    /// A warning, if the table's events are without some of its columns for their types.
    fn omissions(&self, table: &TableSchema) -> Option<String>;

    /// See [`crate::ChangeBuffer::records_since`].
    async fn records_since(&mut self, table: &TableSchema, sequence: u64) -> Result<LogBatches, SourceError>;

    /// The table of each partition's last record, as it is stored there. The oldest comes first.
    async fn newest_definitions(&mut self) -> Result<Vec<TableSchema>, SourceError>;
}

/// Reads back what the row store has written.
pub trait RowLogs {
    /// All that is committed of a log.
    fn read_log(&self, log: LogId) -> LogBatches;

    /// Secret, and the same for as long as the journal exists.
    fn key_seed(&self) -> u64;
}

/// Compares one table at a time with its topics. Appends go on meanwhile, and a key that gets a record is left alone.
#[async_trait]
pub trait Comparisons {
    /// Starts to fold the topics in the background.
    async fn begin_comparison(&mut self, comparison: Comparison) -> Result<(), SourceError>;

    /// It does not wait.
    async fn is_folded(&mut self) -> Result<bool, SourceError>;

    /// Takes rows as the table has them at the last step. Any that it emits are a decision.
    async fn compare(&mut self, reads: RecordBatch) -> Result<(), SourceError>;

    /// Call after the table's last row. `origin` is for the deletes.
    async fn end_comparison(&mut self, origin: &Origin<'_>) -> Result<Differences, SourceError>;

    fn abandon_comparison(&mut self);
}

/// All that a source needs of its journal.
pub trait Output: Appender + Recovery + TopicQueries + RowLogs + Comparisons + Send + Sync + 'static {}

impl<T: Appender + Recovery + TopicQueries + RowLogs + Comparisons + Send + Sync + 'static> Output for T {}
