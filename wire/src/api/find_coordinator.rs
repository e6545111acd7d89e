//! FindCoordinator 0–6. This node coordinates every group, and no transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{ApiKey, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::init_producer_id::NO_TRANSACTIONS;
use super::{Answer, Api, Request, text};
use crate::access::{Operation, Resource};
use crate::broker::Broker;
use crate::guard::Kind::{Text, Values};
use crate::guard::{I8, field};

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
    let found = match body.key_type {
        GROUP => Coordinator::default()
            .with_node_id(broker.node.id.into())
            .with_host(text(&request.session.endpoint.host))
            .with_port(request.session.endpoint.port.into())
            .with_error_message(None),
        TRANSACTION => refusal(NO_TRANSACTIONS, "Transactions are not supported."),
        _ => refusal(ResponseError::InvalidRequest, "Only consumer groups have a coordinator."),
    };
    let find = |key: &str| match request.authorize(Operation::Describe, Resource::Group(key)) {
        Err(error) if body.key_type == GROUP => refusal(error, "The user has no right on this group."),
        _ => found.clone(),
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
