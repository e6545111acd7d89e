//! Recovers what `SHOW CREATE TABLE` loses: it rounds a `FLOAT` to six digits, and prints `?` for a character beyond
//! U+FFFF. Only a table with such a default or such a label costs a further query.

use change::{DefaultValue, TableName};
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Error, Row};

use super::show::{quoted, quoted_table};
use super::{ColumnDef, SqlType, TableDef, charset};

/// Keeps a query within the servers' limit on the parts of a `UNION`.
const LABELS_PER_QUERY: usize = 500;

pub async fn recover(conn: &mut Conn, name: &TableName, table: &mut TableDef) -> Result<(), Error> {
    let name = quoted_table(name);
    for column in &mut table.columns {
        recover_labels(conn, &name, column).await?;
        recover_default(conn, &name, column).await?;
    }
    Ok(())
}

/// Whether a `CREATE TABLE` is laid out as the server prints one, which is how it logs `CREATE TABLE ... SELECT`.
pub fn is_printed(sql: &[u8]) -> bool {
    sql.windows(4).any(|text| text == b"(\n  ")
}

impl TableDef {
    /// After a statement that the server printed, or another that may have restated the labels.
    pub(super) fn doubting_labels(self, is_printed: bool) -> Self {
        let is_doubtful = |column: &ColumnDef| match &column.sql_type {
            SqlType::Enum { labels } | SqlType::Set { labels } => {
                labels.iter().any(|label| may_be_lost(label, column.charset.as_deref()))
            }
            _ => false,
        };
        let has_doubtful_labels = (is_printed || self.has_doubtful_labels) && self.columns.iter().any(is_doubtful);
        Self { has_doubtful_labels, ..self }
    }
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

async fn recover_default(conn: &mut Conn, table: &str, column: &mut ColumnDef) -> Result<(), Error> {
    let name = quoted(&column.name);
    // One row with the column and its default, whether or not the table has any rows.
    let from = format!("(SELECT t.{name} FROM (SELECT 1) one LEFT JOIN {table} t ON FALSE LIMIT 1) d");
    match &mut column.default {
        Some(DefaultValue::Float(value)) if column.sql_type == SqlType::Float && *value != 0.0 => {
            let sql = format!("SELECT CAST(DEFAULT(d.{name}) AS DOUBLE) FROM {from}");
            *value = rows_if_any::<f64>(conn, sql).await?.pop().map_or(*value, |exact| (exact as f32).into());
        }
        Some(DefaultValue::Text(text)) if may_be_lost(text, column.charset.as_deref()) => {
            let exact = rows_if_any(conn, format!("SELECT DEFAULT(d.{name}) FROM {from}")).await?.pop();
            restore(text, exact);
        }
        _ => {}
    }
    Ok(())
}

async fn recover_labels(conn: &mut Conn, table: &str, column: &mut ColumnDef) -> Result<(), Error> {
    let is_set = matches!(column.sql_type, SqlType::Set { .. });
    let (SqlType::Enum { labels } | SqlType::Set { labels }) = &mut column.sql_type else { return Ok(()) };
    let doubtful = (1_u32..).zip(labels.iter()).filter(|(_, label)| may_be_lost(label, column.charset.as_deref()));
    let places: Vec<_> = doubtful.map(|(place, _)| format!("SELECT {place} AS place")).collect();
    for places in places.chunks(LABELS_PER_QUERY) {
        // A recursive query stores its later rows in the types of its first, and a number stored in an ENUM or a SET
        // becomes a label. MySQL keeps such a type only where it follows a NULL.
        let sql = format!(
            "WITH RECURSIVE labels(place, label) AS (SELECT 100000, NULL UNION ALL SELECT 0, {} FROM {table} WHERE FALSE \
             UNION ALL SELECT wanted.place, {} FROM labels, ({}) wanted WHERE labels.place = 100000) \
             SELECT place, label FROM labels",
            quoted(&column.name),
            if is_set { "1 << (wanted.place - 1)" } else { "wanted.place" },
            places.join(" UNION ALL "),
        );
        for (place, exact) in rows_if_any::<(usize, Option<Vec<u8>>)>(conn, sql).await? {
            if let Some(label) = labels.get_mut(place.wrapping_sub(1)) {
                restore(label, exact);
            }
        }
    }
    Ok(())
}

/// Takes `exact` only if it differs from `printed` in nothing but what was lost.
fn restore(printed: &mut String, exact: Option<Vec<u8>>) {
    let kept = |text: &str| text.replace(|character: char| character == '?' || !character.is_ascii(), "");
    let exact = exact.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if let Some(exact) = exact.filter(|exact| kept(exact) == kept(printed)) {
        *printed = exact;
    }
}
