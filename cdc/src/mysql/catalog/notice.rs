//! The content of Debezium's schema-change topic.

use serde_json::{Value, json};

use super::show::quoted_table;
use super::{ColumnDef, SqlType, TableDef};
use crate::change::TableName;

/// One record. The fields are the columns that [`crate::change::notice`] describes.
#[derive(Clone, Debug, PartialEq)]
pub struct SchemaNotice {
    pub database: String,
    pub table: Option<String>,
    pub ddl: String,
    pub table_changes: String,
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

    pub(super) fn about_database(database: &str, ddl: String) -> Self {
        Self { database: database.to_owned(), table: None, ddl, table_changes: "[]".to_owned() }
    }

    pub(super) fn about_table(name: &TableName, change: Change, table: Option<&TableDef>, ddl: String) -> Self {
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

    pub(super) fn creating(name: &TableName, table: &TableDef, ddl: String) -> Self {
        Self::about_table(name, Change::Create, Some(table), ddl)
    }

    pub(super) fn dropping(name: &TableName) -> Self {
        Self::about_table(name, Change::Drop, None, format!("DROP TABLE IF EXISTS {}", quoted_table(name)))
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
