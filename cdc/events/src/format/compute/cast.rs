//! Connect's `Cast`, which narrows as Java does.

use bumpalo::Bump;

use super::values::spelled;
use crate::format::datum::Datum;
use crate::format::edit_options::CastType;
use crate::format::text;

/// Null if text is no such number.
pub(super) fn cast<'a>(datum: Datum<'a>, to: CastType, scratch: &'a Bump) -> Datum<'a> {
    let digits = || spelled(scratch, |out| text::write_top(datum, out));
    let float = || match datum {
        Datum::Float32(value) => Some(f64::from(value)),
        Datum::Boolean(value) => Some(f64::from(u8::from(value))),
        Datum::Days(value) | Datum::TimeMs(value) | Datum::TimestampMs(value) => Some(value as f64),
        _ => digits().trim().parse().ok(),
    };
    let whole = |bits: u32| match datum {
        Datum::Integer(value) | Datum::Days(value) | Datum::TimeMs(value) | Datum::TimestampMs(value) => Some(value),
        Datum::Boolean(value) => Some(value.into()),
        Datum::Float32(_) | Datum::Float64(_) => {
            float().map(|it| if bits == 64 { it as i64 } else { (it as i32).into() })
        }
        Datum::Text(text) => text.parse().ok().filter(|value| narrowed(*value, bits) == *value),
        _ => digits().split('.').next()?.parse::<i128>().ok().map(|value| value as i64),
    };
    let integer = |bits| whole(bits).map(|value| Datum::Integer(narrowed(value, bits)));
    match (to, datum) {
        (CastType::String, Datum::Text(_)) => Some(datum),
        (CastType::String, _) => Some(Datum::Text(digits())),
        (CastType::Boolean, Datum::Text(text)) => Some(Datum::Boolean(text.eq_ignore_ascii_case("true"))),
        (CastType::Boolean, _) => whole(64).map(|value| Datum::Boolean(value != 0)),
        (CastType::Float32, _) => float().map(|value| Datum::Float32(value as f32)),
        (CastType::Float64, _) => float().map(Datum::Float64),
        (CastType::Int8, _) => integer(8),
        (CastType::Int16, _) => integer(16),
        (CastType::Int32, _) => integer(32),
        (CastType::Int64, _) => integer(64),
    }
    .unwrap_or(Datum::Null)
}

fn narrowed(value: i64, bits: u32) -> i64 {
    value << (64 - bits) >> (64 - bits)
}
