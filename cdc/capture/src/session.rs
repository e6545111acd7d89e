//! What the shared parts of a source need of a database's reader while it is connected.

use std::time::Duration;

use change::{Content, SourceValues};
use tokio::time::{Interval, MissedTickBehavior};

use crate::{ChangeBuffer, SnapshotMode, SourceError, SourceOptions};

/// The place between two transactions at which a record that is not from the log is made.
pub struct LogPosition {
    /// The position of the last transaction.
    pub position: String,
    /// What such a record has in its `source` column.
    pub source: Box<dyn SourceValues>,
}

/// A reader while it is connected. Snapshots and heartbeats need it; a reader with neither does not implement it.
#[expect(async_fn_in_trait, reason = "it is only used with known types, whose futures are seen to be `Send`")]
pub trait Session {
    fn buffer(&mut self) -> &mut ChangeBuffer;

    fn log_position(&self) -> LogPosition;

    /// Emits what the buffer has gathered, with the reader's checkpoint.
    async fn emit(&mut self) -> Result<(), SourceError>;

    /// Runs the operator's `heartbeat_query`.
    async fn execute(&mut self, sql: &str) -> Result<(), SourceError>;

    async fn emit_heartbeat(&mut self) -> Result<(), SourceError> {
        let here = self.log_position();
        let buffer = self.buffer();
        let options = buffer.options.clone();
        let shared = buffer.shared.clone();
        buffer.notice(Content::Heartbeats, &buffer.origin(&here), &[Some(&options.name)])?;
        buffer.decide();
        self.emit().await?;
        let Some(sql) = &options.reading.heartbeat_query else { return Ok(()) };
        match self.execute(sql).await {
            Ok(()) => shared.clear_warning("heartbeat"),
            Err(error) => shared.warn("heartbeat", format!("`heartbeat_query` fails: {}", error.problem().cause)),
        }
        Ok(())
    }

    /// Whether the source was to take one snapshot, and has.
    async fn finish_if_done(&mut self) -> Result<bool, SourceError> {
        let ChangeBuffer { options, snapshots, .. } = self.buffer();
        if options.reading.snapshot != SnapshotMode::InitialOnly || !snapshots.is_idle() || snapshots.has_postponed() {
            return Ok(false);
        }
        // The last chunk was a decision, and nothing is served after it.
        self.buffer().pass_horizon();
        self.emit().await?;
        self.buffer().commit().await.map(|()| true)
    }
}

/// The times at which heartbeats are due.
pub struct HeartbeatTimer(Option<Interval>);

impl HeartbeatTimer {
    pub fn new(options: &SourceOptions) -> Self {
        Self(options.reading.heartbeat.map(|period| {
            let mut ticks = tokio::time::interval(period.max(Duration::from_millis(1)));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        }))
    }

    /// Cancel-safe. Without heartbeats it never ends.
    pub async fn next(&mut self) {
        match &mut self.0 {
            Some(ticks) => drop(ticks.tick().await),
            None => std::future::pending().await,
        }
    }
}
