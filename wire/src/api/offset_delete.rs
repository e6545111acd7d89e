//! OffsetDelete 0. The offsets of a topic that a member follows are not deleted.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{ApiKey, OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I32, field};
use crate::net::access::Operation;

const TOPIC: &[Field] = &[field("name", Text), field("partitions", Structs(&[field("partition_index", I32)]))];

pub(super) const API: Api = Api {
    key: ApiKey::OffsetDelete,
    versions: 0..=0,
    layout: &[field("group_id", Text), field("topics", Structs(TOPIC))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let outcome = delete(broker, &request, request.decode()?).await;
    let response = OffsetDeleteResponse::default().with_error_code(error_code(&outcome));
    request.respond(&response.with_topics(outcome.unwrap_or_default()))
}

async fn delete(
    broker: &Broker,
    request: &Request,
    body: OffsetDeleteRequest,
) -> Result<Vec<OffsetDeleteResponseTopic>, ResponseError> {
    let shard = request.group(broker, Operation::Delete, &body.group_id)?;
    let found: Vec<_> = body.topics.iter().map(|asked| request.topic(broker, Operation::Read, &asked.name)).collect();
    let wanted = found.iter().zip(&body.topics).filter_map(|(topic, asked)| {
        Some((topic.as_deref().ok()?, asked.partitions.iter().map(|each| each.partition_index).collect()))
    });
    let deleted = shard.delete_offsets(&body.group_id, &wanted.collect::<Vec<_>>());
    shard.saved().await?;
    let deleted = deleted?;
    let names =
        found.iter().flatten().zip(&deleted).filter(|(_, outcome)| outcome.is_ok()).map(|(topic, _)| topic.name());
    if let names @ [_, ..] = &Vec::from_iter(names)[..] {
        request
            .principal
            .log_change(format_args!("deleted offsets of the group {:?} in {names:?}", body.group_id.as_str()));
    }
    let mut deleted = deleted.into_iter();
    let topics = found.into_iter().zip(body.topics).map(|(topic, asked)| {
        let count = topic.and_then(|topic| deleted.next().unwrap_or(Ok(())).map(|()| topic.partition_count()));
        let partitions = asked.partitions.iter().map(|each| each.partition_index).map(|index| {
            let exists =
                |count| (0..count).contains(&index).then_some(()).ok_or(ResponseError::UnknownTopicOrPartition);
            let answer = OffsetDeleteResponsePartition::default().with_partition_index(index);
            answer.with_error_code(error_code(&count.and_then(exists)))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(asked.name)
    });
    Ok(topics.collect())
}
