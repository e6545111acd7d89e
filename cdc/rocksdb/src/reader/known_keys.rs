//! The keys that are live in a topic, in order, for a delete of a range. They are read from the topic when one comes.

use std::path::Path;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use bytes::Bytes;
use capture::{ChangeBuffer, SourceError};
use change::{TableSchema, layout};
use futures::TryStreamExt;
use tokio::task::block_in_place;

use crate::format::Kind;
use crate::sorted::Sorted;
use crate::table::KEY;

const PIECE_KEYS: usize = 4096;
const RUNS_MAX: usize = 32;

pub(super) struct KnownKeys {
    keys: Sorted,
    /// The sequence of the journal from which on records may be missing. To take one twice does no harm.
    since: u64,
    taken: u64,
    /// How many entries were read in vain since the last compaction.
    wasted: u64,
}

impl KnownKeys {
    pub fn new(spill: &Path) -> Self {
        Self { keys: Sorted::new(spill), since: 0, taken: 0, wasted: 0 }
    }

    /// All changes so far must have been emitted.
    pub async fn catch_up(&mut self, buffer: &mut ChangeBuffer, table: &TableSchema) -> Result<(), SourceError> {
        let reached = buffer.shared.positions.lock().last();
        let mut batches = buffer.records_since(table, self.since).await?;
        while let Some(batch) = batches.try_next().await? {
            block_in_place(|| self.take(&batch, table))?;
        }
        self.since = reached;
        if self.wasted > self.keys.count() + PIECE_KEYS as u64 || self.keys.run_count() > RUNS_MAX {
            block_in_place(|| self.keys.compact())?;
            self.wasted = 0;
        }
        Ok(())
    }

    fn take(&mut self, batch: &RecordBatch, table: &TableSchema) -> Result<(), SourceError> {
        // A route can send two column families to one topic.
        if layout::table_of(batch.schema_ref())?.name != table.name {
            return Ok(());
        }
        let [old, new] = [layout::BEFORE, layout::AFTER].map(|side| layout::rows(batch, side).map(|rows| rows.values));
        let (old, new) = (old?, new?);
        let keys = [&old, &new]
            .map(|rows| rows.columns().get(KEY).and_then(|keys| keys.as_binary_opt::<i32>()).into_iter().flatten());
        let [old_keys, new_keys] = keys;
        for pair in old_keys.zip(new_keys) {
            self.taken += 1;
            match pair {
                (_, Some(key)) => self.keys.put(key, self.taken, Kind::Put, &[])?,
                (Some(key), None) => self.keys.put(key, self.taken, Kind::Delete, &[])?,
                (None, None) => {}
            }
        }
        Ok(())
    }

    /// The first few from `from` on, and below `end` if there is one.
    pub fn first_in(&mut self, from: &[u8], end: Option<&[u8]>) -> Result<Vec<Bytes>, SourceError> {
        let mut found = Vec::new();
        let mut last = None;
        for entry in self.keys.entries(from)? {
            let entry = entry?;
            if found.len() == PIECE_KEYS || end.is_some_and(|end| *entry.key >= *end) {
                break;
            }
            match (last.replace(entry.key.clone()).is_some_and(|last| last == entry.key), entry.kind) {
                (false, Kind::Put) => found.push(entry.key),
                _ => self.wasted += 1,
            }
        }
        Ok(found)
    }
}
