//! ListTransactions 0–2. Clients ask every broker, and each lists the transactional ids that it coordinates.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ApiKey, ListTransactionsRequest, ListTransactionsResponse};

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::clock;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::{I64, field};
use crate::group::whole_names;
use crate::net::access::{Operation, Resource};
use crate::transaction::{STATE_NAMES, TransactionalProducer};

pub(super) const API: Api = Api {
    key: ApiKey::ListTransactions,
    versions: 0..=2,
    layout: &[
        field("state_filters", Values(&Text)),
        field("producer_id_filters", Values(&I64)),
        field("duration_filter", I64).since(1),
        field("transactional_id_pattern", Text).since(2),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ListTransactionsRequest = request.decode()?;
    let response = ListTransactionsResponse::default();
    let pattern = body.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(whole_names).transpose() else {
        return request.respond(&response.with_error_code(ResponseError::InvalidRegularExpression.code()));
    };
    let states: HashSet<_> = body.state_filters.iter().map(|state| state.as_str()).collect();
    let producer_ids: HashSet<_> = body.producer_id_filters.iter().map(|id| id.0).collect();
    let started_by_ms = clock::unix_ms().saturating_sub(body.duration_filter);
    let is_wanted = |id: &str, producer: &TransactionalProducer| {
        (states.is_empty() || states.contains(producer.state_name()))
            && (producer_ids.is_empty() || producer_ids.contains(&producer.saved.producer.id))
            && (body.duration_filter < 0
                || producer.ongoing.as_ref().is_some_and(|ongoing| ongoing.started_ms <= started_by_ms))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id.as_bytes()))
            && request.may(Operation::Describe, Resource::TransactionalId(id))
    };
    let mut listed = Vec::new();
    for shard in broker.groups.open_shards() {
        shard.list_producers(|id, producer| {
            if is_wanted(id, producer) {
                let state = TransactionState::default().with_transactional_id(text(id).into());
                listed.push(
                    state
                        .with_producer_id(producer.saved.producer.id.into())
                        .with_transaction_state(producer.state_name().into()),
                );
            }
        });
    }
    let unknown = body.state_filters.iter().filter(|state| !STATE_NAMES.contains(&state.as_str())).cloned().collect();
    request.respond(&response.with_unknown_state_filters(unknown).with_transaction_states(listed))
}
