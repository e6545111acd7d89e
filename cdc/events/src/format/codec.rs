//! The conversions that a dialect can choose for a column. They are data, so that a value costs no dynamic call.

use super::calendar::Fraction;
use super::options::BinaryMode;

/// Turns a stored value into the one that its schema describes. A value of another type stays as it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    AsStored,
    /// An unsigned number, wrapped.
    Signed,
    /// The double that equals a float.
    Widened,
    /// The double that has a float's shortest digits.
    ShortestDouble,
    /// Connect's `Decimal`, which JSON holds as a number if `numeric`.
    Decimal {
        numeric: bool,
    },
    /// The same at another scale. Halves round away from zero.
    Rescaled {
        scale: i8,
        numeric: bool,
    },
    /// The same, from digits.
    Digits {
        scale: i16,
        numeric: bool,
    },
    /// Debezium's `VariableScaleDecimal`, from digits.
    VariableScale,
    DecimalText,
    DecimalDouble,
    Binary(BinaryMode),
    /// The bytes of a text.
    TextBytes(BinaryMode),
    /// A boolean, from a number or from the text `1`.
    Bit,
    /// The low bytes of a number.
    Bits {
        bytes: u8,
    },
    /// Bytes, from a text of zeros and ones.
    TextBits,
    Geometry {
        is_point: bool,
    },
    Vector,
    SparseVector,
    Json,
    /// `required` says that null is not an answer. A zero date, which is stored as null, is then the epoch.
    Temporal {
        unit: Unit,
        required: bool,
    },
    /// A time with its offset, in UTC.
    ZonedTime,
    IntervalMicros,
    IsoInterval,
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
    pub fn keeps_common_values(self) -> bool {
        matches!(self, Self::AsStored | Self::Temporal { unit: Unit::AsStored, .. })
    }
}
