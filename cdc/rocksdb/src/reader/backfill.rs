//! RocksDB's side of snapshots.
//!
//! A scan reads a column family as it was at one sequence number, while the log goes on. A later put or delete says
//! all about its key, so the scan's row is left out. An operand does not, and a delete of a range does not know the keys
//! that are yet to be read. So after either of those the scan starts again from its cursor, and the log waits for it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use capture::SourceError;
use capture::snapshot::{ChunkSender, ChunkSize, Cursor, Hold, Job, Scanner, SnapshotSession};
use change::{Rows, TableName, TableSchema};
use tokio::task::block_in_place;

use super::{LogSession, NO_CONDITIONS};
use crate::contents::{self, Contents};
use crate::folder::Folder;
use crate::table::{self, KEY};

/// For a guess at the number of keys.
const BYTES_PER_KEY: u64 = 100;

/// Whether the log waits for scans.
#[derive(Default)]
pub(super) struct Holding {
    is_needed: bool,
    is_running_scan_held: AtomicBool,
}

impl Holding {
    pub fn end_unless(&mut self, has_jobs: bool) {
        self.is_needed &= has_jobs;
    }
}

pub(super) struct Scan {
    job: Job,
    /// `None` once it is dropped.
    family: Option<u32>,
}

impl LogSession<'_> {
    pub(super) fn hold_scans_of(&mut self, name: &TableName) {
        if self.buffer.snapshots.jobs().any(|job| job.table == *name) {
            self.holding.is_needed = true;
            if !*self.holding.is_running_scan_held.get_mut() {
                self.buffer.snapshots.invalidate(name);
            }
        }
    }
}

impl SnapshotSession for LogSession<'_> {
    type Place = u64;
    type ConsistentRead = ();
    type Scan = Scan;

    fn has_reached(&self, sequence: &u64) -> bool {
        self.checkpoint.next > *sequence
    }

    async fn log_end(&mut self) -> Result<u64, SourceError> {
        block_in_place(|| contents::end_of(&self.folder, &mut self.folder.manifest()?)).map(|end| end.sequence)
    }

    async fn keep_rows(&mut self, table: &TableSchema, rows: &Rows) -> Result<(), SourceError> {
        if table::has_operands(rows) {
            self.note_merges(&table.name);
        }
        Ok(())
    }

    fn schema(&self, table: &TableName) -> Option<TableSchema> {
        self.family(table).map(|_| table::schema_of(table))
    }

    fn obstacle_to_folding(&self, table: &TableName) -> Option<&'static str> {
        self.family(table)?.has_merges.then_some("it has merge operands, which only the application can apply")
    }

    fn identity(&self, _table: &TableName) -> Vec<usize> {
        vec![KEY]
    }

    async fn estimate(&mut self, tables: &[TableName]) -> Result<HashMap<TableName, u64>, SourceError> {
        let listed = |name| self.manifest.version.families.get(&self.family(name)?.id?);
        let bytes = |name| {
            listed(name)
                .map_or(0, |family| family.tables.values().fold(0, |sum, file| file.size_bytes.saturating_add(sum)))
        };
        Ok(tables.iter().map(|name| (name.clone(), bytes(name) / BYTES_PER_KEY)).collect())
    }

    fn check_condition(&self, _condition: &str) -> Result<(), String> {
        Err(NO_CONDITIONS.to_owned())
    }

    async fn try_out(&mut self, _job: Job) -> Result<(), SourceError> {
        Ok(())
    }

    async fn plan(&mut self, job: Job) -> Result<Option<Scan>, SourceError> {
        Ok(self.family(&job.table).map(|family| family.id).map(|family| Scan { job, family }))
    }

    fn scan(&self, scans: Vec<Scan>, hold: Hold<()>, ends_snapshot: bool) -> Scanner<u64> {
        let holding = &self.holding;
        holding.is_running_scan_held.store(holding.is_needed, Ordering::Relaxed);
        let time_max = if let Hold::Since(_, most) = hold { Some(most) } else { None };
        let options = self.buffer.options.clone();
        let folder = self.folder.clone();
        Scanner::start(holding.is_needed || time_max.is_some(), |mut out| async move {
            let reading = (options.spill_dir.as_path(), options.reading.snapshots.chunk_rows as usize);
            let finished = read(&folder, scans, reading, time_max, &mut out).await;
            (out, finished.map(|finished| finished && ends_snapshot))
        })
    }
}

/// Returns whether every scan was finished, which they are not once `time_max` has passed.
async fn read(
    folder: &Folder,
    scans: Vec<Scan>,
    (spill, rows_max): (&Path, usize),
    time_max: Option<Duration>,
    out: &mut ChunkSender<u64>,
) -> Result<bool, SourceError> {
    let started = Instant::now();
    let mut chain = Vec::new();
    for Scan { job, family } in scans {
        let schema = table::schema_of(&job.table);
        let from = match &job.cursor {
            Cursor::After { literals, .. } => {
                literals.first().and_then(|key| hex::decode(key).ok()).map(|key| [key, vec![0]].concat())
            }
            _ => None,
        };
        let open = |family| Contents::open(folder, family, from.as_deref().unwrap_or_default(), spill);
        let mut contents = block_in_place(|| family.map_or(Ok(None), open))?;
        out.begin(job.id, &schema, vec![KEY])?;
        out.after = contents.as_ref().map(|contents| contents.sequence);
        let mut size = ChunkSize::new(rows_max);
        let mut cursor = job.cursor;
        loop {
            if time_max.is_some_and(|most| started.elapsed() >= most) {
                return Ok(false);
            }
            let mut rows = size.builder(&schema);
            let is_last = block_in_place(|| -> Result<bool, SourceError> {
                while rows.len() < size.rows && ChunkSize::has_room(&rows) {
                    if !contents.as_mut().map_or(Ok(false), |contents| contents.next(&mut chain))? {
                        return Ok(true);
                    }
                    chain.iter().enumerate().for_each(|(place, entry)| table::push_row(&mut rows, entry, place == 0));
                }
                Ok(false)
            })?;
            if let Some(last) = chain.last() {
                cursor = Cursor::After { order: 0, literals: vec![hex::encode(&last.key)] };
            }
            let mut piece = size.finish(rows, cursor.clone())?;
            piece.is_last = is_last;
            out.put(piece).await;
            if is_last {
                break;
            }
        }
    }
    Ok(true)
}
