//! One connection's work: from the messages of `pgoutput` and snapshot chunks to steps.
//!
//! Invariant: each step carries the checkpoint from which reading gives exactly the changes after it. The server
//! sends a transaction only once it has committed, and sends the same messages each time, so a count of them says
//! how much of one is in the journal. Whatever is taken from today's catalog is a decision.

mod alterations;
mod backfill;
mod checkpoint;
mod continuity;
mod defining;
mod fork_probe;
mod keeping;
mod kept_rows;
mod members;
mod missed;
mod relations;
mod rows;
mod session;
mod start;
mod stream;
mod timelines;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;

use capture::{ChangeBuffer, LogPosition, Session, SourceError};
pub(super) use checkpoint::Checkpoint;
pub(crate) use session::WalReader;

use super::client::{CATALOG_PATH, Client, ROLES_PATH};
use super::server::Server;
use crate::Options;
use crate::dialect::WalOrigin;
use crate::ownership::FullIdentities;

struct WalSession<'a> {
    buffer: &'a mut ChangeBuffer,
    /// As they are configured. Those of `server` have the names that the source holds.
    options: Arc<Options>,
    server: Arc<Server>,
    client: Client,
    checkpoint: Checkpoint,
    checkpoint_moved: bool,
    open: Option<transaction::Transaction>,
    /// The last transactions streamed, which queries may not see yet.
    recent: VecDeque<u32>,
    relations: relations::Relations,
    members: members::Members,
    contents: alterations::SeenContents,
    identities: FullIdentities,
    described: backfill::Described,
}

impl Session for WalSession<'_> {
    fn buffer(&mut self) -> &mut ChangeBuffer {
        self.buffer
    }

    fn log_position(&self) -> LogPosition {
        let source = WalOrigin { lsn: self.checkpoint.next.0, ..WalOrigin::default() };
        LogPosition { position: self.checkpoint.position.to_string(), source: Box::new(source) }
    }

    async fn emit(&mut self) -> Result<(), SourceError> {
        // A transaction that is being passed over again is further in the checkpoint than in this reading.
        if let Some(open) = self.open.as_ref().filter(|open| open.progress.changes > open.changes_done) {
            self.checkpoint.open = Some(open.progress.clone());
            self.checkpoint_moved = true;
        }
        if !std::mem::take(&mut self.checkpoint_moved) {
            return self.buffer.emit().await;
        }
        self.checkpoint.store(self.buffer.state_changes());
        self.buffer.emit().await?;
        self.checkpoint.show(&self.buffer.shared);
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<(), SourceError> {
        self.client.command(ROLES_PATH).await?;
        let outcome = self.client.command(sql).await;
        self.client.command(CATALOG_PATH).await?;
        Ok(outcome.map(drop)?)
    }
}
