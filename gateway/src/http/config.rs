//! The current configuration, and changes to it.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node};
use crate::config::{self, MAX_FILE_BYTES};
use crate::reload::{Application, Rejection, Status};

const SCHEMA: &str = include_str!("../../../docs/logweir.schema.json");
const OPENAPI: &str = include_str!("../../../docs/openapi.json");

pub(super) async fn schema() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/schema+json")], SCHEMA)
}

pub(super) async fn openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], OPENAPI)
}

pub(super) async fn show(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Status>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let mut status = node.live.status();
    status.document.take_if(|_| !caller.may(Operation::DescribeConfigs, Resource::Cluster));
    Ok(Json(status))
}

/// A misspelt `dry_run` must not pass for an order to apply.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    yes: bool,
    if_version: Option<u64>,
}

pub(super) async fn apply(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Query(Options { dry_run, yes, if_version }): Query<Options>,
    body: Body,
) -> Result<Response, ApiError> {
    // Whoever may apply can give itself every other right.
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    caller.authorize(Operation::AlterConfigs, Resource::Cluster)?;
    node.require_ready()?;
    let large = format!("the configuration is cut off, or larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    let bytes = axum::body::to_bytes(body, MAX_FILE_BYTES).await;
    let bytes = bytes.map_err(|_| ApiError(StatusCode::PAYLOAD_TOO_LARGE, large))?;
    let text = config::decode_text(&bytes, "the configuration");
    let text = text.map_err(|error| ApiError(StatusCode::BAD_REQUEST, error.to_string()))?;
    let user = Some(caller.0.name().to_owned());
    let applied = node.live.apply(Application { text, user, is_dry_run: dry_run, is_confirmed: yes, if_version }).await;
    node.live.announce().await;
    let rejection = match applied {
        Ok(plan) => return Ok(Json(plan).into_response()),
        Err(rejection) => rejection,
    };
    let status = match &rejection {
        Rejection::Invalid(_) => StatusCode::BAD_REQUEST,
        Rejection::Overtaken(_) => StatusCode::CONFLICT,
        Rejection::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Rejection::Unconfirmed(plan) => {
            let body = json!({"error": format!("{rejection}. To agree, add `yes=true`"), "plan": plan});
            return Ok((StatusCode::PRECONDITION_REQUIRED, Json(body)).into_response());
        }
    };
    Err(ApiError(status, rejection.to_string()))
}
