//! A journal: one writer, many partitions, and the rules that make an offset name one change for good.
//!
//! Rows are served before they are durable, because a successor that reads the database's log from the last commit
//! gives them the same offsets. These rules cover every way in which it might not:
//!
//! | Rule | Promise | Kept in |
//! |---|---|---|
//! | Barrier | Nothing at or after a decision is served until it is committed | `tail` |
//! | Reserve | A partition serves a bounded number of offsets past its last commit | `slot` |
//! | Lease | A row is served only if no successor could have started when it was read | `tail`, `committer` |
//! | Seal | A new writer first takes the number that the old one would write next | `seal` |
//! | Horizon | After an unclean stop, no rows are decided until the replay is over | `writer` |
//! | Same server | A replay counts only under the last commit's fingerprint | `writer` |
//! | Jump | Otherwise every partition skips the reserve | `writer` |
//! | Clean | A stop is clean only past the horizon, with everything committed | `writer` |

mod alter;
mod committer;
mod encode;
mod partition;
mod seal;
mod slot;
mod tail;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::path::Path;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use uuid::Uuid;

pub use self::alter::Alteration;
pub use self::partition::{Found, Partition, Read};
use self::slot::Slot;
use self::tail::Tail;
pub use self::writer::{Append, NewTopic, Replay, Writer};
use crate::fail_point::fail_point;
use crate::index::{Edit, Index, PartitionId};
use crate::layout::paths::JournalPaths;
use crate::{Bucket, Error, JournalOptions, Result, Retention, Unavailable};

/// What the writer, its background tasks and the readers share. Locks are taken in the order of the fields.
pub(crate) struct Shared {
    pub bucket: Bucket,
    pub paths: JournalPaths,
    pub options: JournalOptions,
    pub epoch: i32,
    pub index: RwLock<Index>,
    tail: Mutex<Tail>,
    /// Only committed topics: a new one is a decision.
    topics: RwLock<BTreeMap<Arc<str>, Arc<TopicSlots>>>,
    /// Wakes the committer when a commit becomes due, or due sooner.
    commit_due: Notify,
    /// Signalled after every commit, and when the writer stops.
    progress: watch::Sender<()>,
}

struct TopicSlots {
    name: Arc<str>,
    id: Uuid,
    attributes: String,
    slots: Vec<Arc<Slot>>,
}

impl Shared {
    /// Commits all that is pending now, at once.
    pub fn committed(self: &Arc<Self>) -> impl Future<Output = Result<()>> + Send + use<> {
        let ticket = self.tail.lock().hurry();
        self.commit_due.notify_one();
        let shared = Arc::clone(self);
        async move {
            let mut progress = shared.progress.subscribe();
            while !shared.tail.lock().is_committed(ticket)? {
                progress.changed().await.map_err(|_| shared.closed())?;
            }
            Ok(())
        }
    }

    /// Commits changes to history.
    pub async fn edit(self: &Arc<Self>, edits: Vec<(PartitionId, Edit)>) -> Result<()> {
        self.change(false, |tail| tail.pending.edits.extend(edits));
        self.committed().await
    }

    /// Deletes objects that a committed index has dropped. A test can end the process when only the first is gone.
    pub async fn delete(&self, mut paths: Vec<Path>, step: &str) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let rest = paths.split_off(1);
        self.bucket.inner.store.delete(paths).await?;
        fail_point(&format!("{step}.deleting"));
        self.bucket.inner.store.delete(rest).await
    }

    pub fn is_running(&self) -> bool {
        self.tail.lock().running().is_ok()
    }

    /// Makes one atomic change to the tail.
    fn change(&self, decision: bool, change: impl FnOnce(&mut Tail)) {
        let mut tail = self.tail.lock();
        let due_sooner = tail.change(decision, Instant::now(), change);
        let evicted = tail.evict();
        drop(tail);
        drop(evicted);
        if due_sooner {
            self.commit_due.notify_one();
        }
    }

    /// Asks for a commit at once and waits for the next one to finish, unless the tail is `ready` or stopped.
    async fn next_commit(&self, ready: impl Fn(&Tail) -> bool) {
        let mut progress = self.progress.subscribe();
        {
            let mut tail = self.tail.lock();
            if ready(&tail) || tail.running().is_err() {
                return;
            }
            tail.hurry();
        }
        self.commit_due.notify_one();
        // The sender is a field of `self`, so this cannot fail.
        let _ = progress.changed().await;
    }

    /// Notes how reading a partition's history ended or, with `None`, maintaining the journal's.
    pub fn note_history(&self, partition: Option<PartitionId>, error: Option<&Error>) {
        let errors = &mut self.tail.lock().history_errors;
        match error {
            Some(error) if errors.insert(partition, error.clone()).is_none() => {
                tracing::warn!(journal = self.paths.name, "{error}");
            }
            Some(_) => {}
            None => drop(errors.remove(&partition)),
        }
    }

    /// Nothing more is appended, released or committed. The first reason stays.
    fn stop(&self, reason: Error) {
        self.tail.lock().stop(reason);
        self.progress.send_replace(());
    }

    fn closed(&self) -> Error {
        Error::Closed { journal: self.paths.name.clone() }
    }
}

