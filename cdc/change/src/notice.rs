//! Records that are not a table's rows: transaction boundaries, schema changes, heartbeats and logical messages.
//!
//! Each is stored as an insert into a table of text columns, so that it travels and is kept like any change.

use serde::{Deserialize, Serialize};

use crate::builder::ChangeBuilder;
use crate::engine::Engine;
use crate::op::Op;
use crate::origin::{Origin, SourceValues};
use crate::table::{Column, ColumnType, Content, TableName, TableSchema};

/// How many events one table had in a transaction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableEvents {
    pub data_collection: String,
    pub event_count: u64,
}

/// The columns of each kind of notice.
///
/// - Transactions: `status` is `BEGIN` or `END`, and `data_collections` is null or a JSON list of [`TableEvents`].
///   The transaction's id is the position.
/// - Schema changes: `table` is the `source.table` of Debezium's record, and `table_changes` is the JSON text of
///   its `tableChanges`.
/// - Heartbeats: `source` is the source's name.
/// - Messages: `content` is bytes. They are written by [`push_message`].
pub fn schema(engine: Engine, source: &str, content: Content) -> TableSchema {
    let names: &[&str] = match content {
        Content::Transactions => &["status", "data_collections"],
        Content::SchemaChanges => &["database", "table", "ddl", "table_changes"],
        Content::Heartbeats => &["source"],
        Content::Messages => &["prefix", "content"],
        Content::Rows => &[],
    };
    let column = |name: &&str| {
        Column::new(*name, if *name == "content" { ColumnType::Binary } else { ColumnType::Text }, "TEXT")
    };
    let columns = names.iter().map(column).collect();
    TableSchema {
        engine,
        content,
        source: source.to_owned(),
        name: TableName::default(),
        id: None,
        columns,
        key: Vec::new(),
        database: String::new(),
        partial_before: false,
        plain: None,
        documents: None,
    }
}

/// Appends one notice, with a value for each column of its [`schema`].
pub fn push(builder: &mut ChangeBuilder, origin: &Origin<impl SourceValues>, values: &[Option<&str>]) {
    for (column, value) in builder.after.columns().iter_mut().zip(values) {
        column.push_text(*value);
    }
    builder.after.end_row();
    builder.insert(origin);
}

/// Appends a logical message. Its [`schema`] needs its `database`.
pub fn push_message(builder: &mut ChangeBuilder, origin: &Origin<impl SourceValues>, prefix: &str, content: &[u8]) {
    for (column, value) in builder.after.columns().iter_mut().zip([prefix.as_bytes(), content]) {
        column.push_bytes(value);
    }
    builder.after.end_row();
    builder.without_before(Op::Message, origin);
}
