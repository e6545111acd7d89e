//! What must outlive the process: each group's offsets, and its generation and members, so that consumers go on
//! after a restart without a rebalance and can still commit what they have read.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use ids::{Epoch, Offset};

use super::consumer::Consumers;
use super::member::MemberProfile;
use super::pending::PendingOffsets;
use super::share::ShareProgress;
use crate::transaction::SavedProducer;

pub trait GroupStore: Send + Sync {
    /// Queues changes without waiting. They become durable together, and not before those queued earlier.
    fn save(&self, changes: Vec<GroupChange>);
    /// Resolves once every change queued before the call is durable.
    fn saved(&self) -> BoxFuture<'_, Result<(), StoreUnavailable>>;
    /// Whether no other broker can have taken these groups over. If one may have, `saved` finds out.
    fn is_leased(&self) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub struct StoreUnavailable;

/// Replaces the previous change to the same membership or offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupChange {
    /// `None` when the group is gone.
    Membership {
        group: Arc<str>,
        membership: Option<Membership>,
    },
    /// The membership of a group under the consumer protocol.
    Consumers {
        group: Arc<str>,
        consumers: Consumers,
    },
    /// When a group that has only offsets was last used, in Unix milliseconds. `None` while it has members, or is gone.
    Idle {
        group: Arc<str>,
        since_ms: Option<i64>,
    },
    OffsetDeleted {
        group: Arc<str>,
        topic: String,
        partition: i32,
    },
    Offset {
        group: Arc<str>,
        topic: String,
        partition: i32,
        offset: CommittedOffset,
    },
    /// `None` when the share group has left the partition.
    Share {
        group: Arc<str>,
        topic: String,
        partition: i32,
        progress: Option<ShareProgress>,
    },
    /// `None` when the transaction has ended.
    Pending {
        group: Arc<str>,
        transactional_id: Arc<str>,
        pending: Option<PendingOffsets>,
    },
    /// `None` when the transactional id is forgotten.
    Producer {
        id: Arc<str>,
        producer: Option<SavedProducer>,
    },
}

impl GroupChange {
    /// The group, or the transactional id, by which it belongs to a shard.
    pub fn name(&self) -> &Arc<str> {
        let (Self::Membership { group, .. }
        | Self::Consumers { group, .. }
        | Self::Idle { group, .. }
        | Self::OffsetDeleted { group, .. }
        | Self::Offset { group, .. }
        | Self::Share { group, .. }
        | Self::Pending { group, .. }
        | Self::Producer { id: group, .. }) = self;
        group
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub generation: i32,
    /// False if the members must join again.
    pub is_stable: bool,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: Vec<SavedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedMember {
    pub id: String,
    pub profile: Arc<MemberProfile>,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub offset: Offset,
    pub leader_epoch: Epoch,
    pub metadata: String,
}
