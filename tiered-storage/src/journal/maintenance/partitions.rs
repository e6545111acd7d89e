//! The partitions that maintenance works on, each with its topic's retention.

use std::sync::Arc;

use object_store::path::Path;
use uuid::Uuid;

use crate::index::PartitionId;
use crate::journal::Shared;
use crate::layout::paths;
use crate::{JournalOptions, Result, Retention};

/// A limit on size drops whole files, so a file holds at most one part in this many of it.
pub(super) const FILES_PER_LIMIT: u64 = 4;
const FILE_MIN_BYTES: u64 = 16 << 10;
/// A file of rows that compress very well is closed at this many times its size bound, to keep its footer small.
const DECODED_PER_STORED_MAX: u64 = 8;

/// A partition as maintenance sees it.
#[derive(Clone)]
pub(super) struct MaintainedPartition {
    pub id: PartitionId,
    pub topic_id: Uuid,
    pub folder: Path,
    pub retention: Retention,
    pub file_max_bytes: u64,
}

impl MaintainedPartition {
    /// How full a file of this size is, where `file_max_bytes` is full.
    pub fn fill(stored_bytes: u64, decoded_bytes: u64) -> u64 {
        stored_bytes.max(decoded_bytes / DECODED_PER_STORED_MAX)
    }
}

#[derive(Default)]
pub(super) struct MaintainedPartitions {
    /// In the order of their ids.
    pub all: Arc<Vec<MaintainedPartition>>,
    /// How many of the index's topics `all` covers.
    topics: usize,
    /// The index's count of alterations when `all` was made.
    alterations: u64,
}

impl MaintainedPartitions {
    pub fn update(&mut self, shared: &Shared, options: &JournalOptions) -> Result<()> {
        let new = {
            let index = shared.index.read();
            if self.alterations != index.churn.alterations {
                *self = Self { alterations: index.churn.alterations, ..Self::default() };
            }
            index.topics.get(self.topics..).unwrap_or_default().to_vec()
        };
        for topic in new {
            let retention = (options.retention)(&topic.name);
            let share = retention.max_bytes.map(|max| (max / FILES_PER_LIMIT).max(FILE_MIN_BYTES));
            let file_max_bytes = options.parquet_file_bytes.min(share.unwrap_or(u64::MAX)).max(1);
            for (number, &(id, _)) in topic.partitions.iter().enumerate() {
                let folder = paths::partition_folder(&topic.name, number)?;
                let partition = MaintainedPartition { id, topic_id: topic.id, folder, retention, file_max_bytes };
                Arc::make_mut(&mut self.all).push(partition);
            }
            self.topics += 1;
        }
        // A topic that has grown has ids on both sides of later topics'.
        if !self.all.is_sorted_by_key(|partition| partition.id) {
            Arc::make_mut(&mut self.all).sort_by_key(|partition| partition.id);
        }
        Ok(())
    }
}
