//! ShareFetch 1–2. Any broker serves it. It is answered as soon as it has a record, whatever `min_bytes` is.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, LeaderIdAndEpoch, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{ApiKey, ShareFetchRequest, ShareFetchResponse};

use super::fetch::RESPONSE_MAX_BYTES;
use super::partition::{LOOKUP_WAIT, look_up};
use super::share_acknowledge::{
    SentBatches, TOPICS, acknowledge, as_partition_error, as_version_1, by_topic, close_if_asked, lock_timeout_ms,
    names,
};
use super::{Answer, Api, Request, error_code};
use crate::backend::{Partition, PartitionError};
use crate::broker::Broker;
use crate::calls::{Acquire, SharedPartition, error_of};
use crate::clock;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{I8, I32, UUID, field};
use crate::fetch::share_session::{CLOSE, OPEN, ShareSession};
use crate::group::{Delivery, Taker};
use crate::net::access::Operation;
use crate::net::quota::Quota;

pub(super) const API: Api = Api {
    key: ApiKey::ShareFetch,
    versions: 1..=2,
    layout: &[
        field("group_id", Text),
        field("member_id", Text),
        field("share_session_epoch", I32),
        field("max_wait_ms", I32),
        field("min_bytes", I32),
        field("max_bytes", I32),
        field("max_records", I32),
        field("batch_size", I32),
        field("share_acquire_mode", I8).since(2),
        field("is_renew_ack", I8).since(2),
        TOPICS,
        field("forgotten_topics_data", Structs(&[field("topic_id", UUID), field("partitions", Values(&I32))])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

#[derive(Default)]
struct Outcome {
    error: Option<ResponseError>,
    acknowledge_code: i16,
    records: Bytes,
    acquired: Vec<Delivery>,
}

type Outcomes = BTreeMap<SharedPartition, Outcome>;

async fn handle(broker: &Broker, request: Request) -> Answer {
    let mut body: ShareFetchRequest = request.decode_from(as_version_1(&request, 24, 2))?;
    let mut sent = SentBatches::new();
    for topic in std::mem::take(&mut body.topics) {
        for partition in topic.partitions {
            let batches = partition
                .acknowledgement_batches
                .into_iter()
                .map(|each| (each.first_offset, each.last_offset, each.acknowledge_types));
            sent.entry((topic.topic_id, partition.partition_index)).or_default().extend(batches);
        }
    }
    let outcomes = answer(broker, &request, &body, sent).await;
    let mut response = ShareFetchResponse::default()
        .with_error_code(error_code(&outcomes))
        .with_acquisition_lock_timeout_ms(lock_timeout_ms(broker, &body.group_id));
    let outcomes = outcomes.unwrap_or_default();
    let reservation =
        broker.fetch_memory.reserve_or_overdraw(outcomes.values().map(|outcome| outcome.records.len()).sum());
    let topics = by_topic(outcomes, describe);
    response
        .responses
        .extend(topics.map(|(id, all)| ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(all)));
    Ok(request.respond(&response)?.holding(reservation))
}

async fn answer(
    broker: &Broker,
    request: &Request,
    body: &ShareFetchRequest,
    sent: SentBatches,
) -> Result<Outcomes, ResponseError> {
    let (group, member) = names(request, &body.group_id, &body.member_id)?;
    let epoch = body.share_session_epoch;
    if epoch == OPEN && sent.values().any(|batches| !batches.is_empty()) {
        return Err(ResponseError::InvalidRequest);
    }
    let (taker, partitions) = {
        let mut slot = request.session.share.lock();
        let session = ShareSession::enter(&mut slot, group, member, epoch)?;
        session.add(sent.keys().copied())?;
        for topic in &body.forgotten_topics_data {
            for index in &topic.partitions {
                session.partitions.remove(&(topic.topic_id, *index));
            }
        }
        let fetches = epoch != CLOSE && body.max_records > 0;
        (session.taker.clone(), Vec::from_iter(session.partitions.iter().copied().filter(|_| fetches)))
    };
    // The records are found while the acknowledgements are stored.
    let (codes, mut outcomes) = futures::join!(
        acknowledge(broker, request, taker.clone(), sent),
        fetch(broker, request, body, taker, partitions)
    );
    codes.into_iter().for_each(|(id, code)| outcomes.entry(id).or_default().acknowledge_code = code);
    close_if_asked(broker, request, epoch).await;
    Ok(outcomes)
}

async fn fetch(
    broker: &Broker,
    request: &Request,
    body: &ShareFetchRequest,
    taker: Taker,
    partitions: Vec<SharedPartition>,
) -> Outcomes {
    let refused = |error| Outcome { error: Some(error), ..Outcome::default() };
    let mut outcomes = Outcomes::new();
    let mut sources = BTreeMap::new();
    for id in partitions {
        let topic = request.topic_by_id(broker, Operation::Read, id.0);
        match topic.and_then(|topic| topic.partition(id.1).ok_or(ResponseError::UnknownTopicOrPartition)) {
            Ok(_) if broker.has_left() => outcomes.extend([(id, refused(ResponseError::NotLeaderOrFollower))]),
            Ok(partition) => sources.extend([(id, partition)]),
            Err(error) => outcomes.extend([(id, refused(error))]),
        }
    }
    if sources.is_empty() {
        return outcomes;
    }
    let quota_bytes = request.principal.quota.as_deref().map_or(usize::MAX, Quota::burst_bytes);
    let call = Acquire {
        taker,
        partitions: sources.keys().copied().collect(),
        records_max: body.max_records.into(),
        max_bytes: usize::try_from(body.max_bytes).unwrap_or(0).min(RESPONSE_MAX_BYTES).min(quota_bytes),
        wait: Duration::from_millis(body.max_wait_ms.try_into().ok().filter(|_| outcomes.is_empty()).unwrap_or(0)),
    };
    let acquired = match broker.ask_coordinator(&call.taker.group, &call).await {
        Ok(acquired) => acquired,
        Err(error) => sources.keys().map(|id| (*id, Err(as_partition_error(error).code()))).collect(),
    };
    let deadline = clock::now() + LOOKUP_WAIT;
    let reads = acquired.into_iter().filter_map(|(id, acquired)| {
        let partition = sources.get(&id)?;
        let reading = async move {
            let mut acquired = acquired.map_err(error_of)?;
            acquired.sort_unstable_by_key(|Delivery(offsets, _)| offsets.start);
            let records = look_up(deadline, read(partition.as_ref(), &acquired)).await?;
            Ok(Outcome { records, acquired, ..Outcome::default() })
        };
        Some(async move { (id, reading.await.unwrap_or_else(refused)) })
    });
    outcomes.extend(join_all(reads.collect::<Vec<_>>()).await);
    outcomes
}

/// Just these records. They are in the cache if this broker is the coordinator, which has just read them.
async fn read(partition: &dyn Partition, acquired: &[Delivery]) -> Result<Bytes, PartitionError> {
    let mut runs: Vec<_> = acquired.iter().map(|Delivery(offsets, _)| offsets.clone()).collect();
    let mut out = Vec::new();
    while let Some(first) = runs.first() {
        let batch = partition.read(first.start).await?.decompressed().map_err(|_| PartitionError::Unreadable)?;
        out.extend_from_slice(&batch.part(&runs).filter(|_| !batch.is_control()).unwrap_or_default());
        runs.retain_mut(|run| {
            run.start = run.start.max(batch.next_offset());
            run.start < run.end
        });
    }
    Ok(out.into())
}

fn describe(index: i32, outcome: Outcome) -> PartitionData {
    let acquired = outcome.acquired.into_iter().map(|Delivery(offsets, deliveries)| {
        AcquiredRecords::default()
            .with_first_offset(offsets.start.0)
            .with_last_offset(offsets.end.0 - 1)
            .with_delivery_count(deliveries)
    });
    PartitionData::default()
        .with_partition_index(index)
        .with_error_code(outcome.error.map_or(0, |error| error.code()))
        .with_acknowledge_error_code(outcome.acknowledge_code)
        .with_current_leader(LeaderIdAndEpoch::default().with_leader_id(-1).with_leader_epoch(-1))
        .with_records(Some(outcome.records))
        .with_acquired_records(acquired.collect())
}
