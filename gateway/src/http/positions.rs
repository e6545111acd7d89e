//! The position of a record.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use axum::Json;
use axum::extract::{Path, State};
use change::layout;
use ids::Offset;
use serde::Serialize;
use tiered_storage::{Block, Read};
use utoipa::ToSchema;
use wire::Operation;

use super::error::not_found;
use super::{ApiError, Caller, Node, topics};

#[derive(Serialize, ToSchema)]
pub(super) struct RecordPosition {
    position: String,
    topic: String,
    partition: u32,
    offset: i64,
    timestamp_ms: i64,
}

/// The position of a record.
///
/// Needs `read` on the topic.
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/partitions/{partition}/offsets/{offset}",
    params(("partition" = u32, Path), ("offset" = i64, Path)),
    responses((status = 200, body = RecordPosition)),
)]
pub(super) async fn find_position(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path((name, number, offset)): Path<(String, u32, i64)>,
) -> Result<Json<RecordPosition>, ApiError> {
    let partition = topics::partition(&topics::find(&node, &caller, Operation::Read, &name)?, number)?;
    let found = match partition.read(Offset(offset)).await? {
        Read::Block(block) => describe(&block, Offset(offset)),
        Read::Unavailable(why) => return Err(why.into()),
        Read::AtEnd => partition.stored().end_offset().map(|_| None)?,
        Read::Gap { .. } | Read::OutOfRange => None,
    };
    let (position, timestamp_ms) =
        found.ok_or_else(|| not_found(format!("{name} has no record at offset {offset} of partition {number}")))?;
    Ok(Json(RecordPosition { position, topic: name, partition: number, offset, timestamp_ms }))
}

fn describe(block: &Block, offset: Offset) -> Option<(String, i64)> {
    let row = Some(block.row_at(offset)).filter(|row| *row < block.batch.num_rows() && block.offset(*row) == offset)?;
    let position = block.batch.column_by_name(layout::POSITION)?.as_string_opt::<i32>()?.value(row);
    let timestamp =
        block.batch.column_by_name(layout::TIMESTAMP)?.as_primitive_opt::<TimestampMicrosecondType>()?.value(row);
    Some((position.to_owned(), timestamp.div_euclid(1000)))
}
