//! Removes what a source created on its server.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use capture::{SourceState, Teardown, TornDown};
use change::Secret;
use serde::Deserialize;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node, sources};
use crate::config::SourceConfig;

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TeardownArguments {
    /// Only says what would be removed.
    #[serde(default)]
    dry_run: bool,
    /// Also drops a slot that the source adopted.
    #[serde(default)]
    adopted: bool,
    /// Asks no database, and takes a removed source out of the status.
    #[serde(default)]
    forget: bool,
    /// Where to reach the database. It is not stored.
    #[schema(value_type = Option<String>)]
    url: Option<Secret>,
}

/// Removes the slot and the publications that a removed, paused or failed source created; 409 if it is refused.
///
/// Needs `alter` on the cluster.
#[utoipa::path(
    post,
    path = "/v1/sources/{name}/teardown",
    params(("name" = String, Path, description = "A source.")),
    request_body = Option<TeardownArguments>,
    responses((status = 200, body = TornDown)),
)]
pub(super) async fn tear_down_source(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    body: Option<Json<TeardownArguments>>,
) -> Result<Json<TornDown>, ApiError> {
    let Json(TeardownArguments { dry_run, adopted, forget, url }) = body.unwrap_or_default();
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    node.require_ready()?;
    let source = node.sources.known(&name).ok_or_else(|| sources::unknown(&node, &name))?;
    let conflict = |text: String| ApiError(StatusCode::CONFLICT, text);
    let is_at_rest = matches!(source.handle().status().state, SourceState::Paused | SourceState::Failed);
    if source.is_configured() && (forget || !is_at_rest && !dry_run) {
        let way =
            if forget { "remove it from the configuration" } else { "remove it from the configuration, or pause it" };
        return Err(conflict(format!("the source {name} is in use: first {way}")));
    }
    let outcome = if forget {
        TornDown { kept: vec!["whatever it has on its server, which was not asked".to_owned()], ..TornDown::default() }
    } else {
        let given = url.map(|url| SourceConfig::options_at(&name, url.reveal())).transpose();
        let given = given.map_err(|error| ApiError(StatusCode::BAD_REQUEST, error))?;
        let options = node.sources.options_of(&source, given).await;
        let options =
            options.ok_or_else(|| conflict(format!("the login of {name} is no longer known: give `--url`")))?;
        if options.kind().remains.is_none() {
            return Ok(Json(TornDown::default()));
        }
        let how = Teardown { is_dry_run: dry_run, drops_adopted: adopted };
        let outcome = options.tear_down(&|| node.sources.stored_state(&name), how).await;
        outcome.map_err(|error| conflict(error.to_string()))?
    };
    if !dry_run {
        outcome.removed.iter().for_each(|what| tracing::warn!("the teardown of {name} removed {what}"));
        if !outcome.holds_log {
            source.set_torn_down().await;
        }
    }
    Ok(Json(outcome))
}
