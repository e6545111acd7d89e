//! A partition's open and aborted transactions.
//!
//! The invariant: every stored row of a transaction is at or after the first open one's start, or is in an aborted one
//! here, or is committed. Conversion stops at that start and leaves the aborted rows out, so Parquet has only committed
//! rows, and an aborted transaction is forgotten in the commit that drops its last row.

use std::collections::BTreeMap;

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use ids::Offset;
use serde::{Deserialize, Serialize};

use crate::block::Block;
use crate::layout::transaction_columns::TransactionColumns;
use crate::{Error, Result};

/// The field names are part of the stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// The first offset of each producer's.
    open: BTreeMap<i64, Offset>,
    /// The first offset of each, by its producer and the offset of its marker.
    aborted: BTreeMap<(i64, Offset), Offset>,
}

impl Transactions {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.aborted.is_empty()
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.values().min().copied()
    }

    /// The first offset of the aborted transaction that holds a producer's row, if one does.
    pub fn aborted_from(&self, producer: i64, offset: Offset) -> Option<Offset> {
        let (_, first) = self.aborted.range((producer, offset)..=(producer, Offset::MAX)).next()?;
        Some(*first).filter(|first| *first <= offset)
    }

    /// A block from before the first open transaction, without markers, aborted rows and the columns that tell them.
    pub fn committed_rows(&self, block: Block) -> Result<Block> {
        let Some(columns) = TransactionColumns::of(&block.batch) else { return Ok(block) };
        let is_committed = |row| {
            let part = columns.at(row);
            part.marker.is_none() && self.aborted_from(part.producer, block.offset(row)).is_none()
        };
        let stays: Vec<bool> = (0..block.batch.num_rows()).map(is_committed).collect();
        let offsets = stays.iter().enumerate().filter(|&(_, &stays)| stays).map(|(row, _)| block.offset(row)).collect();
        let batch = TransactionColumns::remove_from(&block.batch).map_err(Error::codec)?;
        let batch = filter_record_batch(&batch, &BooleanArray::from(stays)).map_err(Error::codec)?;
        Ok(Block { batch, offsets, leader_epoch: block.leader_epoch })
    }

    /// Notes a producer's rows from `offset` on, or its marker there.
    pub(super) fn note(&mut self, producer: i64, offset: Offset, marker: Option<bool>) {
        let Some(is_commit) = marker else {
            self.open.entry(producer).or_insert(offset);
            return;
        };
        if let Some(first) = self.open.remove(&producer).filter(|_| !is_commit) {
            self.aborted.insert((producer, offset), first);
        }
    }

    /// No segment is left before `end`.
    pub(super) fn forget_before(&mut self, end: Offset) {
        self.aborted.retain(|&(_, marker), _| marker >= end);
    }
}
