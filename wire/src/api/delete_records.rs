//! DeleteRecords 0–2.

use ids::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{ApiKey, DeleteRecordsRequest, DeleteRecordsResponse};

use super::topic_changes::commit;
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I32, I64, field};
use crate::net::access::Operation;
use crate::produce::{Commits, Mode, TopicChange, TopicError};

/// Asks for all records to go.
const END: i64 = -1;

const TOPIC: &[Field] =
    &[field("name", Text), field("partitions", Structs(&[field("partition_index", I32), field("offset", I64)]))];

pub(super) const API: Api = Api {
    key: ApiKey::DeleteRecords,
    versions: 0..=2,
    layout: &[field("topics", Structs(TOPIC)), field("timeout_ms", I32)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DeleteRecordsRequest = request.decode()?;
    let mut outcomes = Vec::new();
    let mut commits = Commits::default();
    for topic in &body.topics {
        for partition in &topic.partitions {
            outcomes.push(trim(broker, &request, &topic.name, partition, &mut commits).await);
        }
    }
    commit(commits, body.timeout_ms, &mut outcomes).await;
    let mut outcomes = outcomes.into_iter();
    let topics = body.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(TopicError::fields(&outcome).0)
                .with_low_watermark(outcome.unwrap_or(Offset::UNKNOWN).0)
        });
        DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    request.respond(&DeleteRecordsResponse::default().with_topics(topics.collect()))
}

/// Returns where the partition now starts.
async fn trim(
    broker: &Broker,
    request: &Request,
    name: &str,
    asked: &DeleteRecordsPartition,
    commits: &mut Commits,
) -> Result<Offset, TopicError> {
    let topic = request.topic(broker, Operation::Delete, name)?;
    let partition = topic.partition(asked.partition_index).ok_or_else(TopicError::unknown_topic)?;
    let settings = broker.topics.settings(topic.as_ref());
    if settings.is_read_only || settings.is_only_compacted() {
        return Err(ResponseError::PolicyViolation.into());
    }
    let end = partition.high_watermark().ok().flatten().ok_or_else(TopicError::unavailable)?;
    let start = if asked.offset == END { end } else { Offset(asked.offset) };
    if !(Offset::ZERO..=end).contains(&start) {
        return Err(ResponseError::OffsetOutOfRange.into());
    }
    if start > partition.start_offset() {
        let change = TopicChange::Trim { partition: asked.partition_index as u32, start };
        request.change_topic(broker, name, change, Mode::Apply, commits).await?;
    }
    Ok(start.max(partition.start_offset()))
}
