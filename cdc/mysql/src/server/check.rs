//! What capture needs of a server, and how to fix each lack. `logweir check` and the reader give the same advice.

use std::collections::BTreeSet;
use std::sync::Arc;

use capture::snapshot::{Job, Purpose};
use capture::{Finding, Host, Problem, Severity, SourceError};
use change::TableName;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::grants::{ABSENT_NAME, grant, is_refused, unseen_tables};
use super::provider::{Provider, Retention};
use super::{Endpoint, Server, driver_error, is_denied};
use crate::Options;
use crate::catalog::{DefinitionCatalog, Hidden, SqlType, TableDef, quoted, quoted_table};
use crate::dialect::Flavor;
use crate::log::Binlog;
use crate::reader::Scope;
use crate::snapshot::Scan;

const RETENTION_ADVISED_SECONDS: u64 = 86_400;
/// Tables whose grants are tried one by one. Beyond them, a lack shows when the snapshot meets it.
const TABLES_TRIED_MAX: usize = 10_000;

pub(crate) async fn check(options: &Options) -> Vec<Finding> {
    let mut findings = Vec::new();
    for host in &options.url.hosts {
        if let Err(error) = check_host(options, host, &mut findings).await {
            findings.push(Finding::from(&error));
        }
    }
    findings
}

async fn check_host(options: &Options, host: &Host, findings: &mut Vec<Finding>) -> Result<(), SourceError> {
    let (endpoint, mut conn) = Endpoint::open(options, host).await?;
    let server = Server::inspect(endpoint, &mut conn).await?;
    let mut add = |severity, problems: Vec<Problem>| {
        findings.extend(problems.into_iter().map(|problem| Finding { severity, problem }));
    };
    add(Severity::Error, obstacles(&server, &mut conn, options).await?);
    add(Severity::Error, database_obstacle(&mut conn, options).await?.into_iter().collect());
    add(Severity::Warning, risks(&server, &mut conn).await);

    let scope = Scope::new(options, &server);
    let catalog = DefinitionCatalog::load(&mut conn, &server.dialect, &|database| scope.tracks(database))
        .await
        .map_err(driver_error)?;
    let tables: Vec<_> = catalog.tables().filter(|table| scope.selects(table)).cloned().collect();
    if tables.is_empty() {
        let remedy = "check `databases` and `tables`, and that the user has SELECT on the tables";
        add(Severity::Warning, vec![Problem::new(format!("no table on {host} is captured yet"), remedy)]);
    }
    let databases: BTreeSet<_> = catalog.tables().map(|table| table.namespace.as_str()).chain([ABSENT_NAME]).collect();
    for database in databases.into_iter().filter(|database| scope.selects(&TableName::new(*database, ABSENT_NAME))) {
        add(Severity::Error, unseen_tables(&mut conn, database).await?.into_iter().collect());
    }
    for table in tables.iter().take(TABLES_TRIED_MAX) {
        match catalog.table(table) {
            Some(Ok(definition)) => {
                add(Severity::Warning, cascade_warning(&server, options, table, definition).into_iter().collect());
                add(Severity::Error, versioning_obstacle(table, definition).into_iter().collect());
                add(
                    Severity::Error,
                    snapshot_obstacle(&mut conn, scope, table, definition).await?.into_iter().collect(),
                );
            }
            Some(Err(cause)) => {
                let grant = grant(&mut conn, "SHOW VIEW", &quoted_table(table)).await?;
                let remedy =
                    format!("{grant} if the user has grants only on its columns; or leave it out with `tables`");
                add(Severity::Error, vec![Problem::new(format!("{table} on {host} cannot be read: {cause}"), remedy)]);
            }
            None => {}
        }
    }
    conn.disconnect().await.map_err(driver_error)
}

pub(crate) async fn require_settings(server: &Server, conn: &mut Conn, options: &Options) -> Result<(), SourceError> {
    SourceError::unless_none(obstacles(server, conn, options).await?)
}

/// Only for a source's first start: later, the database may well have been dropped.
pub(crate) async fn require_database(conn: &mut Conn, options: &Options) -> Result<(), SourceError> {
    SourceError::unless_none(database_obstacle(conn, options).await?.into_iter().collect())
}

/// Tries the table's snapshot, without reading a row.
async fn snapshot_obstacle(
    conn: &mut Conn,
    scope: Scope<'_>,
    table: &TableName,
    definition: &Arc<TableDef>,
) -> Result<Option<Problem>, SourceError> {
    let source = &scope.options.source;
    let job = Job { condition: source.snapshot_filter(table), ..Job::new(table.clone(), Purpose::Initial) };
    let schema = scope.schema(table, definition);
    let scan = Scan::new(job, definition.clone(), source.excluded_columns(&schema), schema);
    let sql = match scan.query_of_no_rows() {
        Ok(sql) => sql,
        Err(error) => return Ok(Some(error.problem().clone())),
    };
    Ok(match conn.exec_drop(sql, ()).await {
        Ok(()) => None,
        Err(error) if is_denied(&error) => Some(Problem::new(
            format!("the user may not read {table}"),
            grant(conn, "SELECT", &quoted_table(table)).await?,
        )),
        Err(mysql_async::Error::Server(error)) => Some(Problem::new(
            format!("the snapshot of {table} would fail: {}", error.message),
            "correct its condition under `snapshots.filters`, or leave the table out with `tables`",
        )),
        Err(error) => return Err(driver_error(error)),
    })
}

fn versioning_obstacle(table: &TableName, definition: &TableDef) -> Option<Problem> {
    let end = definition.columns.iter().find(|column| column.hidden == Some(Hidden::RowEnd))?;
    matches!(end.sql_type, SqlType::Integer { .. }).then(|| {
        Problem::new(
            format!("{table} is versioned by transaction id, so MariaDB logs its statements and not its rows"),
            "version it by timestamps, or leave it out with `tables`",
        )
    })
}

