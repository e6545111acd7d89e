//! The position of a record.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use axum::Json;
use axum::extract::{Path, State};
use change::layout;
use serde_json::{Value, json};
use tiered_storage::{Block, Read};
use wire::Operation;

use super::{ApiError, Caller, Node, not_found, topics};

pub(super) async fn show(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path((name, number, offset)): Path<(String, u32, i64)>,
) -> Result<Json<Value>, ApiError> {
    let partition = topics::partition(&topics::find(&node, &caller, Operation::Read, &name)?, number)?;
    let found = match partition.read(offset).await? {
        Read::Block(block) => describe(&block, offset),
        Read::Unavailable(why) => return Err(why.into()),
        Read::AtEnd => partition.stored().end_offset().map(|_| None)?,
        Read::Gap { .. } | Read::OutOfRange => None,
    };
    let (position, timestamp_ms) =
        found.ok_or_else(|| not_found(format!("{name} has no record at offset {offset} of partition {number}")))?;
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
