//! What routes need of documents: columns for the fields that they name, and old records without what is hidden now.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, StructArray, new_null_array};
use change::document::{DOCUMENT, KEY};
use change::{Column, TableSchema, UNAVAILABLE, layout, special};

use super::column_transform::ColumnTransform;
use super::columns::field_column;
use super::document_transform::{DocumentTransform, FieldForm};
use super::options::{Outbox, Placement};
use super::redact::Redaction;
use crate::error::Result;
use crate::format::FormatOptions;
use crate::format::spec::ColumnNote;

/// Each with its path.
pub(super) type FieldColumns = Vec<(String, FieldForm)>;

pub(super) fn outbox_fields(options: &Outbox, format: &FormatOptions) -> FieldColumns {
    // A registered schema is one for all records.
    let typed = if format.uses_registry() { FieldForm::Text } else { FieldForm::Typed };
    let payload = if options.expand_json { FieldForm::Typed } else { FieldForm::Payload };
    let usual = [
        (options.topic_column(), FieldForm::Text),
        (options.payload_column(), payload),
        (options.key_column(), typed),
        (options.id_column(true), typed),
    ];
    let times = options.timestamp_column.as_deref().map(|name| (name, FieldForm::Instant));
    let versions = options.version_column.as_deref().map(|name| (name, FieldForm::Integer));
    let extra = options.extra.iter().map(|extra| {
        (extra.column.as_str(), if extra.place == Placement::Partition { FieldForm::Integer } else { typed })
    });
    usual.into_iter().chain(times).chain(versions).chain(extra).map(|(path, form)| (path.to_owned(), form)).collect()
}

/// The table with these columns after its own. Routes find only those.
pub(super) fn with_fields(table: &TableSchema, fields: &[(String, FieldForm)]) -> Result<Option<Redaction>> {
    if fields.is_empty() {
        return Ok(None);
    }
    let mut redaction = Redaction::empty(table)?;
    for (place, column) in table.columns.iter().enumerate() {
        redaction.push(place, column.clone(), ColumnTransform::Keep, ColumnNote::default());
    }
    for (path, form) in fields {
        let name = field_column(path);
        if redaction.table.columns.iter().all(|column| column.name != name) {
            let transform = ColumnTransform::Document(DocumentTransform::Field(path.clone(), *form));
            redaction.push(DOCUMENT, Column::new(name, form.column_type(), "FIELD"), transform, ColumnNote::default());
        }
    }
    redaction.finish(table)?;
    Ok(Some(redaction))
}

/// Records that were stored under other rules, with only their keys. Those rules cannot be undone to apply the new ones.
pub(super) fn without_documents(stored: &RecordBatch, table: &TableSchema) -> Result<RecordBatch> {
    let unknown =
        special::object(table.columns.iter().skip(DOCUMENT).map(|column| (column.name.as_str(), UNAVAILABLE)));
    let (schema, mut columns, _) = stored.clone().into_parts();
    let mut specials = Vec::<ArrayRef>::new();
    for side in [layout::BEFORE, layout::AFTER] {
        let rows = layout::rows(stored, side)?.values;
        let marks = (0..rows.len()).map(|row| unknown.as_deref().filter(|_| rows.is_valid(row)));
        specials.push(Arc::new(marks.collect::<StringArray>()));
        let (fields, mut values, nulls) = rows.into_parts();
        values.iter_mut().skip(KEY + 1).for_each(|column| *column = new_null_array(column.data_type(), column.len()));
        columns[schema.index_of(side)?] = Arc::new(StructArray::try_new(fields, values, nulls)?);
    }
    columns[schema.index_of(layout::SPECIAL)?] =
        Arc::new(StructArray::try_new(layout::special_fields(), specials, None)?);
    Ok(RecordBatch::try_new(schema, columns)?)
}
