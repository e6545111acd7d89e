//! AlterConfigs 0–2, which replaces all of a topic's settings, and IncrementalAlterConfigs 0–1, which edits them.
//! The broker's own settings are not changed this way.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, ApiKey, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_request, incremental_alter_configs_response,
};

use super::describe_configs::TOPIC_RESOURCE;
use super::topic_changes::commit;
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text};
use crate::connection::guard::{Field, I8, field};
use crate::net::access::{Operation, Resource};
use crate::produce::{Commits, Mode, Settings, TopicChange, TopicError};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const fn resource(config: &'static [Field]) -> [Field; 3] {
    [field("resource_type", I8), field("resource_name", Text), field("configs", Structs(config))]
}

const VALUE: &[Field] = &[field("name", Text), field("value", Text)];
const EDIT: &[Field] = &[field("name", Text), field("config_operation", I8), field("value", Text)];

pub(super) const API: Api = Api {
    key: ApiKey::AlterConfigs,
    versions: 0..=2,
    layout: &[field("resources", Structs(&resource(VALUE))), field("validate_only", I8)],
    handle: |broker, request| Box::pin(replace(broker, request)),
};

pub(super) const INCREMENTAL_API: Api = Api {
    key: ApiKey::IncrementalAlterConfigs,
    versions: 0..=1,
    layout: &[field("resources", Structs(&resource(EDIT))), field("validate_only", I8)],
    handle: |broker, request| Box::pin(edit(broker, request)),
};

async fn replace(broker: &Broker, request: Request) -> Answer {
    let mut body: AlterConfigsRequest = request.decode()?;
    let (mut outcomes, mode) = (Vec::with_capacity(body.resources.len()), Mode::new(body.validate_only));
    let mut commits = Commits::default();
    for resource in &mut body.resources {
        let configs = std::mem::take(&mut resource.configs);
        let new = move |_: &Settings| {
            let mut settings = Settings::default();
            configs.iter().try_for_each(|config| settings.set(&config.name, config.value.as_deref()))?;
            Ok(settings)
        };
        outcomes.push(
            configure(broker, &request, (resource.resource_type, &resource.resource_name), new, mode, &mut commits)
                .await,
        );
    }
    commit(commits, 0, &mut outcomes).await;
    let results = body.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let mut result = alter_configs_response::AlterConfigsResourceResponse::default();
        (result.error_code, result.error_message) = TopicError::fields(&outcome);
        result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    request.respond(&AlterConfigsResponse::default().with_responses(results.collect()))
}

async fn edit(broker: &Broker, request: Request) -> Answer {
    let mut body: IncrementalAlterConfigsRequest = request.decode()?;
    let (mut outcomes, mode) = (Vec::with_capacity(body.resources.len()), Mode::new(body.validate_only));
    let mut commits = Commits::default();
    for resource in &mut body.resources {
        let edits = std::mem::take(&mut resource.configs);
        let new = move |old: &Settings| edits.iter().try_fold(old.clone(), edited);
        outcomes.push(
            configure(broker, &request, (resource.resource_type, &resource.resource_name), new, mode, &mut commits)
                .await,
        );
    }
    commit(commits, 0, &mut outcomes).await;
    let results = body.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let mut result = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        (result.error_code, result.error_message) = TopicError::fields(&outcome);
        result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    request.respond(&IncrementalAlterConfigsResponse::default().with_responses(results.collect()))
}

fn edited(
    mut settings: Settings,
    edit: &incremental_alter_configs_request::AlterableConfig,
) -> Result<Settings, TopicError> {
    match (edit.config_operation, edit.value.as_deref()) {
        (SET, Some(value)) => settings.set(&edit.name, Some(value)),
        (DELETE, _) => settings.set(&edit.name, None),
        (APPEND, Some(items)) => settings.edit_list(&edit.name, items, ""),
        (SUBTRACT, Some(items)) => settings.edit_list(&edit.name, "", items),
        _ => Err(TopicError::new(ResponseError::InvalidRequest, "The operation is unknown, or lacks its value.")),
    }?;
    Ok(settings)
}

async fn configure(
    broker: &Broker,
    request: &Request,
    (resource_type, name): (i8, &str),
    new: impl Fn(&Settings) -> Result<Settings, TopicError> + Send + Sync + 'static,
    mode: Mode,
    commits: &mut Commits,
) -> Result<(), TopicError> {
    if resource_type != TOPIC_RESOURCE {
        request.authorize(Operation::AlterConfigs, Resource::Cluster)?;
        let message = "Only topics can be configured: edit logweir's configuration.";
        return Err(TopicError::new(ResponseError::InvalidRequest, message));
    }
    request.authorize(Operation::AlterConfigs, Resource::Topic(name))?;
    broker.topics.change(name, TopicChange::Configure(Box::new(new)), mode, commits).await
}
