//! What views ask of a stored topic.

use ids::Sequence;
use tiered_storage::{Block, Partition, Read, Topic};

/// The block with the topic's last change, if it has any.
pub async fn newest_block(topic: &Topic) -> tiered_storage::Result<Option<Block>> {
    let mut newest: Option<(Sequence, Block)> = None;
    for partition in partitions(topic) {
        let Some(last) = partition.last_offset().filter(|last| *last >= partition.copied_end()) else { continue };
        if let Read::Block(block) = partition.read(last).await? {
            let sequence = block.last_sequence()?;
            if newest.as_ref().is_none_or(|(newest, _)| sequence > *newest) {
                newest = Some((sequence, block));
            }
        }
    }
    Ok(newest.map(|(_, block)| block))
}

pub fn partitions(topic: &Topic) -> impl Iterator<Item = Partition> {
    (0..topic.partition_count()).filter_map(|number| topic.partition(number))
}
