//! Moves a consumer group to a time, a position or an end of its topics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wire::{Operation, ResetRefusal, Resource};

use super::start::Start;
use super::{ApiError, Caller, Node, bad_request, not_found, topics};

/// Kafka's protocol has no longer names.
const NAME_MAX_BYTES: usize = i16::MAX as usize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Order {
    to: Start,
    /// By default, those in which the group has committed an offset.
    #[serde(default)]
    topics: BTreeSet<String>,
    #[serde(default)]
    dry_run: bool,
}

/// It takes the rights that committing the same offsets through Kafka's protocol would.
pub(super) async fn reset(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    order: Result<Json<Order>, JsonRejection>,
) -> Result<Json<Value>, ApiError> {
    caller.authorize(Operation::Read, Resource::Group(&name))?;
    node.require_ready()?;
    let Json(Order { to, topics: mut names, dry_run }) = order?;
    if name.len() > NAME_MAX_BYTES {
        return Err(bad_request(format!("a group's name has at most {NAME_MAX_BYTES} bytes")));
    }
    let (target, group) = (to.target()?, node.watched.groups.overview(&name));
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
        let found = target.offsets(&node, &caller, &topics::find(&node, &caller, Operation::Read, topic)?).await?;
        offsets.extend(found.into_iter().map(|(partition, offset)| (topic.as_str(), partition.cast_signed(), offset)));
    }
    if !dry_run {
        node.watched.groups.reset(&name, &offsets).await.map_err(|why| {
            let is_passing = why == ResetRefusal::Unavailable;
            let status = if is_passing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::CONFLICT };
            ApiError(status, format!("the group `{name}` is not reset: {why}"))
        })?;
        tracing::info!(group = ?name, user = caller.0.name(), partitions = offsets.len(), "reset a group's offsets");
    }
    let previous: HashMap<_, _> = committed
        .flat_map(|(topic, all)| all.iter().map(move |&(partition, offset)| ((topic.as_str(), partition), offset)))
        .collect();
    let moves = offsets.iter().map(|&(topic, partition, offset)| {
        let previous = previous.get(&(topic, partition));
        json!({ "topic": topic, "partition": partition, "previous_offset": previous, "offset": offset })
    });
    Ok(Json(json!({ "offsets": moves.collect::<Vec<_>>(), "dry_run": dry_run })))
}
