//! ListPartitionReassignments 0, AlterPartitionReassignments 0–1, AlterReplicaLogDirs 1–2 and ElectLeaders 0–2.
//!
//! Every broker is a replica of every partition, and leaders follow their journals. So nothing is ever being moved, and a request
//! for anything else is refused.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse, ApiKey, BrokerId, ElectLeadersRequest, ElectLeadersResponse,
    ListPartitionReassignmentsResponse,
};

use super::describe_log_dirs::DIRECTORY;
use super::metadata::Describer;
use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, I32, field};
use crate::net::access::{Operation, Resource};
use crate::produce::TopicError;

const PARTITIONS: &[Field] = &[field("name", Text), field("partitions", Values(&I32))];
const REASSIGNED: &[Field] = &[
    field("name", Text),
    field("partitions", Structs(&[field("partition_index", I32), field("replicas", Values(&I32))])),
];

pub(super) const LIST_REASSIGNMENTS: Api = Api {
    key: ApiKey::ListPartitionReassignments,
    versions: 0..=0,
    layout: &[field("timeout_ms", I32), field("topics", Structs(PARTITIONS))],
    handle: |_, request| Box::pin(list_reassignments(request)),
};

pub(super) const ALTER_REASSIGNMENTS: Api = Api {
    key: ApiKey::AlterPartitionReassignments,
    versions: 0..=1,
    layout: &[
        field("timeout_ms", I32),
        field("allow_replication_factor_change", I8).since(1),
        field("topics", Structs(REASSIGNED)),
    ],
    handle: |broker, request| Box::pin(reassign(broker, request)),
};

pub(super) const ALTER_LOG_DIRS: Api = Api {
    key: ApiKey::AlterReplicaLogDirs,
    versions: 1..=2,
    layout: &[field("dirs", Structs(&[field("path", Text), field("topics", Structs(PARTITIONS))]))],
    handle: |broker, request| Box::pin(move_to_directory(broker, request)),
};

pub(super) const ELECT_LEADERS: Api = Api {
    key: ApiKey::ElectLeaders,
    versions: 0..=2,
    layout: &[
        field("election_type", I8).since(1),
        field("topic_partitions", Structs(PARTITIONS)),
        field("timeout_ms", I32),
    ],
    handle: |broker, request| Box::pin(elect(broker, request)),
};

async fn list_reassignments(request: Request) -> Answer {
    let code = error_code(&request.authorize(Operation::Describe, Resource::Cluster));
    request.respond(&ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(None))
}

fn find(
    broker: &Broker,
    describer: &Describer,
    name: &str,
    index: i32,
) -> Result<MetadataResponsePartition, ResponseError> {
    let found = broker
        .backend
        .topic(name)
        .and_then(|topic| describer.partitions(topic.as_ref(), index..index.checked_add(1)?).pop());
    found.ok_or(ResponseError::UnknownTopicOrPartition)
}

async fn reassign(broker: &Broker, request: Request) -> Answer {
    let body: AlterPartitionReassignmentsRequest = request.decode()?;
    let response = AlterPartitionReassignmentsResponse::default().with_error_message(None);
    if let Err(error) = request.authorize(Operation::Alter, Resource::Cluster) {
        return request.respond(&response.with_error_code(error.code()));
    }
    let describer = Describer::new(broker, &request);
    let check = |name: &str, index, replicas: Option<Vec<BrokerId>>| {
        let current = find(broker, &describer, name, index)?.replica_nodes;
        let wanted = replicas.ok_or(ResponseError::NoReassignmentInProgress)?;
        let is_so_already =
            wanted.first() == current.first() && BTreeSet::from_iter(&wanted) == BTreeSet::from_iter(&current);
        let message = "Every broker is a replica, and logweir places the leaders itself.";
        if is_so_already { Ok(()) } else { Err(TopicError::new(ResponseError::InvalidReplicaAssignment, message)) }
    };
    let topics = body.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|asked| {
            let (code, message) = TopicError::fields(&check(&topic.name, asked.partition_index, asked.replicas));
            let answer = ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code).with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    request.respond(
        &response
            .with_allow_replication_factor_change(body.allow_replication_factor_change)
            .with_responses(topics.collect()),
    )
}

async fn move_to_directory(broker: &Broker, request: Request) -> Answer {
    let body: AlterReplicaLogDirsRequest = request.decode()?;
    let allowed = request.authorize(Operation::Alter, Resource::Cluster);
    let mut results = Vec::new();
    for directory in body.dirs {
        let is_known = if directory.path.as_str() == DIRECTORY { Ok(()) } else { Err(ResponseError::LogDirNotFound) };
        for asked in directory.topics {
            let count = broker.backend.topic(&asked.name).map_or(0, |topic| topic.partition_count());
            let partitions = asked.partitions.iter().map(|index| {
                let exists = if (0..count).contains(index) { Ok(()) } else { Err(ResponseError::ReplicaNotAvailable) };
                let code = error_code(&allowed.and(is_known).and(exists));
                AlterReplicaLogDirPartitionResult::default().with_partition_index(*index).with_error_code(code)
            });
            let result = AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect());
            results.push(result.with_topic_name(asked.name));
        }
    }
    request.respond(&AlterReplicaLogDirsResponse::default().with_results(results))
}

/// As in Kafka, a request for all partitions lists only those whose leader it has changed.
async fn elect(broker: &Broker, request: Request) -> Answer {
    let body: ElectLeadersRequest = request.decode()?;
    let allowed = request.authorize(Operation::Alter, Resource::Cluster);
    let describer = Describer::new(broker, &request);
    let topics = body.topic_partitions.into_iter().flatten().map(|topic| {
        let partitions = topic.partitions.iter().map(|index| {
            let error = match allowed.and_then(|()| find(broker, &describer, &topic.topic, *index)) {
                Ok(partition) if partition.error_code == 0 => ResponseError::ElectionNotNeeded,
                Ok(_) => ResponseError::PreferredLeaderNotAvailable,
                Err(error) => error,
            };
            PartitionResult::default().with_partition_id(*index).with_error_code(error.code()).with_error_message(None)
        });
        ReplicaElectionResult::default().with_partition_result(partitions.collect()).with_topic(topic.topic)
    });
    let code = if request.version >= 1 { error_code(&allowed) } else { 0 };
    request
        .respond(&ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(topics.collect()))
}
