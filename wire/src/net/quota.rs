//! A user's byte rate. Bytes are charged once they have moved, and the next transfer waits until they are paid for,
//! so a record of any size gets through and the average holds over any number of connections.

use std::num::NonZeroU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::clock;

/// How much of an unused allowance is kept.
const BURST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Quota {
    pub bytes_per_second: NonZeroU64,
    paid_at: Mutex<Instant>,
}

impl Quota {
    pub fn new(bytes_per_second: NonZeroU64) -> Self {
        Self { bytes_per_second, paid_at: Mutex::new(clock::now()) }
    }

    /// The bytes that are paid for in the time of a burst.
    pub fn burst_bytes(&self) -> usize {
        self.bytes_per_second.get().saturating_mul(BURST.as_secs()).try_into().unwrap_or(usize::MAX)
    }

    pub fn charge(&self, bytes: usize) {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second.get() as f64);
        let mut paid_at = self.paid_at.lock();
        *paid_at = (*paid_at).max(clock::now()) + cost;
    }

    /// How long the next transfer has to wait.
    pub fn delay(&self) -> Duration {
        self.paid_at.lock().saturating_duration_since(clock::now() + BURST)
    }

    /// Waits for what is owed now, and not for later charges, so that no connection of the user starves.
    pub async fn wait(&self) {
        let delay = self.delay();
        if !delay.is_zero() {
            sleep_until(clock::now() + delay).await;
        }
    }
}
