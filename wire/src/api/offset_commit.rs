//! OffsetCommit 0–9. A commit is acknowledged once it is durable. Offsets never expire, so retention is ignored.

use bytes::{Buf, BufMut, Bytes};
use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest, OffsetCommitResponse};

use super::{Answer, Api, Request, error_code, take_string};
use crate::backend::Topic;
use crate::broker::Broker;
use crate::connection::frame::ConnectionError;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I32, I64, field};
use crate::group::{Caller, CommittedOffset};
use crate::net::access::Operation;

/// Kafka's default.
const METADATA_MAX_BYTES: usize = 4096;

const PARTITION: &[Field] = &[
    field("partition_index", I32),
    field("committed_offset", I64),
    field("committed_leader_epoch", I32).since(6),
    field("commit_timestamp", I64).since(1).until(1),
    field("committed_metadata", Text),
];

pub(super) const API: Api = Api {
    key: ApiKey::OffsetCommit,
    versions: 0..=9,
    layout: &[
        field("group_id", Text),
        field("generation_id", I32).since(1),
        field("member_id", Text).since(1),
        field("group_instance_id", Text).since(7),
        field("retention_time_ms", I64).since(2).until(4),
        field("topics", Structs(&[field("name", Text), field("partitions", Structs(PARTITION))])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: OffsetCommitRequest = match request.version {
        2.. => request.decode()?,
        _ => request
            .decode_from(as_version_2(&request).ok_or_else(|| ConnectionError::Decode("it is cut short".into()))?)?,
    };
    let shard = request.group(broker, Operation::Read, &body.group_id);
    let (mut offsets, mut by_id) = (Vec::new(), Vec::new());
    let mut topics = Vec::with_capacity(body.topics.len());
    for asked in &body.topics {
        let topic = shard.clone().and_then(|_| request.topic(broker, Operation::Read, &asked.name));
        let mut partitions = Vec::with_capacity(asked.partitions.len());
        for partition in &asked.partitions {
            let index = partition.partition_index;
            let checked = topic.clone().and_then(|topic| check(topic.as_ref(), partition));
            let answer = OffsetCommitResponsePartition::default().with_partition_index(index);
            partitions.push(answer.with_error_code(error_code(&checked)));
            by_id.extend(topic.iter().filter(|_| checked.is_ok()).map(|topic| (topic.id(), index)));
            offsets.extend(checked.map(|offset| ((asked.name.as_str(), index), offset)));
        }
        topics.push(OffsetCommitResponseTopic::default().with_name(asked.name.clone()).with_partitions(partitions));
    }

    let Ok(shard) = shard else {
        return request.respond(&OffsetCommitResponse::default().with_topics(topics));
    };
    let caller = Caller::new(&body.member_id, body.group_instance_id.as_deref(), body.generation_id_or_member_epoch);
    let outcome = shard.commit(&body.group_id, caller, offsets.into_iter().collect(), by_id).await;
    for partition in topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        if partition.error_code == 0 {
            partition.error_code = error_code(&outcome);
        }
    }
    request.respond(&OffsetCommitResponse::default().with_topics(topics))
}

fn check(topic: &dyn Topic, asked: &OffsetCommitRequestPartition) -> Result<CommittedOffset, ResponseError> {
    if !(0..topic.partition_count()).contains(&asked.partition_index) {
        return Err(ResponseError::UnknownTopicOrPartition);
    }
    let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
    if metadata.len() > METADATA_MAX_BYTES {
        return Err(ResponseError::OffsetMetadataTooLarge);
    }
    let offset = Offset(asked.committed_offset);
    let leader_epoch = Epoch(asked.committed_leader_epoch);
    Ok(CommittedOffset { offset, leader_epoch, metadata: metadata.to_owned() })
}

/// Rewrites a body of version 0 or 1, which older releases of sarama send whatever the broker offers.
fn as_version_2(request: &Request) -> Option<Bytes> {
    let from = &mut request.body.clone();
    let mut to = Vec::with_capacity(from.len() + 16);
    copy_string(from, &mut to)?; // group
    if request.version == 0 {
        to.put_i32(-1); // no generation
        to.put_i16(0); // no member
    } else {
        to.put_i32(from.try_get_i32().ok()?);
        copy_string(from, &mut to)?;
    }
    to.put_i64(-1); // retention
    for _ in 0..copy_count(from, &mut to)? {
        copy_string(from, &mut to)?; // topic
        for _ in 0..copy_count(from, &mut to)? {
            to.put_i32(from.try_get_i32().ok()?); // partition
            to.put_i64(from.try_get_i64().ok()?); // offset
            if request.version == 1 {
                from.try_get_i64().ok()?; // timestamp
            }
            copy_string(from, &mut to)?; // metadata
        }
    }
    Some(to.into())
}

fn copy_string(from: &mut Bytes, to: &mut Vec<u8>) -> Option<()> {
    let string = take_string(from)?;
    to.put_i16(string.len() as i16);
    to.put_slice(&string);
    Some(())
}

fn copy_count(from: &mut Bytes, to: &mut Vec<u8>) -> Option<i32> {
    from.try_get_i32().ok().inspect(|count| to.put_i32(*count))
}
