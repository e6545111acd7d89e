//! Moves a consumer group to a time, a position or an end of its topics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wire::{Operation, ResetError, Resource};

use super::error::{bad_request, not_found};
use super::offsets::Start;
use super::{ApiError, Caller, Node, topics};

/// Kafka's protocol has no longer names.
const NAME_MAX_BYTES: usize = i16::MAX as usize;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ResetRequest {
    to: Start,
    /// By default, those in which the group has committed an offset.
    #[serde(default)]
    topics: BTreeSet<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ResetOutcome {
    offsets: Vec<MovedOffset>,
    dry_run: bool,
}

#[derive(Serialize, ToSchema)]
struct MovedOffset {
    topic: String,
    partition: i32,
    #[schema(required)]
    previous_offset: Option<i64>,
    offset: i64,
}

/// Moves a group's offsets; 409 while it has members.
///
/// Needs `read` on the group and on the topics, as committing the offsets through Kafka's protocol would.
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/reset",
    request_body = ResetRequest,
    responses((status = 200, body = ResetOutcome)),
)]
pub(super) async fn reset_group(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    request: Result<Json<ResetRequest>, JsonRejection>,
) -> Result<Json<ResetOutcome>, ApiError> {
    caller.authorize(Operation::Read, Resource::Group(&name))?;
    node.require_ready()?;
    let Json(ResetRequest { to, topics: mut names, dry_run }) = request?;
    check_name(&name)?;
    let target = to.target()?;
    let group = node.groups.overview(&name);
    let committed = group.iter().flat_map(|group| &group.offsets);
    if names.is_empty() {
        let is_known = |topic: &&String| {
            caller.may(Operation::Describe, Resource::Topic(topic)) && node.topics.readable(topic).is_some()
        };
        names.extend(committed.clone().map(|(topic, _)| topic).filter(is_known).cloned());
    }
    if names.is_empty() {
        return Err(not_found(format!("the group `{name}` has no offsets; to give it some, name the topics")));
    }
    let mut offsets = Vec::new();
    for topic in &names {
        let readable = topics::find(&node, &caller, Operation::Read, topic)?;
        let found = target.offsets(&node, &caller, &readable).await?.into_iter();
        offsets
            .extend(found.map(|(partition, offset)| (topic.as_str(), readable.id(), partition.cast_signed(), offset)));
    }
    if !dry_run {
        node.groups.reset(&name, &offsets).await.map_err(|why| {
            let is_transient = why == ResetError::Unavailable;
            let status = if is_transient { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::CONFLICT };
            ApiError(status, format!("the group `{name}` is not reset: {why}"))
        })?;
    }
    let previous: HashMap<_, _> = committed
        .flat_map(|(topic, all)| all.iter().map(move |&(partition, offset)| ((topic.as_str(), partition), offset)))
        .collect();
    let moves = offsets.iter().map(|&(topic, _, partition, offset)| {
        let previous_offset = previous.get(&(topic, partition)).copied();
        MovedOffset {
            topic: topic.to_owned(),
            partition,
            previous_offset: previous_offset.map(|previous| previous.0),
            offset: offset.0,
        }
    });
    Ok(Json(ResetOutcome { offsets: moves.collect(), dry_run }))
}

pub(super) fn check_name(group: &str) -> Result<(), ApiError> {
    match group.len() {
        ..=NAME_MAX_BYTES => Ok(()),
        _ => Err(bad_request(format!("a group's name has at most {NAME_MAX_BYTES} bytes"))),
    }
}
