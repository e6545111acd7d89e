//! Bounds the record bytes that all fetch responses hold, from when they are gathered until they are sent.
//!
//! Only a fetch that holds nothing waits for memory, so fetches cannot deadlock. While one waits, the others give way:
//! a fetch that is waiting for more records answers with what it has, and a client that has stopped reading is dropped.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub(crate) const FETCH_MEMORY_BYTES: usize = 64 << 20;

pub(crate) struct FetchMemory {
    free_bytes: Arc<Semaphore>,
    waiters: watch::Sender<usize>,
}

pub(crate) struct Reservation(OwnedSemaphorePermit);

impl FetchMemory {
    pub fn new() -> Self {
        Self { free_bytes: Arc::new(Semaphore::new(FETCH_MEMORY_BYTES)), waiters: watch::Sender::new(0) }
    }

    /// Waits for room. A batch larger than the whole bound takes all of it.
    pub async fn reserve(&self, bytes: usize) -> Option<Reservation> {
        if let Some(reservation) = self.try_reserve(bytes) {
            return Some(reservation);
        }
        let _waiting = Waiting::new(&self.waiters);
        self.free_bytes.clone().acquire_many_owned(permits(bytes)).await.ok().map(Reservation)
    }

    /// Adds to a reservation if there is room now.
    pub fn try_extend(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        self.try_reserve(bytes).map(|more| reservation.0.merge(more.0)).is_some()
    }

    fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.free_bytes.clone().try_acquire_many_owned(permits(bytes)).ok().map(Reservation)
    }

    /// Resolves when a fetch is waiting for memory.
    pub async fn wanted(&self) {
        // The sender is `self`, so the channel is open.
        let _ = self.waiters.subscribe().wait_for(|waiters| *waiters > 0).await;
    }
}

fn permits(bytes: usize) -> u32 {
    bytes.min(FETCH_MEMORY_BYTES) as u32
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
