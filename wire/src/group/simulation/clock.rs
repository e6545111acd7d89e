//! A clock that moves only when the schedule says so.

use std::task::Poll;
use std::time::Duration;

use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::clock::Clock;

pub struct SimulatedClock {
    started_at: Instant,
    elapsed: Mutex<Duration>,
}

impl SimulatedClock {
    /// Only differences between its readings mean anything.
    pub fn new() -> Self {
        Self { started_at: Instant::now(), elapsed: Mutex::default() }
    }

    pub fn advance(&self, duration: Duration) {
        *self.elapsed.lock() += duration;
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> Instant {
        self.started_at + *self.elapsed.lock()
    }

    fn unix_ms(&self) -> i64 {
        self.elapsed.lock().as_millis() as i64
    }

    /// It wakes nobody: the schedule decides who is polled.
    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        let until = self.now() + duration;
        Box::pin(poll_fn(move |_| if self.now() >= until { Poll::Ready(()) } else { Poll::Pending }))
    }
}
