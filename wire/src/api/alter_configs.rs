//! AlterConfigs 0–2, which replaces all the settings of a topic, a group or a broker, and IncrementalAlterConfigs 0–1,
//! which edits them.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, ApiKey, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_request, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::describe_configs::{GROUP_RESOURCE, TOPIC_RESOURCE, resource};
use super::topic_changes::commit;
use super::{Answer, Api, Request};
use crate::administered::{Administered, broker_settings};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I8, field};
use crate::group::{GROUP_SETTINGS, GroupSettings};
use crate::net::access::Operation;
use crate::produce::{Commits, Mode, Settings, TopicChange, TopicError};
use crate::setting::{Edit, Setting};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const fn layout(config: &'static [Field]) -> [Field; 3] {
    [field("resource_type", I8), field("resource_name", Text), field("configs", Structs(config))]
}

const VALUE: &[Field] = &[field("name", Text), field("value", Text)];
const EDIT: &[Field] = &[field("name", Text), field("config_operation", I8), field("value", Text)];

pub(super) const API: Api = Api {
    key: ApiKey::AlterConfigs,
    versions: 0..=2,
    layout: &[field("resources", Structs(&layout(VALUE))), field("validate_only", I8)],
    handle: |broker, request| Box::pin(replace(broker, request)),
};

pub(super) const INCREMENTAL_API: Api = Api {
    key: ApiKey::IncrementalAlterConfigs,
    versions: 0..=1,
    layout: &[field("resources", Structs(&layout(EDIT))), field("validate_only", I8)],
    handle: |broker, request| Box::pin(edit(broker, request)),
};

/// What a request asks of one resource.
struct Change {
    resource_type: i8,
    name: StrBytes,
    /// Whether all that it does not name goes back to its default.
    replaces: bool,
    edits: Result<Vec<(String, Edit)>, TopicError>,
}

async fn replace(broker: &Broker, request: Request) -> Answer {
    let body: AlterConfigsRequest = request.decode()?;
    let changes = body.resources.into_iter().map(|resource| {
        let edits = resource
            .configs
            .iter()
            .map(|config| (config.name.to_string(), Edit::Set(config.value.as_ref().map(StrBytes::to_string))));
        Change {
            resource_type: resource.resource_type,
            name: resource.resource_name,
            replaces: true,
            edits: Ok(edits.collect()),
        }
    });
    let results =
        apply(broker, &request, changes.collect(), Mode::new(body.validate_only)).await.map(|(change, outcome)| {
            let mut result = alter_configs_response::AlterConfigsResourceResponse::default();
            (result.error_code, result.error_message) = TopicError::fields(&outcome);
            result.with_resource_type(change.resource_type).with_resource_name(change.name)
        });
    request.respond(&AlterConfigsResponse::default().with_responses(results.collect()))
}

async fn edit(broker: &Broker, request: Request) -> Answer {
    let body: IncrementalAlterConfigsRequest = request.decode()?;
    let changes = body.resources.into_iter().map(|resource| {
        let edits = resource.configs.iter().map(edit_of).collect();
        Change { resource_type: resource.resource_type, name: resource.resource_name, replaces: false, edits }
    });
    let results =
        apply(broker, &request, changes.collect(), Mode::new(body.validate_only)).await.map(|(change, outcome)| {
            let mut result = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
            (result.error_code, result.error_message) = TopicError::fields(&outcome);
            result.with_resource_type(change.resource_type).with_resource_name(change.name)
        });
    request.respond(&IncrementalAlterConfigsResponse::default().with_responses(results.collect()))
}

fn edit_of(sent: &incremental_alter_configs_request::AlterableConfig) -> Result<(String, Edit), TopicError> {
    let edit = match (sent.config_operation, sent.value.as_ref().map(StrBytes::to_string)) {
        (SET, Some(value)) => Edit::Set(Some(value)),
        (DELETE, _) => Edit::Set(None),
        (APPEND, Some(items)) => Edit::Append(items),
        (SUBTRACT, Some(items)) => Edit::Subtract(items),
        _ => {
            return Err(TopicError::new(
                ResponseError::InvalidRequest,
                "The operation is unknown, or lacks its value.",
            ));
        }
    };
    Ok((sent.name.to_string(), edit))
}

