//! Walks the rows of an event.

use change::{ChangeBuilder, RowBuilder};

use super::check::{check_details, check_primary_key};
use super::event::Kind;
use super::field::{Field, NO_COLUMN};
use super::inflate::ColumnInflater;
use super::{DecodeError, Mismatch, RowsEvent, TableMap};
use crate::catalog::{Hidden, TableDef};
use crate::values::input::{Input, bit};
use crate::values::{Malformed, charset_of, json};

/// The only option of a partial update's after image: a bitmap of the JSON columns that hold diffs comes next.
const PARTIAL_JSON: usize = 1;

/// What one source row is to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Insert,
    Update,
    Delete,
    /// A row of a system-versioned table's history. Nothing was appended.
    Nothing,
}

/// The plan for one table under one definition.
pub struct RowDecoder {
    fields: Vec<Field>,
    json_count: usize,
    /// The field that tells a system-versioned table's current rows from its history.
    row_end: Option<usize>,
    /// The places, in order, of the columns whose changes alone leave an update unchanged.
    ignored: Vec<usize>,
}

impl RowDecoder {
    /// `charset_of_collation` gives the name of a collation's character set, by the collation's id.
    pub fn new<'c>(
        table: &TableDef,
        map: &TableMap,
        charset_of_collation: impl Fn(u16) -> Option<&'c str>,
    ) -> Result<Self, Mismatch> {
        let logged = map.columns().map_err(DecodeError::Event)?;
        let defined = table.logged_columns(logged.len());
        if defined.len() != logged.len() {
            return Err(Mismatch::ColumnCount { logged: logged.len(), defined: defined.len() });
        }
        let mut places = 0..;
        let mut fields = Vec::with_capacity(defined.len());
        for (column, logged) in defined.iter().zip(&logged) {
            let charset = charset_of(column)?;
            let place = if column.hidden.is_none() { places.next() } else { None };
            fields.push(Field::compile(column, charset, logged, place)?);
            if place.is_some() {
                let collation = logged.details.collation.and_then(|id| u16::try_from(id).ok());
                check_details(column, charset, logged, collation.and_then(&charset_of_collation))?;
            }
        }
        check_primary_key(table, &logged)?;
        let json_count = fields.iter().filter(|field| field.is_json()).count();
        let row_end = defined.iter().position(|column| column.hidden == Some(Hidden::RowEnd));
        Ok(Self { fields, json_count, row_end, ignored: Vec::new() })
    }

    /// An update of only these visible columns, whose places are in order, counts as unchanged.
    pub fn ignoring(self, ignored: Vec<usize>) -> Self {
        Self { ignored, ..self }
    }

    /// Refuses an event whose images lack a column.
    pub fn rows<'a>(&'a self, event: &RowsEvent<'a>) -> Result<RowCursor<'a>, DecodeError> {
        if event.column_count != self.fields.len() {
            return Err(Malformed("a row event that has other columns than its table map").into());
        }
        let is_absent = |index| !event.present.iter().all(|present| bit(present, index));
        if let Some((_, field)) = self.fields.iter().enumerate().find(|(index, _)| is_absent(*index)) {
            return Err(DecodeError::PartialImage { column: field.name.clone() });
        }
        Ok(RowCursor { decoder: self, kind: event.kind, input: Input(event.images), inflater: Default::default() })
    }

    /// Finds where an image ends, and so proves that all its cells are there.
    #[inline]
    fn take_image<'a>(&self, input: &mut Input<'a>, diffs: &'a [u8]) -> Result<Image<'a>, Malformed> {
        let nulls = input.take(self.fields.len().div_ceil(8))?;
        let mut values = *input;
        for (index, field) in self.fields.iter().enumerate() {
            if !bit(nulls, index) {
                field.take(input)?;
            }
        }
        Ok(Image { nulls, values: values.take(values.0.len() - input.0.len())?, diffs })
    }

    /// Takes one source row. A version that is history counts as no row, so closing a version is a delete.
    #[inline]
    fn take_row<'a>(&self, kind: Kind, input: &mut Input<'a>) -> Result<[Option<Image<'a>>; 2], Malformed> {
        let before = if kind == Kind::Insert { None } else { Some(self.take_image(input, &[])?) };
        let has_diffs = kind == Kind::PartialUpdate && input.packed()? & PARTIAL_JSON != 0;
        let diffs = if has_diffs { input.take(self.json_count.div_ceil(8))? } else { &[] };
        let after = if kind == Kind::Delete { None } else { Some(self.take_image(input, diffs)?) };
        let Some(row_end) = self.row_end else { return Ok([before, after]) };
        let is_current = |image: &Image| self.cells(*image).nth(row_end).is_some_and(|(_, end)| is_end_of_time(end));
        Ok([before.filter(is_current), after.filter(is_current)])
    }

    #[inline]
    fn cells<'a>(&self, image: Image<'a>) -> impl Iterator<Item = (&Field, Option<&'a [u8]>)> {
        let mut values = Input(image.values);
        let fields = self.fields.iter().enumerate();
        fields.map(move |(index, field)| {
            (field, if bit(image.nulls, index) { None } else { field.take(&mut values).ok() })
        })
    }

    /// The cells of an update's visible columns, before and after. The flag marks an after cell that holds diffs.
    fn cell_pairs<'a>(
        &self,
        before: Image<'a>,
        after: Image<'a>,
    ) -> impl Iterator<Item = (&Field, [Option<&'a [u8]>; 2], bool)> {
        let mut json_places = 0..;
        let pairs = self.cells(before).zip(self.cells(after)).map(move |((field, old), (_, new))| {
            let is_marked = field.is_json() && json_places.next().is_some_and(|place| bit(after.diffs, place));
            (field, [old, new], is_marked && new.is_some())
        });
        pairs.filter(|(field, ..)| field.place.is_some())
    }

    #[inline]
    fn is_unchanged(&self, before: Image, after: Image) -> bool {
        if after.diffs.is_empty() && self.row_end.is_none() && self.ignored.is_empty() && before.values != after.values
        {
            return false;
        }
        self.cell_pairs(before, after)
            .filter(|(field, ..)| field.place.is_none_or(|place| self.ignored.binary_search(&place).is_err()))
            .all(|(_, [old, new], is_diff)| if is_diff { new == Some(&[]) } else { old == new })
    }
}

