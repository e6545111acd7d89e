//! A journal: one writer, many partitions, and the rules that make an offset name one change for good.
//!
//! Rows are served before they are durable, because a successor that reads the database's log from the last commit
//! gives them the same offsets. These rules cover every way in which it might not:
//!
//! | Rule | Promise | Kept in |
//! |---|---|---|
//! | Barrier | Nothing at or after a decision is served until it is committed | `tail` |
//! | Ceiling | A partition serves only below the ceiling of its last commit | `tail::ceilings` |
//! | Lease | A row is served only if no successor could have started when it was read | `tail`, `committer` |
//! | Seal | A new writer first takes the number that the old one would write next | `seal` |
//! | Horizon | After an unclean stop, no rows are decided until the replay is over | `writer` |
//! | Same server | A replay counts only under the last commit's fingerprint | `writer` |
//! | Jump | Otherwise every partition skips to its ceiling | `writer` |
//! | Clean | A stop is clean only past the horizon, with everything committed | `writer` |
//!
//! In a cluster the other nodes are followers. They serve only what the leader has released (`stream`), and state an
//! end only while it does. The tails of all journals of a node share its memory (`bucket::budget`).

mod alter;
pub(crate) mod clock;
mod committer;
mod copier;
mod encode;
mod filter;
mod follower;
mod guard;
mod isolation;
mod live;
mod maintenance;
mod partition;
mod replica;
mod seal;
mod shared;
mod stream;
mod tail;
mod term;
mod throttle;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ids::{Epoch, NodeId};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use uuid::Uuid;

pub use self::alter::Alteration;
pub use self::copier::Copier;
pub use self::filter::Scanned;
pub use self::follower::Follower;
use self::live::LivePartition;
pub use self::partition::{Found, Partition, Read};
pub(crate) use self::shared::Shared;
pub use self::term::Lease;
pub(crate) use self::term::Term;
pub use self::throttle::without_throttle;
pub use self::writer::{Append, NewTopic, Replay, Writer};
use crate::index::{History, PartitionId, TopicEntry};
use crate::layout::paths;
use crate::{Bucket, Error, JournalOptions, Result, Retention, Tiers, Unavailable};

/// Starts the name of a topic that only its journal's writer sees. No Kafka topic has the character.
pub const INTERNAL_PREFIX: char = '~';

fn is_public(topic: &str) -> bool {
    !topic.starts_with(INTERNAL_PREFIX)
}

struct LiveTopic {
    name: Arc<str>,
    id: Uuid,
    attributes: String,
    partitions: Vec<Arc<LivePartition>>,
}

impl LiveTopic {
    /// A partition stays the same if it is among the `known`, since readers may hold it.
    fn new(
        entry: &TopicEntry,
        histories: &BTreeMap<PartitionId, History>,
        known: &BTreeMap<PartitionId, Arc<LivePartition>>,
    ) -> Result<Arc<Self>> {
        let mut partitions = Vec::with_capacity(entry.partitions.len());
        for (number, &(id, start)) in entry.partitions.iter().enumerate() {
            let empty = History { start, end: start, ..History::default() };
            let folder = paths::partition_folder(&entry.name, number)?;
            let new = || Arc::new(LivePartition::new(id, folder, histories.get(&id).unwrap_or(&empty)));
            partitions.push(known.get(&id).cloned().unwrap_or_else(new));
        }
        let name = entry.name.as_str().into();
        Ok(Arc::new(Self { name, id: entry.id, attributes: entry.attributes.clone(), partitions }))
    }
}

/// The read side of a journal. It outlives the writer: a [`Follower`]'s then follows the next, and any other serves
/// what was released, without stating an end.
#[derive(Clone)]
pub struct Journal {
    shared: Arc<Shared>,
}

/// The last writer to seal a journal, who may have stopped since. The seal names both, so an epoch has one leader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Leader {
    pub epoch: Epoch,
    /// `None` outside a cluster.
    pub node: Option<NodeId>,
}

#[derive(Debug, Clone)]
pub struct Status {
    /// Whether the horizon is passed, and that is committed.
    pub settled: bool,
    /// Why no end offset can be stated now.
    pub unavailable: Option<Unavailable>,
    pub epoch: Epoch,
    /// Jumps in the journal's whole life.
    pub jumps: u64,
    /// Commits in the journal's whole life.
    pub commits: u64,
    /// How long the oldest uncommitted append has waited. Zero when everything is committed, or only a position waits.
    pub commit_age: Duration,
    pub tail_bytes: u64,
    /// Whether appends wait for a commit.
    pub tail_full: bool,
    /// On the leader, how many nodes keep up with it.
    pub followers: usize,
    /// Why commits or the lease do not advance. The writer keeps trying.
    pub stalled: Option<Error>,
    /// Why the writer has stopped for good: [`Error::Fenced`], [`Error::Closed`] or a fault.
    pub stopped: Option<Error>,
    /// The last failure to read or maintain history, until the same work succeeds.
    pub history_error: Option<Error>,
}

