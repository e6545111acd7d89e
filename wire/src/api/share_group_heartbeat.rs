//! ShareGroupHeartbeat 1. It never waits for storage. Racks are ignored.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ApiKey, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::{I32, field};
use crate::group::{HeartbeatError, HeartbeatOutcome, ShareHeartbeat, Subscription, by_topic};
use crate::net::access::{Operation, Resource};

pub(super) const API: Api = Api {
    key: ApiKey::ShareGroupHeartbeat,
    versions: 1..=1,
    layout: &[
        field("group_id", Text),
        field("member_id", Text),
        field("member_epoch", I32),
        field("rack_id", Text),
        field("subscribed_topic_names", Values(&Text)),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ShareGroupHeartbeatRequest = request.decode()?;
    let response = ShareGroupHeartbeatResponse::default();
    request.respond(&match answer(broker, &request, &body) {
        Ok(HeartbeatOutcome { epoch, interval, assignment }) => {
            let assignment = assignment.map(|partitions| {
                let topics = by_topic(&partitions)
                    .map(|(id, all)| TopicPartitions::default().with_topic_id(id).with_partitions(all));
                Assignment::default().with_topic_partitions(topics.collect())
            });
            let response = response.with_member_id(Some(body.member_id)).with_member_epoch(epoch);
            response.with_heartbeat_interval_ms(interval.as_millis() as i32).with_assignment(assignment)
        }
        Err(HeartbeatError { error, message }) => {
            response.with_error_code(error.code()).with_error_message(message.as_deref().map(text))
        }
    })
}

fn answer(
    broker: &Broker,
    request: &Request,
    body: &ShareGroupHeartbeatRequest,
) -> Result<HeartbeatOutcome, HeartbeatError> {
    let shard = request.group(broker, Operation::Read, &body.group_id)?;
    let sent = body.subscribed_topic_names.as_ref();
    sent.into_iter().flatten().try_for_each(|name| request.authorize(Operation::Describe, Resource::Topic(name)))?;
    if body.group_id.is_empty()
        || body.member_id.is_empty()
        || body.member_epoch < -1
        || (body.member_epoch == 0 && sent.is_none())
    {
        let message = "a member gives its group, its id and an epoch from -1, and its topics when it joins";
        return Err(HeartbeatError::new(ResponseError::InvalidRequest, message));
    }
    let due = || Some(shard.due_share_subscription(&body.group_id, &body.member_id)?.names.clone());
    let names = sent.map(|names| names.iter().map(|name| name.to_string()).collect()).or_else(due);
    let beat = ShareHeartbeat {
        member_id: body.member_id.as_str().into(),
        epoch: body.member_epoch,
        rack_id: body.rack_id.as_ref().map(StrBytes::to_string),
        client_id: request.client_name(),
        client_host: request.client_host(),
        subscription: names.map(|names| Subscription::of_names(names, broker.backend.as_ref())),
        names_topics: sent.is_some(),
        liveness: broker.administration.current().group(&body.group_id).share_liveness(),
    };
    shard.share_heartbeat(&body.group_id, beat)
}
