//! Reads a source's own topics back.

use std::ops::Range;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use capture::LogBatches;
use capture::SourceError;
use futures::{StreamExt, stream};
use ids::Offset;
use tiered_storage::{Block, Partition, Read};

use super::errors::journal_error;

/// The block with the first record from `offset` on that retention has left. Imported records are bytes, and
/// do not count.
pub(super) async fn block_from(partition: &Partition, offset: Offset) -> Result<Option<Block>, SourceError> {
    loop {
        let offset = offset.max(partition.start_offset()).max(partition.copied_end());
        match partition.read(offset).await.map_err(journal_error)? {
            Read::Block(block) => return Ok(Some(block)),
            Read::OutOfRange if offset < partition.start_offset() => {}
            Read::AtEnd | Read::Gap { .. } | Read::OutOfRange => return Ok(None),
            Read::Unavailable(why) => return Err(SourceError::environment(why.to_string(), "check the store")),
        }
    }
}

/// The same, without the records before `from`, and from `until` on.
pub(super) async fn block_within(
    partition: &Partition,
    from: Offset,
    until: Offset,
) -> Result<Option<Block>, SourceError> {
    if from >= until {
        return Ok(None);
    }
    Ok(block_from(partition, from).await?.and_then(|block| block.within(from, until)))
}

/// The records in a range of offsets.
pub(super) fn batches_within(partition: Partition, offsets: Range<Offset>) -> LogBatches {
    let end = offsets.end;
    let batches = stream::try_unfold((partition, offsets.start), move |(partition, next)| async move {
        let block = block_within(&partition, next, end).await?;
        Ok(block.map(|block| (block.batch.clone(), (partition, block.last_offset() + 1))))
    });
    batches.boxed()
}

/// The records at some offsets, in batches. Each batch comes with the numbers that were given with its offsets. Those that
/// retention has taken are left out.
pub(super) async fn records_at(
    partition: &Partition,
    mut wanted: Vec<(Offset, usize)>,
) -> Result<Vec<(RecordBatch, Vec<usize>)>, SourceError> {
    wanted.sort_unstable();
    let mut found = Vec::new();
    let mut rest = wanted.as_slice();
    while let Some((offset, _)) = rest.first()
        && let Some(block) = block_from(partition, *offset).await?
    {
        let (these, later) = rest.split_at(rest.partition_point(|(offset, _)| *offset <= block.last_offset()).max(1));
        let mut rows = Vec::new();
        let mut numbers = Vec::new();
        for (offset, number) in these {
            let row = block.row_at(*offset);
            if row < block.batch.num_rows() && block.offset(row) == *offset {
                rows.push(row as u32);
                numbers.push(*number);
            }
        }
        found.push((take_record_batch(&block.batch, &UInt32Array::from(rows))?, numbers));
        rest = later;
    }
    Ok(found)
}
