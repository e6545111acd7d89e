//! Row images under construction: the `before` or the `after` of a batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, StringArray, StructArray, new_null_array};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::{ArrowError, DataType, Fields};
use arrow_select::concat::concat;
use arrow_select::filter::filter;

use crate::column::ColumnBuilder;
use crate::special::{self, UNAVAILABLE};
use crate::table::TableSchema;

/// Finished row images.
#[derive(Clone, Debug)]
pub struct Rows {
    pub values: StructArray,
    /// For each row, null or a JSON object from a column's name to the text of a value that its type cannot hold.
    pub special: ArrayRef,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// As many rows, none of which is there.
    pub(crate) fn absent(&self) -> Self {
        let values = StructArray::new_null(self.values.fields().clone(), self.len());
        Self { values, special: new_null_array(&DataType::Utf8, self.len()) }
    }

    /// The same rows, with null in all but these columns, and marked as rows of which no more is known.
    pub fn keys_alone(&self, key: &[usize]) -> Result<Self, ArrowError> {
        let column = |(index, column): (usize, &ArrayRef)| match key.contains(&index) {
            true => column.clone(),
            false => new_null_array(column.data_type(), column.len()),
        };
        let fields = self.values.fields();
        let columns = self.values.columns().iter().enumerate().map(column).collect();
        let values = StructArray::try_new_with_length(fields.clone(), columns, None, self.len())?;
        let names: Vec<_> = key.iter().filter_map(|index| Some(fields.get(*index)?.name().as_str())).collect();
        let marked =
            |all: Option<&str>| special::with_only_key(all.and_then(|all| special::only(all, &names)).as_deref());
        let special = StringArray::from_iter_values(self.special.as_string::<i32>().iter().map(marked));
        Ok(Self { values, special: Arc::new(special) })
    }

    /// Whether the log left a value out of the row.
    pub fn is_partial(&self, row: usize) -> bool {
        let special = self.special.as_string_opt::<i32>().filter(|special| special.is_valid(row));
        special.is_some_and(|special| special.value(row).contains(&format!(":\"{UNAVAILABLE}\"")))
    }

    /// These rows, and then others of the same table.
    pub fn followed_by(&self, others: &Self) -> Result<Self, ArrowError> {
        let values = concat(&[&self.values, &others.values])?.as_struct().clone();
        Ok(Self { values, special: concat(&[&self.special, &others.special])? })
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, ArrowError> {
        Ok(Self { values: filter(&self.values, keep)?.as_struct().clone(), special: filter(&self.special, keep)? })
    }
}

/// A decoder appends one value to each column, then calls [`RowBuilder::end_row`].
pub struct RowBuilder {
    fields: Fields,
    columns: Vec<ColumnBuilder>,
    present: NullBufferBuilder,
    special: ColumnBuilder,
    /// The special values of the open row, as a JSON object that is not yet closed.
    open_special: Vec<u8>,
}

impl RowBuilder {
    pub fn new(table: &TableSchema) -> Self {
        Self::with_fields(table.row_fields())
    }

    pub fn with_fields(fields: Fields) -> Self {
        let columns = fields.iter().map(|field| ColumnBuilder::new(field.data_type().clone())).collect();
        let special = ColumnBuilder::new(DataType::Utf8);
        Self { fields, columns, present: NullBufferBuilder::new(0), special, open_special: Vec::new() }
    }

    #[inline]
    pub fn columns(&mut self) -> &mut [ColumnBuilder] {
        &mut self.columns
    }

    /// Makes room for about as many rows as were last taken.
    pub fn expect_as_much(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuilder::expect_as_much);
    }

    /// Appends a value that the column's type cannot hold, such as the date `2024-00-00`: a null, and its text aside.
    pub fn push_special(&mut self, column: usize, text: &str) {
        self.columns.get_mut(column).into_iter().for_each(ColumnBuilder::push_null);
        self.note_special(column, text);
    }

    /// Keeps text aside for a value that was appended. For a list, it names the items that are special.
    pub fn note_special(&mut self, column: usize, text: &str) {
        let Some(field) = self.fields.get(column) else { return };
        let separator = if self.open_special.is_empty() { b'{' } else { b',' };
        for (lead, string) in [(separator, field.name().as_str()), (b':', text)] {
            self.open_special.push(lead);
            // Writing a string to memory cannot fail.
            let _ = serde_json::to_writer(&mut self.open_special, string);
        }
    }

    #[inline]
    pub fn push_null(&mut self, column: usize) {
        self.columns.get_mut(column).into_iter().for_each(ColumnBuilder::push_null);
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.present.append_non_null();
        if self.open_special.is_empty() {
            self.special.push_null();
        } else {
            self.open_special.push(b'}');
            self.special.push_bytes(&self.open_special);
            self.open_special.clear();
        }
    }

    pub fn len(&self) -> usize {
        self.present.len()
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.columns.iter().map(ColumnBuilder::size_bytes).sum()
    }

    /// Appends "no row", as the `before` of an insert.
    #[inline]
    pub(crate) fn push_absent(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuilder::push_null);
        self.special.push_null();
        self.present.append_null();
    }

    /// Appends a copy of an earlier row, with null in the columns that are not kept.
    pub(crate) fn repeat(&mut self, row: usize, keep: impl Fn(usize) -> bool) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            if keep(index) { column.repeat(row) } else { column.push_null() }
        }
        self.special.repeat(row);
        self.present.append_non_null();
    }

    /// Whether a column has the same value in a row of these images and of the others.
    #[inline]
    pub(crate) fn same(&self, others: &Self, row: usize, column: usize) -> bool {
        let mut pair = self.columns.get(column).into_iter().zip(others.columns.get(column));
        pair.all(|(own, other)| own.same(row, other, row)) && self.special(row, column) == others.special(row, column)
    }

    #[inline]
    pub(crate) fn special(&self, row: usize, column: usize) -> Option<&str> {
        special::find(str::from_utf8(self.special.get(row)?).ok()?, self.fields.get(column)?.name())
    }

    pub(crate) fn column_count(&self) -> usize {
        self.columns.len()
    }

    pub(crate) fn first_value(&self, column: usize) -> Option<Vec<u8>> {
        self.columns.get(column)?.stored(0)
    }

    pub(crate) fn clear(&mut self) {
        self.columns.iter_mut().chain([&mut self.special]).for_each(ColumnBuilder::clear);
        self.present = NullBufferBuilder::new(0);
    }

    /// Takes the rows, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<Rows, ArrowError> {
        let count = self.len();
        let arrays = self.columns.iter_mut().map(ColumnBuilder::finish).collect::<Result<_, _>>()?;
        let values = StructArray::try_new_with_length(self.fields.clone(), arrays, self.present.finish(), count)?;
        Ok(Rows { values, special: self.special.finish()? })
    }
}
