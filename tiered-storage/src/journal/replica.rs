//! A follower's copy of a journal: the index as of some commit, and the rows that the leader has served since.
//!
//! Rows past the last commit are kept only while their leader's epoch is the newest known. A successor gives those
//! offsets the same changes or skips them, and the replica cannot tell which, so a seal drops them. In each partition
//! the rows in memory are consecutive, and rows that would leave a hole are left for their commit to bring.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::slot::Slot;
use super::{Leader, Shared, TopicSlots};
use crate::block::{Block, Extent};
use crate::index::{Commit, Index, PartitionId};
use crate::{Error, Result};

pub(super) struct Replica {
    max_bytes: u64,
    slots: HashMap<PartitionId, Arc<Slot>>,
    /// Every batch in memory, oldest first, with its end and its size.
    resident: VecDeque<(Arc<Slot>, i64, u64)>,
    pub resident_bytes: u64,
    /// A commit did not fit the index, which must be read afresh.
    pub is_damaged: bool,
    /// Why the bucket could not be read the last time.
    pub stalled: Option<Error>,
}

impl Replica {
    pub fn new(max_bytes: u64) -> Self {
        let (slots, resident) = Default::default();
        Self { max_bytes, slots, resident, resident_bytes: 0, is_damaged: false, stalled: None }
    }

    /// Takes an index of the same or a later commit.
    pub fn replace(&mut self, shared: &Shared, mut new: Index) -> Result<()> {
        let mut index = shared.index.write();
        if new.standing.epoch != index.standing.epoch {
            self.rewind(shared);
        }
        // What compaction did in between is not known.
        for (id, history) in new.partitions.iter_mut().filter(|(_, history)| history.sparse_end > 0) {
            history.sifts = index.partitions.get(id).map_or(0, |old| old.sifts + 1);
        }
        *index = new;
        self.is_damaged = false;
        self.adopt_topics(shared, &index)?;
        self.adopt(shared, &index, index.partitions.keys().copied());
        Ok(())
    }

    /// Applies a commit, unless the index has it already.
    pub fn commit(&mut self, shared: &Shared, commit: Commit, envelope_bytes: u64) -> Result<()> {
        let mut index = shared.index.write();
        if commit.number <= index.number {
            return Ok(());
        }
        if commit.standing.epoch != index.standing.epoch {
            self.rewind(shared);
        }
        let path = shared.paths.commits.path(commit.number);
        let alters_topics = !(commit.topics.is_empty() && commit.grown.is_empty() && commit.deleted.is_empty());
        let mut changed: Vec<_> = commit.segments.iter().map(|segment| segment.partition).collect();
        changed.extend(commit.ends.iter().map(|(id, _)| *id).chain(commit.edits.iter().map(|(id, _)| *id)));
        let applied = index.apply(commit, envelope_bytes).map_err(|reason| Error::damaged(path, reason));
        applied
            .and_then(|()| if alters_topics { self.adopt_topics(shared, &index) } else { Ok(()) })
            .inspect_err(|_| self.is_damaged = true)?;
        self.adopt(shared, &index, changed.into_iter());
        Ok(())
    }

    /// Serves rows that the leader has served. `summary` is their extent as if they started at zero.
    pub fn push(&mut self, partition: PartitionId, first: i64, block: Block, summary: Extent, memory_bytes: u64) {
        let Some(slot) = self.slots.get(&partition).filter(|slot| slot.next() == first) else { return };
        let end = slot.push(block.batch, summary, block.leader_epoch).end;
        slot.release(end, u32::MAX);
        self.resident.push_back((Arc::clone(slot), end, memory_bytes));
        self.resident_bytes += memory_bytes;
        self.evict();
    }

    /// Takes over from this process's writer, which has stopped.
    pub fn resume(&mut self, shared: &Shared) {
        let topics = shared.topics.read().clone();
        self.slots = slots_by_id(&topics);
        self.rewind(shared);
    }

    /// Goes back to the last commit, with nothing in memory.
    fn rewind(&mut self, shared: &Shared) {
        shared.contact.lose();
        self.slots.values().for_each(|slot| slot.rewind());
        (self.resident, self.resident_bytes) = (VecDeque::new(), 0);
    }

    fn adopt_topics(&mut self, shared: &Shared, index: &Index) -> Result<()> {
        let mut topics = BTreeMap::new();
        for entry in &index.topics {
            let is_same = |old: &Arc<TopicSlots>| old.id == entry.id && old.slots.len() == entry.partitions.len();
            let topic = match shared.topics.read().get(entry.name.as_str()).cloned().filter(is_same) {
                Some(same) => same,
                None => TopicSlots::new(entry, &index.partitions, &self.slots)?,
            };
            topics.insert(Arc::clone(&topic.name), topic);
        }
        self.slots = slots_by_id(&topics);
        *shared.topics.write() = topics;
        self.resident.retain(|(slot, ..)| self.slots.contains_key(&slot.id));
        self.resident_bytes = self.resident.iter().map(|(.., bytes)| bytes).sum();
        Ok(())
    }

    fn adopt(&mut self, shared: &Shared, index: &Index, changed: impl Iterator<Item = PartitionId>) {
        for id in changed {
            if let (Some(slot), Some(history)) = (self.slots.get(&id), index.partitions.get(&id)) {
                slot.adopt(history);
            }
        }
        self.evict();
        let leader = Leader { epoch: index.standing.epoch, node: index.standing.node };
        shared.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
        shared.commits.send_replace(index.number);
    }

    /// Only committed rows leave. The others are bounded by the leader's tail.
    fn evict(&mut self) {
        while self.resident_bytes > self.max_bytes
            && let Some((slot, end, bytes)) = self.resident.pop_front_if(|(slot, end, _)| slot.committed() >= *end)
        {
            self.resident_bytes -= bytes;
            slot.evict(end);
        }
    }
}

fn slots_by_id(topics: &BTreeMap<Arc<str>, Arc<TopicSlots>>) -> HashMap<PartitionId, Arc<Slot>> {
    topics.values().flat_map(|topic| &topic.slots).map(|slot| (slot.id, Arc::clone(slot))).collect()
}
