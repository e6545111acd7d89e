//! What the shared parts of a source need of a database's reader while it is connected.

use std::sync::Arc;
use std::time::Duration;

use change::Content;
use tokio::time::{Interval, MissedTickBehavior};

use super::{Feed, Request, Sink, SnapshotMode, SourceError, SourceOptions};

/// The place between two transactions at which a record that is not from the log is made.
#[derive(Default)]
pub(crate) struct Here {
    /// The position of the last transaction.
    pub position: String,
    /// The binlog file, and the offset in it or in the WAL.
    pub file: Arc<str>,
    pub offset: u64,
}

/// Why a connection ended without an error.
pub(crate) enum End {
    /// A command that is obeyed between connections.
    Request(Request),
    /// There is nothing more to read.
    Done,
    /// The reader wants a new connection at once.
    Again,
    /// The source was asked to halt, and has emitted whole transactions only.
    Halted,
}

pub(crate) trait Capturing {
    type Sink: Sink;

    fn feed(&mut self) -> &mut Feed<Self::Sink>;

    fn here(&self) -> Here;

    /// Emits what the feed has gathered, with the reader's checkpoint.
    async fn emit(&mut self) -> Result<(), SourceError>;

    /// Runs the operator's `heartbeat_query`.
    async fn execute(&mut self, sql: &str) -> Result<(), SourceError>;

    async fn beat(&mut self) -> Result<(), SourceError> {
        let (here, feed) = (self.here(), self.feed());
        let (options, shared) = (feed.options.clone(), feed.shared.clone());
        feed.notice(Content::Heartbeats, &feed.origin(&here), &[Some(&options.name)])?;
        feed.decide();
        self.emit().await?;
        match if let Some(sql) = &options.heartbeat_query { self.execute(sql).await } else { Ok(()) } {
            Ok(()) => shared.clear_warning("heartbeat"),
            Err(error) => shared.warn("heartbeat", format!("`heartbeat_query` fails: {}", error.problem().cause)),
        }
        Ok(())
    }

    /// Whether the source was to take one snapshot, and has.
    async fn finish_if_done(&mut self) -> Result<bool, SourceError> {
        if self.feed().options.snapshot != SnapshotMode::InitialOnly || !self.feed().snapshots.is_idle() {
            return Ok(false);
        }
        // The last chunk was a decision, and nothing is served after it.
        self.feed().sink.pass_horizon();
        self.emit().await?;
        self.feed().sink.commit().await.map(|()| true)
    }
}

/// The times at which heartbeats are due.
pub(crate) struct Pulse(Option<Interval>);

impl Pulse {
    pub fn new(options: &SourceOptions) -> Self {
        Self(options.heartbeat.map(|period| {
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
