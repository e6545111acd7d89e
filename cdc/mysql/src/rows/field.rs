//! The plan for one column: where its value ends, and how that value is stored.

use change::{ColumnBuilder, RowBuilder};

use super::Mismatch;
use super::check::logged_labels;
use super::inflate::ColumnInflater;
use super::logged_type::LoggedType;
use super::table_map::LoggedColumn;
use crate::catalog::{ColumnDef, SqlType};
use crate::values::charset::Charset;
use crate::values::decimal::Decimal;
use crate::values::input::{Input, big_endian, little_endian, signed_little_endian};
use crate::values::temporal::{Civil, Storage};
use crate::values::{Malformed, address, json};

pub const NO_COLUMN: Malformed = Malformed("a row with more columns than its table");

pub struct Field {
    pub name: String,
    /// Its place among the columns that events carry, or `None` if it is hidden.
    pub place: Option<usize>,
    extent: Extent,
    compressed: bool,
    reading: Reading,
}

#[derive(Clone, Copy)]
enum Extent {
    Fixed(usize),
    /// The value follows its length, which has this many bytes.
    Prefixed(usize),
}

enum Reading {
    /// Integers and floats, whose bytes are Arrow's own.
    Native,
    Medium {
        unsigned: bool,
    },
    Decimal(Decimal),
    Bits,
    Text(Charset),
    Bytes,
    /// `BINARY`, whose trailing zero bytes the log drops.
    Padded(usize),
    Spelt(fn(&[u8], &mut Vec<u8>)),
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Year,
    Date,
    Time(Storage),
    DateTime(Storage),
    Timestamp(Storage),
}

impl Field {
    /// Fails unless the logged type is one that the defined type can have.
    pub fn compile(
        column: &ColumnDef,
        charset: Charset,
        logged: &LoggedColumn,
        place: Option<usize>,
    ) -> Result<Self, Mismatch> {
        let (extent, reading) = fixed_plan(&column.sql_type, logged, charset)
            .map(|(bytes, reading)| (Extent::Fixed(bytes), reading))
            .or_else(|| {
                let (bytes, reading) = prefixed_plan(&column.sql_type, logged.logged_type, charset)?;
                Some((Extent::Prefixed(bytes), reading))
            })
            .ok_or_else(|| Mismatch::of_type(column, logged.logged_type))?;
        let compressed = matches!(
            logged.logged_type,
            LoggedType::VarChar { compressed: true, .. } | LoggedType::Blob { compressed: true, .. }
        );
        Ok(Self { name: column.name.clone(), place, extent, compressed, reading })
    }

    pub fn is_json(&self) -> bool {
        matches!(self.reading, Reading::Json)
    }

