//! Decides where and when a partition is rendered, so that many consumers cost one rendering and none delays the tail.
//!
//! - The last few rows of a partition are rendered by the fetch that wants them: a thread hop would cost more.
//! - Anything else is a job on another thread. Fetches at the same offset share it, and it outlives them.
//! - Jobs near the end, further back in the tail and in history have separate lanes. That of history has low priority.
//! - A job never waits for storage, so a slow store holds no place in a lane.
//! - While a consumer reads one part of a backlog, the next is rendered.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Context;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use ids::Offset;
use parking_lot::Mutex;
use tiered_storage::{Block, Read, Workers};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use wire::{Batch, Codec};

use super::batches::{BatchRun, Renderers};
use super::cache::{BatchCache, PartitionKey};
use crate::views::ReadablePartition;

/// What one job renders: a client's default fetch of a partition.
const JOB_BYTES: usize = 1 << 20;
/// How far ahead of a consumer batches are made ready.
const AHEAD_BYTES: usize = 2 << 20;
const READS_AHEAD_MAX: usize = 4;
/// Jobs that a lane holds beyond those it runs. Further fetches wait, and leave nothing behind if they end first.
const QUEUED_JOBS_MAX: usize = 6;
/// A fetch this close to the end renders for itself, if the block's arrays are this small.
const INLINE_RECORDS_MAX: i64 = 32;
const INLINE_BLOCK_MAX_BYTES: usize = 128 << 10;
/// A fetch this close to the end counts as keeping up.
const LIVE_RECORDS_MAX: i64 = 4096;

/// The first batch of a job, or why there is none.
pub type RenderOutcome = Result<Batch, Arc<anyhow::Error>>;
type Job = Shared<BoxFuture<'static, RenderOutcome>>;

pub struct RenderScheduler {
    compression: Option<Codec>,
    cache: Mutex<BatchCache>,
    renderers: Renderers,
    jobs: Mutex<HashMap<(PartitionKey, Offset), Job>>,
    live: Arc<Lane>,
    backlog: Arc<Lane>,
    history: Arc<Lane>,
    /// Where a read ahead is under way.
    reads_ahead: Mutex<HashSet<(PartitionKey, Offset)>>,
}

struct Lane {
    places: Arc<Semaphore>,
    /// Not the runtime's blocking threads: jobs would rotate over dozens of those, and the allocator keeps memory for
    /// each thread.
    workers: Workers,
}

impl Lane {
    fn new(threads: usize, prepare: fn()) -> Arc<Self> {
        Arc::new(Self {
            places: Arc::new(Semaphore::new(threads + QUEUED_JOBS_MAX)),
            workers: Workers::new("render", threads, prepare),
        })
    }

    async fn run(&self, work: impl FnOnce() -> anyhow::Result<Batch> + Send + 'static) -> anyhow::Result<Batch> {
        // Looking for a block can start a task that loads it.
        let runtime = Handle::current();
        let job = move || {
            let _entered = runtime.enter();
            Ok(work())
        };
        self.workers.run(job).await?
    }
}

impl RenderScheduler {
    pub fn new(compression: Option<Codec>, cache_max_bytes: u64) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            compression,
            cache: Mutex::new(BatchCache::new(cache_max_bytes as usize)),
            renderers: Renderers::default(),
            jobs: Mutex::default(),
            live: Lane::new(cores, || ()),
            backlog: Lane::new(cores.div_ceil(2), || ()),
            history: Lane::new(cores.div_ceil(2), tiered_storage::lower_priority),
            reads_ahead: Mutex::default(),
        }
    }
}

/// One partition's way to the scheduler.
#[derive(Clone)]
pub struct PartitionRenderer {
    pub scheduler: Arc<RenderScheduler>,
    pub key: PartitionKey,
    pub records: ReadablePartition,
}

impl PartitionRenderer {
    /// The same, but blind to what was rendered before the last compaction.
    pub fn current(&self) -> Self {
        Self { key: (self.key.0, self.key.1, self.records.revision()), ..self.clone() }
    }

    /// The batch for `offset`, if it is cached or being rendered.
    pub async fn existing(&self, offset: Offset) -> Option<RenderOutcome> {
        if let Some(batch) = self.scheduler.cache.lock().get(self.key, offset) {
            return Some(Ok(batch));
        }
        let job = self.scheduler.jobs.lock().get(&(self.key, offset))?.clone();
        Some(job.await)
    }

