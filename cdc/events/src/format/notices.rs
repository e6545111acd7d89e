//! The keys and values of Debezium's transaction, schema-change, heartbeat and message records, from the columns that
//! [`change::notice`] lists.

use super::batch::{Detail, Side};
use super::codec::{Codec, Unit};
use super::node::{Node, Part};
use super::options::BinaryMode;
use super::schema::Primitive::{Boolean, Bytes, Int32, Int64, String};
use super::schema::Schema;
use super::source::{self, Blocks};
use crate::error::Result;

fn text(column: usize) -> Part {
    Part::Cell(Side::After, column, Codec::AsStored)
}

pub fn transaction(blocks: &Blocks<'_>) -> Result<(Node, Node)> {
    let (status, collections) = (0, 1);
    let id = ("id", blocks.transaction_id()?);
    let collection = Schema::structure([("data_collection", String.required()), ("event_count", Int64.required())]);
    let collections_schema = collection.optional().named("event.collection").array().optional();
    let value = Node::structure([
        ("status", Node::new(String.required(), text(status))),
        id.clone(),
        ("event_count", Node::new(Int64.optional(), Part::EventCount(collections))),
        ("data_collections", Node::new(collections_schema, Part::Cell(Side::After, collections, Codec::Json))),
        ("ts_ms", source::instant(Int64.required(), Detail::CommittedAt, Unit::Millis)),
    ]);
    Ok((
        Node::structure([id]).named("io.debezium.connector.common.TransactionMetadataKey"),
        value.named("io.debezium.connector.common.TransactionMetadataValue"),
    ))
}

pub fn heartbeat() -> (Node, Node) {
    let key = Node::structure([("serverName", Node::new(String.required(), text(0)))]);
    let value = Node::structure([("ts_ms", source::instant(Int64.required(), Detail::CapturedAt, Unit::Millis))]);
    (key.named("io.debezium.connector.common.ServerNameKey"), value.named("io.debezium.connector.common.Heartbeat"))
}

pub fn message(
    blocks: &Blocks<'_>,
    connector: &str,
    snapshot: Detail,
    database: &str,
    binary: BinaryMode,
) -> Result<(Node, Node)> {
    let name = |role| format!("io.debezium.connector.{connector}.Message{role}");
    let prefix = ("prefix", Node::new(String.optional(), text(0)));
    let bytes = if binary == BinaryMode::Bytes { Bytes } else { String };
    let content = Node::new(bytes.optional(), Part::Cell(Side::After, 1, Codec::Binary(binary)));
    let value = Node::structure([
        ("op", Node::detail(String.required(), Detail::Op)),
        ("ts_ms", source::instant(Int64.optional(), Detail::CapturedAt, Unit::Millis)),
        ("source", blocks.source(connector, snapshot, Part::Text(database.to_owned()), &Part::Text("".into()))?),
        ("transaction", blocks.transaction()?),
        ("message", Node::structure([prefix.clone(), ("content", content)]).named(name(""))),
    ]);
    Ok((Node::structure([prefix]).named(name("Key")), value.named(name("Value"))))
}

pub fn schema_change(blocks: &Blocks<'_>, connector: &str, snapshot: Detail) -> Result<(Node, Node)> {
    let (database, table, ddl, changes) = (0, 1, 2, 3);
    let key = Node::structure([("databaseName", Node::new(String.required(), text(database)))]);
    let value = Node::structure([
        ("source", blocks.source(connector, snapshot, text(database), &text(table))?),
        ("ts_ms", source::instant(Int64.required(), Detail::CapturedAt, Unit::Millis)),
        ("databaseName", Node::new(String.optional(), text(database))),
        ("schemaName", Node::new(String.optional(), Part::Null)),
        ("ddl", Node::new(String.optional(), text(ddl))),
        ("tableChanges", Node::new(table_change().array(), Part::Cell(Side::After, changes, Codec::Json))),
    ]);
    let name = |role| format!("io.debezium.connector.{connector}.SchemaChange{role}");
    Ok((key.named(name("Key")), value.named(name("Value"))))
}

fn table_change() -> Schema {
    let column = Schema::structure([
        ("name", String.required()),
        ("jdbcType", Int32.required()),
        ("nativeType", Int32.optional()),
        ("typeName", String.required()),
        ("typeExpression", String.optional()),
        ("charsetName", String.optional()),
        ("length", Int32.optional()),
        ("scale", Int32.optional()),
        ("position", Int32.required()),
        ("optional", Boolean.optional()),
        ("autoIncremented", Boolean.optional()),
        ("generated", Boolean.optional()),
        ("comment", String.optional()),
        ("defaultValueExpression", String.optional()),
        ("enumValues", String.required().array().optional()),
    ]);
    let table = Schema::structure([
        ("defaultCharsetName", String.optional()),
        ("primaryKeyColumnNames", String.required().array().optional()),
        ("columns", column.named("io.debezium.connector.schema.Column").array()),
        ("comment", String.optional()),
    ]);
    let table = table.optional().named("io.debezium.connector.schema.Table");
    Schema::structure([("type", String.required()), ("id", String.required()), ("table", table)])
        .named("io.debezium.connector.schema.Change")
}
