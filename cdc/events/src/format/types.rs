//! From a column's true type and the handling modes to Debezium's schema and value.

use arrow_buffer::i256;
use change::clock::DAY_US;
use change::{Column, ColumnType, DefaultValue, Engine};

use super::calendar::Fraction;
use super::datum::{Datum, Geometry, Spelled};
use super::schema::{Primitive, Schema};
use super::{BinaryMode, DecimalMode, FormatOptions, TimeMode, UnsignedMode, number};

/// Turns a stored value into the one that its schema describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    AsStored,
    Signed,
    Widened,
    Decimal {
        numeric: bool,
    },
    DecimalText,
    DecimalDouble,
    Binary(BinaryMode),
    Bit,
    Bits {
        bytes: u8,
    },
    Geometry {
        is_point: bool,
    },
    Vector,
    Json,
    /// `required` says that null is not an answer. A zero date, which is stored as null, is then the epoch.
    Temporal {
        unit: Unit,
        required: bool,
    },
}

/// What days or microseconds become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    AsStored,
    Days,
    Millis,
    TimeMillis,
    Nanos,
    ConnectDate,
    ConnectTime,
    ConnectTimestamp,
    IsoDate,
    IsoTime,
    IsoTimestamp(Fraction),
}

impl Codec {
    /// Whether it leaves integers and texts as they are.
    pub fn keeps_plain_values(self) -> bool {
        matches!(self, Self::AsStored | Self::Temporal { unit: Unit::AsStored, .. })
    }

    #[inline]
    pub fn apply(self, stored: Datum<'_>) -> Datum<'_> {
        if matches!(self, Self::AsStored) { stored } else { self.convert(stored) }
    }

    fn convert(self, stored: Datum<'_>) -> Datum<'_> {
        match (self, stored) {
            (Self::Temporal { unit, required }, Datum::Integer(value)) => unit.convert(value, required),
            (Self::Temporal { unit, required: true }, Datum::Null) => unit.epoch(),
            (Self::Signed, Datum::Unsigned(value)) => Datum::Integer(value.cast_signed()),
            (Self::Widened, Datum::Float32(value)) => Datum::Float64(value.into()),
            (Self::Decimal { numeric }, Datum::Unsigned(value)) => {
                Datum::Decimal { unscaled: i256::from_i128(value.into()), scale: 0, numeric }
            }
            (Self::Decimal { numeric }, Datum::Decimal { unscaled, scale, .. }) => {
                Datum::Decimal { unscaled, scale, numeric }
            }
            (Self::DecimalText, Datum::Decimal { unscaled, scale, .. }) => {
                Datum::Spelled(Spelled::Decimal(unscaled, scale))
            }
            (Self::DecimalDouble, Datum::Decimal { unscaled, scale, .. }) => {
                Datum::Float64(number::decimal_to_double(unscaled, scale))
            }
            (Self::Binary(BinaryMode::Base64), Datum::Bytes(bytes)) => Datum::Spelled(Spelled::Base64(bytes)),
            (Self::Binary(BinaryMode::Base64UrlSafe), Datum::Bytes(bytes)) => {
                Datum::Spelled(Spelled::UrlSafeBase64(bytes))
            }
            (Self::Binary(BinaryMode::Hex), Datum::Bytes(bytes)) => Datum::Spelled(Spelled::Hex(bytes)),
            (Self::Bit, Datum::Unsigned(value)) => Datum::Boolean(value != 0),
            (Self::Bits { bytes }, Datum::Unsigned(value)) => Datum::Bits { value, bytes },
            (Self::Geometry { is_point }, Datum::Bytes(stored)) => Datum::Geometry(Geometry { stored, is_point }),
            (Self::Vector, Datum::Bytes(bytes)) => Datum::Vector(bytes),
            (Self::Json, Datum::Text(text)) => Datum::Json(text),
            _ => stored,
        }
    }
}

impl Unit {
    fn convert(self, value: i64, required: bool) -> Datum<'static> {
        match self {
            // As in Debezium, a value that the mode's type cannot hold is null where null is allowed.
            Self::ConnectTime | Self::IsoTime if !required && !(0..=DAY_US).contains(&value) => Datum::Null,
            Self::Nanos if !required && value.checked_mul(1000).is_none() => Datum::Null,
            Self::AsStored | Self::Days => Datum::Integer(value),
            Self::Millis => Datum::Integer(value.div_euclid(1000)),
            Self::TimeMillis => Datum::Integer(value / 1000),
            Self::Nanos => Datum::Integer(value.saturating_mul(1000)),
            Self::ConnectDate => Datum::Days(value),
            Self::ConnectTime => Datum::TimeMs(value / 1000),
            Self::ConnectTimestamp => Datum::TimestampMs(value.div_euclid(1000)),
            Self::IsoDate => Datum::Spelled(Spelled::Date(value)),
            Self::IsoTime => Datum::Spelled(Spelled::Time(value)),
            Self::IsoTimestamp(fraction) => Datum::Spelled(Spelled::Timestamp(value, fraction)),
        }
    }

    /// What stands in for a value that does not exist. It never has a fraction.
    fn epoch(self) -> Datum<'static> {
        match self {
            Self::IsoTimestamp(_) => Self::IsoTimestamp(Fraction::Shortest),
            other => other,
        }
        .convert(0, true)
    }
}

