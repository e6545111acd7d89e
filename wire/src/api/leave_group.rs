//! LeaveGroup 0–5. From version 3 a tool can remove static members by their instance ids.

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{ApiKey, LeaveGroupRequest, LeaveGroupResponse};

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, field};
use crate::net::access::Operation;

const MEMBER: &[Field] = &[field("member_id", Text), field("group_instance_id", Text), field("reason", Text).since(5)];

pub(super) const API: Api = Api {
    key: ApiKey::LeaveGroup,
    versions: 0..=5,
    layout: &[field("group_id", Text), field("member_id", Text).until(2), field("members", Structs(MEMBER)).since(3)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: LeaveGroupRequest = request.decode()?;
    let shard = match request.group(broker, Operation::Read, &body.group_id) {
        Ok(shard) => shard,
        Err(error) => return request.respond(&LeaveGroupResponse::default().with_error_code(error.code())),
    };
    if request.version < 3 {
        let outcomes = shard.leave(&body.group_id, &[(&body.member_id, None)]).await;
        return request.respond(&LeaveGroupResponse::default().with_error_code(outcomes.first().map_or(0, error_code)));
    }
    let leavers: Vec<_> =
        body.members.iter().map(|member| (member.member_id.as_str(), member.group_instance_id.as_deref())).collect();
    let outcomes = shard.leave(&body.group_id, &leavers).await;
    let members = body.members.into_iter().zip(outcomes).map(|(member, outcome)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(error_code(&outcome))
    });
    request.respond(&LeaveGroupResponse::default().with_members(members.collect()))
}
