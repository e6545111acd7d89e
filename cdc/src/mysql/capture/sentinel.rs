//! Watches a server from a second connection while its log is followed.
//!
//! After a reset, a server goes on sending heartbeats for a file that no longer exists. Only asking it where its log
//! ends shows that.

use std::time::Duration;

use parking_lot::Mutex;

use crate::mysql::position::FilePosition;
use crate::mysql::server::{Server, scalar};
use crate::source::{Shared, SourceError};

const INTERVAL: Duration = Duration::from_secs(1);

/// Ends only if the log is found to end before `idle_at`, the place of the last heartbeat.
pub(super) async fn watch(server: &Server, shared: &Shared, idle_at: &Mutex<FilePosition>) -> SourceError {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // The binlog connection is the judge of whether the server can be reached.
        if let Ok(end) = await_retreat(server, shared, idle_at).await {
            let cause = format!("the server's log has gone back to {end}, so it was reset");
            return SourceError::environment(cause, "logweir connects again and checks its history");
        }
    }
}

async fn await_retreat(
    server: &Server,
    shared: &Shared,
    idle_at: &Mutex<FilePosition>,
) -> Result<FilePosition, SourceError> {
    let mut conn = server.endpoint.connect().await?;
    loop {
        let read = idle_at.lock().clone();
        let end = server.log_end(&mut conn).await?.position;
        if !end.has_reached(&read) {
            return Ok(end);
        }
        let retention = scalar::<u64>(&mut conn, "SELECT @@GLOBAL.binlog_expire_logs_seconds").await?;
        shared.report.lock().log_retention = retention.filter(|seconds| *seconds > 0).map(Duration::from_secs);
        tokio::time::sleep(INTERVAL).await;
    }
}
