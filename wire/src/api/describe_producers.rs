//! DescribeProducers 0. A captured topic has none, and a transaction's coordinator has no epoch.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, DescribeProducersResponse};

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{I32, field};
use crate::net::access::Operation;
use crate::produce::ActiveProducer;

pub(super) const API: Api = Api {
    key: ApiKey::DescribeProducers,
    versions: 0..=0,
    layout: &[field("topics", Structs(&[field("name", Text), field("partition_indexes", Values(&I32))]))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeProducersRequest = request.decode()?;
    let find = |name: &str, index: i32| {
        let topic = request.topic(broker, Operation::Read, name)?;
        let partition = topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok((partition.journal().to_owned(), (topic.id(), index as u32)))
    };
    let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in &body.topics {
        for (journal, partition) in topic.partition_indexes.iter().filter_map(|index| find(&topic.name, *index).ok()) {
            wanted.entry(journal).or_default().insert(partition);
        }
    }
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let mut led_elsewhere = BTreeSet::new();
    for journal in broker.topics.journals().into_iter().filter(|journal| wanted.contains_key(journal)) {
        match broker.topics.producers(&journal, &wanted[&journal]).await {
            Some(all) => {
                all.iter().for_each(|producer| found.entry(producer.partition).or_default().push(describe(producer)))
            }
            None => drop(led_elsewhere.insert(journal)),
        }
    }
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|index| {
            let producers =
                find(&topic.name, *index).and_then(|(journal, partition)| match led_elsewhere.contains(&journal) {
                    true => Err(ResponseError::NotLeaderOrFollower),
                    false => Ok(found.remove(&partition).unwrap_or_default()),
                });
            let answer =
                PartitionResponse::default().with_partition_index(*index).with_error_code(error_code(&producers));
            answer.with_active_producers(producers.unwrap_or_default())
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    request.respond(&DescribeProducersResponse::default().with_topics(topics.collect()))
}

fn describe(producer: &ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.sequences.epoch.into())
        .with_last_sequence(producer.sequences.last_sequence().unwrap_or(-1))
        .with_last_timestamp(producer.written_ms)
        .with_coordinator_epoch(-1)
        .with_current_txn_start_offset(producer.open_from.map_or(-1, |offset| offset.0))
}
