//! Consumer groups, share groups, and the transactional ids that are coordinated beside them.
//!
//! `rebalance` and `state` are one group's state machine under the classic protocol, and `consumer` is that under the
//! consumer protocol: no I/O, and time and fresh ids are passed in. `coordinator` holds one shard's groups and hands
//! their changes to its store, and `shards` keeps time for all.

mod admin;
mod consumer;
mod coordinator;
mod copies;
mod deletion;
mod entry;
mod expiry;
mod member;
mod messages;
mod offsets_topic;
mod own;
mod pending;
mod producers;
mod rebalance;
mod roster;
mod settings;
mod shards;
mod share;
#[cfg(test)]
mod simulation;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use admin::{GroupOverview, ResetError};
pub use consumer::{Assignor, Consumer, Consumers, Partitions, Subscription};
pub(crate) use consumer::{ConsumerHeartbeat, HeartbeatError, HeartbeatOutcome, by_topic, classic_layout, whole_names};
pub(crate) use coordinator::Coordinator;
pub use copies::{Standing, StandingOffset};
pub(crate) use entry::{Offsets, Summary};
pub use member::{MemberProfile, Protocol};
pub(crate) use messages::{Caller, Join, JoinError, Joined, Sync};
pub use offsets_topic::{OFFSETS_TOPIC, OffsetsRecord};
pub use pending::PendingOffsets;
pub(crate) use settings::{GROUP_SETTINGS, GroupSettings};
pub use shards::{Groups, shard_of};
pub use share::ShareProgress;
pub(crate) use share::{Acknowledgement, Delivery, PartitionKey, ShareHeartbeat, Taker};
pub use store::{CommittedOffset, GroupChange, GroupStore, Membership, SavedMember, StoreUnavailable};
