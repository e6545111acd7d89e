//! The checks that handlers make, with the permissions that Kafka asks for.
//!
//! A permission is checked before the resource is looked for, so that a refusal does not tell what exists.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::Request;
use crate::backend::Topic;
use crate::broker::Broker;
use crate::group::Coordinator;
use crate::net::access::{Operation, Resource};

pub(super) type FoundTopic = Result<Arc<dyn Topic>, ResponseError>;

impl Request {
    /// For leaving out of a list what the client may not see.
    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.principal.may(operation, resource)
    }

    pub(super) fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ResponseError> {
        if self.may(operation, resource) {
            return Ok(());
        }
        tracing::debug!(user = self.principal.name(), api = ?self.key, "denied {operation:?} on {resource:?}");
        Err(match resource {
            Resource::Topic(_) => ResponseError::TopicAuthorizationFailed,
            Resource::Group(_) => ResponseError::GroupAuthorizationFailed,
            Resource::TransactionalId(_) => ResponseError::TransactionalIdAuthorizationFailed,
            Resource::Subject(_) | Resource::Cluster => ResponseError::ClusterAuthorizationFailed,
        })
    }

    /// The shard that holds a group, if this broker coordinates it.
    pub(super) fn group(
        &self,
        broker: &Broker,
        operation: Operation,
        id: &str,
    ) -> Result<Arc<Coordinator>, ResponseError> {
        self.authorize(operation, Resource::Group(id))?;
        broker.groups.of(id)
    }

    pub(super) fn topic(&self, broker: &Broker, operation: Operation, name: &str) -> FoundTopic {
        self.authorize(operation, Resource::Topic(name))?;
        broker.backend.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(super) fn topic_by_id(&self, broker: &Broker, operation: Operation, id: Uuid) -> FoundTopic {
        let topic = broker.backend.topic_by_id(id).ok_or(ResponseError::UnknownTopicId)?;
        self.authorize(operation, Resource::Topic(topic.name()))?;
        Ok(topic)
    }
}
