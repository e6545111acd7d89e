//! One value as Kafka Connect would hold it, borrowed from its batch. Nothing is spelt until it is written.

use arrow_buffer::i256;
use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use change::clock::Interval;

use super::calendar::{self, Fraction};
use super::number;
use super::postgres::{self, Composed, List};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Float32(f32),
    Float64(f64),
    Text(&'a str),
    Spelled(Spelled<'a>),
    Bytes(&'a [u8]),
    /// The low `bytes` of the value, in little-endian order.
    Bits {
        value: u64,
        bytes: u8,
    },
    /// Connect's `Decimal`, which JSON holds as a number if `numeric`, and else as bytes.
    Decimal {
        unscaled: i256,
        scale: i8,
        numeric: bool,
    },
    /// Connect's `Date`, `Time` and `Timestamp`: numbers in JSON, and ISO 8601 in headers.
    Days(i64),
    TimeMs(i64),
    TimestampMs(i64),
    Geometry(Geometry<'a>),
    /// Little-endian 32-bit floats.
    Vector(&'a [u8]),
    List(List<'a>),
    Composed(Composed<'a>),
    /// PostgreSQL's `source.sequence`: a string that holds a JSON list of two LSNs.
    Sequence(Option<u64>, u64),
    /// JSON text that is written as it is.
    Json(&'a str),
}

/// A string that is made from another type, and never needs escaping.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelled<'a> {
    Decimal(i256, i8),
    Base64(&'a [u8]),
    UrlSafeBase64(&'a [u8]),
    Hex(&'a [u8]),
    Date(i64),
    Time(i64),
    Timestamp(i64, Fraction),
    Interval(Interval),
    /// A PostgreSQL transaction: its number and the LSN of its commit.
    Transaction(u32, u64),
}

impl Spelled<'_> {
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Decimal(unscaled, scale) => number::decimal(unscaled, scale, out),
            Self::Base64(bytes) => base64(&STANDARD, bytes, out),
            Self::UrlSafeBase64(bytes) => base64(&URL_SAFE, bytes, out),
            Self::Hex(bytes) => hex(bytes, out),
            Self::Date(days) => {
                calendar::date(days, out);
                out.push(b'Z');
            }
            Self::Time(micros) => calendar::time(micros, Fraction::Shortest, out),
            Self::Timestamp(micros, fraction) => calendar::timestamp(micros, fraction, out),
            Self::Interval(interval) => postgres::iso_interval(interval, out),
            Self::Transaction(id, lsn) => {
                number::integer(id, out);
                out.push(b':');
                number::integer(lsn, out);
            }
        }
    }
}

fn base64(alphabet: &GeneralPurpose, bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // The room is exact, which rules out the only error.
    let _ = alphabet.encode_slice(bytes, &mut out[start..]);
}

pub fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble & 15)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(*byte)]));
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry<'a> {
    /// A four-byte little-endian SRID, then well-known binary.
    pub stored: &'a [u8],
    pub is_point: bool,
}

impl<'a> Geometry<'a> {
    /// The fields of Debezium's `Point` or `Geometry`.
    pub fn fields(self) -> impl Iterator<Item = (&'static str, Datum<'a>)> {
        let (srid, wkb) =
            self.stored.split_first_chunk().map_or((0, &[][..]), |(id, wkb)| (i32::from_le_bytes(*id), wkb));
        let decode = if wkb.first() == Some(&0) { f64::from_be_bytes } else { f64::from_le_bytes };
        let coordinate = |at: usize| wkb.get(at..).and_then(<[u8]>::first_chunk).map_or(0.0, |bytes| decode(*bytes));
        let fields = [
            ("x", Datum::Float64(coordinate(5))),
            ("y", Datum::Float64(coordinate(13))),
            ("wkb", Datum::Bytes(wkb)),
            ("srid", if srid == 0 { Datum::Null } else { Datum::Integer(srid.into()) }),
        ];
        fields.into_iter().skip(if self.is_point { 0 } else { 2 })
    }
}
