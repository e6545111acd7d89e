//! The current configuration, and changes to it.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node};
use crate::config::{self, MAX_FILE_BYTES};
use crate::reload::{ApplyRequest, Plan, Rejection, Status};

/// The JSON Schema of the file.
#[utoipa::path(
    get,
    path = "/v1/config/schema",
    responses((status = 200, body = Object, content_type = "application/schema+json")),
)]
pub(super) async fn configuration_schema() -> Response {
    ([(header::CONTENT_TYPE, "application/schema+json")], config::json_schema().to_string()).into_response()
}

/// The current version.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/config", responses((status = 200, body = Status)))]
pub(super) async fn show_configuration(
    State(node): State<Arc<Node>>,
    caller: Caller,
) -> Result<Json<Status>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let mut status = node.live.status();
    status.document.take_if(|_| !caller.may(Operation::DescribeConfigs, Resource::Cluster));
    Ok(Json(status))
}

/// A misspelt `dry_run` must not pass for a command to apply.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ApplyQuery {
    /// Only gives the plan.
    #[serde(default)]
    dry_run: bool,
    /// Agrees to the plan's `losses`.
    #[serde(default)]
    yes: bool,
    /// The version that the change is meant for.
    if_version: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct UnconfirmedPlan {
    error: String,
    plan: Plan,
}

/// Replaces the sources, views, sinks and users. 400 is an error in the change, 409 another version than `if_version`, 428 a
/// change that needs `yes`, and 503 a database or a bucket that is not ready.
///
/// Needs `alter` and `alter_configs` on the cluster.
#[utoipa::path(
    post,
    path = "/v1/config",
    params(ApplyQuery),
    request_body(
        description = "A configuration file of up to 4 MiB, as /v1/config/schema describes it.",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, body = Plan),
        (status = 428, description = "Nothing was changed, since the plan has `losses`", body = UnconfirmedPlan),
    ),
)]
pub(super) async fn apply(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Query(ApplyQuery { dry_run, yes, if_version }): Query<ApplyQuery>,
    body: Body,
) -> Result<Response, ApiError> {
    // Whoever may apply can give itself every other permission.
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    caller.authorize(Operation::AlterConfigs, Resource::Cluster)?;
    node.require_ready()?;
    let large = format!("the configuration is cut off, or larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    let bytes = axum::body::to_bytes(body, MAX_FILE_BYTES).await;
    let bytes = bytes.map_err(|_| ApiError(StatusCode::PAYLOAD_TOO_LARGE, large))?;
    let text = config::decode_text(&bytes, "the configuration");
    let text = text.map_err(|error| ApiError(StatusCode::BAD_REQUEST, error.to_string()))?;
    let user = Some(caller.0.name().to_owned());
    let applied =
        node.live.apply(ApplyRequest { text, user, is_dry_run: dry_run, is_confirmed: yes, if_version }).await;
    node.live.announce().await;
    let rejection = match applied {
        Ok(plan) => return Ok(Json(plan).into_response()),
        Err(rejection) => rejection,
    };
    let message = rejection.to_string();
    let status = match rejection {
        Rejection::Invalid(_) => StatusCode::BAD_REQUEST,
        Rejection::Overtaken(_) => StatusCode::CONFLICT,
        Rejection::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Rejection::Unconfirmed(plan) => {
            let body = UnconfirmedPlan { error: format!("{message}. To agree, add `yes=true`"), plan: *plan };
            return Ok((StatusCode::PRECONDITION_REQUIRED, Json(body)).into_response());
        }
    };
    Err(ApiError(status, message))
}
