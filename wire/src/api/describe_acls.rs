//! DescribeAcls 1–3: those of the configuration and those that clients have created. Those on subjects have no form here.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{ApiKey, DescribeAclsRequest, DescribeAclsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::{Field, I8, field};
use crate::net::access::{Operation, Resource};
use crate::net::acl::{Acl, AclFilter};
use crate::produce::TopicError;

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
    let body: DescribeAclsRequest = request.decode()?;
    let filter = AclFilter {
        resource_type: body.resource_type_filter,
        name: body.resource_name_filter.as_ref().map(StrBytes::to_string),
        pattern_type: body.pattern_type_filter,
        principal: body.principal_filter.as_ref().map(StrBytes::to_string),
        host: body.host_filter.as_ref().map(StrBytes::to_string),
        operation: body.operation,
        permission: body.permission_type,
    };
    let outcome = authorize(broker, &request, Operation::Describe).map(|()| describe(broker, &filter));
    let (code, message) = TopicError::fields(&outcome);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    request.respond(&response.with_resources(outcome.unwrap_or_default()))
}

/// With no users anyone could leave an ACL behind, for when there are some.
pub(super) fn authorize(broker: &Broker, request: &Request, operation: Operation) -> Result<(), TopicError> {
    request.authorize(operation, Resource::Cluster)?;
    match broker.users.is_empty() {
        true => Err(TopicError::new(
            ResponseError::SecurityDisabled,
            "There are no ACLs, because the configuration has no users.",
        )),
        false => Ok(()),
    }
}

/// Those of the configuration.
pub(super) fn declared(broker: &Broker) -> BTreeSet<Acl> {
    let users = broker.users.declared();
    users
        .iter()
        .flat_map(|user| user.principal.grants.iter().flat_map(|grant| grant.acls(user.principal.name())))
        .collect()
}

fn describe(broker: &Broker, filter: &AclFilter) -> Vec<DescribeAclsResource> {
    let (declared, administered) = (declared(broker), broker.administration.current());
    let found: Vec<_> = declared.union(&administered.acls).filter(|acl| filter.passes(acl)).collect();
    let describe_acl = |acl: &&Acl| {
        AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation)
            .with_permission_type(acl.permission)
    };
    let by_resource =
        found.chunk_by(|a, b| (a.resource_type, &a.name, a.pattern_type) == (b.resource_type, &b.name, b.pattern_type));
    let resources = by_resource.map(|acls| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern_type)
            .with_acls(acls.iter().map(describe_acl).collect())
    });
    resources.collect()
}