async fn apply(
    broker: &Broker,
    request: &Request,
    changes: Vec<Change>,
    mode: Mode,
) -> impl Iterator<Item = (Change, Result<(), TopicError>)> + use<> {
    let mut outcomes = Vec::with_capacity(changes.len());
    let mut commits = Commits::default();
    for change in &changes {
        let allowed = resource(change.resource_type, &change.name)
            .and_then(|it| Ok(request.authorize(Operation::AlterConfigs, it)?));
        outcomes.push(match allowed.and_then(|()| change.edits.clone()) {
            Ok(edits) if change.resource_type == TOPIC_RESOURCE => {
                let replaces = change.replaces;
                let new = move |old: &Settings| {
                    let mut settings = if replaces { Settings::default() } else { old.clone() };
                    edits.iter().try_for_each(|(name, edit)| settings.edit(name, edit)).map(|()| settings)
                };
                broker.topics.change(&change.name, TopicChange::Configure(Box::new(new)), mode, &mut commits).await
            }
            other => other.map(drop),
        });
    }
    commit(commits, 0, &mut outcomes).await;
    let others = changes
        .iter()
        .zip(&mut outcomes)
        .filter(|(change, outcome)| outcome.is_ok() && change.resource_type != TOPIC_RESOURCE);
    let (others, mut places): (Vec<_>, Vec<_>) = others.unzip();
    let edit_all = |all: &mut Administered| Vec::from_iter(others.iter().map(|change| change.apply_to(all)));
    let edited = match mode {
        _ if others.is_empty() => Vec::new(),
        Mode::ValidateOnly => edit_all(&mut Administered::clone(&broker.administration.current())),
        Mode::Apply => {
            broker.administration.change(edit_all).await.unwrap_or_else(|refusal| vec![Err(refusal); others.len()])
        }
    };
    places.iter_mut().zip(edited).for_each(|(place, outcome)| **place = outcome);
    for (change, _) in changes.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok() && mode == Mode::Apply) {
        change.log(request);
    }
    changes.into_iter().zip(outcomes)
}

impl Change {
    /// For a group or a broker.
    fn apply_to(&self, all: &mut Administered) -> Result<(), TopicError> {
        let is_group = self.resource_type == GROUP_RESOURCE;
        let by_name = if is_group { &mut all.groups } else { &mut all.brokers };
        let mut given = by_name.get(self.name.as_str()).filter(|_| !self.replaces).cloned().unwrap_or_default();
        for (name, edit) in self.edits.iter().flatten() {
            let setting = match is_group {
                true => Setting::among(GROUP_SETTINGS.iter().copied(), "group", name),
                false => Setting::among(broker_settings(), "dynamic broker", name),
            };
            setting.and_then(|setting| setting.edit(&mut given, edit)).map_err(TopicError::invalid_config)?;
        }
        GroupSettings(given.clone()).check().map_err(TopicError::invalid_config)?;
        if given.is_empty() {
            by_name.remove(self.name.as_str());
        } else {
            by_name.insert(self.name.to_string(), given);
        }
        Ok(())
    }

    fn log(&self, request: &Request) {
        let kind = match self.resource_type {
            TOPIC_RESOURCE => "topic",
            GROUP_RESOURCE => "group",
            _ => "broker",
        };
        let verb = if self.replaces { "replaced" } else { "changed" };
        let edits = Vec::from_iter(self.edits.iter().flatten().map(|(name, edit)| format!("{name}{edit}"))).join(", ");
        request
            .principal
            .log_change(format_args!("{verb} the settings of the {kind} {:?}: {edits}", self.name.as_str()));
    }
}
