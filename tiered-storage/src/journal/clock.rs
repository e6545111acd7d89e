//! The clock by which a journal's records age. It runs only while they can be read.
//!
//! Each writer goes on from the last commit's reading, and it stands still while the store fails. So an outage takes
//! nothing from the time that consumers have, and no machine's date, however wrong, makes a record old.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) struct Clock(Mutex<State>);

struct State {
    /// The reading at `running_since`.
    counted: Duration,
    running_since: Option<Instant>,
}

impl State {
    fn reading(&self) -> Duration {
        self.counted.saturating_add(self.running_since.map_or(Duration::ZERO, |since| since.elapsed()))
    }
}

impl Clock {
    pub(super) fn starting_at(ms: u64) -> Self {
        Self(Mutex::new(State { counted: Duration::from_millis(ms), running_since: Some(Instant::now()) }))
    }

    pub fn now_ms(&self) -> u64 {
        millis(self.0.lock().reading())
    }

    pub(super) fn set_running(&self, is_running: bool) {
        let mut state = self.0.lock();
        if state.running_since.is_some() != is_running {
            *state = State { counted: state.reading(), running_since: is_running.then(Instant::now) };
        }
    }
}

pub(crate) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
