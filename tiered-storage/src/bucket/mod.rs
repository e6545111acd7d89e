//! A bucket: the only durable state, and what its journals share.

mod folder;
mod location;
mod store;
mod versions;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use parking_lot::Mutex;

use self::folder::Tenancy;
pub(crate) use self::location::Location;
pub(crate) use self::store::{Created, Store};
use crate::cold::Cold;
use crate::layout::{envelope, paths};
use crate::workers::{Workers, blocking};
use crate::{BucketOptions, Error, Follower, JournalOptions, Result, Writer};

/// A store may answer a refused create with a dropped connection, so the probe asks a few times.
const PROBE_ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Bucket {
    pub(crate) inner: Arc<Inner>,
}

pub(crate) struct Inner {
    pub store: Store,
    pub cold: Arc<Cold>,
    /// One thread for all journals, so that maintenance never takes more than one core.
    pub maintainer: Workers,
    /// Held by the journal that is rewriting history, so that the memory for that is spent once.
    pub rewriting: tokio::sync::Mutex<()>,
    /// `None` on a local folder that is not shared, whose lock is the lease.
    pub lease: Option<Duration>,
    /// The journals that have a writer in this process.
    pub writing: Mutex<HashSet<String>>,
    _lock: Option<folder::Lock>,
}

impl Bucket {
    /// Opens a local folder (creating and locking it) or an `s3://`, `gs://` or `az://` URL.
    pub async fn open(url_or_folder: &str, options: BucketOptions) -> Result<Self> {
        Self::open_as(url_or_folder, Tenancy::Sole, options).await
    }

    /// The same for a node of a cluster. A local folder is then shared with the other nodes, and needs a lease too.
    pub async fn open_shared(url_or_folder: &str, options: BucketOptions) -> Result<Self> {
        Self::open_as(url_or_folder, Tenancy::Shared, options).await
    }

    async fn open_as(url_or_folder: &str, tenancy: Tenancy, options: BucketOptions) -> Result<Self> {
        let location = Location::parse(url_or_folder)?;
        let lock = match &location {
            Location::Folder(path) => {
                let path = path.clone();
                Some(blocking(move || folder::Lock::take(&path, tenancy)).await?)
            }
            Location::Remote(_) => None,
        };
        Self::on(location.connect(&options)?, lock.is_none() || tenancy == Tenancy::Shared, lock, &options).await
    }

    pub(crate) async fn on(
        store: Store,
        needs_lease: bool,
        lock: Option<folder::Lock>,
        options: &BucketOptions,
    ) -> Result<Self> {
        probe(&store).await?;
        let inner = Inner {
            cold: Cold::start(store.clone(), options, needs_lease && lock.is_none()).await?,
            maintainer: Workers::start("history-writer", 1)?,
            rewriting: tokio::sync::Mutex::default(),
            store,
            lease: needs_lease.then_some(options.lease),
            writing: Mutex::default(),
            _lock: lock,
        };
        Ok(Self { inner: Arc::new(inner) })
    }

    /// The names of the journals in the bucket, in order.
    pub async fn journals(&self) -> Result<Vec<String>> {
        journals(&self.inner.store).await
    }

    /// Recovers a journal, or creates it, and seals it against earlier writers.
    ///
    /// After an unclean stop on a remote store this waits out the earlier lease, so open journals concurrently.
    pub async fn open_journal(&self, name: &str, options: JournalOptions) -> Result<Writer> {
        Writer::open(self.clone(), name, options).await
    }

    /// Reads a journal that another node may lead. It writes nothing, and the journal need not exist yet.
    pub async fn follow_journal(&self, name: &str, options: JournalOptions) -> Result<Follower> {
        Follower::open(self.clone(), name, &options).await
    }
}

pub(crate) async fn journals(store: &Store) -> Result<Vec<String>> {
    let mut names: Vec<_> =
        store.folders(&Path::from(paths::JOURNALS)).await?.iter().filter_map(paths::journal_name).collect();
    names.sort();
    Ok(names)
}

/// Proves that the store refuses to create an object that exists. All fencing rests on that.
async fn probe(store: &Store) -> Result<()> {
    let path = Path::from(paths::MARKER);
    let marker = match store.get(&path).await {
        Ok(existing) => envelope::decode::<String>(&path, &existing).map(|_| existing)?,
        Err(Error::Missing { .. }) => {
            let marker = envelope::encode(&"logweir")?;
            store.create(&path, marker.clone().into()).await?;
            marker
        }
        Err(error) => return Err(error),
    };
    let mut attempts = 1;
    loop {
        match store.create(&path, marker.clone().into()).await {
            Ok(Created::Exists) => return Ok(()),
            Ok(Created::New) => return Err(Error::NoCreateIfAbsent { bucket: store.name().to_owned() }),
            Err(error) if error.is_retriable() && attempts < PROBE_ATTEMPTS => attempts += 1,
            Err(error) => return Err(error),
        }
    }
}
