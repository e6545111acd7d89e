//! DescribeAcls 1–3. Every ACL allows, from any host. Those on subjects have no form in Kafka's protocol.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{ApiKey, DescribeAclsRequest, DescribeAclsResponse};

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::{Field, I8, field};
use crate::net::access::{Grant, Operation, Pattern, Resource, ResourceKind};
use crate::net::login::Users;

const ANY: i8 = 1;
const ALLOW: i8 = 3;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const WILDCARD: &str = "*";

/// Also the form of an ACL in the APIs that change them.
pub(super) const FILTER: &[Field] = &[
    field("resource_type", I8),
    field("resource_name", Text),
    field("pattern_type", I8),
    field("principal", Text),
    field("host", Text),
    field("operation", I8),
    field("permission_type", I8),
];

pub(super) const API: Api = Api {
    key: ApiKey::DescribeAcls,
    versions: 1..=3,
    layout: FILTER,
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let filter: DescribeAclsRequest = request.decode()?;
    let response = DescribeAclsResponse::default().with_error_message(None);
    request.respond(&match request.authorize(Operation::Describe, Resource::Cluster) {
        Err(error) => response.with_error_code(error.code()),
        Ok(()) if broker.users.is_empty() => response
            .with_error_code(ResponseError::SecurityDisabled.code())
            .with_error_message(Some("There are no ACLs, because the configuration has no users.".into())),
        Ok(()) => response.with_resources(describe(&broker.users, &filter)),
    })
}

/// The resources of a grant, in Kafka's terms.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target<'a> {
    resource_type: i8,
    name: &'a str,
    pattern_type: i8,
}

impl<'a> Target<'a> {
    fn of(grant: &'a Grant) -> Option<Self> {
        let (name, pattern_type) = match &grant.pattern {
            Pattern::Name(name) => (name.as_str(), LITERAL),
            Pattern::Prefix(prefix) if prefix.is_empty() => (WILDCARD, LITERAL),
            Pattern::Prefix(prefix) => (prefix.as_str(), PREFIXED),
        };
        match grant.kind {
            ResourceKind::Topic => Some(Self { resource_type: 2, name, pattern_type }),
            ResourceKind::Group => Some(Self { resource_type: 3, name, pattern_type }),
            ResourceKind::Cluster => Some(Self { resource_type: 4, name: "kafka-cluster", pattern_type: LITERAL }),
            ResourceKind::Subject => None,
        }
    }

    fn passes(&self, filter: &DescribeAclsRequest) -> bool {
        let has_name = |wanted: &str| match (filter.pattern_type_filter, self.pattern_type) {
            (MATCH, PREFIXED) => wanted.starts_with(self.name),
            (MATCH, _) => [wanted, WILDCARD].contains(&self.name),
            _ => wanted == self.name,
        };
        [ANY, self.resource_type].contains(&filter.resource_type_filter)
            && [ANY, MATCH, self.pattern_type].contains(&filter.pattern_type_filter)
            && filter.resource_name_filter.as_deref().is_none_or(has_name)
    }
}

fn describe(users: &Users, filter: &DescribeAclsRequest) -> Vec<DescribeAclsResource> {
    let has_host = filter.host_filter.as_deref().is_none_or(|host| host == WILDCARD);
    if !has_host || ![ANY, ALLOW].contains(&filter.permission_type) {
        return Vec::new();
    }
    let principals = users.principals();
    let mut found = BTreeMap::<Target<'_>, BTreeSet<(&str, i8)>>::new();
    let is_wanted =
        |name| filter.principal_filter.as_deref().is_none_or(|wanted| wanted.strip_prefix("User:") == Some(name));
    for principal in principals.iter().filter(|principal| is_wanted(principal.name())) {
        for grant in &principal.grants {
            let Some(target) = Target::of(grant).filter(|target| target.passes(filter)) else { continue };
            let operations = grant.operations.iter().map(|operation| *operation as i8);
            for operation in operations.filter(|operation| [ANY, *operation].contains(&filter.operation)) {
                found.entry(target).or_default().insert((principal.name(), operation));
            }
        }
    }
    let describe_acl = |(user, operation)| {
        AclDescription::default()
            .with_principal(format!("User:{user}").into())
            .with_host(WILDCARD.into())
            .with_operation(operation)
            .with_permission_type(ALLOW)
    };
    let resources = found.into_iter().map(|(target, acls)| {
        DescribeAclsResource::default()
            .with_resource_type(target.resource_type)
            .with_resource_name(text(target.name))
            .with_pattern_type(target.pattern_type)
            .with_acls(acls.into_iter().map(describe_acl).collect())
    });
    resources.collect()
}
