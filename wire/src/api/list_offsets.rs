//! ListOffsets 1–10: the start, the end, by time, and the largest timestamp. No tier is told apart from another.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ApiKey, ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::Instant;

use super::partition::{LOOKUP_WAIT, led_partition, look_up};
use super::{Answer, Api, Request};
use crate::backend::{FoundOffset, Isolation, OffsetQuery, Partition};
use crate::broker::Broker;
use crate::clock;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I8, I32, I64, field};
use crate::net::access::Operation;

/// A look-up by time may read from storage.
const CONCURRENT_LOOKUPS_MAX: usize = 16;

const PARTITION: &[Field] =
    &[field("partition_index", I32), field("current_leader_epoch", I32).since(4), field("timestamp", I64)];

pub(super) const API: Api = Api {
    key: ApiKey::ListOffsets,
    versions: 1..=10,
    layout: &[
        field("replica_id", I32),
        field("isolation_level", I8).since(2),
        field("topics", Structs(&[field("name", Text), field("partitions", Structs(PARTITION))])),
        field("timeout_ms", I32).since(10),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ListOffsetsRequest = request.decode()?;
    let deadline = clock::now() + LOOKUP_WAIT;
    let isolation = Isolation::of_level(body.isolation_level);
    let mut seen = HashSet::new();
    let mut lookups = Vec::new();
    for asked in &body.topics {
        let topic = request.topic(broker, Operation::Describe, &asked.name);
        for wanted in &asked.partitions {
            let found = led_partition(&topic, wanted.partition_index, Epoch(wanted.current_leader_epoch));
            let is_repeated = found.is_ok() && !seen.insert((&asked.name, wanted.partition_index));
            let partition = if is_repeated { Err(ResponseError::InvalidRequest) } else { found };
            lookups.push(Lookup { partition, timestamp: wanted.timestamp });
        }
    }
    let mut finds =
        stream::iter(lookups).map(|lookup| find(lookup, isolation, deadline)).buffered(CONCURRENT_LOOKUPS_MAX);

    let mut topics = Vec::with_capacity(body.topics.len());
    for asked in &body.topics {
        let mut partitions = Vec::with_capacity(asked.partitions.len());
        for wanted in &asked.partitions {
            let found = finds.next().await.unwrap_or(Ok(None));
            partitions.push(describe(found, request.version).with_partition_index(wanted.partition_index));
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(asked.name.clone()).with_partitions(partitions));
    }
    request.respond(&ListOffsetsResponse::default().with_topics(topics))
}

type Found = Result<Option<FoundOffset>, ResponseError>;

struct Lookup {
    partition: Result<Arc<dyn Partition>, ResponseError>,
    timestamp: i64,
}

async fn find(Lookup { partition, timestamp }: Lookup, isolation: Isolation, deadline: Instant) -> Found {
    let partition = partition?;
    let query = match timestamp {
        0.. => OffsetQuery::Timestamp(timestamp),
        -1 => OffsetQuery::End,
        -2 | -4 => OffsetQuery::Start, // -4 is the start of the local log
        -3 => OffsetQuery::MaxTimestamp,
        -5 => return Ok(None), // the last offset in Kafka's own tiered storage
        _ => return Err(ResponseError::UnsupportedVersion),
    };
    let Some(found) = look_up(deadline, partition.find_offset(query)).await? else { return Ok(None) };
    let limit = isolation.limit(partition.as_ref(), Offset::MAX);
    Ok(match query {
        OffsetQuery::Start => Some(found),
        // The epoch of the end may not be that of an earlier offset.
        OffsetQuery::End if limit < found.offset => {
            Some(FoundOffset { offset: limit, leader_epoch: Epoch::UNKNOWN, ..found })
        }
        OffsetQuery::End => Some(found),
        OffsetQuery::Timestamp(_) | OffsetQuery::MaxTimestamp => Some(found).filter(|found| found.offset < limit),
    })
}

fn describe(found: Found, version: i16) -> ListOffsetsPartitionResponse {
    let nothing = ListOffsetsPartitionResponse::default().with_timestamp(-1).with_offset(-1);
    match found {
        Ok(Some(found)) => nothing
            .with_offset(found.offset.0)
            .with_timestamp(found.timestamp_ms.unwrap_or(-1))
            .with_leader_epoch(if version >= 4 { found.leader_epoch.0 } else { -1 }),
        Ok(None) => nothing,
        Err(error) => nothing.with_error_code(error.code()),
    }
}
