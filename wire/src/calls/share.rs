//! What the broker that a share consumer fetches from asks of the group's coordinator.
//!
//! Any broker can read any partition. So the coordinator looks for the records and locks them, and only their offsets
//! pass between brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use ids::Offset;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::unconstrained;
use tokio::time::{sleep, sleep_until, timeout};
use uuid::Uuid;

use super::Call;
use crate::backend::{OffsetQuery, Partition, PartitionError, Topic};
use crate::broker::Broker;
use crate::fetch::share_session::ShareSession;
use crate::group::{Acknowledgement, Coordinator, Delivery, GroupSettings, PartitionKey, Taker};
use crate::records::batch::Batch;
use crate::{clock, random};

/// A longer poll is answered with no records, and its client asks again.
const WAIT_MAX: Duration = Duration::from_secs(5);
/// A client that asks not to wait still expects the records that exist, and preparing them takes a moment.
const WAIT_MIN: Duration = Duration::from_millis(50);
const START_WAIT: Duration = Duration::from_secs(5);
const CONCURRENT_LOOKUPS_MAX: usize = 16;

/// A topic's id, and a partition's number.
pub(crate) type SharedPartition = (Uuid, i32);

/// The ranges rise, and do not overlap.
pub(crate) type Acknowledgements = Vec<(Range<Offset>, Acknowledgement)>;

/// Locks records for a member, and waits for some if there are none.
#[derive(Serialize, Deserialize)]
pub(crate) struct Acquire {
    pub taker: Taker,
    pub partitions: Vec<SharedPartition>,
    pub records_max: i64,
    pub max_bytes: usize,
    pub wait: Duration,
}

/// One partition, while a member looks for records in it.
struct Search<'a> {
    shard: &'a Coordinator,
    group: &'a str,
    settings: &'a GroupSettings,
    freed: &'a Notify,
    id: SharedPartition,
    key: PartitionKey,
    partition: Arc<dyn Partition>,
}

impl Search<'_> {
    /// The batch with the next record to deliver, and the offset from which it answers.
    async fn next(self) -> (Self, Result<(Offset, Batch), PartitionError>) {
        let found = loop {
            let freed = self.freed.notified();
            let Some(offset) = self.shard.wanted_share(self.group, &self.key, self.id.0, self.settings) else {
                freed.await;
                continue;
            };
            let read = tokio::select! {
                biased;
                read = self.settings.isolation().read(self.partition.as_ref(), offset) => read,
                () = freed => continue,
            };
            match read {
                Err(PartitionError::OutOfRange) if offset < self.partition.start_offset() => {
                    self.shard.skip_share(self.group, &self.key, self.partition.start_offset());
                }
                // An operator has moved the group past the end, which may yet get there.
                Err(PartitionError::OutOfRange) => std::future::pending().await,
                read => {
                    break read
                        .and_then(|batch| batch.decompressed().map_err(|_| PartitionError::Unreadable))
                        .map(|batch| (offset, batch));
                }
            }
        };
        (self, found)
    }
}

impl Call for Acquire {
    const METHOD: &str = "acquire-records";
    /// Of the partitions that gave records or an error.
    type Reply = Vec<(SharedPartition, Result<Vec<Delivery>, i16>)>;

