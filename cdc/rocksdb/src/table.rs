//! What a column family is as a table, and an entry as a row.

use arrow_array::Array;
use capture::PositionSyntax;
use change::{
    Column, ColumnType, Content, Engine, PlainRecords, RowBuilder, Rows, TableId, TableName, TableSchema, UNAVAILABLE,
};
use events::format::dialect::Dialect;

use crate::Options;
use crate::format::{Entry, Kind};

const ENGINE: Engine = Engine::new("rocksdb");
pub const KEY: usize = 0;
const VALUE: usize = 1;
const OPERAND: usize = 2;
const MERGE: usize = 3;
const ENTITY: usize = 4;

pub const POSITIONS: PositionSyntax = PositionSyntax {
    split: |text| Some(("wal", text.parse().ok().filter(|sequence| sequence >> 56 == 0_u64)?)),
    names_stream: str::eq,
    expected: "a position is a sequence number, as `1042`",
};

pub struct RocksDialect;

impl Dialect for RocksDialect {
    fn engine(&self) -> Engine {
        ENGINE
    }
}

pub fn name_of(options: &Options, family: &str) -> TableName {
    TableName::new(&options.source.name, family)
}

/// A pattern may have the source's name before the column family's, as a topic does, or not.
pub fn is_selected(options: &Options, family: &str) -> bool {
    let names = [family.to_owned(), name_of(options, family).to_string()];
    let matches =
        |patterns: &[change::Pattern]| patterns.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)));
    let tables = &options.source.records.tables;
    (tables.include.is_empty() || matches(&tables.include)) && !matches(&tables.exclude)
}

pub fn schema_of(name: &TableName) -> TableSchema {
    let bytes = |name| Column::new(name, ColumnType::Binary, "BLOB");
    let text = |name| Column::new(name, ColumnType::Text, "TEXT");
    let headers = vec![("merge".to_owned(), MERGE), ("entity".to_owned(), ENTITY)];
    TableSchema {
        engine: ENGINE,
        content: Content::Rows,
        source: name.namespace.clone(),
        name: name.clone(),
        id: Some(TableId(capture::digest(name))),
        columns: vec![
            Column { nullable: false, ..bytes("key") },
            bytes("value"),
            bytes("operand"),
            text("merge"),
            text("entity"),
        ],
        key: vec![KEY],
        database: String::new(),
        partial_before: true,
        plain: Some(PlainRecords {
            value: vec![VALUE, OPERAND],
            headers,
            topic_suffix: Some(name.table.clone()),
            json_column: None,
        }),
        documents: None,
    }
}

/// `is_initial` says of an operand that the key has no value before it.
pub fn push_row(rows: &mut RowBuilder, entry: &Entry, is_initial: bool) {
    let is_merge = entry.kind == Kind::Merge;
    let [key, value, operand, merge, entity] = rows.columns() else { return };
    let (used, unused) = if is_merge { (operand, value) } else { (value, operand) };
    key.push_bytes(&entry.key);
    used.push_bytes(&entry.value);
    unused.push_null();
    merge.push_text(is_merge.then_some(if is_initial { "initial" } else { "true" }));
    entity.push_text((entry.kind == Kind::Entity).then_some("true"));
    end_row(rows, is_merge);
}

/// The old row of a delete. Compaction keeps every operand, so it must also keep a delete that may follow some.
pub fn push_key(rows: &mut RowBuilder, key: &[u8], may_follow_operands: bool) {
    rows.columns()[KEY].push_bytes(key);
    (VALUE..=ENTITY).for_each(|column| rows.push_null(column));
    end_row(rows, may_follow_operands);
}

fn end_row(rows: &mut RowBuilder, is_partial: bool) {
    if is_partial {
        rows.note_special(VALUE, UNAVAILABLE);
    }
    rows.end_row();
}

pub fn has_operands(rows: &Rows) -> bool {
    rows.values.columns().get(OPERAND).is_some_and(|operands| operands.null_count() < operands.len())
}
