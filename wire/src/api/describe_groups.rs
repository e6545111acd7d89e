//! DescribeGroups 0–5. A group that does not exist is `Dead`.
//!
//! Kafka says the same of a group under the consumer protocol. Here it is shown as a classic one, so that older tools
//! still see who reads what.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{ApiKey, DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Answer, Api, Request, distinct, text};
use crate::backend::Topic;
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::{I8, field};
use crate::group::{Consumers, Membership, by_topic, classic_layout};
use crate::net::access::{Operation, Resource};

pub(super) const API: Api = Api {
    key: ApiKey::DescribeGroups,
    versions: 0..=5,
    layout: &[field("groups", Values(&Text)), field("include_authorized_operations", I8).since(3)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeGroupsRequest = request.decode()?;

    let mut groups = Vec::with_capacity(body.groups.len());
    for id in distinct(&body.groups) {
        let shard = match request.group(broker, Operation::Describe, id) {
            Ok(shard) => shard,
            Err(error) => {
                groups.push(DescribedGroup::default().with_group_id(id.clone()).with_error_code(error.code()));
                continue;
            }
        };
        let mut group = match shard.consumers(id) {
            Some(consumers) => describe_consumers(broker, &request, &consumers),
            None => describe(shard.describe(id).unwrap_or(("Dead", Membership::default()))),
        };
        if body.include_authorized_operations {
            group.authorized_operations = request.principal.operations(Resource::Group(id));
        }
        groups.push(group.with_group_id(id.clone()));
    }
    request.respond(&DescribeGroupsResponse::default().with_groups(groups))
}

fn describe((state, membership): (&'static str, Membership)) -> DescribedGroup {
    let Membership { is_stable, protocol_type, protocol, members, .. } = membership;
    let members = members.into_iter().map(|member| {
        let described = DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.profile.instance_id.as_deref().map(text))
            .with_client_id(text(&member.profile.client_id))
            .with_client_host(text(&member.profile.client_host));
        if !is_stable {
            return described;
        }
        let metadata = member.profile.metadata(&protocol).cloned().unwrap_or_default();
        described.with_member_metadata(metadata).with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(state.into())
        .with_members(members.collect())
        .with_protocol_type(protocol_type.into())
        .with_protocol_data(text(if is_stable { &protocol } else { "" }))
}

fn describe_consumers(broker: &Broker, request: &Request, group: &Consumers) -> DescribedGroup {
    let members = group.members.iter().map(|(id, member)| {
        let visible = |id| request.topic_by_id(broker, Operation::Describe, id).ok();
        let subscribed = member.subscription.topics.keys().filter_map(|id| Some((visible(*id)?, None)));
        let assigned = by_topic(&member.assigned).filter_map(|(id, numbers)| Some((visible(id)?, Some(numbers))));
        DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(classic_topics(subscribed.collect()))
            .with_member_assignment(classic_topics(assigned.collect()))
    });
    let state = match group.state_name() {
        "Reconciling" => "CompletingRebalance",
        same => same,
    };
    DescribedGroup::default()
        .with_group_state(state.into())
        .with_members(members.collect())
        .with_protocol_type("consumer".into())
        .with_protocol_data(group.assignor().name().into())
}

type ListedTopic = (Arc<dyn Topic>, Option<Vec<i32>>);

fn classic_topics(topics: Vec<ListedTopic>) -> Bytes {
    classic_layout::write(&Vec::from_iter(topics.iter().map(|(topic, numbers)| (topic.name(), numbers.as_deref()))))
}
