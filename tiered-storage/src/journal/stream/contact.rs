//! A follower's questions to its leader, and what the last answer vouches for.
//!
//! An answer counts from when its question was sent, so one that waited in a socket while the process was frozen
//! vouches for nothing. One question is in flight at a time, and all who ask meanwhile share the next.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use super::ANSWER_LIFETIME;
use crate::Unavailable;

/// How often a question is sent though nobody asks: while the leader states ends, and until it does.
const ASK_INTERVAL: Duration = Duration::from_millis(500);
const ASK_AGAIN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(in crate::journal) struct Contact(watch::Sender<State>);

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

impl Contact {
    /// Runs `read` if the leader has lately stated its ends. Contact is not lost meanwhile.
    pub fn stating<T>(&self, read: impl FnOnce() -> T) -> Result<T, Unavailable> {
        let state = self.0.borrow();
        let answer = state.last.as_ref().filter(|answer| Instant::now() < answer.until);
        answer.map_or(Err(Unavailable::NoLeader), |answer| answer.ends).map(|()| read())
    }

    /// Waits for the answer to a question that is sent after the call.
    pub async fn ask(&self) -> Result<(), Unavailable> {
        let mut question = 0;
        self.0.send_modify(|state| (question, state.wanted) = (state.sent + 1, state.sent + 1));
        let mut states = self.0.subscribe();
        let answered = states.wait_for(|state| state.last.as_ref().is_none_or(|last| last.question >= question));
        let state = timeout(ANSWER_LIFETIME, answered).await.ok().and_then(Result::ok);
        state.and_then(|state| Some(state.last.as_ref()?.ends)).unwrap_or(Err(Unavailable::NoLeader))
    }

    /// Waits until a question is due, and counts it as sent.
    pub(super) async fn next_question(&self) -> u64 {
        // The sender is `self`, so these waits cannot fail.
        let mut states = self.0.subscribe();
        let _ = states.wait_for(|state| state.sent_at.is_none()).await;
        let rest = if self.stating(|| ()).is_ok() { ASK_INTERVAL } else { ASK_AGAIN };
        let _ = timeout(rest, states.wait_for(|state| state.last.is_none() || state.wanted > state.sent)).await;
        self.0.send_modify(|state| (state.sent, state.sent_at) = (state.sent + 1, Some(Instant::now())));
        self.0.borrow().sent
    }

    pub(super) fn answer(&self, question: u64, ends: Result<(), Unavailable>) {
        self.0.send_modify(|state| {
            let is_awaited = question == state.sent;
            if let Some(sent_at) = state.sent_at.take_if(|_| is_awaited) {
                state.last = Some(Answer { question, ends, until: sent_at + ANSWER_LIFETIME });
            }
        });
    }

    pub fn lose(&self) {
        self.0.send_modify(|state| (state.sent_at, state.last) = (None, None));
    }
}
