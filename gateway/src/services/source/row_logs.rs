//! Keeps the row store's logs as internal, compacted topics of the source's journal.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use capture::{LogBatches, LogId, RowLogs, SourceError, logged_entries};
use futures::{StreamExt, TryStreamExt, stream};
use ids::Offset;
use tiered_storage::{Alteration, Append, Compaction, INTERNAL_PREFIX, NewTopic, Retention, RowKey};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::errors::journal_error;
use super::history::batches_within;
use super::output::JournalOutput;

/// Far longer than it takes to read a log, which must not miss the removal of a row that it has read.
const TOMBSTONE_RETENTION: Duration = Duration::from_secs(6 * 3600);
/// Keeps the row store's use of the journal's secret apart from the others.
const SEED_PURPOSE: u64 = u64::from_le_bytes(*b"rowstore");

/// `None` unless the topic is such a log.
pub(super) fn retention(topic: &str) -> Option<Retention> {
    let compaction = Some(Compaction { tombstone_retention: TOMBSTONE_RETENTION, ..Compaction::default() });
    topic.starts_with(INTERNAL_PREFIX).then_some(Retention { compaction, ..Retention::default() })
}

/// `None` unless the batch is of such a log.
pub(super) fn row_keys(batch: &RecordBatch) -> Option<Vec<RowKey>> {
    Some(logged_entries(batch)?.map(|(key, entry)| (Some(key), entry.is_none())).collect())
}

impl JournalOutput {
    /// The folders of topics are shared by all journals of a bucket, so it has the source in it.
    fn log_name(&self, log: LogId) -> Arc<str> {
        format!("{INTERNAL_PREFIX}rows-{:016x}-{log}", xxh3_64(self.config.options.name.as_bytes())).into()
    }

    pub(super) fn add_kept_rows(&self, kept_rows: Vec<(LogId, RecordBatch)>, to: &mut Append) {
        for (log, batch) in kept_rows {
            let name = self.log_name(log);
            if self.writer.topic(&name).is_none() {
                to.topics.push(NewTopic { name: name.to_string(), partitions: 1, ..NewTopic::default() });
            }
            to.batches.push((name, 0, batch));
        }
    }

    pub(super) fn delete_other_logs(&mut self, logs: &BTreeSet<LogId>) -> Result<(), SourceError> {
        let kept: BTreeSet<_> = logs.iter().map(|log| self.log_name(*log)).collect();
        let mut others = self.writer.internal_topics().into_iter().filter(|name| !kept.contains(name));
        others.try_for_each(|name| self.writer.alter(&name, Alteration::Delete, Vec::new())).map_err(journal_error)
    }
}

impl RowLogs for JournalOutput {
    fn read_log(&self, log: LogId) -> LogBatches {
        let Some(partition) = self.writer.topic(&self.log_name(log)).and_then(|topic| topic.partition(0)) else {
            return stream::iter([Err(SourceError::data("one of its logs is missing", "nothing"))]).boxed();
        };
        let end = partition.next_offset();
        let batches = batches_within(partition, Offset::ZERO..end).map_err(|error| match error {
            SourceError::Journal(problem) => SourceError::Data(problem),
            passing => passing,
        });
        batches.boxed()
    }

    fn key_seed(&self) -> u64 {
        xxh3_64_with_seed(self.writer.journal().secret(), SEED_PURPOSE)
    }
}
