//! Journals of Arrow batches, from memory to Parquet in object storage.
//!
//! A [`Bucket`] holds journals. Each has one [`Writer`], which gives rows their offsets, and any number of readers,
//! which reach a [`Partition`] through the [`Journal`]. A row is first in the tail (memory), then in a segment (part of
//! a commit), then in Parquet. Storage reads two of its columns: `timestamp` (microseconds) and `sequence` (`UInt64`).
//!
//! In a cluster every node has a [`Follower`] of each journal, with the same read side, and one of them leads it.
//!
//! Its parts use one another in one direction: `journal`, `bucket`, `cold`, `index`, `store`, `layout`.

// Tests are not part of what must repeat: they make up the clocks.
#![cfg_attr(test, allow(clippy::disallowed_methods))]

mod backoff;
mod block;
mod bucket;
mod cold;
mod counter;
mod error;
mod fail_point;
mod index;
mod journal;
mod layout;
mod options;
mod platform;
mod store;
#[cfg(test)]
mod tests;
mod verify;
mod workers;

pub use block::{Block, Offsets};
pub use bucket::{Bucket, Inspector, LastWriter, Tiers, Usage};
pub use error::{Error, Result, Unavailable};
pub use journal::{
    Alteration, Append, Copier, Follower, Found, INTERNAL_PREFIX, Journal, Leader, Lease, NewTopic, Partition, Read,
    Replay, Scanned, Status, Topic, Writer, without_throttle,
};
pub use layout::filter::{RowFilter, RowGroupStatistics};
pub use layout::paths::Series;
pub use layout::transaction_columns::{InTransaction, TransactionColumns};
pub use options::{BucketOptions, Compaction, JournalOptions, Retention, RetentionOf, RowKey, RowKeys};
pub use platform::Platform;
pub use store::{Patience, Versions};
pub use verify::{Report, verify};
pub use workers::{Workers, history_runtime, lower_priority};
