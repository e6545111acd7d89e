//! Watches a server from a second connection, for what the binlog connection does not show.
//!
//! After a reset, a server goes on sending heartbeats for a file that no longer exists. And a server that hangs looks
//! like a slow one while a large row arrives or a snapshot keeps the log waiting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use capture::{SharedStatus, SourceError};
use mysql_async::Conn;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::position::FilePosition;
use crate::server::{Server, driver_error, log_files, log_retention, scalar};

const INTERVAL: Duration = Duration::from_secs(1);
/// A server that takes longer to answer has to show that it still takes connections.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(5);

pub(super) struct Watchdog {
    /// The place of the last heartbeat.
    idle_at: Arc<Mutex<FilePosition>>,
    shared: Arc<SharedStatus>,
    task: JoinSet<SourceError>,
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.shared.report.lock().backlog.ends.clear();
    }
}

impl Watchdog {
    pub fn start(server: Arc<Server>, shared: Arc<SharedStatus>) -> Self {
        let mut watchdog = Self { idle_at: Arc::default(), shared: shared.clone(), task: JoinSet::new() };
        let idle_at = watchdog.idle_at.clone();
        watchdog.task.spawn(async move {
            loop {
                // A server that refuses one more connection may well go on sending its log.
                if let Ok(alarm) = watch(&server, &shared, &idle_at).await {
                    return alarm;
                }
                tokio::time::sleep(INTERVAL).await;
            }
        });
        watchdog
    }

    pub fn note_heartbeat(&self, place: &FilePosition) {
        self.idle_at.lock().clone_from(place);
    }

    /// Cancel-safe.
    pub async fn alarm(&mut self) -> SourceError {
        match self.task.join_next().await {
            Some(Ok(alarm)) => alarm,
            Some(Err(_)) | None => std::future::pending().await,
        }
    }
}

/// Returns the reason for an alarm. An error is only the end of this connection.
async fn watch(
    server: &Server,
    shared: &SharedStatus,
    idle_at: &Mutex<FilePosition>,
) -> Result<SourceError, SourceError> {
    let began = Instant::now();
    let mut conn = match server.endpoint.connect().await {
        // A refusal comes at once. Silence is a server that hung before it could be watched.
        Err(alarm) if began.elapsed() >= ANSWER_WAIT_MAX => return Ok(alarm),
        connected => connected?,
    };
    loop {
        let read = idle_at.lock().clone();
        let mut asking = std::pin::pin!(async {
            let retention = scalar::<u64>(&mut conn, "SELECT @@GLOBAL.binlog_expire_logs_seconds").await?;
            shared.report.lock().log_retention = retention.and_then(log_retention);
            let end = server.log_end(&mut conn).await?.position;
            show_backlog(&mut conn, shared, &end).await.map(|()| end)
        });
        let end = loop {
            if let Ok(end) = tokio::time::timeout(ANSWER_WAIT_MAX, &mut asking).await {
                break end?;
            }
            match server.endpoint.connect().await {
                Ok(other) => other.disconnect().await.map_err(driver_error)?,
                Err(alarm) => return Ok(alarm),
            }
        };
        if !end.has_reached(&read) {
            let cause = format!("the server's log has gone back to {end}, so it was reset");
            return Ok(SourceError::environment(cause, "logweir connects again and checks its history"));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn show_backlog(conn: &mut Conn, shared: &SharedStatus, end: &FilePosition) -> Result<(), SourceError> {
    let read = shared.report.lock().backlog.read;
    // Listing the files makes the server look at each, so that is left for when the reader is in an earlier one.
    let is_far = read.is_some_and(|(file, _)| Some(file) != end.file_number());
    let files = if is_far { log_files(conn).await? } else { vec![end.clone()] };
    shared.report.lock().backlog.ends = files.iter().filter_map(FilePosition::numbers).collect();
    Ok(())
}
