//! The rows that a repair replaces.
//!
//! A snapshot that repairs a topic gives rows whose changes were missed. A view must take out those that have left its
//! filter meanwhile, and must not name any other. So such a read has the topic's old row as its `before`, where that
//! differs. No format renders it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, DecimalType};
use arrow_array::{
    Array, ArrayRef, PrimitiveArray, RecordBatch, StringArray, StructArray, downcast_integer, downcast_integer_array,
    new_null_array,
};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType, Fields};
use arrow_select::interleave::interleave;
use change::{Rows, UNAVAILABLE, key_hashes, layout, special};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::Result;

/// What the topic had for the key of a read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replaced {
    /// No row, or the same row.
    Nothing,
    /// Retention has taken it, if there was one.
    Unknown,
    /// The `after` of this row, in the batch of this number.
    Row(usize, usize),
}

/// For each new row of a batch, a hash that is the same if a column that is null is added, or a number's is widened.
pub fn row_digests(batch: &RecordBatch) -> Result<Vec<u64>> {
    let rows = layout::rows(batch, layout::AFTER)?;
    let special = rows.special.as_string::<i32>().iter();
    let mut digests: Vec<_> = special.map(|text| xxh3_64(text.unwrap_or_default().as_bytes())).collect();
    for (index, (field, values)) in rows.values.fields().iter().zip(rows.values.columns()).enumerate() {
        let kind = if field.data_type().is_integer() { &DataType::Int64 } else { field.data_type() };
        let seed = xxh3_64(format!("{} {kind}", field.name()).as_bytes());
        for (row, hash) in key_hashes(&rows, &[index]).into_iter().enumerate().filter(|(row, _)| values.is_valid(*row))
        {
            digests[row] = digests[row].wrapping_add(xxh3_64_with_seed(&hash.to_le_bytes(), seed));
        }
    }
    Ok(digests)
}

/// The reads, each with what it replaces among the `stored` records.
pub fn with_replaced(reads: &RecordBatch, replaced: &[Replaced], stored: &[RecordBatch]) -> Result<RecordBatch> {
    if replaced.iter().all(|each| *each == Replaced::Nothing) {
        return Ok(reads.clone());
    }
    let table = layout::table_of(reads.schema_ref())?;
    let new = layout::rows(reads, layout::AFTER)?;
    let fields = new.values.fields();
    let mut sources = stored.iter().map(|batch| reshaped(batch, fields)).collect::<Result<Vec<_>>>()?;
    sources.extend([layout::rows(reads, layout::BEFORE)?, new.keys_alone(&table.key)?]);
    let source = |(row, replaced): (usize, &Replaced)| match *replaced {
        Replaced::Row(batch, row) => (batch, row),
        Replaced::Nothing => (stored.len(), row),
        Replaced::Unknown => (stored.len() + 1, row),
    };
    let picks: Vec<_> = replaced.iter().enumerate().map(source).collect();
    let gather = |part: &dyn Fn(&Rows) -> &dyn Array| interleave(&Vec::from_iter(sources.iter().map(part)), &picks);
    let columns = (0..fields.len()).map(|index| gather(&|rows| rows.values.column(index)));
    let present = NullBuffer::from_iter(replaced.iter().map(|each| *each != Replaced::Nothing));
    let before = StructArray::try_new(fields.clone(), columns.collect::<std::result::Result<_, _>>()?, Some(present))?;

    let (schema, mut columns, _) = reads.clone().into_parts();
    let special = StructArray::try_new(layout::special_fields(), vec![gather(&|it| &it.special)?, new.special], None)?;
    for (name, column) in [(layout::BEFORE, before), (layout::SPECIAL, special)] {
        let unfit = || ArrowError::SchemaError("the batch does not hold changes".to_owned());
        *columns.get_mut(schema.index_of(name)?).ok_or_else(unfit)? = Arc::new(column);
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// A batch's new rows in other columns. These go by name, as a view's filter does, and one that is lacking is null.
fn reshaped(batch: &RecordBatch, fields: &Fields) -> Result<Rows> {
    let old = layout::rows(batch, layout::AFTER)?;
    let mut lost = Vec::new();
    let mut kept = Vec::new();
    let mut columns = Vec::new();
    for field in fields {
        let values = old.values.column_by_name(field.name());
        let converted = values.and_then(|values| converted(values, field.data_type()));
        if values.is_some() {
            if converted.is_some() { &mut kept } else { &mut lost }.push(field.name().as_str());
        }
        columns.push(converted.unwrap_or_else(|| new_null_array(field.data_type(), old.len())));
    }
    let special = |all: Option<&str>| {
        let known = kept.iter().filter_map(|name| Some((*name, special::find(all?, name)?)));
        special::object(known.chain(lost.iter().map(|name| (*name, UNAVAILABLE))))
    };
    let special: StringArray = old.special.as_string::<i32>().iter().map(special).collect();
    Ok(Rows { values: StructArray::try_new(fields.clone(), columns, None)?, special: Arc::new(special) })
}

/// The same values in a wider type. `None` if it cannot hold them as they are.
fn converted(values: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    match (values.data_type(), wanted) {
        (own, wanted) if own == wanted => return Some(values.clone()),
        (DataType::Decimal128(precision, scale), DataType::Decimal128(wider, same))
            if wider > precision && same == scale =>
        {
            let decimals = values.as_primitive::<Decimal128Type>().clone();
            return Some(Arc::new(decimals.with_data_type(Decimal128Type::TYPE_CONSTRUCTOR(*wider, *scale))));
        }
        _ => {}
    }
    let values = values.as_ref();
    let numbers: Vec<_> = downcast_integer_array!(
        values => values.iter().map(|number| number.map(i128::from)).collect(),
        _ => return None,
    );
    macro_rules! narrowed {
        ($type:ty) => {{
            let each = numbers.iter().map(|number| number.map(TryInto::try_into).transpose().ok());
            let all: Vec<Option<<$type as arrow_array::ArrowPrimitiveType>::Native>> = each.collect::<Option<_>>()?;
            Some(Arc::new(PrimitiveArray::<$type>::from_iter(all)) as ArrayRef)
        }};
    }
    downcast_integer!(wanted => (narrowed), _ => None)
}
