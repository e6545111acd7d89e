//! The value that a server stores for a column's `DEFAULT`.

use std::net::{Ipv4Addr, Ipv6Addr};

use change::DefaultValue;

use super::column::Context;
use super::definition::same_name;
use super::temporal::{self, DAY, Precision, SECOND};
use super::{ColumnDef, SqlType, charset, number, zone};
use crate::ddl::Mode;
use crate::ddl::syntax::Literal;
use crate::ddl::text::{decode, decode_padded};
use crate::values::input::big_endian;

impl ColumnDef {
    /// A default takes no part in decoding rows, so one that cannot be worked out is only left out.
    pub(super) fn set_default(&mut self, literal: &Literal, context: &Context<'_>) {
        let is_computed = self.auto_increment || self.generated || self.hidden.is_some();
        self.default = stored(self, literal, context).filter(|_| !is_computed);
        self.spelling.0.default = match literal {
            Literal::Null | Literal::Expression => None,
            Literal::Now => Some("1970-01-01 00:00:00".to_owned()),
            Literal::Boolean(value) => Some(value.to_string().to_uppercase()),
            Literal::Number(digits) => Some(digits.clone()),
            Literal::Bytes(bytes) if matches!(self.sql_type, SqlType::Bit { .. }) => {
                Some(format!("{:b}", big_endian(bytes)))
            }
            _ => text(literal, self.charset.as_deref()),
        };
    }
}

/// MariaDB does not mark a `NOT NULL` column as lacking a default if it has `ON UPDATE` or `COMPRESSED`.
pub(super) fn supply_zero(column: &mut ColumnDef, context: &Context<'_>) {
    if !column.nullable && column.default.is_none() && (column.on_update || column.compressed) {
        let bytes = if column.on_update { "0000-00-00" } else { "" }.into();
        column.default = stored(column, &Literal::Text { bytes, charset: "ascii".to_owned() }, context);
    }
}

/// Servers carry a default into an altered table as text, in which a `FLOAT` has six digits.
pub(super) fn reprint(column: &mut ColumnDef) {
    if let (SqlType::Float, None, Some(DefaultValue::Float(value))) =
        (&column.sql_type, column.figures.scale, &mut column.default)
    {
        *value = format!("{value:.5e}").parse::<f32>().map_or(*value, f64::from);
    }
}

fn stored(column: &ColumnDef, literal: &Literal, context: &Context<'_>) -> Option<DefaultValue> {
    use DefaultValue::{Bytes, Decimal, Float, Integer, Text};
    let text = || text(literal, column.charset.as_deref());
    // Spaces that do not fit are dropped without an error.
    let cut = |length: u32| Some(text()?.chars().take(length as usize).collect::<String>());
    Some(match (&column.sql_type, literal) {
        (_, Literal::Null | Literal::Expression) => return None,
        (SqlType::DateTime { .. } | SqlType::Timestamp { .. }, Literal::Now) => DefaultValue::Now,
        (_, Literal::Now) => return None,
        (SqlType::Bit { .. }, Literal::Text { bytes, .. }) => Integer(big_endian(bytes).into()),
        (SqlType::Integer { .. } | SqlType::Bit { .. }, _) => Integer(integer(literal)?),
        (SqlType::Decimal { scale, .. }, _) => Decimal(number::to_scale(number::leading(&numeral(literal)?), *scale)?),
        (SqlType::Float, _) => Float((float(literal, column)? as f32).into()),
        (SqlType::Double, _) => Float(float(literal, column)?),
        // Outside strict mode MySQL accepts `DEFAULT ''` here, and ignores it.
        (SqlType::Text { .. } | SqlType::Blob { .. }, _) if !context.session.is_mariadb() => return None,
        (SqlType::Char { length }, _) => Text(cut(*length)?.trim_end_matches(' ').to_owned()),
        (SqlType::VarChar { length }, _) => Text(cut(*length)?),
        (SqlType::Text { .. }, _) => Text(text()?),
        (SqlType::Binary { length }, _) => Bytes(padded(bytes(literal)?, *length)),
        (SqlType::VarBinary { .. } | SqlType::Blob { .. }, _) => Bytes(bytes(literal)?),
        (SqlType::Enum { labels }, _) => Text(enum_label(labels, literal, &text()?)),
        (SqlType::Set { labels }, _) => Text(set_labels(labels, literal, &text()?)),
        (SqlType::Year, _) => Integer(year(literal)?.into()),
        (SqlType::Time { digits }, _) => Integer(temporal::duration(&text()?, precision(*digits, context))?.into()),
        (SqlType::Date | SqlType::DateTime { .. } | SqlType::Timestamp { .. }, _) => moment(column, literal, context)?,
        (SqlType::Uuid | SqlType::Inet4 | SqlType::Inet6, _) => Text(address(&column.sql_type, literal)?),
        (SqlType::Json | SqlType::Geometry { .. } | SqlType::Vector { .. }, _) => return None,
    })
}

