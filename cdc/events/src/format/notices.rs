//! The keys and values of Debezium's transaction, schema-change, heartbeat and message records, from the columns that
//! [`change::notice`] lists.

use change::notice::TableEvents;
use change::{Engine, TableSchema};

use super::datum::Datum;
use super::node::{Detail, Node, Part, Side};
use super::schema::Primitive::{Boolean, Bytes, Int32, Int64, String};
use super::schema::Schema;
use super::types::{Codec, Unit};
use super::{BinaryMode, FormatOptions, source};

fn text(column: usize) -> Part {
    Part::Cell(Side::After, column, Codec::AsStored)
}

pub fn transaction() -> (Node, Node) {
    let (status, collections) = (0, 1);
    let id = ("id", Node::detail(String.required(), Detail::TransactionId));
    let collection = Schema::structure([("data_collection", String.required()), ("event_count", Int64.required())]);
    let collections_schema = collection.optional().named("event.collection").array().optional();
    let value = Node::structure([
        ("status", Node::new(String.required(), text(status))),
        id.clone(),
        ("event_count", Node::new(Int64.optional(), Part::EventCount(collections))),
        ("data_collections", Node::new(collections_schema, Part::Cell(Side::After, collections, Codec::Json))),
        ("ts_ms", source::instant(Int64.required(), Detail::CommittedAt, Unit::Millis)),
    ]);
    (
        Node::structure([id]).named("io.debezium.connector.common.TransactionMetadataKey"),
        value.named("io.debezium.connector.common.TransactionMetadataValue"),
    )
}

pub fn event_count(collections: Datum<'_>) -> Datum<'static> {
    let Datum::Text(list) = collections else { return Datum::Null };
    let total = |tables: Vec<TableEvents>| tables.iter().map(|table| table.event_count).fold(0, u64::saturating_add);
    serde_json::from_str(list).map(total).map_or(Datum::Null, Datum::Unsigned)
}

pub fn heartbeat() -> (Node, Node) {
    let key = Node::structure([("serverName", Node::new(String.required(), text(0)))]);
    let value = Node::structure([("ts_ms", source::instant(Int64.required(), Detail::CapturedAt, Unit::Millis))]);
    (key.named("io.debezium.connector.common.ServerNameKey"), value.named("io.debezium.connector.common.Heartbeat"))
}

pub fn message(messages: &TableSchema, format: &FormatOptions, snapshot: Detail) -> (Node, Node) {
    let name = |role| format!("io.debezium.connector.postgresql.Message{role}");
    let prefix = ("prefix", Node::new(String.optional(), text(0)));
    let bytes = if format.binary == BinaryMode::Bytes { Bytes } else { String };
    let content = Node::new(bytes.optional(), Part::Cell(Side::After, 1, Codec::Binary(format.binary)));
    let (database, table) = (Part::Text(messages.database.clone()), Part::Text("".into()));
    let value = Node::structure([
        ("op", Node::detail(String.required(), Detail::Op)),
        ("ts_ms", source::instant(Int64.optional(), Detail::CapturedAt, Unit::Millis)),
        ("source", source::block(messages, messages.engine, snapshot, database, table)),
        ("transaction", source::transaction()),
        ("message", Node::structure([prefix.clone(), ("content", content)]).named(name(""))),
    ]);
    (Node::structure([prefix]).named(name("Key")), value.named(name("Value")))
}

pub fn schema_change(notices: &TableSchema, connector: Engine, snapshot: Detail) -> (Node, Node) {
    let (database, table, ddl, changes) = (0, 1, 2, 3);
    let key = Node::structure([("databaseName", Node::new(String.required(), text(database)))]);
    let value = Node::structure([
        ("source", source::block(notices, connector, snapshot, text(database), text(table))),
        ("ts_ms", source::instant(Int64.required(), Detail::CapturedAt, Unit::Millis)),
        ("databaseName", Node::new(String.optional(), text(database))),
        ("schemaName", Node::new(String.optional(), Part::Null)),
        ("ddl", Node::new(String.optional(), text(ddl))),
        ("tableChanges", Node::new(table_change().array(), Part::Cell(Side::After, changes, Codec::Json))),
    ]);
    let name = |role| format!("io.debezium.connector.{}.SchemaChange{role}", source::connector_name(connector));
    (key.named(name("Key")), value.named(name("Value")))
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
