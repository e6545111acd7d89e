//! `__consumer_offsets`, for lag monitors. Each shard's journal holds one partition, as a compacted topic of its own.
//!
//! A record is in the commit that holds its change. The groups themselves are never read back from it.

use std::sync::Arc;

use arrow_array::RecordBatch;
use tiered_storage::{Alteration, Append, Compaction, Journal, JournalOptions, NewTopic, Retention, Topic, Writer};
use wire::{GroupChange, OFFSETS_TOPIC, ProducedRecord};

use crate::moment;
use crate::render::produced::{self, Columns};

const RECORDS_PER_BATCH: usize = 4096;

/// No Kafka topic has the character.
fn stored_name(shard: usize) -> String {
    format!("{OFFSETS_TOPIC}@{shard}")
}

/// The partition of a shard, once its journal has that.
pub fn stored(journal: &Journal, shard: usize, shard_count: usize) -> Option<Topic> {
    journal.topic(&stored_name(shard)).filter(|topic| topic.attributes() == shard_count.to_string())
}

pub fn journal_options(options: JournalOptions) -> JournalOptions {
    let retention = Retention { compaction: Some(Compaction::default()), ..Retention::default() };
    JournalOptions { retention: Arc::new(move |_| retention), row_keys: Arc::new(produced::row_keys), ..options }
}

/// One shard's partition, while it is written.
pub struct OffsetsLog {
    name: Arc<str>,
    shard_count: String,
}

impl OffsetsLog {
    pub fn new(shard: usize, shard_count: usize) -> Self {
        Self { name: stored_name(shard).into(), shard_count: shard_count.to_string() }
    }

    pub fn exists(&self, writer: &Writer) -> bool {
        writer.topic(&self.name).is_some_and(|topic| topic.attributes() == self.shard_count)
    }

    /// Starts it with all that the shard holds. One from before a cluster spread the groups is replaced.
    pub async fn create(&self, writer: &mut Writer, held: &[GroupChange]) -> anyhow::Result<()> {
        if writer.topic(&self.name).is_some() {
            writer.alter(&self.name, Alteration::Delete, Vec::new())?;
        }
        let topic = NewTopic {
            name: self.name.to_string(),
            partitions: 1,
            attributes: self.shard_count.clone(),
            ..NewTopic::default()
        };
        writer
            .append(Append {
                topics: vec![topic],
                batches: self.batches(held.iter())?,
                decision: true,
                ..Append::default()
            })
            .await?;
        Ok(writer.committed().await?)
    }

    pub fn batches<'a>(
        &self,
        changes: impl Iterator<Item = &'a GroupChange>,
    ) -> anyhow::Result<Vec<(Arc<str>, u32, RecordBatch)>> {
        let now_ms = moment::now_ms();
        let records: Vec<_> = changes.filter_map(|change| change.offsets_record(now_ms)).collect();
        let batches = records.chunks(RECORDS_PER_BATCH).map(|records| {
            let rows = records.iter().map(|(key, value)| ProducedRecord::new(now_ms, key, value.as_deref()));
            Ok((self.name.clone(), 0, Columns::of(rows, records.len(), (0, 0), false)?.finish(0)?))
        });
        batches.collect()
    }
}
