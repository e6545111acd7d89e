//! A read transaction whose place in the log is known, without a global lock.
//!
//! A transaction is logged before it is visible, and on MySQL it is visible before `gtid_executed` names it. So the
//! place is exact only if no commit is under way, which is first hoped for and then forced by a short table lock.
//! Where neither works the consistent read is somewhere between two places, and the keys changed between them come from
//! the log.

use std::time::Duration;

use capture::SourceError;
use change::TableName;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::catalog::quoted_table;
use crate::dialect::Flavor;
use crate::position::{FilePosition, Resume};
use crate::server::{LogEnd, Server, driver_error, pairs, scalar};
use crate::values::SELECT_SESSION;

const QUIET_TRIES: usize = 20;
/// Writers wait while the lock does, so it is given up well within a second.
const LOCK_WAIT_MAX: Duration = Duration::from_millis(400);
/// What a commit is given to become visible where nothing can show that it has.
const COMMIT_GRACE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);
const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

pub(crate) struct ConsistentRead {
    pub conn: Conn,
    /// All before this is visible.
    pub resume: Resume,
    /// Nothing after this is visible.
    pub end: FilePosition,
    /// Whether those are the same place, as far as the tables are concerned.
    pub exact: bool,
    /// The [`table_swaps`] before it began.
    pub swaps: Vec<String>,
}

