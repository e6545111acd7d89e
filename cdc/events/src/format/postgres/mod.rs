//! PostgreSQL's columns: the types that only it has, and what stands in for a value that its log leaves out.

mod composed;
mod describe;
mod scalar;
mod stand_in;

use arrow_array::ArrayRef;
use change::{Column, UNAVAILABLE};
pub use composed::{Composed, iso_interval};
pub use describe::is_omitted;

use self::scalar::Scalar;
use super::batch::{Batch, Column as Items};
use super::datum::Datum;
use super::node::Side;
use super::schema::Schema;
use super::{FormatOptions, MissingMode};

/// How one column's values are read from a batch.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Of the value, or of each item of a list.
    scalar: Scalar,
    /// As JSON, for a large value that did not change.
    unavailable: String,
    /// As JSON, for a `NOT NULL` column that `before` does not hold.
    invented: Option<String>,
}

/// `is_missing` says that `before` may be without the column.
pub fn describe(column: &Column, format: &FormatOptions, numeric: bool, is_missing: bool) -> (Schema, Reading) {
    let (mut schema, scalar) = describe::column(column, format, numeric);
    let invents = format.missing_values == MissingMode::Invented;
    schema.optional |= column.nullable || (is_missing && !invents);
    let schema = schema.with_default(stand_in::default(column, scalar));
    let invented = (is_missing && !schema.optional).then(|| stand_in::invented(&column.kind, &schema, scalar));
    let unavailable = stand_in::unavailable(&column.kind, &schema, scalar, format);
    (schema, Reading { scalar, unavailable, invented })
}

impl Reading {
    /// Whether it leaves integers and texts as they are.
    pub fn keeps_plain_values(&self) -> bool {
        matches!(self.scalar, Scalar::Shared(codec) if codec.keeps_plain_values())
    }

    #[inline]
    pub fn datum<'a>(&'a self, batch: &Batch<'a>, side: Side, column: usize, row: usize) -> Datum<'a> {
        match batch.cell(side, column, row) {
            Datum::Null => match (batch.special(side, column, row), &self.invented) {
                (Some(UNAVAILABLE), _) => Datum::Json(&self.unavailable),
                (Some(word), _) => self.scalar.special(word),
                (None, Some(invented)) if batch.is_before(side, row) => Datum::Json(invented),
                (None, _) => Datum::Null,
            },
            Datum::List(list) => {
                let specials = batch.special(side, column, row).unwrap_or_default();
                Datum::List(List { specials, scalar: self.scalar, ..list })
            }
            stored => self.scalar.apply(stored),
        }
    }
}

/// A range of a column's items.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct List<'a> {
    items: &'a ArrayRef,
    range: (i32, i32),
    specials: &'a str,
    scalar: Scalar,
}

impl<'a> List<'a> {
    pub fn new(items: &'a ArrayRef, start: i32, end: i32) -> Self {
        Self { items, range: (start, end), specials: "", scalar: Scalar::AS_STORED }
    }

    pub fn items(self) -> impl Iterator<Item = Datum<'a>> {
        let items = Items::bind(self.items).ok();
        let specials = self.specials.split(',').filter_map(|special| special.split_once('='));
        let mut specials = specials.map(|(index, word)| (index.parse().ok(), word)).peekable();
        (self.range.0..self.range.1).enumerate().map(move |(index, item)| {
            match specials.next_if(|(special, _)| *special == Some(index)) {
                Some((_, word)) => self.scalar.special(word),
                None => self.scalar.apply(items.as_ref().map_or(Datum::Null, |items| items.get(item as usize))),
            }
        })
    }
}
