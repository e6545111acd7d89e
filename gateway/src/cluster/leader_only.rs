//! A journal's writer, shared by requests for as long as this node leads the journal.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

/// Requests take turns in the order in which they came. When the lead ends, however it does, they let go at once,
/// so that a request that waits for the store does not keep the writer alive.
pub struct LeaderOnly<T>(RwLock<Option<Arc<Held<T>>>>);

struct Held<T> {
    value: Mutex<Option<T>>,
    ended: CancellationToken,
}

struct Holding<'a, T>(&'a LeaderOnly<T>);

impl<T> Drop for Holding<'_, T> {
    fn drop(&mut self) {
        self.0.0.write().take().inspect(|held| held.ended.cancel());
    }
}

impl<T> Default for LeaderOnly<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> LeaderOnly<T> {
    /// Lends `value` to requests until `stop`, and returns it after those that have begun.
    pub async fn hold(&self, value: T, stop: CancellationToken) -> Option<T> {
        let held = Arc::new(Held { value: Mutex::new(Some(value)), ended: CancellationToken::new() });
        *self.0.write() = Some(held.clone());
        let _holding = Holding(self);
        stop.cancelled().await;
        held.value.lock().await.take()
    }

    pub fn is_held(&self) -> bool {
        self.0.read().is_some()
    }

    /// `None` if this node does not lead, or stops leading meanwhile.
    pub async fn with<R>(&self, work: impl AsyncFnOnce(&mut T) -> R) -> Option<R> {
        let held = self.0.read().clone()?;
        held.ended.run_until_cancelled(async { Some(work(held.value.lock().await.as_mut()?).await) }).await?
    }
}
