//! What a journal's readers see. It outlives every writer, so their handles stay good when the leader changes.
//!
//! It has one source of changes at a time: the writer while there is a term, and the replica otherwise.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use object_store::path::Path;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use uuid::Uuid;

use super::replica::Replica;
use super::stream::LeaderProbe;
use super::term::Term;
use super::throttle::AppendThrottle;
use super::{Leader, LiveTopic, is_public};
use crate::bucket::budget::{Evict, Eviction};
use crate::fail_point::fail_point;
use crate::index::{Index, PartitionId, recovery};
use crate::layout::paths::JournalPaths;
use crate::{Bucket, Error, JournalOptions, Platform, Result, RetentionOf, Unavailable};

type TopicListener = Box<dyn Fn(&Arc<str>, Option<Uuid>) + Send>;

/// Locks are taken in the order of the fields.
pub(crate) struct Shared {
    pub bucket: Bucket,
    pub paths: JournalPaths,
    pub(super) has_transactions: bool,
    /// Held while the replica reads the bucket.
    pub(super) refreshing: tokio::sync::Mutex<()>,
    pub(super) replica: Mutex<Replica>,
    pub index: RwLock<Index>,
    /// This process's writer. On a single node it stays after it has stopped.
    pub(super) term: RwLock<Option<Arc<Term>>>,
    pub(super) probe: LeaderProbe,
    /// Only committed topics: a new one is a decision.
    pub(super) topics: RwLock<BTreeMap<Arc<str>, Arc<LiveTopic>>>,
    /// Called while `topics` is locked.
    topic_listener: Mutex<Option<TopicListener>>,
    pub(super) retention: RwLock<RetentionOf>,
    /// As of the index.
    pub(super) leader: watch::Sender<Leader>,
    pub(super) commits: watch::Sender<u64>,
    /// The last failure on history, by what failed: a partition's reads, or (`None`) maintenance.
    pub(super) history_errors: Mutex<BTreeMap<Option<PartitionId>, Error>>,
    pub(super) throttle: AppendThrottle,
}

impl super::Journal {
    pub fn bucket(&self) -> &Bucket {
        &self.shared.bucket
    }

    /// Tells `listener` the name and id of each topic, and from then on of each that is created or, with no id, deleted.
    /// It hears of a change before any reader sees it, under the journal's locks, so it must not call the journal.
    /// There is one listener at a time.
    pub fn on_topic_change(&self, listener: impl Fn(&Arc<str>, Option<Uuid>) + Send + 'static) {
        let listener = move |name: &Arc<str>, id| {
            if is_public(name) {
                listener(name, id);
            }
        };
        let topics = self.shared.topics.read();
        topics.iter().for_each(|(name, topic)| listener(name, Some(topic.id)));
        *self.shared.topic_listener.lock() = Some(Box::new(listener));
    }

    /// Its bucket's [`Bucket::secret`].
    pub fn secret(&self) -> &[u8; 32] {
        self.shared.bucket.secret()
    }
}

impl Shared {
    /// Reads the journal as of its last commit. One that does not exist is empty.
    pub(super) async fn load(bucket: Bucket, name: &str, options: &JournalOptions) -> Result<Arc<Self>> {
        let paths = JournalPaths::new(name)?;
        let (index, _) = recovery::recover(&bucket.inner.store, &paths).await?;
        let budget = Arc::clone(&bucket.inner.tail_budget);
        let probe = LeaderProbe::new(bucket.inner.store.platform.clone());
        let shared = Arc::new_cyclic(|shared: &Weak<Self>| Self {
            bucket,
            paths,
            has_transactions: options.has_transactions,
            refreshing: tokio::sync::Mutex::default(),
            replica: Mutex::new(Replica::new(budget.open_account(shared.clone(), options.tail_max_bytes))),
            index: RwLock::default(),
            term: RwLock::default(),
            probe,
            topics: RwLock::default(),
            topic_listener: Mutex::default(),
            retention: RwLock::new(Arc::clone(&options.retention)),
            leader: watch::Sender::default(),
            commits: watch::Sender::default(),
            history_errors: Mutex::default(),
            throttle: AppendThrottle::default(),
        });
        shared.replica.lock().replace(&shared, index)?;
        Ok(shared)
    }

