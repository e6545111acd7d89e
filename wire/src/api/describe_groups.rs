//! DescribeGroups 0–5. A group that does not exist is `Dead`. Authorized operations are not reported.

use std::collections::HashSet;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{ApiKey, DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Answer, Api, Request, text};
use crate::access::{Operation, Resource};
use crate::broker::Broker;
use crate::group::Membership;
use crate::guard::Kind::{Text, Values};
use crate::guard::{I8, field};

pub(super) const API: Api = Api {
    key: ApiKey::DescribeGroups,
    versions: 0..=5,
    layout: &[field("groups", Values(&Text)), field("include_authorized_operations", I8).since(3)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeGroupsRequest = request.decode()?;
    let mut seen = HashSet::new();
    let mut groups = Vec::with_capacity(body.groups.len());
    for id in body.groups.iter().filter(|id| seen.insert(*id)) {
        if let Err(error) = request.authorize(Operation::Describe, Resource::Group(id)) {
            groups.push(DescribedGroup::default().with_group_id(id.clone()).with_error_code(error.code()));
            continue;
        }
        let (state, membership) = broker.groups.describe(id).unwrap_or(("Dead", Membership::default()));
        groups.push(describe(membership).with_group_id(id.clone()).with_group_state(state.into()));
    }
    request.respond(&DescribeGroupsResponse::default().with_groups(groups))
}

fn describe(membership: Membership) -> DescribedGroup {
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
        .with_members(members.collect())
        .with_protocol_type(protocol_type.into())
        .with_protocol_data(text(if is_stable { &protocol } else { "" }))
}
