//! Rows with their offsets, and the summaries by which they are found.

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, UInt64Type};
use arrow_array::{Array, RecordBatch};
use arrow_buffer::ScalarBuffer;
use ids::{Epoch, Offset, Sequence};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The size of the blocks that are stored in segments and served from Parquet.
pub(crate) const BLOCK_BYTES: u64 = 1 << 20;

/// What a batch costs beyond its arrays' own account: reference counts, buffer headers and the queues that hold it.
const OVERHEAD_BYTES_PER_BATCH: u64 = 1024;

/// One or more records of a partition, in offset order.
#[derive(Debug, Clone)]
pub struct Block {
    pub batch: RecordBatch,
    pub offsets: Offsets,
    /// The leader epoch of all its records.
    pub leader_epoch: Epoch,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Offsets {
    /// The first row's offset. The others follow it without a gap.
    Dense(Offset),
    /// One offset for each row, rising.
    Sparse(ScalarBuffer<i64>),
}

impl FromIterator<Offset> for Offsets {
    fn from_iter<I: IntoIterator<Item = Offset>>(offsets: I) -> Self {
        Self::Sparse(offsets.into_iter().map(|offset| offset.0).collect())
    }
}

impl Block {
    /// The offset of a row of `batch`.
    pub fn offset(&self, row: usize) -> Offset {
        match &self.offsets {
            Offsets::Dense(first) => *first + row as i64,
            Offsets::Sparse(offsets) => offsets.get(row).copied().map_or(Offset::MAX, Offset),
        }
    }

    pub fn first_offset(&self) -> Offset {
        self.offset(0)
    }

    pub fn last_offset(&self) -> Offset {
        self.offset(self.batch.num_rows().saturating_sub(1))
    }

    /// The first row at or after `offset`, or the number of rows if there is none.
    pub fn row_at(&self, offset: Offset) -> usize {
        match &self.offsets {
            Offsets::Dense(first) => offset.saturating_since(*first).min(self.batch.num_rows() as i64) as usize,
            Offsets::Sparse(offsets) => offsets.partition_point(|&each| each < offset.0),
        }
    }

    /// The rows from offset `from` up to `until`, without a copy. `None` if there are none.
    pub fn within(self, from: Offset, until: Offset) -> Option<Self> {
        let (start, end) = (self.row_at(from), self.row_at(until));
        (start < end).then(|| self.slice(start, end))
    }

    /// In microseconds.
    pub fn timestamps(&self) -> Result<&[i64]> {
        timestamps(&self.batch)
    }

    pub fn last_sequence(&self) -> Result<Sequence> {
        Ok(Sequence(sequences(&self.batch)?.last().copied().unwrap_or(0)))
    }

    /// A block whose epoch is yet to be looked up: only a partition knows it.
    pub(crate) fn new(batch: RecordBatch, offsets: Offsets) -> Self {
        Self { batch, offsets, leader_epoch: Epoch::default() }
    }

    /// The rows from `start` up to `end`, without a copy.
    pub(crate) fn slice(self, start: usize, end: usize) -> Self {
        let end = end.min(self.batch.num_rows());
        let start = start.min(end);
        if end - start == self.batch.num_rows() {
            return self;
        }
        let offsets = match &self.offsets {
            Offsets::Dense(_) => Offsets::Dense(self.offset(start)),
            Offsets::Sparse(offsets) => Offsets::Sparse(offsets.slice(start, end - start)),
        };
        Self { batch: self.batch.slice(start, end - start), offsets, leader_epoch: self.leader_epoch }
    }

    pub(crate) fn extent(&self) -> Result<Extent> {
        Ok(Extent {
            first: self.first_offset(),
            end: self.last_offset() + 1,
            max_timestamp: timestamps(&self.batch)?.iter().copied().max().unwrap_or(i64::MIN),
            max_sequence: Sequence(sequences(&self.batch)?.iter().copied().max().unwrap_or(0)),
        })
    }

    /// The first row that reaches the target.
    pub(crate) fn find(&self, target: Target) -> Result<Option<usize>> {
        Ok(match target {
            Target::Offset(offset) => Some(self.row_at(offset)).filter(|&row| row < self.batch.num_rows()),
            Target::Timestamp(wanted) => timestamps(&self.batch)?.iter().position(|&each| each >= wanted),
            Target::Sequence(Sequence(wanted)) => sequences(&self.batch)?.iter().position(|&each| each >= wanted),
        })
    }
}

pub(crate) fn timestamps(batch: &RecordBatch) -> Result<&[i64]> {
    let column = batch.column_by_name("timestamp").and_then(|any| any.as_primitive_opt::<TimestampMicrosecondType>());
    let column = column.filter(|column| column.null_count() == 0);
    Ok(column.ok_or_else(|| Error::refused("a batch needs a `timestamp` column of microseconds, not null"))?.values())
}

fn sequences(batch: &RecordBatch) -> Result<&[u64]> {
    let column = batch.column_by_name("sequence").and_then(|any| any.as_primitive_opt::<UInt64Type>());
    let column = column.filter(|column| column.null_count() == 0);
    Ok(column.ok_or_else(|| Error::refused("a batch needs a `sequence` column of UInt64, not null"))?.values())
}

/// What a batch that owns its buffers takes.
pub(crate) fn memory_bytes(batch: &RecordBatch) -> u64 {
    buffer_bytes(batch) + overhead_bytes(batch)
}

/// What a batch takes beside its buffers.
pub(crate) fn overhead_bytes(batch: &RecordBatch) -> u64 {
    // Every array and buffer is an allocation of its own, which its account leaves out.
    2 * (batch.get_array_memory_size() as u64).saturating_sub(buffer_bytes(batch)) + OVERHEAD_BYTES_PER_BATCH
}

fn buffer_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| column.get_buffer_memory_size() as u64).sum()
}

/// The bytes of the values alone: what the rows take once merged with others.
pub(crate) fn value_bytes(batch: &RecordBatch) -> u64 {
    let size = |column: &dyn Array| column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size());
    batch.columns().iter().map(|column| size(column) as u64).sum()
}

/// What a seek looks for: the first record whose value is at least this.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Target {
    Offset(Offset),
    Timestamp(i64),
    Sequence(Sequence),
}

/// A summary of consecutive records: enough to tell whether a seek ends among them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub first: Offset,
    /// The last record's offset plus one.
    pub end: Offset,
    pub max_timestamp: i64,
    pub max_sequence: Sequence,
}

impl Extent {
    pub fn reaches(&self, target: Target) -> bool {
        match target {
            Target::Offset(offset) => self.end > offset,
            Target::Timestamp(timestamp) => self.max_timestamp >= timestamp,
            Target::Sequence(sequence) => self.max_sequence >= sequence,
        }
    }

    /// These records followed by `later`.
    pub fn then(self, later: Self) -> Self {
        Self {
            first: self.first,
            end: later.end,
            max_timestamp: self.max_timestamp.max(later.max_timestamp),
            max_sequence: self.max_sequence.max(later.max_sequence),
        }
    }
}

impl Target {
    /// The index of the first item that reaches the target, or the number of items.
    pub fn position<T>(self, items: &[T], extent: impl Fn(&T) -> &Extent) -> usize {
        match self {
            // Timestamps are not ordered.
            Self::Timestamp(_) => items.iter().position(|item| extent(item).reaches(self)).unwrap_or(items.len()),
            Self::Offset(_) | Self::Sequence(_) => items.partition_point(|item| !extent(item).reaches(self)),
        }
    }
}
