//! The pauses between the attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double up to a limit, and never run out.
#[derive(Debug)]
pub struct Backoff {
    policy: ExponentialBuilder,
    delays: ExponentialBackoff,
    max: Duration,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(first).with_max_delay(max).without_max_times();
        Self { policy, delays: policy.build(), max }
    }

    /// Lengthens each delay at random to at most twice, so that those who fail together do not retry together.
    pub fn with_jitter(self) -> Self {
        let policy = self.policy.with_jitter();
        Self { policy, delays: policy.build(), ..self }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or(self.max)
    }

    /// Makes the next delay the first again.
    pub fn reset(&mut self) {
        self.delays = self.policy.build();
    }
}
