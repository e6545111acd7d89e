//! Keeps only the last record of each key. Offsets stay as they were.
//!
//! A round notes the last offset of each key from where the previous round ended, until its table is full. Then it
//! rewrites the files up to there without the records that the table supersedes. Files are committed oldest first, so
//! a tombstone goes only after every earlier record of its key has.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use ids::Offset;

use super::partitions::MaintainedPartition;
use super::pass::Pass;
use super::rewrite::{Rewrite, scan};
use crate::block::Block;
use crate::index::{Compacted, Edit, History};
use crate::journal::clock::millis;
use crate::layout::parquet::FileEntry;
use crate::{Compaction, Error, Result, RowKey, RowKeys};

/// The times at which tombstones were compacted are kept to one part in this many of their retention.
const MARKS_PER_RETENTION: u64 = 16;

/// The last offset of each key. Two halves take less room than an aligned `u128`.
#[derive(Default)]
struct Latest {
    offsets: HashMap<[u64; 2], Offset>,
    /// Records from here on were not looked at.
    end: Offset,
    saw_tombstone: bool,
    is_full: bool,
}

fn halves(key: u128) -> [u64; 2] {
    [(key >> 64) as u64, key as u64]
}

pub(super) async fn compact(pass: &mut Pass) -> Result<()> {
    for partition in pass.partitions().iter() {
        let Some(compaction) = partition.retention.compaction else { continue };
        let now_ms = pass.term.clock.now_ms();
        if let Some(round) = pass.inspect(partition, |history| Round::due(history, partition, compaction, now_ms)) {
            let result = compact_partition(pass, partition, round, compaction).await;
            pass.tolerate(partition, result)?;
        }
    }
    pass.flush("compact").await
}

/// What a round starts from.
struct Round {
    files: Vec<FileEntry>,
    compacted: Compacted,
    /// Records from here on are too young to take part, or not yet in Parquet.
    until: Offset,
    /// Tombstones before this offset have been kept long enough.
    expired_end: Option<Offset>,
}

impl Round {
    /// A round reads the whole partition, so a large one waits until a third of it is new.
    fn due(history: &History, partition: &MaintainedPartition, compaction: Compaction, now_ms: u64) -> Option<Self> {
        let compacted = &history.compacted;
        let mut until = history.files.last().map_or(Offset::ZERO, |last| last.extent.end);
        if !compaction.min_age.is_zero() {
            until = until.min(history.ages.end_of_older(millis(compaction.min_age), now_ms).unwrap_or(Offset::ZERO));
        }
        let until = until.max(compacted.end);
        let files = history.files.iter().take_while(|file| file.extent.first < until);
        let (mut old_bytes, mut new_bytes) = (0, 0);
        for file in files.clone() {
            let is_new = file.extent.end.min(until) > compacted.end;
            *(if is_new { &mut new_bytes } else { &mut old_bytes }) += file.stored_bytes();
        }
        let has_expired = |at_ms: u64| now_ms.saturating_sub(at_ms) >= millis(compaction.tombstone_retention);
        let expired = compacted.tombstones.iter().take_while(|&&(_, at_ms)| has_expired(at_ms));
        let expired_end = expired.last().map(|&(end, _)| end);
        let is_due = (new_bytes > 0 && (old_bytes <= partition.file_max_bytes || 2 * new_bytes >= old_bytes))
            || compacted.unfinished
            || expired_end.is_some();
        is_due.then(|| Self { files: files.cloned().collect(), compacted: compacted.clone(), until, expired_end })
    }
}

async fn compact_partition(
    pass: &mut Pass,
    partition: &MaintainedPartition,
    round: Round,
    compaction: Compaction,
) -> Result<()> {
    let Round { files, mut compacted, until, expired_end } = round;
    let latest = Arc::new(note_keys(pass, partition, &files, compacted.end..until).await?);
    let expired_end = expired_end.unwrap_or(Offset::MIN);
    let cleaner =
        Cleaner { latest: Arc::clone(&latest), expired_end, row_keys: Arc::clone(&pass.term.options.row_keys) };
    compacted.reach = latest.end;
    pass.edit(partition, Edit::Compacted(compacted.clone()), &[]);
    for file in files.iter().take_while(|file| file.extent.first < latest.end) {
        compact_file(pass, partition, file, &cleaner).await?;
        pass.flush_if_due("compact").await?;
    }

    (compacted.end, compacted.unfinished) = (latest.end, latest.is_full);
    compacted.tombstones.retain(|&(end, _)| end > expired_end);
    if latest.saw_tombstone {
        let step_ms = (millis(compaction.tombstone_retention) / MARKS_PER_RETENTION).max(1);
        let at_ms = pass.term.clock.now_ms().div_ceil(step_ms).saturating_mul(step_ms);
        compacted.tombstones.pop_if(|&mut (_, last_ms)| last_ms == at_ms);
        compacted.tombstones.push((latest.end, at_ms));
    }
    pass.edit(partition, Edit::Compacted(compacted), &[]);
    Ok(())
}

