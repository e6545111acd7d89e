//! FindCoordinator 0–6. A transactional id has the coordinator that a group of its name would have.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{ApiKey, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::{I8, field};
use crate::net::access::{Operation, Resource};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) const API: Api = Api {
    key: ApiKey::FindCoordinator,
    versions: 0..=6,
    layout: &[
        field("key", Text).until(3),
        field("key_type", I8).since(1),
        field("coordinator_keys", Values(&Text)).since(4),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: FindCoordinatorRequest = request.decode()?;
    let brokers = broker.brokers(&request.session.endpoint);
    let of = |name: &str, resource| {
        if let Err(error) = request.authorize(Operation::Describe, resource) {
            return refusal(error, "The user has no permission on this group or transactional id.");
        }
        match brokers.holder(broker.cluster.as_ref().and_then(|cluster| cluster.coordinator(name))) {
            Some(found) => Coordinator::default()
                .with_node_id(found.id.0.into())
                .with_host(text(&found.host))
                .with_port(found.port.into())
                .with_error_message(None),
            None => refusal(ResponseError::CoordinatorNotAvailable, "No broker coordinates it yet."),
        }
    };
    let find = |key| match body.key_type {
        GROUP => of(key, Resource::Group(key)),
        TRANSACTION => of(key, Resource::TransactionalId(key)),
        _ => refusal(ResponseError::InvalidRequest, "Only groups and transactional ids have a coordinator."),
    };
    let response = FindCoordinatorResponse::default();
    request.respond(&match request.version {
        4.. => response
            .with_coordinators(body.coordinator_keys.iter().map(|key| find(key).with_key(key.clone())).collect()),
        _ => {
            let found = find(&body.key);
            response
                .with_error_code(found.error_code)
                .with_error_message(found.error_message)
                .with_node_id(found.node_id)
                .with_host(found.host)
                .with_port(found.port)
        }
    })
}

fn refusal(error: ResponseError, message: &'static str) -> Coordinator {
    Coordinator::default()
        .with_node_id((-1).into())
        .with_port(-1)
        .with_error_code(error.code())
        .with_error_message(Some(StrBytes::from_static_str(message)))
}
