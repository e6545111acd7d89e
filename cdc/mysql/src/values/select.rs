//! Snapshot rows, from the binary protocol, where a `FLOAT` keeps all its bits.
//!
//! Text arrives in each column's own character set and goes through the decoder that the log uses, so the two paths
//! cannot disagree.

use change::{ColumnBuilder, RowBuilder};
use mysql_async::{Row, Value};

use super::charset::Charset;
use super::decimal::Decimal;
use super::input::big_endian;
use super::temporal::{Civil, clock_micros};
use super::{DecodeError, Malformed, charset_of, key};
use crate::catalog::{ColumnDef, SqlType, TableDef, quoted};

/// Run on a connection before it selects rows. The mode leaves `CHAR` unpadded, and lets a key be any stored date.
pub const SELECT_SESSION: &str = "SET sql_mode = 'ALLOW_INVALID_DATES', character_set_results = NULL";

const OTHER_TYPE: Malformed = Malformed("a value that is not of the column's type");

/// Reads the rows of `SELECT` [`SelectDecoder::select_list`].
pub struct SelectDecoder {
    select_list: String,
    columns: Vec<Selected>,
}

struct Selected {
    /// Its place among the definition's columns.
    index: usize,
    definition: ColumnDef,
    charset: Charset,
    /// The place in the select list of the value by which it sorts.
    key_place: usize,
    is_read: bool,
}

impl SelectDecoder {
    /// The columns at the places `unread` are null in every row.
    pub fn new(table: &TableDef, unread: &[usize]) -> Result<Self, DecodeError> {
        let visible = || table.columns.iter().enumerate().filter(|(_, column)| column.hidden.is_none());
        let mut list: Vec<_> = visible().map(|(_, column)| expression(column)).collect();
        list.iter_mut()
            .enumerate()
            .filter(|(place, _)| unread.contains(place))
            .for_each(|(_, it)| *it = "NULL".to_owned());
        let mut columns = Vec::new();
        for (place, (index, column)) in visible().enumerate() {
            let mut key_place = place;
            // These sort by number, which the label does not always tell: '' is also what an invalid value becomes.
            if let SqlType::Enum { .. } | SqlType::Set { .. } = column.sql_type {
                key_place = list.len();
                list.push(format!("CAST({} AS UNSIGNED)", list[place]));
            }
            columns.push(Selected {
                index,
                definition: column.clone(),
                charset: charset_of(column)?,
                key_place,
                is_read: !unread.contains(&place),
            });
        }
        Ok(Self { select_list: list.join(", "), columns })
    }

    pub fn select_list(&self) -> &str {
        &self.select_list
    }

    /// The JSON columns, quoted, with their places in a row.
    pub fn documents(&self) -> impl Iterator<Item = (usize, String)> {
        let is_document = |column: &Selected| column.is_read && column.definition.sql_type == SqlType::Json;
        let documents = self.columns.iter().enumerate().filter(move |(_, column)| is_document(column));
        documents.map(|(at, column)| (at, quoted(&column.definition.name)))
    }

    /// Appends one whole row.
    pub fn push(&self, row: &Row, out: &mut RowBuilder) -> Result<(), DecodeError> {
        for (place, column) in self.columns.iter().enumerate() {
            let value = row.as_ref(place).ok_or(OTHER_TYPE);
            value.and_then(|value| column.push(value, out, place)).map_err(|cause| column.error(cause))?;
        }
        out.end_row();
        Ok(())
    }

    /// The row's values of `columns`, which index the definition's, as literals for [`super::KeyOrder`].
    pub fn key_literals(&self, row: &Row, columns: &[usize]) -> Result<Vec<String>, DecodeError> {
        let literal = |index: &usize| {
            let column = self.columns.iter().find(|column| column.index == *index);
            let column = column.ok_or(Malformed("a key with a hidden column"))?;
            let value = row.as_ref(column.key_place).ok_or(OTHER_TYPE);
            value.and_then(|value| key::literal(&column.definition, value)).map_err(|cause| column.error(cause))
        };
        columns.iter().map(literal).collect()
    }
}

