//! Recovers what `SHOW CREATE TABLE` loses: it rounds a `FLOAT` to six digits, and prints `?` for a character beyond
//! U+FFFF. Only a table with such a default or such a label costs a further query.

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Error, Row};

use super::load::{quoted, quoted_table};
use super::{ColumnDef, Dialect, SqlType, TableDef, charset};
use crate::change::{DefaultValue, Engine, TableName};

/// How long MySQL may search one table for rows that show a label.
const LABEL_SEARCH_MILLIS: u32 = 10_000;

pub async fn recover(conn: &mut Conn, dialect: &Dialect, name: &TableName, table: &mut TableDef) -> Result<(), Error> {
    let name = quoted_table(name);
    for column in &mut table.columns {
        recover_labels(conn, dialect, &name, column).await?;
        recover_default(conn, &name, column).await?;
    }
    Ok(())
}

fn may_be_lost(text: &str, charset: Option<&str>) -> bool {
    text.contains('?')
        && charset.is_some_and(|name| name == charset::BINARY || charset::has_supplementary_characters(name))
}

/// The table can have changed since it was shown, and then what was printed stands.
async fn rows_if_any<T: FromRow>(conn: &mut Conn, sql: String) -> Result<Vec<T>, Error> {
    match conn.query::<Row, _>(sql).await {
        Ok(rows) => Ok(rows.into_iter().flat_map(T::from_row_opt).collect()),
        Err(Error::Server(_)) => Ok(Vec::new()),
        Err(other) => Err(other),
    }
}

/// One row with the table's columns, whether or not the table has any.
fn empty_row(table: &str) -> String {
    format!("(SELECT 1) one LEFT JOIN {table} t ON FALSE")
}

async fn recover_default(conn: &mut Conn, table: &str, column: &mut ColumnDef) -> Result<(), Error> {
    let (default, from) = (format!("DEFAULT(t.{})", quoted(&column.name)), empty_row(table));
    match &mut column.default {
        Some(DefaultValue::Float(value)) if column.sql_type == SqlType::Float && *value != 0.0 => {
            let exact: Option<f64> =
                rows_if_any(conn, format!("SELECT CAST({default} AS DOUBLE) FROM {from}")).await?.pop();
            *value = exact.map_or(*value, |exact| (exact as f32).into());
        }
        Some(DefaultValue::Text(text)) if may_be_lost(text, column.charset.as_deref()) => {
            if let Some(exact) = rows_if_any(conn, format!("SELECT {default} FROM {from}")).await?.pop() {
                *text = exact;
            }
        }
        _ => {}
    }
    Ok(())
}

async fn recover_labels(conn: &mut Conn, dialect: &Dialect, table: &str, column: &mut ColumnDef) -> Result<(), Error> {
    let is_set = matches!(column.sql_type, SqlType::Set { .. });
    let (SqlType::Enum { labels } | SqlType::Set { labels }) = &mut column.sql_type else { return Ok(()) };
    let doubtful = (0..).zip(labels.iter_mut()).filter(|(_, label)| may_be_lost(label, column.charset.as_deref()));
    let name = quoted(&column.name);
    for (place, label) in doubtful {
        let number = if is_set { 1_u64.wrapping_shl(place) } else { u64::from(place) + 1 };
        let sql = match dialect.engine {
            // A recursive query casts its later rows to the type of its first.
            Engine::Mariadb => format!(
                "WITH RECURSIVE r(n, v) AS (SELECT 0, t.{name} FROM {} UNION ALL SELECT 1, {number} FROM r WHERE n = 0) \
                 SELECT v FROM r WHERE n = 1",
                empty_row(table)
            ),
            // MySQL shows a label only through a row that has it.
            Engine::Mysql => {
                let (value, test) = match is_set {
                    true => {
                        let members = format!("BIT_COUNT({name} & {}) + 1", number - 1);
                        (format!("SUBSTRING_INDEX(SUBSTRING_INDEX({name}, ',', {members}), ',', -1)"), '&')
                    }
                    false => (name.clone(), '='),
                };
                format!(
                    "SELECT /*+ MAX_EXECUTION_TIME({LABEL_SEARCH_MILLIS}) */ {value} FROM {table} WHERE {name} {test} {number} LIMIT 1"
                )
            }
        };
        if let Some(exact) = rows_if_any::<Vec<u8>>(conn, sql).await?.pop() {
            *label = String::from_utf8_lossy(&exact).into_owned();
        }
    }
    Ok(())
}
