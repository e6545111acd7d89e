//! One database server: how to reach it, what it is, and where its log stands.

mod check;
mod connect;
mod errors;
mod grants;
mod provider;
mod relay;
mod session;
mod tables;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use capture::{LogRetention, SourceError};
pub(crate) use check::check;
pub(super) use check::{cascade_warning, require_database, require_settings};
pub(super) use connect::Endpoint;
pub(super) use errors::{driver_error, is_denied, is_timeout, is_unreadable_log};
pub(super) use grants::missing_grant;
use mysql_async::prelude::{FromValue, Queryable};
use mysql_async::{Conn, Row};
use parking_lot::Mutex;
pub(super) use session::OPERATORS_SESSION;
pub(crate) use tables::survey;

use super::catalog::SqlDialect;
use super::position::{FilePosition, MariadbGtid, MariadbGtids, MysqlGtids, Resume};
use crate::dialect::Flavor;

/// Tries at reading the server's uptime within one tick of its clock.
const UPTIME_TRIES: usize = 10;
const RETENTION_SETTING: &str = "binlog_expire_logs_seconds";

pub(super) struct Server {
    pub endpoint: Endpoint,
    pub dialect: SqlDialect,
    pub flavor: Flavor,
    pub version: (u16, u16, u16),
    variables: HashMap<String, String>,
    /// Where an event last failed its checksum. A reader keeps it from one connection to the next.
    pub last_damage: Arc<Mutex<Option<FilePosition>>>,
}

/// Where the log ends.
#[derive(Clone, PartialEq)]
pub(super) struct LogEnd {
    /// Nothing later has been written, so nothing later has been sent or is visible.
    pub position: FilePosition,
    /// On MySQL, the GTIDs that are visible, which can trail `position`.
    pub executed: MysqlGtids,
    /// `binlog-do-db` and `binlog-ignore-db`.
    pub filters: [String; 2],
}

fn unexpected(what: &str) -> SourceError {
    SourceError::environment(
        format!("the server gave an unexpected answer about {what}"),
        "connect to MySQL or MariaDB itself, not through a proxy that rewrites queries",
    )
}

/// Zero seconds is for ever.
pub(super) fn log_retention(seconds: u64) -> Option<LogRetention> {
    (seconds > 0).then(|| LogRetention { period: Duration::from_secs(seconds), setting: RETENTION_SETTING })
}

fn cell<T: FromValue>(row: &Row, index: usize) -> Option<T> {
    row.get_opt(index)?.ok()
}

/// The first column of a query's first row.
pub(super) async fn scalar<T: FromValue>(conn: &mut Conn, sql: &str) -> Result<Option<T>, SourceError> {
    Ok(conn.query_first::<Row, _>(sql).await.map_err(driver_error)?.and_then(|row| cell(&row, 0)))
}

/// The rows of a `SHOW VARIABLES` or `SHOW STATUS`, by lower-case name.
pub(super) async fn pairs(conn: &mut Conn, sql: &str) -> Result<HashMap<String, String>, SourceError> {
    let pair = |row: Row| Some((cell::<String>(&row, 0)?.to_ascii_lowercase(), cell(&row, 1)?));
    Ok(conn.query::<Row, _>(sql).await.map_err(driver_error)?.into_iter().filter_map(pair).collect())
}

/// The binlog files, oldest first, each with its size as the offset.
pub(super) async fn log_files(conn: &mut Conn) -> Result<Vec<FilePosition>, SourceError> {
    let file = |row: Row| Some(FilePosition::new(&cell::<String>(&row, 0)?, cell(&row, 1)?));
    let rows = conn.query::<Row, _>("SHOW BINARY LOGS").await.map_err(driver_error)?;
    rows.into_iter().map(file).collect::<Option<_>>().ok_or_else(|| unexpected("its binlog files"))
}

pub(super) async fn mysql_gtids(conn: &mut Conn, variable: &str) -> Result<MysqlGtids, SourceError> {
    let text = scalar::<String>(conn, &format!("SELECT @@GLOBAL.{variable}")).await?;
    text.and_then(|text| MysqlGtids::parse(&text)).ok_or_else(|| unexpected(variable))
}

/// MariaDB's GTIDs as of a place in its log.
pub(super) async fn mariadb_gtids(conn: &mut Conn, at: &FilePosition) -> Result<MariadbGtids, SourceError> {
    let row = conn
        .exec_first::<Row, _, _>("SELECT BINLOG_GTID_POS(?, ?)", (&*at.file, at.offset))
        .await
        .map_err(driver_error)?;
    row.and_then(|row| MariadbGtids::parse(&cell::<String>(&row, 0)?)).ok_or_else(|| {
        SourceError::environment(format!("the server's log has no event at {at}"), "give a position that it has")
    })
}

