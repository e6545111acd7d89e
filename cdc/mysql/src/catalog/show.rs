//! Gets the `CREATE TABLE` of many tables from the server, in a form that does not depend on its settings.

use std::collections::HashMap;

use change::TableName;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};

use super::{SqlDialect, dictionary};
use crate::dialect::Flavor;

/// How many `SHOW CREATE TABLE` go in one round trip.
const TABLES_PER_REQUEST: usize = 200;
/// With fewer tables than these, in all or in one database, [`dictionary`] saves nothing worth having.
const MANY_TABLES: usize = 256;
const MANY_TABLES_IN_DATABASE: usize = 16;
const SHOW_GENERATED_KEYS: &str = "show_gipk_in_create_table_and_information_schema";
/// No such database, no such table, and a view where a table was.
pub const GONE: [u16; 3] = [1049, 1146, 1347];
/// Errors that are about one table, and that trying again does not fix: a missing grant, engine, file or tablespace.
pub const UNREADABLE: [u16; 9] = [1017, 1033, 1044, 1142, 1143, 1286, 1812, 1814, 1932];

/// The settings that change what `SHOW CREATE TABLE` prints, with the values that the parser is told of.
const PRINTING: [(&str, &str); 4] = [
    ("sql_mode", "''"),
    ("time_zone", "'+00:00'"),
    ("sql_quote_show_create", "1"),
    ("character_set_results", "'utf8mb4'"),
];

pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn quoted_table(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.namespace), quoted(&name.table))
}

/// A table's `CREATE TABLE`, or the server's reason for not showing it.
pub type Shown = Result<Vec<u8>, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wording {
    /// What `SHOW CREATE TABLE` prints.
    Servers,
    /// Any statement that gives the same definition.
    Equivalent,
}

/// Leaves out the tables that are gone, and leaves the session's settings as they were.
pub async fn show_tables<'n>(
    conn: &mut Conn,
    dialect: &SqlDialect,
    names: &'n [TableName],
    wording: Wording,
) -> Result<Vec<(&'n TableName, Shown)>, Error> {
    let settings = PRINTING.into_iter().chain(dialect.hides_generated_keys().then_some((SHOW_GENERATED_KEYS, "1")));
    let set =
        settings.clone().map(|(name, value)| format!("@saved_{name} = @@session.{name}, @@session.{name} = {value}"));
    let restore = settings.map(|(name, _)| format!("@@session.{name} = @saved_{name}"));
    let [set, restore] = [set.collect::<Vec<_>>(), restore.collect()].map(|list| format!("SET {}", list.join(", ")));
    conn.query_drop(set).await?;
    let in_bulk = wording == Wording::Equivalent && dialect.flavor == Flavor::Mysql && names.len() >= MANY_TABLES;
    let mut shown = Vec::with_capacity(names.len());
    let mut rest = Vec::new();
    for names in names.chunk_by(|a, b| a.namespace == b.namespace) {
        let mut statements = match names {
            [first, ..] if in_bulk && names.len() >= MANY_TABLES_IN_DATABASE => {
                dictionary::statements(conn, &first.namespace).await?
            }
            _ => HashMap::new(),
        };
        for name in names {
            match statements.remove(&name.table) {
                Some(sql) => shown.push((name, Ok(sql.into_bytes()))),
                None => rest.push(name),
            }
        }
    }
    shown.extend(show_each(conn, &rest).await?);
    conn.query_drop(restore).await?;
    Ok(shown)
}

async fn show_each<'n>(conn: &mut Conn, mut names: &[&'n TableName]) -> Result<Vec<(&'n TableName, Shown)>, Error> {
    let mut shown = Vec::with_capacity(names.len());
    while !names.is_empty() {
        let batch = &names[..names.len().min(TABLES_PER_REQUEST)];
        // The server stops a batch at its first error, so the next starts after the table that had it.
        let mut answers = Vec::new();
        match show_batch(conn, batch, &mut answers).await {
            Err(Error::Server(error)) if GONE.contains(&error.code) => answers.push(None),
            Err(Error::Server(error)) if UNREADABLE.contains(&error.code) => {
                answers.push(Some(Err(format!("the server does not show its definition: {}", error.message))));
            }
            other => other?,
        }
        names = names.get(answers.len().max(1)..).unwrap_or_default();
        shown.extend(batch.iter().zip(answers).filter_map(|(name, answer)| Some((*name, answer?))));
    }
    Ok(shown)
}

async fn show_batch(conn: &mut Conn, names: &[&TableName], answers: &mut Vec<Option<Shown>>) -> Result<(), Error> {
    let statements: Vec<_> = names.iter().map(|name| format!("SHOW CREATE TABLE {}", quoted_table(name))).collect();
    let mut results = conn.query_iter(statements.join(";")).await?;
    for _ in names {
        let mut rows: Vec<Row> = results.collect().await?;
        // A view has more columns.
        let sql = rows.pop().filter(|row| row.len() == 2).and_then(|mut row| row.take_opt(1)?.ok());
        answers.push(sql.map(Ok));
    }
    results.drop_result().await
}
