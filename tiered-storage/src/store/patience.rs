//! Rides out a store's passing faults: a request that is never answered, and answers that say "not now".

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{Either, select};
use futures::stream::FuturesUnordered;

use super::Store;
use crate::backoff::Backoff;
use crate::{Error, Result};

/// A request of up to this size is sent again while it has no answer.
const SMALL_BYTES: u64 = 1 << 20;
/// Each further wait is twice as long.
const REPEAT_AFTER: Duration = Duration::from_millis(1500);
const BUSY_FIRST_WAIT: Duration = Duration::from_millis(100);
const BUSY_WAIT_MAX: Duration = Duration::from_secs(2);
/// S3's code for two conditional writes of one name at once. Neither may have made the object.
pub(super) const WRITE_CONFLICT: &str = "ConditionalRequestConflict";
/// `object_store` gives an answer's status only as text.
const BUSY_SIGNS: [&str; 6] = [
    "status code: 429",
    "status code: 500",
    "status code: 502",
    "status code: 503",
    "status code: 504",
    WRITE_CONFLICT,
];

/// While it is set, requests wait for as long as the store is busy. It is for a start, which has no caller that tries again.
#[derive(Clone, Debug, Default)]
pub struct Patience(Arc<AtomicBool>);

impl Patience {
    pub fn set(&self, waits: bool) {
        self.0.store(waits, Ordering::Relaxed);
    }

    fn waits_for(&self, error: &Error) -> bool {
        let is_busy = |cause: &str| BUSY_SIGNS.iter().any(|sign| cause.contains(sign));
        self.0.load(Ordering::Relaxed) && matches!(error, Error::Store { cause, .. } if is_busy(cause))
    }
}

impl Store {
    /// Makes a request that moves `bytes`, and that does no harm if it is made twice.
    pub(super) async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        bytes: u64,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let request = || {
            self.requests.add_one();
            request()
        };
        let mut backoff = None;
        loop {
            let outcome = match bytes <= SMALL_BYTES && !self.is_locked_folder() {
                true => self.first_answer(request).await,
                false => request().await,
            };
            let Some(error) = outcome.as_ref().err().filter(|error| self.patience.waits_for(error)) else {
                return outcome;
            };
            let backoff = backoff.get_or_insert_with(|| {
                tracing::warn!("the store is busy, so the start waits: {error}");
                Backoff::new(BUSY_FIRST_WAIT, BUSY_WAIT_MAX)
            });
            let wait = backoff.next_wait();
            drop(outcome);
            self.platform.sleep(wait).await;
        }
    }

    /// The earlier requests stay under way, so a store that is slow for all of them is no worse off.
    async fn first_answer<F: Future>(&self, request: impl Fn() -> F) -> F::Output {
        let mut under_way = FuturesUnordered::new();
        let mut wait = REPEAT_AFTER;
        loop {
            under_way.push(request());
            if let Either::Left((Some(answer), _)) = select(under_way.next(), pin!(self.platform.sleep(wait))).await {
                return answer;
            }
            wait = wait.saturating_mul(2);
        }
    }
}
