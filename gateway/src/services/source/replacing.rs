//! Gives each row of a snapshot that follows a gap the row that it replaces there.
//!
//! A partition is read once, into an index on disk of each key's last offset and a digest of its row. Only the rows that
//! differ from the snapshot's are read again. The source waits meanwhile.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use capture::SourceError;
use capture::disk_map::DiskMap;
use change::{Op, TableName, TableSchema, layout};
use events::route::{self, ColumnOptions, Replaced};
use ids::Offset;
use tiered_storage::{Block, Partition};
use tokio::task::block_in_place;
use xxhash_rust::xxh3::xxh3_128;

use super::errors::{disk_error, route_error};
use super::history::{block_from, records_at};

/// One partition of a topic.
pub(super) struct Target {
    pub name: (Arc<str>, u32),
    pub partition: Partition,
    /// The offset that it began with.
    pub first_offset: Offset,
}

pub(super) struct Replacing {
    /// For each key, the offset of its last record if that is live, and a digest of its row.
    index: DiskMap,
    /// The job under which each table has been repaired.
    jobs: HashMap<TableName, u64>,
    scans: HashMap<(Arc<str>, u32), Scan>,
}

struct Entry {
    offset: Offset,
    digest: u64,
}

impl Entry {
    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            offset: Offset(i64::from_le_bytes(*bytes.first_chunk()?)),
            digest: u64::from_le_bytes(*bytes.last_chunk()?),
        })
    }
}

struct Scan {
    /// Keeps its keys apart from those of the other partitions.
    salt: u128,
    next: Offset,
    /// Reads from here on are the repair's own, of keys that it will not ask for again.
    own_from: Offset,
    /// Whether retention had taken no record when the scan began.
    is_whole: bool,
    truncated_at: HashMap<TableName, Offset>,
}

impl Replacing {
    pub fn new(spill_dir: &Path) -> Self {
        Self { index: DiskMap::new(spill_dir), jobs: HashMap::new(), scans: HashMap::new() }
    }

    /// Whether it goes on with this job. It does for the next table of the same topic, and not for a table's second job.
    pub fn serves(&self, job: u64, table: &TableName, topic: &str) -> bool {
        self.jobs.get(table).map_or_else(|| self.scans.keys().any(|(name, _)| **name == *topic), |own| *own == job)
    }

    /// Whether a partition is being read already. If not, all that was appended to it must be committed first.
    pub fn knows(&self, target: &Target) -> bool {
        self.scans.contains_key(&target.name)
    }

    /// `reads` are routed, and `table` is theirs as the reader has it.
    pub async fn complete(
        &mut self,
        (job, table): (u64, &TableSchema),
        target: &Target,
        reads: &RecordBatch,
        rules: &ColumnOptions,
    ) -> Result<RecordBatch, SourceError> {
        let Target { name, partition, first_offset } = target;
        self.jobs.insert(table.name.clone(), job);
        let scan = self.scans.entry(name.clone()).or_insert_with(|| Scan {
            salt: xxh3_128(format!("{name:?}").as_bytes()),
            next: Offset::ZERO,
            own_from: partition.served_end(),
            is_whole: partition.start_offset().max(partition.copied_end()) <= *first_offset,
            truncated_at: HashMap::new(),
        });
        while let Some(block) = block_from(partition, scan.next).await? {
            block_in_place(|| scan.note(&block, &mut self.index))?;
        }
        let (mut replaced, wanted) = block_in_place(|| scan.look_up(reads, &table.name, &self.index))?;
        let mut stored = Vec::new();
        for (records, reads) in records_at(partition, wanted).await? {
            for (row, read) in reads.into_iter().enumerate() {
                replaced[read] = Replaced::Row(stored.len(), row);
            }
            stored.push(route::conceal(records, table, rules).map_err(route_error)?);
        }
        route::with_replaced(reads, &replaced, &stored).map_err(route_error)
    }
}

impl Scan {
    fn note(&mut self, block: &Block, index: &mut DiskMap) -> Result<(), SourceError> {
        let batch = &block.batch;
        if self.next.max(block.first_offset()) < self.own_from || layout::ops(batch)?.any(|op| op != Op::Read) {
            let keys = route::row_keys(batch).map_err(route_error)?;
            let digests = route::row_digests(batch).map_err(route_error)?;
            let rows = keys.into_iter().zip(digests).zip(layout::ops(batch)?).enumerate();
            for (row, (((key, _), digest), op)) in rows.skip(block.row_at(self.next)) {
                if op == Op::Truncate {
                    self.truncated_at.insert(layout::table_of(batch.schema_ref())?.name, block.offset(row));
                }
                let offset =
                    if matches!(op, Op::Read | Op::Create | Op::Update) { block.offset(row) } else { Offset::UNKNOWN };
                key.inspect(|key| index.put(key ^ self.salt, &[&offset.0.to_le_bytes(), &digest.to_le_bytes()]));
            }
            index.settle().map_err(disk_error)?;
        }
        self.next = block.last_offset() + 1;
        Ok(())
    }

    /// What each read replaces as far as the index tells, and the offsets of the rows that differ, each with its read.
    fn look_up(&self, reads: &RecordBatch, table: &TableName, index: &DiskMap) -> Result<Lookup, SourceError> {
        let keys = route::row_keys(reads).map_err(route_error)?;
        let digests = route::row_digests(reads).map_err(route_error)?;
        let truncated_at = self.truncated_at.get(table).copied();
        let mut replaced = Vec::new();
        let mut wanted = Vec::new();
        for (read, ((key, _), digest)) in keys.into_iter().zip(digests).enumerate() {
            let entry =
                key.map_or(Ok(None), |key| index.get(key ^ self.salt, Entry::decode)).map_err(disk_error)?.flatten();
            replaced.push(match entry {
                None if key.is_some() && !self.is_whole && truncated_at.is_none() => Replaced::Unknown,
                Some(entry) if entry.offset > truncated_at.unwrap_or(Offset::UNKNOWN) && entry.digest != digest => {
                    wanted.push((entry.offset, read));
                    // Until it is found: retention may take it first.
                    Replaced::Unknown
                }
                Some(_) | None => Replaced::Nothing,
            });
        }
        Ok((replaced, wanted))
    }
}

type Lookup = (Vec<Replaced>, Vec<(Offset, usize)>);
