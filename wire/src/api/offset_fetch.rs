//! OffsetFetch 0–9. From version 8 a request names several groups.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{ApiKey, OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{Answer, Api, Request, error_code, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, I32, field};
use crate::group::Offsets;
use crate::net::access::{Operation, Resource};

const TOPICS: Field = field("topics", Structs(&[field("name", Text), field("partition_indexes", Values(&I32))]));
const GROUP: &[Field] =
    &[field("group_id", Text), field("member_id", Text).since(9), field("member_epoch", I32).since(9), TOPICS];

pub(super) const API: Api = Api {
    key: ApiKey::OffsetFetch,
    versions: 0..=9,
    layout: &[
        field("group_id", Text).until(7),
        TOPICS.until(7),
        field("groups", Structs(GROUP)).since(8),
        field("require_stable", I8).since(7),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

/// Partitions by topic. A map, so that what is asked for twice is answered once.
type Wanted = BTreeMap<TopicName, BTreeSet<i32>>;

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: OffsetFetchRequest = request.decode()?;
    if request.version < 8 {
        let asked = body.topics.map(|topics| merge(topics.into_iter().map(|each| (each.name, each.partition_indexes))));
        let (error_code, topics) =
            look_up(broker, &request, &body.group_id, ("", -1), asked, body.require_stable).await;
        return request.respond(&OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics));
    }
    let mut seen = HashSet::new();
    let mut groups = Vec::with_capacity(body.groups.len());
    for group in body.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let asked = group.topics.map(|all| merge(all.into_iter().map(|topic| (topic.name, topic.partition_indexes))));
        let member = (group.member_id.as_deref().unwrap_or_default(), group.member_epoch);
        let (error_code, topics) = look_up(broker, &request, &group.group_id, member, asked, body.require_stable).await;
        let topics = topics.into_iter().map(as_version_8).collect();
        groups.push(
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id)
                .with_error_code(error_code)
                .with_topics(topics),
        );
    }
    request.respond(&OffsetFetchResponse::default().with_groups(groups))
}

fn merge(topics: impl Iterator<Item = (TopicName, Vec<i32>)>) -> Wanted {
    let mut wanted = Wanted::new();
    for (name, partitions) in topics {
        wanted.entry(name).or_default().extend(partitions);
    }
    wanted
}

/// The group's error code, and its offsets in the topics that the client may see.
async fn look_up(
    broker: &Broker,
    request: &Request,
    group: &str,
    (member_id, member_epoch): (&str, i32),
    asked: Option<Wanted>,
    requires_stable: bool,
) -> (i16, Vec<OffsetFetchResponseTopic>) {
    let shard = request.group(broker, Operation::Describe, group);
    let allowed = match &shard {
        Ok(shard) => shard.confirm().await.and_then(|()| shard.allow_offset_fetch(group, member_id, member_epoch)),
        Err(error) => Err(*error),
    };
    let lists_all = asked.is_none();
    // Before the offsets are read, so that a transaction which ends in between is seen in one or the other.
    let unstable =
        shard.iter().filter(|_| requires_stable).flat_map(|shard| shard.unstable_partitions(group)).collect();
    let mut topics = match shard {
        Ok(shard) => shard.offsets(group, |offsets| describe(offsets, asked, &unstable)),
        Err(_) => describe(&Offsets::new(), asked, &unstable),
    };
    topics.retain_mut(|topic| {
        let Err(error) = allowed.and_then(|()| request.authorize(Operation::Describe, Resource::Topic(&topic.name)))
        else {
            return true;
        };
        let refused = OffsetFetchResponsePartition::default().with_committed_offset(-1).with_error_code(error.code());
        for partition in &mut topic.partitions {
            *partition = refused.clone().with_partition_index(partition.partition_index);
        }
        !lists_all
    });
    (error_code(&allowed), topics)
}

/// With nothing `asked`, describes every offset that the group has.
fn describe(
    offsets: &Offsets,
    asked: Option<Wanted>,
    unstable: &BTreeSet<(String, i32)>,
) -> Vec<OffsetFetchResponseTopic> {
    let every = || offsets.iter().map(|(topic, all)| (text(topic).into(), all.keys().copied().collect())).collect();
    let describe_topic = |(name, indexes): (TopicName, BTreeSet<i32>)| {
        let committed = offsets.get(name.as_str());
        let partitions = indexes.into_iter().map(|index| {
            let is_unstable = !unstable.is_empty() && unstable.contains(&(name.to_string(), index));
            let found = committed.and_then(|committed| committed.get(&index)).filter(|_| !is_unstable);
            OffsetFetchResponsePartition::default()
                .with_error_code(if is_unstable { ResponseError::UnstableOffsetCommit.code() } else { 0 })
                .with_partition_index(index)
                .with_committed_offset(found.map_or(-1, |found| found.offset.0))
                .with_committed_leader_epoch(found.map_or(-1, |found| found.leader_epoch.0))
                .with_metadata(Some(text(found.map_or("", |found| &found.metadata))))
        });
        OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(name)
    };
    asked.unwrap_or_else(every).into_iter().map(describe_topic).collect()
}

fn as_version_8(topic: OffsetFetchResponseTopic) -> OffsetFetchResponseTopics {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
    });
    OffsetFetchResponseTopics::default().with_name(topic.name).with_partitions(partitions.collect())
}
