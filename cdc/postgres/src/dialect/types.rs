//! From a column's true type and the handling modes to the schema that Debezium's PostgreSQL connector gives it.

use change::{Column, ColumnType};
use events::format::codec::Codec;
use events::format::schema::{Primitive, Schema};
use events::format::types::{self, named_text, temporal};
use events::format::{
    BinaryMode, DecimalMode, FormatOptions, HstoreMode, IntervalMode, MONEY_MAX_DIGITS, TimeMode, UnknownMode,
};

/// Whether the mode leaves the column out of events, as Debezium does those of the types that it does not know.
pub fn is_omitted(column: &Column, mode: UnknownMode) -> bool {
    use ColumnType::{BitString, Interval, Money, Other, Point, Xml};
    match (&column.kind, mode) {
        (_, UnknownMode::Text) => false,
        (ColumnType::List { element, of_domain }, _) => match **element {
            _ if *of_domain => mode == UnknownMode::Omit,
            Other => mode == UnknownMode::Omit,
            Money { .. } | Interval | BitString | Xml | Point => true,
            _ => column.type_name == "_NAME",
        },
        (kind, _) => *kind == Other && mode == UnknownMode::Omit,
    }
}

pub fn column(column: &Column, format: &FormatOptions, numeric: bool) -> (Schema, Codec) {
    let ColumnType::List { element, .. } = &column.kind else { return scalar(&column.kind, column, format, numeric) };
    let (mut items, codec) = scalar(element, column, format, numeric);
    // Debezium's schema rules out a null among an enum's labels, which the database does not.
    items.optional |= !matches!(**element, ColumnType::Enum { .. }) || format.unknown_types == UnknownMode::Text;
    (items.array(), codec)
}

fn scalar(kind: &ColumnType, column: &Column, format: &FormatOptions, numeric: bool) -> (Schema, Codec) {
    let times = format.times.unwrap_or(TimeMode::Adaptive);
    match kind {
        ColumnType::Decimal { .. } | ColumnType::Numeric { .. } | ColumnType::Money { .. } => {
            decimal(kind, format, numeric)
        }
        ColumnType::BitString => match column.length.unwrap_or_default() {
            ..=1 => (Primitive::Boolean.required(), Codec::Bit),
            length => (
                Primitive::Bytes.required().named("io.debezium.data.Bits").parameter("length", length),
                Codec::TextBits,
            ),
        },
        ColumnType::Date => temporal(types::date(times)),
        ColumnType::TimeOfDay { digits } => temporal(types::time(times, *digits)),
        ColumnType::DateTime { digits } => temporal(types::date_time(times, *digits)),
        ColumnType::ZonedTime => (named_text("io.debezium.time.ZonedTime").0, Codec::ZonedTime),
        ColumnType::Interval => match format.intervals {
            IntervalMode::Numeric => {
                (Primitive::Int64.required().named("io.debezium.time.MicroDuration"), Codec::IntervalMicros)
            }
            IntervalMode::String => (named_text("io.debezium.time.Interval").0, Codec::IsoInterval),
        },
        ColumnType::Uuid => named_text("io.debezium.data.Uuid"),
        ColumnType::Xml => named_text("io.debezium.data.Xml"),
        ColumnType::Ltree => named_text("io.debezium.data.Ltree"),
        ColumnType::TsVector => named_text("io.debezium.data.Tsvector"),
        ColumnType::Hstore => match format.hstore {
            HstoreMode::Json => named_text("io.debezium.data.Json"),
            HstoreMode::Map => (Schema::map(Primitive::String.required(), Primitive::String.optional()), Codec::Json),
        },
        ColumnType::Other => match (format.unknown_types, format.binary) {
            (UnknownMode::Text | UnknownMode::Omit, _) => (Primitive::String.required(), Codec::AsStored),
            (UnknownMode::Binary, BinaryMode::Bytes) => (Primitive::Bytes.required(), Codec::TextBytes(format.binary)),
            (UnknownMode::Binary, mode) => (Primitive::String.required(), Codec::TextBytes(mode)),
        },
        ColumnType::Embedding { .. } | ColumnType::SparseEmbedding => embedding(kind),
        ColumnType::Point | ColumnType::Geometry | ColumnType::Geography => geometry(kind),
        shared => types::standard(shared, format, numeric),
    }
}

fn decimal(kind: &ColumnType, format: &FormatOptions, numeric: bool) -> (Schema, Codec) {
    let scaled = |scale: i16| {
        Primitive::Bytes.required().named("org.apache.kafka.connect.data.Decimal").parameter("scale", scale)
    };
    let declared = |precision: u16, scale| scaled(scale).parameter("connect.decimal.precision", precision);
    match (format.decimals, kind) {
        (DecimalMode::String, _) => (Primitive::String.required(), Codec::DecimalText),
        (DecimalMode::Double, _) => (Primitive::Double.required(), Codec::DecimalDouble),
        (DecimalMode::Precise, &ColumnType::Decimal { precision, scale }) => {
            (declared(precision.into(), scale.into()), Codec::Decimal { numeric })
        }
        (DecimalMode::Precise, &ColumnType::Money { scale }) => {
            let scale = format.money_digits.map_or(scale, |digits| digits.min(MONEY_MAX_DIGITS).cast_signed());
            (scaled(scale.into()), Codec::Rescaled { scale, numeric })
        }
        (DecimalMode::Precise, &ColumnType::Numeric { declared: Some((precision, scale)) }) => {
            (declared(precision, scale), Codec::Digits { scale, numeric })
        }
        (DecimalMode::Precise, _) => {
            let fields =
                Schema::structure([("scale", Primitive::Int32.required()), ("value", Primitive::Bytes.required())]);
            let named = fields.named("io.debezium.data.VariableScaleDecimal");
            (Schema { doc: Some("Variable scaled decimal"), ..named }, Codec::VariableScale)
        }
    }
}

fn embedding(kind: &ColumnType) -> (Schema, Codec) {
    match kind {
        ColumnType::Embedding { half: true } => {
            (Primitive::Float.required().array().named("io.debezium.data.FloatVector"), Codec::AsStored)
        }
        ColumnType::Embedding { half: false } => {
            (Primitive::Double.required().array().named("io.debezium.data.DoubleVector"), Codec::ShortestDouble)
        }
        _ => {
            let values = Schema::map(Primitive::Int16.required(), Primitive::Double.required());
            let fields = Schema::structure([("dimensions", Primitive::Int16.required()), ("vector", values)]);
            (
                Schema { doc: Some("Sparse double vector"), ..fields.named("io.debezium.data.SparseDoubleVector") },
                Codec::SparseVector,
            )
        }
    }
}

fn geometry(kind: &ColumnType) -> (Schema, Codec) {
    let (mut schema, codec) = types::geometry(*kind == ColumnType::Point);
    if *kind == ColumnType::Geography {
        schema = Schema { doc: Some("Geography"), ..schema.named("io.debezium.data.geometry.Geography") };
    }
    (schema, codec)
}
