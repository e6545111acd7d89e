//! Starting a source's audit, and what it has found.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use capture::{AuditReport, Command};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::error::not_found;
use super::sources::{find, find_commanded, outcome};
use super::{ApiError, Caller, Node};

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditArguments {
    /// Default: every captured table.
    table: Option<String>,
    /// Whether the differences are emitted.
    #[serde(default)]
    repair: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct StartedAudit {
    id: String,
}

/// Starts to compare a source's tables with their topics; 409 if it is refused.
///
/// Needs `alter` on the cluster.
#[utoipa::path(
    post,
    path = "/v1/sources/{name}/audit",
    params(("name" = String, Path, description = "A source.")),
    request_body = Option<AuditArguments>,
    responses((status = 200, body = StartedAudit)),
)]
pub(super) async fn start_audit(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    body: Option<Json<AuditArguments>>,
) -> Result<Json<StartedAudit>, ApiError> {
    let Json(AuditArguments { table, repair }) = body.unwrap_or_default();
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    let Json(started) =
        outcome(find_commanded(&node, &name)?.handle().command(Command::Audit { table, repair })).await?;
    Ok(Json(StartedAudit { id: started.done }))
}

/// The audit that is running, or else the last one since the source's leader took it up.
///
/// Needs `alter` on the cluster. It names the keys only of the topics that the caller may `read`.
#[utoipa::path(
    get,
    path = "/v1/sources/{name}/audit",
    params(("name" = String, Path, description = "A source.")),
    responses((status = 200, body = AuditReport)),
)]
pub(super) async fn show_audit(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<AuditReport>, ApiError> {
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    let none = || not_found(format!("the source {name} has had no audit since it last started; run `logweir audit`"));
    let mut report = find(&node, &name)?.handle().audit().ok_or_else(none)?;
    for table in &mut report.tables {
        table.found.differences.retain(|it| caller.authorize(Operation::Read, Resource::Topic(&it.topic)).is_ok());
    }
    Ok(Json(report))
}
