//! The open batches of a source, one for each table that has changes.
//!
//! Invariant: the order of records in a topic never depends on where batches happen to end, or a replay would give
//! other offsets. So of the tables that may share a topic, only one has an open batch at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use change::{Blueprint, ChangeBuilder, Content, TableName, TableSchema};

use crate::{MemoryPool, MemoryShare};

/// A source emits its open batches once they fill its share: 1 MiB, or less while many sources are busy.
static OPEN_BATCHES: MemoryPool = MemoryPool::new(16 << 20, 128 << 10, 1 << 20);

struct BatchShare(MemoryShare);

impl Default for BatchShare {
    fn default() -> Self {
        Self(MemoryShare::of(&OPEN_BATCHES))
    }
}

/// Names a table's builder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(usize);

struct Entry {
    table: TableName,
    blueprint: Blueprint,
    /// Only the first tables keep theirs between batches.
    builder: Option<Box<ChangeBuilder>>,
    topic: Option<Arc<str>>,
    counted_bytes: usize,
}

#[derive(Default)]
pub(super) struct Output {
    entries: Vec<Entry>,
    slots: HashMap<(Content, TableName), Slot>,
    free: Vec<Slot>,
    /// The open batch of each topic. A table whose rows choose their topic is under `None`, and is then the only one.
    open: HashMap<Option<Arc<str>>, Slot>,
    current: Option<Slot>,
    /// The table that closed the last large batch, until it opens its next.
    busiest: Option<Slot>,
    closed: Vec<(TableName, RecordBatch)>,
    size_bytes: usize,
    share: BatchShare,
}

/// What a batch costs beyond its values, so that many tiny ones also reach the size bound.
const BATCH_OVERHEAD_BYTES: usize = 2048;

/// A table with a batch of this size is likely to be in a backlog, and to fill the next one too.
const LARGE_BATCH_BYTES: usize = 512 << 10;

/// An empty builder takes about 7 KB.
const IDLE_BUILDERS_MAX: usize = 256;

impl Output {
    pub fn slot(&self, content: Content, table: &TableName) -> Option<Slot> {
        self.slots.get(&(content, table.clone())).copied()
    }

    pub fn add(&mut self, table: &TableSchema, topic: Option<Arc<str>>, tombstones: bool) -> Result<Slot, ArrowError> {
        let blueprint = Blueprint::new(table, tombstones)?;
        let entry = Entry { table: table.name.clone(), blueprint, builder: None, topic, counted_bytes: 0 };
        let slot = self.free.pop().unwrap_or(Slot(self.entries.len()));
        match self.entries.get_mut(slot.0) {
            Some(reused) => *reused = entry,
            None => self.entries.push(entry),
        }
        self.slots.insert((table.content, table.name.clone()), slot);
        Ok(slot)
    }

    /// Ends a table's schema version. Its slot must not be used again.
    pub fn forget(&mut self, table: &TableName) -> Result<(), ArrowError> {
        if let Some(slot) = self.slots.remove(&(Content::Rows, table.clone())) {
            self.close_all()?;
            self.free.push(slot);
        }
        Ok(())
    }

    #[inline]
    pub fn builder(&mut self, slot: Slot) -> Result<&mut ChangeBuilder, ArrowError> {
        if self.current != Some(slot) {
            self.switch_to(slot)?;
        }
        let Entry { blueprint, builder, .. } = &mut self.entries[slot.0];
        Ok(builder.get_or_insert_with(|| Box::new(blueprint.clone().into_builder())))
    }

    fn switch_to(&mut self, slot: Slot) -> Result<(), ArrowError> {
        self.count_current();
        let topic = self.entries[slot.0].topic.clone();
        if topic.is_none() || self.open.contains_key(&None) {
            self.close_all()?;
        }
        match self.open.insert(topic, slot) {
            Some(other) if other != slot => self.close(other)?,
            Some(_) | None => {}
        }
        self.current = Some(slot);
        if self.busiest.take_if(|busiest| *busiest == slot).is_some() {
            self.entries[slot.0].builder.iter_mut().for_each(|builder| builder.expect_as_much());
        }
        Ok(())
    }

    fn count_current(&mut self) {
        if let Some(slot) = self.current {
            let entry = &mut self.entries[slot.0];
            let size_bytes = entry.builder.as_ref().map_or(0, |builder| builder.size_bytes());
            self.size_bytes += size_bytes - entry.counted_bytes;
            entry.counted_bytes = size_bytes;
        }
    }

    pub fn is_full(&mut self) -> bool {
        self.count_current();
        self.share.0.is_filled_by(self.size_bytes)
    }

    fn close(&mut self, slot: Slot) -> Result<(), ArrowError> {
        let entry = &mut self.entries[slot.0];
        if std::mem::take(&mut entry.counted_bytes) >= LARGE_BATCH_BYTES {
            self.busiest = Some(slot);
        }
        if let Some(builder) = entry.builder.as_mut().filter(|builder| !builder.is_empty()) {
            self.closed.push((entry.table.clone(), builder.finish()?));
            self.size_bytes += BATCH_OVERHEAD_BYTES;
        }
        if slot.0 >= IDLE_BUILDERS_MAX {
            entry.builder = None;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<(), ArrowError> {
        self.count_current();
        self.current = None;
        std::mem::take(&mut self.open).into_values().try_for_each(|slot| self.close(slot))
    }

    pub fn take(&mut self) -> Result<Vec<(TableName, RecordBatch)>, ArrowError> {
        self.close_all()?;
        self.share.0.note_emptied(std::mem::take(&mut self.size_bytes));
        Ok(std::mem::take(&mut self.closed))
    }
}
