//! One partition as it is now: its share of the tail, and how far it may be served.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use arrow_array::RecordBatch;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::block::{Block, Extent, Offsets, Target};
use crate::index::{History, PartitionId, note_epoch};

pub(super) struct LivePartition {
    pub id: PartitionId,
    /// Where its Parquet files are.
    pub folder: Path,
    start: AtomicI64,
    /// Before this, the tail may hold records that compaction has removed.
    sparse_end: AtomicI64,
    compactions: AtomicU64,
    rewinds: AtomicU64,
    served_end: AtomicI64,
    /// Signalled when `served_end` moves.
    pub moved: Notify,
    recent: Mutex<Recent>,
}

struct Recent {
    /// The newest rows, up to `next`. Only committed ones leave.
    batches: VecDeque<(Extent, RecordBatch)>,
    next: i64,
    /// How far the barrier and the lease allow serving.
    released: i64,
    committed: i64,
    /// Each leader epoch that has records, with the first of them.
    epochs: Vec<(i32, i64)>,
}

impl LivePartition {
    pub fn new(id: PartitionId, folder: Path, history: &History) -> Self {
        let (end, epochs) = (history.end, history.epochs.clone());
        Self {
            id,
            folder,
            start: AtomicI64::new(history.start),
            sparse_end: AtomicI64::new(history.sparse_end),
            compactions: AtomicU64::new(history.compactions),
            rewinds: AtomicU64::new(0),
            served_end: AtomicI64::new(end),
            moved: Notify::new(),
            recent: Mutex::new(Recent { batches: VecDeque::new(), next: end, released: end, committed: end, epochs }),
        }
    }

    pub fn start(&self) -> i64 {
        self.start.load(Ordering::Acquire)
    }

    /// Follows what retention and compaction have removed.
    pub fn follow(&self, history: &History) {
        self.start.store(history.start, Ordering::Release);
        self.sparse_end.store(history.sparse_end, Ordering::Release);
        self.compactions.store(history.compactions, Ordering::Release);
    }

    /// On a follower: serves all that is committed, whether its rows were streamed or not.
    pub fn adopt(&self, history: &History) {
        self.follow(history);
        self.advance(u32::MAX, |recent| {
            if history.end > recent.next {
                (recent.batches, recent.next, recent.epochs) = (VecDeque::new(), history.end, history.epochs.clone());
            }
            (recent.committed, recent.released) = (history.end, recent.released.max(history.end));
        });
    }

    /// Goes back to the last commit, with nothing in memory.
    pub fn rewind(&self) {
        let mut recent = self.recent.lock();
        let end = recent.committed;
        // In this order, a reader that finds its rows gone also finds the revision changed.
        if self.served_end.fetch_min(end, Ordering::AcqRel) > end {
            self.rewinds.fetch_add(1, Ordering::AcqRel);
        }
        (recent.batches, recent.next, recent.released) = (VecDeque::new(), end, end);
        recent.epochs.retain(|&(_, first)| first < end);
    }

    pub fn rewinds(&self) -> u64 {
        self.rewinds.load(Ordering::Acquire)
    }

    pub fn committed(&self) -> i64 {
        self.recent.lock().committed
    }

    pub fn revision(&self) -> u64 {
        self.compactions.load(Ordering::Acquire) + self.rewinds()
    }

    pub fn served_end(&self) -> i64 {
        self.served_end.load(Ordering::Acquire)
    }

    /// The offset that the next row gets.
    pub fn next(&self) -> i64 {
        self.recent.lock().next
    }

    /// The offsets in memory.
    pub fn tail(&self) -> Range<i64> {
        let recent = self.recent.lock();
        recent.batches.front().map_or(recent.next, |(oldest, _)| oldest.first)..recent.next
    }

    /// Gives the rows their offsets. `summary` is their extent as if they started at zero.
    pub fn push(&self, batch: RecordBatch, summary: Extent, leader_epoch: i32) -> Extent {
        let mut recent = self.recent.lock();
        let extent = Extent { first: recent.next, end: recent.next + summary.end, ..summary };
        recent.next = extent.end;
        note_epoch(&mut recent.epochs, leader_epoch, extent.first);
        recent.batches.push_back((extent, batch));
        extent
    }

