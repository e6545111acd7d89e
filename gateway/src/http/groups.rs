//! Consumer groups, and how far each is behind.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use ids::Offset;
use serde::Serialize;
use utoipa::ToSchema;
use wire::{GroupOverview, Operation, Resource};

use super::error::not_found;
use super::{ApiError, Caller, Node, run_blocking, topics};

#[derive(Serialize, ToSchema)]
pub(super) struct Group {
    pub name: String,
    /// `classic`, `consumer` or `share`.
    #[serde(rename = "type")]
    group_type: &'static str,
    state: &'static str,
    pub members: usize,
    lag: i64,
    pub topics: Vec<TopicLag>,
    /// Left out of the list of all groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    offsets: Option<Vec<PartitionLag>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TopicLag {
    pub topic: String,
    pub lag: i64,
}

#[derive(Serialize, ToSchema)]
struct PartitionLag {
    topic: String,
    partition: i32,
    committed_offset: i64,
    end_offset: i64,
    lag: i64,
}

/// Measures groups against one look at each topic, however many of them read it.
struct LagMeter<'a, F> {
    node: &'a Node,
    is_visible: F,
    /// The start and the end of each partition.
    bounds: HashMap<String, Vec<(Offset, Offset)>>,
}

impl<F: Fn(&str) -> bool> LagMeter<'_, F> {
    async fn measure(&mut self, overview: GroupOverview) -> Group {
        let GroupOverview { name, state, group_type, members, offsets: committed, done_past } = overview;
        let mut topics = Vec::new();
        let mut offsets = Vec::new();
        for (topic, committed) in committed {
            let bounds = self.bounds_of(&topic).await;
            let first = offsets.len();
            offsets.extend(committed.into_iter().filter_map(|(partition, committed_offset)| {
                let &(start, end_offset) = bounds.get(usize::try_from(partition).ok()?)?;
                // What retention has removed can no longer be read, and a client may commit any number.
                let done = if done_past.is_empty() { None } else { done_past.get(&(topic.clone(), partition)) };
                let lag = (end_offset - committed_offset.max(start) - done.unwrap_or(&0)).max(0);
                Some(PartitionLag {
                    topic: topic.clone(),
                    partition,
                    committed_offset: committed_offset.0,
                    end_offset: end_offset.0,
                    lag,
                })
            }));
            if offsets.len() > first {
                topics.push(TopicLag { topic, lag: offsets.iter().skip(first).map(|each| each.lag).sum() });
            }
        }
        Group {
            name,
            group_type,
            state,
            members,
            lag: topics.iter().map(|each| each.lag).sum(),
            topics,
            offsets: Some(offsets),
        }
    }

    /// Empty for a topic that is gone, or may not be seen.
    async fn bounds_of(&mut self, name: &str) -> &[(Offset, Offset)] {
        if !self.bounds.contains_key(name) {
            let topic = self.node.topics.readable(name);
            let mut bounds = Vec::new();
            if let Some(topic) = topic.filter(|_| (self.is_visible)(name)) {
                for (_, partition) in topics::partitions(&topic) {
                    bounds.push((partition.stored().start_offset(), topics::known_end(&partition).await));
                }
            }
            self.bounds.insert(name.to_owned(), bounds);
        }
        self.bounds.get(name).map_or(&[], Vec::as_slice)
    }
}

/// The groups that this node coordinates, as far as `is_visible` lets them and their topics be seen.
pub(super) async fn all(node: &Node, is_visible: impl Fn(Resource<'_>) -> bool) -> Result<Vec<Group>, ApiError> {
    let shards = node.groups.clone();
    let mut overviews = run_blocking(move || shards.overviews()).await?;
    overviews.retain(|group| is_visible(Resource::Group(&group.name)));
    let is_visible = |topic: &str| is_visible(Resource::Topic(topic));
    let mut meter = LagMeter { node, is_visible, bounds: HashMap::new() };
    let mut groups = Vec::new();
    for overview in overviews {
        groups.push(Group { offsets: None, ..meter.measure(overview).await });
        tokio::task::consume_budget().await;
    }
    Ok(groups)
}

/// As in Kafka, who may describe the cluster sees every group.
fn sees(caller: &Caller, resource: Resource<'_>) -> bool {
    caller.may(Operation::Describe, resource)
        || (matches!(resource, Resource::Group(_)) && caller.may(Operation::Describe, Resource::Cluster))
}

#[derive(Serialize, ToSchema)]
pub(super) struct GroupList {
    groups: Vec<Group>,
}

/// The groups that the caller may see, with their lag.
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, body = GroupList)))]
pub(super) async fn list_groups(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<GroupList>, ApiError> {
    Ok(Json(GroupList { groups: all(&node, |resource| sees(&caller, resource)).await? }))
}

/// A group and its offsets.
///
/// Needs `describe` on the group or on the cluster.
#[utoipa::path(get, path = "/v1/groups/{group}", responses((status = 200, body = Group)))]
pub(super) async fn show_group(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Group>, ApiError> {
    if !sees(&caller, Resource::Group(&name)) {
        caller.authorize(Operation::Describe, Resource::Group(&name))?;
    }
    node.require_ready()?;
    let overview = node.groups.overview(&name).ok_or_else(|| not_found(format!("there is no group `{name}`")))?;
    let is_visible = |topic: &str| sees(&caller, Resource::Topic(topic));
    Ok(Json(LagMeter { node: &node, is_visible, bounds: HashMap::new() }.measure(overview).await))
}
