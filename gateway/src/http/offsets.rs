//! Where to start reading a topic: each partition's offset for a time, a position, or one of the ends.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use capture::LookupError;
use futures::future::try_join_all;
use ids::{Offset, Sequence};
use serde::{Deserialize, Serialize};
use url::form_urlencoded;
use utoipa::{IntoParams, ToSchema};
use wire::Operation;

use super::error::{bad_request, internal, not_found};
use super::{ApiError, Caller, Node, event_positions, topics};
use crate::http::forward::get_from_leader;
use crate::services::source::{SourceEntry, journal_name};
use crate::views::{ReadError, ReadableTopic};
use crate::{connectors, moment};

/// By partition.
type Offsets = BTreeMap<u32, Offset>;

/// One of these is given.
#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub(super) struct Start {
    position: Option<String>,
    /// RFC 3339, milliseconds since the epoch, or as `15m ago`.
    #[param(value_type = Option<String>)]
    time: Option<Time>,
    at: Option<End>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
enum Time {
    Text(String),
    Milliseconds(i64),
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum End {
    Earliest,
    Latest,
}

/// A [`Start`] with its time fixed, so that `15m ago` is the same for every topic.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Position(&'a str),
    Milliseconds(i64),
    Earliest,
    Latest,
}

impl Start {
    pub fn target(&self) -> Result<Target<'_>, ApiError> {
        let time = |text: &str| moment::parse(text).map(Target::Milliseconds).map_err(bad_request);
        match (&self.position, &self.time, self.at) {
            (Some(position), None, None) => Ok(Target::Position(position)),
            (None, Some(Time::Text(text)), None) => time(text),
            (None, Some(Time::Milliseconds(number)), None) => time(&number.to_string()),
            (None, None, Some(End::Earliest)) => Ok(Target::Earliest),
            (None, None, Some(End::Latest)) => Ok(Target::Latest),
            _ => Err(bad_request("give one of `position`, `time`, and `at` (`earliest` or `latest`)")),
        }
    }
}

impl Target<'_> {
    /// A partition with no record at or after the target gives its end, where the next one will be.
    pub async fn offsets(self, node: &Node, caller: &Caller, topic: &ReadableTopic) -> Result<Offsets, ApiError> {
        if topic.has_shards() && matches!(self, Self::Position(_)) {
            return Err(bad_request(format!(
                "{} is made from many logs: give a time, or ask a shard's own topic",
                topic.name()
            )));
        }
        let source = node.sources.find_topic(topic.stored().name()).map(|(_, source)| source);
        let journal = source.as_ref().map(|source| journal_name(&source.name));
        // Only the node that reads a source's log knows its newest positions.
        if let (Self::Position(position), Some(journal)) = (self, journal.filter(|name| !node.leaders.is_here(name)))
            && node.leaders.is_clustered()
        {
            let query = form_urlencoded::Serializer::new(String::new()).append_pair("position", position).finish();
            let answer =
                get_from_leader(node, &journal, caller, format!("/v1/topics/{}/offsets?{query}", topic.name()));
            return Offsets::deserialize(&answer.await?["offsets"]).map_err(internal);
        }
        let journals = (0..topic.partition_count())
            .filter_map(|number| topic.place_of(number))
            .map(|(stored, _)| stored.journal());
        let journals: HashMap<_, _> = journals.map(|journal| (journal.name().to_owned(), journal)).collect();
        let is_current = try_join_all(journals.values().map(|journal| journal.confirm())).await.map(drop);
        let sequence = match self {
            Self::Position(position) => sequence(node, source.as_deref(), topic, position).await?,
            Self::Milliseconds(_) | Self::Earliest | Self::Latest => 0,
        };
        let mut offsets = Offsets::new();
        for (number, partition) in topics::partitions(topic) {
            // Taken first, so that a record that arrives meanwhile is not passed over.
            let end = is_current.map_err(ReadError::from).and(partition.end_offset().await);
            let found = match self {
                Self::Position(_) => partition.offset_for_sequence(Sequence(sequence)).await?.map(|found| found.offset),
                Self::Milliseconds(time) => {
                    partition.offset_for_timestamp(time.saturating_mul(1000)).await?.map(|found| found.offset)
                }
                Self::Earliest => Some(partition.stored().start_offset()),
                Self::Latest => None,
            };
            offsets.insert(number, found.map_or(end, Ok)?);
        }
        Ok(offsets)
    }
}

async fn sequence(
    node: &Node,
    source: Option<&SourceEntry>,
    topic: &ReadableTopic,
    position: &str,
) -> Result<u64, ApiError> {
    let produced = || bad_request(format!("{} is not captured from a database, so it has no positions", topic.name()));
    let source = source.ok_or_else(produced)?;
    let kind = source.config().map(|config| config.options.kind());
    if let Some(syntax) =
        kind.or_else(|| connectors::of_state(&node.sources.stored_state(&source.name))).and_then(|it| it.events)
        && let Some(sequence) =
            event_positions::sequence_of(topic.stored(), syntax, position).await.map_err(ReadError::from)?
    {
        return Ok(sequence);
    }
    source.handle().positions(|index| index.sequence_of(position)).map_err(|error| {
        let text = format!("`{position}` cannot be found: {error}");
        if matches!(error, LookupError::Malformed(_)) { bad_request(text) } else { not_found(text) }
    })
}

#[derive(Serialize, ToSchema)]
pub(super) struct FoundOffsets {
    /// By partition.
    #[schema(value_type = BTreeMap<String, i64>)]
    offsets: Offsets,
}

/// Each partition's first offset at or after one of `position`, `time` and `at`.
///
/// Needs `read` on the topic.
#[utoipa::path(get, path = "/v1/topics/{topic}/offsets", params(Start), responses((status = 200, body = FoundOffsets)))]
pub(super) async fn find_offsets(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    start: Result<Query<Start>, QueryRejection>,
) -> Result<Json<FoundOffsets>, ApiError> {
    let topic = topics::find(&node, &caller, Operation::Read, &name)?;
    let Query(start) = start?;
    Ok(Json(FoundOffsets { offsets: start.target()?.offsets(&node, &caller, &topic).await? }))
}