async fn note_keys(
    pass: &Pass,
    partition: &MaintainedPartition,
    files: &[FileEntry],
    offsets: Range<Offset>,
) -> Result<Latest> {
    let Range { start: from, end: until } = offsets;
    let (shared, options) = (&pass.shared, &pass.term.options);
    let mut latest = Latest { end: from, ..Latest::default() };
    for file in files.iter().filter(|file| file.extent.end > from) {
        let mut blocks = scan(&shared.bucket, partition, file).await?;
        blocks.skip_to(from);
        while let Some(block) = blocks.next().await?.and_then(|block| block.within(Offset::MIN, until)) {
            let (row_keys, max_keys) = (Arc::clone(&options.row_keys), options.compaction_max_keys);
            let note = move || {
                latest.note(&block, &keys(&row_keys, &block)?, max_keys.max(1));
                Ok(latest)
            };
            latest = shared.bucket.inner.maintainer.run(note).await?;
            if latest.is_full {
                return Ok(latest);
            }
        }
    }
    Ok(Latest { end: until, ..latest })
}

impl Latest {
    fn note(&mut self, block: &Block, keys: &[RowKey], max_keys: usize) {
        for (row, &(key, is_tombstone)) in keys.iter().enumerate().skip(block.row_at(self.end)) {
            if let Some(key) = key.map(halves) {
                if self.offsets.len() >= max_keys && !self.offsets.contains_key(&key) {
                    self.is_full = true;
                    return;
                }
                self.offsets.insert(key, block.offset(row));
                self.saw_tombstone |= is_tombstone;
            }
            self.end = block.offset(row) + 1;
        }
    }
}

fn keys(row_keys: &RowKeys, block: &Block) -> Result<Vec<RowKey>> {
    let keys = row_keys(&block.batch).map_err(Error::codec)?;
    if keys.len() == block.batch.num_rows() {
        Ok(keys)
    } else {
        Err(Error::codec("a batch's keys do not match its rows"))
    }
}

#[derive(Clone)]
struct Cleaner {
    latest: Arc<Latest>,
    expired_end: Offset,
    row_keys: RowKeys,
}

impl Cleaner {
    /// The records that stay.
    fn clean(&self, block: Block) -> Result<Block> {
        let stays = |(row, (key, is_tombstone)): (usize, RowKey)| {
            let (offset, Some(key)) = (block.offset(row), key) else { return true };
            let superseded = self.latest.offsets.get(&halves(key)).is_some_and(|&last| last > offset);
            !(superseded || (is_tombstone && offset < self.expired_end))
        };
        let stays: Vec<bool> = keys(&self.row_keys, &block)?.into_iter().enumerate().map(stays).collect();
        let offsets = stays.iter().enumerate().filter(|&(_, &stays)| stays).map(|(row, _)| block.offset(row)).collect();
        let batch = filter_record_batch(&block.batch, &BooleanArray::from(stays)).map_err(Error::codec)?;
        Ok(Block::new(batch, offsets))
    }
}

async fn compact_file(
    pass: &mut Pass,
    partition: &MaintainedPartition,
    file: &FileEntry,
    cleaner: &Cleaner,
) -> Result<()> {
    let (shared, mut rewrite) = (Arc::clone(&pass.shared), Rewrite::new(pass, partition));
    let (mut blocks, mut kept_rows) = (scan(&shared.bucket, partition, file).await?, 0);
    while let Some(block) = blocks.next().await? {
        let cleaner = cleaner.clone();
        let kept = shared.bucket.inner.maintainer.run(move || cleaner.clean(block)).await?;
        kept_rows += kept.batch.num_rows() as u64;
        rewrite.push(file.schema, kept).await?;
    }
    if kept_rows < file.rows || !rewrite.written.is_empty() {
        rewrite.end_file().await?;
        let edit = Edit::Clean { first: file.extent.first, end: file.extent.end, files: rewrite.written };
        pass.edit(partition, edit, std::slice::from_ref(file));
    }
    Ok(())
}
