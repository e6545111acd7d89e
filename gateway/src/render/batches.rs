//! Turns blocks of changes, or of produced records, into record batches.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use events::format::{BoundRenderer, Renderer};
use ids::{Epoch, Offset};
use lru::LruCache;
use parking_lot::Mutex;
use tiered_storage::{Block, InTransaction, TransactionColumns};
use wire::{BatchWriter, Record};

use super::cache::CachedBatch;
use super::produced;

/// A batch ends with the record that takes it past this. Clients ask for 1 MiB of a partition by default, and get only
/// whole batches, so this must be a fraction of that.
const BATCH_BYTES: usize = 112 << 10;
/// Room for the record that ends a batch, so that the batch is rarely moved.
const BATCH_SLACK_BYTES: usize = 12 << 10;
/// A guess at a record's size, so that a batch of a few does not start at the full size.
const RECORD_BYTES: usize = 1 << 10;
const RENDERERS_MAX: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

/// Compiled formats, by the address of their schema. An entry holds its schema, so the address is not used again.
/// Once nothing else holds it, the entry goes at the next compilation.
pub struct Renderers(Mutex<LruCache<usize, (SchemaRef, Arc<Renderer>)>>);

impl Default for Renderers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(RENDERERS_MAX)))
    }
}

impl Renderers {
    /// Whether rows of this schema can be rendered with nothing to compile first.
    pub fn is_ready(&self, schema: &SchemaRef) -> bool {
        self.compiled(schema).is_some() || produced::is_produced(schema)
    }

    fn compiled(&self, schema: &SchemaRef) -> Option<Arc<Renderer>> {
        self.0.lock().get(&Arc::as_ptr(schema).addr()).map(|(_, renderer)| renderer.clone())
    }

    pub(super) fn compile(&self, schema: &SchemaRef) -> anyhow::Result<Arc<Renderer>> {
        if let Some(renderer) = self.compiled(schema) {
            return Ok(renderer);
        }
        let renderer = Arc::new(Renderer::compile(schema)?);
        let mut all = self.0.lock();
        let orphans = all.iter().filter(|(_, (schema, _))| Arc::strong_count(schema) == 1).map(|(key, _)| *key);
        for key in orphans.collect::<Vec<_>>() {
            all.pop(&key);
        }
        all.put(Arc::as_ptr(schema).addr(), (schema.clone(), renderer.clone()));
        Ok(renderer)
    }
}

/// What all records of a batch have in common.
#[derive(Clone, Copy, PartialEq)]
struct BatchHeader {
    leader_epoch: Epoch,
    /// Their time, if the broker has set that.
    append_time_ms: Option<i64>,
    transaction: Option<InTransaction>,
}

/// Consecutive batches of one partition, while they are written. Small blocks share a batch and large ones are split.
pub struct BatchRun {
    /// The offset after the last record written.
    next_offset: Offset,
    until_offset: Offset,
    room_bytes: usize,
    open: Option<(BatchWriter, BatchHeader)>,
    /// The first offset that the open batch answers.
    open_from: Offset,
    done: Vec<CachedBatch>,
}

impl BatchRun {
    /// A run from `offset` that stops before `until_offset`, or after the batch that reaches `max_bytes`.
    pub fn new(offset: Offset, until_offset: Offset, max_bytes: usize) -> Self {
        Self {
            next_offset: offset,
            until_offset,
            room_bytes: max_bytes,
            open: None,
            open_from: offset,
            done: Vec::new(),
        }
    }

    /// Renders a block's rows from where the run has got to. Continues with the offset that it wants next.
    pub fn add(&mut self, block: &Block, renderers: &Renderers) -> anyhow::Result<ControlFlow<(), Offset>> {
        if produced::is_produced(block.batch.schema_ref()) {
            let rows = produced::Rows::bind(&block.batch)?;
            return self.add_records(block, |row| rows.record(row));
        }
        let renderer = renderers.compile(block.batch.schema_ref())?;
        let rows = renderer.bind(&block.batch)?;
        self.add_records(block, |row| (rows.timestamp_ms(row), Row { rows: &rows, row }))
    }

