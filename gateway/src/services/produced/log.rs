//! Appends produced records to the journal.
//!
//! A batch, its producer's sequences and its transaction are one append, so a commit holds all or none, and a batch that is sent
//! again after a crash is stored exactly once. Every append is a decision: nothing is served before it is committed.

use std::collections::BTreeSet;

use ids::Offset;
use lru::LruCache;
use tiered_storage::{Append, Topic, Writer};
use uuid::Uuid;
use wire::{ActiveProducer, Sequences, TopicError, Verdict, Write};

use super::stored;
use super::stored::{OpenPartition, ProducerKey};
use super::transactions::{self, OpenTransactions};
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
    /// Each with the time of its last batch.
    producers: LruCache<ProducerKey, (Sequences, u64)>,
    pub transactions: OpenTransactions,
    /// Keys that the next append removes.
    forgotten: Vec<String>,
    sequence: u64,
}

impl ProducedLog {
    pub fn new(writer: Writer) -> anyhow::Result<Self> {
        let keys = writer.state();
        let mut transactions = OpenTransactions::default();
        stored::open_partitions(&keys).try_for_each(|open| open.map(|open| transactions.add(open)))?;
        let mut stored = stored::producers(&keys).collect::<anyhow::Result<Vec<_>>>()?;
        stored.sort_by_key(|&(.., written_ms)| written_ms);
        let mut producers = LruCache::unbounded();
        for (key, sequences, written_ms) in stored {
            producers.put(key, (sequences, written_ms));
        }
        let sequence = (writer.journal().status().epoch.0 as u64) << APPEND_BITS;
        Ok(Self { writer, producers, transactions, forgotten: Vec::new(), sequence })
    }

    /// Gives each write its first offset. If this is cancelled, none was written.
    pub async fn write(
        &mut self,
        writes: Vec<(Write, Result<Columns, TopicError>)>,
        follows_refusals: bool,
    ) -> Vec<Result<Offset, TopicError>> {
        if let Some(ticket) = writes.iter().find_map(|(write, _)| write.ticket.clone())
            && let Err(error) = self.finish(&ticket.transaction.transactional_id, ticket.last).await
        {
            return vec![Err(error); writes.len()];
        }
        let now_ms = moment::now_ms() as u64;
        let mut step = Step { append: Append { decision: true, paced: true, ..Append::default() }, ..Step::default() };
        let offsets = writes.into_iter().map(|(write, columns)| self.add(write, columns?, follows_refusals, &mut step));
        let offsets: Vec<_> = offsets.collect();
        let Step { mut append, advanced, opened } = step;
        if append.batches.is_empty() {
            return offsets;
        }
        append.state.extend(self.forgotten.iter().map(|key| (key.clone(), None)));
        let stored = |(key, sequences): &(ProducerKey, _)| {
            (stored::producer_key(key), Some(stored::encode_producer(sequences, now_ms)))
        };
        append.state.extend(advanced.iter().map(stored));
        append.state.extend(opened.iter().map(|open| (open.key(), Some(open.encode()))));
        if let Err(error) = self.writer.append(append).await {
            return vec![Err(super::failed(error)); offsets.len()];
        }
        self.sequence += 1;
        self.forgotten.clear();
        opened.into_iter().for_each(|open| self.transactions.add(open));
        for (key, sequences) in advanced {
            self.producers.put(key, (sequences, now_ms));
        }
        while let Some((_, (_, written_ms))) = self.producers.peek_lru()
            && (self.producers.len() > PRODUCERS_MAX || now_ms.saturating_sub(*written_ms) > PRODUCER_IDLE_MAX_MS)
        {
            self.forgotten.extend(self.producers.pop_lru().map(|(key, _)| stored::producer_key(&key)));
        }
        offsets
    }

    /// Ends the open transaction that the verdict is about, if there is one.
    pub async fn finish(&mut self, transactional_id: &str, verdict: Verdict) -> Result<(), TopicError> {
        let open = self.transactions.of(transactional_id);
        let Some((open, is_commit)) = open.and_then(|open| Some((open, verdict.commits(open)?))) else { return Ok(()) };
        let marker = transactions::marker(open, is_commit, self.sequence).map_err(super::failed)?;
        let mut append = Append { decision: true, paced: true, ..Append::default() };
        for open in self.transactions.partitions(transactional_id) {
            append.state.push((open.key(), None));
            if self.topic(&open.topic, open.topic_id).is_ok() {
                append.batches.push((open.topic.clone(), open.partition, marker.clone()));
            }
        }
        self.writer.append(append).await.map_err(super::failed)?;
        self.sequence += 1;
        self.transactions.remove(transactional_id);
        Ok(())
    }

    pub fn producers_in(&self, partitions: &BTreeSet<(Uuid, u32)>) -> Vec<ActiveProducer> {
        let starts = self.transactions.starts();
        let wanted =
            self.producers.iter().filter(|((topic, partition, _), _)| partitions.contains(&(*topic, *partition)));
        let describe = |(key @ &(topic, partition, id), (sequences, written_ms)): (&ProducerKey, &(Sequences, u64))| {
            ActiveProducer {
                partition: (topic, partition),
                id,
                sequences: sequences.clone(),
                written_ms: written_ms.cast_signed(),
                open_from: starts.get(key).copied(),
            }
        };
        wanted.map(describe).collect()
    }

    /// It may have been deleted, and made again, since a request found it.
    fn topic(&self, name: &str, id: Uuid) -> Result<Topic, TopicError> {
        self.writer.topic(name).filter(|current| current.id() == id).ok_or_else(TopicError::unknown_topic)
    }

    fn add(
        &self,
        write: Write,
        columns: Columns,
        follows_refusals: bool,
        step: &mut Step,
    ) -> Result<Offset, TopicError> {
        let Write { partition, batch, ticket, .. } = &write;
        let topic = self.topic(write.topic.name(), write.topic.id())?;
        let offset = topic.partition(*partition).ok_or_else(TopicError::unknown_topic)?.next_offset();
        let mut rows = columns.finish(self.sequence).map_err(super::failed)?;
        if let Some(ticket) = ticket {
            ticket.check_against(self.transactions.of(&ticket.transaction.transactional_id))?;
            rows = transactions::rows_in(&ticket.transaction, &rows, None).map_err(super::failed)?;
        }
        if let Some(producer) = batch.producer {
            let key = (topic.id(), *partition, producer.id);
            let mut sequences = self.producers.peek(&key).map(|(sequences, _)| sequences.clone()).unwrap_or_default();
            if let Some(earlier) = sequences.check(producer, follows_refusals || write.follows_refusals)? {
                return Ok(earlier);
            }
            sequences.record(producer, offset);
            step.advanced.push((key, sequences));
        }
        if let Some(transaction) = ticket.as_ref().map(|ticket| ticket.transaction.clone())
            && !self.transactions.has(&transaction.transactional_id, (topic.id(), *partition))
        {
            let (topic, topic_id) = (topic.name().clone(), topic.id());
            step.opened.push(OpenPartition { transaction, topic, topic_id, partition: *partition, first: offset });
        }
        if !batch.lead.is_zero() {
            step.append.postponed.push((topic.name().clone(), *partition, batch.lead));
        }
        step.append.batches.push((topic.name().clone(), *partition, rows));
        Ok(offset)
    }
}

/// An append, and what is remembered once that has been made.
#[derive(Default)]
struct Step {
    append: Append,
    advanced: Vec<(ProducerKey, Sequences)>,
    opened: Vec<OpenPartition>,
}
