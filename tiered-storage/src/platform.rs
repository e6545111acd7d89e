//! All that could make two runs differ: the time, random numbers and other threads.
//!
//! The crate reaches them only through the [`Platform`] that its bucket is given, which `clippy.toml` enforces. So a
//! simulation that passes in its own, and its own store, repeats exactly from a seed. Three more habits keep that so:
//!
//! - Futures are raced with [`first`], since `tokio::select!` polls in a random order.
//! - Several tasks wait on a `Notify`, since a `watch` channel wakes them in a random order.
//! - A map whose order has any effect is a `BTreeMap`.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::{BoxFuture, Either, select};
use uuid::Uuid;

use crate::Result;
use crate::workers::{Executor, Workers, lower_priority};

pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Instant;
    /// The date, which may be wrong and may go back.
    fn unix_ms(&self) -> u64;
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
}

pub(crate) trait Random: Send + Sync {
    fn fill(&self, bytes: &mut [u8]);
}

/// The default is the machine's own.
#[derive(Clone)]
pub struct Platform {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) random: Arc<dyn Random>,
    /// If given, it runs every job that would otherwise go to a thread.
    pub(crate) executor: Option<Arc<dyn Executor>>,
}

impl Default for Platform {
    fn default() -> Self {
        Self { clock: Arc::new(Machine), random: Arc::new(Machine), executor: None }
    }
}

impl Platform {
    pub(crate) fn now(&self) -> Instant {
        self.clock.now()
    }

    pub(crate) fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }

    pub(crate) fn unix_ms(&self) -> u64 {
        self.clock.unix_ms()
    }

    pub(crate) async fn sleep(&self, duration: Duration) {
        self.clock.sleep(duration).await;
    }

    /// `None` if the time runs out first.
    pub(crate) async fn timeout<T>(&self, duration: Duration, future: impl Future<Output = T>) -> Option<T> {
        let expired = async {
            self.sleep(duration).await;
            None
        };
        first(async { Some(future.await) }, expired).await
    }

    /// Fit for keys.
    pub(crate) fn random_bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.random.fill(&mut bytes);
        bytes
    }

    pub(crate) fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random_bytes()).into_uuid()
    }

    /// Runs work that the tail waits for, off the async threads and at normal priority.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.executor.clone().map_or_else(Workers::of_runtime, Workers::on).run(job).await
    }

    /// Threads of low priority.
    pub(crate) fn history_workers(&self, name: &'static str, threads_max: usize) -> Workers {
        self.executor.clone().map_or_else(|| Workers::new(name, threads_max, lower_priority), Workers::on)
    }
}

/// The output of whichever future is ready first, and of `preferred` if both are.
pub(crate) async fn first<T>(preferred: impl Future<Output = T>, other: impl Future<Output = T>) -> T {
    match select(pin!(preferred), pin!(other)).await {
        Either::Left((output, _)) | Either::Right((output, _)) => output,
    }
}

struct Machine;

#[allow(clippy::disallowed_methods)]
impl Clock for Machine {
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn unix_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}

#[allow(clippy::disallowed_methods)]
impl Random for Machine {
    fn fill(&self, bytes: &mut [u8]) {
        rand::fill(bytes);
    }
}
