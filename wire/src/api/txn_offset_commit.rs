//! TxnOffsetCommit 0–5. The offsets are durable when it is answered, and count once their transaction commits.

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{ApiKey, TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::offset_commit::CheckedOffsets;
use super::transactional::{enlistment, identity};
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I16, I32, I64, field};
use crate::group::Caller;
use crate::net::access::Operation;
use crate::transaction::{Enlistment, Participant};

/// From this version on it adds the offsets to the transaction by itself.
const FIRST_VERSION_THAT_ADDS: i16 = 5;
const PARTITION: &[Field] = &[
    field("partition_index", I32),
    field("committed_offset", I64),
    field("committed_leader_epoch", I32).since(2),
    field("committed_metadata", Text),
];

pub(super) const API: Api = Api {
    key: ApiKey::TxnOffsetCommit,
    versions: 0..=5,
    layout: &[
        field("transactional_id", Text),
        field("group_id", Text),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("generation_id", I32).since(3),
        field("member_id", Text).since(3),
        field("group_instance_id", Text).since(3),
        field("topics", Structs(&[field("name", Text), field("partitions", Structs(PARTITION))])),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: TxnOffsetCommitRequest = request.decode()?;
    let id = &body.transactional_id;
    let shard = request.authorize_producer(id).and_then(|()| request.group(broker, Operation::Read, &body.group_id));
    let mut checked = CheckedOffsets::default();
    for topic in &body.topics {
        let sent = topic.partitions.iter().map(|each| {
            (each.partition_index, each.committed_offset, each.committed_leader_epoch, &each.committed_metadata)
        });
        checked.add(shard.clone().and_then(|_| request.topic(broker, Operation::Read, &topic.name)), &topic.name, sent);
    }
    let committing = async {
        let shard = shard?;
        let enlistment = Enlistment {
            has_offsets: true,
            adds: request.version >= FIRST_VERSION_THAT_ADDS,
            participants: vec![Participant::Groups(broker.groups.shard_of(&body.group_id))],
            ..enlistment(id, identity(body.producer_id, body.producer_epoch))
        };
        let ticket = broker.ask_coordinator(id, &enlistment).await?;
        let caller = Caller::new(&body.member_id, body.group_instance_id.as_deref(), body.generation_id);
        shard.commit_in(ticket, &body.group_id, caller, checked.offsets, checked.by_id).await
    };
    let outcome = committing.await;
    let mut codes = checked.outcomes.into_iter().map(|checked| request.fencing_code(&checked.and(outcome), i16::MAX));
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(each, code)| {
            TxnOffsetCommitResponsePartition::default().with_partition_index(each.partition_index).with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    request.respond(&TxnOffsetCommitResponse::default().with_topics(topics.collect()))
}
