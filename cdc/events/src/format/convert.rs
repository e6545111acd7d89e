//! What each codec does to a value.

use arrow_buffer::i256;
use change::clock::{self, DAY_US, Interval};

use super::calendar::Fraction;
use super::codec::{Codec, Unit};
use super::datum::{Composed, Datum, Formatted, Geometry};
use super::number;
use super::options::BinaryMode;

/// A twelfth of 365.25 days.
const MONTH_US: i128 = 2_629_800_000_000;

impl Codec {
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
                Datum::Formatted(Formatted::Decimal(unscaled, scale))
            }
            (Self::DecimalDouble, Datum::Decimal { unscaled, scale, .. }) => {
                Datum::Float64(number::decimal_to_double(unscaled, scale))
            }
            (Self::Binary(BinaryMode::Base64), Datum::Bytes(bytes)) => Datum::Formatted(Formatted::Base64(bytes)),
            (Self::Binary(BinaryMode::Base64UrlSafe), Datum::Bytes(bytes)) => {
                Datum::Formatted(Formatted::UrlSafeBase64(bytes))
            }
            (Self::Binary(BinaryMode::Hex), Datum::Bytes(bytes)) => Datum::Formatted(Formatted::Hex(bytes)),
            (Self::Bit, Datum::Unsigned(value)) => Datum::Boolean(value != 0),
            (Self::Bits { bytes }, Datum::Unsigned(value)) => Datum::Bits { value, bytes },
            (Self::Geometry { is_point }, Datum::Bytes(stored)) => Datum::Geometry(Geometry { stored, is_point }),
            (Self::Vector, Datum::Bytes(bytes)) => Datum::Vector(bytes),
            (Self::Json, Datum::Text(text)) => Datum::Json(text),
            (Self::Rescaled { scale, numeric }, Datum::Decimal { unscaled, scale: stored_scale, .. }) => {
                Datum::Decimal { unscaled: rescaled(unscaled, stored_scale, scale), scale, numeric }
            }
            (Self::ShortestDouble, Datum::Float32(value)) => {
                Datum::Float64(zmij::Buffer::new().format(value).parse().unwrap_or(value.into()))
            }
            (_, Datum::Text(text)) => self.parse(text).unwrap_or(Datum::Null),
            _ => stored,
        }
    }

    fn parse(self, text: &str) -> Option<Datum<'_>> {
        Some(match self {
            Self::DecimalDouble => Datum::Float64(text.parse().ok()?),
            Self::Digits { scale, numeric } => Datum::Composed(Composed::Decimal { digits: text, scale, numeric }),
            Self::VariableScale => Datum::Composed(Composed::VariableScale(text)),
            Self::Bit => Datum::Boolean(text == "1"),
            Self::TextBits => Datum::Composed(Composed::Bits(text)),
            Self::ZonedTime => {
                let micros = clock::zoned_time(text.as_bytes())?;
                Datum::Formatted(Formatted::Time(if text == "24:00:00+00" {
                    micros
                } else {
                    micros.rem_euclid(DAY_US)
                }))
            }
            Self::IntervalMicros => {
                let Interval { months, days, micros } = Interval::parse(text.as_bytes())?;
                let total = i128::from(months) * MONTH_US + i128::from(days) * i128::from(DAY_US) + i128::from(micros);
                Datum::Integer(total.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
            }
            Self::IsoInterval => Datum::Formatted(Formatted::Interval(Interval::parse(text.as_bytes())?)),
            Self::TextBytes(mode) => Self::Binary(mode).apply(Datum::Bytes(text.as_bytes())),
            Self::SparseVector => Datum::Composed(Composed::Sparse(text)),
            _ => Datum::Text(text),
        })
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
            Self::IsoDate => Datum::Formatted(Formatted::Date(value)),
            Self::IsoTime => Datum::Formatted(Formatted::Time(value)),
            Self::IsoTimestamp(fraction) => Datum::Formatted(Formatted::Timestamp(value, fraction)),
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

/// Rounds halves away from zero.
fn rescaled(unscaled: i256, from: i8, to: i8) -> i256 {
    let factor = i256::from_i128(10_i128.saturating_pow(from.abs_diff(to).into()));
    if to >= from {
        return unscaled.wrapping_mul(factor);
    }
    unscaled.wrapping_add(factor.wrapping_mul(unscaled.signum()) / i256::from_i128(2)) / factor
}
