//! Reads definitions from the live server. It needs `SELECT` on the tables and no other grant.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};

use super::column::Context;
use super::definition::{Incidental, same_name};
use super::store::Entry;
use super::{Catalog, Dialect, IndexKind, SchemaNotice, TableDef, Tracks, unprintable};
use crate::change::TableName;
use crate::mysql::ddl::syntax::{Action, Body, Clause};
use crate::mysql::ddl::{Query, Statement};

/// How many `SHOW CREATE TABLE` go in one round trip.
const TABLES_PER_REQUEST: usize = 200;
const SERVER_DATABASES: [&str; 2] = ["information_schema", "performance_schema"];
/// No such database, no such table, and a view where a table was.
const GONE: [u16; 3] = [1049, 1146, 1347];
/// Errors that are about one table, and that trying again does not mend: a missing grant, engine, file or tablespace.
const UNREADABLE: [u16; 9] = [1017, 1033, 1044, 1142, 1143, 1286, 1812, 1814, 1932];

/// The settings that change what `SHOW CREATE TABLE` prints, with the values that the parser is told of.
const PRINTING: [(&str, &str); 4] = [
    ("sql_mode", "''"),
    ("time_zone", "'+00:00'"),
    ("sql_quote_show_create", "1"),
    ("character_set_results", "'utf8mb4'"),
];

pub(in crate::mysql) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(in crate::mysql) fn quoted_table(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.namespace), quoted(&name.table))
}

/// A table's `CREATE TABLE`, or the server's reason for not showing it.
type Shown = Result<Vec<u8>, String>;

impl Catalog {
    pub async fn load(conn: &mut Conn, dialect: &Dialect, tracks: Tracks<'_>) -> Result<Self, Error> {
        let mut catalog = Self::default();
        catalog.load_databases(conn, dialect, tracks).await?;
        Ok(catalog)
    }

    /// Replaces all that is known of one database.
    pub async fn load_database(&mut self, conn: &mut Conn, dialect: &Dialect, database: &str) -> Result<(), Error> {
        let loaded = Self::load(conn, dialect, &|name| name == database).await?;
        self.set_database(database, loaded.database_charset(database).map(str::to_owned));
        for name in self.tables_of(database).into_iter().chain(loaded.tables_of(database)) {
            self.set_entry(None, &name, loaded.entry(None, &name).cloned());
        }
        Ok(())
    }

    /// Replaces one table's definition, or forgets a table that is gone.
    pub async fn reload(&mut self, conn: &mut Conn, dialect: &Dialect, name: &TableName) -> Result<(), Error> {
        let mut loaded = self.read_tables(conn, dialect, std::slice::from_ref(name)).await?;
        self.set_entry(None, name, loaded.pop().map(|(_, entry)| entry));
        Ok(())
    }

    async fn load_databases(&mut self, conn: &mut Conn, dialect: &Dialect, tracks: Tracks<'_>) -> Result<(), Error> {
        let databases = "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA";
        let mut names = Vec::new();
        for (database, charset) in conn.query::<(String, String), _>(databases).await? {
            let database = dialect.fold(&database);
            if SERVER_DATABASES.contains(&database.as_str()) || !tracks(&database) {
                continue;
            }
            let tables: Vec<(String, String)> = match conn
                .query(format!("SHOW FULL TABLES FROM {}", quoted(&database)))
                .await
            {
                Err(Error::Server(error)) if GONE.contains(&error.code) || UNREADABLE.contains(&error.code) => continue,
                other => other?,
            };
            let tables = tables.into_iter().filter(|(_, kind)| !kind.ends_with("VIEW") && kind != "TEMPORARY TABLE");
            names.extend(tables.map(|(table, _)| TableName::new(&database, dialect.fold(&table))));
            self.set_database(&database, Some(dialect.charset_name(&charset)));
        }
        for (name, entry) in self.read_tables(conn, dialect, &names).await? {
            self.set_entry(None, name, Some(entry));
        }
        Ok(())
    }

