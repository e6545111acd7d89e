//! What edits mean for the rows that are stored: some are dropped, some cannot be converted, and some values are never served.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StructArray, make_array, new_null_array};
use arrow_select::filter::filter_record_batch;
use change::document::DOCUMENT;
use change::{Content, TableName, TableSchema, layout};

use crate::error::{Error, Result};
use crate::format::Renderer;
use crate::format::edit_options::{Edit, EditStep, FieldEdit};
use crate::format::spec::RenderSpec;

pub struct Edited {
    renderer: Renderer,
    table: TableName,
    blank: Vec<usize>,
}

impl Edited {
    /// `None` without edits. It notes in `spec` which columns are blank.
    pub fn new(table: &TableSchema, spec: &mut RenderSpec) -> Result<Option<Self>> {
        if spec.edits.is_empty() {
            return Ok(None);
        }
        let renderer = Renderer::new(table, spec)?;
        let is_blank = |column: &usize| {
            table.content == Content::Rows && !renderer.used_columns.contains(column) && !table.key.contains(column)
        };
        let blank: Vec<_> = (0..table.columns.len()).filter(is_blank).collect();
        blank.iter().for_each(|column| spec.columns.entry(*column).or_default().is_blank = true);
        let drops_fields = |step: &EditStep| {
            matches!(step.edit, Edit::Value(FieldEdit::Include(_) | FieldEdit::Exclude(_) | FieldEdit::Extract(_)))
        };
        if table.documents.is_some() && spec.edits.iter().any(drops_fields) {
            // It is stored whole, so no filter may read it.
            spec.columns.entry(DOCUMENT).or_default().hidden = true;
        }
        Ok(Some(Self { renderer, table: table.name.clone(), blank }))
    }

    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let rows = self.renderer.bind(&batch)?;
        if (0..batch.num_rows()).any(|row| rows.fails(row)) {
            return Err(Error::Options(format!(
                "a value of {} cannot be converted as a route's `cast` or `timestamp` says: change the route, or skip \
                 the transaction",
                self.table
            )));
        }
        let kept: BooleanArray = (0..batch.num_rows()).map(|row| Some(!rows.is_dropped(row))).collect();
        let (schema, mut columns, _) = filter_record_batch(&batch, &kept)?.into_parts();
        for side in [layout::BEFORE, layout::AFTER].into_iter().filter(|_| !self.blank.is_empty()) {
            let side = &mut columns[schema.index_of(side)?];
            let Some((fields, mut values, nulls)) = side.as_struct_opt().cloned().map(StructArray::into_parts) else {
                continue;
            };
            for column in &self.blank {
                values[*column] = blanked(&values[*column])?;
            }
            *side = Arc::new(StructArray::try_new(fields, values, nulls)?);
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// Zeros and empty texts, with the same nulls.
fn blanked(values: &ArrayRef) -> Result<ArrayRef> {
    let zeros = new_null_array(values.data_type(), values.len()).into_data();
    Ok(make_array(zeros.into_builder().nulls(values.nulls().cloned()).build()?))
}
