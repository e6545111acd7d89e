//! The status of sources, and commands to them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use capture::{Command, Problem, SourceState, SourceStatus};
use futures::TryFutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiered_storage::Unavailable;
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node};
use crate::services::source::{SourceView, journal_name};

/// A command waits its turn between transactions, and then for its commit.
const COMMAND_WAIT_MAX: Duration = Duration::from_secs(120);

#[derive(Serialize)]
pub(super) struct Status {
    name: String,
    /// `None` while no node leads it.
    pub node: Option<i32>,
    #[serde(flatten)]
    pub source: SourceStatus,
    jumps: u64,
    journal: Option<JournalStatus>,
}

#[derive(Serialize)]
struct JournalStatus {
    /// Whether the horizon is passed, so that end offsets are stated.
    settled: bool,
    epoch: i32,
    commits: u64,
    commit_age_seconds: f64,
    tail_bytes: u64,
    tail_full: bool,
}

pub(super) fn status(node: &Node, view: &SourceView) -> Status {
    let (mut source, journal) = (view.handle().status(), view.journal().map(|journal| journal.status()));
    let name = journal_name(&view.name);
    let is_here = !node.leaders.is_clustered() || node.leaders.is_here(&name);
    if let Some(cause) = node.leaders.unopened().error(&name) {
        let error = Some(Problem::new(cause, "the source goes on by itself once its journal can be read"));
        source = SourceStatus { state: SourceState::Failed, error, ..SourceStatus::default() };
    } else if !is_here {
        let warnings = vec!["no node that answers leads this source; see GET /v1/cluster".to_owned()];
        source = SourceStatus { warnings, ..SourceStatus::default() };
    }
    if let Some(journal) = &journal {
        let waits = if journal.tail_full { "the tail is full, so the reader waits; " } else { "" };
        let expired = journal.unavailable == Some(Unavailable::LeaseExpired);
        let held = if expired { "the lease has ended, so new changes are held back; " } else { "" };
        let stalled = journal.stalled.iter().map(|error| format!("{held}{waits}commits are stalled: {error}"));
        source.warnings.extend(stalled);
        if expired && journal.stalled.is_none() && node.leaders.is_clustered() {
            source
                .warnings
                .push("the coordinator has not renewed the lease, so changes are served only once committed".into());
        }
        source.warnings.extend(journal.history_error.iter().chain(&journal.stopped).map(ToString::to_string));
        if journal.jumps > 0 {
            source.warnings.push(format!(
                "offsets have jumped (jumps: {}), so consumers may have seen changes twice. If the database failed \
                 over at that time, changes that were served may be missing from the new server, which cannot be \
                 known: `logweir source resnapshot {}` brings the topics into line",
                journal.jumps, view.name
            ));
        }
    }
    Status {
        name: view.name.clone(),
        node: is_here.then_some(node.leaders.node_id()),
        source,
        jumps: journal.as_ref().map_or(0, |journal| journal.jumps),
        journal: journal.map(|journal| JournalStatus {
            settled: journal.settled,
            epoch: journal.epoch,
            commits: journal.commits,
            commit_age_seconds: journal.commit_age.as_secs_f64(),
            tail_bytes: journal.tail_bytes,
            tail_full: journal.tail_full,
        }),
    }
}

pub(super) fn unknown(node: &Node, name: &str) -> ApiError {
    let names = node.sources.listed().iter().map(|source| source.name.clone()).collect::<Vec<_>>().join(", ");
    ApiError(StatusCode::NOT_FOUND, format!("there is no source `{name}`; the sources are: {names}"))
}

fn find(node: &Node, name: &str) -> Result<Arc<SourceView>, ApiError> {
    node.sources.known(name).filter(|source| source.is_listed()).ok_or_else(|| unknown(node, name))
}

pub(super) async fn list(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    Ok(Json(json!({ "sources": node.sources.listed().iter().map(|source| status(&node, source)).collect::<Vec<_>>() })))
}

pub(super) async fn show(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Status>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    Ok(Json(status(&node, &*find(&node, &name)?)))
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    table: Option<String>,
    #[serde(rename = "where")]
    condition: Option<String>,
    #[serde(default)]
    deletes: bool,
    position: Option<String>,
}

pub(super) async fn command(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path((name, command)): Path<(String, String)>,
    body: Option<Json<Arguments>>,
) -> Result<Json<Value>, ApiError> {
    let Json(Arguments { table, condition, deletes, position }) = body.unwrap_or_default();
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    let required = |value: Option<String>, key: &str| {
        value.ok_or_else(|| ApiError(StatusCode::BAD_REQUEST, format!("`{command}` needs `{key}` in its body")))
    };
    let source = find(&node, &name)?;
    if !source.is_configured() {
        let text = format!("the source {name} is removed; configure it again, or run `logweir teardown {name}`");
        return Err(ApiError(StatusCode::CONFLICT, text));
    }
    if let Some(cause) = node.leaders.unopened().error(&journal_name(&name)) {
        return Err(ApiError(StatusCode::CONFLICT, format!("the source's journal is not open: {cause}")));
    }
    let order = match command.as_str() {
        "pause" => return outcome(source.set_paused(true).map_ok(|()| "paused".to_owned())).await,
        "resume" => return outcome(source.set_paused(false).map_ok(|()| "resumed".to_owned())).await,
        "snapshot" => Command::Snapshot { table, condition, deletes },
        "resnapshot" => Command::Resnapshot,
        "rebind" => Command::Rebind { position: required(position, "position")? },
        "skip" => Command::Skip { position: required(position, "position")? },
        "set-aside" => Command::SetAside { table: required(table, "table")? },
        "jump" => Command::Jump,
        "retry" => Command::Retry,
        _ => return Err(ApiError(StatusCode::NOT_FOUND, format!("a source has no command `{command}`"))),
    };
    outcome(source.handle().command(order)).await
}

async fn outcome(command: impl Future<Output = Result<String, String>>) -> Result<Json<Value>, ApiError> {
    match tokio::time::timeout(COMMAND_WAIT_MAX, command).await {
        Ok(Ok(done)) => Ok(Json(json!({ "done": done }))),
        Ok(Err(refusal)) => Err(ApiError(StatusCode::CONFLICT, refusal)),
        Err(_) => {
            let text = "the source is busy, and will carry the command out later; see `logweir status`";
            Err(ApiError(StatusCode::GATEWAY_TIMEOUT, text.into()))
        }
    }
}