impl Bucket {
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

impl Journal {
    /// The committed topics, in the order of their names, without the internal ones.
    pub fn topics(&self) -> Vec<Topic> {
        self.shared.topics.read().values().filter(|live| is_public(&live.name)).map(|live| self.handle(live)).collect()
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.shared.topics.read().get(name).filter(|_| is_public(name)).map(|live| self.handle(live))
    }

    pub fn name(&self) -> &str {
        &self.shared.paths.name
    }

    /// A checkpoint key as of the last commit.
    pub fn committed_state(&self, key: &str) -> Option<Bytes> {
        self.shared.index.read().state.get(key).cloned()
    }

    /// All checkpoint keys as of the last commit.
    pub fn committed_states(&self) -> BTreeMap<String, Bytes> {
        self.shared.index.read().state.clone()
    }

    /// The number of the last commit that readers see.
    pub fn commits(&self) -> watch::Receiver<u64> {
        self.shared.commits.subscribe()
    }

    pub fn leader(&self) -> Leader {
        *self.shared.leader.borrow()
    }

    /// Whether this process has a writer that has not stopped.
    pub fn is_leading(&self) -> bool {
        self.shared.term().is_some_and(|term| term.is_running())
    }

    /// On the leader, the nodes that keep up with it.
    pub fn followers(&self) -> Vec<NodeId> {
        self.shared.term().map(|term| term.followers.in_step(term.platform.now())).unwrap_or_default()
    }

    /// On success, all that any node had committed or served before the call is here too. A follower asks its leader.
    pub async fn confirm(&self) -> Result<(), Unavailable> {
        self.shared.confirm().await
    }

    /// Sends commits and rows to [`Follower::follow`] on another node, until the stream ends or the writer stops.
    pub async fn stream_to(&self, node: NodeId, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
        stream::send(&*self.term()?, node, stream).await
    }

    pub fn status(&self) -> Status {
        let history_error = self.shared.history_errors.lock().values().next().cloned();
        if let Some(term) = self.shared.term() {
            let followers = term.followers.in_step(term.platform.now()).len();
            return Status { followers, history_error, ..term.tail.lock().status(term.platform.now()) };
        }
        let unavailable = self.shared.if_ends_are_known(|| ()).err();
        let (replica, index) = (self.shared.replica.lock(), self.shared.index.read());
        Status {
            settled: index.writer.record_epoch == index.writer.epoch,
            unavailable,
            epoch: index.writer.epoch,
            jumps: index.writer.jumps,
            commits: index.number,
            commit_age: Duration::ZERO,
            tail_bytes: replica.size.resident_bytes,
            tail_full: false,
            followers: 0,
            stalled: replica.stalled.clone(),
            stopped: None,
            history_error,
        }
    }

    /// As [`Writer::retention_changed`].
    pub fn retention_changed(&self) {
        self.shared.index.write().churn.alterations += 1;
    }

    pub fn tiers(&self) -> Tiers {
        Tiers::of(self.shared.index.read().partitions.values())
    }

    /// As [`Writer::committed`]. It fails on a follower.
    pub fn committed(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let committed = self.term().map(|term| term.committed());
        async { committed?.await }
    }

    /// Waits until this process's writer stops for good, and says why.
    pub async fn stopped(&self) -> Error {
        match self.term() {
            Ok(term) => term.stopped().await,
            Err(closed) => closed,
        }
    }

    fn term(&self) -> Result<Arc<Term>> {
        self.shared.term().ok_or_else(|| Error::Closed { journal: self.name().to_owned() })
    }

    fn handle(&self, live: &Arc<LiveTopic>) -> Topic {
        Topic { shared: Arc::clone(&self.shared), live: Arc::clone(live) }
    }
}

#[derive(Clone)]
pub struct Topic {
    shared: Arc<Shared>,
    live: Arc<LiveTopic>,
}

impl Topic {
    pub fn name(&self) -> &Arc<str> {
        &self.live.name
    }

    pub fn id(&self) -> Uuid {
        self.live.id
    }

    /// What [`NewTopic::attributes`] pinned.
    pub fn attributes(&self) -> &str {
        &self.live.attributes
    }

    pub fn retention(&self) -> Retention {
        let retention = Arc::clone(&self.shared.retention.read());
        retention(&self.live.name)
    }

    pub fn journal(&self) -> Journal {
        Journal { shared: Arc::clone(&self.shared) }
    }

    pub fn partition_count(&self) -> u32 {
        self.live.partitions.len() as u32
    }

    pub fn partition(&self, number: u32) -> Option<Partition> {
        let partition = self.live.partitions.get(number as usize)?;
        Some(Partition::new(Arc::clone(&self.shared), Arc::clone(partition)))
    }
}
