//! DescribeConfigs 0–4, for topics and the broker. There are no synonyms and no documentation.

use std::collections::HashSet;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult,
};
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, put_string, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, field};
use crate::net::access::{Operation, Resource};
use crate::produce::{SETTINGS, Settings, TopicError, ValueType};

pub(super) const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 4;
const FROM_DEFAULT: i8 = 5;

/// Settings of a broker that are the defaults of its topics, each with the topic's name for it.
const TOPIC_DEFAULTS: [(&str, &str); 9] = [
    ("compression.type", "compression.type"),
    ("log.cleaner.delete.retention.ms", "delete.retention.ms"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.segment.bytes", "segment.bytes"),
    ("message.max.bytes", "max.message.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
];

const RESOURCE: &[Field] =
    &[field("resource_type", I8), field("resource_name", Text), field("configuration_keys", Values(&Text))];

pub(super) const API: Api = Api {
    key: ApiKey::DescribeConfigs,
    versions: 0..=4,
    layout: &[
        field("resources", Structs(RESOURCE)),
        field("include_synonyms", I8).since(1),
        field("include_documentation", I8).since(3),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let mut body: DescribeConfigsRequest = match request.version {
        1.. => request.decode()?,
        _ => request.decode_from(Bytes::from([&request.body[..], &[0]].concat()))?,
    };
    let mut seen = HashSet::new();
    body.resources.retain(|resource| seen.insert((resource.resource_type, resource.resource_name.clone())));
    let results = body.resources.into_iter().map(|resource| {
        let entries = entries(broker, &request, &resource);
        let mut result = DescribeConfigsResult::default();
        (result.error_code, result.error_message) = TopicError::fields(&entries);
        result.configs = entries.unwrap_or_default();
        if let Some(keys) = resource.configuration_keys.filter(|keys| !keys.is_empty()) {
            result.configs.retain(|entry| keys.contains(&entry.name));
        }
        result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    match request.version {
        1.. => request.respond(&DescribeConfigsResponse::default().with_results(results.collect())),
        _ => respond_in_version_0(&request, results),
    }
}

fn entries(broker: &Broker, request: &Request, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, TopicError> {
    let name = resource.resource_name.as_str();
    if resource.resource_type == TOPIC_RESOURCE {
        let topic = request.topic(broker, Operation::DescribeConfigs, name)?;
        return Ok(topic_entries(&broker.topics.settings(topic.as_ref())).collect());
    }
    request.authorize(Operation::DescribeConfigs, Resource::Cluster)?;
    match resource.resource_type {
        // What was changed for all brokers while they ran.
        BROKER_RESOURCE if name.is_empty() => Ok(Vec::new()),
        BROKER_RESOURCE if name == broker.node.id.to_string() => Ok(broker_entries(broker)),
        _ => Err(TopicError::new(ResponseError::InvalidRequest, "Only topics and this broker have configs.")),
    }
}

fn entry(name: &'static str, value: StrBytes, value_type: ValueType, source: i8) -> Entry {
    let entry = Entry::default().with_name(name.into()).with_value(Some(value)).with_documentation(None);
    entry.with_config_type(value_type as i8).with_config_source(source)
}

pub(super) fn topic_entries(settings: &Settings) -> impl Iterator<Item = Entry> {
    SETTINGS.iter().map(|setting| {
        let given = settings.given.get(setting.name);
        let (value, source) = given.map_or((setting.default.into(), FROM_DEFAULT), |value| (text(value), FROM_TOPIC));
        // Not read-only even for a captured topic, since MirrorMaker copies no such setting.
        entry(setting.name, value, setting.value_type(), source)
    })
}

fn broker_entries(broker: &Broker) -> Vec<Entry> {
    let (defaults, id) = (broker.topics.defaults(), broker.node.id);
    let own = [
        ("auto.create.topics.enable", defaults.auto_create.to_string(), ValueType::Boolean),
        ("broker.id", id.to_string(), ValueType::Int),
        ("default.replication.factor", 1.to_string(), ValueType::Int),
        ("delete.topic.enable", true.to_string(), ValueType::Boolean),
        ("node.id", id.to_string(), ValueType::Int),
        ("num.partitions", defaults.partitions.to_string(), ValueType::Int),
    ];
    let own = own.into_iter().map(|(name, value, value_type)| entry(name, value.into(), value_type, FROM_BROKER));
    let of_topics = TOPIC_DEFAULTS.into_iter().filter_map(|(name, in_topic)| {
        let setting = SETTINGS.iter().find(|setting| setting.name == in_topic)?;
        Some(entry(name, setting.default.into(), setting.value_type(), FROM_DEFAULT))
    });
    own.chain(of_topics).map(|entry| entry.with_read_only(true)).collect()
}

fn respond_in_version_0(request: &Request, results: impl ExactSizeIterator<Item = DescribeConfigsResult>) -> Answer {
    let mut writer = request.writer();
    let out = &mut writer.fields;
    out.put_i32(0); // throttle time
    out.put_i32(results.len() as i32);
    for result in results {
        out.put_i16(result.error_code);
        put_string(out, result.error_message.as_deref());
        out.put_i8(result.resource_type);
        put_string(out, Some(&result.resource_name));
        out.put_i32(result.configs.len() as i32);
        for entry in &result.configs {
            put_string(out, Some(&entry.name));
            put_string(out, entry.value.as_deref());
            out.extend([entry.read_only, entry.config_source == FROM_DEFAULT, entry.is_sensitive].map(u8::from));
        }
    }
    writer.finish(None)
}