/// A literal as text. Bytes with no character set of their own are in the column's.
pub(super) fn text(literal: &Literal, column_charset: Option<&str>) -> Option<String> {
    match literal {
        Literal::Text { bytes, charset } if charset != charset::BINARY => Some(decode(charset, bytes)),
        Literal::Text { bytes, .. } | Literal::Bytes(bytes) => {
            Some(decode_padded(column_charset.unwrap_or(charset::BINARY), bytes))
        }
        Literal::Number(digits) => number::to_text(digits),
        Literal::Boolean(value) => Some(u8::from(*value).to_string()),
        Literal::Null | Literal::Now | Literal::Expression => None,
    }
}

fn bytes(literal: &Literal) -> Option<Vec<u8>> {
    match literal {
        Literal::Text { bytes, .. } | Literal::Bytes(bytes) => Some(bytes.clone()),
        _ => text(literal, None).map(String::into_bytes),
    }
}

pub(super) fn padded(mut bytes: Vec<u8>, length: u32) -> Vec<u8> {
    bytes.resize(length.min(u8::MAX.into()) as usize, 0);
    bytes
}

fn numeral(literal: &Literal) -> Option<String> {
    match literal {
        Literal::Bytes(bytes) => Some(big_endian(bytes).to_string()),
        Literal::Number(digits) if number::as_double(digits).is_none() => Some(digits.clone()),
        _ => text(literal, None),
    }
}

fn integer(literal: &Literal) -> Option<i128> {
    match literal {
        Literal::Number(digits) if let Some(double) = number::as_double(digits) => {
            Some(double.round_ties_even() as i128)
        }
        _ => number::to_integer(&numeral(literal)?),
    }
}

fn float(literal: &Literal, column: &ColumnDef) -> Option<f64> {
    let mut value: f64 = numeral(literal)?.trim().parse().ok()?;
    if let Some(scale) = column.figures.scale {
        let unit = 10_f64.powi(scale.try_into().ok()?);
        value = value.floor() + ((value - value.floor()) * unit).round_ties_even() / unit;
    }
    value.is_finite().then_some(value)
}

fn find_label(labels: &[String], typed: &str) -> Option<usize> {
    let typed = typed.trim_end_matches(' ');
    // Most collations ignore case, and many ignore accents. The server has made sure that one label matches.
    let is_alike = |label: &str| {
        let may_match = |(a, b): (char, char)| a.eq_ignore_ascii_case(&b) || !a.is_ascii() || !b.is_ascii();
        typed.contains(char::is_alphabetic)
            && label.chars().count() == typed.chars().count()
            && label.chars().zip(typed.chars()).all(may_match)
    };
    let find = |matches: &dyn Fn(&str) -> bool| labels.iter().position(|label| matches(label));
    find(&|label| label == typed).or_else(|| find(&|label| same_name(label, typed))).or_else(|| find(&is_alike))
}

fn enum_label(labels: &[String], literal: &Literal, typed: &str) -> String {
    let by_name = find_label(labels, typed);
    let by_number = typed.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    let found = if is_numeric(literal) { by_number.or(by_name) } else { by_name.or(by_number) };
    found.and_then(|at| labels.get(at)).map_or(typed, String::as_str).to_owned()
}

