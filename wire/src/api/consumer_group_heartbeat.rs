//! ConsumerGroupHeartbeat 0–1. It waits for storage only when it tells a member something new. Racks are ignored.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ApiKey, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{I32, UUID, field};
use crate::group::{
    Assignor, ConsumerHeartbeat, Coordinator, HeartbeatError, HeartbeatOutcome, Partitions, Subscription, by_topic,
};
use crate::net::access::{Operation, Resource};
use crate::random;

pub(super) const API: Api = Api {
    key: ApiKey::ConsumerGroupHeartbeat,
    versions: 0..=1,
    layout: &[
        field("group_id", Text),
        field("member_id", Text),
        field("member_epoch", I32),
        field("instance_id", Text),
        field("rack_id", Text),
        field("rebalance_timeout_ms", I32),
        field("subscribed_topic_names", Values(&Text)),
        field("subscribed_topic_regex", Text).since(1),
        field("server_assignor", Text),
        field("topic_partitions", Structs(&[field("topic_id", UUID), field("partitions", Values(&I32))])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let mut body: ConsumerGroupHeartbeatRequest = request.decode()?;
    // From version 1 a client makes its own id.
    if request.version == 0 && body.member_epoch == 0 && body.member_id.is_empty() {
        body.member_id = random::uuid().to_string().into();
    }
    let response = match answer(broker, &request, &body).await {
        Ok(HeartbeatOutcome { epoch, interval, assignment }) => ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(body.member_id))
            .with_member_epoch(epoch)
            .with_heartbeat_interval_ms(interval.as_millis() as i32)
            .with_assignment(assignment.as_ref().map(describe)),
        Err(HeartbeatError { error, message }) => ConsumerGroupHeartbeatResponse::default()
            .with_error_code(error.code())
            .with_error_message(message.as_deref().map(text)),
    };
    request.respond(&response)
}

async fn answer(
    broker: &Broker,
    request: &Request,
    body: &ConsumerGroupHeartbeatRequest,
) -> Result<HeartbeatOutcome, HeartbeatError> {
    let shard = request.group(broker, Operation::Read, &body.group_id)?;
    for name in body.subscribed_topic_names.iter().flatten() {
        request.authorize(Operation::Describe, Resource::Topic(name))?;
    }
    if let Some(problem) = problem(body) {
        return Err(HeartbeatError::new(ResponseError::InvalidRequest, problem));
    }
    let unsupported = || HeartbeatError::new(ResponseError::UnsupportedAssignor, "the assignors are uniform and range");
    let owned = body.topic_partitions.as_ref().map(|topics| {
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|number| (topic.topic_id, *number))).collect()
    });
    let mut beat = ConsumerHeartbeat {
        member_id: body.member_id.to_string(),
        epoch: body.member_epoch,
        instance_id: body.instance_id.as_ref().map(StrBytes::to_string),
        rack_id: body.rack_id.as_ref().map(StrBytes::to_string),
        client_id: request.client_name(),
        client_host: request.client_host(),
        rebalance_timeout: body.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        assignor: body
            .server_assignor
            .as_ref()
            .map(|name| Assignor::named(name).ok_or_else(unsupported))
            .transpose()?,
        subscription: None,
        owned,
        liveness: broker.administration.current().group(&body.group_id).consumer_liveness(),
        is_classic: false,
    };
    if !beat.leaves() {
        beat.subscription = subscription(broker, &shard, request, body)?;
    }
    shard.consumer_heartbeat(&body.group_id, beat, broker.backend.as_ref()).await
}

fn problem(body: &ConsumerGroupHeartbeatRequest) -> Option<&'static str> {
    let has_subscription = body.subscribed_topic_names.is_some() || body.subscribed_topic_regex.is_some();
    match body.member_epoch {
        _ if body.group_id.is_empty() || body.member_id.is_empty() => Some("the group or the member has no id"),
        ..-2 => Some("the member's epoch is below -2"),
        0 if !has_subscription || body.rebalance_timeout_ms < 0 => {
            Some("a member that joins must send its subscription and its rebalance timeout")
        }
        _ => None,
    }
}

/// The member's subscription with its topics as they are now, if it has changed or is due for a look.
fn subscription(
    broker: &Broker,
    shard: &Coordinator,
    request: &Request,
    body: &ConsumerGroupHeartbeatRequest,
) -> Result<Option<Subscription>, HeartbeatError> {
    let known = shard.subscription(&body.group_id, &body.member_id).filter(|_| body.member_epoch != 0);
    let (old, is_due) = known.unwrap_or_default();
    if !is_due && body.subscribed_topic_names.is_none() && body.subscribed_topic_regex.is_none() {
        return Ok(None);
    }
    let names: BTreeSet<_> = match &body.subscribed_topic_names {
        Some(names) => names.iter().map(|name| name.to_string()).collect(),
        None => old.names.clone(),
    };
    let regex = body.subscribed_topic_regex.as_deref().unwrap_or(&old.regex).to_owned();
    let is_visible = |name: &str| request.may(Operation::Describe, Resource::Topic(name));
    let resolved = Subscription::resolve(names, regex, broker.backend.as_ref(), is_visible);
    resolved.map(Some).map_err(|error| {
        // The parser quotes the expression first, and says what is wrong last.
        let cause = error.to_string().lines().last().map(str::to_owned);
        HeartbeatError { error: ResponseError::InvalidRegularExpression, message: cause }
    })
}

fn describe(partitions: &Partitions) -> Assignment {
    let topics =
        by_topic(partitions).map(|(id, all)| TopicPartitions::default().with_topic_id(id).with_partitions(all));
    Assignment::default().with_topic_partitions(topics.collect())
}
