//! One connection's work: from whole transactions and snapshot chunks to emissions.
//!
//! Invariant: each emission carries the checkpoint from which reading gives exactly the changes after it. Only the
//! log and that state decide what is emitted; anything else is marked as a decision, and before the horizon nothing
//! else is consulted unless the log cannot be read without it.

mod apply;
mod backfill;
mod checkpoint;
mod continuity;
mod prepared;
mod row_events;
mod scope;
mod session;
mod start;
mod stream;
mod tables;

use std::sync::Arc;

pub(super) use scope::Scope;
pub(crate) use session::Reader;
pub(crate) use start::check_rebind;
pub use start::check_start;

use super::catalog::Catalog;
use super::position::FilePosition;
use super::server::Server;
use crate::change::Origin;
use crate::source::{Feed, Sink, SourceError, now_us};
use checkpoint::Checkpoint;

struct Capture<'a, S> {
    feed: Feed<'a, S>,
    server: &'a Arc<Server>,
    scope: Scope<'a>,
    checkpoint: Checkpoint,
    checkpoint_moved: bool,
    /// How far this server's log has been read.
    place: FilePosition,
    catalog: Catalog,
    maps: row_events::TableMaps,
    prepared: prepared::Prepared,
}

impl<S: Sink> Capture<'_, S> {
    async fn emit(&mut self) -> Result<(), SourceError> {
        self.feed.state_changes().extend(self.catalog.take_changes());
        if std::mem::take(&mut self.checkpoint_moved) {
            self.checkpoint.store(self.feed.state_changes());
            self.feed.emit().await?;
            self.checkpoint.show(self.feed.shared);
            return Ok(());
        }
        self.feed.emit().await
    }

    /// For a record that is made between transactions, not read from the log.
    fn origin_here<'p>(&self, position: &'p str, place: &'p FilePosition) -> Origin<'p> {
        let (now, sequence) = (now_us(), self.feed.shared.positions.lock().last());
        let (file, pos) = (&*place.file, place.offset);
        Origin { committed_at_us: now, captured_at_us: now, position, sequence, file, pos, ..Origin::default() }
    }
}
