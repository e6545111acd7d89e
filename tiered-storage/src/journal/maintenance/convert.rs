//! Turns committed segments into Parquet, so that their commits can be deleted. Those from an open transaction on wait.
//!
//! A commit holds its segments in the order of partitions. Taking the partitions in that order, a window of memory at
//! a time, makes one request serve many small segments of a commit.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow_select::concat::concat_batches;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ids::Offset;

use super::partitions::MaintainedPartition;
use super::pass::Pass;
use super::rewrite::Rewrite;
use crate::block::{BLOCK_BYTES, Block};
use crate::cold::Segment;
use crate::index::{CommitInUse, Edit, History, Index, SegmentEntry};
use crate::journal::Shared;
use crate::layout::parquet::LARGE_ROW_BYTES;
use crate::layout::segment::SchemaId;
use crate::layout::transaction_columns::TransactionColumns;
use crate::{Error, JournalOptions, Result};

/// The index holds an entry for each segment and each commit with segments. These bounds keep it small.
const SEGMENTS_MAX: u64 = 200_000;
const COMMITS_MAX: usize = 2_000;
/// Stored bytes fetched at a time.
const WINDOW_MAX_BYTES: u64 = 8 << 20;
const CONCURRENT_READS: usize = 4;

/// `holders` are the commits with segments, oldest first.
fn is_due<'a>(
    holders: impl ExactSizeIterator<Item = &'a CommitInUse> + Clone,
    options: &JournalOptions,
    unix_ms: u64,
) -> bool {
    let Some(oldest) = holders.clone().next() else { return false };
    u128::from(unix_ms.saturating_sub(oldest.written_ms)) >= options.parquet_after.as_millis()
        || holders.len() >= COMMITS_MAX
        || holders.clone().map(|holder| holder.segments).sum::<u64>() >= SEGMENTS_MAX
        || holders.map(|holder| holder.stored_bytes).sum::<u64>() >= options.parquet_after_bytes
}

/// The commits as they would be with only these segments.
fn holders_of(segments: &VecDeque<SegmentEntry>, index: &Index) -> BTreeMap<u64, CommitInUse> {
    let mut holders = BTreeMap::<_, CommitInUse>::new();
    for segment in segments {
        let holder = holders.entry(segment.commit).or_default();
        holder.written_ms = index.holders.get(&segment.commit).map_or(0, |whole| whole.written_ms);
        holder.segments += 1;
        holder.stored_bytes += segment.span.length;
    }
    holders
}

fn stable_segments(history: &History) -> &[SegmentEntry] {
    let end = history.stable_end();
    &history.segments[..history.segments.partition_point(|segment| segment.extent.end <= end)]
}

pub(super) async fn convert(pass: &mut Pass) -> Result<()> {
    let (shared, partitions) = (Arc::clone(&pass.shared), pass.partitions());
    let (mut reader, counts) = {
        let index = shared.index.read();
        let unix_ms = pass.term.platform.unix_ms();
        if !is_due(index.holders.values(), &pass.term.options, unix_ms) {
            return Ok(());
        }
        let segments =
            |partition: &MaintainedPartition| index.partitions.get(&partition.id).map_or(&[][..], stable_segments);
        let waiting = partitions.iter().flat_map(segments).copied().collect();
        // What a long transaction holds back must not cut all other segments into small files.
        if !is_due(holders_of(&waiting, &index).values(), &pass.term.options, unix_ms) {
            return Ok(());
        }
        let counts: Vec<_> = partitions.iter().map(|partition| segments(partition).len()).collect();
        (SegmentReader { shared: &shared, waiting, fetched: VecDeque::new(), taken: 0 }, counts)
    };
    for (partition, count) in partitions.iter().zip(counts).filter(|&(_, count)| count > 0) {
        let end = reader.taken + count;
        let result = convert_partition(pass, partition, &mut reader, end).await;
        pass.tolerate(partition, result)?;
        reader.skip_to(end);
        pass.flush_if_due("convert").await?;
    }
    pass.flush("convert").await
}

