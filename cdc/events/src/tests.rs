//! A made-up database for this crate's tests.

use arrow_schema::{DataType, Field};
use change::{Column, ColumnBuilder, Content, Engine, SourceValues, TableName, TableSchema};

use crate::format::dialect::{self, Dialect, SourceBlock, SourceField, SourceValue};
use crate::format::schema::Primitive;

const ENGINE: Engine = Engine::with_source_fields("test", || {
    change::source_fields([
        Field::new("is_named", DataType::Boolean, false),
        Field::new("event", DataType::UInt64, false),
        Field::new("row", DataType::UInt32, false),
        Field::new("thread", DataType::UInt32, true),
        Field::new("query", DataType::Utf8, true),
    ])
});

#[derive(Clone, Copy, Default)]
pub struct Source {
    pub is_named: bool,
    pub event: u64,
    pub row: u32,
    pub thread: Option<u32>,
    pub query: Option<&'static str>,
}

pub type Origin = change::Origin<'static, Source>;

impl SourceValues for Source {
    fn push(&self, columns: &mut [ColumnBuilder]) {
        columns[0].push(u8::from(self.is_named));
        columns[1].push(self.event);
        columns[2].push(self.row);
        columns[3].push_option(self.thread);
        columns[4].push_text(self.query);
    }
}

struct TestDialect;

impl Dialect for TestDialect {
    fn engine(&self) -> Engine {
        ENGINE
    }

    fn source_block(&self) -> SourceBlock {
        const FIELDS: &[SourceField] = &[
            SourceField::optional("name_in_log", Primitive::String, SourceValue::PositionIf("is_named")),
            SourceField::required("event", Primitive::Int64, SourceValue::Column("event")),
            SourceField::required("row", Primitive::Int32, SourceValue::Column("row")),
            SourceField::optional("thread", Primitive::Int64, SourceValue::Column("thread")),
            SourceField::optional("query", Primitive::String, SourceValue::Column("query")),
        ];
        SourceBlock { fields: FIELDS, repeated: &["event", "is_named", "thread", "query"], ..SourceBlock::default() }
    }
}

/// `app.t` of the source `shop`, whose first column is the key.
pub fn table_with(columns: Vec<Column>) -> TableSchema {
    dialect::register(&TestDialect);
    TableSchema {
        engine: ENGINE,
        content: Content::Rows,
        source: "shop".to_owned(),
        name: TableName::new("app", "t"),
        id: None,
        columns,
        key: vec![0],
        database: String::new(),
        partial_before: false,
        plain: None,
        documents: None,
    }
}
