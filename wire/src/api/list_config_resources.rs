//! ListConfigResources 0–1. Version 0 lists only subscriptions to clients' metrics, of which there are none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ApiKey, ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::describe_configs::{BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE};
use super::{Answer, Api, Request, distinct};
use crate::broker::Broker;
use crate::connection::guard::Kind::Values;
use crate::connection::guard::{I8, field};
use crate::net::access::{Operation, Resource};

/// Loggers, and clients' metrics.
const TYPES_WITH_NONE: [i8; 2] = [8, 16];

pub(super) const API: Api = Api {
    key: ApiKey::ListConfigResources,
    versions: 0..=1,
    layout: &[field("resource_types", Values(&I8)).since(1)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let mut types = request.decode::<ListConfigResourcesRequest>()?.resource_types;
    if types.is_empty() && request.version >= 1 {
        types = vec![TOPIC_RESOURCE, BROKER_RESOURCE, GROUP_RESOURCE];
    }
    let response = ListConfigResourcesResponse::default();
    let listed = request.authorize(Operation::DescribeConfigs, Resource::Cluster).and_then(|()| {
        let mut resources = Vec::new();
        for resource_type in distinct(types) {
            let resource = ConfigResource::default().with_resource_type(resource_type);
            resources.extend(
                names(broker, &request, resource_type)?
                    .into_iter()
                    .map(|name| resource.clone().with_resource_name(name.into())),
            );
        }
        Ok(resources)
    });
    request.respond(&match listed {
        Ok(resources) => response.with_config_resources(resources),
        Err(error) => response.with_error_code(error.code()),
    })
}

/// As in Kafka, a group is listed only if it has settings of its own.
fn names(broker: &Broker, request: &Request, resource_type: i8) -> Result<Vec<String>, ResponseError> {
    let sees = |name: &&str| {
        [Operation::Describe, Operation::DescribeConfigs].iter().any(|it| request.may(*it, Resource::Topic(name)))
    };
    Ok(match resource_type {
        TOPIC_RESOURCE => {
            let topics = broker.backend.topics();
            topics.iter().map(|topic| topic.name()).filter(sees).map(str::to_owned).collect()
        }
        BROKER_RESOURCE => {
            broker.brokers(&request.session.endpoint).all.iter().map(|each| each.id.to_string()).collect()
        }
        GROUP_RESOURCE => broker.administration.current().groups.keys().cloned().collect(),
        other if TYPES_WITH_NONE.contains(&other) => Vec::new(),
        _ => return Err(ResponseError::UnsupportedVersion),
    })
}
