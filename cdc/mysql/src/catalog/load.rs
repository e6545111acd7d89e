//! Reads definitions from the live server. It needs `SELECT` on the tables and no other grant.

use std::sync::Arc;

use change::TableName;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error};

use super::column::Context;
use super::definition::{Incidental, same_name};
use super::show::{GONE, UNREADABLE, Wording, quoted, show_tables};
use super::store::Entry;
use super::{DefinitionCatalog, IndexKind, SchemaNotice, SqlDialect, TableDef, Tracks, charset, unprintable};
use crate::ddl::syntax::{Action, Body, Clause};
use crate::ddl::{Query, Statement};

const SERVER_DATABASES: [&str; 2] = ["information_schema", "performance_schema"];

impl DefinitionCatalog {
    pub async fn load(conn: &mut Conn, dialect: &SqlDialect, tracks: Tracks<'_>) -> Result<Self, Error> {
        let mut catalog = Self::default();
        catalog.load_databases(conn, dialect, tracks).await?;
        Ok(catalog)
    }

    async fn load_databases(&mut self, conn: &mut Conn, dialect: &SqlDialect, tracks: Tracks<'_>) -> Result<(), Error> {
        let databases =
            "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA";
        let mut names = Vec::new();
        for (database, charset, collation) in conn.query::<(String, String, String), _>(databases).await? {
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
            self.set_database(&database, Some(&dialect.charset_name(&charset)), charset::rules(&collation));
        }
        for (name, entry) in self.read_tables(conn, dialect, &names).await? {
            self.set_entry(None, name, Some(entry));
        }
        Ok(())
    }

    async fn read_tables<'n>(
        &self,
        conn: &mut Conn,
        dialect: &SqlDialect,
        names: &'n [TableName],
    ) -> Result<Vec<(&'n TableName, Entry)>, Error> {
        let mut entries = Vec::with_capacity(names.len());
        for (name, shown) in show_tables(conn, dialect, names, Wording::Equivalent).await? {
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
    pub async fn snapshot_notices(&self, conn: &mut Conn, dialect: &SqlDialect) -> Result<Vec<SchemaNotice>, Error> {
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
            for (name, shown) in show_tables(conn, dialect, &self.tables_of(&database), Wording::Servers).await? {
                if let (Ok(sql), Some(Ok(table))) = (shown, self.table(name)) {
                    let query = Query::printed(&database, &sql, dialect);
                    notices.extend((!table.sequence).then(|| SchemaNotice::creating(name, table, &query)));
                }
            }
        }
        Ok(notices)
    }
}

fn definition(name: &TableName, sql: &[u8], dialect: &SqlDialect, database_charset: &str) -> Result<TableDef, String> {
    let not_understood = |reason: &str| format!("its SHOW CREATE TABLE was not understood: {reason}");
    let query = Query::printed(&name.namespace, sql, dialect);
    let Statement::Ddl(ddl) = Statement::parse(&query, dialect) else { return Err(not_understood("it is no table")) };
    let clauses = match *ddl.0 {
        Action::CreateTable { body: Ok(Body::Clauses(clauses)), .. } => clauses,
        Action::CreateTable { body: Err(reason), .. } => return Err(not_understood(&reason)),
        _ => return Err(not_understood("it lists no columns")),
    };
    let context = Context { session: query.session, dialect, database_charset, database_collation: None };
    let mut table = TableDef::created(&name.table, &clauses, &context).map_err(|reason| not_understood(&reason))?;
    guess_implicit_indexes(&mut table, &clauses);
    Ok(table)
}

/// The server does not say which indexes it made for foreign keys. These are the ones that look as if it had.
fn guess_implicit_indexes(table: &mut TableDef, clauses: &[Clause]) {
    for clause in clauses {
        let Clause::AddForeignKey { key, .. } = clause else { continue };
        for index in table.indexes.iter_mut().filter(|index| index.kind == IndexKind::Plain) {
            let is_named_so =
                key.name.iter().chain(key.reference.columns.first()).any(|name| same_name(name, &index.name));
            if is_named_so && index.parts.iter().filter_map(|part| part.column.as_ref()).eq(&key.reference.columns) {
                index.implicit = Incidental(true);
            }
        }
    }
}
