//! The status of sources, and commands to them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use capture::{BackfillControl, Command, Problem, SourceState, SourceStatus};
use futures::TryFutureExt;
use serde::{Deserialize, Serialize};
use tiered_storage::Unavailable;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::{ApiError, Caller, Node};
use crate::services::source::{SourceEntry, journal_name};

/// A command waits its turn between transactions, and then for its commit.
const COMMAND_WAIT_MAX: Duration = Duration::from_secs(120);

#[derive(Serialize, ToSchema)]
#[schema(as = Source)]
pub(super) struct Status {
    name: String,
    /// Null while no node leads it.
    #[schema(required)]
    pub node: Option<i32>,
    #[serde(flatten)]
    pub source: SourceStatus,
    jumps: u64,
    #[schema(required)]
    journal: Option<SourceJournal>,
}

#[derive(Serialize, ToSchema)]
struct SourceJournal {
    /// Whether the horizon is passed, so that end offsets are stated.
    settled: bool,
    epoch: i32,
    commits: u64,
    commit_age_seconds: f64,
    tail_bytes: u64,
    tail_full: bool,
}

pub(super) fn status(node: &Node, entry: &SourceEntry) -> Status {
    let mut source = entry.handle().status();
    let journal = entry.journal().map(|journal| journal.status());
    let name = journal_name(&entry.name);
    let is_here = !node.leaders.is_clustered() || node.leaders.is_here(&name);
    if let Some(cause) = node.leaders.unopened().error(&name) {
        let error = Some(Problem::new(cause, "the source goes on by itself once its journal can be read"));
        source = SourceStatus { state: SourceState::Failed, error, ..SourceStatus::default() };
    } else if !is_here {
        let warnings = vec!["no node that answers leads this source; see GET /v1/cluster".to_owned()];
        source = SourceStatus { warnings, ..SourceStatus::default() };
    }
    if let Some(journal) = &journal {
        source.warnings.extend(journal_warnings(&entry.name, journal, node.leaders.is_clustered()));
    }
    Status {
        name: entry.name.clone(),
        node: is_here.then_some(node.leaders.node_id().0),
        source,
        jumps: journal.as_ref().map_or(0, |journal| journal.jumps),
        journal: journal.map(|journal| SourceJournal {
            settled: journal.settled,
            epoch: journal.epoch.0,
            commits: journal.commits,
            commit_age_seconds: journal.commit_age.as_secs_f64(),
            tail_bytes: journal.tail_bytes,
            tail_full: journal.tail_full,
        }),
    }
}

fn journal_warnings(name: &str, journal: &tiered_storage::Status, is_clustered: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    let waits = if journal.tail_full { "the tail is full, so the reader waits; " } else { "" };
    let expired = journal.unavailable == Some(Unavailable::LeaseExpired);
    let held = if expired { "the lease has ended, so new changes are held back; " } else { "" };
    let stalled = journal.stalled.iter().map(|error| format!("{held}{waits}commits are stalled: {error}"));
    warnings.extend(stalled);
    if expired && journal.stalled.is_none() && is_clustered {
        warnings.push("the coordinator has not renewed the lease, so changes are served only once committed".into());
    }
    warnings.extend(journal.history_error.iter().chain(&journal.stopped).map(ToString::to_string));
    if journal.jumps > 0 {
        warnings.push(format!(
            "offsets have jumped (jumps: {}), so consumers may have seen changes twice. If the database failed \
                 over at that time, changes that were served may be missing from the new server, which cannot be \
                 known: `logweir source resnapshot {}` brings the topics into line",
            journal.jumps, name
        ));
    }
    warnings
}

pub(super) fn unknown(node: &Node, name: &str) -> ApiError {
    let names = node.sources.listed().iter().map(|source| source.name.clone()).collect::<Vec<_>>().join(", ");
    ApiError(StatusCode::NOT_FOUND, format!("there is no source `{name}`; the sources are: {names}"))
}

pub(super) fn find(node: &Node, name: &str) -> Result<Arc<SourceEntry>, ApiError> {
    node.sources.known(name).filter(|source| source.is_listed()).ok_or_else(|| unknown(node, name))
}

/// A source that can take a command.
pub(super) fn find_commanded(node: &Node, name: &str) -> Result<Arc<SourceEntry>, ApiError> {
    let source = find(node, name)?;
    if !source.is_configured() {
        let text = format!("the source {name} is removed; configure it again, or run `logweir teardown {name}`");
        return Err(ApiError(StatusCode::CONFLICT, text));
    }
    if let Some(cause) = node.leaders.unopened().error(&journal_name(name)) {
        return Err(ApiError(StatusCode::CONFLICT, format!("the source's journal is not open: {cause}")));
    }
    Ok(source)
}

