//! Turns updates into the creates and deletes that they are in a view. The image that a record loses is wiped, so that
//! no value of a row outside the filter stays in the batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray, StructArray, UInt32Array};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType};
use arrow_select::interleave::interleave;
use arrow_select::nullif::nullif;
use arrow_select::take::take_record_batch;
use change::{Op, Rows, layout, special};

use super::outcome::FilterOutcome;

type Result<T> = std::result::Result<T, ArrowError>;

pub(super) struct Rewriter {
    pub key: Vec<usize>,
    /// What a retraction is: a delete, or a tombstone where a schema demands more of a row than its key.
    pub retraction: Op,
}

impl Rewriter {
    /// The rows at the given indexes, each with its outcome.
    pub fn apply(&self, batch: &RecordBatch, rows: &[u32], outcomes: &[FilterOutcome]) -> Result<RecordBatch> {
        let batch = match rows {
            [first, .., last] | [first @ last] if (last - first) as usize + 1 == rows.len() => {
                batch.slice(*first as usize, rows.len())
            }
            _ => take_record_batch(batch, &UInt32Array::from_iter_values(rows.iter().copied()))?,
        };
        if outcomes.iter().all(|outcome| *outcome == FilterOutcome::Kept) {
            return Ok(batch);
        }
        let those = |wanted: &[FilterOutcome]| {
            outcomes.iter().map(|outcome| Some(wanted.contains(outcome))).collect::<BooleanArray>()
        };
        let mut before = layout::rows(&batch, layout::BEFORE)?;
        let after = layout::rows(&batch, layout::AFTER)?;
        let mut key_changed = layout::column(&batch, layout::KEY_CHANGED)?.clone();
        let retracted = those(&[FilterOutcome::Retracted, FilterOutcome::Withdrawn, FilterOutcome::Replaces]);
        if retracted.true_count() > 0 {
            before = self.keys_alone(&batch, &before, &after, &retracted)?;
            let stays = key_changed.as_boolean_opt().map(|changed| changed.values() & &!retracted.values());
            key_changed = stays.map_or(key_changed, |stays| Arc::new(BooleanArray::new(stays, None)));
        }
        let before = wiped(&before, &those(&[FilterOutcome::Enters]))?;
        let after =
            wiped(&after, &those(&[FilterOutcome::Leaves, FilterOutcome::Withdrawn, FilterOutcome::Retracted]))?;
        let ops = layout::ops(&batch)?.zip(outcomes).map(|(op, outcome)| self.op(op, *outcome).letter());
        let ops: ArrayRef = Arc::new(StringArray::from_iter_values(ops));
        let column = |(field, column): (&arrow_schema::FieldRef, &ArrayRef)| -> Result<ArrayRef> {
            Ok(match (field.name().as_str(), field.data_type()) {
                (layout::OP, _) => ops.clone(),
                (layout::KEY_CHANGED, _) => key_changed.clone(),
                (layout::BEFORE, _) => Arc::new(before.values.clone()),
                (layout::AFTER, _) => Arc::new(after.values.clone()),
                (layout::SPECIAL, DataType::Struct(fields)) => Arc::new(StructArray::try_new(
                    fields.clone(),
                    vec![before.special.clone(), after.special.clone()],
                    None,
                )?),
                _ => column.clone(),
            })
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(column).collect::<Result<_>>()?;
        RecordBatch::try_new(batch.schema(), columns)
    }

    pub fn op(&self, op: Op, outcome: FilterOutcome) -> Op {
        match outcome {
            FilterOutcome::Hidden | FilterOutcome::Kept | FilterOutcome::Replaces => op,
            FilterOutcome::Enters if op == Op::Read => op,
            FilterOutcome::Retracted if op == Op::Tombstone => op,
            FilterOutcome::Enters => Op::Create,
            FilterOutcome::Leaves => Op::Delete,
            FilterOutcome::Withdrawn | FilterOutcome::Retracted => self.retraction,
        }
    }

    /// `before`, with only the record's key in the retracted rows.
    fn keys_alone(&self, batch: &RecordBatch, before: &Rows, after: &Rows, retracted: &BooleanArray) -> Result<Rows> {
        let source = |(row, op)| (usize::from(retracted.value(row) && !matches!(op, Op::Delete | Op::Tombstone)), row);
        let sources: Vec<_> = layout::ops(batch)?.enumerate().map(source).collect();
        let pairs = before.values.columns().iter().zip(after.values.columns()).enumerate();
        let columns = pairs.map(|(index, (old, new))| match self.key.contains(&index) {
            true => interleave(&[old, new], &sources),
            false => nullif(old, retracted),
        });
        let present = before.values.nulls().map(|nulls| NullBuffer::new(nulls.inner() | retracted.values()));
        let values = StructArray::try_new(before.values.fields().clone(), columns.collect::<Result<_>>()?, present)?;
        let special = interleave(&[&before.special, &after.special], &sources)?;
        let names: Vec<_> =
            self.key.iter().filter_map(|index| Some(values.fields().get(*index)?.name().as_str())).collect();
        let of_key = |(row, all): (usize, Option<&str>)| match retracted.value(row) {
            true => Some(special::with_only_key(all.and_then(|all| special::only(all, &names)).as_deref())),
            false => all.map(str::to_owned),
        };
        let special: StringArray = special.as_string::<i32>().iter().enumerate().map(of_key).collect();
        Ok(Rows { values, special: Arc::new(special) })
    }
}

fn wiped(rows: &Rows, these: &BooleanArray) -> Result<Rows> {
    if these.true_count() == 0 {
        return Ok(rows.clone());
    }
    let columns = rows.values.columns().iter().map(|column| nullif(column, these)).collect::<Result<_>>()?;
    let present = NullBuffer::union(rows.values.nulls(), Some(&NullBuffer::new(!these.values())));
    let values = StructArray::try_new(rows.values.fields().clone(), columns, present)?;
    Ok(Rows { values, special: nullif(&rows.special, these)? })
}
