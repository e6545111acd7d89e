//! Who is calling a route, and whether they may.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use wire::{Operation, Principal, Resource};

use super::ApiError;

/// An argument of every handler but those of the health routes.
#[derive(Clone)]
pub struct Caller(pub(super) Arc<Principal>);

impl Caller {
    /// For leaving out of a list what the caller may not see.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.0.may(operation, resource)
    }

    pub fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ApiError> {
        if self.may(operation, resource) {
            return Ok(());
        }
        let resource = match resource {
            Resource::Topic(name) => format!("the topic `{name}`"),
            Resource::Group(name) => format!("the group `{name}`"),
            Resource::TransactionalId(name) => format!("the transactional id `{name}`"),
            Resource::Subject(name) => format!("the subject `{name}`"),
            Resource::Cluster => "the cluster".to_owned(),
        };
        let user = self.0.name();
        let permission = format!("{operation:?}").to_lowercase();
        let text = format!("`{user}` lacks the permission `{permission}` on {resource}; add it to the user's `acls`");
        Err(ApiError(StatusCode::FORBIDDEN, text))
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let unknown = || ApiError(StatusCode::UNAUTHORIZED, "give a user and a password".into());
        parts.extensions.get().cloned().ok_or_else(unknown)
    }
}
