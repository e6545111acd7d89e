//! DescribeQuorum 0–2. There is no log of metadata, and any broker can make a change. So all are voters that lag by nothing,
//! and the leader is the one that Metadata names as the controller.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{ApiKey, DescribeQuorumRequest, DescribeQuorumResponse};

use super::{Answer, Api, Request, broker_id, text};
use crate::broker::Broker;
use crate::clock;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{I32, field};
use crate::net::access::{Operation, Resource};

pub(super) const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) const API: Api = Api {
    key: ApiKey::DescribeQuorum,
    versions: 0..=2,
    layout: &[field(
        "topics",
        Structs(&[field("topic_name", Text), field("partitions", Structs(&[field("partition_index", I32)]))]),
    )],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeQuorumRequest = request.decode()?;
    let mut response = DescribeQuorumResponse::default();
    let is_asked = body.topics.first().is_some_and(|topic| topic.topic_name.as_str() == METADATA_TOPIC);
    let allowed = request.authorize(Operation::Describe, Resource::Cluster);
    if let Some(error) = allowed.err().or((!is_asked).then_some(ResponseError::UnknownTopicOrPartition)) {
        return request.respond(&response.with_error_code(error.code()));
    }
    let brokers = broker.brokers(&request.session.endpoint);
    let now_ms = if request.version >= 1 { clock::unix_ms() } else { -1 };
    let voters = brokers.all.iter().map(|each| {
        ReplicaState::default()
            .with_replica_id(each.id.0.into())
            .with_last_fetch_timestamp(now_ms)
            .with_last_caught_up_timestamp(now_ms)
    });
    let quorum =
        PartitionData::default().with_leader_id(broker_id(brokers.controller())).with_current_voters(voters.collect());
    response
        .topics
        .push(TopicData::default().with_topic_name(text(METADATA_TOPIC).into()).with_partitions(vec![quorum]));
    response.nodes.extend(brokers.all.iter().filter(|_| request.version >= 2).map(|each| {
        let listener = Listener::default().with_name("BROKER".into()).with_host(text(&each.host)).with_port(each.port);
        Node::default().with_node_id(each.id.0.into()).with_listeners(vec![listener])
    }));
    request.respond(&response)
}
