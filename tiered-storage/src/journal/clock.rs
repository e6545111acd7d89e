//! The clock by which a journal's records age. It runs only while they can be read.
//!
//! Each writer goes on from the last commit's reading, and it stands still while the store fails. So an outage takes
//! nothing from the time that consumers have, and no machine's date, however wrong, makes a record old.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Platform;

pub(crate) struct RetentionClock {
    platform: Platform,
    state: Mutex<State>,
}

struct State {
    /// The reading at `running_since`.
    counted: Duration,
    running_since: Option<Instant>,
}

impl State {
    fn reading(&self, now: Instant) -> Duration {
        let running = self.running_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
        self.counted.saturating_add(running)
    }
}

impl RetentionClock {
    pub(super) fn starting_at(ms: u64, platform: Platform) -> Self {
        let state = State { counted: Duration::from_millis(ms), running_since: Some(platform.now()) };
        Self { platform, state: Mutex::new(state) }
    }

    pub fn now_ms(&self) -> u64 {
        millis(self.state.lock().reading(self.platform.now()))
    }

    pub(super) fn set_running(&self, is_running: bool) {
        let mut state = self.state.lock();
        if state.running_since.is_some() != is_running {
            let now = self.platform.now();
            *state = State { counted: state.reading(now), running_since: is_running.then_some(now) };
        }
    }
}

pub(crate) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
