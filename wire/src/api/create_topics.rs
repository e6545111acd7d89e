//! CreateTopics 0–7, and the creation of topics that a Metadata request asks for.
//!
//! Any replication factor is accepted and 1 is reported: durability is the store's.

use std::collections::HashMap;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{ApiKey, CreateTopicsRequest, CreateTopicsResponse, MetadataRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::describe_configs::topic_entries;
use super::describe_quorum::METADATA_TOPIC;
use super::partition::LOOKUP_WAIT;
use super::topic_changes::{check_placement, commit};
use super::{Answer, Api, Request, put_string};
use crate::backend::is_topic_name;
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, I16, I32, field};
use crate::group::OFFSETS_TOPIC;
use crate::net::access::{Operation, Resource};
use crate::produce::{Commits, Mode, Settings, TopicChange, TopicError};
use crate::setting::Edit;

/// Tools would read these as Kafka's own.
const RESERVED_NAMES: [&str; 3] = [OFFSETS_TOPIC, "__transaction_state", METADATA_TOPIC];

const OFFSETS_TOPIC_POLL: Duration = Duration::from_millis(20);

const TOPIC: &[Field] = &[
    field("name", Text),
    field("num_partitions", I32),
    field("replication_factor", I16),
    field("assignments", Structs(&[field("partition_index", I32), field("broker_ids", Values(&I32))])),
    field("configs", Structs(&[field("name", Text), field("value", Text)])),
];

