//! Keeps consumers that replay history from delaying those that follow the tail.
//!
//! History is written by threads of low priority. That is not enough where the cores or the network are saturated, so
//! while the tail is being served all replays together also keep to a rate. With a quiet tail they run unchecked.

use std::num::NonZeroU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};

use crate::clock;
use crate::net::quota::Quota;

/// The tail counts as being served for this long after a fetch got records from it.
const TAIL_BUSY: Duration = Duration::from_secs(1);

pub(crate) struct ReplayThrottle {
    /// Where responses with history are written.
    pub runtime: Option<Handle>,
    history: Quota,
    tail_busy_until: Mutex<Instant>,
}

impl ReplayThrottle {
    pub fn new(history_bytes_per_second: NonZeroU64) -> Self {
        Self { runtime: None, history: Quota::new(history_bytes_per_second), tail_busy_until: clock::now().into() }
    }

    pub fn served_tail(&self) {
        *self.tail_busy_until.lock() = clock::now() + TAIL_BUSY;
    }

    pub fn served_history(&self, bytes: usize) {
        if self.is_tail_busy() {
            self.history.charge(bytes);
        }
    }

    /// Waits until more history may be served, but no longer than `patience`.
    pub async fn wait(&self, patience: Duration) {
        if self.is_tail_busy() {
            let _ = timeout(patience, self.history.wait()).await;
        }
    }

    fn is_tail_busy(&self) -> bool {
        clock::now() < *self.tail_busy_until.lock()
    }
}
