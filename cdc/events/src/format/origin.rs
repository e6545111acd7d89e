//! A batch's `source` column, whose fields are those of its database.

use arrow_array::{Array, ArrayRef, BooleanArray, StringArray, StructArray, UInt32Array, UInt64Array};
use arrow_schema::ArrowError;

use super::datum::{Datum, Spelled};
use super::node::Detail;
use super::repeats::Repeats;

pub enum Source<'a> {
    Mysql {
        has_gtid: &'a BooleanArray,
        server_id: &'a UInt32Array,
        file: &'a StringArray,
        pos: &'a UInt64Array,
        row: &'a UInt32Array,
        thread: &'a UInt32Array,
        query: &'a StringArray,
    },
    Postgres {
        tx_id: &'a UInt32Array,
        lsn: &'a UInt64Array,
        previous_lsn: &'a UInt64Array,
        origin: &'a StringArray,
        origin_lsn: &'a UInt64Array,
    },
}

pub fn downcast<'a, T: 'static>(array: Option<&'a ArrayRef>, name: &str) -> Result<&'a T, ArrowError> {
    let malformed = || ArrowError::SchemaError(format!("`{name}` is missing or has another type"));
    array.and_then(|array| array.as_any().downcast_ref()).ok_or_else(malformed)
}

#[inline]
pub fn optional_text(array: &StringArray, row: usize) -> Option<&str> {
    array.is_valid(row).then(|| array.value(row))
}

#[inline]
fn small(array: &UInt32Array, row: usize) -> Option<u32> {
    array.is_valid(row).then(|| array.value(row))
}

#[inline]
fn large(array: &UInt64Array, row: usize) -> Option<u64> {
    array.is_valid(row).then(|| array.value(row))
}

impl<'a> Source<'a> {
    pub fn bind(source: &'a StructArray) -> Result<Self, ArrowError> {
        macro_rules! bind {
            ($engine:ident: $($name:ident),*) => {
                Self::$engine { $($name: downcast(source.column_by_name(stringify!($name)), stringify!($name))?),* }
            };
        }
        Ok(match source.column_by_name("lsn") {
            Some(_) => bind!(Postgres: tx_id, lsn, previous_lsn, origin, origin_lsn),
            None => bind!(Mysql: has_gtid, server_id, file, pos, row, thread, query),
        })
    }

    #[inline]
    pub fn has_gtid(&self, row: usize) -> bool {
        matches!(self, Self::Mysql { has_gtid, .. } if has_gtid.value(row))
    }

    /// Null for what the database does not have.
    #[inline]
    pub fn detail(&self, detail: Detail, at: usize) -> Datum<'a> {
        let integer = |array| small(array, at).map(|value| Datum::Integer(value.into()));
        let datum = match (self, detail) {
            (Self::Mysql { server_id: array, .. }, Detail::ServerId)
            | (Self::Mysql { row: array, .. }, Detail::Row)
            | (Self::Mysql { thread: array, .. }, Detail::Thread)
            | (Self::Postgres { tx_id: array, .. }, Detail::TxId) => integer(array),
            (Self::Mysql { pos: array, .. }, Detail::Pos)
            | (Self::Postgres { lsn: array, .. }, Detail::Lsn)
            | (Self::Postgres { origin_lsn: array, .. }, Detail::OriginLsn) => large(array, at).map(Datum::Unsigned),
            (&Self::Mysql { file: array, .. }, Detail::File)
            | (&Self::Mysql { query: array, .. }, Detail::Query)
            | (&Self::Postgres { origin: array, .. }, Detail::Origin) => optional_text(array, at).map(Datum::Text),
            (Self::Postgres { previous_lsn, lsn, .. }, Detail::Sequence) => {
                Some(Datum::Sequence(large(previous_lsn, at), lsn.value(at)))
            }
            _ => None,
        };
        datum.unwrap_or(Datum::Null)
    }

    /// On PostgreSQL it has the LSN of the commit, so unlike Debezium's it is the same throughout the transaction.
    pub fn transaction_id(&self, position: &'a str, row: usize) -> Datum<'a> {
        let Self::Postgres { tx_id, lsn, .. } = self else { return Datum::Text(position) };
        let half = |digits| u64::from_str_radix(digits, 16).ok();
        let commit = position.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        Datum::Spelled(Spelled::Transaction(small(tx_id, row).unwrap_or(0), commit.unwrap_or(lsn.value(row))))
    }

    #[inline]
    pub fn row_in_event(&self, at: usize) -> Option<u32> {
        if let Self::Mysql { row, .. } = self { small(row, at) } else { None }
    }

    /// Those of the rows that agree in all but MySQL's `row` and PostgreSQL's LSNs. What changes most comes first.
    pub fn narrow(&self, rows: Repeats) -> Repeats {
        match *self {
            Self::Mysql { has_gtid, server_id, file, pos, thread, query, .. } => {
                rows.numbers(pos).numbers(server_id).flags(has_gtid).numbers(thread).texts(file).texts(query)
            }
            Self::Postgres { tx_id, origin, origin_lsn, .. } => rows.numbers(tx_id).texts(origin).numbers(origin_lsn),
        }
    }
}
