//! CreatePartitions 0–3.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{ApiKey, CreatePartitionsRequest, CreatePartitionsResponse};

use super::topic_changes::{check_placement, commit};
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, I32, field};
use crate::net::access::{Operation, Resource};
use crate::produce::{Commits, Mode, TopicChange, TopicError};

const TOPIC: &[Field] =
    &[field("name", Text), field("count", I32), field("assignments", Structs(&[field("broker_ids", Values(&I32))]))];

pub(super) const API: Api = Api {
    key: ApiKey::CreatePartitions,
    versions: 0..=3,
    layout: &[field("topics", Structs(TOPIC)), field("timeout_ms", I32), field("validate_only", I8)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: CreatePartitionsRequest = request.decode()?;
    let (mut outcomes, mode) = (Vec::with_capacity(body.topics.len()), Mode::new(body.validate_only));
    let mut commits = Commits::default();
    for topic in &body.topics {
        let placed = check_placement(broker, topic.assignments.iter().flatten().map(|each| &each.broker_ids));
        let allowed = request.authorize(Operation::Alter, Resource::Topic(&topic.name)).map_err(TopicError::from);
        let change = TopicChange::Grow { partitions: topic.count.max(0) as u32 };
        outcomes.push(match allowed.and(placed) {
            Ok(()) => request.change_topic(broker, &topic.name, change, mode, &mut commits).await,
            refused => refused,
        });
    }
    commit(commits, body.timeout_ms, &mut outcomes).await;
    let results = body.topics.into_iter().zip(outcomes).map(|(topic, outcome)| {
        let (code, message) = TopicError::fields(&outcome);
        CreatePartitionsTopicResult::default().with_name(topic.name).with_error_code(code).with_error_message(message)
    });
    request.respond(&CreatePartitionsResponse::default().with_results(results.collect()))
}
