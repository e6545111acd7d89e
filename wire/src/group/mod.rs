//! Consumer groups under the classic protocol.
//!
//! `rebalance` and `state` are one group's state machine: no I/O, and time and fresh ids are passed in. `coordinator`
//! holds all groups, keeps time for them and hands their changes to the store.

mod coordinator;
mod member;
mod messages;
mod rebalance;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use coordinator::{Coordinator, Offsets};
pub use member::{MemberProfile, Protocol};
pub(crate) use messages::{Caller, Join, JoinRefusal, Joined, Sync};
pub use store::{CommittedOffset, GroupChange, GroupStore, Membership, SavedMember, StoreUnavailable};
