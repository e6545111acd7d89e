//! Appends produced records to the journal.
//!
//! A batch and its producer's sequences are one append, so a commit holds both or neither, and a batch that is sent
//! again after a crash is stored exactly once. Every append is a decision: nothing is served before it is committed.

use ids::Offset;
use lru::LruCache;
use tiered_storage::{Append, Writer};
use wire::{Sequences, TopicError, Write};

use super::stored;
use crate::moment;
use crate::render::produced::Columns;

/// How long a producer that writes nothing to a partition is remembered there. Kafka's default.
const PRODUCER_IDLE_MAX_MS: u64 = 24 * 3600 * 1000;
/// Pairs of a producer and a partition. Past this, the one that has been idle longest is forgotten.
const PRODUCERS_MAX: usize = 100_000;
/// A row's `sequence` is the journal's epoch above this many bits, and a count of the epoch's appends below.
const APPEND_BITS: u32 = 40;

pub struct ProducedLog {
    pub writer: Writer,
    /// By checkpoint key, each with the time of its last batch.
    producers: LruCache<String, (Sequences, u64)>,
    /// Keys that the next append removes.
    forgotten: Vec<String>,
    sequence: u64,
}

impl ProducedLog {
    pub fn new(writer: Writer) -> anyhow::Result<Self> {
        let mut stored = stored::producers(&writer.state()).collect::<anyhow::Result<Vec<_>>>()?;
        stored.sort_by_key(|&(.., written_ms)| written_ms);
        let mut producers = LruCache::unbounded();
        for (key, sequences, written_ms) in stored {
            producers.put(key, (sequences, written_ms));
        }
        let sequence = (writer.journal().status().epoch.0 as u64) << APPEND_BITS;
        Ok(Self { writer, producers, forgotten: Vec::new(), sequence })
    }

    /// Gives each write its first offset. If this is cancelled, nothing was written.
    pub async fn write(
        &mut self,
        writes: Vec<(Write, Result<Columns, TopicError>)>,
        follows_refusals: bool,
    ) -> Vec<Result<Offset, TopicError>> {
        let now_ms = moment::now_ms() as u64;
        let mut append = Append { decision: true, paced: true, ..Append::default() };
        let mut advanced = Vec::new();
        let offsets = writes
            .into_iter()
            .map(|(write, columns)| self.add(write, columns?, follows_refusals, &mut append, &mut advanced));
        let offsets: Vec<_> = offsets.collect();
        if append.batches.is_empty() {
            return offsets;
        }
        append.state.extend(self.forgotten.iter().map(|key| (key.clone(), None)));
        let stored = |(key, sequences): &(String, _)| (key.clone(), Some(stored::encode_producer(sequences, now_ms)));
        append.state.extend(advanced.iter().map(stored));
        if let Err(error) = self.writer.append(append).await {
            return vec![Err(super::failed(error)); offsets.len()];
        }
        self.sequence += 1;
        self.forgotten.clear();
        for (key, sequences) in advanced {
            self.producers.put(key, (sequences, now_ms));
        }
        while let Some((_, (_, written_ms))) = self.producers.peek_lru()
            && (self.producers.len() > PRODUCERS_MAX || now_ms.saturating_sub(*written_ms) > PRODUCER_IDLE_MAX_MS)
        {
            self.forgotten.extend(self.producers.pop_lru().map(|(key, _)| key));
        }
        offsets
    }

    fn add(
        &self,
        Write { topic, partition, batch }: Write,
        columns: Columns,
        follows_refusals: bool,
        append: &mut Append,
        advanced: &mut Vec<(String, Sequences)>,
    ) -> Result<Offset, TopicError> {
        // The topic may have been deleted, and made again, since the request found it.
        let topic = self.writer.topic(topic.name()).filter(|current| current.id() == topic.id());
        let topic = topic.ok_or_else(TopicError::unknown_topic)?;
        let offset = topic.partition(partition).ok_or_else(TopicError::unknown_topic)?.next_offset();
        let rows = columns.finish(self.sequence).map_err(super::failed)?;
        if let Some(producer) = batch.producer {
            let key = stored::producer_key(topic.id(), partition, producer.id);
            let mut sequences = self.producers.peek(&key).map(|(sequences, _)| sequences.clone()).unwrap_or_default();
            if let Some(earlier) = sequences.check(producer, follows_refusals)? {
                return Ok(earlier);
            }
            sequences.record(producer, offset);
            advanced.push((key, sequences));
        }
        if !batch.lead.is_zero() {
            append.postponed.push((topic.name().clone(), partition, batch.lead));
        }
        append.batches.push((topic.name().clone(), partition, rows));
        Ok(offset)
    }
}
