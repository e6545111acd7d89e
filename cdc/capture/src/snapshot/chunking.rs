//! Where a table's rows are cut into pieces.

use arrow_schema::ArrowError;
use change::{RowBuilder, TableName, TableSchema, key_hashes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cursor, ScannedRows};
use crate::{MemoryPool, MemoryShare};

/// The size that chunks aim for. Each snapshot has about six of them on their way to the journal.
static CHUNKS: MemoryPool = MemoryPool::new(8 << 20, 64 << 10, 2 << 20);
/// Where rows turn out far larger than the ones before, a chunk is cut here and its rest is read again.
const MAX_BYTES: usize = 16 << 20;
/// Rows may be huge, so the first chunk is small, and chunks grow by this factor at most.
const FIRST_ROWS: usize = 256;
const GROWTH: usize = 8;

/// For a table with a key: how many rows to ask for at once.
pub struct ChunkSize {
    pub rows: usize,
    rows_max: usize,
    /// Empty, and with the sizes of the last chunk.
    used: Option<RowBuilder>,
    share: MemoryShare,
}

impl ChunkSize {
    pub fn new(rows_max: usize) -> Self {
        let rows_max = rows_max.max(1);
        Self { rows: FIRST_ROWS.min(rows_max), rows_max, used: None, share: MemoryShare::of(&CHUNKS) }
    }

    /// For the rows of the next query.
    pub fn builder(&mut self, schema: &TableSchema) -> RowBuilder {
        let mut builder = self.used.take().unwrap_or_else(|| RowBuilder::new(schema));
        builder.expect_as_much();
        builder
    }

    pub fn has_room(builder: &RowBuilder) -> bool {
        builder.size_bytes() <= MAX_BYTES
    }

    /// Takes the rows of one query, and sizes the next one by them.
    pub fn finish(&mut self, builder: RowBuilder, cursor: Cursor) -> Result<ScannedRows, ArrowError> {
        let is_last = builder.len() < self.rows && Self::has_room(&builder);
        let fitting = self.share.take() * builder.len() / builder.size_bytes().max(1);
        self.rows = fitting.min(self.rows * GROWTH).clamp(1, self.rows_max);
        Ok(ScannedRows { rows: self.used.insert(builder).finish()?, cursor, is_last })
    }
}

/// For a table without a key, which is read in one query. After an interruption it passes over the rows that were
/// delivered, if they are still the first ones, and else has every row delivered again.
pub struct WholeTable {
    pub builder: RowBuilder,
    table: TableName,
    columns: Vec<usize>,
    rows_max: usize,
    /// The count and digest of the rows before the builder's, and of the rows to pass over.
    read: (u64, u64),
    prefix: (u64, u64),
    share: MemoryShare,
}

pub enum Cut {
    Nothing,
    ScannedRows(ScannedRows),
    /// The query must be run again.
    Restart,
}

impl WholeTable {
    pub fn new(schema: &TableSchema, cursor: &Cursor, rows_max: usize) -> Self {
        let prefix = if let Cursor::Prefix { rows, digest } = cursor { (*rows, *digest) } else { (0, 0) };
        let builder = RowBuilder::new(schema);
        let columns = (0..schema.columns.len()).collect();
        let share = MemoryShare::of(&CHUNKS);
        Self { builder, table: schema.name.clone(), columns, rows_max, read: (0, 0), prefix, share }
    }

    /// Call after each row that goes into the builder, and at the end of the query.
    pub fn cut(&mut self, is_last: bool) -> Result<Cut, ArrowError> {
        let count = self.read.0 + self.builder.len() as u64;
        let full = self.builder.len() >= self.rows_max || self.share.is_filled_by(self.builder.size_bytes());
        if !is_last && !full && count != self.prefix.0 {
            return Ok(Cut::Nothing);
        }
        let rows = self.builder.finish()?;
        let in_prefix = self.read.0 < self.prefix.0;
        let hashes = key_hashes(&rows, &self.columns);
        let digest = hashes.iter().fold(self.read.1, |all, hash| xxh3_64_with_seed(&hash.to_le_bytes(), all));
        self.read = (count, digest);
        if !in_prefix {
            return Ok(Cut::ScannedRows(ScannedRows { rows, cursor: Cursor::Prefix { rows: count, digest }, is_last }));
        }
        if is_last || count == self.prefix.0 && self.read != self.prefix {
            tracing::warn!("{} has no key and changed during its snapshot, so its rows are sent again", self.table);
            self.read = (0, 0);
            self.prefix = (0, 0);
            return Ok(Cut::Restart);
        }
        Ok(Cut::Nothing)
    }
}
