//! A column family as it is at one sequence number: its tables, and what the live logs add to them.
//!
//! All its files are opened at once, so a compaction that deletes them changes nothing. A merge operator is the
//! application's code, so a key's operands are given as they are, after the value that they apply to.

use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use capture::SourceError;

use crate::folder::{Folder, Manifest};
use crate::format::manifest::{TableFile, Version};
use crate::format::sst::Table;
use crate::format::{Entry, Error, Kind, PIECE_MAX_BYTES, blob};
use crate::sorted::{Entries, Merged, Sorted};
use crate::wal::{Mark, Place, Wal};

/// Each attempt fails only if a flush or a compaction ends while the files are being opened.
const ATTEMPTS_MAX: usize = 20;
const DELETED_RANGES_MAX: usize = 10_000_000;

/// How far a database has got.
pub struct End {
    pub sequence: u64,
    /// The record of that write, if a live log has it.
    pub last: Option<Mark>,
    /// Whether the sequence numbers in the logs have a hole.
    has_hole: bool,
}

/// Visits the writes of the live logs, each with its log's number.
fn read_logs(
    wal: &mut Wal,
    version: &Version,
    mut visit: impl FnMut(u64, u32, Entry) -> Result<(), SourceError>,
) -> Result<End, SourceError> {
    let mut end = End { sequence: 0, last: None, has_hole: false };
    while let Some(batch) = wal.next()? {
        end.has_hole |= batch.first_sequence > end.sequence.max(version.last_sequence) + 1;
        end.sequence = (batch.first_sequence + batch.writes.len() as u64).saturating_sub(1);
        end.last = Some(batch.mark);
        batch.writes.into_iter().try_for_each(|(family, entry)| visit(batch.mark.place.log, family, entry))?;
    }
    end.last.take_if(|_| end.sequence < version.flushed_sequence);
    if end.last.is_none() {
        end.sequence = version.last_sequence.max(version.flushed_sequence);
    }
    Ok(end)
}

fn live_logs(folder: &Folder, version: &Version) -> Result<Wal, SourceError> {
    Wal::open(folder, Place { log: version.first_log(), offset: 0 })
}

pub fn end_of(folder: &Folder, manifest: &mut Manifest) -> Result<End, SourceError> {
    manifest.catch_up()?;
    read_logs(&mut live_logs(folder, &manifest.version)?, &manifest.version, |_, _, _| Ok(()))
}

pub struct Contents {
    pub sequence: u64,
    entries: Merged<'static>,
    ranges: DeletedRanges,
    blobs: HashMap<u64, File>,
    path: PathBuf,
}

impl Contents {
    /// It has the keys from `from` on. `None` if the column family is gone.
    pub fn open(folder: &Folder, family: u32, from: &[u8], spill: &Path) -> Result<Option<Self>, SourceError> {
        let mut missing = None;
        for _ in 0..ATTEMPTS_MAX {
            let mut manifest = folder.manifest()?;
            let Some(own) = manifest.version.families.get(&family).filter(|own| !own.is_dropped).cloned() else {
                return Ok(None);
            };
            let seek = if own.is_bytewise() { from } else { &[] };
            let mut wal = live_logs(folder, &manifest.version)?;
            let mut tables = Vec::new();
            missing = None;
            for (number, file) in own.tables.iter().filter(|(_, file)| *file.keys.end > *seek || seek.is_empty()) {
                match folder.table(*number)? {
                    Some(table) => tables.push((folder.table_path(*number), file.clone(), table)),
                    None => missing = Some(*number),
                }
            }
            let blobs = folder.blob_files()?.into_iter().collect();
            let version = manifest.version.clone();
            let mut is_flushed = || -> Result<bool, SourceError> {
                manifest.catch_up()?;
                Ok(!folder.has_manifest(&manifest)?
                    || manifest.version.families.get(&family).is_none_or(|now| now.log != own.log))
            };
            if missing.is_some() || is_flushed()? {
                continue;
            }

            let mut unflushed = Sorted::new(spill);
            let mut ranges = Vec::new();
            let end = read_logs(&mut wal, &version, |log, id, entry| match entry.kind {
                _ if id != family || log < own.log => Ok(()),
                Kind::DeleteRange => add_range(&mut ranges, entry, &folder.path),
                _ if *entry.key < *from => Ok(()),
                kind => unflushed.put(&entry.key, entry.sequence, kind, &entry.value),
            })?;
            match end.has_hole {
                true if is_flushed()? => continue,
                true => {
                    return Err(SourceError::environment(
                        "the database has writes that went round its log",
                        "have it flush, and write with the log",
                    ));
                }
                false => {}
            }
            let mut parts = levels(tables, &mut ranges, seek)?;
            if !own.is_bytewise() {
                if !ranges.is_empty() {
                    return Err(Error::Unsupported(format!("deleted ranges in the order of {}", own.comparator))
                        .in_file(&folder.path));
                }
                for entry in parts.drain(..).flatten() {
                    entry.and_then(|entry| unflushed.put(&entry.key, entry.sequence, entry.kind, &entry.value))?;
                }
            }
            let mut entries = Merged::of(parts.into_iter().chain(unflushed.into_parts(from)))?;
            while entries.next_key().is_some_and(|key| **key < *from) {
                entries.next().transpose()?;
            }
            return Ok(Some(Self {
                sequence: end.sequence,
                entries,
                ranges: DeletedRanges::of(ranges),
                blobs,
                path: folder.path.clone(),
            }));
        }
        Err(match missing {
            Some(number) => SourceError::environment(
                format!("{} is missing", folder.table_path(number).display()),
                "keep all tables in the database's own folder, without `db_paths` or `cf_paths`",
            ),
            None => SourceError::environment(
                "the database flushes faster than its files can be opened",
                "it is tried again",
            ),
        })
    }

