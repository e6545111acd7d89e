//! A quicker way to the `CREATE TABLE` of many MySQL tables.
//!
//! `SHOW CREATE TABLE` opens each table, which costs MySQL about a millisecond. `information_schema` answers for a
//! whole database in a tenth of that time, but it garbles some defaults and omits the order of indexes. So statements
//! are put together from it for the tables that it describes exactly, and the others are left to be shown.

use std::collections::HashMap;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Error};

use super::PRIMARY;
use super::show::quoted;

/// Name, type, collation, nullability, default and further attributes, after the table's name.
type ColumnRow = (String, String, Vec<u8>, Option<String>, String, Option<Vec<u8>>, String);
/// Name, whether it allows duplicates, visibility, and a part's place, column, prefix and direction.
type IndexRow = (String, String, bool, String, u32, Option<String>, Option<u32>, Option<String>);

const COLUMNS: &str = "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, COLUMN_DEFAULT, EXTRA \
                       FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? ORDER BY ORDINAL_POSITION";
const INDEXES: &str = "SELECT TABLE_NAME, INDEX_NAME, NON_UNIQUE, IS_VISIBLE, SEQ_IN_INDEX, COLUMN_NAME, SUB_PART, COLLATION \
                       FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ? ORDER BY SEQ_IN_INDEX";
const TABLES: &str = "SELECT TABLE_NAME, ENGINE, TABLE_COLLATION FROM information_schema.TABLES \
                      WHERE TABLE_SCHEMA = ? AND TABLE_TYPE = 'BASE TABLE'";
/// Tables with foreign keys, and those of which the user may see only some columns.
const LEFT_TO_SHOW: [&str; 2] = [
    "SELECT TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ?",
    "SELECT TABLE_NAME FROM information_schema.COLUMN_PRIVILEGES WHERE TABLE_SCHEMA = ?",
];

#[derive(Default)]
struct Draft {
    options: String,
    columns: Vec<String>,
    indexes: Vec<DraftIndex>,
}

struct DraftIndex {
    name: String,
    unique: bool,
    visible: bool,
    parts: Vec<String>,
}

/// Statements by the name of their table. It leaves out any table that it cannot describe exactly.
pub async fn statements(conn: &mut Conn, database: &str) -> Result<HashMap<String, String>, Error> {
    let mut drafts = HashMap::new();
    let add_table = |(table, engine, collation): (String, String, String)| {
        drafts.insert(table, Draft { options: format!("ENGINE={engine} COLLATE={collation}"), ..Draft::default() });
    };
    let mut complete = each_row(conn, TABLES, database, add_table).await?;
    for sql in LEFT_TO_SHOW {
        complete &= each_row(conn, sql, database, |table: String| drop(drafts.remove(&table))).await?;
    }
    let add_column = |row: ColumnRow| match (column(&row), drafts.get_mut(&row.0)) {
        (Some(column), Some(draft)) => draft.columns.push(column),
        _ => drop(drafts.remove(&row.0)),
    };
    complete &= each_row(conn, COLUMNS, database, add_column).await?;
    let add_part = |row: IndexRow| drafts.get_mut(&row.0).into_iter().for_each(|draft| draft.add_part(&row));
    complete &= each_row(conn, INDEXES, database, add_part).await?;
    Ok(drafts.into_iter().filter(|_| complete).filter_map(|(table, draft)| Some((table, draft.statement()?))).collect())
}

/// Says whether every row had the form that was expected.
async fn each_row<T: FromRow>(
    conn: &mut Conn,
    sql: &str,
    database: &str,
    mut take: impl FnMut(T),
) -> Result<bool, Error> {
    let mut rows = conn.exec_iter(sql, (database,)).await?;
    let mut complete = true;
    while let Some(row) = rows.next().await? {
        complete &= T::from_row_opt(row).map(&mut take).is_ok();
    }
    Ok(complete)
}

fn column((_, name, sql_type, collation, nullable, default, extra): &ColumnRow) -> Option<String> {
    let sql_type = str::from_utf8(sql_type).ok()?;
    let is_garbled = sql_type.contains("binary") || sql_type.starts_with("timestamp");
    let default = match default.as_deref().map(str::from_utf8).transpose().ok()? {
        None => "NULL".to_owned(),
        Some(now) if extra.contains("DEFAULT_GENERATED") && now.starts_with("CURRENT_TIMESTAMP") => now.to_owned(),
        Some(_) if extra.contains("DEFAULT_GENERATED") => "(expression)".to_owned(),
        Some(_) if is_garbled => return None,
        Some(bits) if sql_type.starts_with("bit") => bits.to_owned(),
        Some(text) => format!("'{}'", text.replace('\\', r"\\").replace('\'', "''")),
    };
    if collation.as_deref() == Some("binary") || (collation.is_none() && sql_type.contains('\'')) {
        return None;
    }
    let collate = collation.as_ref().map(|name| format!("COLLATE {name}")).unwrap_or_default();
    let null = if nullable == "YES" { "NULL" } else { "NOT NULL" };
    let attributes = extra.replace("DEFAULT_GENERATED", "").replace("GENERATED", "AS (expression)");
    Some(format!("{} {sql_type} {collate} {null} DEFAULT {default} {attributes}", quoted(name)))
}

impl Draft {
    fn add_part(&mut self, (_, name, repeats, visible, place, column, prefix, direction): &IndexRow) {
        if *place == 1 {
            self.indexes.push(DraftIndex {
                name: name.clone(),
                unique: !repeats,
                visible: visible == "YES",
                parts: Vec::new(),
            });
        }
        let column = column.as_deref().map_or_else(|| "(expression)".to_owned(), quoted);
        let prefix = prefix.map(|length| format!("({length})")).unwrap_or_default();
        let direction = if direction.as_deref() == Some("D") { " DESC" } else { "" };
        if let Some(index) = self.indexes.iter_mut().find(|index| index.name == *name) {
            index.parts.push(format!("{column}{prefix}{direction}"));
        }
    }

    fn statement(mut self) -> Option<String> {
        let has_order = self.indexes.iter().filter(|index| index.unique && index.name != PRIMARY).count() > 1;
        if has_order || self.columns.is_empty() {
            return None;
        }
        self.columns.extend(self.indexes.iter().map(|index| {
            let kind = match index.unique {
                _ if index.name == PRIMARY => PRIMARY,
                true => "UNIQUE",
                false => "",
            };
            let visibility = if index.visible { "" } else { "INVISIBLE" };
            format!("{kind} KEY {} ({}) {visibility}", quoted(&index.name), index.parts.join(","))
        }));
        Some(format!("CREATE TABLE t ({}) {}", self.columns.join(","), self.options))
    }
}
