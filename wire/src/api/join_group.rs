//! JoinGroup 0–9.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{ApiKey, JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Blob, Structs, Text};
use crate::connection::guard::{I32, field};
use crate::group::{Join, JoinError, Joined, MemberProfile, Protocol, classic_layout};
use crate::net::access::{Operation, Resource};
use crate::random;

/// A member's id starts with its instance or client id, cut to this so that it always fits a string.
const MEMBER_ID_PREFIX_MAX_CHARS: usize = 255;

pub(super) const API: Api = Api {
    key: ApiKey::JoinGroup,
    versions: 0..=9,
    layout: &[
        field("group_id", Text),
        field("session_timeout_ms", I32),
        field("rebalance_timeout_ms", I32).since(1),
        field("member_id", Text),
        field("group_instance_id", Text).since(5),
        field("protocol_type", Text),
        field("protocols", Structs(&[field("name", Text), field("metadata", Blob)])),
        field("reason", Text).since(8),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: JoinGroupRequest = request.decode()?;
    let joined = match request.group(broker, Operation::Read, &body.group_id) {
        Ok(shard) => shard.join(&body.group_id, join(&request, &body), broker.backend.as_ref()).await,
        Err(error) => Err(JoinError { error, assigned_id: None }),
    };
    let response = match joined {
        Ok(joined) => describe(joined).with_protocol_type(Some(body.protocol_type)),
        Err(JoinError { error, assigned_id }) => JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_generation_id(-1)
            .with_protocol_name((request.version < 7).then(StrBytes::new))
            .with_member_id(assigned_id.map_or(body.member_id, StrBytes::from_string)),
    };
    request.respond(&response)
}

fn join(request: &Request, body: &JoinGroupRequest) -> Join {
    let client_id = request.client_name();
    let name = body.group_instance_id.as_deref().unwrap_or(&client_id);
    let prefix: String = name.chars().take(MEMBER_ID_PREFIX_MAX_CHARS).collect();
    let session_timeout = Duration::from_millis(body.session_timeout_ms.try_into().unwrap_or(0));
    // Copied, so that a member does not keep its whole request alive.
    let protocols = body.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let subscription =
        body.protocols.first().and_then(|first| classic_layout::read_subscription(first.metadata.clone()));
    let mut topics = subscription.iter().flat_map(|(names, _)| names);
    Join {
        member_id: body.member_id.to_string(),
        sees_its_topics: topics.all(|name| request.may(Operation::Describe, Resource::Topic(name))),
        fresh_id: format!("{prefix}-{}", random::uuid()),
        protocol_type: body.protocol_type.to_string(),
        must_confirm_id: request.version >= 4,
        can_skip_assignment: request.version >= 9,
        profile: MemberProfile {
            instance_id: body.group_instance_id.as_deref().map(str::to_owned),
            client_id,
            client_host: request.client_host(),
            session_timeout,
            rebalance_timeout: body.rebalance_timeout_ms.try_into().map_or(session_timeout, Duration::from_millis),
            protocols: protocols.collect(),
        },
    }
}

fn describe(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.map(StrBytes::from_string))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skips_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