    /// Leaves offsets unused, and returns the next.
    pub fn skip(&self, offsets: u32) -> i64 {
        let mut recent = self.recent.lock();
        recent.next += i64::from(offsets);
        recent.next
    }

    /// Returns whether the reserve holds some of it back.
    pub fn release(&self, end: i64, reserve: u32) -> bool {
        self.advance(reserve, |recent| recent.released = recent.released.max(end)) < end
    }

    pub fn commit(&self, end: i64, reserve: u32) {
        self.advance(reserve, |recent| recent.committed = recent.committed.max(end));
    }

    fn advance(&self, reserve: u32, change: impl FnOnce(&mut Recent)) -> i64 {
        let mut recent = self.recent.lock();
        change(&mut recent);
        let end = recent.released.min(recent.committed.saturating_add(reserve.into()));
        drop(recent);
        if self.served_end.fetch_max(end, Ordering::AcqRel) < end {
            self.moved.notify_waiters();
        }
        end
    }

    /// Takes the oldest batch out of memory, if it lies before `end`.
    pub fn evict(&self, end: i64) -> Option<RecordBatch> {
        let mut recent = self.recent.lock();
        let (_, batch) = recent.batches.pop_front_if(|(extent, _)| extent.end <= end)?;
        if recent.batches.len() < recent.batches.capacity() / 4 {
            recent.batches.shrink_to_fit();
        }
        Some(batch)
    }

    /// The first batch at or after `offset`, if no older tier can hold an earlier one.
    pub fn batch_at(&self, offset: i64) -> Option<Block> {
        let recent = self.recent.lock();
        recent
            .batches
            .front()
            .filter(|(oldest, _)| oldest.first.max(self.sparse_end.load(Ordering::Acquire)) <= offset)?;
        recent.batches.get(recent.batches.partition_point(|(extent, _)| extent.end <= offset)).map(block)
    }

    /// The first batch that starts at or after `from` and reaches the target.
    pub fn seek(&self, from: i64, target: Target) -> Option<Block> {
        let recent = self.recent.lock();
        let skipped = recent.batches.partition_point(|(extent, _)| extent.first < from);
        recent.batches.range(skipped..).find(|(extent, _)| extent.reaches(target)).map(block)
    }

    /// The first offset of each batch, from `from` on, whose schema is not that of the batch before it.
    pub fn schema_starts(&self, from: i64) -> Vec<i64> {
        let recent = self.recent.lock();
        let mut batches: Vec<_> = recent.batches.iter().filter(|(extent, _)| extent.first >= from).collect();
        batches.dedup_by(|(_, one), (_, other)| one.schema_ref() == other.schema_ref());
        batches.iter().map(|(extent, _)| extent.first).collect()
    }

    /// The newest timestamp of the served batches that start at or after `from`.
    pub fn max_timestamp(&self, from: i64) -> Option<i64> {
        let (recent, end) = (self.recent.lock(), self.served_end());
        let served = recent.batches.iter().filter(|(extent, _)| extent.first >= from && extent.end <= end);
        served.map(|(extent, _)| extent.max_timestamp).max()
    }

    /// The leader epoch in force at `offset`, its first offset, and that of the next epoch.
    pub fn epoch_around(&self, offset: i64) -> Option<(i32, i64, i64)> {
        let epochs = &self.recent.lock().epochs;
        let later = epochs.partition_point(|&(_, first)| first <= offset);
        let &(epoch, first) = epochs.get(later.checked_sub(1)?)?;
        Some((epoch, first, epochs.get(later).map_or(i64::MAX, |&(_, first)| first)))
    }

    /// The first record of any later epoch.
    pub fn first_after_epoch(&self, epoch: i32) -> Option<i64> {
        self.recent.lock().epochs.iter().find(|&&(each, _)| each > epoch).map(|&(_, first)| first)
    }
}

fn block((extent, batch): &(Extent, RecordBatch)) -> Block {
    Block::new(batch.clone(), Offsets::Dense(extent.first))
}
