//! The broker side of Kafka's protocol: framing, one file per API, record batches and consumer groups. [`client`] is the other side.
//!
//! Records come from a [`Backend`], groups are kept by a [`GroupStore`], and what clients write goes to a
//! [`TopicStore`]. The crate knows nothing else of them.
//!
//! Its parts use one another in one direction: `server` uses `api`, that uses `calls`, that uses `broker`, and all of them
//! use the rest.

// Tests pause the runtime's clock, and read it.
#![cfg_attr(test, allow(clippy::disallowed_methods))]

mod administered;
mod api;
mod backend;
mod broker;
mod calls;
pub mod client;
mod clock;
mod cluster;
mod connection;
mod fetch;
mod group;
mod net;
mod produce;
mod random;
mod records;
mod server;
mod setting;
mod strings;
#[cfg(test)]
mod tests;
mod transaction;

pub use administered::{AdminStore, Administered};
pub use backend::{
    Backend, EpochEnd, FoundOffset, Leadership, OffsetQuery, Partition, PartitionError, Topic, is_topic_name,
};
pub use broker::{Broker, Node};
pub use cluster::{Cluster, Member, PeerCall};
pub use connection::session::Endpoint;
pub use group::{
    Assignor, CommittedOffset, Consumer, Consumers, GroupChange, GroupOverview, GroupStore, Groups, MemberProfile,
    Membership, OFFSETS_TOPIC, OffsetsRecord, Partitions, PendingOffsets, Protocol, ResetError, SavedMember,
    ShareProgress, Standing, StandingOffset, StoreUnavailable, Subscription, shard_of,
};
pub use net::access::{Grant, Operation, Pattern, Resource, ResourceKind};
pub use net::limits::Limits;
pub use net::listener::{Accepted, Listener, Stream, accept};
pub use net::login::{Claims, LoginError, TokenIssuer, User, Users, check_user_name};
pub use net::principal::Principal;
pub use net::tls::{PemFile, ServerTls, TlsError, TlsFiles, crypto_provider};
pub use net::traffic::{DURATION_BOUNDS, Requests, Traffic};
pub use produce::{
    ActiveProducer, Commits, IN_FLIGHT_MAX, Mode, OpenTransaction, ProducedBatch, Producer, Sequences, Settings,
    TopicChange, TopicDefaults, TopicError, TopicStore, Write,
};
pub use records::batch::{Batch, BatchTooLarge, BatchWriter, Record, TransactionMarker};
pub use records::codec::{Codec, CodecError};
pub use records::reader::{ProducedRecord, read_varint};
pub use setting::Given;
pub use transaction::{Participant, SavedProducer, Ticket, Transaction, Verdict};
