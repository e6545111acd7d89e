//! PostgreSQL's types: what a column is stored as, and how its text becomes a value.
//!
//! Invariant: a row is the same from the log and from `SELECT`. Both give the text of the type's output function,
//! under the same [`SESSION`], and one [`TextDecoder`] reads both.

mod array;
mod builtin;
mod catalog;
mod decoder;
mod default;
mod extension;
mod labels;
mod number;
mod temporal;
#[cfg(test)]
mod tests;

pub use catalog::{Attribute, TypeCatalog, column, is_builtin};
pub use decoder::{DecodeError, TextDecoder};
pub use labels::{Labels, add_label};

/// The settings that decide how values and defaults are spelt, for every connection.
///
/// `lc_monetary` is left as the database has it, since it says how many digits of `money` are a fraction.
pub const SESSION: &[(&str, &str)] = &[
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    ("array_nulls", "on"),
];
