//! Table maps and row events, decoded straight into Arrow.
//!
//! A row event does not describe itself, and one wrong assumption about a column shifts every later value. So rows are
//! read only by a [`RowDecoder`], which exists only where a table's definition agrees with all that its map says.

mod check;
mod cursor;
mod event;
mod field;
mod inflate;
mod logged_type;
mod optional;
mod table_map;
#[cfg(test)]
mod tests;

pub use check::Mismatch;
pub use cursor::{RowCursor, RowDecoder, Step};
pub use event::{RowsEvent, has_unlogged_cascades, table_id};
pub use inflate::inflate;
pub use table_map::TableMap;

pub use super::values::DecodeError;
