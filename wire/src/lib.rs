//! The broker side of Kafka's protocol: framing, one file per API, record batches and consumer groups.
//!
//! Records come from a [`Backend`], groups are kept by a [`GroupStore`], and what clients write goes to a
//! [`TopicStore`]. The crate knows nothing else of them.

mod access;
mod api;
mod backend;
mod batch;
mod broker;
mod certificate_names;
mod cluster;
mod codec;
mod connection;
mod fetch_sessions;
mod frame;
mod group;
mod guard;
mod limits;
mod listener;
mod login;
mod memory_budget;
mod message_set;
mod precedence;
mod produce;
mod quota;
mod session;
mod spread;
#[cfg(test)]
mod tests;
mod tls;
mod traffic;

pub use access::{Grant, Operation, Pattern, Principal, Resource, ResourceKind};
pub use backend::{Backend, EpochEnd, FoundOffset, Leadership, OffsetQuery, Partition, PartitionError, Topic};
pub use batch::{Batch, BatchTooLarge, BatchWriter, Record};
pub use broker::{Broker, Node};
pub use cluster::{Cluster, Member};
pub use codec::{Codec, CodecError};
pub use group::{
    Assignor, CommittedOffset, Consumer, Consumers, GroupChange, GroupOverview, GroupStore, Groups, MemberProfile,
    Membership, Partitions, Protocol, ResetRefusal, SavedMember, StoreUnavailable, Subscription, shard_of,
};
pub use limits::Limits;
pub use listener::{Accepted, Listener, Stream, accept};
pub use login::{LoginError, ScramClient, User, Users};
pub use produce::{
    Commits, Mode, ProducedBatch, ProducedRecord, Producer, Refusal, Sequences, Settings, TopicChange, TopicDefaults,
    TopicStore, Write,
};
pub use session::Endpoint;
pub use tls::{PemFile, ServerTls, TlsError, TlsFiles, crypto_provider};
pub use traffic::{DURATION_BOUNDS, Requests, Traffic};