/// The bytes of one whole row image.
#[derive(Clone, Copy)]
struct Image<'a> {
    nulls: &'a [u8],
    values: &'a [u8],
    /// One bit for each JSON column, set where it holds diffs.
    diffs: &'a [u8],
}

/// The greatest `TIMESTAMP(6)`, which MariaDB 11.5 moved from 2038 to 2106, or the greatest transaction id.
fn is_end_of_time(row_end: Option<&[u8]>) -> bool {
    matches!(row_end, Some([0x7f | 0xff, 0xff, 0xff, 0xff, ..]))
        && matches!(row_end, Some([_, _, _, _, 0x0f, 0x42, 0x3f] | [0xff, _, _, _, 0xff, 0xff, 0xff, 0xff]))
}

pub struct RowCursor<'a> {
    decoder: &'a RowDecoder,
    kind: Kind,
    input: Input<'a>,
    inflater: ColumnInflater,
}

impl RowCursor<'_> {
    /// Appends the images of the next source row, if there is one. The caller then names the change to `builder`.
    #[inline]
    pub fn next(&mut self, builder: &mut ChangeBuilder) -> Result<Option<Step>, DecodeError> {
        self.next_into(&mut builder.before, &mut builder.after)
    }

    #[inline]
    pub fn next_into(&mut self, old: &mut RowBuilder, new: &mut RowBuilder) -> Result<Option<Step>, DecodeError> {
        if self.input.is_empty() {
            return Ok(None);
        }
        let [before, after] = self.decoder.take_row(self.kind, &mut self.input)?;
        if let Some(before) = before {
            self.push(before, old)?;
        }
        match (before, after) {
            (_, None) => {}
            (_, Some(after)) if after.diffs.is_empty() => self.push(after, new)?,
            (before, Some(after)) => self.push_patched(before.ok_or(NO_DOCUMENT)?, after, new)?,
        }
        Ok(Some(match (before, after) {
            (None, Some(_)) => Step::Insert,
            (Some(_), Some(_)) => Step::Update,
            (Some(_), None) => Step::Delete,
            (None, None) => Step::Nothing,
        }))
    }

    /// Whether each row that is left is an update that keeps these visible columns, or an insert.
    pub fn keeps_columns(&self, places: &[usize]) -> bool {
        let mut input = self.input;
        while !input.is_empty() {
            let is_kept = match self.decoder.take_row(self.kind, &mut input) {
                Ok([Some(before), Some(after)]) => {
                    let mut pairs = self.decoder.cell_pairs(before, after);
                    pairs.all(|(field, [old, new], _)| {
                        old == new || field.place.is_none_or(|place| !places.contains(&place))
                    })
                }
                Ok([before, _]) => before.is_none(),
                Err(_) => false,
            };
            if !is_kept {
                return false;
            }
        }
        true
    }

    /// Passes over one source row. False at the end.
    pub fn skip(&mut self) -> Result<bool, DecodeError> {
        Ok(!self.input.is_empty() && self.decoder.take_row(self.kind, &mut self.input).map(|_| true)?)
    }

    /// Whether the next source row is an update that changes no column. A damaged row is left for [`Self::next`].
    pub fn next_is_unchanged(&self) -> bool {
        match self.decoder.take_row(self.kind, &mut { self.input }) {
            Ok([Some(before), Some(after)]) => self.decoder.is_unchanged(before, after),
            _ => false,
        }
    }

    #[inline]
    fn push(&mut self, image: Image, row: &mut RowBuilder) -> Result<(), DecodeError> {
        for (field, cell) in self.decoder.cells(image) {
            field.push(cell, row, &mut self.inflater).map_err(|cause| value_error(field, cause))?;
        }
        row.end_row();
        Ok(())
    }

    fn push_patched(&mut self, before: Image, after: Image, row: &mut RowBuilder) -> Result<(), DecodeError> {
        for (field, [old, new], is_diff) in self.decoder.cell_pairs(before, after) {
            let pushed = match (old, new) {
                (Some(document), Some(diffs)) if is_diff => {
                    let out = field.place.and_then(|place| row.columns().get_mut(place)).ok_or(NO_COLUMN)?;
                    out.push_with(|text| json::write_with_diffs(document, diffs, text))
                }
                _ if is_diff => Err(NO_DOCUMENT),
                _ => field.push(new, row, &mut self.inflater),
            };
            pushed.map_err(|cause| value_error(field, cause))?;
        }
        row.end_row();
        Ok(())
    }
}

const NO_DOCUMENT: Malformed = Malformed("a partial JSON update without an old document");

#[cold]
fn value_error(field: &Field, cause: Malformed) -> DecodeError {
    DecodeError::Value { column: field.name.clone(), cause }
}
