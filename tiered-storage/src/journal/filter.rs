//! What a reader needs that wants only some of a partition's records.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use ids::{Offset, Sequence};

use super::partition::{Partition, Place};
use crate::block::{Block, Target};
use crate::cold::OpenFile;
use crate::{Result, RowFilter};

/// A step through a range of offsets.
pub struct Scanned {
    /// All the records that were wanted before `next`.
    pub block: Option<Block>,
    pub next: Offset,
}

/// A Parquet file of a partition.
pub struct File<'a> {
    partition: &'a Partition,
    open: OpenFile,
}

impl Partition {
    /// Before this offset, a record may follow others of its key that compaction has removed.
    pub fn compacted_end(&self) -> Offset {
        let index = self.shared.index.read();
        let history = index.partitions.get(&self.live.id).filter(|history| history.sparse_end > Offset::ZERO);
        history
            .map_or(Offset::ZERO, |history| history.sparse_end.max(history.compacted.end).max(history.compacted.reach))
    }

    /// The offset of the last record that is served, which after a jump is not just before the end.
    pub fn last_offset(&self) -> Option<Offset> {
        let (index, end) = (self.shared.index.read(), self.served_end());
        let history = index.partitions.get(&self.live.id)?;
        let stored_end =
            history.segments.last().map(|last| last.extent).or(history.files.last().map(|last| last.extent));
        let end = if end > history.end { end } else { stored_end?.end };
        Some(end - 1).filter(|last| *last >= self.start_offset())
    }

    /// That of the last record that is committed.
    pub fn committed_sequence(&self) -> Option<Sequence> {
        let index = self.shared.index.read();
        let history = index.partitions.get(&self.live.id)?;
        let last = history.segments.last().map(|last| last.extent).or(history.files.last().map(|last| last.extent))?;
        Some(last.max_sequence)
    }

    /// The file that holds the first record at or after `offset`. `None` if that is in memory or in a segment, and if
    /// the file cannot be read, which [`Partition::read`] then reports.
    pub async fn file_at(&self, offset: Offset) -> Option<File<'_>> {
        if offset < self.start_offset() || self.live.batch_at(offset).is_some() {
            return None;
        }
        let Place::Stored(stored) = self.locate(Target::Offset(offset))? else { return None };
        Some(File { partition: self, open: self.shared.bucket.inner.cold.open_file(stored).await.ok()?? })
    }
}

impl File<'_> {
    pub fn schema(&self) -> &SchemaRef {
        &self.open.footer.schema
    }

    pub fn end(&self) -> Offset {
        self.open.footer.groups.last().map_or(Offset::ZERO, |group| group.extent.end)
    }

    /// The first records from `from` on and before `until` that the filter picks. If it is cancelled, loading goes on.
    pub async fn read_filtered(&self, from: Offset, until: Offset, filter: Arc<dyn RowFilter>) -> Result<Scanned> {
        let Some((chunk, group_end)) = self.open.read_filtered(from, until, &filter).await? else {
            return Ok(Scanned { block: None, next: self.end().min(until) });
        };
        let last = chunk.block.last_offset();
        let block =
            self.partition.servable(chunk.block_at(from), from, until).and_then(|block| block.within(from, until));
        let cut = block.as_ref().map(Block::last_offset).filter(|cut| *cut < last);
        Ok(Scanned { next: cut.map_or(group_end, |cut| cut + 1).min(until), block })
    }
}
