//! The waits between the tries of something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Each wait is twice the last, up to a limit. There is no jitter: a journal has one writer.
pub(crate) struct Backoff {
    policy: ExponentialBuilder,
    waits: ExponentialBackoff,
    max: Duration,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(first).with_max_delay(max).without_max_times();
        Self { policy, waits: policy.build(), max }
    }

    pub fn next_wait(&mut self) -> Duration {
        self.waits.next().unwrap_or(self.max)
    }

    /// Call after a success.
    pub fn reset(&mut self) {
        self.waits = self.policy.build();
    }
}
