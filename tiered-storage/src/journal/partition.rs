//! Reading a partition, from whichever tier holds the rows.

use std::collections::HashSet;
use std::sync::Arc;

use ids::{Epoch, Offset, Sequence};

use super::Shared;
use super::live::LivePartition;
use crate::block::{Block, Extent, Target, timestamps};
use crate::cold::{Chunk, Stored};
use crate::{Error, Result, Tiers, Unavailable};

#[derive(Debug, Clone)]
pub enum Read {
    /// The block that holds the first record at or after the offset. It may start before the offset.
    Block(Block),
    /// Nothing more may be served yet.
    AtEnd,
    /// No record lies between the offset and `end`, the served end: a jump skipped them, or compaction removed them.
    Gap { end: Offset },
    /// Before the start, or past an end that is known to be true.
    OutOfRange,
    /// Past the served end, but another writer may have served further.
    Unavailable(Unavailable),
}

/// The record that a seek found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    /// In microseconds.
    pub timestamp: i64,
    pub leader_epoch: Epoch,
}

/// It shows only committed rows, and ends where the first open transaction starts, unless it is
/// [`uncommitted`](Self::uncommitted).
#[derive(Clone)]
pub struct Partition {
    pub(super) shared: Arc<Shared>,
    pub(super) live: Arc<LivePartition>,
    pub(super) hides_transactions: bool,
}

pub(super) enum Place {
    Tail(Block),
    /// What holds the target, then some of what follows it.
    Stored(Vec<Stored>),
}

impl Partition {
    pub(super) fn new(shared: Arc<Shared>, live: Arc<LivePartition>) -> Self {
        Self { hides_transactions: shared.has_transactions, shared, live }
    }

    pub fn start_offset(&self) -> Offset {
        self.live.start()
    }

    /// Rises whenever compaction removes records. What was read before must not be served with what is read after:
    /// it may hold a row whose tombstone is gone. It also rises when the served end falls.
    pub fn revision(&self) -> u64 {
        self.live.revision()
    }

    /// The served end, when it is also the true end. It never falls.
    ///
    /// On a follower it trails the leader's by the stream's delay, which [`crate::Journal::confirm`] makes up for.
    pub fn end_offset(&self) -> Result<Offset, Unavailable> {
        let end = self.shared.if_ends_are_known(|| self.live.served_end())?;
        Ok(if self.hides_transactions { end.min(self.stable_end()) } else { end })
    }

    /// Offsets below this may be served now. It falls only to the last commit, when a cluster changes the leader.
    pub fn served_end(&self) -> Offset {
        if self.hides_transactions { self.stable_end() } else { self.live.served_end() }
    }

    /// No restart takes back a record below this.
    pub fn committed_end(&self) -> Offset {
        self.live.committed().min(self.served_end())
    }

    /// The records before this offset came through a [`crate::Copier`].
    pub fn copied_end(&self) -> Offset {
        self.shared.index.read().partitions.get(&self.live.id).map_or(Offset::ZERO, |history| history.copied_end)
    }

    /// The offset that the next appended row gets.
    pub fn next_offset(&self) -> Offset {
        self.live.next()
    }

    /// Whether the record at `offset` has left the tail's memory.
    pub fn is_history(&self, offset: Offset) -> bool {
        offset < self.live.tail().start
    }

    /// Waits until the served end is greater than `offset`. Other partitions do not wake it.
    pub async fn served_past(&self, offset: Offset) {
        loop {
            let moved = self.live.moved.notified();
            if self.live.served_end() > offset {
                break;
            }
            moved.await;
        }
        if self.hides_transactions {
            self.stable_past(offset).await;
        }
    }

    /// Completes without waiting if the rows are in memory. If it is cancelled, loading them goes on.
    pub async fn read(&self, offset: Offset) -> Result<Read> {
        if self.hides_transactions { Box::pin(self.read_committed(offset)).await } else { self.read_any(offset).await }
    }

    pub(super) async fn read_any(&self, offset: Offset) -> Result<Read> {
        if offset > self.served_end()
            && let Err(why) = Box::pin(self.shared.confirm()).await
        {
            return Ok(Read::Unavailable(why));
        }
        loop {
            let rewinds = self.live.rewinds();
            let read = self.read_served(offset).await;
            // Rows that were dropped with their leader must not look like a gap.
            if self.live.rewinds() == rewinds {
                return read;
            }
        }
    }