    /// Shows readers a topic as it was committed, or with `None` its deletion.
    pub(super) fn set_topic(&self, name: Arc<str>, topic: Option<Arc<LiveTopic>>) {
        let mut topics = self.topics.write();
        let id = topic.as_ref().map(|topic| topic.id);
        let former = match topic {
            Some(topic) => topics.insert(Arc::clone(&name), topic),
            None => topics.remove(&name),
        };
        if former.map(|former| former.id) != id
            && let Some(listener) = &*self.topic_listener.lock()
        {
            listener(&name, id);
        }
    }

    /// The same for all topics at once.
    pub(super) fn set_topics(&self, new: BTreeMap<Arc<str>, Arc<LiveTopic>>) {
        let mut topics = self.topics.write();
        if let Some(listener) = &*self.topic_listener.lock() {
            topics.keys().filter(|name| !new.contains_key(*name)).for_each(|name| listener(name, None));
            let created = new.iter().filter(|(name, topic)| topics.get(*name).is_none_or(|old| old.id != topic.id));
            created.for_each(|(name, topic)| listener(name, Some(topic.id)));
        }
        *topics = new;
    }

    pub fn platform(&self) -> &Platform {
        &self.bucket.inner.store.platform
    }

    pub(super) fn term(&self) -> Option<Arc<Term>> {
        self.term.read().clone()
    }

    /// Reads served ends, if they are the true ends. They cannot be taken back while `read` runs.
    pub(super) fn if_ends_are_known<T>(&self, read: impl FnOnce() -> T) -> Result<T, Unavailable> {
        match &*self.term.read() {
            Some(term) => {
                let tail = term.tail.lock();
                tail.knows_ends(self.platform().now()).map(|()| read())
            }
            None => self.probe.if_ends_are_known(read),
        }
    }

    /// On success, all that any node had committed or served before the call is here too.
    pub(super) async fn confirm(&self) -> Result<(), Unavailable> {
        match self.term() {
            Some(term) => {
                self.if_ends_are_known(|| ())?;
                term.catch_up_with_bucket().await?;
            }
            None => self.probe.ask().await?,
        }
        self.if_ends_are_known(|| ())
    }

    /// For a writer that is out of touch with its coordinator: asks the bucket whether a successor has sealed. If
    /// none has, nobody had served beyond the ends that `read` then finds.
    pub(super) async fn if_no_successor<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let term = self.term().filter(|term| term.tail.lock().lacks_only_coordinator(self.platform().now()))?;
        let number = self.index.read().number;
        let is_free = self.bucket.inner.store.size(&self.paths.commits.path(number + 1)).await == Ok(None);
        let tail = term.tail.lock();
        // One of this writer's own later commits may have been collected meanwhile.
        (is_free && tail.running().is_ok() && tail.head().commits == number).then(read)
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

    /// Notes how reading a partition's history ended or, with `None`, maintaining the journal's.
    pub fn note_history(&self, partition: Option<PartitionId>, error: Option<&Error>) {
        let mut errors = self.history_errors.lock();
        match error {
            Some(error) if errors.insert(partition, error.clone()).is_none() => {
                tracing::warn!(journal = self.paths.name, "{error}");
            }
            Some(_) => {}
            None => drop(errors.remove(&partition)),
        }
    }
}

impl Evict for Shared {
    fn evict(&self, eviction: Eviction) {
        // While this is held, the partitions do not pass from a writer to the replica or back.
        let mut replica = self.replica.lock();
        let evicted = match self.term() {
            Some(term) => term.tail.lock().evict(eviction),
            None => replica.evict(eviction),
        };
        drop(replica);
        drop(evicted);
    }
}
