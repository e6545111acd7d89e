//! What capture needs of a server, and how to fix each lack. `logweir check` and the reader give the same advice.

use capture::{Finding, Host, Problem, Severity, SourceError};
use change::TableName;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{Endpoint, Server, driver_error, is_denied, scalar};
use crate::Options;
use crate::catalog::{DefinitionCatalog, TableDef, quoted, quoted_table};
use crate::dialect::Flavor;
use crate::log::Binlog;
use crate::reader::Scope;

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
    add(Severity::Warning, risks(&server));

    let scope = Scope::new(options, &server);
    let catalog = DefinitionCatalog::load(&mut conn, &server.dialect, &|database| scope.tracks(database))
        .await
        .map_err(driver_error)?;
    let tables: Vec<_> = catalog.tables().filter(|table| scope.selects(table)).cloned().collect();
    if tables.is_empty() {
        let remedy = "check `databases` and `tables`, and that the user has SELECT on the tables";
        add(Severity::Warning, vec![Problem::new(format!("no table on {host} is captured yet"), remedy)]);
    }
    for table in tables.iter().take(TABLES_TRIED_MAX) {
        if let Some(Ok(definition)) = catalog.table(table) {
            add(Severity::Warning, cascade_warning(&server, options, table, definition).into_iter().collect());
        }
        if is_refused(&mut conn, &format!("SELECT * FROM {} LIMIT 0", quoted_table(table))).await? {
            let remedy = grant(&mut conn, "SELECT", &quoted_table(table)).await?;
            add(Severity::Error, vec![Problem::new(format!("the user may not read {table} on {host}"), remedy)]);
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

async fn is_refused(conn: &mut Conn, sql: &str) -> Result<bool, SourceError> {
    conn.query_drop(sql)
        .await
        .map(|()| false)
        .or_else(|error| if is_denied(&error) { Ok(true) } else { Err(driver_error(error)) })
}

async fn grant(conn: &mut Conn, privileges: &str, on: &str) -> Result<String, SourceError> {
    let account = scalar::<String>(conn, "SELECT CURRENT_USER()").await?.unwrap_or_default().replace('\'', "''");
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(format!("GRANT {privileges} ON {on} TO '{user}'@'{host}'"))
}

fn setting(server: &Server, name: &str, value: &str) -> String {
    match server.flavor {
        Flavor::Mariadb => format!("SET GLOBAL {name} = {value}, and the same in the server's configuration file"),
        _ => format!("SET PERSIST {name} = {value}"),
    }
}

async fn obstacles(server: &Server, conn: &mut Conn, options: &Options) -> Result<Vec<Problem>, SourceError> {
    let mut problems = Vec::new();
    let host = &server.endpoint.host;
    for (name, needed) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
        if !server.variable(name).eq_ignore_ascii_case(needed) {
            let cause = format!("{name} is {} on {host}, so the log lacks whole rows", server.variable(name));
            problems.push(Problem::new(cause, setting(server, name, &format!("'{needed}'"))));
        }
    }
    if server.variable("log_bin") != "ON" {
        let remedy = "add `log_bin` to the server's configuration file, in place of any `skip-log-bin`, and restart it";
        problems.push(Problem::new(format!("log_bin is OFF on {host}, so it keeps no binlog"), remedy));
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

fn risks(server: &Server) -> Vec<Problem> {
    let mut problems = Vec::new();
    let host = &server.endpoint.host;
    if !server.has_gtids() {
        problems.push(Problem::new(
            format!("gtid_mode is not ON on {host}, so the source cannot follow a failover"),
            "add `gtid_mode = ON` and `enforce_gtid_consistency = ON` to the server's configuration file, and restart it",
        ));
    }
    if server.variable("binlog_checksum") == "NONE" {
        let cause = format!("binlog_checksum is NONE on {host}, so a damaged log may go unnoticed");
        problems.push(Problem::new(cause, setting(server, "binlog_checksum", "'CRC32'")));
    }
    if let Ok(seconds @ 1..RETENTION_ADVISED_SECONDS) = server.variable("binlog_expire_logs_seconds").parse() {
        let cause = format!("{host} keeps its binlog for only {seconds} s, so a longer outage leaves a gap");
        problems.push(Problem::new(cause, setting(server, "binlog_expire_logs_seconds", "604800")));
    }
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
