//! AlterShareGroupOffsets 0 and DeleteShareGroupOffsets 0. Both need a group without members.

use ids::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_request::AlterShareGroupOffsetsRequestPartition;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, ApiKey, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
};

use super::authorize::FoundTopic;
use super::{Answer, Api, Request, distinct, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I32, I64, field};
use crate::net::access::Operation;

const TOPIC: &[Field] = &[
    field("topic_name", Text),
    field("partitions", Structs(&[field("partition_index", I32), field("start_offset", I64)])),
];

pub(super) const ALTER: Api = Api {
    key: ApiKey::AlterShareGroupOffsets,
    versions: 0..=0,
    layout: &[field("group_id", Text), field("topics", Structs(TOPIC))],
    handle: |broker, request| Box::pin(alter(broker, request)),
};

pub(super) const DELETE: Api = Api {
    key: ApiKey::DeleteShareGroupOffsets,
    versions: 0..=0,
    layout: &[field("group_id", Text), field("topics", Structs(&[field("topic_name", Text)]))],
    handle: |broker, request| Box::pin(delete(broker, request)),
};

fn check(topic: &FoundTopic, asked: &AlterShareGroupOffsetsRequestPartition) -> Result<(), ResponseError> {
    topic.clone()?.partition(asked.partition_index).ok_or(ResponseError::UnknownTopicOrPartition)?;
    if asked.start_offset < 0 { Err(ResponseError::InvalidRequest) } else { Ok(()) }
}

async fn alter(broker: &Broker, request: Request) -> Answer {
    let body: AlterShareGroupOffsetsRequest = request.decode()?;
    let group = body.group_id.as_str();
    let shard = request.group(broker, Operation::Read, group);
    let find = |name| shard.clone().and_then(|_| request.topic(broker, Operation::Read, name));
    let found: Vec<_> = body.topics.iter().map(|asked| (asked, find(&asked.topic_name))).collect();
    let altering = async {
        let shard = shard.clone()?;
        let mut starts = Vec::new();
        shard.reset_share(group, &starts)?;
        for (asked, found) in &found {
            let Ok(topic) = found else { continue };
            // So that the partitions that are not named start where they would have.
            broker
                .begin_share(&shard, group, topic.as_ref())
                .await
                .map_err(|error| if error.is_retriable() { ResponseError::CoordinatorNotAvailable } else { error })?;
            let valid = asked.partitions.iter().filter(|each| check(found, each).is_ok());
            starts.extend(
                valid.map(|each| {
                    ((topic.name().to_owned(), each.partition_index), topic.id(), Offset(each.start_offset))
                }),
            );
        }
        shard.reset_share(group, &starts)?;
        request.principal.log_change(format_args!("moved the share group {group:?} in {} partitions", starts.len()));
        shard.saved().await
    };
    let outcome = altering.await;
    let topics = found.iter().map(|(asked, found)| {
        let partitions = asked.partitions.iter().map(|each| {
            let answer = AlterShareGroupOffsetsResponsePartition::default().with_partition_index(each.partition_index);
            answer.with_error_code(error_code(&outcome.and(check(found, each))))
        });
        AlterShareGroupOffsetsResponseTopic::default()
            .with_topic_name(asked.topic_name.clone())
            .with_topic_id(found.as_ref().map(|topic| topic.id()).unwrap_or_default())
            .with_partitions(partitions.collect())
    });
    request.respond(
        &AlterShareGroupOffsetsResponse::default()
            .with_error_code(error_code(&outcome))
            .with_responses(topics.collect()),
    )
}

async fn delete(broker: &Broker, request: Request) -> Answer {
    let body: DeleteShareGroupOffsetsRequest = request.decode()?;
    let group = body.group_id.as_str();
    let deleting = async {
        let shard = request.group(broker, Operation::Delete, group)?;
        let names = distinct(body.topics.iter().map(|topic| &topic.topic_name));
        let found: Vec<_> = names.map(|name| (name, request.topic(broker, Operation::Read, name))).collect();
        let names: Vec<_> = found.iter().filter(|(_, topic)| topic.is_ok()).map(|(name, _)| name.as_str()).collect();
        let mut had = shard.delete_share_offsets(group, &names)?.into_iter();
        request.principal.log_change(format_args!("deleted the offsets of the share group {group:?} in {names:?}"));
        let topics = found.into_iter().map(|(name, topic)| {
            let deleted = topic.and_then(|topic| {
                had.next().filter(|had| *had).map(|_| topic.id()).ok_or(ResponseError::UnknownTopicOrPartition)
            });
            let answer = DeleteShareGroupOffsetsResponseTopic::default().with_topic_name(name.clone());
            answer.with_topic_id(deleted.unwrap_or_default()).with_error_code(error_code(&deleted))
        });
        let topics: Vec<_> = topics.collect();
        shard.saved().await.map(|()| topics)
    };
    let outcome = deleting.await;
    let response = DeleteShareGroupOffsetsResponse::default().with_error_code(error_code(&outcome));
    request.respond(&response.with_responses(outcome.unwrap_or_default()))
}
