//! What differs between databases in their events and filters. Each database's crate implements [`Dialect`].
//!
//! A dialect is found by the engine's name in a stored batch, since history is rendered with no source configured. It
//! is asked when a schema is compiled, and answers with data, so no row waits for it. What it answers for a stored
//! definition must never change: an offset gives the same bytes for good.

use change::{Column, Engine, TableName};
use parking_lot::RwLock;

use super::codec::Codec;
use super::datum::{Datum, ReadSpecial};
use super::options::FormatOptions;
use super::schema::{Primitive, Schema};
use super::types;
use crate::comparison::Comparison;
use crate::error::{Error, Result};

static REGISTERED: RwLock<Vec<&'static dyn Dialect>> = RwLock::new(Vec::new());

/// The defaults suit a source whose records are plain bytes.
pub trait Dialect: Sync {
    /// The name that batches store, and the fields of their `source` column.
    fn engine(&self) -> Engine;

    /// The name in `source.connector`, and in the names of schemas.
    fn connector_name(&self) -> &'static str {
        self.engine().name()
    }

    fn source_block(&self) -> SourceBlock {
        SourceBlock::default()
    }

    /// For an engine whose rows are documents.
    fn document_schemas(&self) -> DocumentSchemas {
        DocumentSchemas::default()
    }

    fn map_column(&self, column: &Column, context: ColumnContext<'_>) -> ColumnMapping {
        let (schema, codec) = types::standard(&column.kind, context.format, context.numeric_decimals);
        ColumnMapping::new(column, schema, codec)
    }

    /// Whether events are without the column, as Debezium's are without those of the types that it does not know.
    fn omits(&self, _column: &Column, _format: &FormatOptions) -> bool {
        false
    }

    /// How a filter compares the column's values, so that it selects what the database would.
    fn comparison(&self, _column: &Column) -> Comparison {
        Comparison::default()
    }

    /// How to get whole old rows into the log, for a table that has `partial_before`.
    fn old_rows_remedy(&self, table: &TableName) -> String {
        format!("make the database log whole old rows of {table}")
    }
}

/// Makes a dialect and its engine known to this process. Doing it again changes nothing.
pub fn register(dialect: &'static dyn Dialect) {
    let mut dialects = REGISTERED.write();
    if !dialects.iter().any(|known| known.engine() == dialect.engine()) {
        dialects.push(dialect);
        dialect.engine().register();
    }
}

pub(crate) fn of(engine: Engine) -> Result<&'static dyn Dialect> {
    let dialects = REGISTERED.read();
    dialects.iter().find(|dialect| dialect.engine() == engine).copied().ok_or(Error::NoDialect(engine.name()))
}

#[derive(Clone, Copy)]
pub struct ColumnContext<'a> {
    pub format: &'a FormatOptions,
    /// The converter's `decimal.format`, which the key and the value each have.
    pub numeric_decimals: bool,
    /// Whether `before` may be without the column.
    pub may_be_missing: bool,
}

/// What a column is in events.
pub struct ColumnMapping {
    pub schema: Schema,
    /// For the value, or with `placeholders` for each item of a list.
    pub codec: Codec,
    /// Without them, every stored null goes to the codec as a null.
    pub placeholders: Option<Placeholders>,
}

impl ColumnMapping {
    /// Gives a type's schema the column's default, and makes it optional if the column is.
    pub fn new(column: &Column, mut schema: Schema, codec: Codec) -> Self {
        schema.optional |= column.nullable;
        let default = column.default.as_ref().map_or(Datum::Null, |default| types::default_of(column, default, codec));
        Self { schema: schema.with_default(default), codec, placeholders: None }
    }
}

/// What is rendered where a batch has a null and the database had a value.
pub struct Placeholders {
    /// For a value that its type cannot hold.
    pub special: ReadSpecial,
    /// As JSON, for a value that the log left out.
    pub unavailable: String,
    /// As JSON, for a `NOT NULL` column that `before` does not hold.
    pub invented: Option<String>,
}

/// The names of schemas in the events of documents.
#[derive(Clone, Copy, Default)]
pub struct DocumentSchemas {
    pub update_description: &'static str,
    pub truncated_array: &'static str,
    pub regex: &'static str,
}

/// A database's part of Debezium's `source` block. Columns are named as in [`Engine::source_fields`].
#[derive(Clone, Copy, Default)]
pub struct SourceBlock {
    /// The name of its schema, if that does not follow from the connector's.
    pub schema: Option<&'static str>,
    /// A column of microseconds that `ts_ms` is made from, in place of the commit time.
    pub time: Option<&'static str>,
    /// The value of `sequence`, which is among the fields that all connectors have.
    pub sequence: SourceValue,
    /// What follows those fields.
    pub fields: &'static [SourceField],
    /// The columns that many rows in a run have in common, and that are rendered once for the run. The one that changes
    /// most often comes first.
    pub repeated: &'static [&'static str],
    pub transaction_id: TransactionId,
    /// The fields that make up the id of a CloudEvent.
    pub id_fields: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub struct SourceField {
    pub(super) name: &'static str,
    pub(super) primitive: Primitive,
    pub(super) optional: bool,
    pub(super) value: SourceValue,
}

impl SourceField {
    pub const fn required(name: &'static str, primitive: Primitive, value: SourceValue) -> Self {
        Self { name, primitive, optional: false, value }
    }

    pub const fn optional(name: &'static str, primitive: Primitive, value: SourceValue) -> Self {
        Self { name, primitive, optional: true, value }
    }
}

#[derive(Clone, Copy, Default)]
pub enum SourceValue {
    #[default]
    Null,
    Namespace,
    Table,
    Column(&'static str),
    /// The change's position where this column is true, and otherwise null.
    PositionIf(&'static str),
    /// Two columns of numbers, as the string `["7","9"]`.
    Pair(&'static str, &'static str),
}

/// The `id` of a transaction, in its events and its notices.
#[derive(Clone, Copy, Default)]
pub enum TransactionId {
    #[default]
    Position,
    /// `7:9`: the column `number`, and the position as `parse` reads it or else the column `fallback`.
    Numbered { number: &'static str, parse: fn(&str) -> Option<u64>, fallback: &'static str },
    /// The texts of two columns, with a colon between them.
    Joined(&'static str, &'static str),
}
