//! Turns the pending rows into a commit's segments.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_select::concat::concat_batches;
use bytes::Bytes;

use super::tail::Rows;
use crate::block::BLOCK_BYTES;
use crate::index::NewSegment;
use crate::layout::Span;
use crate::layout::segment::{Encoder, SchemaId};
use crate::{Error, Result};

/// Batches are merged up to this much memory. Small ones are mostly overhead, which merging removes.
const MERGED_MAX_BYTES: u64 = 2 * BLOCK_BYTES;

#[derive(Default)]
pub(super) struct Segments {
    pub entries: Vec<NewSegment>,
    pub schemas: BTreeMap<SchemaId, Bytes>,
    pub bytes: Vec<Bytes>,
}

pub(super) fn segments(mut rows: Vec<Rows>) -> Result<Segments> {
    let mut segments = Segments::default();
    if rows.is_empty() {
        return Ok(segments);
    }
    // Stable, so offsets stay in order. Neighbouring partitions can then be read with one request.
    rows.sort_by_key(|rows| rows.partition.id);
    let (mut encoder, mut start) = (Encoder::new()?, 0);
    let mut rows = rows.into_iter().peekable();
    while let Some(mut merged) = rows.next() {
        let mut batches = vec![merged.batch.clone()];
        while let Some(next) = rows.next_if(|next| continues(&merged, next)) {
            merged.extent = merged.extent.then(next.extent);
            merged.memory_bytes += next.memory_bytes;
            batches.push(next.batch);
        }
        if batches.len() > 1 {
            merged.batch = concat_batches(merged.batch.schema_ref(), &batches).map_err(Error::codec)?;
        }
        let encoded = encoder.encode(&merged.batch)?;
        let span = Span::of(start, &encoded.rows);
        start += span.length;
        segments.entries.push(NewSegment {
            partition: merged.partition.id,
            leader_epoch: merged.leader_epoch,
            extent: merged.extent,
            schema: encoded.schema_id,
            span,
            decoded_bytes: encoded.decoded_bytes,
        });
        segments.schemas.insert(encoded.schema_id, encoded.schema);
        segments.bytes.push(encoded.rows);
    }
    Ok(segments)
}

fn continues(merged: &Rows, next: &Rows) -> bool {
    let (schema, next_schema) = (merged.batch.schema_ref(), next.batch.schema_ref());
    merged.partition.id == next.partition.id
        && merged.extent.end == next.extent.first
        && merged.leader_epoch == next.leader_epoch
        && merged.memory_bytes + next.memory_bytes <= MERGED_MAX_BYTES
        && (Arc::ptr_eq(schema, next_schema) || schema == next_schema)
}
