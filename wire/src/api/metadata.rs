//! Metadata 0–13. Authorized operations are not reported.

use std::collections::HashSet;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::{Answer, Api, Request, text};
use crate::access::{Operation, Resource};
use crate::backend::Topic;
use crate::broker::Broker;
use crate::guard::Kind::{Structs, Text};
use crate::guard::{I8, UUID, field};

pub(super) const API: Api = Api {
    key: ApiKey::Metadata,
    versions: 0..=13,
    layout: &[
        field("topics", Structs(&[field("topic_id", UUID).since(10), field("name", Text)])),
        field("allow_auto_topic_creation", I8).since(4),
        field("include_cluster_authorized_operations", I8).since(8).until(10),
        field("include_topic_authorized_operations", I8).since(8),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: MetadataRequest = request.decode()?;
    super::create_topics::create_asked(broker, &request, &body).await;
    let node = &broker.node;
    let is_visible = |topic: &&Arc<dyn Topic>| request.may(Operation::Describe, Resource::Topic(topic.name()));
    // Version 0 has no null, and asks for every topic with an empty list.
    let topics = match body.topics.filter(|topics| request.version > 0 || !topics.is_empty()) {
        None => broker
            .backend
            .topics()
            .iter()
            .filter(is_visible)
            .map(|topic| describe(node.id.into(), topic.as_ref()))
            .collect(),
        Some(asked) => describe_asked(broker, asked, &request),
    };
    let this_broker = MetadataResponseBroker::default()
        .with_node_id(node.id.into())
        .with_host(text(&request.session.endpoint.host))
        .with_port(request.session.endpoint.port.into());
    request.respond(
        &MetadataResponse::default()
            .with_brokers(vec![this_broker])
            .with_cluster_id(Some(text(&node.cluster_id)))
            .with_controller_id(node.id.into())
            .with_topics(topics),
    )
}

fn describe_asked(broker: &Broker, asked: Vec<MetadataRequestTopic>, request: &Request) -> Vec<MetadataResponseTopic> {
    let mut described = HashSet::new();
    let mut topics = Vec::with_capacity(asked.len());
    for MetadataRequestTopic { topic_id, name, .. } in asked {
        let found = match &name {
            Some(name) if topic_id.is_nil() => request.topic(broker, Operation::Describe, name),
            _ => request.topic_by_id(broker, Operation::Describe, topic_id),
        };
        match found {
            Ok(topic) if described.insert(topic.id()) => topics.push(describe(broker.node.id.into(), topic.as_ref())),
            Ok(_) => {}
            Err(error) => topics.push(
                MetadataResponseTopic::default()
                    .with_error_code(error.code())
                    .with_topic_id(topic_id)
                    .with_name(name.or_else(|| (request.version < 12).then(TopicName::default))),
            ),
        }
    }
    topics
}

fn describe(leader: BrokerId, topic: &dyn Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partition_count()).filter_map(|index| {
        let described = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_leader_epoch(topic.partition(index)?.leader_epoch())
            .with_replica_nodes(vec![leader])
            .with_isr_nodes(vec![leader]);
        Some(described)
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(topic.name()).into()))
        .with_topic_id(topic.id())
        .with_partitions(partitions.collect())
}
