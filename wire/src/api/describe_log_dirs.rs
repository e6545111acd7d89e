//! DescribeLogDirs 0–4. There is one directory, the bucket, and it has no capacity to report.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{ApiKey, DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::{Answer, Api, Request, text};
use crate::backend::Topic;
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{I32, field};
use crate::net::access::{Operation, Resource};

/// The bucket's address is not for every client to know.
pub(super) const DIRECTORY: &str = "/logweir";

pub(super) const API: Api = Api {
    key: ApiKey::DescribeLogDirs,
    versions: 0..=4,
    layout: &[field("topics", Structs(&[field("topic", Text), field("partitions", Values(&I32))]))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeLogDirsRequest = request.decode()?;
    if let Err(error) = request.authorize(Operation::Describe, Resource::Cluster) {
        return request.respond(&DescribeLogDirsResponse::default().with_error_code(error.code()));
    }
    let topics = match body.topics {
        None => {
            let all = broker.backend.topics();
            let visible = all.iter().filter(|topic| request.may(Operation::Describe, Resource::Topic(topic.name())));
            visible.map(|topic| describe(topic.as_ref(), 0..topic.partition_count())).collect()
        }
        Some(asked) => {
            let mut wanted = BTreeMap::<_, BTreeSet<i32>>::new();
            asked.into_iter().for_each(|each| wanted.entry(each.topic).or_default().extend(each.partitions));
            let found = wanted.into_iter().filter_map(|(name, indexes)| {
                Some(describe(request.topic(broker, Operation::Describe, &name).ok()?.as_ref(), indexes))
            });
            found.collect()
        }
    };
    let directory = DescribeLogDirsResult::default().with_log_dir(DIRECTORY.into()).with_topics(topics);
    request.respond(&DescribeLogDirsResponse::default().with_results(vec![directory]))
}

fn describe(topic: &dyn Topic, indexes: impl IntoIterator<Item = i32>) -> DescribeLogDirsTopic {
    let partitions = indexes.into_iter().filter_map(|index| {
        let size = topic.partition(index)?.stored_bytes().try_into().unwrap_or(i64::MAX);
        Some(DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size))
    });
    DescribeLogDirsTopic::default().with_name(text(topic.name()).into()).with_partitions(partitions.collect())
}
