//! Deletes for rows that left a table unseen, made from their last stored records.

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take;
use change::{ChangeBuilder, Op, Origin, Rows, layout};

use crate::error::Result;
use crate::format::spec::{RenderSpec, Shape};
use crate::format::{Deletes, Renderer};

/// What the topic of a routed batch would have got, had each of its rows been deleted. They are already redacted, and
/// keep the schema that they had, so the keys come out as consumers know them.
pub fn deletes_of(batch: &RecordBatch, origin: &Origin, tombstones: bool) -> Result<RecordBatch> {
    let (delete, tombstone) = match RenderSpec::read(batch.schema_ref())?.shape {
        Shape::Envelope => (true, tombstones),
        Shape::Flat(flat) => (flat.deletes != Deletes::Drop, tombstones && flat.keep_tombstones),
        Shape::Outbox(_) => (false, false),
        Shape::Plain => (true, false),
    };
    let renderer = Renderer::compile(batch.schema_ref())?;
    let ops: Vec<_> = [delete.then_some(Op::Delete), tombstone.then_some(Op::Tombstone)]
        .into_iter()
        .flatten()
        .filter(|op| !renderer.drops(*op))
        .collect();
    let each = UInt32Array::from_iter_values((0..).take(batch.num_rows()).flat_map(|row| ops.iter().map(move |_| row)));
    let Rows { values, special } = layout::rows(batch, layout::AFTER)?;
    let rows = Rows { values: take(&values, &each, None)?.as_struct().clone(), special: take(&special, &each, None)? };
    Ok(ChangeBuilder::removals(batch.schema_ref(), rows, origin, &ops)?)
}
