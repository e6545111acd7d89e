//! The content of Debezium's schema-change topic.

use std::sync::Arc;

use change::TableName;
use serde_json::{Value, json};

use super::definition::same_name;
use super::show::quoted_table;
use super::{ColumnDef, SqlType, TableDef};
use crate::ddl::{Item, Query};

/// One record. The fields are the columns that [`change::notice`] describes.
#[derive(Clone, Debug, PartialEq)]
pub struct SchemaNotice {
    pub database: String,
    pub table: Option<String>,
    pub ddl: String,
    pub table_changes: String,
    /// The table that it is about, with its definition if that is known.
    pub subject: Option<(TableName, Option<Arc<TableDef>>)>,
    items: Vec<Item>,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    Create,
    Alter,
    Drop,
    /// An index that leaves the key alone. Debezium passes the statement on, and names no table.
    Index,
}

/// Past this many tables in a statement each notice names only its own, since the lists grow with the square.
const MAX_LISTED_TABLES: usize = 100;

impl SchemaNotice {
    /// In Debezium, each notice of a statement in the log lists all the tables of that statement.
    pub(super) fn name_all_tables(notices: &mut [Self]) {
        if notices.len() <= MAX_LISTED_TABLES {
            let tables = notices.iter().filter_map(|notice| notice.table.as_deref()).collect::<Vec<_>>().join(",");
            notices.iter_mut().for_each(|notice| notice.table = Some(tables.clone()));
        }
    }

    /// The notice without the defaults, labels and other literals of the `hidden` columns, or of all if they are not
    /// known.
    pub fn concealing(&self, hidden: Option<&[String]>) -> Self {
        let is_hidden = |name: &str| hidden.is_none_or(|hidden| hidden.iter().any(|each| same_name(each, name)));
        let mut ddl = String::new();
        let mut copied = 0;
        let items = self.items.iter().filter(|item| item.words.iter().any(|word| is_hidden(word)));
        for literal in items.flat_map(|item| &item.literals) {
            ddl.extend([self.ddl.get(copied..literal.start).unwrap_or_default(), "'***'"]);
            copied = literal.end;
        }
        ddl.push_str(self.ddl.get(copied..).unwrap_or_default());
        let mut changes: Value = serde_json::from_str(&self.table_changes).unwrap_or_default();
        let columns = changes.pointer_mut("/0/table/columns").and_then(Value::as_array_mut).into_iter().flatten();
        for column in columns.filter(|column| column["name"].as_str().is_some_and(is_hidden)) {
            // The length of a `SET` is that of its labels.
            if !column["enumValues"].take().is_null() {
                column["length"].take();
            }
            column["defaultValueExpression"].take();
        }
        Self { ddl, table_changes: changes.to_string(), ..self.clone() }
    }

    pub(super) fn about_database(database: &str, ddl: String) -> Self {
        let database = database.to_owned();
        let table_changes = "[]".to_owned();
        Self { database, table: None, ddl, table_changes, subject: None, items: Vec::new() }
    }

    /// `ddl` is the text of `query`, or of a part of it.
    pub(super) fn about_table(
        name: &TableName,
        change: Change,
        table: Option<&Arc<TableDef>>,
        query: &Query,
        ddl: String,
    ) -> Self {
        let subject = Some((name.clone(), table.cloned()));
        let items = query.items_of(&ddl);
        Self { subject, items, ..Self::describing(name, change, table.map(Arc::as_ref), ddl) }
    }

    fn describing(name: &TableName, change: Change, table: Option<&TableDef>, ddl: String) -> Self {
        let plain = Self::about_database(&name.namespace, ddl);
        let (kind, description) = match (change, table) {
            (Change::Drop, _) => ("DROP", Value::Null),
            (Change::Create, Some(table)) => ("CREATE", describe_table(table)),
            (Change::Alter, Some(table)) => ("ALTER", describe_table(table)),
            (Change::Index, _) | (_, None) => return Self { table: Some(String::new()), ..plain },
        };
        let [database, table] = [&name.namespace, &name.table].map(|part| part.replace('"', "\"\""));
        let changes = json!([{"type": kind, "id": format!("\"{database}\".\"{table}\""), "table": description}]);
        Self { table: Some(name.table.clone()), table_changes: changes.to_string(), ..plain }
    }

