//! Bytes in a named character set, as text.

use crate::mysql::values::charset::Charset;

/// A set that is not known is read as UTF-8: no column in it can be decoded anyway.
pub fn decode(charset: &str, bytes: &[u8]) -> String {
    Charset::named(charset).unwrap_or(Charset::UTF8).text(bytes)
}
