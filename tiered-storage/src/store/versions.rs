//! Small records that change as a whole: numbered objects, each created only if absent and never deleted.
//!
//! So every process sees the same sequence, and of two that write the same number exactly one succeeds.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Created, Store};
use crate::layout::envelope;
use crate::layout::paths::{Numbered, Series};
use crate::{Error, Result};

/// The versions of one record. Numbers start at 1, and none is left out.
#[derive(Clone)]
pub struct Versions {
    store: Store,
    folder: Numbered,
}

impl Versions {
    pub(crate) fn new(store: &Store, series: Series) -> Self {
        Self { store: store.clone(), folder: Numbered::versions(series) }
    }

    /// The newest version, with its number, if that is above `known`.
    pub async fn newer<T: DeserializeOwned>(&self, known: u64) -> Result<Option<(u64, T)>> {
        // Asking for one object costs a tenth of a listing, and this is polled.
        if self.store.size(&self.folder.path(known.saturating_add(1))).await?.is_none() {
            return Ok(None);
        }
        let listed = self.store.list(&self.folder.folder, Some(&self.folder.path(known))).await?;
        let Some(number) = listed.iter().filter_map(|object| self.folder.number(&object.location)).max() else {
            return Ok(None);
        };
        Ok(Some((number, self.read(number).await?)))
    }

    /// A version that must exist.
    pub async fn read<T: DeserializeOwned>(&self, number: u64) -> Result<T> {
        let path = self.folder.path(number);
        envelope::decode(&path, &self.store.get(&path).await?)
    }

    pub async fn find<T: DeserializeOwned>(&self, number: u64) -> Result<Option<T>> {
        match self.read(number).await {
            Err(Error::Missing { .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Returns false if another version has the number. After an error, the version may exist all the same.
    pub async fn add(&self, number: u64, version: &impl Serialize) -> Result<bool> {
        if number > 1 {
            self.store.require(&self.folder.path(number - 1)).await?;
        }
        let (path, bytes) = (self.folder.path(number), envelope::encode(version)?);
        match self.store.create(&path, bytes.clone().into()).await {
            Ok(Created::New) => Ok(true),
            // The client may have repeated a request that had landed.
            Ok(Created::Exists) => match self.store.get(&path).await {
                // Some stores refuse a write for another that is still under way, and that may fail.
                Err(Error::Missing { .. }) => Err(Error::conflict(&path)),
                stored => Ok(stored? == bytes),
            },
            Err(error) if error.is_retriable() => {
                self.store.get(&path).await.map(|stored| stored == bytes).map_err(|_| error)
            }
            Err(error) => Err(error),
        }
    }
}