    pub(super) fn creating(name: &TableName, table: &Arc<TableDef>, query: &Query) -> Self {
        Self::about_table(name, Change::Create, Some(table), query, query.publishable_text(0..query.sql.len()))
    }

    pub(super) fn dropping(name: &TableName) -> Self {
        Self::describing(name, Change::Drop, None, format!("DROP TABLE IF EXISTS {}", quoted_table(name)))
    }
}

fn describe_table(table: &TableDef) -> Value {
    let key: Vec<_> = table.event_key().into_iter().filter_map(|at| Some(&table.columns.get(at)?.name)).collect();
    let columns: Vec<_> =
        table.columns.iter().filter(|column| column.hidden.is_none()).zip(1..).map(describe_column).collect();
    json!({"defaultCharsetName": table.charset, "primaryKeyColumnNames": key, "columns": columns, "comment": null})
}

fn describe_column((column, position): (&ColumnDef, u32)) -> Value {
    let spelling = &column.spelling.0;
    let keyword = match spelling.keyword.as_str() {
        typed @ ("BOOL" | "BOOLEAN" | "INTEGER" | "NUMERIC" | "DEC" | "FIXED" | "REAL" | "NCHAR" | "NVARCHAR") => typed,
        _ => column.sql_type.keyword(),
    };
    let (mut length, scale) = column.size();
    if matches!(column.sql_type, SqlType::Integer { .. } | SqlType::Year) {
        length = spelling.length.filter(|_| !keyword.starts_with("BOOL"));
    }
    let labels = match &column.sql_type {
        SqlType::Enum { labels } | SqlType::Set { labels } => {
            Some(labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Vec<_>>())
        }
        _ => None,
    };
    let type_name = column.type_name(keyword);
    json!({
        "name": column.name,
        "jdbcType": jdbc_type(keyword, &column.sql_type),
        "nativeType": null,
        "typeName": type_name,
        "typeExpression": type_name,
        "charsetName": column.charset,
        "length": length,
        "scale": scale,
        "position": position,
        "optional": column.nullable,
        "autoIncremented": column.auto_increment,
        "generated": column.auto_increment,
        "comment": null,
        "defaultValueExpression": spelling.default,
        "enumValues": labels,
    })
}

/// The constant of `java.sql.Types` that Debezium gives a type.
fn jdbc_type(keyword: &str, sql_type: &SqlType) -> i32 {
    match (keyword, sql_type) {
        ("BOOL" | "BOOLEAN", _) => 16,
        ("NUMERIC", _) => 2,
        ("REAL", _) => 7,
        ("NCHAR", SqlType::Char { .. }) => -15,
        ("NCHAR" | "NVARCHAR", _) => -9,
        (_, SqlType::Integer { bytes: 1 | 2, .. }) => 5,
        (_, SqlType::Integer { bytes: 3 | 4, .. } | SqlType::Year) => 4,
        (_, SqlType::Integer { .. }) => -5,
        (_, SqlType::Decimal { .. }) => 3,
        (_, SqlType::Float) => 6,
        (_, SqlType::Double) => 8,
        (_, SqlType::Bit { .. }) => -7,
        (_, SqlType::Char { .. } | SqlType::Enum { .. } | SqlType::Set { .. }) => 1,
        (_, SqlType::VarChar { .. } | SqlType::Text { .. } | SqlType::Uuid | SqlType::Inet4 | SqlType::Inet6) => 12,
        (_, SqlType::Binary { .. }) => -2,
        (_, SqlType::VarBinary { .. }) => -3,
        (_, SqlType::Blob { .. }) => 2004,
        (_, SqlType::Date) => 91,
        (_, SqlType::Time { .. }) => 92,
        (_, SqlType::DateTime { .. }) => 93,
        (_, SqlType::Timestamp { .. }) => 2014,
        (_, SqlType::Json | SqlType::Geometry { .. } | SqlType::Vector { .. }) => 1111,
    }
}