fn set_labels(labels: &[String], literal: &Literal, typed: &str) -> String {
    let members = typed.split(',').filter(|member| !member.is_empty());
    let by_name = members.map(|member| 1_u64.checked_shl(find_label(labels, member)?.try_into().ok()?));
    let by_name = by_name.reduce(|all, one| Some(all? | one?)).unwrap_or(Some(0));
    let by_number = typed.parse::<u64>().ok();
    let Some(bits) = (if is_numeric(literal) { by_number.or(by_name) } else { by_name.or(by_number) }) else {
        return typed.to_owned();
    };
    let chosen = labels.iter().zip(0..u64::BITS).filter(|(_, bit)| bits >> bit & 1 == 1);
    chosen.map(|(label, _)| label.as_str()).collect::<Vec<_>>().join(",")
}

fn is_numeric(literal: &Literal) -> bool {
    matches!(literal, Literal::Number(_) | Literal::Boolean(_))
}

fn year(literal: &Literal) -> Option<i64> {
    let year = i64::try_from(integer(literal)?).ok()?;
    let is_short_text = matches!(literal, Literal::Text { bytes, .. } if bytes.len() != 4);
    Some(if year == 0 && !is_short_text { 0 } else { temporal::full_year(year) })
}

fn precision(digits: u8, context: &Context<'_>) -> Precision {
    Precision { digits, rounds: context.session.has(Mode::RoundFractions) }
}

fn moment(column: &ColumnDef, literal: &Literal, context: &Context<'_>) -> Option<DefaultValue> {
    let mut typed = text(literal, None)?;
    if is_numeric(literal) {
        // A number has lost its leading zeros.
        let whole = typed.split('.').next()?.len();
        let full = [6, 8, 12, 14].into_iter().find(|&length| length >= whole)?;
        typed.insert_str(0, &"0".repeat(full - whole));
    }
    let digits = match column.sql_type {
        SqlType::DateTime { digits } | SqlType::Timestamp { digits } => digits,
        _ => 0,
    };
    let wall = temporal::wall_time(&typed, precision(digits, context))?;
    let Some(micros) = wall.micros else { return Some(DefaultValue::ZeroDate) };
    let seconds = micros.div_euclid(SECOND);
    let session_offset =
        || Some(seconds - zone::to_utc(seconds, context.session.time_zone, &context.dialect.system_zone)?);
    let stored = match (&column.sql_type, wall.offset) {
        (SqlType::Date, _) => micros.div_euclid(DAY),
        (SqlType::DateTime { .. }, None) => micros,
        (SqlType::DateTime { .. }, Some(offset)) => micros + (session_offset()? - offset) * SECOND,
        (_, offset) => micros - offset.or_else(session_offset)? * SECOND,
    };
    Some(DefaultValue::Integer(stored.into()))
}

fn address(sql_type: &SqlType, literal: &Literal) -> Option<String> {
    let raw = match literal {
        Literal::Text { charset, .. } if charset != charset::BINARY => None,
        _ => bytes(literal),
    };
    let typed = text(literal, None)?;
    Some(match (sql_type, raw) {
        (SqlType::Inet4, Some(raw)) => Ipv4Addr::from(<[u8; 4]>::try_from(raw).ok()?).to_string(),
        (SqlType::Inet4, None) => typed.parse::<Ipv4Addr>().ok()?.to_string(),
        (SqlType::Inet6, Some(raw)) => Ipv6Addr::from(<[u8; 16]>::try_from(raw).ok()?).to_string(),
        (SqlType::Inet6, None) => typed.parse::<Ipv6Addr>().ok()?.to_string(),
        (_, Some(raw)) => uuid::Uuid::from_slice(&raw).ok()?.to_string(),
        (_, None) => uuid::Uuid::try_parse(&typed.replace('-', "")).ok()?.to_string(),
    })
}
