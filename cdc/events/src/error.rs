//! The one error of this crate.

use arrow_schema::ArrowError;

/// Why changes cannot be routed or rendered. Trying again does not help.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options are wrong, or do not fit a table or a row. The text gives the remedy.
    #[error("{0}")]
    Options(String),
    #[error("cannot read a batch of changes: {0}")]
    Batch(#[from] ArrowError),
    #[error("a batch of changes has format version {0}, which only a later release of logweir reads: upgrade")]
    Newer(u32),
    #[error("this build of logweir cannot render changes of the database `{0}`: use one that lists it")]
    NoDialect(&'static str),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn malformed(error: serde_json::Error) -> Error {
    ArrowError::JsonError(error.to_string()).into()
}
