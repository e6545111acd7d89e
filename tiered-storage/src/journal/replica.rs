//! A follower's copy of a journal: the index as of some commit, and the rows that the leader has served since.
//!
//! Rows past the last commit are kept only while their leader's epoch is the newest known. A successor gives those
//! offsets the same changes or skips them, and the replica cannot tell which, so a seal drops them. In each partition
//! the rows in memory are consecutive, and rows that would leave a hole are left for their commit to bring.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use arrow_array::RecordBatch;
use ids::Offset;

use super::live::{LivePartition, no_ceiling};
use super::{Leader, LiveTopic, Shared};
use crate::block::{Block, Extent};
use crate::bucket::budget::{Eviction, TailAccount, TailSize};
use crate::index::{Commit, Index, PartitionId};
use crate::{Error, Result};

pub(super) struct Replica {
    account: TailAccount,
    partitions: BTreeMap<PartitionId, Arc<LivePartition>>,
    /// Every batch in memory, oldest first.
    resident: VecDeque<Resident>,
    pub size: TailSize,
    /// A commit did not fit the index, which must be read afresh.
    pub is_damaged: bool,
    /// Why the bucket could not be read the last time.
    pub stalled: Option<Error>,
}

struct Resident {
    partition: Arc<LivePartition>,
    end: Offset,
    memory_bytes: u64,
    arrived_at: Instant,
}

impl Resident {
    fn is_committed(&self) -> bool {
        self.partition.committed() >= self.end
    }
}

impl Replica {
    pub fn new(account: TailAccount) -> Self {
        Self {
            account,
            partitions: BTreeMap::new(),
            resident: VecDeque::new(),
            size: TailSize::default(),
            is_damaged: false,
            stalled: None,
        }
    }

    /// Takes an index of the same or a later commit.
    pub fn replace(&mut self, shared: &Shared, mut new: Index) -> Result<()> {
        let mut index = shared.index.write();
        if new.writer.epoch != index.writer.epoch {
            self.rewind(shared);
        }
        // What compaction did in between is not known.
        for (id, history) in new.partitions.iter_mut().filter(|(_, history)| history.sparse_end > Offset::ZERO) {
            history.compactions = index.partitions.get(id).map_or(0, |old| old.compactions + 1);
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
        if commit.writer.epoch != index.writer.epoch {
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
    pub fn push(
        &mut self,
        id: PartitionId,
        first: Offset,
        block: Block,
        summary: Extent,
        memory_bytes: u64,
        now: Instant,
    ) {
        let Some(partition) = self.partitions.get(&id).filter(|partition| partition.next() == first) else { return };
        let end = partition.push(block.batch, summary, block.leader_epoch).end;
        partition.release(end, no_ceiling);
        self.resident.push_back(Resident { partition: Arc::clone(partition), end, memory_bytes, arrived_at: now });
        self.size.resident_bytes += memory_bytes;
        self.size.uncommitted_bytes += memory_bytes;
        self.evict(Eviction::down_to(self.account.tail_max_bytes));
    }

    /// Takes over from this process's writer, which has stopped.
    pub fn resume(&mut self, shared: &Shared) {
        let topics = shared.topics.read().clone();
        self.partitions = partitions_by_id(&topics);
        self.rewind(shared);
    }

    /// Goes back to the last commit, with nothing in memory.
    fn rewind(&mut self, shared: &Shared) {
        shared.probe.reset();
        self.partitions.values().for_each(|partition| partition.rewind());
        self.resident = VecDeque::new();
        self.size = TailSize::default();
        self.account.record(self.size);
    }

    fn adopt_topics(&mut self, shared: &Shared, index: &Index) -> Result<()> {
        let mut topics = BTreeMap::new();
        for entry in &index.topics {
            let is_same = |old: &Arc<LiveTopic>| old.id == entry.id && old.partitions.len() == entry.partitions.len();
            let topic = match shared.topics.read().get(entry.name.as_str()).cloned().filter(is_same) {
                Some(same) => same,
                None => LiveTopic::new(entry, &index.partitions, &self.partitions)?,
            };
            topics.insert(Arc::clone(&topic.name), topic);
        }
        self.partitions = partitions_by_id(&topics);
        shared.set_topics(topics);
        self.resident.retain(|batch| self.partitions.contains_key(&batch.partition.id));
        self.size.resident_bytes = self.resident.iter().map(|batch| batch.memory_bytes).sum();
        Ok(())
    }

    fn adopt(&mut self, shared: &Shared, index: &Index, changed: impl Iterator<Item = PartitionId>) {
        for id in changed {
            if let (Some(partition), Some(history)) = (self.partitions.get(&id), index.partitions.get(&id)) {
                partition.adopt(history);
            }
        }
        let uncommitted = self.resident.iter().rev().take_while(|batch| !batch.is_committed());
        self.size.uncommitted_bytes = uncommitted.map(|batch| batch.memory_bytes).sum();
        self.evict(Eviction::down_to(self.account.tail_max_bytes));
        let leader = Leader { epoch: index.writer.epoch, node: index.writer.node };
        shared.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
        shared.commits.send_replace(index.number);
    }

    /// Only committed rows leave. The others are bounded by the leader's tail.
    pub fn evict(&mut self, eviction: Eviction) -> Vec<RecordBatch> {
        let mut evicted = Vec::new();
        if eviction.is_by_age() && self.stalled.is_some() {
            return evicted;
        }
        while let Some(batch) = self
            .resident
            .pop_front_if(|batch| eviction.takes(self.size.resident_bytes, batch.arrived_at) && batch.is_committed())
        {
            self.size.resident_bytes -= batch.memory_bytes;
            evicted.extend(batch.partition.evict(batch.end));
        }
        if eviction.is_by_age() {
            self.resident.shrink_to(2 * self.resident.len());
        }
        self.account.record(self.size);
        evicted
    }
}

fn partitions_by_id(topics: &BTreeMap<Arc<str>, Arc<LiveTopic>>) -> BTreeMap<PartitionId, Arc<LivePartition>> {
    topics.values().flat_map(|topic| &topic.partitions).map(|partition| (partition.id, Arc::clone(partition))).collect()
}