#[derive(Serialize, ToSchema)]
pub(super) struct SourceList {
    sources: Vec<Status>,
}

/// The status of every source.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/sources", responses((status = 200, body = SourceList)))]
pub(super) async fn list_sources(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<SourceList>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let sources = node.sources.listed().iter().map(|source| status(&node, source)).collect();
    Ok(Json(SourceList { sources }))
}

/// A source's status.
///
/// Needs `describe` on the cluster.
#[utoipa::path(
    get,
    path = "/v1/sources/{name}",
    params(("name" = String, Path, description = "A source.")),
    responses((status = 200, body = Status)),
)]
pub(super) async fn show_source(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Status>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    Ok(Json(status(&node, &*find(&node, &name)?)))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandArguments {
    /// For `snapshot`, `stop-snapshot`, `set-aside`, `agree` and `decline`.
    table: Option<String>,
    /// For `snapshot`.
    #[serde(rename = "where")]
    condition: Option<String>,
    /// For `snapshot`.
    #[serde(default)]
    deletes: bool,
    /// For `rebind` and `skip`.
    position: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum CommandName {
    Pause,
    Resume,
    Snapshot,
    StopSnapshot,
    PauseSnapshot,
    ResumeSnapshot,

    Resnapshot,
    Rebind,
    Skip,
    SetAside,
    Jump,
    Retry,
    Agree,
    Decline,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CommandOutcome {
    pub done: String,
}

/// Gives a source a command, which is durable on return; 409 if it is refused.
///
/// Needs `alter` on the cluster.
#[utoipa::path(
    post,
    path = "/v1/sources/{name}/{command}",
    params(("name" = String, Path, description = "A source."), ("command" = inline(CommandName), Path)),
    request_body = Option<CommandArguments>,
    responses((status = 200, body = CommandOutcome)),
)]
pub(super) async fn command_source(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path((name, command)): Path<(String, String)>,
    body: Option<Json<CommandArguments>>,
) -> Result<Json<CommandOutcome>, ApiError> {
    let Json(CommandArguments { table, condition, deletes, position }) = body.unwrap_or_default();
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    let required = |value: Option<String>, key: &str| {
        value.ok_or_else(|| ApiError(StatusCode::BAD_REQUEST, format!("`{command}` needs `{key}` in its body")))
    };
    let source = find_commanded(&node, &name)?;
    let Ok(known) = serde_json::from_value(command.as_str().into()) else {
        return Err(ApiError(StatusCode::NOT_FOUND, format!("a source has no command `{command}`")));
    };
    let command = match known {
        CommandName::Pause => return outcome(source.set_paused(true).map_ok(|()| "paused".to_owned())).await,
        CommandName::Resume => return outcome(source.set_paused(false).map_ok(|()| "resumed".to_owned())).await,
        CommandName::Snapshot => Command::Snapshot { table, condition, deletes },
        CommandName::StopSnapshot => Command::Backfills(BackfillControl::Stop(table)),
        CommandName::PauseSnapshot => Command::Backfills(BackfillControl::Pause),
        CommandName::ResumeSnapshot => Command::Backfills(BackfillControl::Resume),
        CommandName::Resnapshot => Command::Resnapshot,
        CommandName::Rebind => Command::Rebind { position: required(position, "position")? },
        CommandName::Skip => Command::Skip { position: required(position, "position")? },
        CommandName::SetAside => Command::SetAside { table: required(table, "table")? },
        CommandName::Jump => Command::Jump,
        CommandName::Retry => Command::Retry,
        CommandName::Agree => Command::HeldDeletes { table, agrees: true },
        CommandName::Decline => Command::HeldDeletes { table, agrees: false },
    };
    outcome(source.handle().command(command)).await
}

pub(super) async fn outcome(
    command: impl Future<Output = Result<String, String>>,
) -> Result<Json<CommandOutcome>, ApiError> {
    match tokio::time::timeout(COMMAND_WAIT_MAX, command).await {
        Ok(Ok(done)) => Ok(Json(CommandOutcome { done })),
        Ok(Err(reason)) => Err(ApiError(StatusCode::CONFLICT, reason)),
        Err(_) => {
            let text = "the source is busy, and will carry the command out later; see `logweir status`";
            Err(ApiError(StatusCode::GATEWAY_TIMEOUT, text.into()))
        }
    }
}
