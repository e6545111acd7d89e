//! Walks through a partition in either direction, a block at a time.

use std::time::Duration;

use axum::http::StatusCode;
use ids::Offset;
use tiered_storage::{Block, Read};

use super::ApiError;
use crate::views::ReadablePartition;

/// How much further back each probe looks than the one before.
const GALLOP: i64 = 4;
/// How long offsets without a record wait for one, so that following a quiet view does not cost a request for each
/// change of its base.
const GAP_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Cursor {
    pub number: u32,
    pub partition: ReadablePartition,
    /// Forward, the first offset that is wanted. Backward, the first that is not.
    pub offset: Offset,
    pub is_backward: bool,
}

impl Cursor {
    /// Waits until a walk forward would get somewhere.
    pub async fn arrival(&self) {
        self.partition.served_past(self.offset).await;
        if !matches!(self.partition, ReadablePartition::View(_)) {
            return;
        }
        let record = async {
            let mut offset = self.offset;
            loop {
                match self.partition.read(offset).await {
                    Ok(Read::Gap { end }) => offset = end,
                    Ok(Read::AtEnd) => self.partition.served_past(offset).await,
                    _ => return,
                }
                tokio::task::consume_budget().await;
            }
        };
        let _ = tokio::time::timeout(GAP_HOLD, record).await;
    }

    /// The next block with a record that is wanted. It may hold others too.
    pub async fn block(&mut self) -> Result<Option<Block>, ApiError> {
        if self.is_backward {
            let block = block_before(&self.partition, self.offset).await?;
            if block.is_none() {
                self.offset = self.offset.min(self.partition.stored().start_offset());
            }
            return Ok(block);
        }
        match self.partition.read(self.offset).await? {
            Read::Block(block) => return Ok(Some(block)),
            Read::Gap { end } => self.offset = end,
            Read::AtEnd | Read::Unavailable(_) => {}
            Read::OutOfRange => {
                let Self { number, offset, .. } = &*self;
                let start = self.partition.stored().start_offset();
                let why = if *offset < start { format!("it now starts at {start}") } else { "it ends before".into() };
                let text = format!("partition {number} has no offset {offset}: {why}");
                return Err(ApiError(StatusCode::RANGE_NOT_SATISFIABLE, text));
            }
        }
        Ok(None)
    }

    /// The rows of a block that are wanted, in the order of the walk.
    pub fn rows(&self, block: &Block) -> Box<dyn Iterator<Item = usize> + Send> {
        let here = block.row_at(self.offset);
        if self.is_backward {
            Box::new((block.row_at(self.partition.stored().start_offset())..here).rev())
        } else {
            Box::new(here..block.batch.num_rows())
        }
    }

    /// Moves past the record at `last`, or else past the whole block.
    pub fn pass(&mut self, block: &Block, last: Option<Offset>) {
        self.offset = if self.is_backward {
            last.unwrap_or(block.first_offset())
        } else {
            last.unwrap_or(block.last_offset()) + 1
        };
    }
}

/// The block of the last record before `end`. Partitions are read forward only, and a jump, compaction or a view may
/// leave any number of offsets empty, so this gallops back to some record and then halves the rest.
pub(super) async fn block_before(partition: &ReadablePartition, end: Offset) -> Result<Option<Block>, ApiError> {
    let start = partition.stored().start_offset();
    let end = end.min(partition.stored().served_end());
    let first_from = async |offset| {
        Ok::<_, ApiError>(match partition.read(offset).await? {
            Read::Block(block) if block.row_at(offset) < block.row_at(end) => Some(block),
            _ => None,
        })
    };
    let mut empty_from = end;
    let mut step = 1_i64;
    let mut block = loop {
        if empty_from <= start {
            return Ok(None);
        }
        let probe = empty_from.saturating_sub(step).max(start);
        match first_from(probe).await? {
            Some(block) => break block,
            None => (empty_from, step) = (probe, step.saturating_mul(GALLOP)),
        }
    };
    while block.last_offset() + 1 < empty_from {
        let probe = Offset(i64::midpoint(block.last_offset().0 + 1, empty_from.0));
        match first_from(probe).await? {
            Some(later) => block = later,
            None => empty_from = probe,
        }
    }
    Ok(Some(block))
}
