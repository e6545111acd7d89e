//! An ordered map in temporary files, whose memory is bounded whatever its size.
//!
//! It is a log-structured merge tree that promises nothing past its process. It is ours because the crates that have one
//! bring a write-ahead log, a manifest and threads for each map, and none can take back the writes since a point, or slide
//! a map that was loaded meanwhile under one that is in use.
//!
//! The upper half of a key must be a hash. An empty value is a deletion.

mod merge;
mod run;
mod unwritten;

use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::merge::{Merge, visit_newest};
use self::run::{HEAD_BYTES, Run, RunWriter, Size};
use self::unwritten::Unwritten;
use crate::{MemoryPool, MemoryShare};

/// The entries that all maps of the process have yet to write to disk.
static UNWRITTEN: MemoryPool = MemoryPool::new(48 << 20, 128 << 10, 16 << 20);
/// The same for the maps that are being loaded, which gain from fewer and larger runs.
static LOADING: MemoryPool = MemoryPool::new(48 << 20, 128 << 10, 48 << 20);
/// So many runs of one level become one of the next: at rest, while it is written, and while it is loaded. A merge speeds
/// up look-ups, and takes the disk and a core from writes.
const RUNS_PER_MERGE: [usize; 3] = [8, 24, 72];
/// With this many, writes wait for the merges.
const RUNS_MAX: usize = 96;

/// Says of a value whether it is still wanted.
pub type Filter = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

pub struct DiskMap {
    folder: PathBuf,
    unwritten: Unwritten,
    /// How many of those were there at the last [`Self::settle`].
    settled: usize,
    runs_per_merge: usize,
    /// The oldest comes first.
    runs: Vec<Arc<Run>>,
    merge: Option<Merge>,
    filter: Filter,
    /// Whether an older map is still to be put under it.
    awaits_base: bool,
    share: MemoryShare,
}

/// The keys that have the upper half of this one, from it on.
pub fn rest_of_group(key: u128) -> RangeInclusive<u128> {
    key..=key | u128::from(u64::MAX)
}

