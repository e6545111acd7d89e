//! Rows as uncompressed Arrow IPC. A schema is often larger than the rows, so each end remembers some.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::SchemaRef;
use ids::Offset;

use super::message::EncodedRows;
use crate::block::{Block, Offsets};
use crate::cold::Cold;
use crate::index::PartitionId;
use crate::layout::segment::{self, SchemaId};
use crate::{Error, Result};

/// Partitions share this many lanes, each an IPC stream that starts again when its schema changes.
const LANES: u32 = 1024;

#[derive(Default)]
pub(super) struct RowEncoder {
    lanes: HashMap<u32, (SchemaRef, StreamWriter<Vec<u8>>)>,
}

impl RowEncoder {
    pub fn encode(&mut self, partition: PartitionId, block: &Block) -> Result<EncodedRows> {
        let (lane, schema) = (partition.0 % LANES, block.batch.schema());
        let known = self.lanes.remove(&lane).filter(|(known, _)| Arc::ptr_eq(known, &schema) || *known == schema);
        let is_new = known.is_none();
        let mut writer = known.map_or_else(|| segment::stream(Vec::new(), &schema), |(_, writer)| Ok(writer))?;
        let schema_message = is_new.then(|| std::mem::take(writer.get_mut()).into());
        writer.write(&block.batch).map_err(Error::codec)?;
        let batch = std::mem::take(writer.get_mut()).into();
        self.lanes.insert(lane, (schema, writer));
        let (first, leader_epoch) = (block.first_offset(), block.leader_epoch);
        Ok(EncodedRows { partition, first, leader_epoch, schema: schema_message, batch })
    }
}

#[derive(Default)]
pub(super) struct RowDecoder {
    lanes: HashMap<u32, (SchemaId, StreamDecoder)>,
}

impl RowDecoder {
    /// The block's offsets start at zero.
    pub fn decode(&mut self, rows: EncodedRows, cold: &Cold) -> Result<Block> {
        let leader_epoch = rows.leader_epoch;
        // Arrow's reader panics on some messages that contradict themselves.
        let decoded = catch_unwind(AssertUnwindSafe(|| self.batch(rows)));
        let (id, batch) = decoded.unwrap_or_else(|_| Err(Error::stream("rows are malformed")))?;
        let (schema, columns, _) = batch.into_parts();
        let batch = RecordBatch::try_new(cold.intern(id, schema), columns).map_err(Error::stream)?;
        Ok(Block { batch, offsets: Offsets::Dense(Offset::ZERO), leader_epoch })
    }

    fn batch(&mut self, rows: EncodedRows) -> Result<(SchemaId, RecordBatch)> {
        let lane = rows.partition.0 % LANES;
        if let Some(schema) = rows.schema {
            let (id, mut decoder) = (SchemaId::of(&schema), StreamDecoder::new());
            decoder.decode(&mut Buffer::from(schema)).map_err(Error::stream)?;
            self.lanes.insert(lane, (id, decoder));
        }
        let (id, decoder) = self.lanes.get_mut(&lane).ok_or_else(|| Error::stream("rows came without a schema"))?;
        let batch = decoder.decode(&mut Buffer::from(rows.batch)).map_err(Error::stream)?;
        Ok((*id, batch.filter(|batch| batch.num_rows() > 0).ok_or_else(|| Error::stream("a message has no rows"))?))
    }
}
