//! Reads a partition's files and writes new ones, a row group at a time. It leaves the consumers' caches alone.

use std::sync::Arc;

use ids::Epoch;

use super::partitions::MaintainedPartition;
use super::pass::Pass;
use super::uploads::Uploads;
use crate::block::{Block, value_bytes};
use crate::cold::FileScan;
use crate::journal::Shared;
use crate::layout::parquet::{FileEntry, FileWriter, LARGE_ROW_BYTES};
use crate::layout::paths::FileName;
use crate::layout::segment::SchemaId;
use crate::{Bucket, Result};

/// The most that a seek must decode, and large enough for analysts' scans.
const ROW_GROUP_MAX_BYTES: u64 = 4 << 20;
/// A file ends with a row group, so these keep it near its size. Smaller groups would mostly add to its footer.
const ROW_GROUPS_PER_FILE_MIN: u64 = 4;
const ROW_GROUP_MIN_BYTES: u64 = 64 << 10;

/// Writes blocks, in offset order, to as many files as their schemas and size require.
pub(super) struct Rewrite {
    shared: Arc<Shared>,
    epoch: Epoch,
    uploads: Uploads,
    partition: MaintainedPartition,
    open: Option<FileWriter>,
    /// The files that are finished, and in no edit yet.
    pub written: Vec<FileEntry>,
}

impl Rewrite {
    pub fn new(pass: &mut Pass, partition: &MaintainedPartition) -> Self {
        pass.may_have_orphans = true;
        let (shared, uploads) = (Arc::clone(&pass.shared), pass.uploads.clone());
        Self { shared, epoch: pass.term.epoch, uploads, partition: partition.clone(), open: None, written: Vec::new() }
    }

    pub async fn push(&mut self, schema: SchemaId, block: Block) -> Result<()> {
        let file_max_bytes = self.partition.file_max_bytes;
        let group_max_bytes = (file_max_bytes / ROW_GROUPS_PER_FILE_MIN)
            .clamp(ROW_GROUP_MIN_BYTES, ROW_GROUP_MAX_BYTES)
            .min(file_max_bytes);
        for part in parts(block, group_max_bytes) {
            let is_large = value_bytes(&part.batch) > LARGE_ROW_BYTES;
            let ends_file = |open: &FileWriter| {
                let (stored_bytes, decoded_bytes) = open.bytes();
                open.schema_id != schema || MaintainedPartition::fill(stored_bytes, decoded_bytes) >= file_max_bytes
            };
            if is_large || self.open.as_ref().is_some_and(ends_file) {
                self.end_file().await?;
            }
            let open = self.open.take();
            let write = move || {
                let mut open = match open {
                    Some(open) => open,
                    None if is_large => FileWriter::for_large_row(part.batch.schema(), schema)?,
                    None => FileWriter::new(part.batch.schema(), schema, group_max_bytes)?,
                };
                open.write(&part)?;
                Ok(open)
            };
            self.open = Some(self.shared.bucket.inner.maintainer.run(write).await?);
            if is_large {
                self.end_file().await?;
            }
        }
        Ok(())
    }

    pub async fn end_file(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let name = FileName { topic_id: self.partition.topic_id, epoch: self.epoch };
        let random = u32::from_le_bytes(self.shared.platform().random_bytes());
        let finish = move || open.finish(|extent| name.unique(extent, random));
        if let Some((entry, parts)) = self.shared.bucket.inner.maintainer.run(finish).await? {
            self.uploads.put(entry.path(&self.partition.folder), parts.into_iter().collect()).await?;
            self.written.push(entry);
        }
        Ok(())
    }
}

/// Slices of about a row group each. A large row is alone in its slice.
fn parts(block: Block, group_max_bytes: u64) -> Vec<Block> {
    let rows = block.batch.num_rows();
    let rows_per_part = rows.div_ceil(value_bytes(&block.batch).div_ceil(group_max_bytes).max(1) as usize).max(1);
    let slices = (0..rows).step_by(rows_per_part).map(|start| block.clone().slice(start, start + rows_per_part));
    let split = |part: Block| match part.batch.num_rows() > 1 && value_bytes(&part.batch) > LARGE_ROW_BYTES {
        true => parts(part, group_max_bytes),
        false => vec![part],
    };
    slices.flat_map(split).collect()
}

pub(super) async fn scan<'a>(
    bucket: &'a Bucket,
    partition: &MaintainedPartition,
    file: &FileEntry,
) -> Result<FileScan<'a>> {
    FileScan::open(&bucket.inner.store, &bucket.inner.maintainer, file.path(&partition.folder), file).await
}
