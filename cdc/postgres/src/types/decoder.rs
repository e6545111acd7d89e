//! From a value's text to its column.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_schema::DECIMAL128_MAX_PRECISION;
use change::clock::{self, Interval};
use change::special::SHAPE;
use change::{Column, ColumnBuilder, ColumnType, RowBuilder};
use parking_lot::Mutex;

use super::{array, extension, number, temporal};

/// It never quotes the value, which may be one that is to be masked.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("a value of the column `{column}` is not the text of a {type_name}")]
    Malformed { column: String, type_name: String },
    #[error("a row has more than the {0} columns of its table")]
    TooManyColumns(usize),
}

/// Decodes the columns of one version of a table.
pub struct TextDecoder {
    columns: Vec<Target>,
    scratch: Mutex<Scratch>,
    has_warnings: AtomicBool,
    keeps_shapes: bool,
}

struct Target {
    column: Column,
    was_flattened: AtomicBool,
}

#[derive(Default)]
struct Scratch {
    element: Vec<u8>,
    string: Vec<u8>,
    specials: String,
    warnings: Vec<String>,
}

/// What became of a value.
enum Outcome {
    Pushed,
    /// Nothing was pushed, because the column's type cannot hold it.
    Special,
}

impl TextDecoder {
    /// Without `keeps_shapes`, an array of several dimensions is one flat list.
    pub fn new(columns: &[Column], keeps_shapes: bool) -> Self {
        let target = |column: &Column| Target { column: column.clone(), was_flattened: AtomicBool::new(false) };
        Self {
            columns: columns.iter().map(target).collect(),
            scratch: Mutex::default(),
            has_warnings: false.into(),
            keeps_shapes,
        }
    }

    /// Appends one value to the open row. After an error the builder is of no use.
    #[inline]
    pub fn push(&self, column: usize, text: &[u8], row: &mut RowBuilder) -> Result<(), DecodeError> {
        let target = self.columns.get(column).ok_or(DecodeError::TooManyColumns(self.columns.len()))?;
        self.push_to(target, column, text, row).ok_or_else(|| DecodeError::Malformed {
            column: target.column.name.clone(),
            type_name: target.column.type_name.clone(),
        })
    }

    /// What an operator should know of the values since the last call: at most one sentence for a column, ever.
    /// It is cheap enough to call for every row.
    #[inline]
    pub fn take_warnings(&self) -> Vec<String> {
        if !self.has_warnings.load(Ordering::Relaxed) {
            return Vec::new();
        }
        let mut scratch = self.scratch.lock();
        self.has_warnings.store(false, Ordering::Relaxed);
        std::mem::take(&mut scratch.warnings)
    }

    #[inline]
    fn push_to(&self, target: &Target, column: usize, text: &[u8], row: &mut RowBuilder) -> Option<()> {
        let outcome = match &target.column.kind {
            ColumnType::List { element, .. } => return self.push_list(target, element, column, text, row),
            kind @ ColumnType::Hstore => {
                scalar(kind, text, &mut self.scratch.lock().string, row.columns().get_mut(column)?)
            }
            kind => scalar(kind, text, &mut Vec::new(), row.columns().get_mut(column)?),
        };
        if let Outcome::Special = outcome? {
            row.push_special(column, str::from_utf8(text).ok()?);
        }
        Some(())
    }

