//! The change model: what every reader writes and every format reads.
//!
//! A batch holds changes of one table under one schema version, and its Arrow schema carries the table's
//! definition. So a batch explains itself wherever it is found, in the tail or in a Parquet file.
//!
//! | Column | Holds |
//! |---|---|
//! | `timestamp` | The commit time |
//! | `op` | An [`Op`] |
//! | `position` | The transaction's place in the log, as its database spells it |
//! | `sequence` | The position as a number that never falls within a source |
//! | `before`, `after` | The row, in the database's true types |
//! | `special` | For each of the two, the values that their type cannot hold: see [`RowBuilder::push_special`] |
//! | `key_changed` | Marks the delete, tombstone and create that an update of the key becomes. All three hold both keys |
//! | `transaction_order`, `table_order` | Debezium's `total_order` and `data_collection_order`, where asked for |
//! | `captured_at` | When logweir read the change |
//! | `source` | The details of Debezium's `source` block, whose fields are the [`Engine`]'s |

mod builder;
mod cell;
pub mod clock;
mod column;
pub mod document;
mod engine;
pub mod json_line;
mod keys;
pub mod layout;
mod lineage;
pub mod notice;
mod op;
mod origin;
mod pattern;
mod row;
pub mod schema;
mod secret;
pub mod special;
pub mod state;
mod table;

pub use builder::{BuilderTemplate, ChangeBuilder};
pub use cell::{Cell, Row, RowReader};
pub use column::ColumnBuilder;
pub use engine::{Engine, SNAPSHOT_FIELD, STATEMENT_FIELD, source_fields};
pub use keys::key_hashes;
pub use lineage::{Alias, AliasKind, ColumnLineage, add_former_name};
pub use op::Op;
pub use origin::{Origin, SnapshotMark, SourceValues};
pub use pattern::{Pattern, words};
pub use row::{RowBuilder, Rows};
pub use secret::{Secret, SecretUrl};
pub use special::UNAVAILABLE;
pub use table::{Column, ColumnId, ColumnType, Content, DefaultValue, PlainRecords, TableId, TableName, TableSchema};
