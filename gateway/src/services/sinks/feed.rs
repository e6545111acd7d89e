//! One partition as a sink reads it, and the group's offset in it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use capture::Problem;
use ids::{Epoch, Offset};
use tiered_storage::{Block, Read};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};
use wire::CommittedOffset;

use super::Context;
use super::status::Report;
use crate::views::{ReadError, ReadablePartition, ReadableTopic};

/// Each save may cost a request to the store.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long records that are served wait for their commit, before a sink that needs it asks for one.
const COMMIT_WAIT: Duration = Duration::from_millis(1200);
const BLOCKS_MAX_BYTES: usize = 8 << 20;

pub(super) struct Route {
    pub group: String,
    pub topic: String,
    pub partition: u32,
}

pub(super) enum Interruption {
    /// To go on from the stored offset, as after a reset.
    Restart,
    Retry(Problem),
    Stop(Problem),
}

impl From<anyhow::Error> for Interruption {
    fn from(error: anyhow::Error) -> Self {
        Self::Retry(Problem::new(format!("its records cannot be read: {error:#}"), "see `logweir status`"))
    }
}

impl From<ReadError> for Interruption {
    fn from(error: ReadError) -> Self {
        if matches!(error, ReadError::Unavailable) { Self::Restart } else { anyhow::Error::from(error).into() }
    }
}

/// Which records a sink may send.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Served,
    /// After a kill the others come again, with other times of capture.
    Committed,
}

/// Dropping it saves its place.
pub(super) struct Feed<'a> {
    pub route: &'a Route,
    pub context: &'a Arc<Context>,
    pub report: &'a Report,
    turns: &'a Semaphore,
    /// As the group has it.
    stored: Option<CommittedOffset>,
    saved_at: Instant,
    /// The next offset to send, and what the sink keeps with it. `None` until it has begun.
    pub place: Option<(Offset, String)>,
    pub has_delivered: bool,
}

impl Drop for Feed<'_> {
    fn drop(&mut self) {
        let _ = self.save();
    }
}

impl<'a> Feed<'a> {
    pub fn open(route: &'a Route, context: &'a Arc<Context>, report: &'a Report, turns: &'a Semaphore) -> Self {
        // If the group is not here, no save will succeed either.
        let stored = context.groups.offset(&route.group, &route.topic, route.partition.cast_signed()).ok().flatten();
        let place = stored.clone().map(|stored| (stored.offset, stored.metadata));
        Self { route, context, report, turns, stored, saved_at: Instant::now(), place, has_delivered: false }
    }

    /// Looked up each time, since a view may be declared anew.
    pub fn topic(&self) -> Result<ReadableTopic, Interruption> {
        self.context.topics.readable(&self.route.topic).ok_or(Interruption::Restart)
    }

    pub fn partition(&self) -> Result<ReadablePartition, Interruption> {
        self.topic()?.partition(self.route.partition).ok_or(Interruption::Restart)
    }

    pub fn save(&mut self) -> Result<(), Interruption> {
        let Some((offset, metadata)) = self.place.clone() else { return Ok(()) };
        let new = CommittedOffset { offset, leader_epoch: Epoch::UNKNOWN, metadata };
        let Route { group, topic, partition } = self.route;
        if !self.context.groups.swap_offset(group, (topic, partition.cast_signed()), self.stored.as_ref(), new.clone())
        {
            return Err(Interruption::Restart);
        }
        self.stored = Some(new);
        self.saved_at = Instant::now();
        Ok(())
    }

    pub async fn save_durably(&mut self) -> Result<(), Interruption> {
        self.save()?;
        let unsaved = |_| Interruption::Retry(Problem::new("its offsets cannot be stored", "check the store"));
        self.context.groups.saved(&self.route.group).await.map_err(unsaved)
    }

    /// Notes that all before `next` is delivered, of which `count` records just now.
    pub fn advance(&mut self, next: Offset, note: String, count: usize) -> Result<(), Interruption> {
        self.place = Some((next, note));
        self.report.sent.fetch_add(count as u64, Ordering::Relaxed);
        self.note_health();
        self.has_delivered |= count > 0;
        self.save_if_due()
    }

    fn note_health(&self) {
        self.report.retries.lock().remove(&(self.route.topic.clone(), self.route.partition));
    }

    fn save_if_due(&mut self) -> Result<(), Interruption> {
        if self.saved_at.elapsed() >= SAVE_INTERVAL { self.save() } else { Ok(()) }
    }

    /// Waits until there may be records from `offset` on, and then for this partition's turn.
    pub async fn wait(&mut self, offset: Offset, reach: Reach) -> Result<SemaphorePermit<'a>, Interruption> {
        loop {
            let partition = self.partition()?;
            let stored = partition.stored();
            if stored.end_offset().is_ok_and(|end| offset > end) || offset < stored.start_offset() {
                break;
            }
            if timeout(SAVE_INTERVAL, partition.served_past(offset)).await.is_err() {
                self.note_health();
            } else if reach == Reach::Served || self.commit_of(offset).await? {
                break;
            }
            self.save_if_due()?;
        }
        self.turn().await
    }

    pub async fn turn(&self) -> Result<SemaphorePermit<'a>, Interruption> {
        self.turns.acquire().await.map_err(|_| Interruption::Restart)
    }

    /// Waits a while for the commit of the record at `offset`, and returns whether that has come.
    async fn commit_of(&self, offset: Offset) -> Result<bool, Interruption> {
        let journal = self.topic()?.place_of(self.route.partition).ok_or(Interruption::Restart)?.0.journal();
        let partition = self.partition()?;
        let mut commits = journal.commits();
        let is_committed = || partition.stored().committed_end() > offset;
        if !is_committed() && timeout(COMMIT_WAIT, commits.changed()).await.is_err() {
            drop(journal.committed());
        }
        Ok(is_committed())
    }

    /// The records from `offset` on that are there now, up to about `rows_max`, and the offset after them.
    pub async fn read(
        &self,
        mut offset: Offset,
        rows_max: usize,
        reach: Reach,
    ) -> Result<(Vec<Block>, Offset), Interruption> {
        let partition = self.partition()?;
        let until = if reach == Reach::Committed { partition.stored().committed_end() } else { Offset::MAX };
        let mut blocks = Vec::new();
        let mut rows = 0;
        let mut size_bytes = 0;
        while rows < rows_max && size_bytes < BLOCKS_MAX_BYTES {
            match partition.read(offset).await? {
                Read::Block(block) if offset < until => {
                    let next = until.min(block.last_offset() + 1);
                    if let Some(block) = block.within(offset, until) {
                        rows += block.batch.num_rows();
                        size_bytes += block.batch.get_array_memory_size();
                        blocks.push(block);
                    }
                    offset = next;
                }
                Read::Gap { end } if offset < until => offset = end.min(until),
                Read::OutOfRange if blocks.is_empty() => return Err(self.out_of_range(offset)),
                _ => break,
            }
        }
        Ok((blocks, offset))
    }

    fn out_of_range(&self, offset: Offset) -> Interruption {
        let Route { group, topic, partition } = self.route;
        Interruption::Stop(Problem::new(
            format!(
                "partition {partition} of {topic} does not have offset {offset}: retention may have dropped records that were never sent"
            ),
            format!("move it with `logweir group reset {group}`, backfill the table if need be"),
        ))
    }
}
