//! From a stored value that is not a list to the one that its schema describes.

use arrow_buffer::i256;
use change::clock::{self, DAY_US, Interval};

use super::Composed;
use crate::format::BinaryMode;
use crate::format::datum::{Datum, Spelled};
use crate::format::types::{Codec, Unit};

/// The numbers that the JDBC driver, and so Debezium, has for the timestamps `infinity` and `-infinity`.
const INFINITY_US: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY_US: i64 = -9_223_372_036_832_400_000;
/// A twelfth of 365.25 days.
const MONTH_US: i128 = 2_629_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Shared(Codec),
    Temporal(Unit),
    DecimalText,
    DecimalDouble,
    /// Connect's `Decimal`, from digits.
    Digits {
        scale: i16,
        numeric: bool,
    },
    VariableScale,
    Money {
        scale: i8,
        numeric: bool,
    },
    Bit,
    Bits,
    ZonedTime,
    Duration,
    IsoInterval,
    TextBytes(BinaryMode),
    /// The double that has a float's shortest digits.
    Respelled,
    Sparse,
}

impl Scalar {
    pub const AS_STORED: Self = Self::Shared(Codec::AsStored);

    #[inline]
    pub fn apply(self, stored: Datum<'_>) -> Datum<'_> {
        match (self, stored) {
            (Self::Shared(codec), _) => codec.apply(stored),
            (Self::Temporal(unit), _) => Codec::Temporal { unit, required: false }.apply(stored),
            (Self::DecimalText, _) => Codec::DecimalText.apply(stored),
            (_, Datum::Text(text)) => self.of_text(text).unwrap_or(Datum::Null),
            (Self::DecimalDouble, _) => Codec::DecimalDouble.apply(stored),
            (Self::Money { scale, numeric }, Datum::Decimal { unscaled, scale: stored_scale, .. }) => {
                Datum::Decimal { unscaled: rescaled(unscaled, stored_scale, scale), scale, numeric }
            }
            (Self::Respelled, Datum::Float32(value)) => {
                Datum::Float64(zmij::Buffer::new().format(value).parse().unwrap_or(value.into()))
            }
            _ => stored,
        }
    }

    fn of_text(self, text: &str) -> Option<Datum<'_>> {
        Some(match self {
            Self::DecimalDouble => Datum::Float64(text.parse().ok()?),
            Self::Digits { scale, numeric } => Datum::Composed(Composed::Decimal { digits: text, scale, numeric }),
            Self::VariableScale => Datum::Composed(Composed::VariableScale(text)),
            Self::Bit => Datum::Boolean(text == "1"),
            Self::Bits => Datum::Composed(Composed::Bits(text)),
            Self::ZonedTime => {
                let micros = clock::zoned_time(text.as_bytes())?;
                Datum::Spelled(Spelled::Time(if text == "24:00:00+00" { micros } else { micros.rem_euclid(DAY_US) }))
            }
            Self::Duration => {
                let Interval { months, days, micros } = Interval::parse(text.as_bytes())?;
                let total = i128::from(months) * MONTH_US + i128::from(days) * i128::from(DAY_US) + i128::from(micros);
                Datum::Integer(total.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
            }
            Self::IsoInterval => Datum::Spelled(Spelled::Interval(Interval::parse(text.as_bytes())?)),
            Self::TextBytes(mode) => Codec::Binary(mode).apply(Datum::Bytes(text.as_bytes())),
            Self::Sparse => Datum::Composed(Composed::Sparse(text)),
            _ => Datum::Text(text),
        })
    }

    /// A value that its column's type cannot hold: `NaN`, an infinity, or a timestamp that is too late to count.
    pub fn special(self, word: &str) -> Datum<'_> {
        let is_negative = word.starts_with('-');
        let limit = |smallest, largest| if is_negative { smallest } else { largest };
        match self {
            Self::DecimalText if word == "NaN" => Datum::Text("NAN"),
            Self::DecimalText => Datum::Text(if is_negative { "NEGATIVE_INFINITY" } else { "POSITIVE_INFINITY" }),
            Self::DecimalDouble => word.parse().map_or(Datum::Null, Datum::Float64),
            Self::Temporal(Unit::IsoDate | Unit::IsoTimestamp(_)) | Self::IsoInterval => Datum::Text(word),
            Self::Temporal(Unit::Days | Unit::ConnectDate) => {
                self.apply(Datum::Integer(limit(i32::MIN.into(), i32::MAX.into())))
            }
            Self::Temporal(Unit::Nanos) | Self::Duration => Datum::Integer(limit(i64::MIN, i64::MAX)),
            Self::Temporal(_) => self.apply(Datum::Integer(limit(MINUS_INFINITY_US, INFINITY_US))),
            _ => Datum::Null,
        }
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
