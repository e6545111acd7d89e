//! A change as text for people to read, whatever its topic's format.
//!
//! It shows no more than the topic's records hold: not a hidden column, not the old row of a flattened update, and
//! nothing of an outbox's table.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::Schema;
use change::document::DOCUMENT;
use change::{Column, ColumnType, Op, TableSchema, layout};

use super::batch::{Batch, Side, When};
use super::calendar::{self, Fraction};
use super::datum::{Datum, hex};
use super::options::{Converter, Deletes};
use super::spec::{RenderSpec, Shape};
use super::{cells, dialect, json, number};
use crate::error::Result;

/// What the records of one schema version show of their table.
pub struct VisibleSchema {
    table: TableSchema,
    spec: RenderSpec,
    /// Indexes into the table's columns.
    shown: Vec<usize>,
}

impl VisibleSchema {
    /// `schema` is that of a routed batch.
    pub fn of(schema: &Schema) -> Result<Self> {
        let mut table = layout::table_of(schema)?;
        let spec = RenderSpec::read(schema)?;
        let dialect = dialect::of(table.engine)?;
        // Format 1 has the labels of masked columns.
        for (index, _) in spec.columns.iter().filter(|(_, note)| note.is_masked()) {
            table.columns.get_mut(*index).into_iter().for_each(Column::conceal);
        }
        let is_outbox = matches!(spec.shape, Shape::Outbox(_));
        let is_shown = |(index, column): &(usize, &Column)| {
            let is_of_route = table.documents.is_some() && *index > DOCUMENT;
            !is_outbox && !is_of_route && spec.is_shown(*index) && !dialect.omits(column, &spec.format)
        };
        let shown = table.columns.iter().enumerate().filter(is_shown).map(|(index, _)| index).collect();
        Ok(Self { table, spec, shown })
    }

    /// As `namespace.table`. Only the envelope names one.
    pub fn table(&self) -> Option<String> {
        (self.spec.shape == Shape::Envelope && !self.table.name.table.is_empty()).then(|| self.table.name.to_string())
    }

    pub fn is_outbox(&self) -> bool {
        matches!(self.spec.shape, Shape::Outbox(_))
    }

    /// Whether an old row holds only what identifies it.
    pub fn has_partial_before(&self) -> bool {
        self.table.partial_before
    }

    pub fn format(&self) -> Converter {
        if self.spec.shape == Shape::Plain { Converter::Bytes } else { self.spec.format.value }
    }

    /// Each column, and whether it is part of the key.
    pub fn columns(&self) -> impl Iterator<Item = (&Column, bool)> {
        self.shown.iter().filter_map(|index| Some((self.table.columns.get(*index)?, self.table.key.contains(index))))
    }

    pub fn bind<'a>(&'a self, batch: &'a RecordBatch) -> Result<VisibleChanges<'a>> {
        Ok(VisibleChanges { schema: self, columns: batch, batch: Batch::bind(batch)? })
    }
}

/// The changes of one batch. A row image has one cell for each of [`VisibleSchema::columns`], which is `None` for `NULL`.
pub struct VisibleChanges<'a> {
    schema: &'a VisibleSchema,
    columns: &'a RecordBatch,
    batch: Batch<'a>,
}

impl VisibleChanges<'_> {
    pub fn op(&self, row: usize) -> Option<Op> {
        Op::parse(self.columns.column_by_name(layout::OP)?.as_string_opt::<i32>()?.value(row))
    }

    pub fn position(&self, row: usize) -> Option<&str> {
        Some(self.batch.position(row))
    }

    pub fn before(&self, row: usize) -> Option<Vec<Option<String>>> {
        let is_served = match &self.schema.spec.shape {
            Shape::Flat(flat) => flat.deletes == Deletes::Rewrite && self.batch.holds(When::Deleted, row),
            Shape::Envelope | Shape::Outbox(_) | Shape::Plain => true,
        };
        let is_served =
            is_served && self.schema.table.documents.as_ref().is_none_or(|documents| documents.shows_before);
        // An edit may have taken the old row out.
        (is_served && self.schema.spec.edits.is_empty() && self.batch.holds(When::HasBefore, row))
            .then(|| self.image(Side::Before, row))
    }

    pub fn after(&self, row: usize) -> Option<Vec<Option<String>>> {
        self.batch.holds(When::HasAfter, row).then(|| self.image(Side::After, row))
    }

    fn image(&self, side: Side, row: usize) -> Vec<Option<String>> {
        let cell = |index: &usize| {
            let kind = &self.schema.table.columns.get(*index)?.kind;
            let datum = self.batch.cell(side, *index, row);
            if datum.is_null() {
                return self.batch.special(side, *index, row).map(str::to_owned);
            }
            let mut text = Vec::new();
            spell(kind, datum, &mut text);
            Some(String::from_utf8_lossy(&text).into_owned())
        };
        self.schema.shown.iter().map(cell).collect()
    }
}

/// Spells a value much as SQL would, so that it can be pasted into a filter.
fn spell(kind: &ColumnType, datum: Datum<'_>, out: &mut Vec<u8>) {
    match (kind, datum) {
        (ColumnType::Date, Datum::Integer(days)) => calendar::date(days, out),
        (ColumnType::Time { digits } | ColumnType::TimeOfDay { digits }, Datum::Integer(micros)) => {
            calendar::time(micros, Fraction::Digits(*digits), out);
            out.pop();
        }
        (ColumnType::DateTime { digits }, Datum::Integer(micros)) => {
            calendar::timestamp(micros, Fraction::Digits(*digits), out);
            out.pop();
        }
        (ColumnType::Timestamp { digits }, Datum::Integer(micros)) => {
            calendar::timestamp(micros, Fraction::Digits(*digits), out);
        }
        (ColumnType::List { element, .. }, Datum::List(list)) => {
            json::array(cells::items(list), out, |item, out| match item {
                Datum::Text(text) => json::string(text, out),
                item => spell(element, item, out),
            })
        }
        (_, Datum::Text(text)) => out.extend_from_slice(text.as_bytes()),
        (_, Datum::Bytes(bytes)) => {
            out.extend_from_slice(b"0x");
            hex(bytes, out);
        }
        (_, Datum::Decimal { unscaled, scale, .. }) => number::decimal(unscaled, scale, out),
        (_, Datum::Float32(value)) => number::float(value, out),
        (_, Datum::Float64(value)) => number::float(value, out),
        (_, other) => json::write(other, out),
    }
}
