//! What a commit says, apart from its rows. The field names are part of the stored format.

use std::collections::BTreeMap;

use bytes::Bytes;
use ids::{Epoch, NodeId, Offset};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ages::Mark;
use crate::block::Extent;
use crate::layout::Span;
use crate::layout::parquet::FileEntry;
use crate::layout::segment::SchemaId;

/// A partition's number within its journal. It is never reused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PartitionId(pub u32);

/// The difference between one state of the index and the next.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub number: u64,
    pub written_ms: u64,
    /// `None` in format 1.
    #[serde(default)]
    pub times: Option<Times>,
    #[serde(rename = "standing")]
    pub writer: WriterState,
    pub topics: Vec<TopicEntry>,
    /// Empty partitions for topics that exist, each with its topic's id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grown: Vec<(Uuid, PartitionId)>,
    /// Topics that are gone after this commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<Uuid>,
    /// The schemas that the index does not hold yet.
    pub schemas: BTreeMap<SchemaId, Bytes>,
    /// In the order of their bytes, which is that of partitions and then offsets.
    pub segments: Vec<NewSegment>,
    /// Partitions whose new records start to age only this many milliseconds later.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub postponed: BTreeMap<PartitionId, u64>,
    /// After a jump, the next offset of every partition.
    pub ends: Vec<(PartitionId, Offset)>,
    /// Checkpoint keys that were set or removed.
    pub state: BTreeMap<String, Option<Bytes>>,
    pub edits: Vec<(PartitionId, Edit)>,
}

/// Readings of the journal's clock.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Times {
    pub now_ms: u64,
    /// When the previous commit had become readable, which that commit could not know.
    pub previous_ms: u64,
}

/// Who wrote a commit, and what a successor must assume of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WriterState {
    /// Tells a writer's own commit from a rival's, after a put whose outcome is unknown.
    pub token: Uuid,
    pub epoch: Epoch,
    /// The leader epoch given to the rows that follow. It stays behind `epoch` until the horizon is passed, because
    /// the rows before the horizon may have been served under the earlier one.
    pub record_epoch: Epoch,
    pub clean: bool,
    pub fingerprint: Option<String>,
    /// The largest reserve and lease under which anything uncommitted may have been served.
    pub reserve: u32,
    pub lease_ms: u64,
    /// The partitions that may have been served further than the reserve, each with the first offset that was not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ceilings: BTreeMap<PartitionId, Offset>,
    pub jumps: u64,
    /// The writer's id in its cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeId>,
    /// Whether all that may have been served uncommitted was served under a coordinator's lease.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub coordinated: bool,
    /// The version of the bucket's deployment that the writer belongs to.
    #[serde(default)]
    pub deployment: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TopicEntry {
    pub name: String,
    pub id: Uuid,
    pub attributes: String,
    /// Each partition with its first offset.
    pub partitions: Vec<(PartitionId, Offset)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NewSegment {
    pub partition: PartitionId,
    pub leader_epoch: Epoch,
    pub extent: Extent,
    pub schema: SchemaId,
    /// Counted from the end of the commit's envelope.
    pub span: Span,
    pub decoded_bytes: u64,
}

/// A change to a partition's history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Edit {
    /// The files take the place of all files and segments from offset `first` up to `end`.
    Replace {
        first: Offset,
        end: Offset,
        files: Vec<FileEntry>,
    },
    /// The same, where compaction or the conversion of transactions has left records out.
    #[serde(rename = "Sift")]
    Clean {
        first: Offset,
        end: Offset,
        files: Vec<FileEntry>,
    },
    /// Files of records from another log, at the offsets that they had there. The partition then ends at `end`.
    Copied {
        files: Vec<FileEntry>,
        end: Offset,
    },
    /// Everything before this offset is dropped.
    Trim {
        start: Offset,
    },
    /// Nothing before this offset is served, though a file or a segment may still hold it.
    Start {
        start: Offset,
    },
    Compacted(Compacted),
    /// When the records of format 1 were stored.
    Dated(Vec<Mark>),
    /// A producer's transaction has rows from this offset on or, with a marker, ends at it.
    Transaction {
        producer: i64,
        offset: Offset,
        marker: Option<bool>,
    },
}

/// How far compaction has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Compacted {
    /// No key occurs twice before this offset.
    pub end: Offset,
    /// Records before this offset may have superseded others. It is committed before any of those is removed.
    #[serde(default)]
    pub reach: Offset,
    /// Whether the last round stopped for lack of room for keys.
    pub unfinished: bool,
    /// Offsets, rising, each with the journal's time by which the tombstones before it had been compacted.
    pub tombstones: Vec<(Offset, u64)>,
}
