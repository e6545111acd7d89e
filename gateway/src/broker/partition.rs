//! A journal's partition as Kafka clients see it.
//!
//! A client is never told of an end below an offset that may have been served. Until a journal's writer has passed its
//! horizon the end is unknown: a fetch past what is here waits, and a request for the end waits or is retried. That is
//! usually over in a moment, so for a few seconds all fetches wait too. If it lasts, as with the database down,
//! history is served with no high watermark.
//!
//! In a cluster the end is also unknown on a node that is out of touch. It serves what it has, and a fetch that finds
//! nothing there is refused, so that the client looks for the leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use ids::{Epoch, NodeId, Offset};
use tiered_storage::{Found, Journal, Leader, Read, Unavailable};
use tokio::time::{Instant, sleep};
use wire::{Batch, EpochEnd, FoundOffset, Leadership, OffsetQuery, PartitionError};

use crate::render::{PartitionRenderer, RenderOutcome, RenderScheduler};
use crate::views::{ReadError, ReadablePartition, ReadableTopic};

/// How long after a start fetches wait for the horizon.
const HORIZON_WAIT: Duration = Duration::from_secs(3);
/// How often a waiting request looks whether the end has become known.
const END_POLL: Duration = Duration::from_millis(20);
/// Some clients fetch again at once after an error.
const FAILURE_PAUSE: Duration = Duration::from_millis(50);

pub struct ServedPartition {
    topic: Arc<str>,
    journal: Journal,
    renderer: PartitionRenderer,
    opened_at: Instant,
    /// So that a client's retries do not repeat the message.
    has_reported_failure: AtomicBool,
}

impl ServedPartition {
    pub fn new(
        topic: &ReadableTopic,
        number: u32,
        opened_at: Instant,
        scheduler: Arc<RenderScheduler>,
    ) -> Option<Arc<Self>> {
        let renderer = PartitionRenderer {
            scheduler,
            key: (topic.id(), number, 0),
            records: topic.partition(number)?.uncommitted(),
        };
        Some(Arc::new(Self {
            topic: topic.name().into(),
            journal: topic.place_of(number)?.0.journal(),
            renderer,
            opened_at,
            has_reported_failure: false.into(),
        }))
    }

    fn records(&self) -> &ReadablePartition {
        &self.renderer.records
    }

    fn stored(&self) -> &tiered_storage::Partition {
        self.records().stored()
    }

    fn awaits_horizon(&self) -> bool {
        self.opened_at.elapsed() < HORIZON_WAIT && self.stored().end_offset() == Err(Unavailable::BeforeHorizon)
    }

    async fn batch_at(&self, offset: Offset) -> Result<Batch, PartitionError> {
        while self.awaits_horizon() {
            sleep(END_POLL).await;
        }
        let stored = self.stored();
        let records = self.records();
        loop {
            let renderer = self.renderer.current();
            if (stored.start_offset()..records.served_end()).contains(&offset)
                && let Some(outcome) = renderer.existing(offset).await
            {
                return self.deliver(outcome).await;
            }
            match records.read(offset).await {
                Ok(Read::Block(block)) => return self.deliver(Box::pin(renderer.render(offset, block)).await).await,
                Ok(Read::AtEnd | Read::Unavailable(_)) => records.served_past(offset).await,
                // A consumer moves only by what it receives, and its lag would never reach zero.
                Ok(Read::Gap { end }) => return Ok(Batch::marker(end - 1, stored.epoch_at(end - 1))),
                Ok(Read::OutOfRange) => return Err(PartitionError::OutOfRange),
                Err(ReadError::Unavailable) => return Err(PartitionError::Unavailable),
                // The journal or the view reports it, in the log and in its status.
                Err(_) => return unreadable().await,
            }
        }
    }

    async fn committed_batch_at(&self, offset: Offset) -> Result<Batch, PartitionError> {
        let stored = self.stored();
        loop {
            let revision = stored.revision();
            // Also at the end, which it waits for, and out of range, which it refuses.
            let batch = self.batch_at(offset).await?;
            let end = stored.stable_end();
            if offset >= end {
                stored.stable_past(offset).await;
            } else if batch.first_offset() >= end {
                return Ok(Batch::marker(end - 1, stored.epoch_at(end - 1)));
            } else {
                let aborted_from =
                    batch.transactional_producer().and_then(|id| stored.aborted_from(id, batch.first_offset()));
                // Otherwise the batch may have been dropped meanwhile, and its abort forgotten.
                if stored.revision() == revision && offset >= stored.start_offset() {
                    return Ok(batch.with_abort_from(aborted_from));
                }
            }
        }
    }

    async fn deliver(&self, outcome: RenderOutcome) -> Result<Batch, PartitionError> {
        match outcome {
            Ok(batch) => {
                self.renderer.current().prepare(batch.next_offset());
                Ok(batch)
            }
            Err(error) => {
                if !self.has_reported_failure.swap(true, Ordering::Relaxed) {
                    let topic = &*self.topic;
                    let partition = self.renderer.key.1;
                    tracing::error!(topic, partition, "cannot render a change, so consumers stop before it: {error:#}");
                }
                unreadable().await
            }
        }
    }

