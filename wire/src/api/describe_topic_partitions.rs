//! DescribeTopicPartitions 0: what Metadata tells, a page at a time.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{ApiKey, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use super::metadata::Describer;
use super::{Answer, Api, Request, text};
use crate::backend::is_topic_name;
use crate::broker::Broker;
use crate::connection::guard::Kind::{Nullable, Structs, Text};
use crate::connection::guard::{I32, field};
use crate::group::OFFSETS_TOPIC;
use crate::net::access::{Operation, Resource};

/// Kafka's default.
const PAGE_MAX: i32 = 2000;

pub(super) const API: Api = Api {
    key: ApiKey::DescribeTopicPartitions,
    versions: 0..=0,
    layout: &[
        field("topics", Structs(&[field("name", Text)])),
        field("response_partition_limit", I32),
        field("cursor", Nullable(&[field("topic_name", Text), field("partition_index", I32)])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeTopicPartitionsRequest = request.decode()?;
    let mut names: BTreeSet<TopicName> = body.topics.into_iter().map(|topic| topic.name).collect();
    if names.is_empty() {
        let all = broker.backend.topics();
        let visible = all.iter().filter(|topic| request.may(Operation::Describe, Resource::Topic(topic.name())));
        names.extend(visible.map(|topic| TopicName(text(topic.name()))));
    }
    let (from_name, from_index) =
        body.cursor.map(|cursor| (cursor.topic_name, cursor.partition_index.max(0))).unwrap_or_default();
    let describer = Describer::new(broker, &request);
    let mut room = body.response_partition_limit.clamp(1, PAGE_MAX);
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names.range(from_name.clone()..) {
        let described = DescribeTopicPartitionsResponseTopic::default().with_name(Some(name.clone()));
        let topic =
            match request.topic(broker, Operation::Describe, name) {
                Ok(topic) => topic,
                Err(error) => {
                    let is_misspelt = error == ResponseError::UnknownTopicOrPartition && !is_topic_name(name);
                    response.topics.push(described.with_error_code(
                        if is_misspelt { ResponseError::InvalidTopicException } else { error }.code(),
                    ));
                    continue;
                }
            };
        let first = if *name == from_name { from_index.min(topic.partition_count()) } else { 0 };
        let end = topic.partition_count().min(first + room);
        if room > 0 {
            response.topics.push(
                described
                    .with_topic_id(topic.id())
                    .with_is_internal(topic.name() == OFFSETS_TOPIC)
                    .with_partitions(
                        describer.partitions(topic.as_ref(), first..end).into_iter().map(describe).collect(),
                    )
                    .with_topic_authorized_operations(request.principal.operations(Resource::Topic(name))),
            );
        }
        room -= end - first;
        if end < topic.partition_count() {
            response.next_cursor = Some(Cursor::default().with_topic_name(name.clone()).with_partition_index(end));
            break;
        }
    }
    request.respond(&response)
}

fn describe(partition: MetadataResponsePartition) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(partition.partition_index)
        .with_leader_id(partition.leader_id)
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(partition.replica_nodes)
        .with_isr_nodes(partition.isr_nodes)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
