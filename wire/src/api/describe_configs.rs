//! DescribeConfigs 0–4, for topics, groups and the broker. There are no synonyms and no documentation.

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
use crate::administered::broker_settings;
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{Field, I8, field};
use crate::connection::session::Endpoint;
use crate::group::GROUP_SETTINGS;
use crate::net::access::{Operation, Resource};
use crate::produce::{SETTINGS, Settings, TopicError};
use crate::setting::{Given, Setting, ValueType};

pub(super) const TOPIC_RESOURCE: i8 = 2;
pub(super) const BROKER_RESOURCE: i8 = 4;
pub(super) const GROUP_RESOURCE: i8 = 32;
const GROUP_NAME_MAX_BYTES: usize = 1024;

const FROM_TOPIC: i8 = 1;
const FROM_THIS_BROKER: i8 = 2;
const FROM_ALL_BROKERS: i8 = 3;
const FROM_CONFIGURATION: i8 = 4;
const FROM_DEFAULT: i8 = 5;
const FROM_GROUP: i8 = 8;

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

/// What a permission on settings is asked for. A broker is named by its id, and all brokers by no name.
pub(super) fn resource(resource_type: i8, name: &str) -> Result<Resource<'_>, TopicError> {
    match resource_type {
        TOPIC_RESOURCE => Ok(Resource::Topic(name)),
        GROUP_RESOURCE if (1..=GROUP_NAME_MAX_BYTES).contains(&name.len()) => Ok(Resource::Group(name)),
        BROKER_RESOURCE if name.is_empty() || name.parse::<i32>().is_ok_and(|id| id.to_string() == name) => {
            Ok(Resource::Cluster)
        }
        _ => {
            let message = "Only topics, groups with names of 1 to 1,024 bytes, and brokers by their ids have settings.";
            Err(TopicError::new(ResponseError::InvalidRequest, message))
        }
    }
}

fn entries(broker: &Broker, request: &Request, asked: &DescribeConfigsResource) -> Result<Vec<Entry>, TopicError> {
    let name = asked.resource_name.as_str();
    let resource = resource(asked.resource_type, name)?;
    request.authorize(Operation::DescribeConfigs, resource)?;
    let administered = broker.administration.current();
    let of_all = (administered.brokers.get(""), FROM_ALL_BROKERS);
    match resource {
        Resource::Topic(_) => {
            let topic = broker.backend.topic(name).ok_or_else(TopicError::unknown_topic)?;
            Ok(topic_entries(&broker.topics.settings(topic.as_ref())).collect())
        }
        Resource::Group(_) => {
            Ok(GROUP_SETTINGS.iter().map(|it| layered(it, &[(administered.groups.get(name), FROM_GROUP)])).collect())
        }
        _ if name.is_empty() => Ok(broker_settings()
            .map(|it| layered(&it, &[of_all]))
            .filter(|entry| entry.config_source != FROM_DEFAULT)
            .collect()),
        _ if name == broker.node.id.to_string() => {
            let layers = [(administered.brokers.get(name), FROM_THIS_BROKER), of_all];
            Ok(fixed_entries(broker, request).chain(broker_settings().map(|it| layered(&it, &layers))).collect())
        }
        _ => Err(TopicError::new(ResponseError::InvalidRequest, "Ask a broker for its own settings.")),
    }
}

fn entry(name: &'static str, value: StrBytes, value_type: ValueType, source: i8) -> Entry {
    let entry = Entry::default().with_name(name.into()).with_value(Some(value)).with_documentation(None);
    entry.with_config_type(value_type as i8).with_config_source(source)
}

/// Its value is from the first of the layers that has it.
fn layered(setting: &Setting, layers: &[(Option<&Given>, i8)]) -> Entry {
    let given = layers.iter().find_map(|(given, source)| Some((text((*given)?.get(setting.name)?), *source)));
    let (value, source) = given.unwrap_or((setting.default.into(), FROM_DEFAULT));
    entry(setting.name, value, setting.value_type(), source)
}

/// They are not read-only even for a captured topic, since MirrorMaker copies no such setting.
pub(super) fn topic_entries(settings: &Settings) -> impl Iterator<Item = Entry> {
    let layers = [(Some(&settings.given), FROM_TOPIC), (Some(&settings.inherited), FROM_ALL_BROKERS)];
    SETTINGS.iter().map(move |setting| layered(setting, &layers))
}

/// It names only the listener that asks, since a client cannot use the others.
fn fixed_entries(broker: &Broker, request: &Request) -> impl Iterator<Item = Entry> {
    let Endpoint { host, port, .. } = &*request.session.endpoint;
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let (defaults, id) = (broker.topics.defaults(), broker.node.id);
    let all = [
        ("advertised.listeners", format!("CLIENT://{host}:{port}"), ValueType::List),
        ("auto.create.topics.enable", defaults.auto_create.to_string(), ValueType::Boolean),
        ("broker.id", id.to_string(), ValueType::Int),
        ("default.replication.factor", 1.to_string(), ValueType::Int),
        ("delete.topic.enable", true.to_string(), ValueType::Boolean),
        ("node.id", id.to_string(), ValueType::Int),
        ("num.partitions", defaults.partitions.to_string(), ValueType::Int),
        ("transaction.max.timeout.ms", broker.limits.transaction_timeout.as_millis().to_string(), ValueType::Int),
    ];
    all.into_iter()
        .map(|(name, value, value_type)| entry(name, value.into(), value_type, FROM_CONFIGURATION).with_read_only(true))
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
