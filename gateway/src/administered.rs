//! Keeps what Kafka's admin clients have set in the bucket, and in force on every node.
//!
//! The current version is the highest-numbered one. Calls between nodes only make the others look sooner.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tiered_storage::{Bucket, Series, Versions};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wire::{Administered, Given, Users};

use crate::cluster::{Leaders, Rpc, RpcHandlers};

/// How often a node looks for a version that it was not told of.
const POLL: Duration = Duration::from_secs(5);
const LOOK_MAX: Duration = Duration::from_secs(3);

/// With its number.
pub type AdminVersion = (u64, Arc<Administered>);

/// Clones share everything.
#[derive(Clone)]
pub struct AdminVersions(Arc<Shared>);

struct Shared {
    stored: Versions,
    leaders: Leaders,
    users: Arc<Users>,
    current: watch::Sender<AdminVersion>,
    /// A write failed, and may have landed.
    is_unsure: AtomicBool,
}

/// Tells a node that there is a new version.
#[derive(Serialize, Deserialize)]
struct VersionStored;

impl Rpc for VersionStored {
    const METHOD: &str = "administered";
    type Response = ();
}

impl AdminVersions {
    pub async fn open(bucket: &Bucket, leaders: Leaders, users: Arc<Users>) -> tiered_storage::Result<Self> {
        let stored = bucket.versions(Series::Administered);
        let this = Self(Arc::new(Shared {
            stored,
            leaders,
            users,
            current: watch::Sender::default(),
            is_unsure: false.into(),
        }));
        this.refresh().await?;
        Ok(this)
    }

    pub fn add_handlers(&self, handlers: &mut RpcHandlers) {
        handlers.add(self.clone(), |this, VersionStored| async move { drop(timeout(LOOK_MAX, this.refresh()).await) });
    }

    pub fn changes(&self) -> watch::Receiver<AdminVersion> {
        self.0.current.subscribe()
    }

    /// What the produced topics that this node leads inherit.
    pub fn topic_defaults(&self) -> Given {
        self.0.current.borrow().1.topic_defaults(self.0.leaders.node_id())
    }

    pub async fn follow(self) {
        loop {
            sleep(POLL).await;
            if self.0.leaders.is_clustered() || self.0.is_unsure.load(Ordering::Relaxed) {
                let _ =
                    self.refresh().await.inspect_err(|error| tracing::debug!("cannot look for newer ACLs: {error}"));
            }
        }
    }

    pub async fn refresh(&self) -> tiered_storage::Result<AdminVersion> {
        let known = self.0.current.borrow().0;
        if let Some((number, version)) = self.0.stored.newer(known).await? {
            self.install(number, version);
        }
        Ok(self.0.current.borrow().clone())
    }

    fn install(&self, number: u64, version: Administered) {
        self.0.current.send_if_modified(|current| {
            let is_newer = number > current.0;
            if is_newer {
                version.install_in(&self.0.users);
                *current = (number, Arc::new(version));
                self.0.is_unsure.store(false, Ordering::Relaxed);
            }
            is_newer
        });
    }

    async fn store(self, number: u64, version: Administered) -> tiered_storage::Result<bool> {
        let added = self.0.stored.add(number, &version).await;
        if added.inspect_err(|_| self.0.is_unsure.store(true, Ordering::Relaxed))? {
            self.install(number, version);
            self.0.leaders.ask_others(&VersionStored).await;
            return Ok(true);
        }
        Ok(false)
    }
}

impl wire::AdminStore for AdminVersions {
    fn current(&self) -> Arc<Administered> {
        self.0.current.borrow().1.clone()
    }

    fn newest(&self) -> BoxFuture<'_, Result<AdminVersion, String>> {
        Box::pin(async { self.refresh().await.map_err(|error| error.to_string()) })
    }

    fn add(&self, number: u64, version: Administered) -> BoxFuture<'_, Result<bool, String>> {
        // In a task of its own, so that a client who leaves does not leave a stored version uninstalled.
        let storing = tokio::spawn(self.clone().store(number, version));
        Box::pin(async { storing.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string()) })
    }
}
