//! CreateAcls and DeleteAcls 1–3. They are served only to tell a tool's user where ACLs are kept.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{ApiKey, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse};
use kafka_protocol::protocol::StrBytes;

use super::describe_acls::FILTER;
use super::{Answer, Api, Request};
use crate::connection::guard::Kind::Structs;
use crate::connection::guard::field;
use crate::net::access::{Operation, Resource};

const DECLARED: &str = "ACLs are declared in logweir's configuration: change `users` there.";

pub(super) const CREATE: Api = Api {
    key: ApiKey::CreateAcls,
    versions: 1..=3,
    layout: &[field("creations", Structs(FILTER))],
    handle: |_, request| Box::pin(create(request)),
};

pub(super) const DELETE: Api = Api {
    key: ApiKey::DeleteAcls,
    versions: 1..=3,
    layout: &[field("filters", Structs(FILTER))],
    handle: |_, request| Box::pin(delete(request)),
};

async fn create(request: Request) -> Answer {
    let body: CreateAclsRequest = request.decode()?;
    let (code, message) = refusal(&request);
    let result = AclCreationResult::default().with_error_code(code).with_error_message(message);
    request.respond(&CreateAclsResponse::default().with_results(vec![result; body.creations.len()]))
}

async fn delete(request: Request) -> Answer {
    let body: DeleteAclsRequest = request.decode()?;
    let (code, message) = refusal(&request);
    let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
    request.respond(&DeleteAclsResponse::default().with_filter_results(vec![result; body.filters.len()]))
}

fn refusal(request: &Request) -> (i16, Option<StrBytes>) {
    match request.authorize(Operation::Alter, Resource::Cluster) {
        Ok(()) => (ResponseError::PolicyViolation.code(), Some(DECLARED.into())),
        Err(error) => (error.code(), None),
    }
}
