//! The open batches of a source, one for each table that has changes.
//!
//! Invariant: the order of records in a topic never depends on where batches happen to end, or a replay would give
//! other offsets. So of the tables that may share a topic, only one has an open batch at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use change::{BuilderTemplate, ChangeBuilder, Content, TableName, TableSchema};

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
pub struct BuilderId(usize);

struct Entry {
    table: TableName,
    template: BuilderTemplate,
    /// Only the first tables keep theirs between batches.
    builder: Option<Box<ChangeBuilder>>,
    topic: Option<Arc<str>>,
    counted_bytes: usize,
}

#[derive(Default)]
pub(super) struct OpenBatches {
    entries: Vec<Entry>,
    ids: HashMap<(Content, TableName), BuilderId>,
    free: Vec<BuilderId>,
    /// The open batch of each topic. A table whose rows choose their topic is under `None`, and is then the only one.
    open: HashMap<Option<Arc<str>>, BuilderId>,
    current: Option<BuilderId>,
    /// The table that closed the last large batch, until it opens its next.
    busiest: Option<BuilderId>,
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

impl OpenBatches {
    pub fn builder_id(&self, content: Content, table: &TableName) -> Option<BuilderId> {
        self.ids.get(&(content, table.clone())).copied()
    }

    pub fn add(
        &mut self,
        table: &TableSchema,
        topic: Option<Arc<str>>,
        tombstones: bool,
    ) -> Result<BuilderId, ArrowError> {
        let template = BuilderTemplate::new(table, tombstones)?;
        let entry = Entry { table: table.name.clone(), template, builder: None, topic, counted_bytes: 0 };
        let id = self.free.pop().unwrap_or(BuilderId(self.entries.len()));
        match self.entries.get_mut(id.0) {
            Some(reused) => *reused = entry,
            None => self.entries.push(entry),
        }
        self.ids.insert((table.content, table.name.clone()), id);
        Ok(id)
    }

    /// Ends a table's schema version. Its builder id must not be used again.
    pub fn forget(&mut self, table: &TableName) -> Result<(), ArrowError> {
        if let Some(id) = self.ids.remove(&(Content::Rows, table.clone())) {
            self.close_all()?;
            self.free.push(id);
        }
        Ok(())
    }

    #[inline]
    pub fn builder(&mut self, id: BuilderId) -> Result<&mut ChangeBuilder, ArrowError> {
        if self.current != Some(id) {
            self.switch_to(id)?;
        }
        let Entry { template, builder, .. } = &mut self.entries[id.0];
        Ok(builder.get_or_insert_with(|| Box::new(template.clone().into_builder())))
    }

    fn switch_to(&mut self, id: BuilderId) -> Result<(), ArrowError> {
        self.count_current();
        let topic = self.entries[id.0].topic.clone();
        if topic.is_none() || self.open.contains_key(&None) {
            self.close_all()?;
        }
        match self.open.insert(topic, id) {
            Some(other) if other != id => self.close(other)?,
            Some(_) | None => {}
        }
        self.current = Some(id);
        if self.busiest.take_if(|busiest| *busiest == id).is_some() {
            self.entries[id.0].builder.iter_mut().for_each(|builder| builder.expect_as_much());
        }
        Ok(())
    }

    fn count_current(&mut self) {
        if let Some(id) = self.current {
            let entry = &mut self.entries[id.0];
            let size_bytes = entry.builder.as_ref().map_or(0, |builder| builder.size_bytes());
            self.size_bytes += size_bytes - entry.counted_bytes;
            entry.counted_bytes = size_bytes;
        }
    }

    /// `other_bytes` go with the batches.
    pub fn is_full(&mut self, other_bytes: usize) -> bool {
        self.count_current();
        self.share.0.is_filled_by(self.size_bytes + other_bytes)
    }

    fn close(&mut self, id: BuilderId) -> Result<(), ArrowError> {
        let entry = &mut self.entries[id.0];
        if std::mem::take(&mut entry.counted_bytes) >= LARGE_BATCH_BYTES {
            self.busiest = Some(id);
        }
        if let Some(builder) = entry.builder.as_mut().filter(|builder| !builder.is_empty()) {
            self.closed.push((entry.table.clone(), builder.finish()?));
            self.size_bytes += BATCH_OVERHEAD_BYTES;
        }
        if id.0 >= IDLE_BUILDERS_MAX {
            entry.builder = None;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<(), ArrowError> {
        self.count_current();
        self.current = None;
        std::mem::take(&mut self.open).into_values().try_for_each(|id| self.close(id))
    }

    pub fn take(&mut self) -> Result<Vec<(TableName, RecordBatch)>, ArrowError> {
        self.close_all()?;
        self.share.0.note_emptied(std::mem::take(&mut self.size_bytes));
        Ok(std::mem::take(&mut self.closed))
    }
}
