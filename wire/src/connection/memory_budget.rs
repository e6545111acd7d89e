//! Bounds bytes that all connections hold together: those of large requests, or the records of fetch responses.
//!
//! Only one that holds nothing waits for memory, so they cannot deadlock. While one waits, the others give way: a
//! fetch that is waiting for more records answers with what it has, and a client that has stalled is dropped.
//!
//! A fetch never waits for its first batch, which is in memory already. It overdraws the budget, and the others give
//! way as if it waited. So stalled clients can make its response smaller, but not later.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub(crate) struct MemoryBudget {
    max_bytes: usize,
    free_bytes: Arc<Semaphore>,
    waiters: watch::Sender<usize>,
}

pub(crate) enum Reservation {
    Covered(OwnedSemaphorePermit),
    Overdrawn { _waiting: Waiting },
}

impl MemoryBudget {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, free_bytes: Arc::new(Semaphore::new(max_bytes)), waiters: watch::Sender::new(0) }
    }

    /// Waits for room. A request larger than the whole bound takes all of it.
    pub async fn reserve(&self, bytes: usize) -> Option<Reservation> {
        if let Some(permit) = self.try_take(bytes) {
            return Some(Reservation::Covered(permit));
        }
        let _waiting = Waiting::new(&self.waiters);
        self.free_bytes.clone().acquire_many_owned(self.permits(bytes)).await.ok().map(Reservation::Covered)
    }

    pub fn reserve_or_overdraw(&self, bytes: usize) -> Reservation {
        let overdrawn = || Reservation::Overdrawn { _waiting: Waiting::new(&self.waiters) };
        self.try_take(bytes).map_or_else(overdrawn, Reservation::Covered)
    }

    /// Adds to a reservation if there is room now. Half of the memory is kept for first batches, so that large
    /// responses seldom cause an overdraft.
    pub fn try_extend(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        let Reservation::Covered(permit) = reservation else { return false };
        self.free_bytes.available_permits() >= bytes.saturating_add(self.max_bytes / 2)
            && self.try_take(bytes).map(|more| permit.merge(more)).is_some()
    }

    fn try_take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free_bytes.clone().try_acquire_many_owned(self.permits(bytes)).ok()
    }

    /// Resolves when a connection is waiting for memory, or has overdrawn it.
    pub async fn wanted(&self) {
        // The sender is `self`, so the channel is open.
        let _ = self.waiters.subscribe().wait_for(|waiters| *waiters > 0).await;
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.min(self.max_bytes).try_into().unwrap_or(u32::MAX)
    }
}

pub(crate) struct Waiting(watch::Sender<usize>);

impl Waiting {
    fn new(waiters: &watch::Sender<usize>) -> Self {
        waiters.send_modify(|waiters| *waiters += 1);
        Self(waiters.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.send_modify(|waiters| *waiters -= 1);
    }
}
