//! A view's partition, as it is read.
//!
//! Its end is its base's, or its release point, whatever its records are: so it never falls, and a consumer that is
//! carried there is as far from the edge of retention as one of the base.

use std::sync::Arc;

use futures::FutureExt;
use ids::Offset;
use parking_lot::Mutex;
use tiered_storage::{Block, Found, Read, Scanned, Topic};

use super::ReadError;
use super::progress::ScanProgress;
use super::rounds::Rounds;
use super::scan::Scanner;
use super::view::View;

/// How many offsets the search for the last record looks back at first. Each further step is wider by the factor.
const LOOK_BACK_FIRST: i64 = 64;
const LOOK_BACK_FACTOR: i64 = 4;

pub struct ViewPartition {
    pub(super) scanner: Scanner,
    progress: Mutex<ScanProgress>,
}

impl ViewPartition {
    pub(super) fn new(view: &Arc<View>, topic: &Topic, number: u32, rounds: &Arc<Rounds>) -> Option<Arc<Self>> {
        let scanner = Scanner::new(view, topic, number, rounds)?;
        Some(Arc::new(Self { scanner, progress: Mutex::default() }))
    }

    /// Changes whenever an offset may get another record, or lose one.
    pub fn revision(&self) -> u64 {
        self.scanner.revision().wrapping_add(self.scanner.view.generation.rotate_right(24))
    }

    fn progress<T>(&self, ask: impl FnOnce(&mut ScanProgress) -> T) -> T {
        let revision = self.scanner.revision();
        ask(self.progress.lock().under(revision))
    }

    /// The first offset from `offset` on that may have a record.
    pub fn skip(&self, offset: Offset) -> Offset {
        self.progress(|progress| progress.skip(offset))
    }

    /// Covers the records that have been found.
    pub fn served_end(&self) -> Offset {
        self.progress.lock().end.max(self.scanner.stored.start_offset())
    }

    pub async fn read(&self, offset: Offset) -> Result<Read, ReadError> {
        let stored = &self.scanner.stored;
        if offset > stored.served_end() {
            match stored.read(offset).await? {
                Read::Block(_) | Read::Gap { .. } => {}
                beyond => return Ok(beyond),
            }
        }
        // Retention may pass a consumer that waits for a rare record. If it dropped none of the view's, that is no loss.
        let is_gone = || self.skip(offset) < stored.start_offset();
        let from = self.skip(offset);
        let revision = self.scanner.revision();
        let until = self.scanner.bound().await?.until;
        let found = if is_gone() { None } else { self.first_block(from, until).await? };
        Ok(match found {
            _ if self.scanner.view.is_retired() => return Err(ReadError::Unavailable),
            _ if self.scanner.revision() != revision => Read::AtEnd,
            _ if offset < stored.start_offset() && is_gone() => Read::OutOfRange,
            Some(block) => Read::Block(block),
            None if offset < until => Read::Gap { end: until },
            None => Read::AtEnd,
        })
    }

    pub async fn wait_past(&self, offset: Offset) {
        // A failure shows in the read that follows.
        let Ok(bound) = self.scanner.bound().await else { return };
        match bound.moves_in {
            _ if offset < bound.until => {}
            Some(wait) => tokio::time::sleep(wait).await,
            None => self.scanner.stored.served_past(offset).await,
        }
    }

    /// The view's first records from `from` on and before `until`.
    async fn first_block(&self, mut from: Offset, until: Offset) -> Result<Option<Block>, ReadError> {
        while from < until {
            let until = until.min(self.scanner.rounds.reach(from).await);
            let scanned = self.noting(from, self.scanner.scan(from, until)).await?;
            if scanned.block.is_some() {
                return Ok(scanned.block);
            }
            from = self.skip(scanned.next);
        }
        Ok(None)
    }

    async fn noting(
        &self,
        from: Offset,
        scan: impl Future<Output = Result<Scanned, ReadError>>,
    ) -> Result<Scanned, ReadError> {
        let revision = self.scanner.revision();
        let scanned = scan.await?;
        let records = scanned.block.as_ref().map(|block| (block.first_offset(), block.last_offset()));
        // What retention has dropped was not seen to be empty.
        let from = from.max(self.scanner.stored.start_offset());
        if self.scanner.revision() == revision {
            self.progress.lock().under(revision).note(from..scanned.next, records);
        }
        Ok(scanned)
    }

    pub async fn end(&self) -> Result<Offset, ReadError> {
        self.scanner.release.refresh();
        Ok(self.scanner.bound().await?.end)
    }

    /// `None` while the release point is being looked for in storage. That goes on.
    pub fn end_now(&self) -> Option<Offset> {
        let bound = self.scanner.release.bound(&self.scanner.view, &self.scanner.stored);
        Some(tokio::task::unconstrained(bound).now_or_never()?.ok()?.end)
    }

    /// The end as it was last found.
    pub fn known_end(&self) -> Offset {
        self.end_now().unwrap_or_else(|| self.scanner.release.known_end().max(self.served_end()))
    }

    /// The first record from `offset` on whose time is at least `timestamp`.
    pub async fn first_from(&self, mut offset: Offset, timestamp: i64) -> Result<Option<Found>, ReadError> {
        let until = self.scanner.bound().await?.until;
        while let Some(block) = self.first_block(self.skip(offset), until).await? {
            if let Some((row, timestamp)) = block.timestamps()?.iter().enumerate().find(|(_, each)| **each >= timestamp)
            {
                return Ok(Some(Found {
                    offset: block.offset(row),
                    timestamp: *timestamp,
                    leader_epoch: block.leader_epoch,
                }));
            }
            offset = block.last_offset() + 1;
        }
        Ok(None)
    }

    pub async fn offset_for_timestamp(&self, timestamp: i64) -> Result<Option<Found>, ReadError> {
        let Some(found) = self.scanner.stored.offset_for_timestamp(timestamp).await? else { return Ok(None) };
        self.first_from(found.offset, timestamp).await
    }

    /// Times rise but for small steps back, so the greatest is near the last record's.
    pub async fn offset_of_max_timestamp(&self) -> Result<Option<Found>, ReadError> {
        let Some(last) = self.last_timestamp().await? else { return Ok(None) };
        let mut greatest = None;
        let mut found = self.offset_for_timestamp(last).await?;
        while let Some(later) = found {
            greatest = found;
            found = self.first_from(later.offset + 1, later.timestamp.saturating_add(1)).await?;
        }
        Ok(greatest)
    }

    /// That of the last record, which is looked for backwards.
    async fn last_timestamp(&self) -> Result<Option<i64>, ReadError> {
        let mut high = self.scanner.bound().await?.until;
        let mut width = LOOK_BACK_FIRST;
        let mut last = None;
        while last.is_none() && high > self.scanner.stored.start_offset() {
            let low = high.saturating_sub(width).max(self.scanner.stored.start_offset());
            let mut from = low;
            while let Some(block) = self.first_block(self.skip(from), high).await? {
                from = block.last_offset() + 1;
                last = block.timestamps()?.last().copied();
            }
            high = low;
            width = width.saturating_mul(LOOK_BACK_FACTOR);
        }
        Ok(last)
    }
}
