//! The values that Debezium makes up: defaults, placeholders, and the columns that a delete does not carry.

use arrow_buffer::i256;
use change::{Column, ColumnType, DefaultValue};
use events::format::codec::{Codec, Unit};
use events::format::datum::Datum;
use events::format::schema::{Kind, Primitive, Schema};
use events::format::{FormatOptions, json, types};
use md5::{Digest, Md5};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// No SRID, and the point (0, 0).
const ORIGIN: [u8; 25] = [0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
/// The numbers that the JDBC driver, and so Debezium, has for the timestamps `infinity` and `-infinity`.
const INFINITY_US: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY_US: i64 = -9_223_372_036_832_400_000;

/// A schema's default. A function has the type's zero for one, and a struct has none.
pub fn default(column: &Column, codec: Codec) -> Datum<'_> {
    codec.apply(match (&column.default, &column.kind) {
        (None, _) => Datum::Null,
        _ if codec == Codec::VariableScale => Datum::Null,
        (Some(DefaultValue::Computed), ColumnType::Uuid) => Datum::Text("00000000-0000-0000-0000-000000000000"),
        (Some(DefaultValue::Computed), ColumnType::Json) => Datum::Text("{}"),
        (Some(DefaultValue::Computed), kind) => zero(kind),
        (Some(default), _) => types::default_of(column, default, Codec::AsStored),
    })
}

/// As it would be stored.
fn zero(kind: &ColumnType) -> Datum<'static> {
    use ColumnType as T;
    match *kind {
        T::Boolean => Datum::Boolean(false),
        T::Float32 => Datum::Float32(0.0),
        T::Float64 => Datum::Float64(0.0),
        T::Decimal { scale, .. } | T::Money { scale } => Datum::Decimal { unscaled: i256::ZERO, scale, numeric: false },
        T::Numeric { .. } | T::BitString => Datum::Text("0"),
        T::ZonedTime | T::Interval => Datum::Text(if *kind == T::Interval { "00:00" } else { "00:00+00" }),
        T::Hstore => Datum::Text("{}"),
        T::SparseEmbedding => Datum::Text("{}/0"),
        T::Binary => Datum::Bytes(&[]),
        T::Point | T::Geometry | T::Geography => Datum::Bytes(&ORIGIN),
        T::List { .. } | T::Embedding { .. } => Datum::Json("[]"),
        _ if kind.data_type().is_primitive() => Datum::Integer(0),
        _ => Datum::Text(""),
    }
}

fn as_json(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap_or_default()
}

/// The schema's default, or else the type's zero.
pub fn invented(kind: &ColumnType, schema: &Schema, codec: Codec) -> String {
    as_json(|out| match (&schema.default, kind) {
        (Some(default), _) => out.extend_from_slice(default),
        (None, ColumnType::Timestamp { .. }) => json::string("1970-01-01T00:00:00Z", out),
        (None, kind) => json::write(codec.apply(zero(kind)), out),
    })
}

/// The placeholder, in the shape of the column's values.
pub fn unavailable(kind: &ColumnType, schema: &Schema, codec: Codec, format: &FormatOptions) -> String {
    let text = format.unavailable.as_deref().unwrap_or(PLACEHOLDER);
    let pair = as_json(|out| json::object([(text, text)], out, json::string));
    as_json(|out| match kind {
        ColumnType::Hstore => json::write(codec.apply(Datum::Text(&pair)), out),
        ColumnType::List { element, .. } if **element == ColumnType::Uuid => {
            let named = uuid::Builder::from_md5_bytes(Md5::digest(text).into()).into_uuid();
            json::array([named.to_string().as_str()], out, json::string);
        }
        _ => shaped(schema, text, out),
    })
}

fn shaped(schema: &Schema, text: &str, out: &mut Vec<u8>) {
    use Primitive::{Boolean, Bytes, Double, Float, String};
    match &schema.kind {
        Kind::Primitive(String) => json::string(text, out),
        Kind::Primitive(Bytes) => json::write(Datum::Bytes(text.as_bytes()), out),
        Kind::Primitive(Float | Double) => json::write(Datum::Float64(f64::NAN), out),
        Kind::Primitive(Boolean) => json::write(Datum::Boolean(false), out),
        Kind::Primitive(_) => json::write(Datum::Integer(0), out),
        Kind::Array(items) => match items.kind {
            Kind::Primitive(Boolean) => {
                json::array(text.bytes(), out, |byte, out| json::write(Datum::Boolean(byte & 1 == 1), out))
            }
            Kind::Primitive(String | Bytes) | Kind::Array(_) | Kind::Map(_) | Kind::Struct(_) => {
                json::array([items], out, |items, out| shaped(items, text, out));
            }
            Kind::Primitive(_) => {
                json::array(text.bytes(), out, |byte, out| json::write(Datum::Integer(byte.cast_signed().into()), out))
            }
        },
        Kind::Map(pair) if pair.0.kind == Kind::Primitive(String) => json::object([(text, text)], out, json::string),
        Kind::Map(_) => out.extend_from_slice(b"[]"),
        Kind::Struct(fields) => {
            json::object(fields.iter().map(|(name, field)| (name.as_str(), field)), out, |field, out| {
                shaped(field, text, out)
            });
        }
    }
}

/// A value that its column's type cannot hold: `NaN`, an infinity, or a timestamp that is too late to count.
pub fn special(codec: Codec, text: &str) -> Datum<'_> {
    let is_negative = text.starts_with('-');
    let limit = |smallest, largest| Datum::Integer(if is_negative { smallest } else { largest });
    match codec {
        Codec::DecimalText if text == "NaN" => Datum::Text("NAN"),
        Codec::DecimalText => Datum::Text(if is_negative { "NEGATIVE_INFINITY" } else { "POSITIVE_INFINITY" }),
        Codec::DecimalDouble => text.parse().map_or(Datum::Null, Datum::Float64),
        Codec::IsoInterval => Datum::Text(text),
        Codec::IntervalMicros => limit(i64::MIN, i64::MAX),
        Codec::Temporal { unit, .. } => match unit {
            Unit::IsoDate | Unit::IsoTimestamp(_) => Datum::Text(text),
            Unit::Days | Unit::ConnectDate => codec.apply(limit(i32::MIN.into(), i32::MAX.into())),
            Unit::Nanos => limit(i64::MIN, i64::MAX),
            _ => codec.apply(limit(MINUS_INFINITY_US, INFINITY_US)),
        },
        _ => Datum::Null,
    }
}
