//! Avro in Confluent's wire format: a zero byte, the schema's id, and the data.
//!
//! The ids are part of a batch's spec. So a record keeps its schema after DDL, and rendering asks no registry.
//!
//! The encoder is ours because an Avro crate encodes a tree of values, which would be allocated for every row, and
//! writes a schema in its own way. A registry tells schemas apart by their text, so ours must be Confluent's to the byte.

mod encoder;
mod schema;

pub(super) use self::encoder::Encoder;
