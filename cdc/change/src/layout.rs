//! The names and types of a batch's columns, and the table definition in its metadata.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema, SchemaRef, TimeUnit};

use crate::op::Op;
use crate::row::Rows;
use crate::table::TableSchema;

pub const TIMESTAMP: &str = "timestamp";
pub const OP: &str = "op";
pub const POSITION: &str = "position";
pub const SEQUENCE: &str = "sequence";
pub const BEFORE: &str = "before";
pub const AFTER: &str = "after";
pub const SPECIAL: &str = "special";
pub const KEY_CHANGED: &str = "key_changed";
pub const TRANSACTION_ORDER: &str = "transaction_order";
pub const TABLE_ORDER: &str = "table_order";
pub const CAPTURED_AT: &str = "captured_at";
pub const SOURCE: &str = "source";

/// The metadata key of the [`TableSchema`], as JSON.
const TABLE_KEY: &str = "logweir.table";

pub(crate) static SPECIAL_FIELDS: LazyLock<Fields> =
    LazyLock::new(|| [BEFORE, AFTER].into_iter().map(|name| Field::new(name, DataType::Utf8, true)).collect());

pub fn special_fields() -> Fields {
    SPECIAL_FIELDS.clone()
}

pub(crate) fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::from("UTC")))
}

/// The Arrow schema of the table's batches.
pub fn batch_schema(table: &TableSchema) -> Result<SchemaRef, ArrowError> {
    let row = DataType::Struct(table.row_fields());
    let fields = vec![
        Field::new(TIMESTAMP, instant_type(), false),
        Field::new(OP, DataType::Utf8, false),
        Field::new(POSITION, DataType::Utf8, false),
        Field::new(SEQUENCE, DataType::UInt64, false),
        Field::new(BEFORE, row.clone(), true),
        Field::new(AFTER, row, true),
        Field::new(SPECIAL, DataType::Struct(SPECIAL_FIELDS.clone()), false),
        Field::new(KEY_CHANGED, DataType::Boolean, false),
        Field::new(TRANSACTION_ORDER, DataType::UInt64, true),
        Field::new(TABLE_ORDER, DataType::UInt64, true),
        Field::new(CAPTURED_AT, instant_type(), false),
        Field::new(SOURCE, DataType::Struct(table.engine.source_fields()), false),
    ];
    let definition = serde_json::to_string(table).map_err(|error| ArrowError::JsonError(error.to_string()))?;
    Ok(Arc::new(Schema::new_with_metadata(fields, HashMap::from([(TABLE_KEY.to_owned(), definition)]))))
}

/// The definition that [`batch_schema`] recorded.
pub fn table_of(schema: &Schema) -> Result<TableSchema, ArrowError> {
    let definition = schema.metadata().get(TABLE_KEY).ok_or_else(|| missing(TABLE_KEY))?;
    serde_json::from_str(definition).map_err(|error| ArrowError::JsonError(error.to_string()))
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef, ArrowError> {
    batch.column_by_name(name).ok_or_else(|| missing(name))
}

/// Each row's operation.
pub fn ops(batch: &RecordBatch) -> Result<impl Iterator<Item = Op>, ArrowError> {
    Ok(op_letters(batch)?.iter().map(|letter| Op::from_byte(*letter).unwrap_or(Op::Message)))
}

pub fn op_letters(batch: &RecordBatch) -> Result<&[u8], ArrowError> {
    let texts = column(batch, OP)?.as_string_opt::<i32>();
    let letters = texts.and_then(|texts| {
        let (first, last) = texts.value_offsets().first().zip(texts.value_offsets().last())?;
        texts.value_data().get(*first as usize..*last as usize).filter(|letters| letters.len() == texts.len())
    });
    letters.ok_or_else(|| missing(OP))
}

/// A batch's [`BEFORE`] or [`AFTER`], with its special values.
pub fn rows(batch: &RecordBatch, side: &str) -> Result<Rows, ArrowError> {
    let values = column(batch, side)?.as_struct_opt().ok_or_else(|| missing(side))?.clone();
    let special = column(batch, SPECIAL)?.as_struct_opt().and_then(|special| special.column_by_name(side));
    let special = special.filter(|special| special.data_type() == &DataType::Utf8).ok_or_else(|| missing(SPECIAL))?;
    Ok(Rows { values, special: special.clone() })
}

fn missing(name: &str) -> ArrowError {
    ArrowError::SchemaError(format!("the batch has no `{name}`, so it does not hold changes"))
}
