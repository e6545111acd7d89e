//! The change model: what every reader writes and every format reads.
//!
//! A batch holds changes of one table under one schema version, and its Arrow schema carries the table's
//! definition. So a batch explains itself wherever it is found, in the tail or in a Parquet file.
//!
//! | Column | Holds |
//! |---|---|
//! | `timestamp` | The commit time |
//! | `op` | An [`Op`] |
//! | `position` | The transaction's GTID, its `file:offset` or the LSN of its commit |
//! | `sequence` | The position as a number that never falls within a source |
//! | `before`, `after` | The row, in the database's true types |
//! | `special` | For each of the two, the values that their type cannot hold: see [`RowBuilder::push_special`] |
//! | `key_changed` | Marks the delete, tombstone and create that an update of the key becomes. All three hold both keys |
//! | `transaction_order`, `table_order` | Debezium's `total_order` and `data_collection_order`, where asked for |
//! | `captured_at` | When logweir read the change |
//! | `source` | The details of Debezium's `source` block |

mod builder;
pub mod clock;
mod column;
mod heritage;
mod keys;
pub mod layout;
pub mod notice;
pub mod pattern;
mod row;
pub mod schema;
mod secret;
pub mod special;
pub mod state;
mod table;

pub use builder::{Blueprint, ChangeBuilder, Op, Origin, SnapshotMark};
pub use column::ColumnBuilder;
pub use heritage::{Alias, Heritage, Kinship, add_former_name};
pub use keys::key_hashes;
pub use pattern::Pattern;
pub use row::{RowBuilder, Rows};
pub use secret::{Secret, SecretUrl};
pub use special::UNAVAILABLE;
pub use table::{Column, ColumnId, ColumnType, Content, DefaultValue, Engine, TableId, TableName, TableSchema};
