//! Documents as they are stored: Extended JSON, in the spelling of the Java driver that Debezium uses.
//!
//! A document is never parsed as a whole. Its fields are found as spans of its text, and so what is not changed keeps
//! its bytes. The text is a reader's own, so it is not validated: what is no JSON gives no fields.

mod spans;
mod strings;
mod value;

pub use self::spans::{Spans, items, members};
pub use self::strings::{unquoted, write_string};
pub use self::value::{Value, find, is_array, is_object};

/// Above what a database allows. Nothing deeper is followed, which bounds every recursion.
pub const DEPTH_MAX: usize = 256;
