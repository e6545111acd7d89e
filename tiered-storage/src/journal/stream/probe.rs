//! A follower's questions to its leader, and what the last answer vouches for.
//!
//! An answer counts from when its question was sent, so one that waited in a socket while the process was frozen
//! vouches for nothing. One question is in flight at a time, and all who ask meanwhile share the next.

use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::sync::Notify;

use super::ANSWER_LIFETIME;
use crate::{Platform, Unavailable};

/// How often a question is sent though nobody asks: while the leader states ends, and until it does.
const ASK_INTERVAL: Duration = Duration::from_millis(500);
const ASK_AGAIN: Duration = Duration::from_millis(50);

pub(in crate::journal) struct LeaderProbe {
    platform: Platform,
    state: RwLock<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    wanted: u64,
    sent: u64,
    /// While question `sent` is in flight.
    sent_at: Option<Instant>,
    last: Option<Answer>,
}

struct Answer {
    question: u64,
    ends: Result<(), Unavailable>,
    until: Instant,
}

impl LeaderProbe {
    pub fn new(platform: Platform) -> Self {
        Self { platform, state: RwLock::default(), changed: Notify::new() }
    }

    /// Runs `read` if the leader has lately stated its ends. Its answer is not forgotten meanwhile.
    pub fn if_ends_are_known<T>(&self, read: impl FnOnce() -> T) -> Result<T, Unavailable> {
        let state = self.state.read();
        let answer = state.last.as_ref().filter(|answer| self.platform.now() < answer.until);
        answer.map_or(Err(Unavailable::NoLeader), |answer| answer.ends).map(|()| read())
    }

    /// Waits for the answer to a question that is sent after the call.
    pub async fn ask(&self) -> Result<(), Unavailable> {
        let question = self.change(|state| {
            state.wanted = state.sent + 1;
            state.wanted
        });
        let answered = self.wait_for(|state| match &state.last {
            None => Some(Err(Unavailable::NoLeader)),
            Some(last) => (last.question >= question).then_some(last.ends),
        });
        self.platform.timeout(ANSWER_LIFETIME, answered).await.unwrap_or(Err(Unavailable::NoLeader))
    }

    /// Waits until a question is due, and counts it as sent.
    pub(super) async fn next_question(&self) -> u64 {
        self.wait_for(|state| state.sent_at.is_none().then_some(())).await;
        let rest = if self.if_ends_are_known(|| ()).is_ok() { ASK_INTERVAL } else { ASK_AGAIN };
        let wanted = self.wait_for(|state| (state.last.is_none() || state.wanted > state.sent).then_some(()));
        self.platform.timeout(rest, wanted).await;
        self.change(|state| {
            state.sent += 1;
            state.sent_at = Some(self.platform.now());
            state.sent
        })
    }

    pub(super) fn answer(&self, question: u64, ends: Result<(), Unavailable>) {
        self.change(|state| {
            let is_awaited = question == state.sent;
            if let Some(sent_at) = state.sent_at.take_if(|_| is_awaited) {
                state.last = Some(Answer { question, ends, until: sent_at + ANSWER_LIFETIME });
            }
        });
    }

    /// Forgets the last answer, and the question in flight.
    pub fn reset(&self) {
        self.change(|state| {
            state.sent_at = None;
            state.last = None;
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.write());
        self.changed.notify_waiters();
        outcome
    }

    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&self.state.read()) {
                return found;
            }
            changed.await;
        }
    }
}
