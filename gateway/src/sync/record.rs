//! What two deployments can compare of a stored record.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use change::{key_hashes, layout};
use ids::Offset;
use tiered_storage::{Block, Partition, Read};

use crate::services::source::is_local;

#[derive(Clone)]
pub(super) struct Record {
    pub offset: Offset,
    pub sequence: u64,
    pub position: String,
    pub committed_at_us: i64,
    pub digest: String,
    /// It is not a change from the log.
    pub is_local: bool,
}

/// The partition cannot be read now.
pub(super) struct Unreadable;

impl Record {
    /// `None` for an imported record.
    pub fn of(block: &Block, row: usize) -> Option<Self> {
        let batch = block.batch.slice(row, 1);
        let mut digest = u128::from(*layout::op_letters(&batch).ok()?.first()?);
        for side in [layout::BEFORE, layout::AFTER] {
            let rows = layout::rows(&batch, side).ok()?;
            let columns = Vec::from_iter((0..rows.values.num_columns()).filter(|_| rows.values.is_valid(0)));
            digest = digest.rotate_left(1) ^ key_hashes(&rows, &columns).first()?;
        }
        Some(Self {
            offset: block.offset(row),
            sequence: batch.column_by_name(layout::SEQUENCE)?.as_primitive_opt::<UInt64Type>()?.value(0),
            position: batch.column_by_name(layout::POSITION)?.as_string_opt::<i32>()?.value(0).to_owned(),
            committed_at_us: *block.timestamps().ok()?.get(row)?,
            digest: format!("{digest:032x}"),
            is_local: is_local(&batch, 0),
        })
    }

    /// The first from `offset` on.
    pub async fn at(partition: &Partition, offset: Offset) -> Result<Option<Self>, Unreadable> {
        block_from(partition, offset).await?.map(|block| Self::of(&block, 0).ok_or(Unreadable)).transpose()
    }
}

/// It begins with the first record from `offset` on that retention has left.
pub(super) async fn block_from(partition: &Partition, offset: Offset) -> Result<Option<Block>, Unreadable> {
    let offset = offset.max(partition.start_offset());
    match partition.read(offset).await.map_err(|_| Unreadable)? {
        Read::Block(block) => Ok(block.within(offset, Offset::MAX)),
        Read::AtEnd | Read::Gap { .. } => Ok(None),
        Read::OutOfRange | Read::Unavailable(_) => Err(Unreadable),
    }
}
