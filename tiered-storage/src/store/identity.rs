//! What tells a bucket from every other. It is made once, and a copy of the bucket has the same.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Store, Versions};
use crate::Result;
use crate::layout::paths::Series;

/// Not `Debug`, so that the secret cannot be printed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: Uuid,
    pub secret: [u8; 32],
}

impl Identity {
    /// `None` if no process has opened the bucket, or only those of format 1.
    pub async fn find(store: &Store) -> Result<Option<Self>> {
        let identity = Versions::new(store, Series::Identity);
        // A deployment comes after the identity. If that is lost, a new one would silently change names and keys.
        match Versions::new(store, Series::Deployment).find::<IgnoredAny>(1).await? {
            Some(_) => identity.read(1).await.map(Some),
            None => identity.find(1).await,
        }
    }

    pub async fn find_or_create(store: &Store) -> Result<Self> {
        if let Some(stored) = Self::find(store).await? {
            return Ok(stored);
        }
        let versions = Versions::new(store, Series::Identity);
        let new = Self { id: store.platform.uuid(), secret: store.platform.random_bytes() };
        if versions.add(1, &new).await? { Ok(new) } else { versions.read(1).await }
    }
}
