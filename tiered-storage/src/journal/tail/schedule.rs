//! When the next commit starts. A remote store charges for each, so there those that can wait do.

use std::time::{Duration, Instant};

use crate::JournalOptions;

/// How long a position with no rows waits on a remote store. A crash costs only reading that much log again.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::journal) enum Urgency {
    /// Checkpoint keys alone, which a replay would repeat.
    Idle,
    /// Rows that are served meanwhile.
    Usual,
    /// Somebody waits, but may do so for the least interval between commits.
    Paced,
    Now,
}

pub(super) struct Schedule {
    interval: Duration,
    min_interval: Duration,
    idle_interval: Duration,
    /// That of the next commit, and since when its changes have waited. An idle one's time does not carry over.
    next: Option<(Urgency, Instant)>,
    last_started_at: Option<Instant>,
    /// Since when the changes of the commit in flight have waited.
    in_flight_since: Option<Instant>,
}

impl Schedule {
    pub fn new(options: &JournalOptions, is_remote: bool) -> Self {
        let interval = options.commit_interval;
        Self {
            interval,
            min_interval: if is_remote { options.commit_min_interval.min(interval) } else { Duration::ZERO },
            idle_interval: if is_remote { IDLE_INTERVAL.max(interval) } else { interval },
            next: None,
            last_started_at: None,
            in_flight_since: None,
        }
    }

    /// Notes a change. Returns whether the next commit may now be due sooner.
    pub fn add(&mut self, urgency: Urgency, now: Instant) -> bool {
        self.next = Some(match self.next {
            Some((known, _)) if known >= urgency => return false,
            None | Some((Urgency::Idle, _)) => (urgency, now),
            Some((_, since)) => (urgency, since),
        });
        true
    }

    /// Brings the next commit forward, if there is anything for it.
    pub fn hurry(&mut self, urgency: Urgency, now: Instant) -> bool {
        self.next.is_some() && self.add(urgency, now)
    }

    /// `None` if there is nothing to commit.
    pub fn due_in(&self, now: Instant) -> Option<Duration> {
        let rest = |of: Duration, since| of.saturating_sub(now.saturating_duration_since(since));
        Some(match self.next? {
            (Urgency::Idle, since) => rest(self.idle_interval, since),
            (Urgency::Usual, since) => rest(self.interval, since),
            (Urgency::Paced, _) => self.last_started_at.map_or(Duration::ZERO, |last| rest(self.min_interval, last)),
            (Urgency::Now, _) => Duration::ZERO,
        })
    }

    pub fn start(&mut self, now: Instant) {
        self.in_flight_since = self.waiting_since().or(Some(now));
        self.last_started_at = Some(now);
        self.next = None;
    }

    pub fn finish(&mut self) {
        self.in_flight_since = None;
    }

    /// How long the oldest uncommitted change has waited, apart from a wait that is meant to be long.
    pub fn age(&self, now: Instant) -> Duration {
        let oldest = self.in_flight_since.or(self.waiting_since());
        oldest.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    fn waiting_since(&self) -> Option<Instant> {
        let is_put_off = |urgency| urgency == Urgency::Idle && self.idle_interval > self.interval;
        self.next.filter(|&(urgency, _)| !is_put_off(urgency)).map(|(_, since)| since)
    }
}
