//! ConsumerGroupDescribe 0–1. A classic group is not found here, which sends clients on to DescribeGroups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName};
use uuid::Uuid;

use super::{Answer, Api, Request, distinct, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::{I8, field};
use crate::group::{Consumer, Partitions, by_topic};
use crate::net::access::{Operation, Resource};

const CLASSIC_MEMBER_TYPE: i8 = 0;
const CONSUMER_MEMBER_TYPE: i8 = 1;

pub(super) const API: Api = Api {
    key: ApiKey::ConsumerGroupDescribe,
    versions: 0..=1,
    layout: &[field("group_ids", Values(&Text)), field("include_authorized_operations", I8)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ConsumerGroupDescribeRequest = request.decode()?;

    let mut groups = Vec::with_capacity(body.group_ids.len());
    for id in distinct(&body.group_ids) {
        let group = match describe(broker, &request, id) {
            Ok(group) if body.include_authorized_operations => {
                group.with_authorized_operations(request.principal.operations(Resource::Group(id)))
            }
            Ok(group) => group,
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        groups.push(group.with_group_id(id.clone()));
    }
    request.respond(&ConsumerGroupDescribeResponse::default().with_groups(groups))
}

fn describe(broker: &Broker, request: &Request, id: &str) -> Result<DescribedGroup, ResponseError> {
    let group = request.group(broker, Operation::Describe, id)?.consumers(id).ok_or(ResponseError::GroupIdNotFound)?;
    let members = group.members.iter().map(|(id, member)| {
        describe_member(broker, request, member).map(|described| described.with_member_id(text(id)))
    });
    Ok(DescribedGroup::default()
        .with_group_state(group.state_name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(group.assignor().name().into())
        .with_members(members.collect::<Result<_, _>>()?))
}

fn describe_member(broker: &Broker, request: &Request, member: &Consumer) -> Result<Member, ResponseError> {
    let subscription = &member.subscription;
    let names = subscription.names.iter().filter(|name| request.may(Operation::Describe, Resource::Topic(name)));
    Ok(Member::default()
        .with_instance_id(member.instance_id.as_deref().map(text))
        .with_rack_id(member.rack_id.as_deref().map(text))
        .with_member_epoch(member.epoch)
        .with_client_id(text(&member.client_id))
        .with_client_host(text(&member.client_host))
        .with_subscribed_topic_names(names.map(|name| text(name).into()).collect())
        .with_subscribed_topic_regex((!subscription.regex.is_empty()).then(|| text(&subscription.regex)))
        .with_assignment(assignment(broker, request, &member.assigned)?)
        .with_target_assignment(assignment(broker, request, &member.target)?)
        .with_member_type(if member.classic.is_some() { CLASSIC_MEMBER_TYPE } else { CONSUMER_MEMBER_TYPE }))
}

fn assignment(broker: &Broker, request: &Request, partitions: &Partitions) -> Result<Assignment, ResponseError> {
    let topics = named(broker, request, partitions)?.into_iter().map(|(id, name, numbers)| {
        TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(numbers)
    });
    Ok(Assignment::default().with_topic_partitions(topics.collect()))
}

/// As in Kafka, a group that reads a topic which the client may not see is not described.
pub(super) fn named(
    broker: &Broker,
    request: &Request,
    partitions: &Partitions,
) -> Result<Vec<(Uuid, TopicName, Vec<i32>)>, ResponseError> {
    let mut topics = Vec::new();
    for (id, numbers) in by_topic(partitions) {
        let Some(topic) = broker.backend.topic_by_id(id) else { continue };
        request.authorize(Operation::Describe, Resource::Topic(topic.name()))?;
        topics.push((id, text(topic.name()).into(), numbers));
    }
    Ok(topics)
}
