//! One connection's work: from whole transactions and snapshot chunks to steps.
//!
//! Invariant: each step carries the checkpoint from which reading gives exactly the changes after it. Only the
//! log and that state decide what is emitted; anything else is marked as a decision, and before the horizon nothing
//! else is consulted unless the log cannot be read without it.

mod apply;
mod backfill;
mod cascades;
mod checkpoint;
mod continuity;
mod definitions;
mod fork_probe;
mod handover;
mod kept_rows;
mod lookahead;
mod prepared;
mod row_events;
mod scope;
mod session;
mod start;
mod stream;
mod tables;
mod watchdog;

use std::sync::Arc;

use capture::{ChangeBuffer, LogPosition, Session, SourceError};
use checkpoint::Checkpoint;
pub(crate) use checkpoint::has_checkpoint;
pub(crate) use handover::start_of_event;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
pub(super) use scope::Scope;
pub(crate) use session::BinlogReader;
pub(crate) use start::check_start;

use super::catalog::DefinitionCatalog;
use super::position::FilePosition;
use super::server::{OPERATORS_SESSION, Server};
use crate::cascade::{Graph, Weights};
use crate::server::driver_error;

struct BinlogSession<'a> {
    buffer: &'a mut ChangeBuffer,
    server: &'a Arc<Server>,
    scope: Scope<'a>,
    checkpoint: Checkpoint,
    checkpoint_moved: bool,
    /// How far this server's log has been read.
    place: FilePosition,
    catalog: DefinitionCatalog,
    /// Kept until the stream reaches its end, since one migration can leave many tables unknown.
    lookahead: Option<lookahead::Lookahead>,
    /// Whether the catalog may lack tables that the user has been granted, or the parents of foreign keys of format 1.
    wants_definitions: bool,
    cascades: Graph,
    weights: Weights,
    maps: row_events::TableMaps,
    prepared: prepared::Prepared,
    heartbeat_conn: Option<Conn>,
}

impl Session for BinlogSession<'_> {
    fn buffer(&mut self) -> &mut ChangeBuffer {
        self.buffer
    }

    fn log_position(&self) -> LogPosition {
        LogPosition { position: self.checkpoint.position.clone(), source: Box::new(self.place.clone()) }
    }

    async fn emit(&mut self) -> Result<(), SourceError> {
        self.buffer.shared.report.lock().backlog.read = self.place.numbers();
        self.buffer.state_changes().extend(self.catalog.take_changes());
        if std::mem::take(&mut self.checkpoint_moved) {
            self.checkpoint.store(self.buffer.state_changes());
            self.buffer.emit().await?;
            self.checkpoint.show(&self.buffer.shared);
            return Ok(());
        }
        self.buffer.emit().await
    }

    async fn execute(&mut self, sql: &str) -> Result<(), SourceError> {
        let mut conn = match self.heartbeat_conn.take() {
            Some(conn) => conn,
            None => {
                let mut conn = self.server.endpoint.connect().await?;
                conn.query_drop(OPERATORS_SESSION).await.map_err(driver_error)?;
                // The stream waits for this statement.
                conn.query_drop("SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1")
                    .await
                    .map_err(driver_error)?;
                conn
            }
        };
        conn.query_drop(sql).await.map_err(driver_error)?;
        self.heartbeat_conn = Some(conn);
        Ok(())
    }
}
