//! Confluent's REST API for the schema registry.

mod request;
pub(super) mod schemas;
pub(super) mod settings;
pub(super) mod subjects;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::ApiError;
use crate::registry::{Error, SCHEMA_MAX_BYTES};

pub(super) const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// A schema's quotes are escaped in a request.
pub(super) const REQUEST_MAX_BYTES: usize = 2 * SCHEMA_MAX_BYTES;

#[derive(Serialize, ToSchema)]
#[schema(as = RegistryError)]
pub(super) struct RegistryErrorBody {
    error_code: u16,
    message: String,
}

/// The only such errors that these handlers meet are missing permissions.
impl From<ApiError> for Error {
    fn from(ApiError(_, message): ApiError) -> Self {
        Self::Forbidden(message)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let error_code = self.code();
        let status = StatusCode::from_u16(if error_code < 1000 { error_code } else { error_code / 100 });
        let body = RegistryErrorBody { error_code, message: self.to_string() };
        (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(body)).into_response()
    }
}