    async fn read_served(&self, offset: Offset) -> Result<Read> {
        let end = self.served_end();
        if offset < self.start_offset() {
            return Ok(Read::OutOfRange);
        }
        if offset >= end {
            return Ok(if offset == end { Read::AtEnd } else { self.past_end(offset) });
        }
        self.shared.throttle.note_read(offset, self.live.tail());
        let found = match self.live.batch_at(offset) {
            Some(block) => Some(Chunk::whole(block)),
            // Boxed, since a fetch holds this future for each of its partitions, and few of them load anything.
            None => Box::pin(self.load(Target::Offset(offset))).await?,
        };
        // Retention may have passed the offset meanwhile, and that must not look like a gap.
        if offset < self.start_offset() {
            return Ok(Read::OutOfRange);
        }
        let block = found.and_then(|chunk| self.servable(chunk.block_at(offset), offset, end));
        Ok(block.map_or(Read::Gap { end }, Read::Block))
    }

    fn past_end(&self, offset: Offset) -> Read {
        match self.shared.if_ends_are_known(|| self.live.next()) {
            Err(why) => Read::Unavailable(why),
            Ok(next) if offset <= next => Read::AtEnd,
            Ok(_) => Read::OutOfRange,
        }
    }

    /// The part of the block below `end` that shares a leader epoch with its first record at or after `offset`.
    pub(super) fn servable(&self, mut block: Block, offset: Offset, end: Offset) -> Option<Block> {
        let row = block.row_at(offset);
        if row >= block.row_at(end) {
            return None;
        }
        let (epoch, first, next_epoch) = self.live.epoch_around(block.offset(row))?;
        block.leader_epoch = epoch;
        let (from, to) = (block.row_at(first.max(self.start_offset().min(offset))), block.row_at(next_epoch.min(end)));
        Some(block.slice(from, to))
    }

    /// The first served record whose timestamp, in microseconds, is at least this.
    pub async fn offset_for_timestamp(&self, timestamp: i64) -> Result<Option<Found>> {
        self.seek(Target::Timestamp(timestamp)).await
    }

    /// The first served record whose sequence is at least this.
    pub async fn offset_for_sequence(&self, sequence: Sequence) -> Result<Option<Found>> {
        self.seek(Target::Sequence(sequence)).await
    }

    /// The first of the served records with the greatest timestamp.
    pub async fn offset_of_max_timestamp(&self) -> Result<Option<Found>> {
        let greatest = {
            let index = self.shared.index.read();
            let history = index.partitions.get(&self.live.id);
            let stored = history.into_iter().flat_map(|history| history.extents()).map(|extent| extent.max_timestamp);
            stored.chain(self.live.max_timestamp(history.map_or(Offset::ZERO, |history| history.end))).max()
        };
        match greatest {
            Some(timestamp) => self.offset_for_timestamp(timestamp).await,
            None => Ok(None),
        }
    }

    /// Offsets, in order, that include each at which the rows' schema changes. Past `max` they are only the first
    /// stored one of each schema and the newest, since tables that share a partition take turns without end.
    pub fn schema_starts(&self, max: usize) -> Vec<Offset> {
        let index = self.shared.index.read();
        let Some(history) = index.partitions.get(&self.live.id) else { return Vec::new() };
        let files = history.files.iter().map(|file| (file.extent, file.schema));
        let all = files.chain(history.segments.iter().map(|segment| (segment.extent, segment.schema)));
        let mut stored: Vec<_> = all.filter(|(extent, _)| extent.end > history.start).collect();
        stored.dedup_by_key(|(_, schema)| *schema);
        let recent = self.live.schema_starts(history.end);
        let start_of = |(extent, _): &(Extent, _)| extent.first.max(history.start);
        let mut starts: Vec<_> = stored.iter().map(start_of).chain(recent).collect();
        if starts.len() > max {
            let (mut seen, newest) = (HashSet::new(), starts.pop());
            starts = stored.iter().filter(|(_, schema)| seen.insert(*schema)).map(start_of).collect();
            starts.extend(newest.filter(|newest| starts.last() != Some(newest)));
            starts.drain(..starts.len().saturating_sub(max));
        }
        starts
    }

