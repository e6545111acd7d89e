//! How a column's values are compared: what its cells and the literals beside it become.
//!
//! A [`Value`] has the order that the database gives the column's type, with nothing rounded. A value that the stored
//! type cannot hold, such as `infinity` or `2024-00-00`, is read from its text as a literal is.

use change::{Column, ColumnType};

use super::number::Number;
use super::sql::tree::Literal;
use super::time::TimeValue;
use crate::comparison::{Collation, Comparison};
use crate::format::datum::Datum;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Number(Number),
    /// See [`float_rank`].
    Float(i64),
    TimeValue(TimeValue),
    Bytes(Vec<u8>),
}

/// An integer with the order of floats in SQL: the two zeros are equal, and `NaN` is equal to itself and above all.
pub(super) fn float_rank(value: f64) -> i64 {
    let magnitude = value.abs().to_bits().cast_signed();
    match value {
        _ if value.is_nan() => i64::MAX,
        _ if value < 0.0 => -magnitude,
        _ => magnitude,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Comparator {
    /// Integers, decimals, booleans and bits.
    Exact {
        scale: i8,
    },
    /// Numbers that are stored as text.
    Digits,
    /// With `rounds_strings`, a literal in quotes is first rounded to a single's precision.
    Float {
        rounds_strings: bool,
        has_nan: bool,
    },
    /// A database that `takes_any_day` has such days as the 30th of February.
    Date {
        takes_any_day: bool,
    },
    DateTime {
        is_instant: bool,
        takes_any_day: bool,
    },
    Time,
    ZonedTime,
    Interval,
    Text(Collation),
    Uuid,
    /// An enum that is ordered as its labels were declared.
    Labels(Vec<String>),
    Binary,
    /// It can only be tested for `NULL`.
    Opaque,
}

impl Comparator {
    pub fn of(column: &Column, comparison: Comparison) -> Self {
        use ColumnType as Type;
        let Comparison { collation, takes_any_day, has_nan, rounds_quoted_floats, orders_by_declaration } = comparison;
        match &column.kind {
            Type::Boolean | Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => Self::Exact { scale: 0 },
            Type::UInt8 | Type::UInt16 | Type::UInt32 | Type::UInt64 => Self::Exact { scale: 0 },
            Type::Bits { .. } | Type::Year => Self::Exact { scale: 0 },
            Type::Decimal { scale, .. } | Type::Money { scale } => Self::Exact { scale: *scale },
            Type::Numeric { .. } => Self::Digits,
            Type::Float32 => Self::Float { rounds_strings: rounds_quoted_floats, has_nan },
            Type::Float64 => Self::Float { rounds_strings: false, has_nan },
            Type::Date => Self::Date { takes_any_day },
            Type::DateTime { .. } => Self::DateTime { is_instant: false, takes_any_day },
            Type::Timestamp { .. } => Self::DateTime { is_instant: true, takes_any_day },
            Type::Time { .. } | Type::TimeOfDay { .. } => Self::Time,
            Type::ZonedTime => Self::ZonedTime,
            Type::Interval => Self::Interval,
            Type::Uuid => Self::Uuid,
            Type::Enum { labels } if orders_by_declaration => Self::Labels(labels.clone()),
            Type::Text | Type::Enum { .. } | Type::Set { .. } | Type::BitString => Self::Text(collation),
            Type::Json
            | Type::Xml
            | Type::Ltree
            | Type::TsVector
            | Type::Hstore
            | Type::SparseEmbedding
            | Type::Other => Self::Text(Collation::default().unordered(true)),
            Type::Binary => Self::Binary,
            Type::Geometry | Type::Vector | Type::Point | Type::Geography => Self::Opaque,
            Type::Embedding { .. } | Type::List { .. } => Self::Opaque,
        }
    }

    /// How `LIKE`, `LOWER` and `UPPER` see it, if it is text.
    pub fn as_text(&self) -> Option<Collation> {
        match self {
            Self::Text(collation) => Some(*collation),
            Self::Uuid | Self::Labels(_) => Some(Collation::default()),
            _ => None,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Exact { .. } | Self::Digits | Self::Float { .. })
    }

    pub fn is_date(&self) -> bool {
        matches!(self, Self::Date { .. } | Self::DateTime { .. })
    }

    /// Whether cells are compared as the bytes that are stored.
    pub fn is_plain_bytes(&self) -> bool {
        matches!(self, Self::Uuid | Self::Binary) || matches!(self, Self::Text(collation) if collation.is_plain())
    }

    /// What a literal beside it looks like, for an error.
    pub fn example(&self) -> &'static str {
        match self {
            Self::Exact { .. } | Self::Digits | Self::Float { .. } => "a number",
            Self::Date { .. } => "a date such as '2024-02-29'",
            Self::DateTime { is_instant: false, .. } => "a time without a zone, such as '2024-02-29 13:14:15'",
            Self::DateTime { .. } => "a time such as '2024-02-29 13:14:15+01:00'",
            Self::Time => "a time such as '13:14:15'",
            Self::ZonedTime => "a time such as '13:14:15+01:00'",
            Self::Interval => "an interval such as '2 days 3 hours'",
            Self::Text(_) => "text in single quotes",
            Self::Uuid => "a UUID in single quotes",
            Self::Labels(_) => "one of its labels in single quotes",
            Self::Binary => "bytes such as x'4f4b'",
            Self::Opaque => "nothing: only IS NULL applies to it",
        }
    }

    /// The value of a stored integer, for a column that is stored as integers. It never falls as they rise.
    pub fn of_integer(&self, stored: i128) -> Option<Value> {
        Some(match self {
            Self::Exact { scale } => Value::Number(Number::scaled(itoa::Buffer::new().format(stored), *scale)),
            Self::Date { .. } => Value::TimeValue(TimeValue::days(stored)),
            Self::DateTime { .. } | Self::Time => Value::TimeValue(TimeValue::micros(stored)),
            _ => return None,
        })
    }

    pub fn of_cell(&self, cell: Datum<'_>) -> Option<Value> {
        match (cell, self) {
            (Datum::Boolean(value), _) => self.of_integer(value.into()),
            (Datum::Integer(value), _) => self.of_integer(value.into()),
            (Datum::Unsigned(value), _) => self.of_integer(value.into()),
            (Datum::Decimal { unscaled, scale, .. }, _) => {
                Some(Value::Number(Number::scaled(&unscaled.to_string(), scale)))
            }
            (Datum::Float32(value), _) => Some(Value::Float(float_rank(value.into()))),
            (Datum::Float64(value), _) => Some(Value::Float(float_rank(value))),
            (Datum::Text(text), Self::Text(collation)) => Some(key(*collation, text)),
            (Datum::Text(text), Self::Uuid) => Some(Value::Bytes(text.into())),
            (Datum::Text(text), _) => self.of_text(text),
            (Datum::Bytes(bytes), _) => Some(Value::Bytes(bytes.to_vec())),
            _ => None,
        }
    }

    pub fn of_text(&self, text: &str) -> Option<Value> {
        let trimmed = text.trim();
        Some(match self {
            Self::Exact { .. } | Self::Digits => Value::Number(Number::parse(trimmed)?),
            Self::Float { rounds_strings: true, .. } => Value::Float(float_rank(trimmed.parse::<f32>().ok()?.into())),
            Self::Float { .. } => Value::Float(float_rank(Number::parse(trimmed)?.to_float())),
            Self::Date { takes_any_day } => Value::TimeValue(TimeValue::of_date(trimmed, false, *takes_any_day)?),
            Self::DateTime { is_instant, takes_any_day } => {
                Value::TimeValue(TimeValue::of_date(trimmed, *is_instant, *takes_any_day)?)
            }
            Self::Time => Value::TimeValue(TimeValue::of_time(trimmed)?),
            Self::ZonedTime => Value::TimeValue(TimeValue::of_zoned_time(trimmed)?),
            Self::Interval => Value::TimeValue(TimeValue::of_interval(trimmed)?),
            Self::Text(collation) => key(collation.without_case(), text),
            Self::Uuid => Value::Bytes(uuid::Uuid::try_parse(trimmed).ok()?.to_string().into_bytes()),
            Self::Labels(labels) => {
                Value::TimeValue(TimeValue::micros(labels.iter().position(|each| each == text)? as i128))
            }
            Self::Binary => Value::Bytes(text.strip_prefix("\\x").map_or_else(|| Some(text.into()), unhex)?),
            Self::Opaque => return None,
        })
    }

    pub fn of_literal(&self, literal: &Literal) -> Option<Value> {
        let in_radix = |digits, radix| self.of_text(&u128::from_str_radix(digits, radix).ok()?.to_string());
        match (literal, self) {
            (Literal::Text(text), Self::Exact { scale: 0 }) => match text.to_ascii_lowercase().as_str() {
                "t" | "true" => self.of_integer(1),
                "f" | "false" => self.of_integer(0),
                _ => self.of_text(text),
            },
            (Literal::Text(text), _) => self.of_text(text),
            (Literal::Number(text), Self::Float { .. }) => {
                Some(Value::Float(float_rank(Number::parse(text)?.to_float())))
            }
            (Literal::Number(text), Self::Exact { .. } | Self::Digits) => self.of_text(text),
            (Literal::Boolean(value), _) if self.is_number() => self.of_text(if *value { "1" } else { "0" }),
            (Literal::Hex(digits), Self::Binary) => unhex(digits).map(Value::Bytes),
            (Literal::Hex(digits), _) if self.is_number() => in_radix(digits, 16),
            (Literal::Bits(digits), Self::Text(_)) => self.of_text(digits),
            (Literal::Bits(digits), _) if self.is_number() => in_radix(digits, 2),
            _ => None,
        }
    }
}

fn key(collation: Collation, text: &str) -> Value {
    let mut key = Vec::with_capacity(text.len());
    collation.write_key(text, &mut key);
    Value::Bytes(key)
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
    let nibble = |digit: u8| char::from(digit).to_digit(16).map(|nibble| nibble as u8);
    pairs.iter().map(|[high, low]| Some(nibble(*high)? << 4 | nibble(*low)?)).collect()
}
