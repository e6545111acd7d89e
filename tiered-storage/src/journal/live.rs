//! One partition as it is now: its share of the tail, and how far it may be served.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use arrow_array::RecordBatch;
use ids::{Epoch, Offset};
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::block::{Block, Extent, Offsets, Target};
use crate::index::{History, PartitionId, note_epoch};

pub(super) struct LivePartition {
    pub id: PartitionId,
    /// Where its Parquet files are.
    pub folder: Path,
    start: AtomicOffset,
    /// Before this, the tail may hold records that compaction has removed.
    sparse_end: AtomicOffset,
    compactions: AtomicU64,
    rewinds: AtomicU64,
    served_end: AtomicOffset,
    /// Signalled when `served_end` moves.
    pub moved: Notify,
    recent: Mutex<Recent>,
}

struct Recent {
    /// The newest rows, up to `next`. Only committed ones leave.
    batches: VecDeque<(Extent, RecordBatch)>,
    next: Offset,
    /// How far the barrier and the lease allow serving.
    released: Offset,
    committed: Offset,
    /// Each leader epoch that has records, with the first of them.
    epochs: Vec<(Epoch, Offset)>,
}

impl LivePartition {
    pub fn new(id: PartitionId, folder: Path, history: &History) -> Self {
        let (end, epochs) = (history.end, history.epochs.clone());
        Self {
            id,
            folder,
            start: AtomicOffset::new(history.start),
            sparse_end: AtomicOffset::new(history.sparse_end),
            compactions: AtomicU64::new(history.compactions),
            rewinds: AtomicU64::new(0),
            served_end: AtomicOffset::new(end),
            moved: Notify::new(),
            recent: Mutex::new(Recent { batches: VecDeque::new(), next: end, released: end, committed: end, epochs }),
        }
    }

    pub fn start(&self) -> Offset {
        self.start.get()
    }

    /// Follows what retention and compaction have removed.
    pub fn follow(&self, history: &History) {
        self.start.set(history.start);
        self.sparse_end.set(history.sparse_end);
        self.compactions.store(history.compactions, Ordering::Release);
    }

