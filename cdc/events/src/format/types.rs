//! Debezium's schema and codec for each type, where its connectors agree. A dialect starts from these.

use arrow_buffer::i256;
use change::{Column, ColumnType, DefaultValue};

use super::calendar::Fraction;
use super::codec::{Codec, Unit};
use super::datum::Datum;
use super::options::{BinaryMode, DecimalMode, FormatOptions, TimeMode, UnsignedMode};
use super::schema::{Primitive, Schema};

/// A temporal type's primitive, logical name and unit.
pub type Temporal = (Primitive, &'static str, Unit);

pub fn date(mode: TimeMode) -> Temporal {
    match mode {
        TimeMode::Connect => (Primitive::Int32, "org.apache.kafka.connect.data.Date", Unit::ConnectDate),
        TimeMode::Isostring => (Primitive::String, "io.debezium.time.IsoDate", Unit::IsoDate),
        _ => (Primitive::Int32, "io.debezium.time.Date", Unit::Days),
    }
}

pub fn time(mode: TimeMode, digits: u8) -> Temporal {
    match mode {
        TimeMode::Connect => (Primitive::Int32, "org.apache.kafka.connect.data.Time", Unit::ConnectTime),
        TimeMode::Isostring => (Primitive::String, "io.debezium.time.IsoTime", Unit::IsoTime),
        TimeMode::Nanoseconds => (Primitive::Int64, "io.debezium.time.NanoTime", Unit::Nanos),
        TimeMode::Adaptive if digits <= 3 => (Primitive::Int32, "io.debezium.time.Time", Unit::TimeMillis),
        _ => (Primitive::Int64, "io.debezium.time.MicroTime", Unit::AsStored),
    }
}

pub fn date_time(mode: TimeMode, digits: u8) -> Temporal {
    match mode {
        TimeMode::Connect => (Primitive::Int64, "org.apache.kafka.connect.data.Timestamp", Unit::ConnectTimestamp),
        TimeMode::Isostring => {
            (Primitive::String, "io.debezium.time.IsoTimestamp", Unit::IsoTimestamp(Fraction::Shortest))
        }
        TimeMode::Nanoseconds => (Primitive::Int64, "io.debezium.time.NanoTimestamp", Unit::Nanos),
        TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds if digits <= 3 => {
            (Primitive::Int64, "io.debezium.time.Timestamp", Unit::Millis)
        }
        _ => (Primitive::Int64, "io.debezium.time.MicroTimestamp", Unit::AsStored),
    }
}

pub fn instant(digits: u8) -> Temporal {
    (Primitive::String, "io.debezium.time.ZonedTimestamp", Unit::IsoTimestamp(Fraction::Digits(digits)))
}

pub fn temporal((primitive, name, unit): Temporal) -> (Schema, Codec) {
    (primitive.required().named(name), Codec::Temporal { unit, required: false })
}

/// A logical type whose values are the stored texts.
pub fn named_text(name: &str) -> (Schema, Codec) {
    (Primitive::String.required().named(name), Codec::AsStored)
}

/// `numeric` is the converter's `decimal.format`. A type that the connectors do not share is a string.
pub fn standard(kind: &ColumnType, format: &FormatOptions, numeric: bool) -> (Schema, Codec) {
    let plain = |primitive: Primitive| (primitive.required(), Codec::AsStored);
    let labelled = |name, labels: &[String]| {
        (Primitive::String.required().named(name).parameter("allowed", allowed(labels)), Codec::AsStored)
    };
    let times = format.times.unwrap_or_default();
    match kind {
        ColumnType::Boolean => plain(Primitive::Boolean),
        ColumnType::Int8 | ColumnType::UInt8 | ColumnType::Int16 => plain(Primitive::Int16),
        ColumnType::UInt16 | ColumnType::Int32 => plain(Primitive::Int32),
        ColumnType::UInt32 | ColumnType::Int64 => plain(Primitive::Int64),
        ColumnType::UInt64 => match format.unsigned_bigint {
            UnsignedMode::Long => (Primitive::Int64.required(), Codec::Signed),
            UnsignedMode::Precise => (decimal(20, 0), Codec::Decimal { numeric }),
            // Connect reads a `Decimal` from a JSON number too, and has no other type that is wide enough.
            UnsignedMode::Exact => (decimal(20, 0), Codec::Decimal { numeric: true }),
        },
        ColumnType::Float32 => plain(Primitive::Float),
        ColumnType::Float64 => plain(Primitive::Double),
        ColumnType::Decimal { precision, scale } => match format.decimals {
            DecimalMode::String => (Primitive::String.required(), Codec::DecimalText),
            DecimalMode::Double => (Primitive::Double.required(), Codec::DecimalDouble),
            DecimalMode::Precise => (decimal(*precision, *scale), Codec::Decimal { numeric }),
        },
        ColumnType::Json => named_text("io.debezium.data.Json"),
        ColumnType::Enum { labels } => labelled("io.debezium.data.Enum", labels),
        ColumnType::Set { labels } => labelled("io.debezium.data.EnumSet", labels),
        ColumnType::Binary if format.binary == BinaryMode::Bytes => plain(Primitive::Bytes),
        ColumnType::Binary => (Primitive::String.required(), Codec::Binary(format.binary)),
        ColumnType::Bits { count: ..=1 } => (Primitive::Boolean.required(), Codec::Bit),
        ColumnType::Bits { count } => (
            Primitive::Bytes.required().named("io.debezium.data.Bits").parameter("length", count),
            Codec::Bits { bytes: count.div_ceil(8) },
        ),
        ColumnType::Date => temporal(date(times)),
        ColumnType::Time { digits } => temporal(time(times, *digits)),
        ColumnType::DateTime { digits } => temporal(date_time(times, *digits)),
        ColumnType::Timestamp { digits } => temporal(instant(*digits)),
        ColumnType::Year => (Primitive::Int32.required().named("io.debezium.time.Year"), Codec::AsStored),
        ColumnType::Geometry => geometry(false),
        ColumnType::Vector => {
            (Primitive::Float.required().array().named("io.debezium.data.FloatVector"), Codec::Vector)
        }
        _ => plain(Primitive::String),
    }
}

/// The labels, escaped as in a `CREATE TABLE`, and so that a consumer can split them again.
fn allowed(labels: &[String]) -> String {
    let escapes = [('\\', r"\\"), (',', r"\,"), ('\n', r"\n"), ('\r', r"\r"), ('\0', r"\0")];
    let escaped = |label: &String| escapes.iter().fold(label.clone(), |label, (from, to)| label.replace(*from, to));
    labels.iter().map(escaped).collect::<Vec<_>>().join(",")
}

fn decimal(precision: u8, scale: i8) -> Schema {
    let schema = Primitive::Bytes.required().named("org.apache.kafka.connect.data.Decimal");
    schema.parameter("scale", scale).parameter("connect.decimal.precision", precision)
}

pub fn geometry(is_point: bool) -> (Schema, Codec) {
    let coordinate = Primitive::Double.required();
    let srid = ("srid", Primitive::Int32.optional());
    let schema = if is_point {
        let fields = [("x", coordinate.clone()), ("y", coordinate), ("wkb", Primitive::Bytes.optional()), srid];
        Schema { doc: Some("Geometry (POINT)"), ..Schema::structure(fields).named("io.debezium.data.geometry.Point") }
    } else {
        let schema = Schema::structure([("wkb", Primitive::Bytes.required()), srid]).optional();
        Schema { doc: Some("Geometry"), ..schema.named("io.debezium.data.geometry.Geometry") }
    };
    (schema, Codec::Geometry { is_point })
}

/// A column's default, as its schema has it.
pub fn default_of<'a>(column: &Column, default: &'a DefaultValue, codec: Codec) -> Datum<'a> {
    let stored = match (default, &column.kind) {
        // Debezium gives the epoch for the time of the insert, but nothing on a `TIMESTAMP` that can be null.
        (DefaultValue::Now, ColumnType::DateTime { .. } | ColumnType::Date) => Datum::Integer(0),
        (DefaultValue::Now | DefaultValue::ZeroDate | DefaultValue::Computed, _) => Datum::Null,
        (DefaultValue::Integer(value), ColumnType::Boolean) => Datum::Boolean(*value != 0),
        // Unlike a value, a default that is too large does not wrap.
        (DefaultValue::Integer(value), _) if codec == Codec::Signed => {
            Datum::Integer((*value).try_into().unwrap_or(i64::MAX))
        }
        (DefaultValue::Integer(value), ColumnType::UInt64 | ColumnType::Bits { .. }) => {
            u64::try_from(*value).map_or(Datum::Null, Datum::Unsigned)
        }
        (DefaultValue::Integer(value), _) => i64::try_from(*value).map_or(Datum::Null, Datum::Integer),
        // The default of a `FLOAT(7,3)` has the digits that were declared, although its values are widened.
        (DefaultValue::Float(value), _) if codec == Codec::Widened => {
            Datum::Float64((*value as f32).to_string().parse().unwrap_or(*value))
        }
        (DefaultValue::Float(value), ColumnType::Float32) => Datum::Float32(*value as f32),
        (DefaultValue::Float(value), _) => Datum::Float64(*value),
        (DefaultValue::Decimal(digits), ColumnType::Decimal { scale, .. }) => {
            i256::from_string(&digits.replace('.', "")).map_or(Datum::Null, |unscaled| Datum::Decimal {
                unscaled,
                scale: *scale,
                numeric: false,
            })
        }
        (DefaultValue::Decimal(text) | DefaultValue::Text(text), _) => Datum::Text(text),
        (DefaultValue::Bytes(bytes), _) => Datum::Bytes(bytes),
    };
    codec.apply(stored)
}
