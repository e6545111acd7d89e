//! Bounds bytes that all connections hold together: those of large requests, or the records of fetch responses.
//!
//! Only one that holds nothing waits for memory, so they cannot deadlock. While one waits, the others give way: a
//! fetch that is waiting for more records answers with what it has, and a client that has stalled is dropped.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub(crate) struct MemoryBudget {
    max_bytes: usize,
    free_bytes: Arc<Semaphore>,
    waiters: watch::Sender<usize>,
}

pub(crate) struct Reservation(OwnedSemaphorePermit);

impl MemoryBudget {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, free_bytes: Arc::new(Semaphore::new(max_bytes)), waiters: watch::Sender::new(0) }
    }

    /// Waits for room. A batch larger than the whole bound takes all of it.
    pub async fn reserve(&self, bytes: usize) -> Option<Reservation> {
        if let Some(reservation) = self.try_reserve(bytes) {
            return Some(reservation);
        }
        let _waiting = Waiting::new(&self.waiters);
        self.free_bytes.clone().acquire_many_owned(self.permits(bytes)).await.ok().map(Reservation)
    }

    /// Adds to a reservation if there is room now. Half of the memory is kept for first batches, so that large
    /// responses to stalled clients do not make the others wait.
    pub fn try_extend(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        self.free_bytes.available_permits() >= bytes.saturating_add(self.max_bytes / 2)
            && self.try_reserve(bytes).map(|more| reservation.0.merge(more.0)).is_some()
    }

    fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.free_bytes.clone().try_acquire_many_owned(self.permits(bytes)).ok().map(Reservation)
    }

    /// Resolves when a connection is waiting for memory.
    pub async fn wanted(&self) {
        // The sender is `self`, so the channel is open.
        let _ = self.waiters.subscribe().wait_for(|waiters| *waiters > 0).await;
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.min(self.max_bytes).try_into().unwrap_or(u32::MAX)
    }
}

struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn new(waiters: &'a watch::Sender<usize>) -> Self {
        waiters.send_modify(|waiters| *waiters += 1);
        Self(waiters)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|waiters| *waiters -= 1);
    }
}
