//! A look into a bucket that neither locks it nor writes to it, and so is safe beside a running gateway.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::{Bucket, journals};
use crate::index::recovery::recover;
use crate::layout::paths::{JournalPaths, MARKER, Series};
use crate::store::{Identity, Location, Store, Versions};
use crate::{BucketOptions, Error, Result};

pub struct Inspector {
    store: Store,
    location: String,
}

/// Who made a journal's last commit.
#[derive(Debug, Clone, Copy)]
pub struct LastWriter {
    pub is_clustered: bool,
    /// False if it is still running, or has crashed.
    pub has_closed: bool,
}

impl Bucket {
    /// `None` for a local folder that does not exist.
    pub fn inspect(url_or_folder: &str, options: &BucketOptions) -> Result<Option<Inspector>> {
        match Location::parse(url_or_folder)? {
            Location::Folder(path) if !path.is_dir() => Ok(None),
            location => Ok(Some(Inspector { store: location.connect(options)?, location: location.canonical()? })),
        }
    }
}

impl Inspector {
    /// Where the bucket is, in one spelling. It tells a bucket from its copy.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Whether a lock shows if another process has it open.
    pub fn is_folder(&self) -> bool {
        !self.location.contains("://")
    }

    /// Whether no process has opened it yet.
    pub async fn is_new(&self) -> Result<bool> {
        // Not a HEAD request, whose refusal does not say why.
        match self.store.get(&MARKER.into()).await {
            Err(Error::Missing { .. }) => Ok(true),
            found => found.map(|_| false),
        }
    }

    /// As [`Bucket::id`], or `None` if the bucket has none yet.
    pub async fn id(&self) -> Result<Option<Uuid>> {
        Ok(Identity::find(&self.store).await?.map(|identity| identity.id))
    }

    /// The names of the journals in the bucket, in order.
    pub async fn journals(&self) -> Result<Vec<String>> {
        journals(&self.store).await
    }

    /// A journal's checkpoint keys as of its last commit. A journal that does not exist has none.
    pub async fn journal_state(&self, journal: &str) -> Result<BTreeMap<String, Bytes>> {
        Ok(recover(&self.store, &JournalPaths::new(journal)?).await?.0.state)
    }

    pub async fn last_writer(&self, journal: &str) -> Result<Option<LastWriter>> {
        let (index, _) = recover(&self.store, &JournalPaths::new(journal)?).await?;
        let writer = LastWriter { is_clustered: index.writer.node.is_some(), has_closed: index.writer.clean };
        Ok((index.number > 0).then_some(writer))
    }

    pub fn versions(&self, series: Series) -> Versions {
        Versions::new(&self.store, series)
    }
}
