//! The definitions of a server's tables, as of a position in its log.
//!
//! Invariant: after applying the log's statements up to a position, each definition either equals the one that
//! loading the table from the server at that position gives, or is marked unknown with a reason.
//!
//! It holds because there is one path. Loading parses the server's `SHOW CREATE TABLE`, a new table is an empty one
//! altered, and every alteration ends by putting columns and keys into the server's own normal form.

mod alter;
mod apply;
pub(super) mod charset;
mod column;
mod default;
mod definition;
mod dialect;
mod dictionary;
mod identity;
mod keys;
mod load;
mod notice;
mod number;
mod references;
mod rewind;
mod rewrites;
mod schema;
mod show;
mod store;
mod temporal;
#[cfg(test)]
mod tests;
mod unprintable;
mod zone;

pub use apply::Applied;
pub use definition::{ColumnDef, Hidden, SqlType, TableDef};
pub(super) use definition::{Figures, Index, IndexKind, KeyPart, PRIMARY, Period};
pub use dialect::SqlDialect;
pub use notice::SchemaNotice;
pub use references::{Reference, ReferentialAction};
pub(super) use rewind::CHANGED_LATER;
pub(super) use show::{quoted, quoted_table};
pub use store::DefinitionCatalog;

/// Says whether the tables of a database are followed.
pub type Tracks<'a> = &'a (dyn Fn(&str) -> bool + Sync);
