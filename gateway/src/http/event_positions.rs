//! Finds the transaction of an event from the place that its `source` block gives, which is inside that transaction.

use std::cmp::Ordering;

use capture::{EventPlace, EventSyntax, StoredChange};
use ids::Offset;
use tiered_storage::{Block, Partition, Read, Topic};

use crate::views::partitions;

/// Where transactions interleave, how many blocks after the first that might have the event are looked at.
const BLOCKS_SCANNED_MAX: usize = 64;
/// Of other topics, for an event of another table.
const OTHER_PARTITIONS_MAX: usize = 1_000;

/// Its sequence. `None` if the text is no such place, or no stored change has it.
pub(super) async fn sequence_of(topic: &Topic, syntax: EventSyntax, text: &str) -> tiered_storage::Result<Option<u64>> {
    let Some(place) = (syntax.parse)(text) else { return Ok(None) };
    let others = topic.journal().topics().into_iter().filter(|other| other.id() != topic.id());
    let others: Vec<_> =
        others.flat_map(|other| Vec::from_iter(partitions(&other))).take(OTHER_PARTITIONS_MAX).collect();
    for partition in Vec::from_iter(partitions(topic)).into_iter().chain(others) {
        if let Some(sequence) = find(&partition, syntax, &place).await? {
            return Ok(Some(sequence));
        }
    }
    Ok(None)
}

async fn block_from(partition: &Partition, offset: Offset) -> tiered_storage::Result<Option<Block>> {
    Ok(if let Read::Block(block) = partition.read(offset).await? { block.within(offset, Offset::MAX) } else { None })
}

async fn find(partition: &Partition, syntax: EventSyntax, place: &EventPlace) -> tiered_storage::Result<Option<u64>> {
    let compare = |block: &Block, row| (syntax.compare)(StoredChange { batch: &block.batch, row }, place);
    let mut low = partition.start_offset().max(partition.copied_end());
    let mut high = partition.served_end();
    while low < high {
        let middle = low + (high - low) / 2;
        match block_from(partition, middle).await? {
            Some(block) if compare(&block, 0) == Some(Ordering::Less) => low = block.first_offset() + 1,
            _ => high = middle,
        }
    }
    // Only a log of one piece interleaves.
    for _ in 0..if place.file == 0 { BLOCKS_SCANNED_MAX } else { 2 } {
        let Some(block) = block_from(partition, low).await? else { break };
        let is_at_place = |(row, op)| op != change::Op::Read && compare(&block, row) == Some(Ordering::Equal);
        let found = change::layout::ops(&block.batch).into_iter().flatten().enumerate().position(is_at_place);
        if let Some(row) = found {
            let offset = block.offset(row);
            return block
                .within(offset, offset + 1)
                .map(|it| it.last_sequence().map(|sequence| sequence.0))
                .transpose();
        }
        low = block.last_offset() + 1;
    }
    Ok(None)
}