    async fn answer(&self, broker: &Broker) -> Result<Self::Reply, ResponseError> {
        let deadline = clock::now() + self.wait.clamp(WAIT_MIN, WAIT_MAX);
        let group = &*self.taker.group;
        let shard = broker.groups.of(group)?;
        shard.confirm().await?;
        let settings = broker.administration.current().group(group);
        if self.max_bytes == 0 {
            sleep_until(deadline).await;
            return Ok(Vec::new());
        }
        // It starts in all of a member's topics at once, since the member may come to the others' brokers only much later.
        let asked = BTreeSet::from_iter(self.partitions.iter().copied());
        let mut topics = shard.share_topics(group, &self.taker.member);
        topics.extend(asked.iter().map(|id| id.0));
        let (mut found, mut begun) = (Vec::new(), Vec::new());
        for topic in topics.into_iter().filter_map(|id| broker.backend.topic_by_id(id)) {
            match broker.begin_share(&shard, group, topic.as_ref()).await {
                Ok(()) => {
                    let ids = asked.range((topic.id(), 0)..=(topic.id(), i32::MAX));
                    found.extend(ids.filter_map(|id| Some((*id, topic.clone(), topic.partition(id.1)?))));
                    begun.push(topic);
                }
                // One topic without a leader must not hold up the others.
                Err(ResponseError::NotLeaderOrFollower | ResponseError::KafkaStorageError) => {}
                Err(error) => return Err(error),
            }
        }
        // So that no partition waits behind those that always have records.
        let first = random::within(0..found.len().max(1));
        found.rotate_left(first);
        let freed = shard.share_signal(group).unwrap_or_default();
        let search = |(id, topic, partition): (SharedPartition, Arc<dyn Topic>, _)| {
            let key = (topic.name().to_owned(), id.1);
            Search { shard: &shard, group, settings: &settings, freed: &freed, id, key, partition }.next()
        };
        let mut searches: FuturesUnordered<_> = found.into_iter().map(search).collect();
        // librdkafka asks one broker at a time, once for each of that one's partitions, so it must not be kept from the others.
        let mut elsewhere = pin!(async {
            sleep(WAIT_MIN).await;
            let followed = begun
                .iter()
                .flat_map(|topic| (0..topic.partition_count()).map(move |number| (topic, (topic.id(), number))));
            let others = followed
                .filter(|(_, id)| !asked.contains(id))
                .filter_map(|(topic, id)| Some(search((id, topic.clone(), topic.partition(id.1)?))));
            let mut others: FuturesUnordered<_> = others.collect();
            while let Some((_, found)) = others.next().await {
                if found.is_ok() {
                    return;
                }
            }
            std::future::pending().await
        });
        let mut outcomes = BTreeMap::<_, Result<Vec<Delivery>, i16>>::new();
        let mut records = 0;
        let mut bytes = 0;
        while records < self.records_max && clock::now() < deadline {
            // Unconstrained, or the runtime's fairness would make a ready read look like one that has to wait.
            let (search, found) = match unconstrained(searches.next()).now_or_never().flatten() {
                Some(ready) => ready,
                None if records > 0 => break,
                None => tokio::select! {
                                    biased;
                                    Some(ready) = searches.next() => ready,
                                    () = sleep_until(deadline) => break,
                () = &mut elsewhere => break,
                                },
            };
            let (offset, batch) = match found {
                Ok(found) => found,
                Err(error) => {
                    outcomes.entry(search.id).or_insert(Err(ResponseError::from(error).code()));
                    continue;
                }
            };
            let runs = if batch.aborted_from.is_some() { Vec::new() } else { batch.record_runs() };
            let record_bytes =
                batch.size_bytes().div_ceil(runs.iter().map(|run| run.end - run.start).sum::<i64>().max(1) as usize);
            // As in a fetch, the first record may be too large.
            let fitting = (self.max_bytes.saturating_sub(bytes) / record_bytes).max(usize::from(records == 0)) as i64;
            if fitting == 0 {
                break;
            }
            let (span, wanted) = (offset..batch.next_offset(), fitting.min(self.records_max - records));
            let acquired = shard.acquire_share(&self.taker, &search.key, (span, &runs), wanted, &settings);
            let count: i64 = acquired.iter().map(|Delivery(offsets, _)| offsets.end - offsets.start).sum();
            records += count;
            bytes += record_bytes * count as usize;
            if count > 0
                && let Ok(all) = outcomes.entry(search.id).or_insert(Ok(Vec::new()))
            {
                all.extend(acquired);
            }
            searches.push(search.next());
        }
        Ok(outcomes.into_iter().collect())
    }
}

/// It answers once they are durable, with each partition's error code.
#[derive(Serialize, Deserialize)]
pub(crate) struct Acknowledge {
    pub taker: Taker,
    pub partitions: Vec<(PartitionKey, Acknowledgements)>,
}

impl Call for Acknowledge {
    const METHOD: &str = "acknowledge-records";
    type Reply = Vec<i16>;

    async fn answer(&self, broker: &Broker) -> Result<Vec<i16>, ResponseError> {
        let shard = broker.groups.of(&self.taker.group)?;
        let settings = broker.administration.current().group(&self.taker.group);
        let outcomes =
            self.partitions.iter().map(|(key, all)| shard.acknowledge_share(&self.taker, key, all, &settings));
        let codes = outcomes.map(|outcome| outcome.err().map_or(0, |error| error.code())).collect();
        shard.saved().await.map(|()| codes)
    }
}

/// Frees what a session holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Release(Taker);

impl Call for Release {
    const METHOD: &str = "release-records";
    type Reply = ();

    async fn answer(&self, broker: &Broker) -> Result<(), ResponseError> {
        broker.groups.of(&self.0.group).map(|shard| shard.release_share(&self.0))
    }
}

impl Broker {
    /// If the coordinator does not answer, the locks run out.
    pub(crate) async fn end_share_session(&self, session: ShareSession) {
        let _ = self.ask_coordinator(&session.taker.group.clone(), &Release(session.taker)).await;
    }

    /// Starts a group in all of a topic's partitions, by its `share.auto.offset.reset`, unless it has begun there.
    pub(crate) async fn begin_share(
        &self,
        shard: &Coordinator,
        group: &str,
        topic: &dyn Topic,
    ) -> Result<(), ResponseError> {
        if shard.has_begun_share(group, topic.name(), topic.id()) {
            return Ok(());
        }
        let settings = self.administration.current().group(group);
        let query = settings.start(clock::unix_ms());
        let start_of = |number| {
            let partition = topic.partition(number);
            let isolation = settings.isolation();
            async move {
                let partition = partition.ok_or(PartitionError::Unavailable)?;
                // First, so that a record that comes while none is found by its time is not passed over.
                let end = partition.find_offset(OffsetQuery::End).await?.ok_or(PartitionError::Unavailable)?;
                let start = partition.find_offset(query).await?.map_or(end.offset, |found| found.offset);
                Ok::<_, PartitionError>(isolation.limit(partition.as_ref(), start))
            }
        };
        let starts =
            stream::iter(0..topic.partition_count()).map(start_of).buffered(CONCURRENT_LOOKUPS_MAX).try_collect();
        let starts: Vec<_> = timeout(START_WAIT, starts).await.unwrap_or(Err(PartitionError::Unavailable))?;
        shard.begin_share(group, topic.name(), topic.id(), &starts)?;
        // Or a restart would choose a later end, and pass over what has come since.
        shard.saved().await
    }
}
