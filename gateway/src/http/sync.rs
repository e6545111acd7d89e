//! The two ends of a sync of groups between deployments, and its status.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use wire::{Operation, Resource};

use super::error::not_found;
use super::{ApiError, Caller, Node, reset};
use crate::sync::{GroupPlaces, GroupStatus, Outcome, SyncError};
use crate::views::ReadableTopic;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Known {
    /// The `version` of an earlier answer.
    unless: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SyncList {
    syncs: Vec<GroupStatus>,
    /// Why the other deployment's groups cannot be listed.
    #[schema(required)]
    error: Option<String>,
}

impl From<SyncError> for ApiError {
    fn from(error: SyncError) -> Self {
        let is_transient = matches!(error, SyncError::Unavailable(_));
        Self(if is_transient { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::CONFLICT }, error.to_string())
    }
}

/// A place has a digest of a stored row, against which guesses at what a view hides could be tested.
fn may_read(caller: &Caller, topic: &ReadableTopic) -> bool {
    [topic.name(), topic.stored().name()].iter().all(|name| caller.may(Operation::Read, Resource::Topic(name)))
}

/// Where a group is in its databases' logs.
///
/// Needs `describe` on the cluster, and `read` on the group's topics and on the bases of its views.
#[utoipa::path(get, path = "/v1/groups/{group}/places", params(("group" = String, Path), Known), responses((status = 200, body = GroupPlaces)))]
pub(super) async fn show_places(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    known: Result<Query<Known>, QueryRejection>,
) -> Result<Json<GroupPlaces>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    node.require_ready()?;
    let places = node.sync.places(&name, known?.unless.as_deref(), &|topic| may_read(&caller, topic)).await?;
    places.map(Json).ok_or_else(|| not_found(format!("there is no group `{name}`")))
}

/// Moves a group to the places that another deployment has given, as far as that skips nothing.
///
/// Needs `describe` on the cluster, and `read` on the group, on its topics and on the bases of its views.
#[utoipa::path(post, path = "/v1/groups/{group}/places", request_body = GroupPlaces, responses((status = 200, body = Outcome)))]
pub(super) async fn apply_places(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    places: Result<Json<GroupPlaces>, JsonRejection>,
) -> Result<Json<Outcome>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    caller.authorize(Operation::Read, Resource::Group(&name))?;
    node.require_ready()?;
    reset::check_name(&name)?;
    let outcome = node.sync.apply(&name, places?.0, &|topic| may_read(&caller, topic)).await?;
    if outcome.moved > 0 {
        caller.0.log_change(format_args!("synced the group {name:?} in {} partitions", outcome.moved));
    }
    Ok(Json(outcome))
}

/// The groups that `group_sync` follows.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/v1/syncs", responses((status = 200, body = SyncList)))]
pub(super) async fn list_syncs(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<SyncList>, ApiError> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let status = node.sync.status.lock();
    Ok(Json(SyncList { syncs: status.groups(), error: status.error.clone() }))
}
