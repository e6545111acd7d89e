//! The transactional ids that a shard coordinates. They belong to shards by their names, and are stored, as groups are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::{Coordinator, GroupChange};
use crate::transaction::{SavedProducer, TransactionalProducer};

/// Past this many, the id that has been unused longest gives way.
const IDS_MAX: usize = 100_000;
/// Of all ongoing transactions together.
const PARTITIONS_MAX: usize = 1_000_000;
/// Kafka's default.
const UNUSED_MAX_MS: i64 = 7 * 24 * 3600 * 1000;

#[derive(Default)]
pub(super) struct Producers {
    by_id: BTreeMap<Arc<str>, TransactionalProducer>,
    /// Those with an ongoing transaction, by its deadline.
    ongoing: BTreeSet<(i64, Arc<str>)>,
    /// The others, by their last verdict's time.
    idle: BTreeSet<(i64, Arc<str>)>,
    partitions: usize,
}

fn partition_count(producer: &TransactionalProducer) -> usize {
    producer.ongoing.as_ref().map_or(0, |ongoing| ongoing.partitions.len())
}

impl Producers {
    pub fn restore(&mut self, id: Arc<str>, saved: Option<SavedProducer>) {
        self.take(&id);
        saved.into_iter().for_each(|saved| self.put(id.clone(), TransactionalProducer::restore(saved)));
    }

    fn take(&mut self, id: &str) -> Option<(Arc<str>, TransactionalProducer)> {
        let (id, producer) = self.by_id.remove_entry(id)?;
        match producer.deadline_ms() {
            Some(deadline_ms) => self.ongoing.remove(&(deadline_ms, id.clone())),
            None => self.idle.remove(&(producer.saved.decided_ms, id.clone())),
        };
        self.partitions -= partition_count(&producer);
        Some((id, producer))
    }

    fn put(&mut self, id: Arc<str>, producer: TransactionalProducer) {
        match producer.deadline_ms() {
            Some(deadline_ms) => self.ongoing.insert((deadline_ms, id.clone())),
            None => self.idle.insert((producer.saved.decided_ms, id.clone())),
        };
        self.partitions += partition_count(&producer);
        self.by_id.insert(id, producer);
    }
}

impl Coordinator {
    /// Returns false if the id is known already.
    pub fn add_producer(&self, id: &str, producer_id: i64, timeout_ms: i32) -> Result<bool, ResponseError> {
        let mut producers = self.producers.lock();
        if producers.by_id.contains_key(id) {
            return Ok(false);
        }
        // Unused ids give way in the background, so this is reached only by a flood.
        if producers.by_id.len() >= 2 * IDS_MAX {
            return Err(ResponseError::PolicyViolation);
        }
        let producer = TransactionalProducer::new(producer_id, timeout_ms, self.clock.unix_ms());
        self.store.save(vec![GroupChange::Producer { id: id.into(), producer: Some(producer.saved) }]);
        producers.put(id.into(), producer);
        Ok(true)
    }

    /// Changes one, and saves it. `change` is given the time.
    pub fn update_producer<T>(
        &self,
        id: &str,
        change: impl FnOnce(&mut TransactionalProducer, i64) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let mut producers = self.producers.lock();
        let (id, mut producer) = producers.take(id).ok_or(ResponseError::InvalidProducerIdMapping)?;
        let before = producer.saved;
        let outcome = change(&mut producer, self.clock.unix_ms());
        if producer.saved != before {
            self.store.save(vec![GroupChange::Producer { id: id.clone(), producer: Some(producer.saved) }]);
        }
        producers.put(id, producer);
        outcome
    }

    pub fn has_room_for_partitions(&self, count: usize) -> bool {
        self.producers.lock().partitions + count <= PARTITIONS_MAX
    }

    /// Waits until what has been read of an id is durable, and is known to have had no later coordinator.
    pub async fn confirm_producer(&self, id: &str) -> Result<(), ResponseError> {
        let numbers = self.producer(id, |producer| (producer.saved.last.number, producer.durable_number));
        if numbers.is_some_and(|(last, durable)| last == durable) {
            return self.confirm().await;
        }
        self.saved().await?;
        if let Some((producer, (last, _))) = self.producers.lock().by_id.get_mut(id).zip(numbers) {
            producer.durable_number = producer.durable_number.max(last);
        }
        Ok(())
    }

    pub fn producer<T>(&self, id: &str, read: impl FnOnce(&TransactionalProducer) -> T) -> Option<T> {
        self.producers.lock().by_id.get(id).map(read)
    }

    pub fn list_producers(&self, mut each: impl FnMut(&str, &TransactionalProducer)) {
        self.producers.lock().by_id.iter().for_each(|(id, producer)| each(id, producer));
    }

    /// The ids whose transactions have run out of time.
    pub fn overdue_producers(&self) -> Vec<Arc<str>> {
        let now_ms = self.clock.unix_ms();
        let producers = self.producers.lock();
        producers
            .ongoing
            .iter()
            .take_while(|(deadline_ms, _)| *deadline_ms <= now_ms)
            .map(|(_, id)| id.clone())
            .collect()
    }

    /// The ids to forget, each with its last verdict's time.
    pub fn unused_producers(&self) -> Vec<(i64, Arc<str>)> {
        let latest_ms = self.clock.unix_ms() - UNUSED_MAX_MS;
        let producers = self.producers.lock();
        let excess = producers.by_id.len().saturating_sub(IDS_MAX);
        let oldest = producers.idle.iter().enumerate();
        oldest
            .take_while(|(place, (used_ms, _))| *place < excess || *used_ms < latest_ms)
            .map(|(_, it)| it.clone())
            .collect()
    }

    /// Unless it has been used since, or a participant may still need its verdict.
    pub fn forget_producer(&self, unused: &(i64, Arc<str>)) {
        let mut producers = self.producers.lock();
        let (_, id) = unused;
        if producers.idle.contains(unused) && producers.by_id.get(id).is_some_and(TransactionalProducer::is_finished) {
            producers.take(id);
            self.store.save(vec![GroupChange::Producer { id: id.clone(), producer: None }]);
        }
    }
}
