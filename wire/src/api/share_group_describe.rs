//! ShareGroupDescribe 1.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ApiKey, ShareGroupDescribeRequest, ShareGroupDescribeResponse};

use super::consumer_group_describe::named;
use super::{Answer, Api, Request, distinct, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::{I8, field};
use crate::net::access::{Operation, Resource};

/// Kafka's name for its one assignor.
const ASSIGNOR: &str = "simple";

pub(super) const API: Api = Api {
    key: ApiKey::ShareGroupDescribe,
    versions: 1..=1,
    layout: &[field("group_ids", Values(&Text)), field("include_authorized_operations", I8)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ShareGroupDescribeRequest = request.decode()?;
    let groups = distinct(&body.group_ids).map(|id| {
        let group = match describe(broker, &request, id) {
            Ok(group) if body.include_authorized_operations => {
                group.with_authorized_operations(request.principal.operations(Resource::Group(id)))
            }
            Ok(group) => group,
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        group.with_group_id(id.clone())
    });
    request.respond(&ShareGroupDescribeResponse::default().with_groups(groups.collect()))
}

fn describe(broker: &Broker, request: &Request, id: &str) -> Result<DescribedGroup, ResponseError> {
    let group =
        request.group(broker, Operation::Describe, id)?.share_members(id).ok_or(ResponseError::GroupIdNotFound)?;
    let members = group.by_id.iter().map(|(id, member)| {
        let names =
            member.subscription.names.iter().filter(|name| request.may(Operation::Describe, Resource::Topic(name)));
        let topics = named(broker, request, &member.assignment())?.into_iter().map(|(id, name, numbers)| {
            TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(numbers)
        });
        Ok(Member::default()
            .with_member_id(text(id))
            .with_rack_id(member.rack_id.as_deref().map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_subscribed_topic_names(names.map(|name| text(name).into()).collect())
            .with_assignment(Assignment::default().with_topic_partitions(topics.collect())))
    });
    Ok(DescribedGroup::default()
        .with_group_state(group.state_name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(ASSIGNOR.into())
        .with_members(members.collect::<Result<_, ResponseError>>()?))
}
