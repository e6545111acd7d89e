//! Produce 0–13. Every write is refused. The API is served all the same, from version 0, because librdkafka turns off
//! record batches and compression for a broker that lacks it.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request};
use crate::access::Operation;
use crate::broker::Broker;
use crate::frame::Hangup;
use crate::guard::Kind::{Blob, Structs, Text};
use crate::guard::{Field, I16, I32, UUID, field};

const READ_ONLY: &str = "This topic is read-only: write to the database that it captures.";
const NULL_STRING: [u8; 2] = [0xff; 2];

const ID: Field = field("topic_id", UUID).since(13);
const TOPIC: &[Field] = &[
    field("name", Text).until(12),
    ID,
    field("partition_data", Structs(&[field("index", I32), field("records", Blob)])),
];

pub(super) const API: Api = Api {
    key: ApiKey::Produce,
    versions: 0..=13,
    layout: &[
        field("transactional_id", Text).since(3),
        field("acks", I16),
        field("timeout_ms", I32),
        field("topic_data", Structs(TOPIC)),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ProduceRequest = match request.version {
        3.. => request.decode()?,
        _ => request.decode_from(Bytes::from([&NULL_STRING, &request.body[..]].concat()))?,
    };
    if body.acks == 0 {
        // The producer reads no response, so Kafka too reports the error by closing the connection.
        return Err(Hangup::UnacknowledgedProduce);
    }
    let topics: Vec<_> = body.topic_data.into_iter().map(|topic| refuse(broker, topic, &request)).collect();
    match request.version {
        2.. => request.respond(&ProduceResponse::default().with_responses(topics)),
        _ => respond_before_version_2(&request, &topics),
    }
}

fn refuse(broker: &Broker, written: TopicProduceData, request: &Request) -> TopicProduceResponse {
    let is_by_id = ID.is_in(request.version);
    let topic = if is_by_id {
        request.topic_by_id(broker, Operation::Write, written.topic_id)
    } else {
        request.topic(broker, Operation::Write, &written.name)
    };
    let partitions = written.partition_data.iter().map(|partition| {
        let (error, message) = match &topic {
            // Kafka's answer to a write to one of its internal topics. No client retries it.
            Ok(topic) if (0..topic.partition_count()).contains(&partition.index) => {
                (ResponseError::InvalidTopicException, Some(StrBytes::from_static_str(READ_ONLY)))
            }
            Err(error) => (*error, None),
            _ => (ResponseError::UnknownTopicOrPartition, None),
        };
        PartitionProduceResponse::default()
            .with_index(partition.index)
            .with_base_offset(-1)
            .with_error_code(error.code())
            .with_error_message(message)
    });
    TopicProduceResponse::default()
        .with_partition_responses(partitions.collect())
        .with_name(written.name)
        .with_topic_id(written.topic_id)
}

fn respond_before_version_2(request: &Request, topics: &[TopicProduceResponse]) -> Answer {
    let mut writer = request.writer();
    let out = &mut writer.fields;
    out.put_i32(topics.len() as i32);
    for topic in topics {
        out.put_i16(topic.name.len() as i16);
        out.put_slice(topic.name.as_bytes());
        out.put_i32(topic.partition_responses.len() as i32);
        for partition in &topic.partition_responses {
            out.put_i32(partition.index);
            out.put_i16(partition.error_code);
            out.put_i64(partition.base_offset);
        }
    }
    if request.version == 1 {
        out.put_i32(0); // throttle time
    }
    writer.finish(None)
}