    /// The batch for `offset`, whose first record is in `block`.
    pub async fn render(&self, offset: Offset, block: Block) -> RenderOutcome {
        let behind = self.records.served_end() - offset;
        // A view has fewer records than offsets.
        let rows_in_block = (block.batch.num_rows() - block.row_at(offset)) as i64;
        let offsets_after_block = offset + behind - block.last_offset() - 1;
        if rows_in_block + offsets_after_block <= INLINE_RECORDS_MAX
            && self.scheduler.renderers.is_ready(block.batch.schema_ref())
            && block.batch.get_array_memory_size() <= INLINE_BLOCK_MAX_BYTES
        {
            return Ok(self.run(offset, block, |_| None)?);
        }
        let lane = match behind {
            ..=LIVE_RECORDS_MAX => &self.scheduler.live,
            _ if self.records.is_history(offset) => &self.scheduler.history,
            _ => &self.scheduler.backlog,
        };
        let place = lane.places.clone().acquire_owned().await;
        let job = {
            // A job is forgotten only after its batches are cached, so under this lock it is in one place or the other.
            let mut jobs = self.scheduler.jobs.lock();
            if let Some(batch) = self.scheduler.cache.lock().get(self.key, offset) {
                return Ok(batch);
            }
            let start = || self.start_job(offset, block, lane.clone(), place);
            jobs.entry((self.key, offset)).or_insert_with(start).clone()
        };
        job.await
    }

    fn start_job(&self, offset: Offset, block: Block, lane: Arc<Lane>, place: impl Send + 'static) -> Job {
        let partition = self.clone();
        let scheduler = self.scheduler.clone();
        let key = self.key;
        let task = tokio::spawn(async move {
            let work = move || partition.run(offset, block, |next| partition.block_in_memory(next));
            let outcome = lane.run(work).await;
            scheduler.jobs.lock().remove(&(key, offset));
            drop(place);
            outcome
        });
        task.map(|outcome| Ok(outcome.map_err(anyhow::Error::from).flatten()?)).boxed().shared()
    }

    fn block_in_memory(&self, offset: Offset) -> Option<Block> {
        match self.records.read(offset).now_or_never()? {
            Ok(Read::Block(block)) => Some(block),
            _ => None,
        }
    }

    /// Renders and caches from `offset` on, through `block` and those that `following` gives. Returns the first batch.
    fn run(
        &self,
        offset: Offset,
        mut block: Block,
        following: impl Fn(Offset) -> Option<Block>,
    ) -> anyhow::Result<Batch> {
        let until_offset = self.scheduler.cache.lock().next_start(self.key, offset).unwrap_or(Offset::MAX);
        let mut run = BatchRun::new(offset, until_offset, JOB_BYTES);
        while let ControlFlow::Continue(next_offset) = run.add(&block, &self.scheduler.renderers)?
            && let Some(next) = following(next_offset)
        {
            block = next;
        }
        let mut rendered = run.finish()?;
        if let Some(codec) = self.scheduler.compression {
            rendered.iter_mut().for_each(|entry| entry.batch = entry.batch.clone().compressed(codec));
        }
        let first = rendered.first().context("storage returned a block without that offset")?.batch.clone();
        let mut cache = self.scheduler.cache.lock();
        rendered.into_iter().for_each(|entry| cache.insert(self.key, entry));
        Ok(first)
    }

    /// Starts on what a consumer that is about to be at `offset` will want next.
    pub fn prepare(&self, offset: Offset) {
        let end = self.records.served_end();
        if end - offset <= INLINE_RECORDS_MAX {
            return;
        }
        let missing = self.scheduler.cache.lock().first_missing(self.key, offset, AHEAD_BYTES);
        let Some(missing) = missing.filter(|missing| *missing < end) else { return };
        let mut reads_ahead = self.scheduler.reads_ahead.lock();
        if reads_ahead.len() >= READS_AHEAD_MAX || !reads_ahead.insert((self.key, missing)) {
            return;
        }
        let partition = self.clone();
        tokio::spawn(async move {
            // A failure is reported when the consumer gets there.
            if let Ok(Read::Block(block)) = partition.records.read(missing).await {
                let _ = partition.render(missing, block).await;
            }
            partition.scheduler.reads_ahead.lock().remove(&(partition.key, missing));
        });
    }
}
