//! Metadata 0–13. Every broker is a replica of every partition.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use ids::Epoch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::{Answer, Api, Request, broker_id, error_code, text};
use crate::backend::{Leadership, Partition, Topic};
use crate::broker::Broker;
use crate::cluster::Brokers;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{I8, UUID, field};
use crate::group::OFFSETS_TOPIC;
use crate::net::access::{Operation, Resource};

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

/// Clients act on leader epochs from this version on, and can be sent to a replica when they fetch.
const FIRST_VERSION_WITH_EPOCHS: i16 = 9;

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: MetadataRequest = request.decode()?;
    let refusals = super::create_topics::create_asked(broker, &request, &body).await;
    if request.version < FIRST_VERSION_WITH_EPOCHS {
        request.session.replica_selector.note_metadata_request();
    }
    let spreads = request.version < FIRST_VERSION_WITH_EPOCHS;
    let describer = Describer { spreads, ..Describer::new(broker, &request) };
    // Version 0 has no null, and asks for every topic with an empty list.
    let mut topics = match body.topics.filter(|topics| request.version > 0 || !topics.is_empty()) {
        None => describer.all(),
        Some(asked) => describer.asked(asked, &refusals),
    };
    for topic in topics.iter_mut().filter(|topic| body.include_topic_authorized_operations && topic.error_code == 0) {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        topic.topic_authorized_operations = request.principal.operations(Resource::Topic(name));
    }
    let mut response = MetadataResponse::default();
    if body.include_cluster_authorized_operations {
        response.cluster_authorized_operations = request.principal.operations(Resource::Cluster);
    }
    let brokers = describer.brokers.all.iter().map(|each| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(each.id.0))
            .with_host(text(&each.host))
            .with_port(each.port.into())
            .with_rack(each.rack.as_deref().map(text))
    });
    request.respond(
        &response
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(text(&broker.node.cluster_id)))
            .with_controller_id(broker_id(describer.brokers.controller()))
            .with_topics(topics),
    )
}

pub(super) struct Describer<'a> {
    broker: &'a Broker,
    request: &'a Request,
    brokers: Brokers,
    /// The client cannot be sent to a replica when it fetches, so any broker is named as a leader.
    spreads: bool,
}

impl<'a> Describer<'a> {
    pub fn new(broker: &'a Broker, request: &'a Request) -> Self {
        Self { broker, request, brokers: broker.brokers(&request.session.endpoint), spreads: false }
    }

    fn all(&self) -> Vec<MetadataResponseTopic> {
        let is_visible = |topic: &&Arc<dyn Topic>| self.request.may(Operation::Describe, Resource::Topic(topic.name()));
        self.broker.backend.topics().iter().filter(is_visible).map(|topic| self.topic(topic.as_ref())).collect()
    }

    fn asked(
        &self,
        asked: Vec<MetadataRequestTopic>,
        refusals: &HashMap<TopicName, ResponseError>,
    ) -> Vec<MetadataResponseTopic> {
        let Self { broker, request, .. } = self;
        let mut described = HashSet::new();
        let mut topics = Vec::with_capacity(asked.len());
        for MetadataRequestTopic { topic_id, name, .. } in asked {
            let found = match &name {
                Some(name) if topic_id.is_nil() => request.topic(broker, Operation::Describe, name),
                _ => request.topic_by_id(broker, Operation::Describe, topic_id),
            };
            // A producer that is told that its topic is gone fails the records that it holds.
            let found = found.map_err(|error| match error {
                ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId
                    if !broker.topics.knows_all_topics() =>
                {
                    ResponseError::LeaderNotAvailable
                }
                ResponseError::UnknownTopicOrPartition => {
                    name.as_ref().and_then(|name| refusals.get(name)).copied().unwrap_or(error)
                }
                error => error,
            });
            match found {
                Ok(topic) if described.insert(topic.id()) => topics.push(self.topic(topic.as_ref())),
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

    /// A client that kept asking a broker which names a past leader would never find the present one.
    fn leadership(&self, partition: &dyn Partition) -> Leadership {
        let known = partition.leadership();
        match self.broker.cluster.as_ref().and_then(|cluster| cluster.successor(partition.journal())) {
            Some(node) if Some(node) != known.node => Leadership { epoch: Epoch::UNKNOWN, node: Some(node) },
            _ => known,
        }
    }

    fn topic(&self, topic: &dyn Topic) -> MetadataResponseTopic {
        MetadataResponseTopic::default()
            .with_name(Some(text(topic.name()).into()))
            .with_topic_id(topic.id())
            .with_is_internal(topic.name() == OFFSETS_TOPIC)
            .with_partitions(self.partitions(topic, 0..topic.partition_count()))
    }

    pub fn partitions(&self, topic: &dyn Topic, indexes: Range<i32>) -> Vec<MetadataResponsePartition> {
        let Self { broker, request, brokers, spreads } = self;
        // A producer must find the true leader.
        let is_spread = broker.cluster.is_some()
            && (*spreads || brokers.is_uninformed)
            && broker.topics.settings(topic).is_read_only;
        let replicas: Vec<BrokerId> = brokers.all.iter().map(|each| BrokerId(each.id.0)).collect();
        let partitions = indexes.filter_map(|index| {
            let Leadership { epoch, node } = self.leadership(topic.partition(index)?.as_ref());
            let choose = || {
                request.session.replica_selector.choose(
                    &broker.round_robin,
                    (topic.id(), index),
                    "",
                    brokers.all.iter(),
                )
            };
            let leader = is_spread.then(choose).flatten().or_else(|| brokers.holder(node));
            // Tools take the first replica for the one that should lead.
            let mut replicas = replicas.clone();
            replicas.sort_by_key(|replica| leader.is_none_or(|leader| leader.id.0 != replica.0));
            let described = MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code(&leader.ok_or(ResponseError::LeaderNotAvailable)))
                .with_leader_id(broker_id(leader.map(|leader| leader.id)))
                .with_leader_epoch(epoch.0)
                .with_replica_nodes(replicas.clone())
                .with_isr_nodes(replicas);
            Some(described)
        });
        partitions.collect()
    }
}
