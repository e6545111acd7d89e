//! Deletes what lies before a partition's start, and its oldest records while it is over its size.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use ids::Offset;

use super::expiry::STEPS_PER_AGE;
use super::partitions::{FILES_PER_LIMIT, MaintainedPartition};
use super::pass::Pass;
use super::rewrite::{Rewrite, scan};
use crate::Result;
use crate::index::{Edit, History, PartitionId};
use crate::layout::parquet::FileEntry;

const STEP: &str = "retention";

/// Drops whole files and segments.
pub(super) async fn trim(pass: &mut Pass) -> Result<()> {
    for partition in pass.partitions().iter() {
        let trimmed = pass.inspect(partition, |history| {
            let start = end_of_dropped(history, partition.retention.max_bytes)?;
            let files = history.files.iter().take_while(|file| file.extent.first < start);
            Some((start, files.cloned().collect::<Vec<_>>()))
        });
        if let Some((start, files)) = trimmed {
            pass.edit(partition, Edit::Trim { start }, &files);
        }
    }
    pass.flush(STEP).await
}

/// The end of each file and segment, with its size.
fn parts(history: &History) -> impl Iterator<Item = (Offset, u64)> {
    let files = history.files.iter().map(|file| (file.extent.end, file.stored_bytes()));
    files.chain(history.segments.iter().map(|segment| (segment.extent.end, segment.span.length)))
}

fn stored_bytes(history: &History) -> u64 {
    parts(history).map(|(_, bytes)| bytes).sum()
}

fn end_of_dropped(history: &History, max_bytes: Option<u64>) -> Option<Offset> {
    let mut excess_bytes = max_bytes.map_or(0, |max| stored_bytes(history).saturating_sub(max));
    let dropped = parts(history).take_while(|&(end, bytes)| {
        let is_excess = bytes <= excess_bytes;
        excess_bytes = excess_bytes.saturating_sub(bytes);
        end <= history.start || is_excess
    });
    dropped.last().map(|(end, _)| end)
}

/// Rewrites a partition's first file where only a part of it must go.
#[derive(Default)]
pub(super) struct FirstFileRewrites {
    /// The first offset of a file that the start lies in, and since when.
    hidden: HashMap<PartitionId, (Offset, Instant)>,
    /// The offset up to which files were split to fit a size. Some rows cannot be made to.
    split: HashMap<PartitionId, (u64, Offset)>,
}

impl FirstFileRewrites {
    pub async fn run(&mut self, pass: &mut Pass) -> Result<()> {
        let (partitions, parquet_after) = (pass.partitions(), pass.term.options.parquet_after);
        let is_maintained = |id: &PartitionId| partitions.binary_search_by_key(id, |partition| partition.id).is_ok();
        self.hidden.retain(|id, _| is_maintained(id));
        self.split.retain(|id, _| is_maintained(id));
        for partition in partitions.iter() {
            // Where much is written, the whole file soon goes, and need not be rewritten.
            let patience =
                partition.retention.max_age.map_or(parquet_after, |age| parquet_after.min(age / STEPS_PER_AGE));
            let due = pass.inspect(partition, |history| {
                let file = history.files.first()?;
                let now = pass.term.platform.now();
                let hidden_since = self.hidden_since(partition, history, file, now);
                let is_overdue = hidden_since.is_some_and(|since| now.saturating_duration_since(since) >= patience);
                (is_overdue || self.is_too_large(partition, history, file)).then(|| (file.clone(), history.start))
            });
            if let Some((file, start)) = due {
                let result = self.rewrite(pass, partition, &file, start).await;
                pass.tolerate(partition, result)?;
                pass.flush_if_due(STEP).await?;
            }
        }
        pass.flush(STEP).await
    }

    fn hidden_since(
        &mut self,
        partition: &MaintainedPartition,
        history: &History,
        file: &FileEntry,
        now: Instant,
    ) -> Option<Instant> {
        let first = file.extent.first;
        if first >= history.start {
            return None;
        }
        let known = self.hidden.get(&partition.id).filter(|(known, _)| *known == first);
        let since = known.map_or(now, |&(_, since)| since);
        self.hidden.insert(partition.id, (first, since));
        Some(since)
    }

    /// A file from before the limit was set, or lowered, may alone keep the partition far over it.
    fn is_too_large(&self, partition: &MaintainedPartition, history: &History, file: &FileEntry) -> bool {
        let was_split = |&(size, end): &(u64, Offset)| size == partition.file_max_bytes && file.extent.end <= end;
        partition.retention.max_bytes.is_some_and(|max| {
            file.stored_bytes() / 2 > partition.file_max_bytes
                && !self.split.get(&partition.id).is_some_and(was_split)
                && stored_bytes(history) > max.saturating_add(max / FILES_PER_LIMIT)
        })
    }

    async fn rewrite(
        &mut self,
        pass: &mut Pass,
        partition: &MaintainedPartition,
        file: &FileEntry,
        start: Offset,
    ) -> Result<()> {
        let (shared, mut rewrite) = (Arc::clone(&pass.shared), Rewrite::new(pass, partition));
        let mut blocks = scan(&shared.bucket, partition, file).await?;
        blocks.skip_to(start);
        while let Some(block) = blocks.next().await? {
            if let Some(kept) = block.within(start, Offset::MAX) {
                rewrite.push(file.schema, kept).await?;
            }
        }
        rewrite.end_file().await?;
        let edit = Edit::Replace { first: file.extent.first, end: file.extent.end, files: rewrite.written };
        pass.edit(partition, edit, std::slice::from_ref(file));
        self.split.insert(partition.id, (partition.file_max_bytes, file.extent.end));
        Ok(())
    }
}