pub(super) const API: Api = Api {
    key: ApiKey::CreateTopics,
    versions: 0..=7,
    layout: &[field("topics", Structs(TOPIC)), field("timeout_ms", I32), field("validate_only", I8).since(1)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

/// Settings are far larger than a name, so only this many topics of a request are answered with theirs.
const DESCRIBED_MAX: usize = 64;

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: CreateTopicsRequest = match request.version {
        1.. => request.decode()?,
        _ => request.decode_from(Bytes::from([&request.body[..], &[0]].concat()))?,
    };
    let mut outcomes = Vec::with_capacity(body.topics.len());
    let mut commits = Commits::default();
    for topic in &body.topics {
        outcomes.push(create(broker, &request, topic, Mode::new(body.validate_only), &mut commits).await);
    }
    commit(commits, body.timeout_ms, &mut outcomes).await;
    let results = body.topics.into_iter().zip(outcomes).enumerate().map(|(index, (topic, outcome))| {
        let may_describe = request.may(Operation::DescribeConfigs, Resource::Topic(&topic.name));
        result(broker, topic.name, outcome, may_describe && index < DESCRIBED_MAX)
    });
    let response = CreateTopicsResponse::default().with_topics(results.collect());
    if request.version >= 2 {
        return request.respond(&response);
    }
    let mut writer = request.writer();
    writer.fields.put_i32(response.topics.len() as i32);
    for topic in &response.topics {
        put_string(&mut writer.fields, Some(&topic.name));
        writer.fields.put_i16(topic.error_code);
        if request.version == 1 {
            put_string(&mut writer.fields, topic.error_message.as_deref());
        }
    }
    writer.finish(None)
}

/// Creates the missing topics that a Metadata request names, if it allows that. Before version 4 it always does.
/// Returns the refusals that asking again would not change.
pub(super) async fn create_asked(
    broker: &Broker,
    request: &Request,
    asked: &MetadataRequest,
) -> HashMap<TopicName, ResponseError> {
    let names = asked.topics.iter().flatten().filter_map(|topic| topic.name.as_ref());
    let mut refusals = HashMap::new();
    let creating = async {
        let mut commits = Commits::default();
        for name in names.filter(|name| broker.backend.topic(name).is_none()) {
            let outcome = if name.as_str() == OFFSETS_TOPIC {
                start_offsets_topic(broker, request).await
            } else if asked.allow_auto_topic_creation && broker.topics.creates_on_request(name) {
                let topic = CreatableTopic::default().with_name(name.clone()).with_num_partitions(-1);
                create(broker, request, &topic.with_replication_factor(-1), Mode::Apply, &mut commits).await.map(drop)
            } else {
                check_spelling(name)
            };
            let error = outcome.err().map(|refusal| refusal.error);
            let is_lasting =
                |error: &ResponseError| !error.is_retriable() && *error != ResponseError::TopicAlreadyExists;
            refusals.extend(error.filter(is_lasting).map(|error| (name.clone(), error)));
        }
        commits.done().await
    };
    // Until it is committed a topic is reported as unknown, and clients ask again.
    let _ = tokio::time::timeout(LOOKUP_WAIT, creating).await;
    refusals
}

/// It is kept only once somebody who may read it has asked, so that it costs other deployments nothing.
async fn start_offsets_topic(broker: &Broker, request: &Request) -> Result<(), TopicError> {
    request.authorize(Operation::Read, Resource::Topic(OFFSETS_TOPIC))?;
    if !broker.administration.change(|all| std::mem::replace(&mut all.has_offsets_topic, true)).await? {
        request.principal.log_change(format_args!("created the topic {OFFSETS_TOPIC:?}"));
    }
    while broker.backend.topic(OFFSETS_TOPIC).is_none() {
        tokio::time::sleep(OFFSETS_TOPIC_POLL).await;
    }
    Ok(())
}

/// Returns the topic's partition count and settings.
async fn create(
    broker: &Broker,
    request: &Request,
    topic: &CreatableTopic,
    mode: Mode,
    commits: &mut Commits,
) -> Result<(u32, Settings), TopicError> {
    if !request.may(Operation::Create, Resource::Cluster) {
        request.authorize(Operation::Create, Resource::Topic(&topic.name))?;
    }
    check_spelling(&topic.name)?;
    if RESERVED_NAMES.contains(&topic.name.as_str()) {
        return Err(TopicError::new(
            ResponseError::InvalidTopicException,
            "This is the name of one of Kafka's internal topics.",
        ));
    }
    let (partitions, mut settings) = (partition_count(broker, topic)?, Settings::default());
    for config in &topic.configs {
        settings.edit(&config.name, &Edit::Set(config.value.as_ref().map(StrBytes::to_string)))?;
    }
    let change = TopicChange::Create { partitions, settings: settings.clone() };
    request.change_topic(broker, &topic.name, change, mode, commits).await?;
    settings.inherited = broker.administration.current().topic_defaults(broker.node.id);
    Ok((partitions, settings))
}

fn check_spelling(name: &str) -> Result<(), TopicError> {
    if !is_topic_name(name) {
        let message = "A topic's name has 1 to 249 ASCII letters, digits, '.', '_' and '-'.";
        return Err(TopicError::new(ResponseError::InvalidTopicException, message));
    }
    Ok(())
}

fn partition_count(broker: &Broker, topic: &CreatableTopic) -> Result<u32, TopicError> {
    check_placement(broker, topic.assignments.iter().map(|assignment| &assignment.broker_ids))?;
    match (topic.num_partitions, topic.replication_factor, topic.assignments.len()) {
        (-1, -1, assigned @ 1..) => Ok(assigned as u32),
        (_, _, 1..) => Err(TopicError::new(ResponseError::InvalidRequest, "Give either counts or assignments.")),
        (_, ..=-2 | 0, _) => Err(ResponseError::InvalidReplicationFactor.into()),
        (-1, ..) => Ok(broker.topics.defaults().partitions),
        (count, ..) => Ok(count.max(0) as u32),
    }
}

fn result(
    broker: &Broker,
    name: TopicName,
    outcome: Result<(u32, Settings), TopicError>,
    with_settings: bool,
) -> CreatableTopicResult {
    let mut result = CreatableTopicResult::default();
    (result.error_code, result.error_message) = TopicError::fields(&outcome);
    if let Ok((partitions, settings)) = outcome {
        let configs = topic_entries(&settings).filter(|_| with_settings).map(|entry| {
            let config = CreatableTopicConfigs::default().with_name(entry.name).with_value(entry.value);
            config.with_config_source(entry.config_source)
        });
        result.configs = Some(configs.collect());
        result.topic_id = broker.backend.topic(&name).map(|topic| topic.id()).unwrap_or_default();
        (result.num_partitions, result.replication_factor) = (partitions as i32, 1);
    }
    result.with_name(name)
}
