//! After a gap and a new snapshot, deletes the keys that the snapshot no longer found.
//!
//! A key has vanished if its last record shows it alive and is older than the snapshot: every row that exists was
//! either read by the snapshot or changed during it. The source waits meanwhile, so no key can come back unseen.
//! Sweeping again deletes nothing twice, so a crash in the middle needs no bookkeeping.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read as _, Seek, Write};
use std::path::Path;

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
use arrow_select::filter::filter_record_batch;
use capture::SourceError;
use change::{Op, Origin, TableName, TableSchema, layout};
use events::route::{self, Router};
use ids::{Offset, Sequence};
use tiered_storage::{Append, Block, Partition, Read, Topic, Writer};

use super::output::{journal_error, route_error};
use super::schema_ids::SchemaIds;

/// Keys are spread over files by hash, so that each file's fit in memory: this many, up to a billion a partition.
const KEYS_PER_FILE: i64 = 2_000_000;
const FILES_MAX: i64 = 512;
/// A key's hash, and its offset if that record would make it a vanished key, else -1.
const ENTRY_BYTES: usize = 24;

pub(super) struct Sweep<'a> {
    pub tables: HashMap<&'a TableName, &'a TableSchema>,
    pub router: &'a Router,
    pub since_sequence: u64,
    pub origin: &'a Origin<'a>,
    pub tombstones: bool,
    pub spill_dir: &'a Path,
}

/// Offsets as bits, in words by their upper part.
#[derive(Default)]
struct OffsetSet(BTreeMap<i64, u64>);

impl OffsetSet {
    fn insert(&mut self, Offset(offset): Offset) {
        *self.0.entry(offset >> 6).or_default() |= 1 << (offset & 63);
    }

    fn contains(&self, Offset(offset): Offset) -> bool {
        self.0.get(&(offset >> 6)).is_some_and(|word| word >> (offset & 63) & 1 == 1)
    }

    /// An offset from `from` on, and no later than the next member, if there is one.
    fn skip_to(&self, from: Offset) -> Option<Offset> {
        self.0.range(from.0 >> 6..).next().map(|(word, _)| from.max(Offset(word << 6)))
    }
}

pub(super) fn disk_error(error: io::Error) -> SourceError {
    let cause = format!("the keys of a topic cannot be sorted on disk: {error}");
    SourceError::environment(cause, "free space in the cache folder, or set `storage.cache.dir`")
}

/// The block with the first record from `offset` on that retention has left.
pub(super) async fn block_from(partition: &Partition, offset: Offset) -> Result<Option<Block>, SourceError> {
    loop {
        let offset = offset.max(partition.start_offset());
        match partition.read(offset).await.map_err(journal_error)? {
            Read::Block(block) => return Ok(Some(block)),
            Read::OutOfRange if offset < partition.start_offset() => {}
            Read::AtEnd | Read::Gap { .. } | Read::OutOfRange => return Ok(None),
            Read::Unavailable(why) => return Err(SourceError::environment(why.to_string(), "check the store")),
        }
    }
}

