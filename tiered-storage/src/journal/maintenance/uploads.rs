//! Puts of new files. Small ones overlap, or thousands of quiet tables would each wait for a round trip.

use std::sync::Arc;

use object_store::PutPayload;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::store::Store;
use crate::{Error, Result};

const CONCURRENT_PUTS: u32 = 16;
/// A larger file is awaited at once, so that only one is ever in memory.
const OVERLAPPED_MAX_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct Uploads {
    store: Store,
    places: Arc<Semaphore>,
    failure: Arc<Mutex<Option<Error>>>,
}

impl Uploads {
    pub fn new(store: Store) -> Self {
        Self { store, places: Arc::new(Semaphore::new(CONCURRENT_PUTS as usize)), failure: Arc::default() }
    }

    /// The file is known to be in the store only after [`Uploads::finish`].
    pub async fn put(&self, path: Path, payload: PutPayload) -> Result<()> {
        if payload.content_length() > OVERLAPPED_MAX_BYTES {
            return self.store.put(&path, payload).await;
        }
        let place = Arc::clone(&self.places).acquire_owned().await.map_err(Error::codec)?;
        let Self { store, failure, .. } = self.clone();
        tokio::spawn(async move {
            if let Err(error) = store.put(&path, payload).await {
                failure.lock().get_or_insert(error);
            }
            drop(place);
        });
        Ok(())
    }

    /// Waits for all puts since the last call, and fails if any did.
    pub async fn finish(&self) -> Result<()> {
        let _all = self.places.acquire_many(CONCURRENT_PUTS).await.map_err(Error::codec)?;
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}