    /// Takes the bytes of one value that is not null.
    #[inline]
    pub fn take<'a>(&self, input: &mut Input<'a>) -> Result<&'a [u8], Malformed> {
        match self.extent {
            Extent::Fixed(bytes) => input.take(bytes),
            Extent::Prefixed(bytes) => input.prefixed(bytes),
        }
    }

    /// Appends what [`Self::take`] took, unless the column is hidden.
    #[inline]
    pub fn push(
        &self,
        cell: Option<&[u8]>,
        row: &mut RowBuilder,
        inflater: &mut ColumnInflater,
    ) -> Result<(), Malformed> {
        let Some(place) = self.place else { return Ok(()) };
        let out = row.columns().get_mut(place).ok_or(NO_COLUMN)?;
        let Some(mut bytes) = cell else {
            out.push_null();
            return Ok(());
        };
        if self.compressed {
            bytes = inflater.inflate(bytes)?;
        }
        match &self.reading {
            Reading::Native => push_native(bytes, out),
            Reading::Medium { unsigned: true } => out.push(little_endian(bytes) as u32),
            Reading::Medium { unsigned: false } => out.push(signed_little_endian(bytes) as i32),
            Reading::Decimal(decimal) => decimal.push_binary(bytes, out)?,
            Reading::Bits => out.push(big_endian(bytes)),
            Reading::Text(charset) => out.push_with(|text| charset.decode(bytes, text)),
            Reading::Bytes => out.push_bytes(bytes),
            Reading::Padded(length) => out.push_with(|value| {
                value.extend_from_slice(bytes);
                value.resize(value.len() + length.saturating_sub(bytes.len()), 0);
            }),
            Reading::Spelt(write) => out.push_with(|text| write(bytes, text)),
            Reading::Enum(labels) => out.push_bytes(enum_label(labels, little_endian(bytes))?.as_bytes()),
            Reading::Set(labels) => out.push_with(|text| write_set(labels, little_endian(bytes), text))?,
            Reading::Json => out.push_with(|text| json::write(bytes, text))?,
            Reading::Year => out.push(if bytes == [0] { 0 } else { 1900 + little_endian(bytes) as i16 }),
            Reading::Date => Civil::from_date(bytes).push_date(row, place),
            Reading::Time(storage) => out.push(storage.time(bytes)),
            Reading::DateTime(storage) => storage.datetime(bytes).push_datetime(storage.digits(), row, place),
            Reading::Timestamp(storage) => match storage.timestamp(bytes) {
                0 => Civil::default().push_datetime(storage.digits(), row, place),
                micros => out.push(micros),
            },
        }
        Ok(())
    }
}

/// The size and reading of a type whose values all have one size.
fn fixed_plan(defined: &SqlType, logged: &LoggedColumn, charset: Charset) -> Option<(usize, Reading)> {
    use LoggedType as Logged;
    use SqlType as Sql;
    // Where the map has the labels they are exact, and the catalog's may not be.
    let labels_or = |defined: &Vec<String>| logged_labels(charset, &logged.details).unwrap_or_else(|| defined.clone());
    Some(match (defined, logged.logged_type) {
        (&Sql::Integer { bytes: 3, unsigned }, Logged::Integer { bytes: 3 }) => (3, Reading::Medium { unsigned }),
        (&Sql::Integer { bytes, .. }, other) if other == (Logged::Integer { bytes }) => (bytes.into(), Reading::Native),
        (Sql::Float, Logged::Float) => (4, Reading::Native),
        (Sql::Double, Logged::Double) => (8, Reading::Native),
        (&Sql::Decimal { precision, scale }, other) if other == (Logged::Decimal { precision, scale }) => {
            let decimal = Decimal::new(precision, scale).ok()?;
            (decimal.size_bytes(), Reading::Decimal(decimal))
        }
        (&Sql::Bit { bits }, other) if other == (Logged::Bit { bits }) => (bits.div_ceil(8).into(), Reading::Bits),
        (Sql::Enum { labels }, Logged::Enum { bytes }) if (labels.len() > 255) == (bytes == 2) => {
            (bytes.into(), Reading::Enum(labels_or(labels)))
        }
        (Sql::Set { labels }, Logged::Set { bytes }) if set_bytes(labels.len()) == usize::from(bytes) => {
            (bytes.into(), Reading::Set(labels_or(labels)))
        }
        (Sql::Year, Logged::Year) => (1, Reading::Year),
        (Sql::Date, Logged::Date) => (3, Reading::Date),
        (&Sql::Time { digits }, Logged::Time { digits: logged }) => {
            storage(digits, logged).map(|storage| (storage.time_bytes(), Reading::Time(storage)))?
        }
        (&Sql::DateTime { digits }, Logged::DateTime { digits: logged }) => {
            storage(digits, logged).map(|storage| (storage.datetime_bytes(), Reading::DateTime(storage)))?
        }
        (&Sql::Timestamp { digits }, Logged::Timestamp { digits: logged }) => {
            storage(digits, logged).map(|storage| (storage.timestamp_bytes(), Reading::Timestamp(storage)))?
        }
        _ => return None,
    })
}