async fn obstacles(server: &Server, conn: &mut Conn, options: &Options) -> Result<Vec<Problem>, SourceError> {
    let mut problems = Vec::new();
    let host = &server.endpoint.host;
    let provider = Provider::of(server);
    for (name, needed) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
        if !server.variable(name).eq_ignore_ascii_case(needed) {
            let cause = format!("{name} is {} on {host}, so the log lacks whole rows", server.variable(name));
            problems.push(Problem::new(cause, provider.setting(name, &format!("'{needed}'"))));
        }
    }
    if server.variable("log_bin") != "ON" {
        problems.push(Problem::new(format!("log_bin is OFF on {host}, so it keeps no binlog"), provider.binlog()));
        return Ok(problems);
    }
    let may_ask = !is_refused(conn, "SHOW BINARY LOGS").await?;
    let may_read = Binlog::is_permitted(server).await?;
    let lacking = [(may_read, "REPLICATION SLAVE"), (may_ask, "REPLICATION CLIENT")];
    let lacking = lacking.iter().filter(|(has, _)| !has).map(|(_, name)| *name).collect::<Vec<_>>().join(", ");
    if !lacking.is_empty() {
        let cause = format!("the user lacks {lacking} on {host}");
        problems.push(Problem::new(cause, grant(conn, &lacking, "*.*").await?));
        return Ok(problems);
    }
    let [only, ignored] = server.log_end(conn).await?.filters;
    let listed = |list: &str, database: &str| list.split(',').any(|name| name == database);
    if let Some(database) = &options.url.database
        && (listed(&ignored, database) || !only.is_empty() && !listed(&only, database))
    {
        let remedy = "correct `binlog-do-db` and `binlog-ignore-db` in the server's configuration file, and restart it";
        problems.push(Problem::new(format!("{host} leaves the database `{database}` out of its binlog"), remedy));
    }
    if drops_replicated_changes(server, conn).await {
        let name = if server.flavor == Flavor::Mysql { "log_replica_updates" } else { "log_slave_updates" };
        let cause = format!("{host} is a replica that does not log what it replicates");
        problems.push(Problem::new(cause, format!("add `{name} = ON` to its configuration file, and restart it")));
    }
    Ok(problems)
}

async fn drops_replicated_changes(server: &Server, conn: &mut Conn) -> bool {
    if ["log_replica_updates", "log_slave_updates"].iter().any(|name| server.variable(name) == "ON") {
        return false;
    }
    // MariaDB shows a replica's status only with a further grant, but anyone may see its counters and its position.
    let sql = match server.flavor {
        Flavor::Mysql if server.version >= (8, 0, 22) => "SHOW REPLICA STATUS",
        Flavor::Mariadb => "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0",
        _ => "SHOW SLAVE STATUS",
    };
    conn.query_first::<mysql_async::Row, _>(sql).await.is_ok_and(|row| row.is_some())
}

async fn database_obstacle(conn: &mut Conn, options: &Options) -> Result<Option<Problem>, SourceError> {
    let Some(database) = options.url.database.as_ref().filter(|_| options.records.databases.include.is_empty()) else {
        return Ok(None);
    };
    let sql = "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = ?";
    if conn.exec_first::<mysql_async::Row, _, _>(sql, (database,)).await.map_err(driver_error)?.is_some() {
        return Ok(None);
    }
    let remedy = grant(conn, "SELECT, LOCK TABLES", &format!("{}.*", quoted(database))).await?;
    let cause = format!("the database `{database}` does not exist, or the user may not read it");
    Ok(Some(Problem::new(cause, format!("check its name in the URL, or {remedy}"))))
}

async fn risks(server: &Server, conn: &mut Conn) -> Vec<Problem> {
    let provider = Provider::of(server);

    let mut problems = Vec::new();
    let host = &server.endpoint.host;
    if !server.has_gtids() {
        problems.push(Problem::new(
            format!("gtid_mode is not ON on {host}, so the source cannot follow a failover"),
            provider.gtids(),
        ));
    }
    if server.variable("binlog_checksum") == "NONE" {
        let cause = format!("binlog_checksum is NONE on {host}, so a damaged log may go unnoticed");
        problems.push(Problem::new(cause, provider.setting("binlog_checksum", "'CRC32'")));
    }
    let retention = match provider.retention(server, conn).await {
        Retention::Seconds(0) => Some("deletes its binlog as soon as it can, so any outage".to_owned()),
        Retention::Seconds(seconds @ ..RETENTION_ADVISED_SECONDS) => {
            Some(format!("keeps its binlog for only {seconds} s, so a longer outage"))
        }
        Retention::Hidden => {
            Some("keeps no binlog by default, and the user may not ask whether it does. If not, any outage".to_owned())
        }
        Retention::Seconds(_) | Retention::Long => None,
    };
    problems
        .extend(retention.map(|what| Problem::new(format!("{host} {what} leaves a gap"), provider.longer_retention())));
    problems
}

pub(crate) fn cascade_warning(
    server: &Server,
    options: &Options,
    table: &TableName,
    definition: &TableDef,
) -> Option<Problem> {
    if server.logs_cascades() || options.source.records.exact_tables {
        return None;
    }
    let keys = definition.foreign_keys.iter().filter(|key| key.cascades);
    let keys = keys.map(|key| format!("`{}`", key.name)).collect::<Vec<_>>().join(", ");
    (!keys.is_empty()).then(|| {
        Problem::new(
            format!(
                "{table} misses the changes that cascade through its foreign key {keys}: the server does not log them"
            ),
            "remove `exact_tables: false`, or treat the parent's event as standing for its children",
        )
    })
}
