//! A column's default, from the expression that `pg_get_expr` prints.

use change::clock::Interval;
use change::{ColumnType, DefaultValue};

use super::{number, temporal};

/// The types whose defaults Debezium puts in schemas, besides enums.
const TYPES: &[&str] = &[
    "bit",
    "varbit",
    "bool",
    "bpchar",
    "varchar",
    "text",
    "numeric",
    "float4",
    "float8",
    "int2",
    "int4",
    "int8",
    "json",
    "jsonb",
    "xml",
    "uuid",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "interval",
];
const CLOCKS: &[&str] = &["CURRENT_TIMESTAMP", "CURRENT_TIME", "CURRENT_DATE", "LOCALTIME", "LOCALTIMESTAMP"];

pub fn parse(expression: &str, type_name: &str, kind: &ColumnType, length: u32) -> Option<DefaultValue> {
    match kind {
        ColumnType::Enum { .. } => literal(expression).map(DefaultValue::Text),
        ColumnType::Other => None,
        _ if !TYPES.contains(&type_name) => None,
        _ if CLOCKS.contains(&expression) || is_call(expression) => Some(DefaultValue::Computed),
        _ if type_name == "bpchar" => Some(DefaultValue::Text(padded(literal(expression)?, length))),
        _ => value(literal(expression)?, kind),
    }
}

/// As for Debezium, it is enough that the expression starts with one.
fn is_call(expression: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    let call = expression.strip_prefix('(').unwrap_or(expression).split_once('(');
    call.is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

/// The text of a constant: a bare number or Boolean, or a string with its casts, as `('it''s'::text)::varchar(9)`.
fn literal(expression: &str) -> Option<String> {
    let Some(quoted) = expression.trim_start_matches('(').strip_prefix('\'') else {
        let is_number = expression.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        return (is_number || matches!(expression, "true" | "false")).then(|| expression.to_owned());
    };
    let (text, casts) = quoted.rsplit_once('\'')?;
    let is_one_string = !text.replace("''", "").contains('\'');
    let is_constant =
        !expression.starts_with('(') || (casts.contains(")::") && !casts.contains(['+', '-', '*', '/', '|']));
    (is_one_string && is_constant).then(|| text.replace("''", "'"))
}

fn padded(mut text: String, length: u32) -> String {
    if length != i32::MAX as u32 {
        text.extend(std::iter::repeat_n(' ', (length as usize).saturating_sub(text.chars().count())));
    }
    text
}

fn value(text: String, kind: &ColumnType) -> Option<DefaultValue> {
    let bytes = text.as_bytes();
    let integer = |value: Option<i64>| value.map(|value| DefaultValue::Integer(value.into()));
    match kind {
        ColumnType::Boolean => Some(DefaultValue::Integer(matches!(bytes, b"true" | b"1").into())),
        ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64 => integer(number::integer(bytes)),
        ColumnType::Float32 | ColumnType::Float64 => number::float(bytes).map(DefaultValue::Float),
        ColumnType::Decimal { scale, .. } => number::rescaled(&text, *scale as usize).map(DefaultValue::Decimal),
        ColumnType::Numeric { declared: Some((_, scale)) } => {
            number::rescaled(&text, usize::try_from(*scale).ok()?).map(DefaultValue::Decimal)
        }
        ColumnType::Numeric { declared: None } => number::is_decimal(bytes).then_some(DefaultValue::Decimal(text)),
        ColumnType::Date => integer(temporal::date(bytes).map(i64::from)),
        ColumnType::TimeOfDay { .. } => integer(temporal::time(bytes)),
        ColumnType::DateTime { .. } | ColumnType::Timestamp { .. } => {
            integer(temporal::timestamp(bytes)?.try_into().ok())
        }
        ColumnType::Interval => Interval::parse(bytes).map(|_| DefaultValue::Text(text)),
        _ => Some(DefaultValue::Text(text)),
    }
}