pub(super) async fn connect(server: &Server) -> Result<Conn, SourceError> {
    let mut conn = server.endpoint.connect().await?;
    conn.query_drop(SELECT_SESSION).await.map_err(driver_error)?;
    conn.query_drop("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        .await
        .map_err(driver_error)?;
    Ok(conn)
}

/// Counts the statements that can put another table under a name. An old consistent read would read that one as it was
/// before it was filled.
pub(super) async fn table_swaps(conn: &mut Conn) -> Result<Vec<String>, SourceError> {
    let sql = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_alter_table', 'Com_rename_table')";
    let counts = pairs(conn, sql).await?;
    Ok(["com_alter_table", "com_rename_table"].iter().filter_map(|name| counts.get(*name).cloned()).collect())
}

impl ConsistentRead {
    pub async fn open(server: &Server, tables: &[TableName]) -> Result<Self, SourceError> {
        let mut conn = connect(server).await?;
        let swaps = table_swaps(&mut conn).await?;
        if server.flavor == Flavor::Mariadb {
            conn.query_drop(BEGIN).await.map_err(driver_error)?;
            let end = mariadb_visible(&mut conn).await?;
            return Ok(Self { resume: server.resume_at(&mut conn, &end, None).await?, conn, end, exact: true, swaps });
        }
        let mut exact = if server.has_gtids() { begin_when_quiet(server, &mut conn).await? } else { None };
        if exact.is_none()
            && let Some(lock) = lock(server, &mut conn, tables).await?
        {
            conn.query_drop(BEGIN).await.map_err(driver_error)?;
            let end = server.log_end(&mut conn).await?;
            exact = unlock(lock).await.then_some(end);
        }
        let (low, end) = match &exact {
            Some(at) => (at.clone(), at.position.clone()),
            None => {
                let low = server.log_end(&mut conn).await?;
                if !server.has_gtids() {
                    await_commits(&mut conn).await?;
                }
                conn.query_drop(BEGIN).await.map_err(driver_error)?;
                (low, server.log_end(&mut conn).await?.position)
            }
        };
        let resume = server.resume_at(&mut conn, &low.position, Some(low.executed)).await?;
        Ok(Self { conn, resume, end, exact: exact.is_some(), swaps })
    }
}

/// A transaction that the consistent read sees and the first set lacks either still owns its GTID, or is in the second
/// set.
async fn begin_when_quiet(server: &Server, conn: &mut Conn) -> Result<Option<LogEnd>, SourceError> {
    for _ in 0..QUIET_TRIES {
        let before = server.log_end(conn).await?;
        conn.query_drop(BEGIN).await.map_err(driver_error)?;
        let owned = scalar::<String>(conn, "SELECT @@GLOBAL.gtid_owned").await?;
        if owned.is_some_and(|owned| owned.is_empty()) && server.log_end(conn).await? == before {
            return Ok(Some(before));
        }
        conn.query_drop("ROLLBACK").await.map_err(driver_error)?;
    }
    Ok(None)
}

/// A connection that keeps writers out of the tables, if the user may lock them and the writers finish in time.
async fn lock(server: &Server, conn: &mut Conn, tables: &[TableName]) -> Result<Option<Conn>, SourceError> {
    if tables.is_empty() {
        return Ok(None);
    }
    let mut locker = server.endpoint.connect().await?;
    // If this process stalls, the server ends the wait, or the idle connection, by itself.
    locker.query_drop("SET lock_wait_timeout = 1, wait_timeout = 1").await.map_err(driver_error)?;
    let list = tables.iter().map(|table| format!("{} READ", quoted_table(table))).collect::<Vec<_>>().join(", ");
    let id = locker.id();
    match tokio::time::timeout(LOCK_WAIT_MAX, locker.query_drop(format!("LOCK TABLES {list}"))).await {
        Ok(Ok(())) => return Ok(Some(locker)),
        Ok(Err(error)) => tracing::debug!("reading without a lock: {}", driver_error(error)),
        // It fails only if the connection has ended meanwhile.
        Err(_) => drop(conn.query_drop(format!("KILL {id}")).await),
    }
    Ok(None)
}

/// Returns whether the lock had lasted until now.
async fn unlock(mut locker: Conn) -> bool {
    locker.query_drop("UNLOCK TABLES").await.is_ok() && locker.disconnect().await.is_ok()
}

/// Waits out the commits that are under way, also one that a semi-synchronous replica is holding up.
async fn await_commits(conn: &mut Conn) -> Result<(), SourceError> {
    let mut first_done = None;
    let mut announced = false;
    loop {
        let status = pairs(conn, r"SHOW GLOBAL STATUS LIKE 'Rpl\_semi\_sync\_%'").await?;
        let sum = |suffixes: &[&str]| -> u64 {
            let counts = status.iter().filter(|(name, _)| suffixes.iter().any(|suffix| name.ends_with(suffix)));
            counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
        };
        let done = sum(&["_yes_tx", "_no_tx"]);
        if sum(&["_wait_sessions"]) == 0 || done != *first_done.get_or_insert(done) {
            tokio::time::sleep(COMMIT_GRACE).await;
            return Ok(());
        }
        if !std::mem::replace(&mut announced, true) {
            tracing::info!("waiting for a commit that a semi-synchronous replica has not yet acknowledged");
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The place in MariaDB's log that the open consistent read sees, or else that a new one would.
async fn mariadb_visible(conn: &mut Conn) -> Result<FilePosition, SourceError> {
    let status = pairs(conn, r"SHOW STATUS LIKE 'Binlog\_snapshot\_%'").await?;
    let position = || {
        Some(FilePosition::new(
            status.get("binlog_snapshot_file")?,
            status.get("binlog_snapshot_position")?.parse().ok()?,
        ))
    };
    position().ok_or_else(|| SourceError::environment("the server gives no binlog position", "switch `log_bin` on"))
}

/// Waits until every transaction that has been streamed, which `streamed` names, is visible to new queries.
pub(super) async fn await_visible(
    server: &Server,
    conn: &mut Conn,
    streamed: &Resume,
    tables: &[TableName],
) -> Result<(), SourceError> {
    let end = server.log_end(conn).await?.position;
    loop {
        let visible = match streamed {
            Resume::Mysql(set) => set.without(&server.log_end(conn).await?.executed).is_empty(),
            Resume::Mariadb(_) => mariadb_visible(conn).await?.has_reached(&end),
            Resume::File(_) => {
                return match lock(server, conn, tables).await? {
                    Some(lock) => {
                        unlock(lock).await;
                        Ok(())
                    }
                    None => await_commits(conn).await,
                };
            }
        };
        if visible {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
