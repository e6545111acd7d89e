//! Consumer groups.
//!
//! `rebalance` and `state` are one group's state machine under the classic protocol, and `consumer` is that under the
//! consumer protocol: no I/O, and time and fresh ids are passed in. `coordinator` holds one shard's groups and hands
//! their changes to its store, and `shards` keeps time for all.

mod admin;
mod consumer;
mod coordinator;
mod deletion;
mod entry;
mod expiry;
mod member;
mod messages;
mod own;
mod rebalance;
mod roster;
mod shards;
#[cfg(test)]
mod simulation;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use admin::{GroupOverview, ResetError};
pub use consumer::{Assignor, Consumer, Consumers, Partitions, Subscription};
pub(crate) use consumer::{ConsumerHeartbeat, HeartbeatError, HeartbeatOutcome};
pub(crate) use coordinator::Coordinator;
pub(crate) use entry::{Offsets, Summary};
pub use member::{MemberProfile, Protocol};
pub(crate) use messages::{Caller, Join, JoinError, Joined, Sync};
pub use shards::{Groups, shard_of};
pub use store::{CommittedOffset, GroupChange, GroupStore, Membership, SavedMember, StoreUnavailable};
