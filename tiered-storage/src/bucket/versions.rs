//! The versions of the configuration: numbered objects, each created only if absent and never deleted.
//!
//! So every process sees the same sequence, and of two that write the same number exactly one succeeds.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Bucket, Created};
use crate::Result;
use crate::layout::envelope;
use crate::layout::paths::Numbered;

impl Bucket {
    /// The newest version of the configuration, with its number, if that is above `known`. Numbers start at 1.
    pub async fn newer_configuration<T: DeserializeOwned>(&self, known: u64) -> Result<Option<(u64, T)>> {
        let (store, versions) = (&self.inner.store, Numbered::configurations());
        // Asking for one object costs a tenth of a listing, and this is polled.
        if store.size(&versions.path(known.saturating_add(1))).await?.is_none() {
            return Ok(None);
        }
        let listed = store.list(&versions.folder, Some(&versions.path(known))).await?;
        let Some(number) = listed.iter().filter_map(|object| versions.number(&object.location)).max() else {
            return Ok(None);
        };
        let path = versions.path(number);
        Ok(Some((number, envelope::decode(&path, &store.get(&path).await?)?)))
    }

    /// Returns false if another version has the number. After an error, the version may exist all the same.
    pub async fn add_configuration(&self, number: u64, version: &impl Serialize) -> Result<bool> {
        let (store, path) = (&self.inner.store, Numbered::configurations().path(number));
        let bytes = envelope::encode(version)?;
        match store.create(&path, bytes.clone().into()).await {
            Ok(Created::New) => Ok(true),
            // The client may have repeated a request that had landed.
            Ok(Created::Exists) => Ok(store.get(&path).await? == bytes),
            Err(error) => store.get(&path).await.map(|stored| stored == bytes).map_err(|_| error),
        }
    }
}
