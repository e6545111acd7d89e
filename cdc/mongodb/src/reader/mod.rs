//! One connection's work: from a change stream's events and snapshot chunks to steps.
//!
//! Invariant: each step carries the token from which a stream gives exactly the events after it. A stream has only
//! writes that a majority has, in the same order from every member, so a replay gives the same changes. Whatever is
//! read from a collection instead is a decision.

mod backfill;
mod changes;
mod checkpoint;
mod collections;
mod fork_probe;
mod history;
mod moves;
mod session;
mod stream;

use std::sync::Arc;

use capture::{ChangeBuffer, LogPosition, Session, SourceError};

use self::checkpoint::Checkpoint;
use self::collections::Collections;
use self::history::History;
use self::moves::Moves;
pub use self::session::StreamReader;
use crate::Options;
use crate::client::{Connection, Server};
use crate::dialect::OplogOrigin;
use crate::scan::{self, StreamTime};

struct StreamSession<'a> {
    buffer: &'a mut ChangeBuffer,
    options: Arc<Options>,
    server: Server,
    /// For queries. It is opened when one is due, and dropped after a failure.
    connection: Option<Connection>,
    checkpoint: Checkpoint,
    checkpoint_moved: bool,
    stream_time: StreamTime,
    collections: Collections,
    history: History,
    moves: Moves,
}

impl StreamSession<'_> {
    /// Put it back after a command that has succeeded.
    async fn take_connection(&mut self) -> Result<Connection, SourceError> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => self.server.connect().await,
        }
    }

    /// Call before what does not follow from the stream alone. The first reading did the same at this event, so nothing
    /// after it was served, unless it was committed.
    fn decide_at_event(&mut self) {
        self.buffer.pass_horizon();
        self.buffer.decide();
    }
}

impl Session for StreamSession<'_> {
    fn buffer(&mut self) -> &mut ChangeBuffer {
        self.buffer
    }

    fn log_position(&self) -> LogPosition {
        let source = OplogOrigin { time: self.stream_time.get(), ..OplogOrigin::default() };
        LogPosition { position: self.checkpoint.position.to_string(), source: Box::new(source) }
    }

    async fn emit(&mut self) -> Result<(), SourceError> {
        if !std::mem::take(&mut self.checkpoint_moved) {
            return self.buffer.emit().await;
        }
        self.checkpoint.store(self.buffer.state_changes());
        self.buffer.emit().await?;
        self.checkpoint.show(&self.buffer.shared);
        Ok(())
    }

    async fn execute(&mut self, command: &str) -> Result<(), SourceError> {
        let command = scan::parse_document(command).map_err(|cause| SourceError::data(cause, "correct it"))?;
        let mut connection = self.take_connection().await?;
        connection.command(self.options.url.database.as_deref().unwrap_or("admin"), command).await?;
        self.connection = Some(connection);
        Ok(())
    }
}
