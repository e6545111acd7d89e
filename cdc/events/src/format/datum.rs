//! One value as Kafka Connect would hold it, borrowed from its batch. Nothing is spelt until it is written.

use arrow_array::ArrayRef;
use arrow_buffer::i256;
use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use change::clock::Interval;

use super::calendar::{self, Fraction};
use super::codec::Codec;
use super::number;

#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Float32(f32),
    Float64(f64),
    Text(&'a str),
    Formatted(Formatted<'a>),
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
    /// A string that holds a JSON list of two numbers, each in quotes.
    NumberPair(Option<u64>, u64),
    /// JSON text that is written as it is.
    Json(&'a str),
}

impl Datum<'_> {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

/// Gives the datum for a value that its column's type cannot hold, from the text that was kept aside for it.
pub type ReadSpecial = for<'a> fn(Codec, &'a str) -> Datum<'a>;

/// How a column's values, or the items of its lists, are converted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conversion {
    pub codec: Codec,
    pub special: ReadSpecial,
    /// Whether an array of several dimensions is lists within lists, which no schema allows.
    pub nests: bool,
}

impl Conversion {
    pub const AS_STORED: Self = Self { codec: Codec::AsStored, special: |_, _| Datum::Null, nests: false };
}

/// A range of a column's items.
#[derive(Clone, Copy, Debug)]
pub struct List<'a> {
    pub(super) items: &'a ArrayRef,
    pub(super) range: (i32, i32),
    /// The special items, as `0=NaN,3=Infinity`.
    pub(super) specials: &'a str,
    pub(super) conversion: &'a Conversion,
}

/// A value that is stored as text, and is a number, bytes or a struct in events.
#[derive(Clone, Copy, Debug)]
pub enum Composed<'a> {
    /// Connect's `Decimal`, of any size.
    Decimal { digits: &'a str, scale: i16, numeric: bool },
    /// Debezium's `VariableScaleDecimal`, which has no zeros at the end of its fraction.
    VariableScale(&'a str),
    /// Zeros and ones, which become as few bytes as hold their number, lowest first.
    Bits(&'a str),
    /// `{1:0.5,3:2}/5`.
    Sparse(&'a str),
}

/// A string that is made from another type, and never needs escaping.
#[derive(Clone, Copy, Debug)]
pub enum Formatted<'a> {
    Decimal(i256, i8),
    Base64(&'a [u8]),
    UrlSafeBase64(&'a [u8]),
    Hex(&'a [u8]),
    Date(i64),
    Time(i64),
    Timestamp(i64, Fraction),
    Interval(Interval),
    /// Two numbers, with a colon between them.
    Pair(u64, u64),
}

impl Formatted<'_> {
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
            Self::Interval(interval) => calendar::interval(interval, out),
            Self::Pair(first, second) => {
                number::integer(first, out);
                out.push(b':');
                number::integer(second, out);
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

#[derive(Clone, Copy, Debug)]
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