/// The read side of a journal. It outlives the writer, and then serves what was released, without stating an end.
#[derive(Clone)]
pub struct Journal {
    shared: Arc<Shared>,
}

#[derive(Debug, Clone)]
pub struct Status {
    /// Whether the horizon is passed, and that is committed.
    pub settled: bool,
    /// Why no end offset can be stated now.
    pub unavailable: Option<Unavailable>,
    pub epoch: i32,
    /// Jumps in the journal's whole life.
    pub jumps: u64,
    /// Commits in the journal's whole life.
    pub commits: u64,
    /// How long the oldest uncommitted append has waited. Zero when everything is committed.
    pub commit_age: Duration,
    pub tail_bytes: u64,
    /// Whether appends wait for a commit.
    pub tail_full: bool,
    /// Why commits or the lease do not advance. The writer keeps trying.
    pub stalled: Option<Error>,
    /// Why the writer has stopped for good: [`Error::Fenced`], [`Error::Closed`] or a fault.
    pub stopped: Option<Error>,
    /// The last failure to read or maintain history, until the same work succeeds.
    pub history_error: Option<Error>,
}

impl Journal {
    /// The committed topics, in the order of their names.
    pub fn topics(&self) -> Vec<Topic> {
        self.shared.topics.read().values().map(|slots| self.handle(slots)).collect()
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.shared.topics.read().get(name).map(|slots| self.handle(slots))
    }

    /// A checkpoint key as of the last commit.
    pub fn committed_state(&self, key: &str) -> Option<bytes::Bytes> {
        self.shared.index.read().state.get(key).cloned()
    }

    pub fn status(&self) -> Status {
        let commits = self.shared.index.read().number;
        self.shared.tail.lock().status(commits)
    }

    /// As [`Writer::retention_changed`].
    pub fn retention_changed(&self) {
        self.shared.index.write().churn.alterations += 1;
    }

    /// As [`Writer::committed`].
    pub fn committed(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.shared.committed()
    }

    /// Waits until the writer stops for good, and says why.
    pub async fn stopped(&self) -> Error {
        let mut progress = self.shared.progress.subscribe();
        loop {
            if let Err(reason) = self.shared.tail.lock().running() {
                return reason;
            }
            if progress.changed().await.is_err() {
                return self.shared.closed();
            }
        }
    }

    fn handle(&self, slots: &Arc<TopicSlots>) -> Topic {
        Topic { shared: Arc::clone(&self.shared), slots: Arc::clone(slots) }
    }
}

#[derive(Clone)]
pub struct Topic {
    shared: Arc<Shared>,
    slots: Arc<TopicSlots>,
}

impl Topic {
    pub fn name(&self) -> &Arc<str> {
        &self.slots.name
    }

    pub fn id(&self) -> Uuid {
        self.slots.id
    }

    /// What [`NewTopic::attributes`] pinned.
    pub fn attributes(&self) -> &str {
        &self.slots.attributes
    }

    pub fn retention(&self) -> Retention {
        (self.shared.options.retention)(&self.slots.name)
    }

    pub fn partition_count(&self) -> u32 {
        self.slots.slots.len() as u32
    }

    pub fn partition(&self, number: u32) -> Option<Partition> {
        let slot = self.slots.slots.get(number as usize)?;
        Some(Partition::new(Arc::clone(&self.shared), Arc::clone(slot)))
    }
}
