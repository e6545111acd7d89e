//! Carries groups' places between deployments that read replicas of one database, and so have other offsets for its changes.
//!
//! The invariant: an offset passes over a change here only if the group has read that change there. It holds by these rules:
//!
//! | Rule | Kept in |
//! |---|---|
//! | A place is a frontier of the log, which holds in whichever order a replica has it | `describe` |
//! | A group that has rows of a snapshot or a repair still to read has no place | `describe` |
//! | A place counts only once this deployment has a change from at or after it, with the same position and time | `locate` |
//! | Where keys may be in other partitions, all partitions get the topic's earliest place | `locate` |
//! | A copied offset is never copied back, and a group's own offset only moves forward | `apply` |

mod apply;
mod describe;
mod follower;
mod locate;
mod places;
mod record;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use wire::Groups;

pub use self::follower::{Follower, GroupStatus, SyncStatus, Target, keep_following};
pub use self::places::{GroupPlaces, Outcome, SyncState};
use self::record::Record;
use crate::cluster::{Leaders, Rpc, RpcHandlers};
use crate::services::source::{Sources, journal_name};
use crate::topics::TopicCatalog;
use crate::views::ReadableTopic;

/// The places in a view over many shards go under its name, this, and the name of a shard, since the deployments may have
/// put the shards in another order.
const SHARD_MARK: char = '/';

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("{0}; try again")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
}

/// One node's side of it. Clones share everything.
#[derive(Clone)]
pub struct GroupSync {
    groups: Groups,
    topics: TopicCatalog,
    sources: Sources,
    leaders: Leaders,
    /// By source, with when it was found.
    newest: Arc<Mutex<HashMap<String, (Instant, NewestChange)>>>,
    pub status: Arc<Mutex<SyncStatus>>,
}

/// A topic, and the last change in it.
type NewestChange = (String, Record);

/// Whether the caller may read a topic, and the one that holds its records.
pub type MayRead<'a> = &'a (dyn Fn(&ReadableTopic) -> bool + Sync);

impl GroupSync {
    pub fn new(groups: Groups, topics: TopicCatalog, sources: Sources, leaders: Leaders) -> Self {
        Self { groups, topics, sources, leaders, newest: Arc::default(), status: Arc::default() }
    }

    pub fn add_handlers(&self, handlers: &mut RpcHandlers) {
        handlers.add(self.clone(), |this, call: describe::Describe| async move { call.answer(&this).await });
        handlers.add(self.clone(), |this, call: locate::Locate| async move { call.answer(&this).await });
    }

    /// Only the node that reads a source's log knows its newest positions.
    async fn ask_leader<T, C: Rpc<Response = Option<T>>>(
        &self,
        source: &str,
        call: &C,
        here: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        let journal = journal_name(source);
        if self.leaders.is_here(&journal) { here.await } else { self.leaders.ask(&journal, call).await? }
    }

    /// A captured topic or a view, with its source's name. For a shard of a view it is the shard's own topic.
    fn captured(&self, name: &str) -> Option<(ReadableTopic, String)> {
        let topic = self.topics.readable(name.rsplit(SHARD_MARK).next()?).filter(|topic| !topic.has_shards())?;
        let (_, source) = self.sources.find_topic(topic.stored().name())?;
        Some((topic, source.name.clone()))
    }
}
