//! Creates topics, and reads their settings and the offsets of groups.

use std::collections::{BTreeMap, BTreeSet};

use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DescribeConfigsRequest, FindCoordinatorRequest, ListGroupsRequest,
    MetadataRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::calls::Call;
use super::{Client, Result, address, check, topic_name};
use crate::CommittedOffset;

const BROKERS_DEFAULT: i16 = -1;
const TOPIC_RESOURCE: i8 = 2;
const CHANGE_WAIT_MS: i32 = 30_000;

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

impl Client {
    /// One that exists is left as it is.
    pub async fn create_topic(&self, name: &str, partitions: u32, settings: &BTreeMap<String, String>) -> Result<()> {
        let setting = |(name, value): (&String, &String)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions.cast_signed())
            .with_replication_factor(BROKERS_DEFAULT)
            .with_configs(settings.iter().map(setting).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(CHANGE_WAIT_MS);
        let mut results = self.call_controller(&request).await?.topics;
        results.retain(|result| result.error_code != ResponseError::TopicAlreadyExists.code());
        results.iter().try_for_each(|result| {
            let why =
                result.error_message.as_ref().map(|message| format!(" ({:?})", message.as_str())).unwrap_or_default();
            check(result.error_code, || format!("the creation of {name}{why}"))
        })
    }

    pub async fn grow_topic(&self, name: &str, partitions: u32) -> Result<()> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(partitions.cast_signed());
        let request = CreatePartitionsRequest::default().with_topics(vec![topic.with_assignments(None)]);
        let results = self.call_controller(&request.with_timeout_ms(CHANGE_WAIT_MS)).await?.results;
        results.iter().try_for_each(|result| check(result.error_code, || format!("a new partition of {name}")))
    }

    pub async fn topic_setting(&self, topic: &str, name: &str) -> Result<Option<String>> {
        let resource =
            DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(text(topic));
        let resources = vec![resource.with_configuration_keys(Some(vec![text(name)]))];
        let results = self.call_any(&DescribeConfigsRequest::default().with_resources(resources)).await?.results;
        results.iter().try_for_each(|result| check(result.error_code, || format!("the settings of {topic}")))?;
        let setting = results.into_iter().flat_map(|result| result.configs).find(|setting| *setting.name == *name);
        Ok(setting.and_then(|setting| Some(setting.value?.to_string())))
    }

    async fn call_controller<R: Call>(&self, request: &R) -> Result<R::Response> {
        match self.brokers_now().await? {
            (_, Some(controller)) => self.call(&controller, request).await,
            (_, None) => self.call_any(request).await,
        }
    }

    /// The addresses of all, and of the controller.
    async fn brokers_now(&self) -> Result<(Vec<String>, Option<String>)> {
        let response = self.call_any(&MetadataRequest::default().with_topics(Some(Vec::new()))).await?;
        let controller = response.brokers.iter().find(|broker| broker.node_id == response.controller_id);
        let all = response.brokers.iter().map(|broker| address(&broker.host, broker.port));
        Ok((all.collect(), controller.map(|broker| address(&broker.host, broker.port))))
    }

    /// All that the user may see.
    pub async fn groups(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for broker in self.brokers_now().await?.0 {
            let response = self.call(&broker, &ListGroupsRequest::default()).await?;
            check(response.error_code, || "the list of groups".to_owned())?;
            names.extend(response.groups.iter().map(|group| group.group_id.to_string()));
        }
        Ok(names)
    }

    /// Each with its topic and partition. They have no leader epoch, which would mean nothing elsewhere.
    pub async fn group_offsets(&self, group: &str) -> Result<Vec<(String, i32, CommittedOffset)>> {
        let subject = || format!("the group {group}");
        let found = self.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        check(found.error_code, subject)?;
        let request = OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(None);
        let response = self.call(&address(&found.host, found.port), &request).await?;
        check(response.error_code, subject)?;
        let mut offsets = Vec::new();
        for topic in response.topics {
            for partition in topic.partitions {
                check(partition.error_code, subject)?;
                let metadata = partition.metadata.unwrap_or_default().to_string();
                let committed = CommittedOffset {
                    offset: Offset(partition.committed_offset),
                    leader_epoch: Epoch::UNKNOWN,
                    metadata,
                };
                offsets.extend(
                    (committed.offset >= Offset::ZERO)
                        .then(|| (topic.name.to_string(), partition.partition_index, committed)),
                );
            }
        }
        Ok(offsets)
    }
}
