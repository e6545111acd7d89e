//! A bucket: the only durable state, and what its journals share.

pub(crate) mod budget;
mod inspect;
mod takeovers;
mod usage;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::budget::TailBudget;
pub use self::inspect::{Inspector, LastWriter};
use self::takeovers::Takeovers;
pub use self::usage::{Tiers, Usage};
use crate::cold::Cold;
use crate::layout::paths::Series;
use crate::layout::{envelope, paths};
use crate::store::{Created, Identity, Location, Lock, LockMode, Store, Versions};
use crate::workers::Workers;
use crate::{BucketOptions, Error, Platform, Result};

/// A store may answer a refused create with a dropped connection, so the probe asks a few times.
const PROBE_ATTEMPTS: usize = 5;
/// Each commit that is being encoded takes a few MiB of buffers, and more at once than there are cores gain nothing.
const ENCODING_COMMITS: std::ops::RangeInclusive<usize> = 3..=8;
const IDLE_MEMORY_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Bucket {
    pub(crate) inner: Arc<Inner>,
}

pub(crate) struct Inner {
    pub store: Store,
    pub cold: Arc<Cold>,
    pub tail_budget: Arc<TailBudget>,
    /// A permit for each large commit that may be encoded at once.
    pub encoding: Semaphore,
    /// One thread for all journals, so that maintenance never takes more than one core.
    pub maintainer: Workers,
    /// Held by the journal that is rewriting history, so that the memory for that is spent once.
    pub rewriting: tokio::sync::Mutex<()>,
    /// `None` on a local folder that is not shared, whose lock is the lease.
    pub lease: Option<Duration>,
    pub takeovers: Takeovers,
    /// Whether requests cost money.
    pub is_remote: bool,
    /// The journals that have a writer in this process.
    pub writing: Mutex<HashSet<String>>,
    identity: Identity,
    deployment: AtomicU64,
    _freeing: AbortOnDropHandle<()>,
}

impl Bucket {
    /// Opens a local folder (creating and locking it) or an `s3://`, `gs://` or `az://` URL.
    pub async fn open(url_or_folder: &str, options: BucketOptions) -> Result<Self> {
        Self::open_as(url_or_folder, LockMode::Exclusive, options).await
    }

    /// The same for a node of a cluster. A local folder is then shared with the other nodes, and needs a lease too.
    pub async fn open_shared(url_or_folder: &str, options: BucketOptions) -> Result<Self> {
        Self::open_as(url_or_folder, LockMode::Shared, options).await
    }

    async fn open_as(url_or_folder: &str, mode: LockMode, options: BucketOptions) -> Result<Self> {
        let location = Location::parse(url_or_folder)?;
        let lock = match &location {
            Location::Folder(path) => {
                let path = path.clone();
                let now = UNIX_EPOCH + Duration::from_millis(options.platform.unix_ms());
                Some(options.platform.blocking(move || Lock::take(&path, mode, now)).await?)
            }
            Location::Remote(_) => None,
        };
        let needs_lease = lock.is_none() || mode == LockMode::Shared;
        Self::on(location.connect(&options)?.under(lock), needs_lease, &options).await
    }

    pub(crate) async fn on(store: Store, needs_lease: bool, options: &BucketOptions) -> Result<Self> {
        probe(&store).await?;
        let identity = Identity::find_or_create(&store).await?;
        let is_remote = needs_lease && !store.is_locked_folder();
        let cold = Cold::start(store.clone(), options, is_remote).await?;
        let tail_budget = TailBudget::new(options.tail_budget_bytes);
        let freeing = keep_freeing_idle_memory(store.platform.clone(), Arc::clone(&tail_budget), Arc::downgrade(&cold));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let inner = Inner {
            identity,
            cold,
            tail_budget,
            encoding: Semaphore::new(cores.clamp(*ENCODING_COMMITS.start(), *ENCODING_COMMITS.end())),
            maintainer: store.platform.history_workers("history-writer", 1),
            rewriting: tokio::sync::Mutex::default(),
            takeovers: Takeovers::new(&store, needs_lease),
            is_remote,
            store,
            lease: needs_lease.then_some(options.lease),
            writing: Mutex::default(),
            deployment: AtomicU64::new(0),
            _freeing: AbortOnDropHandle::new(tokio::spawn(freeing)),
        };
        Ok(Self { inner: Arc::new(inner) })
    }

    /// Random, and the same for as long as the bucket exists. A copy of the bucket has it too.
    pub fn id(&self) -> Uuid {
        self.inner.identity.id
    }

    /// Random bytes that last as the id does, to derive keys from. They must never be served or logged.
    pub fn secret(&self) -> &[u8; 32] {
        &self.inner.identity.secret
    }

    pub fn versions(&self, series: Series) -> Versions {
        Versions::new(&self.inner.store, series)
    }

    /// Gives the version of [`Series::Deployment`] that this process belongs to. It then takes no journal from a later one.
    pub fn write_as(&self, deployment: u64) {
        self.inner.deployment.store(deployment, Ordering::Relaxed);
    }

    /// 0 until [`Self::write_as`].
    pub fn deployment(&self) -> u64 {
        self.inner.deployment.load(Ordering::Relaxed)
    }

    /// The names of the journals in the bucket, in order.
    pub async fn journals(&self) -> Result<Vec<String>> {
        journals(&self.inner.store).await
    }
}

/// It must not keep the store, and with it a folder's lock, once the bucket is dropped.
async fn keep_freeing_idle_memory(platform: Platform, tail_budget: Arc<TailBudget>, cold: Weak<Cold>) {
    loop {
        platform.sleep(IDLE_MEMORY_CHECK).await;
        tail_budget.expire(platform.now());
        if let Some(cold) = cold.upgrade() {
            cold.free_if_unused();
        }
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
