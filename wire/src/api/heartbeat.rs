//! Heartbeat 0–4. It never waits for storage.

use kafka_protocol::messages::{ApiKey, HeartbeatRequest, HeartbeatResponse};

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::{I32, field};
use crate::group::Caller;
use crate::net::access::Operation;

pub(super) const API: Api = Api {
    key: ApiKey::Heartbeat,
    versions: 0..=4,
    layout: &[
        field("group_id", Text),
        field("generation_id", I32),
        field("member_id", Text),
        field("group_instance_id", Text).since(3),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: HeartbeatRequest = request.decode()?;
    let caller = Caller::new(&body.member_id, body.group_instance_id.as_deref(), body.generation_id);
    let outcome = request
        .group(broker, Operation::Read, &body.group_id)
        .and_then(|shard| shard.heartbeat(&body.group_id, caller, broker.backend.as_ref()));
    request.respond(&HeartbeatResponse::default().with_error_code(error_code(&outcome)))
}
