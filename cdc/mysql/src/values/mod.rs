//! Column values, from the binlog's forms and from `SELECT`, as the one value that the database holds.

pub(super) mod address;
pub mod charset;
pub(super) mod decimal;
#[cfg(test)]
pub(super) mod fuzzing;
pub(super) mod input;
pub(super) mod json;
mod key;
mod select;
pub(super) mod temporal;

use charset::Charset;
pub use key::KeyOrder;
pub(super) use key::hexadecimal;
pub use select::{SELECT_SESSION, SelectDecoder};

use super::catalog::ColumnDef;

/// Bytes that no server writes. It completes the phrase "found ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("found {0}")]
pub struct Malformed(pub(super) &'static str);

/// After any of these, a builder that was being written holds part of a row and must be dropped.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the event cannot be decoded: {0}")]
    Event(#[from] Malformed),
    #[error("the value of column `{column}` cannot be decoded: {cause}")]
    Value { column: String, cause: Malformed },
    #[error(
        "the row image lacks column `{column}`, because the session that wrote it had `binlog_row_image` set to \
         MINIMAL or NOBLOB; it must be FULL"
    )]
    PartialImage { column: String },
    #[error("column `{column}` has the character set `{charset}`, which logweir cannot read; convert it to utf8mb4")]
    UnknownCharset { column: String, charset: String },
}

/// The character set of a column that holds text.
pub(super) fn charset_of(column: &ColumnDef) -> Result<Charset, DecodeError> {
    let Some(name) = &column.charset else { return Ok(Charset::UTF8) };
    Charset::named(name)
        .ok_or_else(|| DecodeError::UnknownCharset { column: column.name.clone(), charset: name.clone() })
}
