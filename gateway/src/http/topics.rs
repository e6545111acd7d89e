//! Topics and their offsets. A caller learns nothing of a topic, or of a view's base, without a permission on it.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use ids::Offset;
use serde::Serialize;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::error::{UNFIT, not_found};
use super::{ApiError, Caller, Node, run_blocking};
use crate::views::{ReadablePartition, ReadableTopic};

/// How long a view's release point is looked for. The next search goes on where this one stopped.
const END_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum TopicKind {
    Captured,
    View,
    Produced,
}

#[derive(Serialize, ToSchema)]
#[schema(as = TopicSummary)]
pub(super) struct Summary {
    pub name: String,
    kind: TopicKind,
    #[schema(required)]
    source: Option<String>,
    #[schema(required)]
    base: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    error: Option<String>,
    partitions: u32,
    /// The sum over the partitions, as are `end_offset` and `stored_bytes`.
    start_offset: i64,
    pub end_offset: i64,
    pub stored_bytes: u64,
}

impl Summary {
    pub fn of(node: &Node, topic: &ReadableTopic) -> Self {
        let source = node
            .sources
            .find_topic(topic.stored().name())
            .filter(|_| !topic.has_shards())
            .map(|(_, source)| source.name.clone());
        let kind = match (topic.view(), &source) {
            (Some(_), _) => TopicKind::View,
            (None, Some(_)) => TopicKind::Captured,
            (None, None) => TopicKind::Produced,
        };
        let mut summary = Self {
            name: topic.name().to_string(),
            kind,
            source,
            base: topic.view().map(|view| view.from.clone()),
            error: topic.problem(),
            partitions: topic.partition_count(),
            start_offset: 0,
            end_offset: 0,
            stored_bytes: 0,
        };
        for (_, partition) in partitions(topic) {
            summary.start_offset += partition.stored().start_offset().0;
            summary.end_offset += partition.known_end().0;
            summary.stored_bytes += partition.stored_bytes();
        }
        summary
    }

    fn seen_by(self, caller: &Caller) -> Self {
        let base = self.base.filter(|base| caller.may(Operation::Describe, Resource::Topic(base)));
        if caller.may(Operation::Describe, Resource::Cluster) {
            return Self { base, ..self };
        }
        Self { base, source: None, error: self.error.map(|_| UNFIT.to_owned()), ..self }
    }
}

/// In the order of their names.
pub(super) fn all(node: &Node) -> Vec<ReadableTopic> {
    node.topics.all()
}

/// Without the permission, a topic that exists looks the same as one that does not.
pub(super) fn find(node: &Node, caller: &Caller, operation: Operation, name: &str) -> Result<ReadableTopic, ApiError> {
    caller.authorize(operation, Resource::Topic(name))?;
    node.require_ready()?;
    node.topics.readable(name).ok_or_else(|| not_found(format!("there is no topic `{name}`")))
}

pub(super) fn partition(topic: &ReadableTopic, number: u32) -> Result<ReadablePartition, ApiError> {
    topic.partition(number).ok_or_else(|| not_found(format!("{} has no partition {number}", topic.name())))
}

pub(super) fn partitions(topic: &ReadableTopic) -> impl Iterator<Item = (u32, ReadablePartition)> {
    (0..topic.partition_count()).filter_map(|number| Some((number, topic.partition(number)?)))
}

/// How far records are served. Unlike the end that Kafka clients are told, it is known at all times.
pub(super) async fn known_end(partition: &ReadablePartition) -> Offset {
    let end = tokio::time::timeout(END_WAIT_MAX, partition.end_within(partition.stored().served_end())).await;
    end.ok().and_then(Result::ok).unwrap_or_else(|| partition.known_end())
}

#[derive(Serialize, ToSchema)]
struct TopicList {
    topics: Vec<Summary>,
}

/// The topics that the caller may see.
#[utoipa::path(get, path = "/v1/topics", responses((status = 200, body = TopicList)))]
pub(super) async fn list_topics(State(node): State<Arc<Node>>, caller: Caller) -> Result<Response, ApiError> {
    // After a start, the release points may be in storage.
    let views = node.topics.view_names().into_iter().filter_map(|name| node.topics.readable(&name));
    let all_partitions: Vec<_> =
        views.flat_map(|view| Vec::from_iter(partitions(&view))).map(|(_, each)| each).collect();
    let search = async {
        for partition in all_partitions.iter().filter(|each| each.end_now_within(Offset::ZERO).is_none()) {
            known_end(partition).await;
        }
    };
    let _ = tokio::time::timeout(END_WAIT_MAX, search).await;
    run_blocking(move || {
        let visible =
            all(&node).into_iter().filter(|topic| caller.may(Operation::Describe, Resource::Topic(topic.name())));
        Json(TopicList { topics: visible.map(|topic| Summary::of(&node, &topic).seen_by(&caller)).collect() })
            .into_response()
    })
    .await
}

#[derive(Serialize, ToSchema)]
#[schema(as = Topic)]
pub(super) struct Detail {
    #[serde(flatten)]
    summary: Summary,
    #[serde(rename = "where")]
    #[schema(required)]
    filter: Option<String>,
    offsets: Vec<PartitionOffsets>,
}

#[derive(Serialize, ToSchema)]
struct PartitionOffsets {
    partition: u32,
    start_offset: i64,
    end_offset: i64,
}

/// A topic and its partitions.
///
/// Needs `describe` on the topic.
#[utoipa::path(get, path = "/v1/topics/{topic}", responses((status = 200, body = Detail)))]
pub(super) async fn show_topic(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Detail>, ApiError> {
    let topic = find(&node, &caller, Operation::Describe, &name)?;
    let mut offsets = Vec::new();
    for (number, partition) in partitions(&topic) {
        let start_offset = partition.stored().start_offset();
        let end_offset = known_end(&partition).await;
        offsets.push(PartitionOffsets { partition: number, start_offset: start_offset.0, end_offset: end_offset.0 });
    }
    // A filter may name columns that the view hides, and tells their values in every record.
    let view = topic.view().filter(|view| caller.may(Operation::Read, Resource::Topic(&view.from)));
    let filter = view.and_then(|view| Some(view.options.filter.as_ref()?.text().to_owned()));
    Ok(Json(Detail { summary: Summary::of(&node, &topic).seen_by(&caller), filter, offsets }))
}
