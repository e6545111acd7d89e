//! CreateAcls and DeleteAcls 1–3. They apply to open connections at once. An ACL of the configuration is not deleted this way.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{ApiKey, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse};
use kafka_protocol::protocol::StrBytes;

use super::describe_acls::{FILTER, authorize, declared};
use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::Structs;
use crate::connection::guard::field;
use crate::net::access::Operation;
use crate::net::acl::{Acl, AclFilter};
use crate::produce::TopicError;

/// Each is held against every ACL.
const FILTERS_MAX: usize = 2000;

pub(super) const CREATE: Api = Api {
    key: ApiKey::CreateAcls,
    versions: 1..=3,
    layout: &[field("creations", Structs(FILTER))],
    handle: |broker, request| Box::pin(create(broker, request)),
};

pub(super) const DELETE: Api = Api {
    key: ApiKey::DeleteAcls,
    versions: 1..=3,
    layout: &[field("filters", Structs(FILTER))],
    handle: |broker, request| Box::pin(delete(broker, request)),
};

async fn create(broker: &Broker, request: Request) -> Answer {
    let body: CreateAclsRequest = request.decode()?;
    let allowed = authorize(broker, &request, Operation::Alter);
    let checked = body.creations.into_iter().map(|sent| {
        allowed.clone()?;
        let acl = Acl {
            resource_type: sent.resource_type,
            name: sent.resource_name.to_string(),
            pattern_type: sent.resource_pattern_type,
            principal: sent.principal.to_string(),
            host: sent.host.to_string(),
            operation: sent.operation,
            permission: sent.permission_type,
        };
        acl.check().map(|()| acl).map_err(|why| TopicError::new(ResponseError::InvalidRequest, why))
    });
    let checked: Vec<_> = checked.collect();
    let mut stored = Ok(());
    if allowed.is_ok() {
        stored = broker.administration.change(|all| all.acls.extend(checked.iter().flatten().cloned())).await;
    }
    let results = checked.into_iter().map(|acl| {
        let created = acl.and_then(|acl| {
            stored.clone().map(|()| request.principal.log_change(format_args!("created the ACL {acl}")))
        });
        let (code, message) = TopicError::fields(&created);
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    request.respond(&CreateAclsResponse::default().with_results(results.collect()))
}

async fn delete(broker: &Broker, request: Request) -> Answer {
    let body: DeleteAclsRequest = request.decode()?;
    let filters = body.filters.iter().map(|sent| AclFilter {
        resource_type: sent.resource_type_filter,
        name: sent.resource_name_filter.as_ref().map(StrBytes::to_string),
        pattern_type: sent.pattern_type_filter,
        principal: sent.principal_filter.as_ref().map(StrBytes::to_string),
        host: sent.host_filter.as_ref().map(StrBytes::to_string),
        operation: sent.operation,
        permission: sent.permission_type,
    });
    let results = match delete_all(broker, &request, filters).await {
        Ok(results) => results,
        Err(refusal) => {
            let result = DeleteAclsFilterResult::default()
                .with_error_code(refusal.error.code())
                .with_error_message(refusal.message);
            vec![result; body.filters.len()]
        }
    };
    request.respond(&DeleteAclsResponse::default().with_filter_results(results))
}

/// An ACL is reported under the first filter that it passes.
async fn delete_all(
    broker: &Broker,
    request: &Request,
    filters: impl ExactSizeIterator<Item = AclFilter>,
) -> Result<Vec<DeleteAclsFilterResult>, TopicError> {
    authorize(broker, request, Operation::Alter)?;
    if filters.len() > FILTERS_MAX {
        return Err(TopicError::new(
            ResponseError::InvalidRequest,
            format!("A request may have {FILTERS_MAX} filters."),
        ));
    }
    let filters: Vec<_> = filters.collect();
    let take = |acls: &mut _| Vec::from_iter(filters.iter().map(|filter| filter.take_from(acls)));
    let deleted = broker.administration.change(|all| take(&mut all.acls)).await?;
    deleted.iter().flatten().for_each(|acl| request.principal.log_change(format_args!("deleted the ACL {acl}")));
    let kept = TopicError::new(
        ResponseError::PolicyViolation,
        "This ACL is in logweir's configuration: change `users` there.",
    );
    let results = deleted.into_iter().zip(take(&mut declared(broker))).map(|(deleted, declared)| {
        // Some clients show only the filter's own error.
        let is_in_vain = deleted.is_empty() && !declared.is_empty();
        let (code, message) = TopicError::fields(&if is_in_vain { Err(kept.clone()) } else { Ok(()) });
        let deleted = deleted.iter().map(|acl| describe(acl, &Ok(())));
        let matching = deleted.chain(declared.iter().map(|acl| describe(acl, &Err(kept.clone()))));
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(matching.collect())
    });
    Ok(results.collect())
}

fn describe(acl: &Acl, outcome: &Result<(), TopicError>) -> DeleteAclsMatchingAcl {
    let (code, message) = TopicError::fields(outcome);
    DeleteAclsMatchingAcl::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resource_type(acl.resource_type)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern_type)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation)
        .with_permission_type(acl.permission)
}