    /// `record_at` gives a row's time in milliseconds, and its record.
    fn add_records<R: Record>(
        &mut self,
        block: &Block,
        record_at: impl Fn(usize) -> (i64, R),
    ) -> anyhow::Result<ControlFlow<(), Offset>> {
        let row_count = block.batch.num_rows();
        let has_append_time = produced::has_append_time(block.batch.schema_ref());
        let transactions = TransactionColumns::of(&block.batch);
        for row in block.row_at(self.next_offset)..row_count {
            let offset = block.offset(row);
            let (timestamp_ms, record) = record_at(row);
            let header = BatchHeader {
                leader_epoch: block.leader_epoch,
                append_time_ms: has_append_time.then_some(timestamp_ms),
                transaction: transactions.as_ref().map(|columns| columns.at(row)),
            };
            if self.open.as_ref().is_some_and(|(writer, open)| {
                writer.size_bytes() >= BATCH_BYTES || *open != header || !writer.accepts(offset)
            }) {
                self.close_batch()?;
            }
            let has_record = self.next_offset > self.open_from || !self.done.is_empty();
            if has_record && (self.room_bytes == 0 || offset >= self.until_offset) {
                return Ok(ControlFlow::Break(()));
            }
            let (writer, ..) = self.open.get_or_insert_with(|| {
                let capacity = ((row_count - row) * RECORD_BYTES).min(BATCH_BYTES + BATCH_SLACK_BYTES);
                let writer = BatchWriter::with_capacity(capacity).with_append_time(has_append_time);
                match header.transaction {
                    Some(part) => (writer.in_transaction(part.producer, part.epoch, part.marker.is_some()), header),
                    None => (writer, header),
                }
            });
            writer.push(offset, timestamp_ms, &record);
            self.next_offset = offset + 1;
        }
        Ok(ControlFlow::Continue(self.next_offset))
    }

    pub fn finish(mut self) -> anyhow::Result<Vec<CachedBatch>> {
        self.close_batch()?;
        Ok(self.done)
    }

    fn close_batch(&mut self) -> anyhow::Result<()> {
        let Some((writer, BatchHeader { leader_epoch, .. })) = self.open.take() else { return Ok(()) };
        self.room_bytes = self.room_bytes.saturating_sub(writer.size_bytes());
        let from = std::mem::replace(&mut self.open_from, self.next_offset);
        self.done.extend(writer.finish(leader_epoch)?.map(|batch| CachedBatch { from, batch }));
        Ok(())
    }
}

/// Adds a block's rows to a batch for a producer, which numbers its records from zero, until that has `max_bytes`.
/// `count` is how many it has. Returns how many rows were added.
pub fn fill_batch(
    (writer, count): (&mut BatchWriter, &mut usize),
    batch: &RecordBatch,
    max_bytes: usize,
    renderers: &Renderers,
) -> anyhow::Result<usize> {
    let before = *count;
    let mut rows = 0..batch.num_rows();
    let mut next = |writer: &BatchWriter| {
        let row = rows.next().filter(|_| *count == 0 || writer.size_bytes() < max_bytes)?;
        *count += 1;
        Some((row, Offset(*count as i64 - 1)))
    };
    if produced::is_produced(batch.schema_ref()) {
        let rows = produced::Rows::bind(batch)?;
        while let Some((row, offset)) = next(writer) {
            let (timestamp_ms, record) = rows.record(row);
            writer.push(offset, timestamp_ms, &record);
        }
    } else {
        let renderer = renderers.compile(batch.schema_ref())?;
        let rows = renderer.bind(batch)?;
        while let Some((row, offset)) = next(writer) {
            writer.push(offset, rows.timestamp_ms(row), &Row { rows: &rows, row });
        }
    }
    Ok(*count - before)
}

pub(super) struct Row<'a, 'b> {
    pub rows: &'a BoundRenderer<'b>,
    pub row: usize,
}

impl Record for Row<'_, '_> {
    fn key(&self, out: &mut Vec<u8>) -> bool {
        self.rows.key(self.row, out)
    }

    fn value(&self, out: &mut Vec<u8>) -> bool {
        self.rows.value(self.row, out)
    }

    fn headers(&self, each: impl FnMut(&str, Option<&[u8]>)) {
        self.rows.headers(self.row, each);
    }
}
