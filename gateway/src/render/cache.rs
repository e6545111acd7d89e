//! Rendered batches by the offsets that they answer, bounded in bytes.
//!
//! The oldest leaves first. Consumers move forward, so a batch that was used lately is no likelier to be used again.

use std::collections::{BTreeMap, VecDeque};

use ids::Offset;
use uuid::Uuid;
use wire::Batch;

/// What an entry costs beyond its batch.
const ENTRY_BYTES: usize = 256;

/// A topic's id, a partition's number, and its revision, which compaction raises.
pub type PartitionKey = (Uuid, u32, u64);

/// A batch, and the first offset that it answers: there is no record between that and the batch.
#[derive(Clone)]
pub struct CachedBatch {
    pub from: Offset,
    pub batch: Batch,
}

pub struct BatchCache {
    /// By the offset after the batch. Batches rendered at the same time can overlap, but none lies within another, so
    /// this is also the order of their starts.
    entries: BTreeMap<(PartitionKey, Offset), CachedBatch>,
    oldest_first: VecDeque<(PartitionKey, Offset)>,
    size_bytes: usize,
    max_bytes: usize,
}

impl BatchCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: BTreeMap::new(), oldest_first: VecDeque::new(), size_bytes: 0, max_bytes }
    }

    pub fn get(&self, partition: PartitionKey, offset: Offset) -> Option<Batch> {
        self.ending_after(partition, offset)
            .next()
            .filter(|entry| entry.from <= offset)
            .map(|entry| entry.batch.clone())
    }

    /// Where the next cached batch after `offset` starts, which is where rendering from `offset` can stop.
    pub fn next_start(&self, partition: PartitionKey, offset: Offset) -> Option<Offset> {
        self.ending_after(partition, offset).map(|entry| entry.from).find(|from| *from > offset)
    }

    /// The first offset from `offset` on that is not cached, unless `within_bytes` of batches come before it.
    pub fn first_missing(
        &self,
        partition: PartitionKey,
        mut offset: Offset,
        mut within_bytes: usize,
    ) -> Option<Offset> {
        for entry in self.ending_after(partition, offset) {
            if entry.from > offset {
                break;
            }
            within_bytes = within_bytes.checked_sub(cost(entry))?;
            offset = entry.batch.next_offset();
        }
        Some(offset)
    }

    pub fn insert(&mut self, partition: PartitionKey, entry: CachedBatch) {
        let end = entry.batch.next_offset();
        if self.ending_after(partition, end - 1).next().is_some_and(|wider| wider.from <= entry.from) {
            return;
        }
        let ending_inside = self.entries.range((partition, entry.from + 1)..=(partition, end));
        let narrower = ending_inside.filter(|(_, other)| other.from >= entry.from).map(|(key, _)| *key);
        narrower.collect::<Vec<_>>().iter().for_each(|key| self.remove(key));

        self.size_bytes += self.charge(&entry);
        while self.size_bytes > self.max_bytes
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.remove(&oldest);
        }
        self.entries.insert((partition, end), entry);
        self.oldest_first.push_back((partition, end));
    }

    fn remove(&mut self, key: &(PartitionKey, Offset)) {
        self.size_bytes -= self.entries.remove(key).map_or(0, |entry| self.charge(&entry));
    }

    /// A huge row counts as just over half of the bound. So only one is kept, and it outlasts the small batches that
    /// arrive before its consumer comes back for it.
    fn charge(&self, entry: &CachedBatch) -> usize {
        cost(entry).min(self.max_bytes / 2 + 1)
    }

    fn ending_after(&self, partition: PartitionKey, offset: Offset) -> impl Iterator<Item = &CachedBatch> {
        self.entries.range((partition, offset.saturating_add(1))..=(partition, Offset::MAX)).map(|(_, entry)| entry)
    }
}

fn cost(entry: &CachedBatch) -> usize {
    ENTRY_BYTES + entry.batch.size_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTITION: PartitionKey = (Uuid::max(), 0, 0);

    fn entry(from: i64, last: i64) -> CachedBatch {
        CachedBatch { from: Offset(from), batch: Batch::marker(Offset(last), ids::Epoch(0)) }
    }

    fn cached(cache: &BatchCache) -> Vec<i64> {
        (0..12).filter(|offset| cache.get(PARTITION, Offset(*offset)).is_some()).collect()
    }

    #[test]
    fn a_batch_answers_only_its_own_offsets_of_its_own_partition() {
        let mut cache = BatchCache::new(1 << 20);
        [entry(1, 2), entry(3, 3), entry(7, 8)].into_iter().for_each(|entry| cache.insert(PARTITION, entry));
        cache.insert((Uuid::max(), 1, 0), entry(0, 20));
        assert_eq!(cached(&cache), [1, 2, 3, 7, 8]);
        assert_eq!(
            (cache.next_start(PARTITION, Offset(4)), cache.next_start(PARTITION, Offset(9))),
            (Some(Offset(7)), None)
        );
        assert_eq!(
            (cache.first_missing(PARTITION, Offset(1), 1000), cache.first_missing(PARTITION, Offset(1), 400)),
            (Some(Offset(4)), None)
        );
    }

    #[test]
    fn a_narrow_batch_hides_nothing_of_a_wide_one() {
        for entries in [[entry(1, 5), entry(2, 3), entry(4, 5)], [entry(4, 5), entry(2, 3), entry(1, 5)]] {
            let mut cache = BatchCache::new(1 << 20);
            entries.into_iter().for_each(|entry| cache.insert(PARTITION, entry));
            assert_eq!((cached(&cache), cache.size_bytes), (vec![1, 2, 3, 4, 5], cost(&entry(1, 5))));
        }
    }

    #[test]
    fn the_oldest_batches_leave_at_the_bound_and_one_larger_than_the_bound_is_kept() {
        for (max_bytes, kept) in [(3 * cost(&entry(0, 0)), vec![7, 8, 9]), (1, vec![9])] {
            let mut cache = BatchCache::new(max_bytes);
            (0..10).for_each(|offset| cache.insert(PARTITION, entry(offset, offset)));
            assert_eq!(cached(&cache), kept);
        }
    }
}
