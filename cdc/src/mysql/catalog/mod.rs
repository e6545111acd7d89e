//! The definitions of a server's tables, as of a position in its log.

mod definition;

pub use definition::{ColumnDef, Hidden, SqlType, TableDef};