    /// On a follower: serves all that is committed, whether its rows were streamed or not.
    pub fn adopt(&self, history: &History) {
        self.follow(history);
        self.advance(no_ceiling, |recent| {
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
        if self.served_end.lower_to(end) > end {
            self.rewinds.fetch_add(1, Ordering::AcqRel);
        }
        (recent.batches, recent.next, recent.released) = (VecDeque::new(), end, end);
        recent.epochs.retain(|&(_, first)| first < end);
    }

    pub fn rewinds(&self) -> u64 {
        self.rewinds.load(Ordering::Acquire)
    }

    pub fn committed(&self) -> Offset {
        self.recent.lock().committed
    }

    pub fn revision(&self) -> u64 {
        self.compactions.load(Ordering::Acquire) + self.rewinds()
    }

    pub fn served_end(&self) -> Offset {
        self.served_end.get()
    }

    /// The offset that the next row gets.
    pub fn next(&self) -> Offset {
        self.recent.lock().next
    }

    /// The offsets in memory.
    pub fn tail(&self) -> Range<Offset> {
        let recent = self.recent.lock();
        recent.batches.front().map_or(recent.next, |(oldest, _)| oldest.first)..recent.next
    }

    /// Gives the rows their offsets. `summary` is their extent as if they started at zero.
    pub fn push(&self, batch: RecordBatch, summary: Extent, leader_epoch: Epoch) -> Extent {
        let mut recent = self.recent.lock();
        let extent = Extent { first: recent.next, end: recent.next + (summary.end - summary.first), ..summary };
        recent.next = extent.end;
        note_epoch(&mut recent.epochs, leader_epoch, extent.first);
        recent.batches.push_back((extent, batch));
        extent
    }

    /// Leaves this many offsets unused, and all below `ceiling`. Returns the next.
    pub fn skip(&self, offsets: u32, ceiling: Offset) -> Offset {
        let mut recent = self.recent.lock();
        recent.next = ceiling.max(recent.next + i64::from(offsets));
        recent.next
    }

    /// Returns whether the ceiling, which is a function of the committed end, holds some of it back.
    pub fn release(&self, end: Offset, ceiling: impl FnOnce(Offset) -> Offset) -> bool {
        self.advance(ceiling, |recent| recent.released = recent.released.max(end)) < end
    }

    pub fn commit(&self, end: Offset, ceiling: impl FnOnce(Offset) -> Offset) {
        self.advance(ceiling, |recent| recent.committed = recent.committed.max(end));
    }

    fn advance(&self, ceiling: impl FnOnce(Offset) -> Offset, change: impl FnOnce(&mut Recent)) -> Offset {
        let mut recent = self.recent.lock();
        change(&mut recent);
        let end = recent.released.min(ceiling(recent.committed));
        drop(recent);
        if self.served_end.raise_to(end) < end {
            self.moved.notify_waiters();
        }
        end
    }

    /// Takes the oldest batch out of memory, if it lies before `end`.
    pub fn evict(&self, end: Offset) -> Option<RecordBatch> {
        let mut recent = self.recent.lock();
        let (_, batch) = recent.batches.pop_front_if(|(extent, _)| extent.end <= end)?;
        if recent.batches.len() < recent.batches.capacity() / 4 {
            recent.batches.shrink_to_fit();
        }
        Some(batch)
    }

    /// The first batch at or after `offset`, if no older tier can hold an earlier one.
    pub fn batch_at(&self, offset: Offset) -> Option<Block> {
        let recent = self.recent.lock();
        recent.batches.front().filter(|(oldest, _)| oldest.first.max(self.sparse_end.get()) <= offset)?;
        recent.batches.get(recent.batches.partition_point(|(extent, _)| extent.end <= offset)).map(block)
    }

    /// The first batch that starts at or after `from` and reaches the target.
    pub fn seek(&self, from: Offset, target: Target) -> Option<Block> {
        let recent = self.recent.lock();
        let skipped = recent.batches.partition_point(|(extent, _)| extent.first < from);
        recent.batches.range(skipped..).find(|(extent, _)| extent.reaches(target)).map(block)
    }

    /// The first offset of each batch, from `from` on, whose schema is not that of the batch before it.
    pub fn schema_starts(&self, from: Offset) -> Vec<Offset> {
        let recent = self.recent.lock();
        let mut batches: Vec<_> = recent.batches.iter().filter(|(extent, _)| extent.first >= from).collect();
        batches.dedup_by(|(_, one), (_, other)| one.schema_ref() == other.schema_ref());
        batches.iter().map(|(extent, _)| extent.first).collect()
    }

    /// The newest timestamp of the served batches that start at or after `from`.
    pub fn max_timestamp(&self, from: Offset) -> Option<i64> {
        let (recent, end) = (self.recent.lock(), self.served_end());
        let served = recent.batches.iter().filter(|(extent, _)| extent.first >= from && extent.end <= end);
        served.map(|(extent, _)| extent.max_timestamp).max()
    }

    /// The leader epoch in force at `offset`, its first offset, and that of the next epoch.
    pub fn epoch_around(&self, offset: Offset) -> Option<(Epoch, Offset, Offset)> {
        let epochs = &self.recent.lock().epochs;
        let later = epochs.partition_point(|&(_, first)| first <= offset);
        let &(epoch, first) = epochs.get(later.checked_sub(1)?)?;
        Some((epoch, first, epochs.get(later).map_or(Offset::MAX, |&(_, first)| first)))
    }

    /// The first record of any later epoch.
    pub fn first_after_epoch(&self, epoch: Epoch) -> Option<Offset> {
        self.recent.lock().epochs.iter().find(|&&(each, _)| each > epoch).map(|&(_, first)| first)
    }
}

/// A follower serves whatever its leader has.
pub(super) fn no_ceiling(_committed: Offset) -> Offset {
    Offset::MAX
}

struct AtomicOffset(AtomicI64);

impl AtomicOffset {
    fn new(offset: Offset) -> Self {
        Self(AtomicI64::new(offset.0))
    }

    fn get(&self) -> Offset {
        Offset(self.0.load(Ordering::Acquire))
    }

    fn set(&self, offset: Offset) {
        self.0.store(offset.0, Ordering::Release);
    }

    /// Returns what it was.
    fn lower_to(&self, offset: Offset) -> Offset {
        Offset(self.0.fetch_min(offset.0, Ordering::AcqRel))
    }

    /// Returns what it was.
    fn raise_to(&self, offset: Offset) -> Offset {
        Offset(self.0.fetch_max(offset.0, Ordering::AcqRel))
    }
}

fn block((extent, batch): &(Extent, RecordBatch)) -> Block {
    Block::new(batch.clone(), Offsets::Dense(extent.first))
}
