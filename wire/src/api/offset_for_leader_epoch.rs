//! OffsetForLeaderEpoch 2–4. Older versions are only sent by brokers.
//!
//! An end that is too low makes a consumer rewind, so an end that is not yet known is a retriable error.

use ids::{Epoch, Offset};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::partition::{LOOKUP_WAIT, led_partition, look_up};
use super::{Answer, Api, Request, error_code};
use crate::backend::EpochEnd;
use crate::broker::Broker;
use crate::clock;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I32, field};
use crate::net::access::Operation;

const PARTITION: &[Field] = &[field("partition", I32), field("current_leader_epoch", I32), field("leader_epoch", I32)];
const UNDEFINED: EpochEnd = EpochEnd { leader_epoch: Epoch::UNKNOWN, end_offset: Offset::UNKNOWN };

pub(super) const API: Api = Api {
    key: ApiKey::OffsetForLeaderEpoch,
    versions: 2..=4,
    layout: &[
        field("replica_id", I32).since(3),
        field("topics", Structs(&[field("topic", Text), field("partitions", Structs(PARTITION))])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: OffsetForLeaderEpochRequest = request.decode()?;
    let deadline = clock::now() + LOOKUP_WAIT;
    let mut topics = Vec::with_capacity(body.topics.len());
    for asked in body.topics {
        let topic = request.topic(broker, Operation::Describe, &asked.topic);
        let mut partitions = Vec::with_capacity(asked.partitions.len());
        for wanted in asked.partitions {
            let found = match led_partition(&topic, wanted.partition, Epoch(wanted.current_leader_epoch)) {
                Ok(partition) => look_up(deadline, partition.end_of_epoch(Epoch(wanted.leader_epoch))).await,
                Err(error) => Err(error),
            };
            let end = found.ok().flatten().unwrap_or(UNDEFINED);
            partitions.push(
                EpochEndOffset::default()
                    .with_partition(wanted.partition)
                    .with_error_code(error_code(&found))
                    .with_leader_epoch(end.leader_epoch.0)
                    .with_end_offset(end.end_offset.0),
            );
        }
        topics.push(OffsetForLeaderTopicResult::default().with_topic(asked.topic).with_partitions(partitions));
    }
    request.respond(&OffsetForLeaderEpochResponse::default().with_topics(topics))
}
