//! Formats: Debezium's events, rendered from stored batches.

mod options;

pub(crate) use options::is_default;
pub use options::{BinaryMode, Converter, DecimalMode, FormatOptions, NameMode, SourceTypes, TimeMode, UnsignedMode};
