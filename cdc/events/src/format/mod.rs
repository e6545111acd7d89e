//! Formats: Debezium's events and plain records, rendered from stored batches.
//!
//! A record's bytes are a function of its batch alone. The batch's schema holds the table's definition and a
//! [`spec`] of the format and the routes, so a record is the same from the tail and from Parquet, whatever the
//! configuration has become since.
//!
//! From those two and the database's [`dialect`], `event` builds a tree for the key, the value and each header,
//! which routes may `edit`.
//! `program` flattens a tree into steps, which write straight into the caller's buffer.

mod batch;
pub mod calendar;
pub(crate) mod cells;
pub mod codec;
mod compute;
mod convert;
mod converter;
pub mod datum;
pub mod dialect;
mod document_event;
pub mod documents;
mod edit;
pub mod edit_options;
mod encoder;
mod event;
mod expand;
pub mod json;
pub(crate) mod names;
mod node;
mod notices;
pub mod number;
mod options;
mod part_text;
mod program;
mod registered;
mod renderer;
mod repeats;
pub mod schema;
mod schema_texts;
mod source;
pub(crate) mod spec;
mod structured;
mod text;
pub mod types;
mod visible;

pub use names::protobuf_json_name;
pub use options::{
    AvroFraming, BinaryMode, Converter, DecimalMode, Deletes, FormatOptions, HstoreMode, IntervalMode, JsonNulls,
    MONEY_MAX_DIGITS, MissingMode, NameMode, ProtobufNulls, SchemaIdPlace, SourceTypes, TimeMode, UnknownMode,
    UnsignedMode, is_default,
};
pub use registered::{ID_HEADERS, SchemaKind, SchemaText};
pub use renderer::{BoundRenderer, Renderer};
pub use schema_texts::SchemaTexts;
pub use spec::{Registration, SchemaIds};
pub use visible::{VisibleChanges, VisibleSchema};
