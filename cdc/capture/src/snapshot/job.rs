//! The snapshot of one table, and the pieces in which it is read.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{ArrowError, SchemaRef};
use change::{Rows, TableName, TableSchema, key_hashes, layout};
use serde::{Deserialize, Serialize};

pub type JobId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Part of the snapshot with which the source starts, or starts again.
    Initial,
    Backfill,
    /// For a repair, an audit or the row store. Such a job is not stored, and its rows are not emitted as they are.
    Background,
}

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    #[default]
    Start,
    /// After a key, given as SQL literals. `order` identifies the key's definition, since a new one starts over.
    After { order: u64, literals: Vec<String> },
    /// After the first rows of a table without a key. They are passed over again only if they have the same digest.
    Prefix { rows: u64, digest: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub table: TableName,
    pub purpose: Purpose,
    /// An SQL condition on the rows.
    pub condition: Option<String>,
    /// After a gap: keys with no record at this sequence or later are deleted when the job is done.
    pub sweep_since: Option<u64>,
    /// Whether it repairs a topic, so that its rows replace earlier ones without the changes between them.
    #[serde(default)]
    pub replaces: bool,
    /// Whether an operator asked for it, and so may stop or pause it.
    #[serde(default)]
    pub is_requested: bool,
    /// Keeps the keys that the log changes during this job apart from those of other jobs.
    pub salt: u64,
    pub cursor: Cursor,
    pub rows_done: u64,
    pub rows_estimated: u64,
}

impl Job {
    pub fn new(table: TableName, purpose: Purpose) -> Self {
        let salt = rand::random();
        let cursor = Cursor::Start;
        Self {
            id: 0,
            table,
            purpose,
            condition: None,
            sweep_since: None,
            replaces: false,
            is_requested: false,
            salt,
            cursor,
            rows_done: 0,
            rows_estimated: 0,
        }
    }
}

/// The schema of a job's batches, and the columns that identify a row.
pub struct ChunkSchema {
    pub table: TableSchema,
    pub schema: SchemaRef,
    pub key: Vec<usize>,
}

/// Rows of one job. `P` is a place in the database's log.
pub struct Chunk<P> {
    pub job: JobId,
    pub shape: Arc<ChunkSchema>,
    pub rows: Rows,
    pub cursor: Cursor,
    /// The stream must have come this far first.
    pub after: Option<P>,
    pub ends_job: bool,
    /// Whether these are the last rows of their table, and of the whole snapshot. Empty chunks may follow.
    pub last_of_table: bool,
    pub last_of_all: bool,
}

impl<P> Chunk<P> {
    pub fn has_schema(&self, table: &TableSchema) -> bool {
        layout::batch_schema(table).is_ok_and(|schema| schema == self.shape.schema)
    }

    /// Takes newer values for the rows that `is_outdated` marks. Rows that are new are left to the log.
    pub(super) fn refresh(&mut self, is_outdated: &[bool], newer: &Rows) -> Result<(), ArrowError> {
        let own = key_hashes(&self.rows, &self.shape.key).into_iter().zip(is_outdated);
        let outdated: HashSet<_> = own.filter(|(_, is_outdated)| **is_outdated).map(|(key, _)| key).collect();
        let wanted = key_hashes(newer, &self.shape.key).iter().map(|key| Some(outdated.contains(key))).collect();
        let current = self.rows.filter(&is_outdated.iter().map(|is_outdated| Some(!is_outdated)).collect())?;
        self.rows = current.followed_by(&newer.filter(&wanted)?)?;
        Ok(())
    }
}
