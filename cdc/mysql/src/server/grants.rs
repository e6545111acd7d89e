//! What the user may read, and the statements that let it.

use capture::{Problem, SourceError};
use change::TableName;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{driver_error, is_denied, scalar};
use crate::catalog::{quoted, quoted_table};

/// The server says that this does not exist only to a user who could read it if it did.
pub(super) const ABSENT_NAME: &str = "logweir: no such name";

pub(super) async fn is_refused(conn: &mut Conn, sql: &str) -> Result<bool, SourceError> {
    match conn.query_drop(sql).await {
        Err(error) if is_denied(&error) => Ok(true),
        outcome => outcome.map(|()| false).map_err(driver_error),
    }
}

pub(super) async fn grant(conn: &mut Conn, privileges: &str, on: &str) -> Result<String, SourceError> {
    let account = scalar::<String>(conn, "SELECT CURRENT_USER()").await?.unwrap_or_default().replace('\'', "''");
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(format!("GRANT {privileges} ON {on} TO '{user}'@'{host}'"))
}

/// The statement that lets the user read a table, if it may not. The table need not exist.
pub(crate) async fn missing_grant(conn: &mut Conn, table: &TableName) -> Result<Option<String>, SourceError> {
    let on = match table {
        _ if table.namespace == ABSENT_NAME => "*.*".to_owned(),
        _ if table.table == ABSENT_NAME => format!("{}.*", quoted(&table.namespace)),
        _ => quoted_table(table),
    };
    match conn.query_drop(format!("SELECT 1 FROM {} LIMIT 0", quoted_table(table))).await {
        Err(error) if is_denied(&error) => grant(conn, "SELECT", &on).await.map(Some),
        Ok(()) | Err(mysql_async::Error::Server(_)) => Ok(None),
        Err(error) => Err(driver_error(error)),
    }
}

/// For a database, or for [`ABSENT_NAME`], of which the source takes tables of any name. The server shows a user no table
/// that it may not read, and the log has them all.
pub(super) async fn unseen_tables(conn: &mut Conn, database: &str) -> Result<Option<Problem>, SourceError> {
    let Some(grant) = missing_grant(conn, &TableName::new(database, ABSENT_NAME)).await? else { return Ok(None) };
    let (what, key) = match database {
        ABSENT_NAME => ("databases".to_owned(), "databases"),
        _ => (format!("tables of `{database}`"), "tables"),
    };
    let cause = format!("the user may read only some {what}, and the source would stop at the first change of another");
    Ok(Some(Problem::new(cause, format!("{grant}, or name those that it may read under `{key}.include`"))))
}
