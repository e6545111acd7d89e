//! Lets the many views of one partition follow its tail together.
//!
//! Each view pays for every batch that it looks at and every fetch that it answers, however few rows those have. So new
//! changes are handed to the views in rounds, as one batch, and the more readers a round had, the later the next may
//! start. A few readers, or changes that come seldom, never wait.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_select::concat::concat_batches;
use futures::FutureExt;
use ids::Offset;
use parking_lot::Mutex;
use tiered_storage::{Block, Offsets, Partition, Read, Topic};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

/// Several times what a reader costs, so that rounds take only part of a core.
const PAUSE_PER_READER: Duration = Duration::from_micros(300);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// With fewer readers there is no pause, and nothing is merged.
const READERS_MIN: u32 = 8;
/// A round with more than this has large batches already.
const MERGED_MAX_BYTES: usize = 2 << 20;
/// The last round's batch, and one for readers that are late.
const MERGED_KEPT: usize = 2;

/// The rounds of all partitions that have views.
#[derive(Default)]
pub struct AllRounds(Mutex<HashMap<(Uuid, u32), Weak<Rounds>>>);

impl AllRounds {
    pub fn of(&self, topic: &Topic, number: u32) -> Option<Arc<Rounds>> {
        let mut all = self.0.lock();
        let shared = all.entry((topic.id(), number)).or_default();
        let rounds = match shared.upgrade() {
            Some(rounds) => rounds,
            None => Arc::new(Rounds { stored: topic.partition(number)?, round: Mutex::default() }),
        };
        *shared = Arc::downgrade(&rounds);
        Some(rounds)
    }
}

pub struct Rounds {
    stored: Partition,
    round: Mutex<Round>,
}

#[derive(Default)]
struct Round {
    from: Offset,
    until: Offset,
    /// Those that had read all before it.
    readers: u32,
    next_at: Option<Instant>,
    merged: VecDeque<Block>,
    revision: u64,
}

impl Rounds {
    /// Waits for a round that reaches past `offset`, which is below the served end, and returns where that ends.
    pub async fn reach(&self, offset: Offset) -> Offset {
        loop {
            let next_at = {
                let mut round = self.round.lock();
                if offset >= round.until && round.next_at.is_none_or(|at| at <= Instant::now()) {
                    self.start(&mut round);
                }
                match round.next_at {
                    Some(at) if offset >= round.until => at,
                    _ => {
                        round.readers = round.readers.saturating_add((offset == round.from).into());
                        return round.until.max(offset + 1);
                    }
                }
            };
            sleep_until(next_at).await;
        }
    }

    fn start(&self, round: &mut Round) {
        let revision = self.stored.revision();
        let from = round.until;
        let until = self.stored.served_end();
        let readers = round.readers;
        let mut merged = std::mem::take(&mut round.merged);
        let is_crowded = readers >= READERS_MIN;
        merged.truncate(if is_crowded && revision == round.revision { MERGED_KEPT - 1 } else { 0 });
        if let Some(block) = is_crowded.then(|| self.merge(from, until)).flatten() {
            merged.push_front(block);
        }
        let next_at = is_crowded.then(|| Instant::now() + PAUSE_MAX.min(PAUSE_PER_READER * readers));
        *round = Round { from, until, readers: 0, next_at, merged, revision };
    }

    /// The batches from `from` on that can be one, if there are several.
    fn merge(&self, from: Offset, until: Offset) -> Option<Block> {
        let mut blocks = Vec::<Block>::new();
        let mut next = from;
        let mut bytes = 0;
        while next < until
            && bytes < MERGED_MAX_BYTES
            && !self.stored.is_history(next)
            && let Some(Ok(Read::Block(block))) = self.stored.read(next).now_or_never()
            && let Some(block) = block.within(next, until).filter(|block| block.offsets == Offsets::Dense(next))
            && blocks.first().is_none_or(|first| {
                first.leader_epoch == block.leader_epoch
                    && Arc::ptr_eq(first.batch.schema_ref(), block.batch.schema_ref())
            })
        {
            next = block.last_offset() + 1;
            bytes += block.batch.get_array_memory_size();
            blocks.push(block);
        }
        let [first, _, ..] = blocks.as_slice() else { return None };
        let batch = concat_batches(first.batch.schema_ref(), blocks.iter().map(|block| &block.batch)).ok()?;
        Some(Block { batch, offsets: Offsets::Dense(from), leader_epoch: first.leader_epoch })
    }

    /// As [`Partition::read`], with a round's changes as one block.
    pub async fn read(&self, offset: Offset) -> tiered_storage::Result<Read> {
        let merged = {
            let round = self.round.lock();
            let holds = |block: &&Block| (block.first_offset()..=block.last_offset()).contains(&offset);
            round.merged.iter().find(holds).filter(|_| round.revision == self.stored.revision()).cloned()
        };
        match merged {
            Some(block) => Ok(Read::Block(block)),
            None => self.stored.read(offset).await,
        }
    }
}
