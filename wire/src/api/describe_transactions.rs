//! DescribeTransactions 0. The groups of a transaction's offsets are not listed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{ApiKey, DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::{Answer, Api, Request, distinct, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::field;
use crate::net::access::{Operation, Resource};
use crate::transaction::TransactionalProducer;

pub(super) const API: Api = Api {
    key: ApiKey::DescribeTransactions,
    versions: 0..=0,
    layout: &[field("transactional_ids", Values(&Text))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeTransactionsRequest = request.decode()?;
    let states = distinct(&body.transactional_ids).map(|id| {
        let described = request.authorize(Operation::Describe, Resource::TransactionalId(id)).and_then(|()| {
            let found = broker.groups.of(id)?.producer(id, |producer| describe(&request, producer));
            found.ok_or(ResponseError::TransactionalIdNotFound)
        });
        let refused = |error: ResponseError| TransactionState::default().with_error_code(error.code());
        described.unwrap_or_else(refused).with_transactional_id(id.clone())
    });
    request.respond(&DescribeTransactionsResponse::default().with_transaction_states(states.collect()))
}

fn describe(request: &Request, producer: &TransactionalProducer) -> TransactionState {
    let partitions = Vec::from_iter(producer.ongoing.iter().flat_map(|ongoing| &ongoing.partitions));
    let visible = partitions
        .chunk_by(|a, b| a.0 == b.0)
        .filter(|all| request.may(Operation::Describe, Resource::Topic(&all[0].0)));
    let topics = visible.map(|all| {
        TopicData::default()
            .with_topic(text(&all[0].0).into())
            .with_partitions(all.iter().map(|(_, index)| *index).collect())
    });
    TransactionState::default()
        .with_transaction_state(producer.state_name().into())
        .with_transaction_timeout_ms(producer.saved.timeout_ms)
        .with_transaction_start_time_ms(producer.ongoing.as_ref().map_or(-1, |ongoing| ongoing.started_ms))
        .with_producer_id(producer.saved.producer.id.into())
        .with_producer_epoch(producer.saved.producer.epoch)
        .with_topics(topics.collect())
}