/// The size of the length, and the reading, of a type whose values vary in size.
fn prefixed_plan(defined: &SqlType, logged: LoggedType, charset: Charset) -> Option<(usize, Reading)> {
    use LoggedType as Logged;
    use SqlType as Sql;
    let text_bytes = |length: u32| length.saturating_mul(charset.max_char_bytes());
    match logged {
        Logged::Char { max_bytes } | Logged::VarChar { max_bytes, .. } => {
            let (defined_bytes, reading) = match (defined, matches!(logged, Logged::Char { .. })) {
                (&Sql::Char { length }, true) | (&Sql::VarChar { length }, false) => {
                    (text_bytes(length), Reading::Text(charset))
                }
                (&Sql::Binary { length }, true) => (length, Reading::Padded(length as usize)),
                (&Sql::VarBinary { length }, false) => (length, Reading::Bytes),
                (&Sql::Vector { dimensions }, false) => (dimensions.saturating_mul(4), Reading::Bytes),
                (Sql::Uuid, true) => (16, Reading::Spelt(address::write_uuid)),
                (Sql::Inet4, true) => (4, Reading::Spelt(address::write_inet4)),
                (Sql::Inet6, true) => (16, Reading::Spelt(address::write_inet6)),
                _ => return None,
            };
            let header_bytes = u32::from(matches!(logged, Logged::VarChar { compressed: true, .. }));
            (defined_bytes.saturating_add(header_bytes) == max_bytes)
                .then_some((1 + usize::from(max_bytes > 255), reading))
        }
        Logged::Blob { length_bytes, .. } => match *defined {
            Sql::Text { length_bytes: own } if own == length_bytes => Some((own.into(), Reading::Text(charset))),
            Sql::Blob { length_bytes: own } if own == length_bytes => Some((own.into(), Reading::Bytes)),
            _ => None,
        },
        Logged::Json { length_bytes } if *defined == Sql::Json => Some((length_bytes.into(), Reading::Json)),
        Logged::Geometry { length_bytes } if matches!(defined, Sql::Geometry { .. }) => {
            Some((length_bytes.into(), Reading::Bytes))
        }
        Logged::Vector { length_bytes } if matches!(defined, Sql::Vector { .. }) => {
            Some((length_bytes.into(), Reading::Bytes))
        }
        _ => None,
    }
}

fn storage(digits: u8, logged_digits: Option<u8>) -> Option<Storage> {
    match logged_digits {
        Some(logged) => (logged == digits).then_some(Storage::Packed { digits }),
        None if digits == 0 => Some(Storage::Old),
        None => Some(Storage::Scaled { digits }),
    }
}

fn set_bytes(label_count: usize) -> usize {
    if label_count > 32 { 8 } else { label_count.div_ceil(8) }
}

#[inline]
fn push_native(bytes: &[u8], out: &mut ColumnBuilder) {
    let bits = little_endian(bytes);
    match bytes.len() {
        1 => out.push(bits as u8),
        2 => out.push(bits as u16),
        4 => out.push(bits as u32),
        _ => out.push(bits),
    }
}

/// Zero is the empty value, which an invalid one becomes outside strict mode.
fn enum_label(labels: &[String], number: u64) -> Result<&str, Malformed> {
    let Some(index) = (number as usize).checked_sub(1) else { return Ok("") };
    labels.get(index).map(String::as_str).ok_or(Malformed("an ENUM value beyond the labels of the table's definition"))
}

fn write_set(labels: &[String], mut members: u64, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let start = out.len();
    while members != 0 {
        let label = labels.get(members.trailing_zeros() as usize);
        let label = label.ok_or(Malformed("a SET member beyond the labels of the table's definition"))?;
        if out.len() > start {
            out.push(b',');
        }
        out.extend_from_slice(label.as_bytes());
        members &= members - 1;
    }
    Ok(())
}
