//! From a column's true type and the handling modes to the schema that Debezium's PostgreSQL connector gives it.

use change::{Column, ColumnType};

use super::scalar::Scalar;
use crate::format::schema::{Primitive, Schema};
use crate::format::types::{self, Codec};
use crate::format::{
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

pub fn column(column: &Column, format: &FormatOptions, numeric: bool) -> (Schema, Scalar) {
    let ColumnType::List { element, .. } = &column.kind else { return scalar(&column.kind, column, format, numeric) };
    let (mut items, scalar) = scalar(element, column, format, numeric);
    // Debezium's schema rules out a null among an enum's labels, which the database does not.
    items.optional |= !matches!(**element, ColumnType::Enum { .. }) || format.unknown_types == UnknownMode::Text;
    (items.array(), scalar)
}

fn scalar(kind: &ColumnType, column: &Column, format: &FormatOptions, numeric: bool) -> (Schema, Scalar) {
    let text = |name| (Primitive::String.required().named(name), Scalar::AS_STORED);
    let times = format.times.unwrap_or(TimeMode::Adaptive);
    let temporal =
        |(primitive, name, unit): types::Temporal| (primitive.required().named(name), Scalar::Temporal(unit));
    match kind {
        ColumnType::Decimal { .. } | ColumnType::Numeric { .. } | ColumnType::Money { .. } => {
            decimal(kind, format, numeric)
        }
        ColumnType::Float32 => (Primitive::Float.required(), Scalar::AS_STORED),
        ColumnType::BitString => match column.length.unwrap_or_default() {
            ..=1 => (Primitive::Boolean.required(), Scalar::Bit),
            length => {
                (Primitive::Bytes.required().named("io.debezium.data.Bits").parameter("length", length), Scalar::Bits)
            }
        },
        ColumnType::Date => temporal(types::date(times)),
        ColumnType::TimeOfDay { digits } => temporal(types::time(times, *digits)),
        ColumnType::DateTime { digits } => temporal(types::date_time(times, *digits)),
        ColumnType::Timestamp { digits } => temporal(types::instant(*digits)),
        ColumnType::ZonedTime => (text("io.debezium.time.ZonedTime").0, Scalar::ZonedTime),
        ColumnType::Interval => match format.intervals {
            IntervalMode::Numeric => {
                (Primitive::Int64.required().named("io.debezium.time.MicroDuration"), Scalar::Duration)
            }
            IntervalMode::String => (text("io.debezium.time.Interval").0, Scalar::IsoInterval),
        },
        ColumnType::Text => (Primitive::String.required(), Scalar::AS_STORED),
        ColumnType::Uuid => text("io.debezium.data.Uuid"),
        ColumnType::Xml => text("io.debezium.data.Xml"),
        ColumnType::Ltree => text("io.debezium.data.Ltree"),
        ColumnType::TsVector => text("io.debezium.data.Tsvector"),
        ColumnType::Hstore => match format.hstore {
            HstoreMode::Json => text("io.debezium.data.Json"),
            HstoreMode::Map => {
                (Schema::map(Primitive::String.required(), Primitive::String.optional()), Scalar::Shared(Codec::Json))
            }
        },
        ColumnType::Other => match (format.unknown_types, format.binary) {
            (UnknownMode::Text | UnknownMode::Omit, _) => (Primitive::String.required(), Scalar::AS_STORED),
            (UnknownMode::Binary, BinaryMode::Bytes) => (Primitive::Bytes.required(), Scalar::TextBytes(format.binary)),
            (UnknownMode::Binary, mode) => (Primitive::String.required(), Scalar::TextBytes(mode)),
        },
        ColumnType::Embedding { .. } | ColumnType::SparseEmbedding => embedding(kind),
        ColumnType::Point | ColumnType::Geometry | ColumnType::Geography => geometry(kind),
        shared => {
            let (schema, codec) =
                types::describe_type(&Column { kind: shared.clone(), ..column.clone() }, format, numeric);
            (schema, Scalar::Shared(codec))
        }
    }
}

fn decimal(kind: &ColumnType, format: &FormatOptions, numeric: bool) -> (Schema, Scalar) {
    let scaled = |scale: i16| {
        Primitive::Bytes.required().named("org.apache.kafka.connect.data.Decimal").parameter("scale", scale)
    };
    let declared = |precision: u16, scale| scaled(scale).parameter("connect.decimal.precision", precision);
    match (format.decimals, kind) {
        (DecimalMode::String, _) => (Primitive::String.required(), Scalar::DecimalText),
        (DecimalMode::Double, _) => (Primitive::Double.required(), Scalar::DecimalDouble),
        (DecimalMode::Precise, &ColumnType::Decimal { precision, scale }) => {
            (declared(precision.into(), scale.into()), Scalar::Shared(Codec::Decimal { numeric }))
        }
        (DecimalMode::Precise, &ColumnType::Money { scale }) => {
            let scale = format.money_digits.map_or(scale, |digits| digits.min(MONEY_MAX_DIGITS).cast_signed());
            (scaled(scale.into()), Scalar::Money { scale, numeric })
        }
        (DecimalMode::Precise, &ColumnType::Numeric { declared: Some((precision, scale)) }) => {
            (declared(precision, scale), Scalar::Digits { scale, numeric })
        }
        (DecimalMode::Precise, _) => {
            let fields =
                Schema::structure([("scale", Primitive::Int32.required()), ("value", Primitive::Bytes.required())]);
            let named = fields.named("io.debezium.data.VariableScaleDecimal");
            (Schema { doc: Some("Variable scaled decimal"), ..named }, Scalar::VariableScale)
        }
    }
}

fn embedding(kind: &ColumnType) -> (Schema, Scalar) {
    match kind {
        ColumnType::Embedding { half: true } => {
            (Primitive::Float.required().array().named("io.debezium.data.FloatVector"), Scalar::AS_STORED)
        }
        ColumnType::Embedding { half: false } => {
            (Primitive::Double.required().array().named("io.debezium.data.DoubleVector"), Scalar::Respelled)
        }
        _ => {
            let values = Schema::map(Primitive::Int16.required(), Primitive::Double.required());
            let fields = Schema::structure([("dimensions", Primitive::Int16.required()), ("vector", values)]);
            (
                Schema { doc: Some("Sparse double vector"), ..fields.named("io.debezium.data.SparseDoubleVector") },
                Scalar::Sparse,
            )
        }
    }
}

fn geometry(kind: &ColumnType) -> (Schema, Scalar) {
    let (mut schema, codec) = types::geometry(*kind == ColumnType::Point);
    if *kind == ColumnType::Geography {
        schema = Schema { doc: Some("Geography"), ..schema.named("io.debezium.data.geometry.Geography") };
    }
    (schema, Scalar::Shared(codec))
}
