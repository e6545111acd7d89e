//! Keeps a long read from blocking writers.
//!
//! A query holds its table's metadata lock while it runs. DDL waits for that lock, and every later statement on the
//! table waits behind the DDL. So a read that lasts is watched from a second connection, and is ended when it is in
//! the way.

use std::time::Duration;

use capture::SourceError;
use change::TableName;
use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::scan::Scan;
use crate::catalog::quoted_table;
use crate::dialect::Flavor;
use crate::server::{Endpoint, Server, driver_error, is_timeout};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// MySQL cannot ask for a lock without waiting, so it is given this long.
const PROBE_WAIT_MS: u32 = 300;

/// Ends a connection's query on the server when it is dropped. The driver would read the result to its end.
struct Running(Option<Endpoint>, u32);

impl Drop for Running {
    fn drop(&mut self) {
        if let (Some(endpoint), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(end_query(endpoint, self.1));
        }
    }
}

async fn end_query(endpoint: Endpoint, id: u32) -> Result<(), SourceError> {
    // After a restart or a failover the id may be someone else's.
    const OWN: &str = "SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = ? AND USER = ? AND COMMAND = 'Execute'";
    let mut conn = endpoint.connect().await?;
    if conn.exec_first::<Row, _, _>(OWN, (id, endpoint.user())).await.map_err(driver_error)?.is_some() {
        conn.query_drop(format!("KILL {id}")).await.map_err(driver_error)?;
    }
    conn.disconnect().await.map_err(driver_error)
}

/// Runs `read`, which uses the connection `id`. After an error, or if this is dropped, that connection is spent.
pub(super) async fn with_lock_guard<T>(
    server: &Server,
    scan: &Scan,
    id: u32,
    read: impl Future<Output = Result<T, SourceError>>,
) -> Result<T, SourceError> {
    let mut running = Running(Some(server.endpoint.clone()), id);
    // Without transactions, any writer that waits keeps the probe waiting, and the read would never finish.
    let watched = scan.definition.is_transactional();
    tokio::select! {
        outcome = read => outcome.inspect(|_| running.0 = None),
        Ok(()) = await_queue(server, &scan.job.table), if watched => Err(SourceError::environment(
            format!("{} is locked, or DDL is waiting for it", scan.job.table),
            "nothing; the snapshot goes on when that is over",
        )),
    }
}

/// Returns once a new statement on the table has to wait.
async fn await_queue(server: &Server, table: &TableName) -> Result<(), SourceError> {
    tokio::time::sleep(PROBE_INTERVAL).await;
    let table = quoted_table(table);
    let probe = match server.flavor {
        Flavor::Mariadb => format!("SET STATEMENT lock_wait_timeout = 0 FOR SELECT 1 FROM {table} LIMIT 0"),
        _ => format!("SELECT /*+ MAX_EXECUTION_TIME({PROBE_WAIT_MS}) */ 1 FROM {table} LIMIT 0"),
    };
    let mut conn = server.endpoint.connect().await?;
    loop {
        match conn.query_drop(&probe).await {
            Err(error) if is_timeout(&error) => return Ok(()),
            outcome => outcome.map_err(driver_error)?,
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}
