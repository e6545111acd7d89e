//! The one place that reads the time. Groups are given a [`Clock`], so that a simulation can give them its own.

#![allow(clippy::disallowed_methods)]

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use tokio::time::Instant;

pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Instant;
    /// For what is stored.
    fn unix_ms(&self) -> i64;
    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()>;
}

pub(crate) struct RuntimeClock;

impl Clock for RuntimeClock {
    fn now(&self) -> Instant {
        now()
    }

    fn unix_ms(&self) -> i64 {
        unix_ms()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}

/// By the runtime's clock, which its timers follow and which a test can pause.
pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

pub(crate) fn unix_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
