//! DescribeShareGroupOffsets 0–1. It is encoded here because `kafka-protocol` lacks version 1, which has the lag.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::BufMut;
use ids::Offset;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{ApiKey, DescribeShareGroupOffsetsRequest};

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I32, field};
use crate::net::access::{Operation, Resource};
use crate::strings::{put_compact_length, put_compact_string};

const TOPIC: &[Field] = &[field("topic_name", Text), field("partitions", Values(&I32))];
/// A null message, and no tagged fields.
const AFTER_ERROR_CODE: [u8; 2] = [0, 0];

pub(super) const API: Api = Api {
    key: ApiKey::DescribeShareGroupOffsets,
    versions: 0..=1,
    layout: &[field("groups", Structs(&[field("group_id", Text), field("topics", Structs(TOPIC))]))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let mut body: DescribeShareGroupOffsetsRequest = request.decode()?;
    let mut seen = HashSet::new();
    body.groups.retain(|group| seen.insert(group.group_id.clone()));
    let mut writer = request.writer();
    writer.fields.put_i32(0); // throttle time
    put_compact_length(&mut writer.fields, body.groups.len());
    body.groups.iter().for_each(|group| put_group(broker, &request, group, &mut writer.fields));
    writer.fields.put_u8(0); // no tagged fields
    writer.finish(None)
}

fn put_group(broker: &Broker, request: &Request, asked: &DescribeShareGroupOffsetsRequestGroup, out: &mut Vec<u8>) {
    let shard = request.group(broker, Operation::Describe, &asked.group_id);
    let starts = shard.as_ref().map(|shard| shard.share_starts(&asked.group_id)).unwrap_or_default();
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    match &asked.topics {
        _ if shard.is_err() => {}
        Some(topics) => {
            topics.iter().for_each(|topic| wanted.entry(&topic.topic_name).or_default().extend(&topic.partitions))
        }
        None => {
            let visible = starts.keys().filter(|(topic, _)| request.may(Operation::Describe, Resource::Topic(topic)));
            visible.for_each(|(topic, number)| wanted.entry(topic).or_default().extend([number]));
        }
    }
    put_compact_string(out, &asked.group_id);
    put_compact_length(out, wanted.len());
    for (name, numbers) in wanted {
        let allowed = request.authorize(Operation::Describe, Resource::Topic(name));
        let topic = broker.backend.topic(name).filter(|_| allowed.is_ok());
        put_compact_string(out, name);
        out.put_slice(topic.as_ref().map(|topic| topic.id()).unwrap_or_default().as_bytes());
        put_compact_length(out, numbers.len());
        for number in numbers {
            let found =
                topic.as_ref().and_then(|topic| topic.partition(number)).zip(starts.get(&(name.to_owned(), number)));
            out.put_i32(number);
            out.put_i64(found.as_ref().map_or(Offset::UNKNOWN, |(_, (start, _))| *start).0);
            out.put_i32(-1); // leader epoch
            if request.version >= 1 {
                let lag = found.and_then(|(partition, (start, done))| {
                    Some((partition.high_watermark().ok()?? - partition.start_offset().max(*start) - done).max(0))
                });
                out.put_i64(lag.unwrap_or(-1));
            }
            out.put_i16(error_code(&allowed));
            out.put_slice(&AFTER_ERROR_CODE);
        }
        out.put_u8(0); // no tagged fields
    }
    out.put_i16(error_code(&shard));
    out.put_slice(&AFTER_ERROR_CODE);
}