/// Converts the reader's segments until it has given `end` in all.
async fn convert_partition(
    pass: &mut Pass,
    partition: &MaintainedPartition,
    reader: &mut SegmentReader<'_>,
    end: usize,
) -> Result<()> {
    let mut rewrite = Rewrite::new(pass, partition);
    let mut offsets: Option<Range<Offset>> = None;
    let transactions =
        Arc::new(pass.inspect(partition, |history| Some(history.transactions.clone())).unwrap_or_default());
    let mut had_transactions = false;
    while reader.taken < end {
        let run = reader.next_run(end).await?;
        let Some(schema) = run.first().map(|(segment, _)| segment.entry.schema) else { break };
        let block = match pass.shared.bucket.inner.maintainer.run(move || decode(run)).await {
            Ok(block) => block,
            // What comes before the damage is converted. Files must precede segments, so the rest cannot be.
            Err(error) => {
                pass.tolerate(partition, Err(error))?;
                break;
            }
        };
        offsets.get_or_insert(block.first_offset()..Offset::ZERO).end = block.last_offset() + 1;
        if TransactionColumns::of(&block.batch).is_none() {
            rewrite.push(schema, block).await?;
            continue;
        }
        had_transactions = true;
        let transactions = Arc::clone(&transactions);
        let block = pass.shared.bucket.inner.maintainer.run(move || transactions.committed_rows(block)).await?;
        rewrite.push(SchemaId::of_schema(block.batch.schema_ref())?, block).await?;
    }
    rewrite.end_file().await?;
    if let Some(Range { start: first, end }) = offsets {
        let files = rewrite.written;
        let edit =
            if had_transactions { Edit::Clean { first, end, files } } else { Edit::Replace { first, end, files } };
        pass.edit(partition, edit, &[]);
    }
    Ok(())
}

/// Checks and joins consecutive segments of one schema.
fn decode(run: Vec<(Segment, Result<Bytes>)>) -> Result<Block> {
    let mut blocks = Vec::with_capacity(run.len());
    for (segment, bytes) in run {
        let bytes = bytes?;
        segment.entry.span.check(&segment.path, &bytes)?;
        blocks.push(segment.decode(&bytes)?);
    }
    match blocks.as_slice() {
        [] => Err(Error::codec("there is no segment to convert")),
        [only] => Ok(only.clone()),
        [first, ..] => {
            let batch = concat_batches(first.batch.schema_ref(), blocks.iter().map(|block| &block.batch));
            Ok(Block::new(batch.map_err(Error::codec)?, first.offsets.clone()))
        }
    }
}

/// The segments to convert, in order, each with its stored bytes or the damage that keeps them from being read.
struct SegmentReader<'a> {
    shared: &'a Shared,
    waiting: VecDeque<SegmentEntry>,
    fetched: VecDeque<(SegmentEntry, Result<Bytes>)>,
    taken: usize,
}

impl SegmentReader<'_> {
    /// Segments that make one block: a job for each of many small ones would cost more than their rows.
    async fn next_run(&mut self, end: usize) -> Result<Vec<(Segment, Result<Bytes>)>> {
        if self.fetched.is_empty() {
            self.fetch_window().await?;
        }
        let index = self.shared.index.read();
        let mut run = Vec::new();
        let mut decoded_bytes = 0;
        let mut last = None::<SegmentEntry>;
        while self.taken < end && decoded_bytes < BLOCK_BYTES {
            let follows = |next: &SegmentEntry| {
                // Joining copies them.
                let is_small = next.decoded_bytes <= LARGE_ROW_BYTES;
                last.is_none_or(|last| is_small && (last.schema, last.extent.end) == (next.schema, next.extent.first))
            };
            let Some((entry, bytes)) = self.fetched.pop_front_if(|(next, _)| follows(next)) else { break };
            run.push((Segment::new(entry, &index, &self.shared.paths), bytes));
            decoded_bytes += entry.decoded_bytes;
            last = Some(entry);
            self.taken += 1;
        }
        Ok(run)
    }

    fn skip_to(&mut self, taken: usize) {
        for _ in self.taken..taken {
            if self.fetched.pop_front().is_none() {
                self.waiting.pop_front();
            }
        }
        self.taken = taken;
    }

    async fn fetch_window(&mut self) -> Result<()> {
        let (mut window, mut bytes) = (Vec::new(), 0);
        let mut ranges = BTreeMap::<u64, Range<u64>>::new();
        while bytes < WINDOW_MAX_BYTES
            && let Some(entry) = self.waiting.pop_front()
        {
            let range = ranges.entry(entry.commit).or_insert(entry.span.start..entry.span.start);
            bytes += entry.span.range().end.saturating_sub(range.end);
            range.end = entry.span.range().end;
            window.push(entry);
        }
        let shared = self.shared;
        let reads = stream::iter(ranges).map(|(commit, range)| async move {
            match shared.bucket.inner.store.get_range(&shared.paths.commits.path(commit), range.clone()).await {
                Err(error) if error.is_retriable() => Err(error),
                read => Ok((commit, (range.start, read))),
            }
        });
        let read: BTreeMap<_, _> = reads.buffer_unordered(CONCURRENT_READS).try_collect().await?;
        for entry in window {
            let (start, bytes) = read.get(&entry.commit).ok_or_else(|| Error::codec("a segment was not fetched"))?;
            self.fetched.push_back((entry, bytes.clone().map(|bytes| entry.span.within(*start, &bytes))));
        }
        Ok(())
    }
}
