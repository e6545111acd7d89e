//! SyncGroup 0–5. An assignment is handed out only once it is durable.

use kafka_protocol::messages::{ApiKey, SyncGroupRequest, SyncGroupResponse};

use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Blob, Structs, Text};
use crate::connection::guard::{I32, field};
use crate::group::{Caller, Sync};
use crate::net::access::Operation;

pub(super) const API: Api = Api {
    key: ApiKey::SyncGroup,
    versions: 0..=5,
    layout: &[
        field("group_id", Text),
        field("generation_id", I32),
        field("member_id", Text),
        field("group_instance_id", Text).since(3),
        field("protocol_type", Text).since(5),
        field("protocol_name", Text).since(5),
        field("assignments", Structs(&[field("member_id", Text), field("assignment", Blob)])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: SyncGroupRequest = request.decode()?;
    let shard = match request.group(broker, Operation::Read, &body.group_id) {
        Ok(shard) => shard,
        Err(error) => return request.respond(&SyncGroupResponse::default().with_error_code(error.code())),
    };
    let sync = Sync {
        caller: Caller::new(&body.member_id, body.group_instance_id.as_deref(), body.generation_id),
        protocol_type: body.protocol_type.as_deref(),
        protocol: body.protocol_name.as_deref(),
        assignments: body.assignments.iter().map(|each| (each.member_id.as_str(), &each.assignment[..])).collect(),
    };
    request.respond(&match shard.sync(&body.group_id, sync).await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(synced.protocol_type.into()))
            .with_protocol_name(Some(synced.protocol.into()))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    })
}
