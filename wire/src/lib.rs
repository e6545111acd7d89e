//! The broker side of Kafka's protocol: framing, one file per API, record batches and consumer groups.
//!
//! Records come from a [`Backend`], and groups are kept by a [`GroupStore`]. The crate knows nothing else of either.

mod access;
mod api;
mod backend;
mod batch;
mod broker;
mod codec;
mod connection;
mod fetch_memory;
mod fetch_sessions;
mod frame;
mod group;
mod guard;
#[cfg(test)]
mod tests;

pub use access::{Grant, Operation, Pattern, Principal, Resource, ResourceKind};
pub use backend::{Backend, EpochEnd, FoundOffset, OffsetQuery, Partition, PartitionError, Topic};
pub use batch::{Batch, BatchTooLarge, BatchWriter, Record};
pub use broker::{Broker, Node};
pub use codec::{Codec, CodecError};
pub use group::{
    Assignor, CommittedOffset, Consumer, Consumers, GroupChange, GroupStore, MemberProfile, Membership, Partitions,
    Protocol, SavedMember, StoreUnavailable, Subscription,
};
