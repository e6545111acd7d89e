//! Where a source stands in the log, and whether the database's next batch continues from there.
//!
//! Invariant: every sequence number below `next` has been taken, and none is passed over in silence.

use capture::{SourceError, decode, put};
use change::state::{State, StateChanges};
use serde::{Deserialize, Serialize};

use crate::format::manifest::Version;
use crate::wal::{Batch, Mark, Place};

const KEY: &str = "checkpoint";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub identity: u64,
    pub next: u64,
    /// The batch that was last begun. Until there is one, the logs are searched from `first_log` on.
    pub last: Option<Mark>,
    pub first_log: u64,
    /// The tables below this number are older than the source.
    pub first_new_table: u64,
    /// The column families above this id are newer than the source, so the log has all their keys.
    pub last_family: u32,
}

/// What one connection has seen of the log.
#[derive(Default)]
pub(super) struct Continuity {
    /// Whether it has come to the checkpoint's last batch, or to a later one.
    has_resumed: bool,
}

impl Checkpoint {
    pub fn restore(state: &State) -> Result<Option<Self>, SourceError> {
        state.get(KEY).map(|stored| decode(KEY, stored)).transpose()
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
    }

    pub fn start(&self) -> Place {
        self.last.map_or(Place { log: self.first_log, offset: 0 }, |last| last.reread_from)
    }

    pub fn position(&self) -> String {
        self.next.saturating_sub(1).to_string()
    }

    fn gap(&self, source: &str, until: u64) -> SourceError {
        let why = "Either a log was purged before it was read, which `WAL_ttl_seconds` prevents, or writes went round the \
                   log, as with `disableWAL` or an ingested file";
        SourceError::gap(source, format!("the log lacks the sequence numbers from {} to {until}. {why}", self.next))
    }

    fn fork(&self, source: &str) -> SourceError {
        let why = "the database was restored, or has lost writes in a crash of its machine";
        SourceError::fork(
            source,
            format!("the log no longer has the writes up to {} that were read: {why}", self.position()),
        )
    }
}

impl Continuity {
    /// Whether the batch is the one to take next, of which the writes below `next` have been taken already.
    pub fn admits(&mut self, checkpoint: &Checkpoint, batch: &Batch, source: &str) -> Result<bool, SourceError> {
        let end = batch.first_sequence + batch.writes.len() as u64;
        let may_overlap = match checkpoint.last {
            _ if self.has_resumed => false,
            Some(last) if batch.mark.place < last.place => return Ok(false),
            Some(last) if batch.mark.place.log == last.place.log && batch.mark.digest != last.digest => {
                return Err(checkpoint.fork(source));
            }
            Some(last) => batch.mark.place == last.place,
            None if end < checkpoint.next || end == checkpoint.next && !batch.is_incomplete => return Ok(false),
            None => true,
        };
        self.has_resumed = true;
        if batch.first_sequence > checkpoint.next {
            Err(checkpoint.gap(source, batch.first_sequence - 1))
        } else if batch.first_sequence < checkpoint.next && !may_overlap {
            Err(checkpoint.fork(source))
        } else if batch.is_incomplete && end >= checkpoint.next {
            Err(SourceError::gap(
                source,
                format!("the transaction that commits at {end} was prepared in a log that is gone"),
            ))
        } else {
            Ok(true)
        }
    }

    /// Call at the end of the log, with the manifest as it was before that was found.
    pub fn require_all_read(
        &self,
        checkpoint: &Checkpoint,
        version: &Version,
        source: &str,
    ) -> Result<(), SourceError> {
        // A log that was read and is gone has been flushed, and then the manifest knows where the database was.
        let is_gone = !self.has_resumed && checkpoint.last.is_some();
        let reached = if is_gone { version.last_sequence } else { 0 }.max(version.flushed_sequence);
        match reached.saturating_add(1).cmp(&checkpoint.next) {
            std::cmp::Ordering::Greater => Err(checkpoint.gap(source, reached)),
            std::cmp::Ordering::Less if is_gone => Err(checkpoint.fork(source)),
            _ => Ok(()),
        }
    }
}