    fn push_list(
        &self,
        target: &Target,
        kind: &ColumnType,
        column: usize,
        text: &[u8],
        row: &mut RowBuilder,
    ) -> Option<()> {
        let Scratch { element, string, specials, warnings } = &mut *self.scratch.lock();
        specials.clear();
        let mut index = 0_usize;
        let nesting = row.columns().get_mut(column)?.push_list(|items| {
            array::for_each_element(text, array::delimiter(kind), element, |text| {
                match text {
                    Some(text) => {
                        if let Outcome::Special = scalar(kind, text, string, items)? {
                            items.push_null();
                            write!(specials, ",{index}={}", str::from_utf8(text).ok()?).ok()?;
                        }
                    }
                    None => items.push_null(),
                }
                index += 1;
                Some(())
            })
        })??;
        if self.keeps_shapes && !nesting.is_flat() {
            write!(specials, ",{SHAPE}{}", nesting.shape(index)).ok()?;
        }
        if let Some(specials) = specials.strip_prefix(',') {
            row.note_special(column, specials);
        }
        if !self.keeps_shapes && !nesting.is_flat() && !target.was_flattened.swap(true, Ordering::Relaxed) {
            let name = &target.column.name;
            warnings.push(format!(
                "the column `{name}` holds arrays of several dimensions, whose elements are given as one list, row by row"
            ));
            self.has_warnings.store(true, Ordering::Relaxed);
        }
        Some(())
    }
}

/// Pushes a value that is not an array. Only an hstore needs `scratch`.
#[inline]
fn scalar(kind: &ColumnType, text: &[u8], scratch: &mut Vec<u8>, out: &mut ColumnBuilder) -> Option<Outcome> {
    use ColumnType as T;
    match kind {
        T::Decimal { .. } | T::Numeric { .. } if matches!(text, b"NaN" | b"Infinity" | b"-Infinity") => {
            return Some(Outcome::Special);
        }
        T::Date | T::DateTime { .. } | T::Timestamp { .. } | T::Interval
            if matches!(text, b"infinity" | b"-infinity") =>
        {
            return Some(Outcome::Special);
        }
        T::Boolean => out.push(u8::from(boolean(text)?)),
        T::Int16 => out.push(number::integer::<i16>(text)?),
        T::Int32 => out.push(number::integer::<i32>(text)?),
        T::Int64 => out.push(number::integer::<i64>(text)?),
        T::UInt32 => out.push(number::integer::<u32>(text)?),
        T::Float32 => out.push(number::float::<f32>(text)?),
        T::Float64 => out.push(number::float::<f64>(text)?),
        T::Decimal { precision: precision @ ..=DECIMAL128_MAX_PRECISION, scale } => {
            out.push(number::decimal128(text, *precision, *scale)?);
        }
        T::Decimal { precision, scale } => out.push(number::decimal256(text, *precision, *scale)?),
        T::Money { .. } => out.push(i128::from(number::money(text)?)),
        T::Date => out.push(temporal::date(text)?),
        T::TimeOfDay { .. } => out.push(temporal::time(text)?),
        T::DateTime { .. } | T::Timestamp { .. } => match i64::try_from(temporal::timestamp(text)?) {
            Ok(micros) => out.push(micros),
            Err(_) => return Some(Outcome::Special),
        },
        T::Binary => out.push_with(|out| number::hex(text.strip_prefix(b"\\x")?, out))?,
        T::Point => out.push_with(|out| extension::point(text, out))?,
        T::Geometry | T::Geography => out.push_with(|out| extension::geometry(text, out))?,
        T::Hstore => out.push_with(|out| extension::hstore(text, scratch, out))?,
        T::Embedding { .. } => out.push_list(|items| extension::embedding(text, items))??,
        _ => is_text_of(kind, text).then(|| out.push_bytes(text))?,
    }
    Some(Outcome::Pushed)
}

fn boolean(text: &[u8]) -> Option<bool> {
    match text {
        b"t" | b"1" => Some(true),
        b"f" | b"0" => Some(false),
        _ => None,
    }
}

/// Checks a value that is stored as it is spelt, so that formats can rely on it.
#[inline]
fn is_text_of(kind: &ColumnType, text: &[u8]) -> bool {
    match kind {
        ColumnType::Numeric { .. } => number::is_decimal(text),
        ColumnType::BitString => text.iter().all(|bit| matches!(bit, b'0' | b'1')),
        ColumnType::ZonedTime => clock::zoned_time(text).is_some(),
        ColumnType::Interval => Interval::parse(text).is_some(),
        _ => text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok(),
    }
}
