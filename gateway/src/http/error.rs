//! Error answers, and the status that each kind of failure gets.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::views::ReadError;

pub(super) const UNFIT: &str = "the view does not fit its records; `logweir status` tells an operator why";

pub struct ApiError(pub StatusCode, pub String);

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub(super) struct ErrorBody {
    /// The cause, and the remedy.
    error: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(ErrorBody { error: self.1 })).into_response()
    }
}

pub(super) fn bad_request(text: impl Into<String>) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, text.into())
}

pub(super) fn not_found(text: String) -> ApiError {
    ApiError(StatusCode::NOT_FOUND, text)
}

pub(super) fn internal(error: impl std::fmt::Display) -> ApiError {
    ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}

/// The reasons stay with operators: an object's path names a view's base, and a misfit what the view hides.
impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Storage(error) => {
                let status = if error.is_retriable() {
                    StatusCode::SERVICE_UNAVAILABLE
                } else {
                    StatusCode::INTERNAL_SERVER_ERROR
                };
                Self(status, "history cannot be read from the bucket; the log and `logweir status` say why".to_owned())
            }
            ReadError::Unfit(_) => Self(StatusCode::CONFLICT, UNFIT.to_owned()),
            ReadError::NoEnd(_) | ReadError::Unavailable => Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}

impl From<tiered_storage::Unavailable> for ApiError {
    fn from(why: tiered_storage::Unavailable) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{why}; try again"))
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}