    async fn find(&self, query: OffsetQuery) -> Result<Option<FoundOffset>, PartitionError> {
        let stored = self.stored();
        let records = self.records();
        let bound =
            |offset| Ok(Some(FoundOffset { offset, timestamp_ms: None, leader_epoch: stored.epoch_at(offset) }));
        let found = match query {
            OffsetQuery::Start => return bound(stored.start_offset()),
            OffsetQuery::End => {
                let end = records.end_within(self.true_end().await?).await;
                return bound(end.map_err(|_| PartitionError::Unreadable)?);
            }
            OffsetQuery::Timestamp(timestamp_ms) => {
                let timestamp = timestamp_ms.saturating_mul(1000);
                let is_complete = self.journal.confirm().await.is_ok();
                match records.offset_for_timestamp(timestamp).await {
                    // That there is no such record is a statement about the end.
                    Ok(None) if !is_complete => {
                        self.true_end().await?;
                        records.offset_for_timestamp(timestamp).await
                    }
                    found => found,
                }
            }
            OffsetQuery::MaxTimestamp => {
                self.true_end().await?;
                records.offset_of_max_timestamp().await
            }
        };
        let describe = |Found { offset, timestamp, leader_epoch }| FoundOffset {
            offset,
            timestamp_ms: Some(timestamp.div_euclid(1000)),
            leader_epoch,
        };
        found.map(|found| found.map(describe)).map_err(|_| PartitionError::Unreadable)
    }

    async fn true_end(&self) -> Result<Offset, PartitionError> {
        self.when_known(|| async { self.journal.confirm().await.and_then(|()| self.stored().end_offset()) }).await
    }

    /// Waits for something that depends on the end. The request's own deadline ends the wait.
    async fn when_known<T, F>(&self, ask: impl Fn() -> F) -> Result<T, PartitionError>
    where
        F: Future<Output = Result<T, Unavailable>>,
    {
        let leader = self.journal.leader();
        loop {
            match ask().await {
                Ok(known) => return Ok(known),
                Err(Unavailable::Stopped) => return Err(PartitionError::Unavailable),
                // The client should ask the new leader.
                Err(_) if self.journal.leader() != leader => return Err(PartitionError::Unavailable),
                Err(_) => sleep(END_POLL).await,
            }
        }
    }
}

async fn unreadable<T>() -> Result<T, PartitionError> {
    sleep(FAILURE_PAUSE).await;
    Err(PartitionError::Unreadable)
}

impl wire::Partition for ServedPartition {
    fn leader_epoch(&self) -> Epoch {
        self.stored().leader_epoch()
    }

    fn leadership(&self) -> Leadership {
        let Leader { epoch, node } = self.journal.leader();
        Leadership { epoch, node }
    }

    fn journal(&self) -> &str {
        self.journal.name()
    }

    fn followers(&self) -> Vec<NodeId> {
        self.journal.followers()
    }

    fn start_offset(&self) -> Offset {
        self.stored().start_offset()
    }

    fn stored_bytes(&self) -> u64 {
        self.records().stored_bytes()
    }

    fn is_history(&self, offset: Offset) -> bool {
        self.records().is_history(offset)
    }

    fn high_watermark(&self) -> Result<Option<Offset>, PartitionError> {
        match self.stored().end_offset() {
            Ok(end) => Ok(self.records().end_now_within(end)),
            Err(Unavailable::BeforeHorizon) if self.awaits_horizon() => Err(PartitionError::Unavailable),
            Err(Unavailable::BeforeHorizon) => Ok(None),
            Err(Unavailable::LeaseExpired | Unavailable::Stopped) if self.journal.leader().node.is_none() => Ok(None),
            Err(_) => Err(PartitionError::Unavailable),
        }
    }

    fn read(&self, offset: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>> {
        Box::pin(self.batch_at(offset))
    }

    fn stable_end(&self) -> Option<Offset> {
        self.stored().has_transactions().then(|| self.stored().stable_end())
    }

    fn read_committed(&self, offset: Offset) -> BoxFuture<'_, Result<Batch, PartitionError>> {
        if self.stored().has_transactions() { Box::pin(self.committed_batch_at(offset)) } else { self.read(offset) }
    }

    fn find_offset(&self, query: OffsetQuery) -> BoxFuture<'_, Result<Option<FoundOffset>, PartitionError>> {
        Box::pin(self.find(query))
    }

    fn end_of_epoch(&self, leader_epoch: Epoch) -> BoxFuture<'_, Result<Option<EpochEnd>, PartitionError>> {
        Box::pin(async move {
            let end = self.when_known(|| self.stored().end_of_epoch(leader_epoch)).await?;
            Ok(end.map(|end_offset| EpochEnd { leader_epoch, end_offset }))
        })
    }
}