fn expression(column: &ColumnDef) -> String {
    let name = quoted(&column.name);
    match column.sql_type {
        // MariaDB's YEAR(2) stores the whole year and shows two digits. YEAR() gives 1900 for its zero.
        SqlType::Year => {
            format!("CAST(IF(LENGTH({name}) > 2, {name} + 0, IF(YEAR({name}) = 1900, 0, YEAR({name}))) AS SIGNED)")
        }
        _ => name,
    }
}

impl Selected {
    fn error(&self, cause: Malformed) -> DecodeError {
        DecodeError::Value { column: self.definition.name.clone(), cause }
    }

    #[inline]
    fn push(&self, value: &Value, row: &mut RowBuilder, place: usize) -> Result<(), Malformed> {
        let out = row.columns().get_mut(place).ok_or(OTHER_TYPE)?;
        match (&self.definition.sql_type, value) {
            (_, Value::NULL) => out.push_null(),
            (_, Value::Bytes(bytes)) => self.push_bytes(bytes, out)?,
            (sql_type, Value::Int(number)) => push_integer(sql_type, (*number).into(), out).ok_or(OTHER_TYPE)?,
            (sql_type, Value::UInt(number)) => push_integer(sql_type, (*number).into(), out).ok_or(OTHER_TYPE)?,
            (SqlType::Float, Value::Float(number)) => out.push(*number),
            (SqlType::Double, Value::Double(number)) => out.push(*number),
            (SqlType::Time { .. }, &Value::Time(negative, days @ ..=34, hours, minutes, seconds, micros)) => {
                let hours = i64::from(days) * 24 + i64::from(hours);
                let micros = clock_micros(hours, minutes.into(), seconds.into(), micros.into());
                out.push(if negative { -micros } else { micros });
            }
            (sql_type, &Value::Date(year, month, day, hour, minute, second, micros)) => {
                let civil = Civil { year, month, day, hour: hour.into(), minute, second, micros };
                match *sql_type {
                    SqlType::Date => civil.push_date(row, place),
                    SqlType::DateTime { digits } | SqlType::Timestamp { digits } => {
                        civil.push_datetime(digits, row, place)
                    }
                    _ => return Err(OTHER_TYPE),
                }
            }
            _ => return Err(OTHER_TYPE),
        }
        Ok(())
    }

    #[inline]
    fn push_bytes(&self, bytes: &[u8], out: &mut ColumnBuilder) -> Result<(), Malformed> {
        use SqlType::*;
        match self.definition.sql_type {
            Char { .. } | VarChar { .. } | Text { .. } | Enum { .. } | Set { .. } => {
                out.push_with(|text| self.charset.decode(bytes, text));
            }
            Json | Uuid | Inet4 | Inet6 => out.push_with(|text| Charset::UTF8.decode(bytes, text)),
            Binary { .. } | VarBinary { .. } | Blob { .. } | Geometry { .. } | Vector { .. } => out.push_bytes(bytes),
            Bit { .. } => out.push(big_endian(bytes)),
            Decimal { precision, scale } => self::Decimal::new(precision, scale)?.push_text(bytes, out)?,
            Integer { .. } | Float | Double | Year | Date | Time { .. } | DateTime { .. } | Timestamp { .. } => {
                return Err(OTHER_TYPE);
            }
        }
        Ok(())
    }
}

#[inline]
fn push_integer(sql_type: &SqlType, number: i128, out: &mut ColumnBuilder) -> Option<()> {
    match *sql_type {
        SqlType::Integer { bytes: 1, unsigned: false } => out.push(i8::try_from(number).ok()?),
        SqlType::Integer { bytes: 1, unsigned: true } => out.push(u8::try_from(number).ok()?),
        SqlType::Integer { bytes: 2, unsigned: false } | SqlType::Year => out.push(i16::try_from(number).ok()?),
        SqlType::Integer { bytes: 2, unsigned: true } => out.push(u16::try_from(number).ok()?),
        SqlType::Integer { bytes: 3 | 4, unsigned: false } => out.push(i32::try_from(number).ok()?),
        SqlType::Integer { bytes: 3 | 4, unsigned: true } => out.push(u32::try_from(number).ok()?),
        SqlType::Integer { unsigned: false, .. } => out.push(i64::try_from(number).ok()?),
        SqlType::Integer { unsigned: true, .. } => out.push(u64::try_from(number).ok()?),
        _ => return None,
    }
    Some(())
}
