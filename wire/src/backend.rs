//! What the broker needs from whoever holds the records.

use std::sync::Arc;

use futures::future::BoxFuture;
use ids::{Epoch, NodeId, Offset};
use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::records::batch::Batch;

const NAME_MAX_BYTES: usize = 249;

pub fn is_topic_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    !matches!(name, "" | "." | "..") && name.len() <= NAME_MAX_BYTES && name.chars().all(is_legal)
}

/// The topics that a broker serves. They may be added while it runs.
pub trait Backend: Send + Sync {
    fn topics(&self) -> Vec<Arc<dyn Topic>>;
    fn topic(&self, name: &str) -> Option<Arc<dyn Topic>>;
    fn topic_by_id(&self, id: Uuid) -> Option<Arc<dyn Topic>>;
}

pub trait Topic: Send + Sync {
    fn name(&self) -> &str;
    /// Never nil, and the same for as long as the topic's offsets keep their meaning.
    fn id(&self) -> Uuid;
    fn partition_count(&self) -> i32;
    fn partition(&self, index: i32) -> Option<Arc<dyn Partition>>;
}

/// Every future here may take any time, and is dropped when its request runs out of time.
pub trait Partition: Send + Sync {
    fn leader_epoch(&self) -> Epoch;
    fn leadership(&self) -> Leadership {
        Leadership { epoch: self.leader_epoch(), node: None }
    }
    /// The name under which the cluster places it.
    fn journal(&self) -> &str {
        ""
    }
    /// On its leader, the other brokers that can serve it without delay.
    fn followers(&self) -> Vec<NodeId> {
        Vec::new()
    }
    fn start_offset(&self) -> Offset;
    /// What its committed records take in storage.
    fn stored_bytes(&self) -> u64;
    /// Whether the record at `offset` has left the tail's memory. Serving it then gives way to the tail.
    fn is_history(&self, offset: Offset) -> bool;
    /// The end offset. It never falls, and covers every batch already returned. While it is not known, `None` lets
    /// clients go on without it, and an error is what a fetch that found no records reports.
    fn high_watermark(&self) -> Result<Option<Offset>, PartitionError>;
    /// The batch that holds the first record at or after `offset`, waiting for one at the end of the partition.
    /// If there is none up to the end, it is a [`Batch::marker`] just before that.
    ///
    /// Slow work must go on when the future is dropped, or a client with a short wait would never be served.
    fn read(&self, offset: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>>;
    /// Where the first open transaction starts, or else the end. `None` for a partition that has no transactions.
    fn stable_end(&self) -> Option<Offset> {
        None
    }
    /// As `read`, but it waits at the stable end, and [tells](Batch::with_abort_from) which batches were aborted.
    fn read_committed(&self, offset: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>> {
        self.read(offset)
    }
    fn find_offset(&self, query: OffsetQuery) -> BoxFuture<'_, Result<Option<FoundOffset>, PartitionError>>;
    /// The end of the latest epoch that is not after `epoch`.
    fn end_of_epoch(&self, epoch: Epoch) -> BoxFuture<'_, Result<Option<EpochEnd>, PartitionError>>;
}

/// Which records a consumer wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    Uncommitted,
    Committed,
}

impl Isolation {
    pub fn of_level(level: i8) -> Self {
        if level == 0 { Self::Uncommitted } else { Self::Committed }
    }

    pub fn read(self, partition: &dyn Partition, offset: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>> {
        if self == Self::Committed { partition.read_committed(offset) } else { partition.read(offset) }
    }

    /// How far it may read, given the partition's end.
    pub fn limit(self, partition: &dyn Partition, end: Offset) -> Offset {
        let stable_end = if self == Self::Committed { partition.stable_end() } else { None };
        stable_end.map_or(end, |stable_end| stable_end.min(end))
    }
}

/// An epoch and its one leader, read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub epoch: Epoch,
    /// It matters only in a cluster.
    pub node: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionError {
    /// Clients reset their position on this, so it must be certain.
    OutOfRange,
    /// The answer is not known now. Clients retry.
    Unavailable,
    /// The records exist and cannot be read. Clients retry, and never skip them.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Start,
    End,
    /// The first record whose timestamp, in milliseconds, is at least this.
    Timestamp(i64),
    MaxTimestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundOffset {
    pub offset: Offset,
    /// Of the record found by time. The start and the end have none.
    pub timestamp_ms: Option<i64>,
    pub leader_epoch: Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub leader_epoch: Epoch,
    pub end_offset: Offset,
}

impl From<PartitionError> for ResponseError {
    fn from(error: PartitionError) -> Self {
        match error {
            PartitionError::OutOfRange => Self::OffsetOutOfRange,
            // The one code that every client retries in every API. Java throws on LEADER_NOT_AVAILABLE in a fetch.
            PartitionError::Unavailable => Self::NotLeaderOrFollower,
            PartitionError::Unreadable => Self::KafkaStorageError,
        }
    }
}
