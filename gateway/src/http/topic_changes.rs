//! Adds partitions to a captured topic, or deletes one. Each first says what it would do, and needs a yes.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use capture::CaptureState;
use change::{Content, layout};
use futures::TryFutureExt;
use serde::Deserialize;
use tiered_storage::{Alteration, Topic};
use utoipa::IntoParams;
use wire::{Operation, Resource};

use super::error::{bad_request, internal, not_found};
use super::sources::{CommandOutcome, outcome};
use super::{ApiError, Caller, Node};
use crate::config::MAX_PARTITIONS;
use crate::reload::Survey;
use crate::services::groups::{ForgetTopic, StartPartitions};
use crate::services::source::SourceEntry;
use crate::views::{newest_block, partitions};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Growth {
    /// How many partitions the topic is to have.
    count: u32,
    /// Agrees to what the answer 428 says.
    #[serde(default)]
    yes: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Deletion {
    /// Agrees to what the answer 428 says.
    #[serde(default)]
    yes: bool,
}

/// Adds partitions to a captured topic and its views; 428 says what that does to the order of keys.
///
/// Needs `alter` on the cluster.
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/partitions",
    params(("topic" = String, Path, description = "A captured topic."), Growth),
    responses((status = 200, body = CommandOutcome)),
)]
pub(super) async fn grow_topic(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    query: Result<Query<Growth>, QueryRejection>,
) -> Result<Json<CommandOutcome>, ApiError> {
    let (topic, source) = find(&node, &caller, &name)?;
    let Query(Growth { count, yes }) = query?;
    let now = topic.partition_count();
    if count <= now || count > MAX_PARTITIONS {
        return Err(bad_request(format!("{name} has {now}: give more partitions than that, up to {MAX_PARTITIONS}")));
    }
    let effect = format!(
        "{name} would go from {now} to {count} partitions, for good. Stored records stay where they are, and most \
         keys get their later changes in another partition. A consumer that is behind, or reads from the start, may \
         then get a key's newer changes before its older ones, and compaction keeps the older ones. Let groups catch \
         up first, or have them order changes by their position"
    );
    require(yes, effect)?;
    let mut topics = node.topics.views_of(&name);
    topics.push(name);
    let start = StartPartitions { topics, partitions: now.cast_signed()..count.cast_signed() };
    if !start.everywhere(&node.groups, &node.leaders).await {
        return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, "groups' offsets cannot be stored; try again".into()));
    }
    let grown = source.alter(&topic, Alteration::Grow { partitions: count });
    outcome(grown.map_ok(|()| done(&topic, &format!("has {count} partitions")))).await
}

/// Deletes a captured topic whose table is gone or no longer captured; 428 says what would be lost.
///
/// Needs `alter` on the cluster.
#[utoipa::path(
    delete,
    path = "/v1/topics/{topic}",
    params(("topic" = String, Path, description = "A captured topic."), Deletion),
    responses((status = 200, body = CommandOutcome)),
)]
pub(super) async fn delete_topic(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    query: Result<Query<Deletion>, QueryRejection>,
) -> Result<Json<CommandOutcome>, ApiError> {
    let (topic, source) = find(&node, &caller, &name)?;
    let Query(Deletion { yes }) = query?;
    if let Some(view) = node.topics.views_of(&name).first() {
        return Err(conflict(format!("the view {view} stems from {name}: first remove it from the configuration")));
    }
    require_unused(&node, &source, &topic).await?;
    let bytes: u64 = partitions(&topic).map(|partition| partition.stored_bytes()).sum();
    require(yes, format!("{name} would be deleted for good, with its {bytes} stored bytes and groups' offsets in it"))?;
    let deleted = async {
        source.alter(&topic, Alteration::Delete).await?;
        ForgetTopic { name }.everywhere(&node.groups, &node.leaders).await;
        Ok(done(&topic, "is deleted"))
    };
    outcome(deleted).await
}

fn find(node: &Node, caller: &Caller, name: &str) -> Result<(Topic, Arc<SourceEntry>), ApiError> {
    caller.authorize(Operation::Alter, Resource::Cluster)?;
    node.require_ready()?;
    node.sources.find_topic(name).ok_or_else(|| match node.topics.readable(name) {
        Some(topic) if topic.has_shards() => conflict(format!("{name} is a view over many topics: change those")),
        Some(topic) if topic.view().is_some() => conflict(format!("{name} is a view of {}", topic.stored().name())),
        Some(_) => conflict(format!("clients write {name}: change it with any Kafka admin client")),
        None => not_found(format!("there is no topic `{name}`")),
    })
}

/// The database says which topics its tables have. Where rows choose theirs, only the records tell.
async fn require_unused(node: &Node, source: &SourceEntry, topic: &Topic) -> Result<(), ApiError> {
    if !source.is_configured() {
        return Ok(());
    }
    let (name, state) = (topic.name(), node.sources.stored_state(&source.name));
    let unknown = |why: String| conflict(format!("it is not known whether a table still has {name}: {why}"));
    let config = source.config().ok_or_else(|| unknown("this node cannot read its source".into()))?;
    let survey = Survey::of(&config, &state).await.map_err(|error| unknown(error.to_string()))?;
    let newest = newest_block(topic).await.map_err(internal)?;
    let stored = newest.map(|block| layout::table_of(block.batch.schema_ref())).transpose().map_err(internal)?;
    if stored.as_ref().is_some_and(|table| table.content != Content::Rows) {
        return Err(conflict(format!("{name} belongs to no table, so it stays until {} is removed", source.name)));
    }
    let stored = stored.map(|table| table.name);
    let mut tables = survey.tables.iter();
    let feeding =
        tables.find(|(table, its)| its.as_ref().map_or(stored.as_ref() == Some(table), |its| **its == **name));
    if let Some((table, _)) = feeding {
        return Err(conflict(format!("the table {table} still has {name}: drop it, or leave it out of `tables`")));
    }
    let reader = CaptureState::restore(&state).map_err(internal)?;
    let has_moved = |table: &_| survey.tables.iter().any(|(found, _)| found == table);
    match stored.filter(|table| reader.captured().contains(table) && !has_moved(table)) {
        Some(table) => Err(conflict(format!("the source has not yet read to the end of {table}; try again"))),
        None => Ok(()),
    }
}

fn require(yes: bool, effect: String) -> Result<(), ApiError> {
    if yes { Ok(()) } else { Err(ApiError(StatusCode::PRECONDITION_REQUIRED, effect)) }
}

fn conflict(text: String) -> ApiError {
    ApiError(StatusCode::CONFLICT, text)
}

fn done(topic: &Topic, what: &str) -> String {
    let text = format!("{} {what}", topic.name());
    tracing::warn!("at an operator's command, {text}");
    text
}
