//! Debezium's `source` and `transaction` blocks.

use change::{Engine, TableSchema};

use super::datum::Datum;
use super::node::{Detail, Node, Part, When};
use super::schema::Primitive::{Int32, Int64, String};
use super::schema::Schema;
use super::types::{Codec, Unit};

/// The release of Debezium whose events these are. It is part of stored records, so it belongs to the stamp's version.
const VERSION: &str = "3.6.3.logweir";
const SNAPSHOT_MARKS: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub fn connector_name(connector: Engine) -> &'static str {
    match connector {
        Engine::Mysql => "mysql",
        Engine::Mariadb => "mariadb",
        Engine::Postgres => "postgresql",
    }
}

pub fn instant(schema: Schema, detail: Detail, unit: Unit) -> Node {
    Node::new(schema, Part::Detail(detail, Codec::Temporal { unit, required: true }))
}

pub fn block(table: &TableSchema, connector: Engine, snapshot: Detail, database: Part, table_name: Part) -> Node {
    let (own, sequence) = match table.engine {
        Engine::Postgres => (postgres(table, table_name), Part::Detail(Detail::Sequence, Codec::AsStored)),
        Engine::Mysql | Engine::Mariadb => (mysql(table_name), Part::Null),
    };
    let connector = connector_name(connector);
    let constant = |text: &str| Node::new(String.required(), Part::Text(text.to_owned()));
    let marks = String.optional().named("io.debezium.data.Enum").parameter("allowed", SNAPSHOT_MARKS);
    let shared = [
        ("version", constant(VERSION)),
        ("connector", constant(connector)),
        ("name", constant(&table.source)),
        ("ts_ms", instant(Int64.required(), Detail::CommittedAt, Unit::Millis)),
        ("snapshot", Node::detail(marks.with_default(Datum::Text("false")), snapshot)),
        ("db", Node::new(String.required(), database)),
        ("sequence", Node::new(String.optional(), sequence)),
        ("ts_us", Node::detail(Int64.optional(), Detail::CommittedAt)),
        ("ts_ns", instant(Int64.optional(), Detail::CommittedAt, Unit::Nanos)),
    ];
    Node::structure(shared.into_iter().chain(own)).named(format!("io.debezium.connector.{connector}.Source"))
}

fn postgres(table: &TableSchema, table_name: Part) -> Vec<(&'static str, Node)> {
    vec![
        ("schema", Node::new(String.required(), Part::Text(table.name.namespace.clone()))),
        ("table", Node::new(String.required(), table_name)),
        ("txId", Node::detail(Int64.optional(), Detail::TxId)),
        ("lsn", Node::detail(Int64.optional(), Detail::Lsn)),
        ("xmin", Node::new(Int64.optional(), Part::Null)),
        ("origin", Node::detail(String.optional(), Detail::Origin)),
        ("origin_lsn", Node::detail(Int64.optional(), Detail::OriginLsn)),
    ]
}

fn mysql(table_name: Part) -> Vec<(&'static str, Node)> {
    vec![
        ("table", Node::new(String.optional(), table_name)),
        ("server_id", Node::detail(Int64.required(), Detail::ServerId)),
        ("gtid", Node::detail(String.required(), Detail::Position).when(When::HasGtid)),
        ("file", Node::detail(String.required(), Detail::File)),
        ("pos", Node::detail(Int64.required(), Detail::Pos)),
        ("row", Node::detail(Int32.required(), Detail::Row)),
        ("thread", Node::detail(Int64.optional(), Detail::Thread)),
        ("query", Node::detail(String.optional(), Detail::Query)),
    ]
}

pub fn transaction() -> Node {
    Node::structure([
        ("id", Node::detail(String.required(), Detail::TransactionId)),
        ("total_order", Node::detail(Int64.required(), Detail::TransactionOrder)),
        ("data_collection_order", Node::detail(Int64.required(), Detail::TableOrder)),
    ])
    .named("event.block")
    .when(When::InTransaction)
}
