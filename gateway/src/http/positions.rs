//! Look-ups between offsets and positions.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use cdc::change::layout;
use cdc::source::LookupError;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiered_storage::{Block, Read};
use wire::{Operation, Resource};

use super::{Caller, Node, Refusal};
use crate::pipeline::SourceView;
use crate::views::{Fault, Readable};

/// A topic, and its source, which turns positions into sequences.
fn find(node: &Node, name: &str) -> Result<(Readable, Arc<SourceView>), Refusal> {
    node.require_ready()?;
    let found = node.topics.readable(name).and_then(|topic| {
        let (_, source) = node.sources.find_topic(topic.stored().name())?;
        Some((topic, source))
    });
    found.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("there is no topic `{name}`")))
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Storage(error) => error.into(),
            Fault::Unfit(why) => Self(StatusCode::CONFLICT, why),
            Fault::NoEnd(_) | Fault::Unavailable => Self(StatusCode::SERVICE_UNAVAILABLE, fault.to_string()),
        }
    }
}

impl From<tiered_storage::Error> for Refusal {
    fn from(error: tiered_storage::Error) -> Self {
        let status =
            if error.is_retriable() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
        Self(status, error.to_string())
    }
}

impl From<tiered_storage::Unavailable> for Refusal {
    fn from(why: tiered_storage::Unavailable) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{why}; try again"))
    }
}

pub(super) async fn position_of(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path((name, number, offset)): Path<(String, u32, i64)>,
) -> Result<Json<Value>, Refusal> {
    caller.authorize(Operation::Read, Resource::Topic(&name))?;
    let absent = |what: String| Refusal(StatusCode::NOT_FOUND, format!("{name} has no {what}"));
    let partition = find(&node, &name)?.0.partition(number).ok_or_else(|| absent(format!("partition {number}")))?;
    let found = match partition.read(offset).await? {
        Read::Block(block) => describe(&block, offset),
        Read::Unavailable(why) => return Err(why.into()),
        Read::AtEnd => partition.stored().end_offset().map(|_| None)?,
        Read::Gap { .. } | Read::OutOfRange => None,
    };
    let (position, timestamp_ms) =
        found.ok_or_else(|| absent(format!("record at offset {offset} of partition {number}")))?;
    Ok(Json(
        json!({ "position": position, "topic": name, "partition": number, "offset": offset, "timestamp_ms": timestamp_ms }),
    ))
}

fn describe(block: &Block, offset: i64) -> Option<(String, i64)> {
    let row = Some(block.row_at(offset)).filter(|row| *row < block.batch.num_rows() && block.offset(*row) == offset)?;
    let position = block.batch.column_by_name(layout::POSITION)?.as_string_opt::<i32>()?.value(row);
    let timestamp =
        block.batch.column_by_name(layout::TIMESTAMP)?.as_primitive_opt::<TimestampMicrosecondType>()?.value(row);
    Some((position.to_owned(), timestamp.div_euclid(1000)))
}

#[derive(Deserialize)]
pub(super) struct Wanted {
    position: String,
}

/// A partition with no record at or after the position gives its end, where the next one will be.
pub(super) async fn offsets_of(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    Query(Wanted { position }): Query<Wanted>,
) -> Result<Json<Value>, Refusal> {
    caller.authorize(Operation::Read, Resource::Topic(&name))?;
    let (topic, source) = find(&node, &name)?;
    // Taken first, so that a record that arrives meanwhile is not passed over.
    let partitions = (0..topic.partition_count()).filter_map(|number| Some((number, topic.partition(number)?)));
    let mut ends = Vec::new();
    for (number, partition) in partitions {
        ends.push((number, partition.end_offset().await, partition));
    }
    let sequence = source.handle().sequence_of(&position).map_err(|error| {
        let status = if error == LookupError::Malformed { StatusCode::BAD_REQUEST } else { StatusCode::NOT_FOUND };
        Refusal(status, format!("`{position}` cannot be found: {error}"))
    })?;
    let mut offsets = Map::new();
    for (number, end, partition) in ends {
        let found = partition.offset_for_sequence(sequence).await?;
        offsets.insert(number.to_string(), found.map_or(end, |found| Ok(found.offset))?.into());
    }
    Ok(Json(json!({ "offsets": offsets })))
}