impl DiskMap {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            unwritten: Unwritten::default(),
            settled: 0,
            runs_per_merge: RUNS_PER_MERGE[1],
            runs: Vec::new(),
            merge: None,
            filter: Arc::new(|_| true),
            awaits_base: false,
            share: MemoryShare::of(&UNWRITTEN),
        }
    }

    /// One that is written whole before it is read, or put under another.
    pub fn as_a_base(folder: &Path) -> Self {
        Self { runs_per_merge: RUNS_PER_MERGE[2], share: MemoryShare::of(&LOADING), ..Self::new(folder) }
    }

    /// One that takes writes while its base is being made: see [`Self::put_under`].
    pub fn above_a_base(folder: &Path) -> Self {
        Self { awaits_base: true, ..Self::new(folder) }
    }

    /// Makes the entries of `base` older than all of its own.
    pub fn put_under(&mut self, mut base: Self) -> io::Result<()> {
        base.write_run()?;
        self.runs.splice(..0, base.runs);
        self.merge = self.merge.take().or(base.merge);
        self.awaits_base = false;
        Ok(())
    }

    /// Merges will drop the values that `filter` does not want. Until then they can still be read.
    pub fn set_filter(&mut self, filter: Filter) {
        self.filter = filter;
    }

    /// The value is the parts, one after another.
    pub fn put(&mut self, key: u128, parts: &[&[u8]]) {
        self.unwritten.put(key, parts);
    }

    pub fn delete(&mut self, key: u128) {
        self.put(key, &[]);
    }

    /// Takes back all that was put since the last [`Self::settle`].
    pub fn roll_back(&mut self) {
        self.unwritten.truncate(self.settled);
    }

    /// Keeps all that was put. Only here does memory go to disk, so call it after each batch of writes.
    pub fn settle(&mut self) -> io::Result<()> {
        self.settled = self.unwritten.len();
        let held_bytes = self.unwritten.memory_bytes();
        if self.share.is_filled_by(held_bytes) {
            self.write_run()?;
            // Its share has shrunk, or a batch was unusually large.
            if held_bytes > self.share.take() * 3 / 2 {
                self.unwritten = Unwritten::default();
            }
        }
        self.merge_runs(self.runs_per_merge)
    }

    /// The same for a map that may now rest for long, and should hold little memory meanwhile.
    pub fn rest(&mut self) -> io::Result<()> {
        self.settled = self.unwritten.len();
        self.write_run()?;
        self.unwritten = Unwritten::default();
        self.share.note_emptied(0);
        self.merge_runs(RUNS_PER_MERGE[0])
    }

    fn write_run(&mut self) -> io::Result<()> {
        let entries = self.unwritten.len() as u64;
        if entries == 0 {
            return Ok(());
        }
        let most = Size { entries, bytes: self.unwritten.value_bytes() as u64 + entries * HEAD_BYTES as u64 };
        let mut writer = RunWriter::new(&self.folder, most)?;
        self.unwritten.sorted(0..=u128::MAX).try_for_each(|(key, value)| writer.push(key, value))?;
        self.runs.push(Arc::new(writer.finish(0)?));
        self.unwritten.clear();
        self.settled = 0;
        Ok(())
    }

    /// Takes in a merge that has finished, and starts the next.
    fn merge_runs(&mut self, runs_per_merge: usize) -> io::Result<()> {
        let must_wait = self.runs.len() >= RUNS_MAX;
        if let Some(mut merge) = self.merge.take_if(|merge| must_wait || merge.is_finished()) {
            let merged = Arc::new(merge.wait()?);
            if let Some(first) = self.runs.iter().position(|run| Arc::ptr_eq(run, &merge.inputs[0])) {
                self.runs.splice(first..first + merge.inputs.len(), [merged]);
            }
        }
        if self.merge.is_some() {
            return Ok(());
        }
        let mut first = 0;
        for alike in self.runs.chunk_by(|one, other| one.level == other.level) {
            if alike.len() >= runs_per_merge {
                let are_oldest = first == 0 && !self.awaits_base;
                self.merge = Some(Merge::start(self.folder.clone(), alike.to_vec(), are_oldest, self.filter.clone())?);
                break;
            }
            first += alike.len();
        }
        Ok(())
    }

    /// False only if it has no value for the key. It reads no file.
    pub fn may_have(&self, key: u128) -> bool {
        match self.unwritten.get(key) {
            Some(value) => !value.is_empty(),
            None => self.awaits_base || self.runs.iter().any(|run| run.may_have(key)),
        }
    }

    /// What `read` makes of the key's value, if it has one.
    pub fn get<T>(&self, key: u128, read: impl FnOnce(&[u8]) -> T) -> io::Result<Option<T>> {
        let read = |value: &[u8]| (!value.is_empty()).then(|| read(value));
        if let Some(value) = self.unwritten.get(key) {
            return Ok(read(value));
        }
        for run in self.runs.iter().rev().filter(|run| run.may_have(key)) {
            let cursor = run.seek(key)?;
            if cursor.key == Some(key) {
                return Ok(read(cursor.value()));
            }
        }
        Ok(None)
    }

    /// Visits the entries in order. Keys that share their upper half cost about as much as one look-up.
    pub fn scan(
        &self,
        keys: RangeInclusive<u128>,
        mut visit: impl FnMut(u128, &[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let first = *keys.start();
        let last = *keys.end();
        let runs = self.runs.iter().filter(|run| first >> 64 != last >> 64 || run.may_have(first));
        let cursors = runs.map(|run| run.seek(first)).collect::<io::Result<_>>()?;
        visit_newest(cursors, self.unwritten.sorted(keys), last, |key, value| {
            Ok(if value.is_empty() { ControlFlow::Continue(()) } else { visit(key, value) })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn entries(map: &DiskMap, keys: RangeInclusive<u128>) -> Vec<(u128, Vec<u8>)> {
        let mut found = Vec::new();
        let note = |key, value: &[u8]| {
            found.push((key, value.to_vec()));
            ControlFlow::Continue(())
        };
        map.scan(keys, note).unwrap();
        found
    }

    #[test]
    fn through_rollbacks_merges_and_a_late_base_it_has_what_a_map_in_memory_has() {
        let random = &mut StdRng::seed_from_u64(16);
        let groups: Vec<u128> = (0..40).map(|_| u128::from(random.random::<u64>()) << 64).collect();
        let any_key = |random: &mut StdRng| groups[random.random_range(0..40)] | random.random_range(0..30);
        let folder = std::env::temp_dir();
        let mut model = BTreeMap::new();
        let mut base = Some(DiskMap::new(&folder));
        let mut map = DiskMap::above_a_base(&folder);
        for round in 0..400 {
            if round == 130 {
                map.put_under(base.take().unwrap()).unwrap();
            }
            let target = base.as_mut().filter(|_| round < 30).unwrap_or(&mut map);
            let settled = model.clone();
            for _ in 0..random.random_range(0..40) {
                let key = any_key(random);
                let length = [0, 0, 1, 9, 300, 3000][random.random_range(0..6)];
                let value = vec![random.random::<u8>(); length];
                target.put(key, &[&value]);
                if value.is_empty() {
                    model.remove(&key)
                } else {
                    model.insert(key, value)
                };
            }
            match random.random_range(0..5) {
                0 => {
                    target.roll_back();
                    model = settled;
                }
                1 => target.settle().unwrap(),
                _ => target.rest().unwrap(),
            }
            for key in (0..20).filter(|_| base.is_none()).map(|_| any_key(random)) {
                assert_eq!(map.get(key, <[u8]>::to_vec).unwrap().as_ref(), model.get(&key));
                assert!(map.may_have(key) || !model.contains_key(&key));
                let group = model.range(rest_of_group(key)).map(|(key, value)| (*key, value.clone()));
                assert_eq!(entries(&map, rest_of_group(key)), Vec::from_iter(group));
            }
        }
        assert!(map.runs.iter().any(|run| run.level > 0));
        assert_eq!(entries(&map, 0..=u128::MAX), Vec::from_iter(model));
    }
}
