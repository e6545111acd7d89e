//! A column's type as a table map gives it: enough to find where a value ends, but not always what it means.

use std::fmt;

use crate::values::Malformed;
use crate::values::input::Input;
use crate::values::temporal::MAX_FRACTION_DIGITS;

const ENUM: u8 = 247;
const SET: u8 = 248;
const STRING: u8 = 254;

/// The `digits` of a time are `None` in the formats from before MySQL 5.6, whose maps do not give them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoggedType {
    Integer { bytes: u8 },
    Decimal { precision: u8, scale: u8 },
    Float,
    Double,
    Bit { bits: u8 },
    Char { max_bytes: u32 },
    VarChar { max_bytes: u32, compressed: bool },
    Blob { length_bytes: u8, compressed: bool },
    Enum { bytes: u8 },
    Set { bytes: u8 },
    Json { length_bytes: u8 },
    Geometry { length_bytes: u8 },
    Vector { length_bytes: u8 },
    Year,
    Date,
    Time { digits: Option<u8> },
    DateTime { digits: Option<u8> },
    Timestamp { digits: Option<u8> },
}

impl LoggedType {
    /// Takes from `metadata` the bytes that the type has there.
    pub fn read(code: u8, metadata: &mut Input) -> Result<Self, Malformed> {
        Ok(match code {
            1 => Self::Integer { bytes: 1 },
            2 => Self::Integer { bytes: 2 },
            9 => Self::Integer { bytes: 3 },
            3 => Self::Integer { bytes: 4 },
            8 => Self::Integer { bytes: 8 },
            4 => metadata.byte().map(|_size| Self::Float)?,
            5 => metadata.byte().map(|_size| Self::Double)?,
            246 => Self::Decimal { precision: metadata.byte()?, scale: metadata.byte()? },
            16 => Self::Bit { bits: within(0, 7, metadata.byte()?)? + 8 * within(0, 8, metadata.byte()?)? },
            13 => Self::Year,
            10 | 14 => Self::Date,
            11 => Self::Time { digits: None },
            12 => Self::DateTime { digits: None },
            7 => Self::Timestamp { digits: None },
            19 => Self::Time { digits: Some(within(0, MAX_FRACTION_DIGITS, metadata.byte()?)?) },
            18 => Self::DateTime { digits: Some(within(0, MAX_FRACTION_DIGITS, metadata.byte()?)?) },
            17 => Self::Timestamp { digits: Some(within(0, MAX_FRACTION_DIGITS, metadata.byte()?)?) },
            15 | 141 => Self::VarChar { max_bytes: metadata.number(2)? as u32, compressed: code == 141 },
            252 | 140 => Self::Blob { length_bytes: within(1, 4, metadata.byte()?)?, compressed: code == 140 },
            245 => Self::Json { length_bytes: within(1, 4, metadata.byte()?)? },
            255 => Self::Geometry { length_bytes: within(1, 4, metadata.byte()?)? },
            242 => Self::Vector { length_bytes: within(1, 4, metadata.byte()?)? },
            STRING => Self::of_string(metadata.byte()?, metadata.byte()?)?,
            _ => return Err(Malformed("a column type that this version of logweir does not know")),
        })
    }

    /// `ENUM` and `SET` are logged as strings. A `CHAR` of over 255 bytes keeps two bits of its length, inverted, in
    /// the byte of its real type.
    fn of_string(real_type: u8, length: u8) -> Result<Self, Malformed> {
        match real_type {
            ENUM => Ok(Self::Enum { bytes: within(1, 2, length)? }),
            SET => Ok(Self::Set { bytes: within(1, 8, length)? }),
            _ if real_type | 0x30 == STRING => {
                Ok(Self::Char { max_bytes: u32::from(!real_type & 0x30) << 4 | u32::from(length) })
            }
            _ => Err(Malformed("a string type that this version of logweir does not know")),
        }
    }
}

fn within(least: u8, most: u8, size: u8) -> Result<u8, Malformed> {
    if (least..=most).contains(&size) { Ok(size) } else { Err(Malformed("a column size that its type cannot have")) }
}

impl fmt::Display for LoggedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer { bytes } => write!(f, "an integer of {bytes} bytes"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Bit { bits } => write!(f, "BIT({bits})"),
            Self::Char { max_bytes } => write!(f, "CHAR or BINARY of {max_bytes} bytes"),
            Self::VarChar { max_bytes, .. } => write!(f, "VARCHAR or VARBINARY of {max_bytes} bytes"),
            Self::Blob { length_bytes, .. } => write!(f, "TEXT or BLOB with a length of {length_bytes} bytes"),
            Self::Enum { bytes } => write!(f, "ENUM of {bytes} bytes"),
            Self::Set { bytes } => write!(f, "SET of {bytes} bytes"),
            Self::Json { .. } => f.write_str("JSON"),
            Self::Geometry { .. } => f.write_str("GEOMETRY"),
            Self::Vector { .. } => f.write_str("VECTOR"),
            Self::Year => f.write_str("YEAR"),
            Self::Date => f.write_str("DATE"),
            Self::Time { digits } => write!(f, "TIME({})", digits.unwrap_or(0)),
            Self::DateTime { digits } => write!(f, "DATETIME({})", digits.unwrap_or(0)),
            Self::Timestamp { digits } => write!(f, "TIMESTAMP({})", digits.unwrap_or(0)),
        }
    }
}