    /// The size of its files and segments in the bucket.
    pub fn stored_bytes(&self) -> u64 {
        let tiers = Tiers::of(self.shared.index.read().partitions.get(&self.live.id));
        tiers.segment_bytes + tiers.parquet_bytes
    }

    /// The epoch of the journal's writer.
    pub fn leader_epoch(&self) -> Epoch {
        self.shared.leader.borrow().epoch
    }

    /// The leader epoch of the record at `offset`; the writer's own from the served end on.
    pub fn epoch_at(&self, offset: Offset) -> Epoch {
        let recorded = self.live.epoch_around(offset).filter(|_| offset < self.served_end());
        recorded.map_or(self.leader_epoch(), |(epoch, ..)| epoch)
    }

    /// An offset above every record that was ever served under `epoch`: where the next epoch begins, or the end.
    /// `None` for an epoch that has not begun.
    ///
    /// Consumers ask this before they resume, so it is answered even while the coordinator is down.
    pub async fn end_of_epoch(&self, epoch: Epoch) -> Result<Option<Offset>, Unavailable> {
        let confirmed = self.shared.confirm().await;
        if !epoch.is_known() || epoch > self.leader_epoch() {
            return if self.shared.term().is_some() { Ok(None) } else { confirmed.map(|()| None) };
        }
        if let Some(first) = self.live.first_after_epoch(epoch).filter(|&first| first < self.served_end()) {
            return Ok(Some(first));
        }
        match confirmed.and_then(|()| self.end_offset()) {
            Ok(end) => Ok(Some(end)),
            Err(why) => self.shared.if_no_successor(|| Some(self.served_end())).await.ok_or(why),
        }
    }

    async fn seek(&self, target: Target) -> Result<Option<Found>> {
        let Some(Chunk { mut block, .. }) = self.load(target).await? else { return Ok(None) };
        let Some(mut row) = block.find(target)? else { return Ok(None) };
        // A start inside a file hides rows that the summaries still count, so the search goes on row by row.
        let mut from = self.start_offset();
        while block.offset(row) < from {
            let Some(Chunk { block: next, .. }) = self.load(Target::Offset(from)).await? else { return Ok(None) };
            let (first, rows) = (next.row_at(from), next.batch.num_rows());
            let next = next.slice(first, rows);
            match next.find(target)? {
                Some(found) => (block, row) = (next, found),
                None => from = next.last_offset().max(from).saturating_add(1),
            }
        }
        let (offset, timestamp) = (block.offset(row), timestamps(&block.batch)?.get(row).copied());
        let timestamp = timestamp.filter(|_| offset < self.served_end());
        Ok(timestamp.map(|timestamp| Found { offset, timestamp, leader_epoch: self.epoch_at(offset) }))
    }

    /// The first chunk that reaches the target.
    async fn load(&self, target: Target) -> Result<Option<Chunk>> {
        let mut missing = None;
        loop {
            let stored = match self.locate(target) {
                None => return Ok(None),
                Some(Place::Tail(block)) => return Ok(Some(Chunk::whole(block))),
                Some(Place::Stored(stored)) => stored,
            };
            match self.shared.bucket.inner.cold.read(&self.live.folder, stored, target).await {
                // An object is deleted only after the index has moved on, so a fresh one says where its rows went.
                Err(error @ Error::Missing { .. }) if missing.as_ref() != Some(&error) => {
                    missing = Some(error);
                    self.shared.refresh().await?;
                }
                result => {
                    self.shared.note_history(Some(self.live.id), result.as_ref().err());
                    return result.map(Some);
                }
            }
        }
    }

    pub(super) fn locate(&self, target: Target) -> Option<Place> {
        // While this is held no commit is applied, so whatever the index lacks is still in the tail.
        let index = self.shared.index.read();
        let history = index.partitions.get(&self.live.id)?;
        let stored = Stored::from(target, &index, history, &self.shared.paths, &self.live.folder);
        if stored.is_empty() {
            self.live.seek(history.end, target).map(Place::Tail)
        } else {
            Some(Place::Stored(stored))
        }
    }
}
