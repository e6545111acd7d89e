//! AddPartitionsToTxn 0–3 and AddOffsetsToTxn 0–4, of version 1 of transactions. Later versions are only sent by brokers.
//!
//! Neither waits for storage: a coordinator that has been restarted takes everything for added.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, ApiKey,
};

use super::transactional::{enlistment, identity};
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::calls::Call;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{I16, I32, I64, field};
use crate::net::access::{Operation, Resource};
use crate::transaction::Enlistment;

pub(super) const PARTITIONS: Api = Api {
    key: ApiKey::AddPartitionsToTxn,
    versions: 0..=3,
    layout: &[
        field("transactional_id", Text),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("topics", Structs(&[field("name", Text), field("partitions", Values(&I32))])),
    ],
    handle: |broker, request| Box::pin(add_partitions(broker, request)),
};

pub(super) const OFFSETS: Api = Api {
    key: ApiKey::AddOffsetsToTxn,
    versions: 0..=4,
    layout: &[
        field("transactional_id", Text),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("group_id", Text),
    ],
    handle: |broker, request| Box::pin(add_offsets(broker, request)),
};

async fn add_partitions(broker: &Broker, request: Request) -> Answer {
    let body: AddPartitionsToTxnRequest = request.decode()?;
    let (id, topics) = (&body.v3_and_below_transactional_id, &body.v3_and_below_topics);
    let allowed = request.authorize_producer(id);
    let check = |name: &str, index: i32| {
        let topic = allowed.and_then(|()| request.topic(broker, Operation::Write, name))?;
        if (0..topic.partition_count()).contains(&index) { Ok(()) } else { Err(ResponseError::UnknownTopicOrPartition) }
    };
    let named = || topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.name.as_str(), *index)));
    let mut outcome = Err(ResponseError::OperationNotAttempted);
    if allowed.is_ok() && named().all(|(name, index)| check(name, index).is_ok()) {
        let producer = identity(body.v3_and_below_producer_id, body.v3_and_below_producer_epoch);
        let partitions = named().map(|(name, index)| (name.to_owned(), index)).collect();
        outcome = Enlistment { partitions, ..enlistment(id, producer) }.answer(broker).await.map(drop);
    }
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|index| {
            let code = request.fencing_code(&check(&topic.name, *index).and(outcome), 2);
            AddPartitionsToTxnPartitionResult::default().with_partition_index(*index).with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    request.respond(&AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect()))
}

async fn add_offsets(broker: &Broker, request: Request) -> Answer {
    let body: AddOffsetsToTxnRequest = request.decode()?;
    let adding = async {
        request.authorize_producer(&body.transactional_id)?;
        request.authorize(Operation::Read, Resource::Group(&body.group_id))?;
        let nothing = enlistment(&body.transactional_id, identity(body.producer_id, body.producer_epoch));
        Enlistment { has_offsets: true, ..nothing }.answer(broker).await
    };
    request.respond(&AddOffsetsToTxnResponse::default().with_error_code(request.fencing_code(&adding.await, 2)))
}