impl Sweep<'_> {
    pub async fn run(
        &self,
        topic: &Topic,
        number: u32,
        writer: &mut Writer,
        schema_ids: &mut SchemaIds,
    ) -> Result<(), SourceError> {
        let Some(partition) = topic.partition(number) else { return Ok(()) };
        let end = partition.end_offset().map_err(|why| SourceError::environment(why.to_string(), "check the store"))?;
        let fresh = partition.offset_for_sequence(Sequence(self.since_sequence)).await.map_err(journal_error)?;
        let fresh_from = fresh.map_or(end, |found| found.offset);
        if fresh_from <= partition.start_offset() {
            return Ok(());
        }
        let (vanished, truncated_at) = self.find(&partition, fresh_from, end).await?;
        let mut next = Offset::ZERO;
        while let Some(offset) = vanished.skip_to(next).filter(|offset| *offset < fresh_from)
            && let Some(block) = block_from(&partition, offset).await?
        {
            let table = layout::table_of(block.batch.schema_ref())?.name;
            let truncated_at = truncated_at.get(&table).map_or(Offset::UNKNOWN, |at| *at);
            let offsets = (0..block.batch.num_rows()).map(|row| block.offset(row));
            let keep: BooleanArray =
                offsets.map(|at| Some(at >= offset && at > truncated_at && vanished.contains(at))).collect();
            let mut rows = filter_record_batch(&block.batch, &keep)?;
            if let Some(current) = self.tables.get(&table) {
                rows = self.router.conceal(rows, current).map_err(route_error)?;
            }
            if rows.num_rows() > 0 && rows.schema_ref() != block.batch.schema_ref() {
                rows = schema_ids.stamp(topic.name(), rows, writer).await?;
            }
            let deletes = route::deletes_of(&rows, self.origin, self.tombstones).map_err(route_error)?;
            let batches = vec![(topic.name().clone(), number, deletes)];
            writer.append(Append { batches, decision: true, ..Append::default() }).await.map_err(journal_error)?;
            next = block.last_offset() + 1;
        }
        Ok(())
    }

    /// The last records of the vanished keys, and each table's last truncate.
    async fn find(
        &self,
        partition: &Partition,
        fresh_from: Offset,
        end: Offset,
    ) -> Result<(OffsetSet, HashMap<TableName, Offset>), SourceError> {
        let count = ((end - partition.start_offset()) / KEYS_PER_FILE + 1).clamp(1, FILES_MAX);
        std::fs::create_dir_all(self.spill_dir).map_err(disk_error)?;
        let files = (0..count).map(|_| tempfile::tempfile_in(self.spill_dir).map(BufWriter::new));
        let mut files = files.collect::<io::Result<Vec<_>>>().map_err(disk_error)?;
        let mut truncated_at = HashMap::new();
        let mut next = Offset::ZERO;
        while let Some(block) = block_from(partition, next).await? {
            let table = layout::table_of(block.batch.schema_ref())?.name;
            let is_swept = self.tables.contains_key(&table);
            let keys = route::row_keys(&block.batch).map_err(route_error)?;
            let ops = layout::column(&block.batch, layout::OP)?.as_string_opt::<i32>().into_iter().flatten();
            for (row, ((key, _), op)) in keys.into_iter().zip(ops).enumerate().skip(block.row_at(next)) {
                let offset = block.offset(row);
                let op = op.and_then(Op::parse);
                if op == Some(Op::Truncate) {
                    truncated_at.insert(table.clone(), offset);
                }
                let Some(key) = key else { continue };
                let is_alive = matches!(op, Some(Op::Read | Op::Create | Op::Update));
                let mark = if is_swept && is_alive && offset < fresh_from { offset.0 } else { -1 };
                let file = &mut files[(key % count as u128) as usize];
                file.write_all(&key.to_le_bytes())
                    .and_then(|()| file.write_all(&mark.to_le_bytes()))
                    .map_err(disk_error)?;
            }
            next = block.last_offset() + 1;
            tokio::task::yield_now().await;
        }
        let folded = tokio::task::spawn_blocking(move || fold(files)).await.map_err(io::Error::other);
        Ok((folded.flatten().map_err(disk_error)?, truncated_at))
    }
}

fn fold(files: Vec<BufWriter<File>>) -> io::Result<OffsetSet> {
    let mut vanished = OffsetSet::default();
    for file in files {
        let mut file = file.into_inner()?;
        let count = file.stream_position()? / ENTRY_BYTES as u64;
        file.rewind()?;
        let mut reader = io::BufReader::new(file);
        let mut last = HashMap::new();
        for _ in 0..count {
            let mut key = [0; 16];
            let mut mark = [0; 8];
            reader.read_exact(&mut key)?;
            reader.read_exact(&mut mark)?;
            match i64::from_le_bytes(mark) {
                ..0 => last.remove(&key),
                offset => last.insert(key, offset),
            };
        }
        last.into_values().for_each(|offset| vanished.insert(Offset(offset)));
    }
    Ok(vanished)
}
