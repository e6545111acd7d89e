//! A journal on a node of a cluster: it follows the leader, and may for a time be led from here.
//!
//! While no leader vouches for it over a stream, it reads the bucket, and so learns of commits and of the next leader.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use ids::Epoch;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use super::replica::Replica;
use super::{Journal, Lease, Shared, Writer, stream};
use crate::index::recovery;
use crate::{Bucket, Error, JournalOptions, Result, Unavailable};

/// How often the bucket is read when the leader has just been lost, and after `LOST_LONG`.
const POLL_SOON: Duration = Duration::from_millis(100);
const POLL_LATER: Duration = Duration::from_secs(1);
const LOST_LONG: Duration = Duration::from_secs(15);

/// It stops reading the bucket when the last clone is dropped.
#[derive(Clone)]
pub struct Follower {
    shared: Arc<Shared>,
    _polling: Arc<AbortOnDropHandle<()>>,
}

impl Follower {
    pub(crate) async fn open(bucket: Bucket, name: &str, options: &JournalOptions) -> Result<Self> {
        let shared = Shared::load(bucket, name, options).await?;
        let polling = tokio::spawn(poll(Arc::clone(&shared)));
        Ok(Self { shared, _polling: Arc::new(AbortOnDropHandle::new(polling)) })
    }

    pub fn journal(&self) -> Journal {
        Journal { shared: Arc::clone(&self.shared) }
    }

    /// Applies the commits that the bucket has now.
    pub async fn refresh(&self) -> Result<()> {
        self.shared.refresh().await
    }

    /// Seals the journal and becomes its writer. When that is closed or dropped, the journal follows again.
    pub async fn lead(&self, options: JournalOptions, lease: Lease) -> Result<Writer> {
        self.refresh().await?;
        Writer::take_over(Arc::clone(&self.shared), options, Some(lease)).await
    }

    /// As [`Bucket::open_journal`], for a node that is in no cluster and has read the journal already.
    pub async fn lead_alone(&self, options: JournalOptions) -> Result<Writer> {
        self.refresh().await?;
        Writer::take_over(Arc::clone(&self.shared), options, None).await
    }

    /// Takes commits and rows from [`Journal::stream_to`] at the other end, until the stream or its leader's epoch ends.
    /// There may be one call at a time.
    pub async fn follow(&self, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
        stream::receive(&self.shared, stream).await
    }

    /// Waits until the leader's epoch is past `epoch`.
    pub async fn succeeded(&self, epoch: Epoch) {
        // The sender is a field of `self`, so this cannot fail.
        let _ = self.shared.leader.subscribe().wait_for(|leader| leader.epoch > epoch).await;
    }
}

async fn poll(shared: Arc<Shared>) {
    let platform = shared.platform();
    let mut led_at = platform.now();
    loop {
        platform.sleep(if platform.since(led_at) < LOST_LONG { POLL_SOON } else { POLL_LATER }).await;
        // A leader without its lease may have a successor that it does not know of.
        if shared.term().is_some()
            || matches!(shared.if_ends_are_known(|| ()), Ok(()) | Err(Unavailable::BeforeHorizon))
        {
            led_at = platform.now();
            shared.replica.lock().stalled = None;
            continue;
        }
        let stalled = shared.refresh().await.err();
        let before = std::mem::replace(&mut shared.replica.lock().stalled, stalled.clone());
        if let (None, Some(error)) = (before, stalled) {
            tracing::warn!(journal = shared.paths.name, "cannot follow the journal, and will retry: {error}");
        }
    }
}

impl Shared {
    /// Brings the replica up to the bucket's last commit. A writer is there already.
    pub(super) async fn refresh(&self) -> Result<()> {
        if self.term().is_some() {
            return Ok(());
        }
        let _turn = self.refreshing.lock().await;
        let is_damaged = self.replica.lock().is_damaged;
        if !is_damaged && self.read_commits().await? {
            return Ok(());
        }
        let (index, _) = recovery::recover(&self.bucket.inner.store, &self.paths).await?;
        self.replicate(|replica| {
            let is_newer = replica.is_damaged || index.number > self.index.read().number;
            if is_newer { replica.replace(self, index) } else { Ok(()) }
        })
    }

    /// Returns `false` if the next commits were collected, so that only a snapshot leads on.
    async fn read_commits(&self) -> Result<bool> {
        let (store, after) = (&self.bucket.inner.store, self.index.read().number);
        let mut commits = pin!(recovery::commits_after(store, &self.paths, after).await?);
        while let Some(read) = commits.next().await {
            let (commit, envelope_bytes) = match read {
                Err(Error::Missing { .. }) => return Ok(false),
                read => read?,
            };
            // A process that stalled while taking over may have put a void seal in the place of a collected commit.
            let is_seal = commit.writer.epoch != self.leader.borrow().epoch;
            if is_seal && recovery::newest_snapshot(store, &self.paths).await?.number >= commit.number {
                return Ok(false);
            }
            self.replicate(|replica| replica.commit(self, commit, envelope_bytes))?;
        }
        Ok(true)
    }

    /// Changes the replica, unless this process has become the writer.
    pub(super) fn replicate(&self, change: impl FnOnce(&mut Replica) -> Result<()>) -> Result<()> {
        let mut replica = self.replica.lock();
        let outcome = if self.term().is_some() { Ok(()) } else { change(&mut replica) };
        drop(replica);
        self.bucket.inner.tail_budget.enforce();
        outcome
    }
}
