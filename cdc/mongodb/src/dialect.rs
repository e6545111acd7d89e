//! The `source` block, as a batch stores it and as an event of Debezium's connector has it.

use std::sync::LazyLock;

use arrow_schema::{DataType, Field, Fields};
use change::document::{REMOVED_FIELDS, TRUNCATED_ARRAYS, UPDATED_FIELDS};
use change::{ColumnBuilder, Engine, SourceValues, TableName};
use events::format::dialect::SourceValue::{Column, Null, Table};
use events::format::dialect::{Dialect, DocumentSchemas, SourceBlock, SourceField, TransactionId};
use events::format::schema::Primitive;

use crate::cluster_time::ClusterTime;
use crate::update::Description;

pub const ENGINE: Engine = Engine::with_source_fields("mongodb", stored_fields);

pub struct MongoDialect;

impl Dialect for MongoDialect {
    fn engine(&self) -> Engine {
        ENGINE
    }

    fn source_block(&self) -> SourceBlock {
        const FIELDS: &[SourceField] = &[
            SourceField::required("collection", Primitive::String, Table),
            SourceField::required("ord", Primitive::Int32, Column("ord")),
            SourceField::optional("lsid", Primitive::String, Column("lsid")),
            SourceField::optional("txnNumber", Primitive::Int64, Column("txn_number")),
            SourceField::optional("wallTime", Primitive::Int64, Column("wall_time_ms")),
        ];
        SourceBlock {
            schema: Some("io.debezium.connector.mongo.Source"),
            time: Some("cluster_time_us"),
            sequence: Null,
            fields: FIELDS,
            repeated: &[],
            transaction_id: TransactionId::Joined("lsid", "txn_number"),
            id_fields: &["ts_ms", "ord"],
        }
    }

    fn document_schemas(&self) -> DocumentSchemas {
        DocumentSchemas {
            update_description: "io.debezium.connector.mongodb.changestream.updatedescription",
            truncated_array: "io.debezium.connector.mongodb.changestream.truncatedarray",
            regex: "io.debezium.mongodb.regex",
        }
    }

    fn old_rows_remedy(&self, _table: &TableName) -> String {
        "remove the source's `exact_tables: false` and `updates: description`".to_owned()
    }
}

/// Where in the oplog a change is. Without `wall_time_ms` it is not from there.
#[derive(Clone, Copy, Default)]
pub struct OplogOrigin<'a> {
    pub time: ClusterTime,
    pub wall_time_ms: Option<i64>,
    /// The session's id as JSON, and the transaction's number in it.
    pub transaction: Option<(&'a str, i64)>,
    pub description: Option<&'a Description>,
}

fn stored_fields() -> Fields {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
        change::source_fields([
            Field::new("cluster_time_us", DataType::Int64, false),
            Field::new("ord", DataType::Int32, false),
            Field::new("wall_time_ms", DataType::Int64, true),
            Field::new("lsid", DataType::Utf8, true),
            Field::new("txn_number", DataType::Int64, true),
            Field::new(UPDATED_FIELDS, DataType::Utf8, true),
            Field::new(REMOVED_FIELDS, DataType::Utf8, true),
            Field::new(TRUNCATED_ARRAYS, DataType::Utf8, true),
        ])
    });
    FIELDS.clone()
}

impl SourceValues for OplogOrigin<'_> {
    #[inline]
    fn push(&self, columns: &mut [ColumnBuilder]) {
        let [time, ord, wall_time_ms, lsid, txn_number, updated, removed, truncated] = columns else { return };
        time.push(i64::from(self.time.seconds()) * 1_000_000);
        ord.push(if self.wall_time_ms.is_some() { self.time.order().cast_signed() } else { -1 });
        wall_time_ms.push_option(self.wall_time_ms);
        lsid.push_text(self.transaction.map(|(session, _)| session));
        txn_number.push_option(self.transaction.map(|(_, number)| number));
        let texts = self.description.map_or([&[][..]; 3], Description::texts);
        for (column, text) in [updated, removed, truncated].into_iter().zip(texts) {
            if text.is_empty() { column.push_null() } else { column.push_bytes(text) }
        }
    }

    fn text_bytes(&self) -> usize {
        let described = self.description.iter().flat_map(|description| description.texts()).map(<[u8]>::len);
        described.sum::<usize>() + self.transaction.map_or(0, |(session, _)| session.len())
    }
}
