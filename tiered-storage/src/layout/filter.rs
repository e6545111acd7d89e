//! Reads only some rows of a row group: first the few columns that tell which, then the rest of those rows.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, DataType};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use serde::{Deserialize, Serialize};

use super::parquet::Footer;
use crate::block::{Block, Offsets};
use crate::{Error, Result};

/// Picks rows from batches of one schema.
pub trait RowFilter: Send + Sync + 'static {
    /// What it picked is cached under this, so no other filter of the process may have it.
    fn id(&self) -> u64;
    /// The columns that [`RowFilter::matching`] reads: a name, and for a struct that of a field.
    fn columns(&self) -> Vec<Vec<String>>;
    /// False only if it would pick no row of a row group.
    fn may_match(&self, statistics: &RowGroupStatistics) -> bool;
    fn matching(&self, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError>;
}

/// Which letters a row group has in its `op` column. Parquet's least and greatest value say too little of that.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ops {
    first: u8,
    /// A bit for each letter.
    all: u32,
}

fn bit(letter: u8) -> u32 {
    1 << (letter % 32)
}

impl Ops {
    pub fn of(batch: &RecordBatch) -> Option<Self> {
        let mut letters = batch.column_by_name("op")?.as_string_opt::<i32>()?.iter().map(|op| op?.bytes().next());
        let first = letters.next()??;
        Some(Self { first, all: letters.try_fold(bit(first), |all, letter| Some(all | bit(letter?)))? })
    }

    pub fn then(self, later: Self) -> Self {
        Self { first: self.first, all: self.all | later.all }
    }
}

/// What a file's footer says of one row group.
pub struct RowGroupStatistics<'a> {
    footer: &'a Footer,
    number: usize,
    ops: Option<Ops>,
}

pub struct FieldStatistics {
    pub has_nulls: bool,
    pub has_values: bool,
    /// A value at most the least and one at least the greatest, each an array of one.
    pub bounds: Option<[ArrayRef; 2]>,
}

impl RowGroupStatistics<'_> {
    pub fn first_op(&self) -> Option<u8> {
        self.ops.map(|ops| ops.first)
    }

    pub fn has_op(&self, letter: u8) -> bool {
        self.ops.is_none_or(|ops| ops.all & bit(letter) != 0)
    }

    /// A field of a struct, unless it is a list.
    pub fn field(&self, parent: &str, name: &str) -> Option<FieldStatistics> {
        let DataType::Struct(fields) = self.footer.schema.field_with_name(parent).ok()?.data_type() else {
            return None;
        };
        let (leaves, group) =
            (self.footer.metadata.parquet_schema(), self.footer.metadata.metadata().row_groups().get(self.number)?);
        let leaf = leaves.columns().iter().position(|leaf| leaf.path().parts() == [parent, name])?;
        let nulls = group.columns().get(leaf)?.statistics()?.null_count_opt()?;
        let converter = StatisticsConverter::from_column_index(leaf, fields.find(name)?.1, leaves).ok()?;
        let bounds = converter.row_group_mins([group]).ok().zip(converter.row_group_maxes([group]).ok());
        let bounds = bounds.map(<[_; 2]>::from).filter(|bounds| bounds.iter().all(|bound| bound.null_count() == 0));
        Some(FieldStatistics { has_nulls: nulls > 0, has_values: nulls < group.num_rows().cast_unsigned(), bounds })
    }
}

impl Footer {
    pub fn statistics(&self, number: usize) -> RowGroupStatistics<'_> {
        RowGroupStatistics { footer: self, number, ops: self.groups.get(number).and_then(|group| group.ops) }
    }

    /// The caller has checked `bytes` against the row group's checksum.
    pub fn filter_row_group(&self, number: usize, bytes: Bytes, filter: &dyn RowFilter) -> Result<Block> {
        let (leaves, wanted) = (self.metadata.parquet_schema(), filter.columns());
        let is_wanted = |leaf: &usize| wanted.iter().any(|path| leaves.column(*leaf).path().parts().starts_with(path));
        let projection = ProjectionMask::leaves(leaves, (0..leaves.num_columns()).filter(is_wanted));
        let few = self.decode_with(number, bytes.clone(), |reader| reader.with_projection(projection))?;
        let matching = filter.matching(&few).map_err(Error::codec)?;
        match matching.count_set_bits() {
            0 => Ok(Block::new(RecordBatch::new_empty(self.schema.clone()), Offsets::Sparse(Vec::new().into()))),
            all if all == matching.len() => self.decode_row_group(number, bytes),
            rows => {
                let selection = RowSelection::from_boolean_buffer(matching);
                self.block(
                    number,
                    &self.decode_with(number, bytes, |reader| reader.with_row_selection(selection))?,
                    rows,
                )
            }
        }
    }
}
