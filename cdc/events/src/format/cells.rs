//! A change as text for people to read, whatever its topic's format.
//!
//! It shows no more than the topic's records hold: not a hidden column, not the old row of a flattened update, and
//! nothing of an outbox's table.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::Schema;
use change::{Column, ColumnType, Op, TableSchema, layout};

use super::batch::Batch;
use super::calendar::{self, Fraction};
use super::datum::Datum;
use super::node::{Detail, Side, When};
use super::stamp::{Shape, Stamp};
use super::{Converter, Result, hex, is_omitted, json, number};
use crate::route::Deletes;

/// What the records of one schema version show of their table.
pub struct Outline {
    table: TableSchema,
    stamp: Stamp,
    /// Indexes into the table's columns.
    shown: Vec<usize>,
}

impl Outline {
    /// `schema` is that of a routed batch.
    pub fn of(schema: &Schema) -> Result<Self> {
        let (mut table, stamp) = (layout::table_of(schema)?, Stamp::read(schema)?);
        // Format 1 has the labels of masked columns.
        for (index, _) in stamp.columns.iter().filter(|(_, note)| note.is_masked()) {
            table.columns.get_mut(*index).into_iter().for_each(Column::conceal);
        }
        let is_outbox = matches!(stamp.shape, Shape::Outbox(_));
        let is_shown = |(index, column): &(usize, &Column)| {
            !is_outbox && !stamp.is_hidden(*index) && !is_omitted(column, stamp.format.unknown_types)
        };
        let shown = table.columns.iter().enumerate().filter(is_shown).map(|(index, _)| index).collect();
        Ok(Self { table, stamp, shown })
    }

    /// As `namespace.table`. Only the envelope names one.
    pub fn table(&self) -> Option<String> {
        (self.stamp.shape == Shape::Envelope && !self.table.name.table.is_empty()).then(|| self.table.name.to_string())
    }

    pub fn is_outbox(&self) -> bool {
        matches!(self.stamp.shape, Shape::Outbox(_))
    }

    /// Whether an old row holds only what identifies it.
    pub fn has_partial_before(&self) -> bool {
        self.table.partial_before
    }

    pub fn format(&self) -> Converter {
        self.stamp.format.value
    }

    /// Each column, and whether it is part of the key.
    pub fn columns(&self) -> impl Iterator<Item = (&Column, bool)> {
        self.shown.iter().filter_map(|index| Some((self.table.columns.get(*index)?, self.table.key.contains(index))))
    }

    pub fn bind<'a>(&'a self, batch: &'a RecordBatch) -> Result<Changes<'a>> {
        Ok(Changes { outline: self, columns: batch, batch: Batch::bind(batch)? })
    }
}

/// The changes of one batch. A row image has one cell for each of [`Outline::columns`], which is `None` for `NULL`.
pub struct Changes<'a> {
    outline: &'a Outline,
    columns: &'a RecordBatch,
    batch: Batch<'a>,
}

impl Changes<'_> {
    pub fn op(&self, row: usize) -> Option<Op> {
        Op::parse(self.columns.column_by_name(layout::OP)?.as_string_opt::<i32>()?.value(row))
    }

    pub fn position(&self, row: usize) -> Option<&str> {
        if let Datum::Text(position) = self.batch.detail(Detail::Position, row) { Some(position) } else { None }
    }

    pub fn before(&self, row: usize) -> Option<Vec<Option<String>>> {
        let is_served = match &self.outline.stamp.shape {
            Shape::Flat(flat) => flat.deletes == Deletes::Rewrite && self.batch.holds(When::Deleted, row),
            Shape::Envelope | Shape::Outbox(_) => true,
        };
        (is_served && self.batch.holds(When::HasBefore, row)).then(|| self.image(Side::Before, row))
    }

    pub fn after(&self, row: usize) -> Option<Vec<Option<String>>> {
        self.batch.holds(When::HasAfter, row).then(|| self.image(Side::After, row))
    }

    fn image(&self, side: Side, row: usize) -> Vec<Option<String>> {
        let cell = |index: &usize| {
            let (kind, datum) = (&self.outline.table.columns.get(*index)?.kind, self.batch.cell(side, *index, row));
            if datum == Datum::Null {
                return self.batch.special(side, *index, row).map(str::to_owned);
            }
            let mut text = Vec::new();
            spell(kind, datum, &mut text);
            Some(String::from_utf8_lossy(&text).into_owned())
        };
        self.outline.shown.iter().map(cell).collect()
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
            json::array(list.items(), out, |item, out| match item {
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
