//! OffsetCommit 0–9. A commit is acknowledged once it is durable. The retention that it asks for is ignored.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::authorize::FoundTopic;
use super::{Answer, Api, Request, error_code, take_string};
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
    let mut checked = CheckedOffsets::default();
    for topic in &body.topics {
        let sent = topic.partitions.iter().map(|each| {
            (each.partition_index, each.committed_offset, each.committed_leader_epoch, &each.committed_metadata)
        });
        checked.add(shard.clone().and_then(|_| request.topic(broker, Operation::Read, &topic.name)), &topic.name, sent);
    }
    let caller = Caller::new(&body.member_id, body.group_instance_id.as_deref(), body.generation_id_or_member_epoch);
    let outcome = async { shard?.commit(&body.group_id, caller, checked.offsets, checked.by_id).await }.await;
    let mut codes = checked.outcomes.into_iter().map(|checked| error_code(&checked.and(outcome)));
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(each, code)| {
            OffsetCommitResponsePartition::default().with_partition_index(each.partition_index).with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    request.respond(&OffsetCommitResponse::default().with_topics(topics.collect()))
}

/// The offsets of a request, in or out of a transaction.
#[derive(Default)]
pub(super) struct CheckedOffsets<'a> {
    pub offsets: BTreeMap<(&'a str, i32), CommittedOffset>,
    pub by_id: Vec<(Uuid, i32)>,
    /// One for each partition that was named, in order.
    pub outcomes: Vec<Result<(), ResponseError>>,
}

impl<'a> CheckedOffsets<'a> {
    /// `sent` has each partition's number, offset, leader epoch and metadata.
    pub fn add(
        &mut self,
        topic: FoundTopic,
        name: &'a str,
        sent: impl Iterator<Item = (i32, i64, i32, &'a Option<StrBytes>)>,
    ) {
        for (index, offset, leader_epoch, metadata) in sent {
            let metadata = metadata.as_deref().unwrap_or_default();
            self.outcomes.push(match &topic {
                Err(error) => Err(*error),
                Ok(topic) if !(0..topic.partition_count()).contains(&index) => {
                    Err(ResponseError::UnknownTopicOrPartition)
                }
                Ok(_) if metadata.len() > METADATA_MAX_BYTES => Err(ResponseError::OffsetMetadataTooLarge),
                Ok(topic) => {
                    let offset = CommittedOffset {
                        offset: Offset(offset),
                        leader_epoch: Epoch(leader_epoch),
                        metadata: metadata.to_owned(),
                    };
                    self.offsets.insert((name, index), offset);
                    self.by_id.push((topic.id(), index));
                    Ok(())
                }
            });
        }
    }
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
