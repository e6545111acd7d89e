//! Formats: Debezium's events, rendered from stored batches.
//!
//! A record's bytes are a function of its batch alone. The batch's schema holds the table's definition and a
//! [`stamp`] of the format and the routes, so a record is the same from the tail and from Parquet, whatever the
//! configuration has become since.
//!
//! From those two, `event` builds a tree for the key, the value and each header. `program` flattens a tree into
//! steps, which write straight into the caller's buffer.

mod avro;
mod batch;
mod calendar;
mod cells;
mod datum;
mod event;
mod expand;
mod json;
pub(crate) mod names;
mod node;
mod notices;
mod number;
mod options;
mod origin;
mod postgres;
mod program;
mod renderer;
mod repeats;
mod schema;
mod source;
pub(crate) mod stamp;
mod text;
mod types;

use arrow_schema::ArrowError;
pub use avro::AvroSchemas;
pub(crate) use batch::Column as Cells;
pub use cells::Outline;
pub(crate) use datum::{Datum, hex};
pub use options::{
    BinaryMode, Converter, DecimalMode, FormatOptions, HstoreMode, IntervalMode, MONEY_MAX_DIGITS, MissingMode,
    NameMode, SourceTypes, TimeMode, UnknownMode, UnsignedMode, is_default,
};
pub(crate) use postgres::is_omitted;
pub use renderer::{Renderer, Rows};

/// Why changes cannot be routed or rendered. Trying again does not help.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options are wrong, or do not fit a table or a row. The text gives the remedy.
    #[error("{0}")]
    Options(String),
    #[error("a batch of changes is malformed: {0}")]
    Batch(#[from] ArrowError),
    #[error("a batch of changes has format version {0}, which only a later release of logweir reads: upgrade")]
    Newer(u32),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