/// `numeric` is the converter's `decimal.format`, which the key and the value each have.
pub fn describe(column: &Column, format: &FormatOptions, numeric: bool) -> (Schema, Codec) {
    let (mut schema, codec) = describe_type(column, format, numeric);
    schema.optional |= column.nullable;
    let default = column.default.as_ref().map_or(Datum::Null, |default| default_of(column, default, codec));
    (schema.with_default(default), codec)
}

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

pub fn describe_type(column: &Column, format: &FormatOptions, numeric: bool) -> (Schema, Codec) {
    let plain = |primitive: Primitive| (primitive.required(), Codec::AsStored);
    let text = |name| Primitive::String.required().named(name);
    let labelled = |name, labels: &[String]| (text(name).parameter("allowed", allowed(labels)), Codec::AsStored);
    let temporal = |(primitive, name, unit): Temporal| {
        (primitive.required().named(name), Codec::Temporal { unit, required: !column.nullable })
    };
    match &column.kind {
        ColumnType::Boolean => plain(Primitive::Boolean),
        ColumnType::Int8 | ColumnType::UInt8 | ColumnType::Int16 => plain(Primitive::Int16),
        ColumnType::UInt32 if column.type_name.starts_with("MEDIUMINT") => plain(Primitive::Int32),
        ColumnType::UInt16 | ColumnType::Int32 => plain(Primitive::Int32),
        ColumnType::UInt32 | ColumnType::Int64 => plain(Primitive::Int64),
        ColumnType::UInt64 => match format.unsigned_bigint {
            UnsignedMode::Long => (Primitive::Int64.required(), Codec::Signed),
            UnsignedMode::Precise => (decimal(20, 0), Codec::Decimal { numeric }),
            // Connect reads a `Decimal` from a JSON number too, and has no other type that is wide enough.
            UnsignedMode::Exact => (decimal(20, 0), Codec::Decimal { numeric: true }),
        },
        ColumnType::Float32 if column.scale.is_some() => (Primitive::Double.required(), Codec::Widened),
        ColumnType::Float32 => plain(Primitive::Float),
        ColumnType::Float64 => plain(Primitive::Double),
        ColumnType::Decimal { precision, scale } => match format.decimals {
            DecimalMode::String => (Primitive::String.required(), Codec::DecimalText),
            DecimalMode::Double => (Primitive::Double.required(), Codec::DecimalDouble),
            DecimalMode::Precise => (decimal(*precision, *scale), Codec::Decimal { numeric }),
        },
        ColumnType::Text if column.type_name == "UUID" && format.connector != Some(Engine::Mysql) => {
            (text("io.debezium.data.Uuid"), Codec::AsStored)
        }
        ColumnType::Text => plain(Primitive::String),
        ColumnType::Json => (text("io.debezium.data.Json"), Codec::AsStored),
        ColumnType::Enum { labels } => labelled("io.debezium.data.Enum", labels),
        ColumnType::Set { labels } => labelled("io.debezium.data.EnumSet", labels),
        ColumnType::Binary if format.binary == BinaryMode::Bytes => plain(Primitive::Bytes),
        ColumnType::Binary => (Primitive::String.required(), Codec::Binary(format.binary)),
        ColumnType::Bits { count: ..=1 } => (Primitive::Boolean.required(), Codec::Bit),
        ColumnType::Bits { count } => (
            Primitive::Bytes.required().named("io.debezium.data.Bits").parameter("length", count),
            Codec::Bits { bytes: count.div_ceil(8) },
        ),
        ColumnType::Date => temporal(date(format.times.unwrap_or_default())),
        ColumnType::Time { digits } => temporal(time(format.times.unwrap_or_default(), *digits)),
        ColumnType::DateTime { digits } => temporal(date_time(format.times.unwrap_or_default(), *digits)),
        ColumnType::Timestamp { digits } => temporal(instant(*digits)),
        ColumnType::Year => (Primitive::Int32.required().named("io.debezium.time.Year"), Codec::AsStored),
        ColumnType::Geometry => geometry(column.type_name == "POINT"),
        ColumnType::Vector => {
            (Primitive::Float.required().array().named("io.debezium.data.FloatVector"), Codec::Vector)
        }
        // PostgreSQL's own types, which `postgres` describes.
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
    let (coordinate, srid) = (Primitive::Double.required(), ("srid", Primitive::Int32.optional()));
    let schema = if is_point {
        let fields = [("x", coordinate.clone()), ("y", coordinate), ("wkb", Primitive::Bytes.optional()), srid];
        Schema { doc: Some("Geometry (POINT)"), ..Schema::structure(fields).named("io.debezium.data.geometry.Point") }
    } else {
        let schema = Schema::structure([("wkb", Primitive::Bytes.required()), srid]).optional();
        Schema { doc: Some("Geometry"), ..schema.named("io.debezium.data.geometry.Geometry") }
    };
    (schema, Codec::Geometry { is_point })
}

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
