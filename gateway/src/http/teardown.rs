//! Removes what a source created on its server.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use capture::{SourceState, Teardown, TornDown};
use serde::Deserialize;
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node, sources};
use crate::config::SourceConfig;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Arguments {
    dry_run: bool,
    adopted: bool,
    forget: bool,
    url: Option<String>,
}

pub(super) async fn run(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    body: Option<Json<Arguments>>,
) -> Result<Json<TornDown>, ApiError> {
    let Json(Arguments { dry_run, adopted, forget, url }) = body.unwrap_or_default();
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
        let given = url.map(|url| SourceConfig::options_at(&name, &url)).transpose();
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