    async fn read_tables<'n>(
        &self,
        conn: &mut Conn,
        dialect: &Dialect,
        names: &'n [TableName],
    ) -> Result<Vec<(&'n TableName, Entry)>, Error> {
        let mut entries = Vec::with_capacity(names.len());
        for (name, shown) in show_tables(conn, dialect, names).await? {
            let database_charset = self.database_charset(&name.namespace).unwrap_or("utf8mb4");
            let mut table = shown.and_then(|sql| definition(name, &sql, dialect, database_charset));
            if let Ok(table) = &mut table {
                unprintable::recover(conn, name, table).await?;
            }
            entries.push((name, table.map(Arc::new)));
        }
        Ok(entries)
    }

    /// The records with which Debezium opens its schema-change topic: they would rebuild the schema from nothing.
    pub async fn snapshot_notices(&self, conn: &mut Conn, dialect: &Dialect) -> Result<Vec<SchemaNotice>, Error> {
        let server = "SELECT @@character_set_server, @@collation_server";
        let (charset, collation): (String, String) = conn.query_first(server).await?.unwrap_or_default();
        let settings = format!("SET character_set_server={charset}, collation_server={collation}");
        let mut notices = vec![SchemaNotice::about_database("", settings)];
        notices.extend(self.tables().map(SchemaNotice::dropping));
        let databases = "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME \
                         FROM information_schema.SCHEMATA ORDER BY 1";
        for (database, charset, collation) in conn.query::<(String, String, String), _>(databases).await? {
            let database = dialect.fold(&database);
            if self.database_charset(&database).is_none() {
                continue;
            }
            let name = quoted(&database);
            let create = format!("CREATE DATABASE {name} CHARSET {charset} COLLATE {collation}");
            let statements = [format!("DROP DATABASE IF EXISTS {name}"), create, format!("USE {name}")];
            notices.extend(statements.map(|ddl| SchemaNotice::about_database(&database, ddl)));
            for (name, shown) in show_tables(conn, dialect, &self.tables_of(&database)).await? {
                if let (Ok(sql), Some(Ok(table))) = (shown, self.table(name)) {
                    let ddl = Query::printed(&database, &sql, dialect).publishable_text(0..sql.len());
                    notices.extend((!table.sequence).then(|| SchemaNotice::creating(name, table, ddl)));
                }
            }
        }
        Ok(notices)
    }
}

/// Leaves out the tables that are gone, and leaves the session's settings as they were.
async fn show_tables<'n>(
    conn: &mut Conn,
    dialect: &Dialect,
    names: &'n [TableName],
) -> Result<Vec<(&'n TableName, Shown)>, Error> {
    let settings = PRINTING.into_iter().chain(dialect.hides_generated_keys().then_some((SHOW_GENERATED_KEYS, "1")));
    let (set, restore): (Vec<_>, Vec<_>) = settings
        .map(|(name, value)| {
            (
                format!("@saved_{name} = @@session.{name}, @@session.{name} = {value}"),
                format!("@@session.{name} = @saved_{name}"),
            )
        })
        .unzip();
    conn.query_drop(format!("SET {}", set.join(", "))).await?;
    let mut shown = Vec::with_capacity(names.len());
    let mut rest = names;
    while !rest.is_empty() {
        let batch = &rest[..rest.len().min(TABLES_PER_REQUEST)];
        // The server stops a batch at its first error, so the next starts after the table that had it.
        let mut answers = Vec::new();
        match show_batch(conn, batch, &mut answers).await {
            Err(Error::Server(error)) if GONE.contains(&error.code) => answers.push(None),
            Err(Error::Server(error)) if UNREADABLE.contains(&error.code) => {
                answers.push(Some(Err(format!("the server does not show its definition: {}", error.message))));
            }
            other => other?,
        }
        rest = rest.get(answers.len().max(1)..).unwrap_or_default();
        shown.extend(batch.iter().zip(answers).filter_map(|(name, answer)| Some((name, answer?))));
    }
    conn.query_drop(format!("SET {}", restore.join(", "))).await?;
    Ok(shown)
}

const SHOW_GENERATED_KEYS: &str = "show_gipk_in_create_table_and_information_schema";

async fn show_batch(conn: &mut Conn, names: &[TableName], answers: &mut Vec<Option<Shown>>) -> Result<(), Error> {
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

fn definition(name: &TableName, sql: &[u8], dialect: &Dialect, database_charset: &str) -> Result<TableDef, String> {
    let not_understood = |reason: &str| format!("its SHOW CREATE TABLE was not understood: {reason}");
    let query = Query::printed(&name.namespace, sql, dialect);
    let Statement::Ddl(ddl) = Statement::parse(&query, dialect) else { return Err(not_understood("it is no table")) };
    let clauses = match *ddl.0 {
        Action::CreateTable { body: Ok(Body::Clauses(clauses)), .. } => clauses,
        Action::CreateTable { body: Err(reason), .. } => return Err(not_understood(&reason)),
        _ => return Err(not_understood("it lists no columns")),
    };
    let context = Context { session: query.session, dialect, database_charset };
    let mut table = TableDef::created(&name.table, &clauses, &context).map_err(|reason| not_understood(&reason))?;
    guess_implicit_indexes(&mut table, &clauses);
    Ok(table)
}

/// The server does not say which indexes it made for foreign keys. These are the ones that look as if it had.
fn guess_implicit_indexes(table: &mut TableDef, clauses: &[Clause]) {
    for clause in clauses {
        let Clause::AddForeignKey { key, .. } = clause else { continue };
        for index in table.indexes.iter_mut().filter(|index| index.kind == IndexKind::Plain) {
            let is_named_so = key.name.iter().chain(key.columns.first()).any(|name| same_name(name, &index.name));
            if is_named_so && index.parts.iter().filter_map(|part| part.column.as_ref()).eq(&key.columns) {
                index.implicit = Incidental(true);
            }
        }
    }
}
