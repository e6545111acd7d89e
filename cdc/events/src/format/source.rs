//! Debezium's `source` and `transaction` blocks: the fields that all its connectors have, and those of the dialect.

use arrow_schema::{ArrowError, Fields};
use change::TableSchema;

use super::batch::{Detail, SourceColumn, When};
use super::codec::{Codec, Unit};
use super::compute::Function;
use super::datum::Datum;
use super::dialect::{Dialect, SourceBlock, SourceValue, TransactionId};
use super::node::{Node, Part};
use super::schema::Primitive::{Int64, String};
use super::schema::Schema;
use crate::error::Result;

/// The release of Debezium whose events these are. It is part of stored records, so it belongs to the spec's version.
const VERSION: &str = "3.6.3.logweir";
const SNAPSHOT_MARKS: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub fn instant(schema: Schema, detail: Detail, unit: Unit) -> Node {
    Node::new(schema, Part::Detail(detail, Codec::Temporal { unit, required: true }))
}

/// Builds the blocks for one table.
pub struct Blocks<'a> {
    table: &'a TableSchema,
    own: SourceBlock,
    stored: Fields,
}

impl<'a> Blocks<'a> {
    pub fn new(table: &'a TableSchema, dialect: &dyn Dialect) -> Self {
        Self { table, own: dialect.source_block(), stored: table.engine.source_fields() }
    }

    /// The columns of [`SourceBlock::repeated`].
    pub fn repeated(&self) -> Result<Vec<SourceColumn>> {
        self.own.repeated.iter().map(|name| self.column(name)).collect()
    }

    pub fn source(&self, connector: &str, snapshot: Detail, database: Part, table_name: &Part) -> Result<Node> {
        let constant = |text: &str| Node::new(String.required(), Part::Text(text.to_owned()));
        let marks = String.optional().named("io.debezium.data.Enum").parameter("allowed", SNAPSHOT_MARKS);
        let time = self.own.time.map_or(Ok(Detail::CommittedAt), |name| self.column(name).map(Detail::Source))?;
        let mut fields = vec![
            ("version", constant(VERSION)),
            ("connector", constant(connector)),
            ("name", constant(&self.table.source)),
            ("ts_ms", instant(Int64.required(), time, Unit::Millis)),
            ("snapshot", Node::detail(marks.with_default(Datum::Text("false")), snapshot)),
            ("db", Node::new(String.required(), database)),
            ("sequence", Node::new(String.optional(), self.part(self.own.sequence, table_name)?)),
            ("ts_us", Node::detail(Int64.optional(), time)),
            ("ts_ns", instant(Int64.optional(), time, Unit::Nanos)),
        ];
        for field in self.own.fields {
            let schema = Schema { optional: field.optional, ..field.primitive.required() };
            fields.push((field.name, Node::new(schema, self.part(field.value, table_name)?)));
        }
        let usual_name = || format!("io.debezium.connector.{connector}.Source");
        Ok(Node::structure(fields).named(self.own.schema.map_or_else(usual_name, str::to_owned)))
    }

    pub fn transaction(&self) -> Result<Node> {
        let block = Node::structure([
            ("id", self.transaction_id()?),
            ("total_order", Node::detail(Int64.required(), Detail::TransactionOrder)),
            ("data_collection_order", Node::detail(Int64.required(), Detail::TableOrder)),
        ]);
        Ok(block.named("event.block").when(When::InTransaction))
    }

    pub fn transaction_id(&self) -> Result<Node> {
        Ok(match self.own.transaction_id {
            TransactionId::Position => Node::detail(String.required(), Detail::Position),
            TransactionId::Joined(first, second) => {
                let cell = |name| self.part(SourceValue::Column(name), &Part::Null);
                let parts = [cell(first)?, Part::Text(":".into()), cell(second)?];
                Node::new(String.required(), Part::computed(Function::Join, parts))
            }
            TransactionId::Numbered { number, parse, fallback } => {
                let part =
                    Part::TransactionId { number: self.column(number)?, parse, fallback: self.column(fallback)? };
                Node::new(String.required(), part)
            }
        })
    }

    fn part(&self, value: SourceValue, table_name: &Part) -> Result<Part> {
        let detail = |detail| Part::Detail(detail, Codec::AsStored);
        Ok(match value {
            SourceValue::Null => Part::Null,
            SourceValue::Namespace => Part::Text(self.table.name.namespace.clone()),
            SourceValue::Table => table_name.clone(),
            SourceValue::Column(name) => detail(Detail::Source(self.column(name)?)),
            SourceValue::PositionIf(flag) => detail(Detail::Position).when(When::SourceFlag(self.column(flag)?)),
            SourceValue::Pair(first, second) => detail(Detail::SourcePair(self.column(first)?, self.column(second)?)),
        })
    }

    pub fn column(&self, name: &str) -> Result<SourceColumn> {
        let index = self.stored.find(name).and_then(|(index, _)| index.try_into().ok());
        Ok(index.ok_or_else(|| ArrowError::SchemaError(format!("`source` has no field `{name}`")))?)
    }
}
