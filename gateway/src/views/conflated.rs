//! Leaves out the records that a later one of their window supersedes.
//!
//! That takes two passes: one finds them in a stretch of offsets, and the other serves the rest. A stretch never crosses
//! a multiple of [`SPAN_OFFSETS`], which bounds the keys in memory and is the same for every reader.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::BooleanArray;
use arrow_buffer::BooleanBufferBuilder;
use arrow_select::filter::filter_record_batch;
use events::transform::Conflation;
use ids::Offset;
use tiered_storage::{Block, Scanned};

use super::ReadError;
use super::scan::Scanner;

/// At about 50 bytes a key, a first pass holds at most 13 MB.
pub const SPAN_OFFSETS: i64 = 1 << 18;
/// One for the consumers at the end, and some for those in history.
const STRETCHES_MAX: usize = 4;
/// A first pass lets other tasks run after this many records.
const RECORDS_BETWEEN_YIELDS: usize = 8192;

pub struct Conflated {
    window: Duration,
    stretches: parking_lot::Mutex<VecDeque<Arc<Stretch>>>,
}

struct Stretch {
    offsets: Range<Offset>,
    revision: u64,
    pass: tokio::sync::Mutex<Pass>,
}

/// The first pass. A reader that gives up leaves it for the next to go on with.
struct Pass {
    next: Offset,
    conflation: Conflation,
    /// A bit for each offset.
    superseded: BooleanBufferBuilder,
}

impl Conflated {
    pub fn new(window: Duration) -> Self {
        Self { window, stretches: parking_lot::Mutex::default() }
    }

    pub async fn scan(&self, scanner: &Scanner, from: Offset, until: Offset) -> Result<Scanned, ReadError> {
        let stretch = self.stretch(from, scanner.bound().await?.until.max(until), scanner.revision());
        let Range { start, end } = stretch.offsets;
        let mut pass = stretch.pass.lock().await;
        if pass.next < end {
            pass.run(scanner, start, end).await?;
            pass.conflation = Conflation::new(self.window);
        }
        let Scanned { block, next } = scanner.unconflated(from, until.min(end)).await?;
        let Some(block) = block else { return Ok(Scanned { block, next }) };
        let offsets = || (0..block.batch.num_rows()).map(|row| block.offset(row));
        let stays = |offset: &Offset| !pass.superseded.get_bit((*offset - start) as usize);
        let batch =
            filter_record_batch(&block.batch, &offsets().map(|offset| Some(stays(&offset))).collect::<BooleanArray>());
        let batch = batch.map_err(events::Error::from)?;
        let block = Block { batch, offsets: offsets().filter(stays).collect(), ..block };
        Ok(Scanned { block: Some(block).filter(|block| block.batch.num_rows() > 0), next })
    }

    fn stretch(&self, from: Offset, bound: Offset, revision: u64) -> Arc<Stretch> {
        let mut stretches = self.stretches.lock();
        let known = stretches.iter().position(|each| each.revision == revision && each.offsets.contains(&from));
        let stretch = known.and_then(|index| stretches.remove(index)).unwrap_or_else(|| {
            let end = bound.min(Offset((from.0 / SPAN_OFFSETS + 1) * SPAN_OFFSETS));
            let mut superseded = BooleanBufferBuilder::new(0);
            superseded.resize((end - from) as usize);
            let pass = Pass { next: from, conflation: Conflation::new(self.window), superseded };
            Arc::new(Stretch { offsets: from..end, revision, pass: pass.into() })
        });
        stretches.push_front(stretch.clone());
        stretches.truncate(STRETCHES_MAX);
        stretch
    }
}

impl Pass {
    async fn run(&mut self, scanner: &Scanner, start: Offset, end: Offset) -> Result<(), ReadError> {
        let mut since_yield = 0;
        while self.next < end {
            let Scanned { block, next } = scanner.unconflated(self.next, end).await?;
            if let Some(block) = block {
                let supersede = |offset| self.superseded.set_bit((Offset(offset) - start) as usize, true);
                self.conflation.push(&block.batch, |row| block.offset(row).0, supersede)?;
                since_yield += block.batch.num_rows();
            }
            self.next = next;
            if since_yield >= RECORDS_BETWEEN_YIELDS {
                since_yield = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }
}