/// MariaDB's GTIDs as of the end of its log.
pub(super) async fn mariadb_logged(conn: &mut Conn) -> Result<MariadbGtids, SourceError> {
    let text = scalar::<String>(conn, "SELECT @@GLOBAL.gtid_binlog_pos").await?;
    text.and_then(|text| MariadbGtids::parse(&text)).ok_or_else(|| unexpected("gtid_binlog_pos"))
}

/// The last GTID that MariaDB has logged of each server in each domain.
pub(super) async fn mariadb_state(conn: &mut Conn) -> Result<Vec<MariadbGtid>, SourceError> {
    let text = scalar::<String>(conn, "SELECT @@GLOBAL.gtid_binlog_state").await?;
    text.and_then(|text| MariadbGtid::parse_list(&text)).ok_or_else(|| unexpected("gtid_binlog_state"))
}

impl Server {
    pub async fn inspect(endpoint: Endpoint, conn: &mut Conn) -> Result<Self, SourceError> {
        let variables = pairs(
            conn,
            "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image', \
             'binlog_checksum', 'binlog_expire_logs_seconds', 'gtid_mode', 'server_uuid', 'server_id', \
             'hostname', 'port', 'read_only', 'lower_case_table_names', 'log_slave_updates', 'log_replica_updates', \
             'innodb_native_foreign_keys', 'secure_timestamp', 'version', 'basedir', 'aurora_version')",
        )
        .await?;
        let is_mariadb = variables.get("version").is_some_and(|version| version.contains("MariaDB"));
        let flavor = if is_mariadb { Flavor::Mariadb } else { Flavor::Mysql };
        Ok(Self {
            endpoint,
            dialect: SqlDialect::read(conn).await.map_err(driver_error)?,
            flavor,
            version: conn.server_version(),
            variables,
            last_damage: Arc::default(),
        })
    }

    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    /// Names the server whose files a [`FilePosition`] refers to.
    pub fn identity(&self) -> String {
        match self.flavor {
            Flavor::Mariadb => ["server_id", "hostname", "port"].map(|name| self.variable(name)).join("/"),
            _ => self.variable("server_uuid").to_owned(),
        }
    }

    /// Changes whenever the log may no longer hold what was sent: on another server, or after a restart, which may have
    /// followed a crash before the log was on disk, or a restore.
    pub async fn incarnation(&self, conn: &mut Conn) -> Result<String, SourceError> {
        for _ in 0..UPTIME_TRIES {
            let before = scalar::<i64>(conn, "SELECT UNIX_TIMESTAMP()").await?;
            let uptime = pairs(conn, "SHOW GLOBAL STATUS LIKE 'Uptime'").await?.remove("uptime");
            let now = scalar::<i64>(conn, "SELECT UNIX_TIMESTAMP()").await?.filter(|now| Some(*now) == before);
            if let (Some(now), Some(uptime)) = (now, uptime.and_then(|uptime| uptime.parse::<i64>().ok())) {
                return Ok(format!("{} started {}", self.identity(), now.saturating_sub(uptime)));
            }
        }
        Err(unexpected("its uptime"))
    }

    /// How long it kept its log when it was inspected. `None` is for ever.
    pub fn log_retention(&self) -> Option<LogRetention> {
        log_retention(self.variable(RETENTION_SETTING).parse().ok()?)
    }

    /// From 9.6 on, MySQL runs cascades above InnoDB, where they are logged. Older servers lack the variable.
    pub fn logs_cascades(&self) -> bool {
        self.variable("innodb_native_foreign_keys") == "OFF"
    }

    pub fn has_gtids(&self) -> bool {
        self.flavor == Flavor::Mariadb || self.variable("gtid_mode") == "ON"
    }

    pub async fn log_end(&self, conn: &mut Conn) -> Result<LogEnd, SourceError> {
        let renamed = self.flavor == Flavor::Mysql && self.version >= (8, 2, 0);
        let row = conn.query_first::<Row, _>(if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" });
        let end = |row: Row| {
            let text = |index| cell::<String>(&row, index).unwrap_or_default();
            let position = FilePosition::new(&text(0), cell(&row, 1)?);
            let executed = if self.flavor == Flavor::Mysql { MysqlGtids::parse(&text(4))? } else { Default::default() };
            Some(LogEnd { position, executed, filters: [text(2), text(3)] })
        };
        row.await.map_err(driver_error)?.and_then(end).ok_or_else(|| unexpected("the end of its binlog"))
    }

    /// The best way to resume from a place in the log. On MySQL that needs the GTIDs before it.
    pub async fn resume_at(
        &self,
        conn: &mut Conn,
        at: &FilePosition,
        before: Option<MysqlGtids>,
    ) -> Result<Resume, SourceError> {
        Ok(match (self.flavor, before) {
            (Flavor::Mariadb, _) => Resume::Mariadb(mariadb_gtids(conn, at).await?),
            (Flavor::Mysql, Some(before)) if self.has_gtids() => Resume::Mysql(before),
            _ => Resume::File(at.clone()),
        })
    }
}