    /// What makes up the next key that has a value, oldest first: a put, or operands, or both.
    pub fn next(&mut self, chain: &mut Vec<Entry>) -> Result<bool, SourceError> {
        chain.clear();
        while let Some(key) = self.entries.next_key().filter(|_| chain.is_empty()).cloned() {
            let deleted_below = self.ranges.sequence_at(&key);
            let mut is_complete = false;
            let mut size_bytes = 0;
            while let Some(entry) =
                self.entries.next_key().is_some_and(|next| *next == key).then(|| self.entries.next()).flatten()
            {
                let mut entry = entry?;
                is_complete |= entry.kind == Kind::Delete || entry.sequence < deleted_below;
                if is_complete
                    || entry.sequence > self.sequence
                    || chain.last().is_some_and(|newer| newer.sequence == entry.sequence)
                {
                    continue;
                }
                if entry.kind == Kind::Blob {
                    entry.value = blob::value_of(&entry, &self.blobs)
                        .map_err(|error| error.in_file(&self.path.join("*.blob")))?;
                    entry.kind = Kind::Put;
                }
                size_bytes += entry.key.len() + entry.value.len() + size_of::<Entry>();
                if size_bytes > PIECE_MAX_BYTES {
                    return Err(Error::Unsupported(format!(
                        "a key with more than {PIECE_MAX_BYTES} bytes of operands"
                    ))
                    .in_file(&self.path));
                }
                is_complete = entry.kind != Kind::Merge;
                chain.push(entry);
            }
        }
        chain.reverse();
        Ok(!chain.is_empty())
    }
}

fn add_range(ranges: &mut Vec<Entry>, range: Entry, path: &Path) -> Result<(), SourceError> {
    let [key, value] = [&range.key, &range.value].map(|bytes| Bytes::copy_from_slice(bytes));
    ranges.push(Entry { key, value, ..range });
    match ranges.len() {
        ..=DELETED_RANGES_MAX => Ok(()),
        _ => Err(Error::Unsupported(format!("more than {DELETED_RANGES_MAX} deleted ranges")).in_file(path)),
    }
}

/// The entries of each table of the first level, and of each other level, whose tables do not overlap.
fn levels(
    mut tables: Vec<(PathBuf, TableFile, Table)>,
    ranges: &mut Vec<Entry>,
    from: &[u8],
) -> Result<Vec<Entries<'static>>, SourceError> {
    tables.sort_by(|(_, one, _), (_, other, _)| {
        (&one.keys.start, &one.keys.end).cmp(&(&other.keys.start, &other.keys.end))
    });
    let mut levels = BTreeMap::<_, Vec<_>>::new();
    for (place, (path, file, table)) in tables.into_iter().enumerate() {
        for range in table.deleted_ranges().map_err(|error| error.in_file(&path))? {
            // A table deletes nothing beyond its own keys, where newer entries may have lost their sequence numbers.
            let key = range.key.max(file.keys.start.clone());
            let value = range.value.min(file.keys.end.clone());
            add_range(ranges, Entry { key, value, sequence: range.sequence.max(file.first_sequence), ..range }, &path)?;
        }
        levels.entry((file.level, if file.level == 0 { place } else { 0 })).or_default().push((path, file, table));
    }
    let chained = |level: Vec<_>| -> Entries<'static> {
        let from = from.to_vec();
        Box::new(level.into_iter().flat_map(move |table| entries_of(table, &from)))
    };
    Ok(levels.into_values().map(chained).collect())
}

fn entries_of((path, file, table): (PathBuf, TableFile, Table), from: &[u8]) -> Entries<'static> {
    let mut entries = match table.entries(from) {
        Ok(entries) => entries,
        Err(error) => return Box::new(std::iter::once(Err(error.in_file(&path)))),
    };
    // The entries of an ingested table have the number that the manifest gives it.
    let numbered = move |entry: Entry| Entry { sequence: entry.sequence.max(file.first_sequence), ..entry };
    Box::new(std::iter::from_fn(move || {
        entries.next().map_err(|error| error.in_file(&path)).transpose().map(|entry| entry.map(numbered))
    }))
}

/// For keys that are asked about in order.
struct DeletedRanges {
    /// The last starts first.
    ahead: Vec<Entry>,
    /// Each with its end. Those under the newest may have ended.
    begun: BinaryHeap<(u64, Bytes)>,
}

impl DeletedRanges {
    fn of(mut ahead: Vec<Entry>) -> Self {
        ahead.sort_unstable_by(|one, other| other.key.cmp(&one.key));
        Self { ahead, begun: BinaryHeap::new() }
    }

    /// That of the newest delete of a range with this key, or zero.
    fn sequence_at(&mut self, key: &Bytes) -> u64 {
        while let Some(range) = self.ahead.pop_if(|range| range.key <= *key) {
            self.begun.push((range.sequence, range.value));
        }
        while self.begun.peek().is_some_and(|(_, end)| end <= key) {
            self.begun.pop();
        }
        self.begun.peek().map_or(0, |(sequence, _)| *sequence)
    }
}
