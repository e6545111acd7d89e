//! Entries in the order of their keys' bytes, and of one key the newest first. What memory cannot hold goes to disk.

use std::cmp::{Ordering, Reverse};
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use capture::{MemoryPool, MemoryShare, SourceError};

use crate::format::{Entry, Kind};

static UNWRITTEN: MemoryPool = MemoryPool::new(64 << 20, 1 << 20, 32 << 20);
const ENTRY_OVERHEAD_BYTES: usize = 160;
const BLOCK_BYTES: usize = 32 << 10;
const KINDS: [Kind; 6] = [Kind::Put, Kind::Entity, Kind::Merge, Kind::Delete, Kind::DeleteRange, Kind::Blob];

pub type Entries<'a> = Box<dyn Iterator<Item = Result<Entry, SourceError>> + Send + 'a>;

pub struct Sorted {
    folder: PathBuf,
    unwritten: BTreeMap<(Bytes, Reverse<u64>), (Kind, Bytes)>,
    unwritten_bytes: usize,
    share: MemoryShare,
    runs: Vec<Arc<Run>>,
    count: u64,
}

/// A temporary file of entries in order.
struct Run {
    file: File,
    /// Each block's last key, and its place.
    blocks: Vec<(Bytes, Range<u64>)>,
}

impl Sorted {
    pub fn new(folder: &Path) -> Self {
        let share = MemoryShare::of(&UNWRITTEN);
        Self {
            folder: folder.to_owned(),
            unwritten: BTreeMap::new(),
            unwritten_bytes: 0,
            share,
            runs: Vec::new(),
            count: 0,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    /// It copies the bytes, which may be a small part of a large buffer.
    pub fn put(&mut self, key: &[u8], sequence: u64, kind: Kind, value: &[u8]) -> Result<(), SourceError> {
        self.unwritten.insert((Bytes::copy_from_slice(key), Reverse(sequence)), (kind, Bytes::copy_from_slice(value)));
        self.unwritten_bytes += key.len() + value.len() + ENTRY_OVERHEAD_BYTES;
        self.count += 1;
        if self.share.is_filled_by(self.unwritten_bytes) {
            let run = Run::write(&self.folder, self.unwritten_from(&[]))?;
            self.runs.push(run);
            self.unwritten.clear();
            self.share.note_emptied(std::mem::take(&mut self.unwritten_bytes));
        }
        Ok(())
    }

    fn unwritten_from(&self, from: &[u8]) -> Entries<'_> {
        let entries = self.unwritten.range((Bytes::copy_from_slice(from), Reverse(u64::MAX))..);
        Box::new(entries.map(|(key, value)| Ok(entry_of((key.clone(), value.clone())))))
    }

    /// Those from a key on.
    pub fn entries(&self, from: &[u8]) -> Result<Merged<'_>, SourceError> {
        Merged::of(self.runs.iter().map(|run| run.entries(from)).chain([self.unwritten_from(from)]))
    }

    pub fn into_parts(self, from: &[u8]) -> impl Iterator<Item = Entries<'static>> {
        let unwritten: Entries<'_> = Box::new(self.unwritten.into_iter().map(|pair| Ok(entry_of(pair))));
        self.runs.into_iter().map(|run| run.entries(from)).chain([unwritten])
    }

    /// Keeps of each key only its newest entry, unless that is a delete.
    pub fn compact(&mut self) -> Result<(), SourceError> {
        let mut count = 0;
        let live =
            self.entries(&[])?.newest().filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.kind == Kind::Delete));
        let run = Run::write(&self.folder, Box::new(live.inspect(|_| count += 1)))?;
        *self = Self { runs: vec![run], count, ..Self::new(&self.folder) };
        Ok(())
    }
}

fn entry_of(((key, Reverse(sequence)), (kind, value)): ((Bytes, Reverse<u64>), (Kind, Bytes))) -> Entry {
    Entry { key, sequence, kind, value }
}

fn spill_error(error: io::Error) -> SourceError {
    SourceError::environment(format!("a temporary file failed: {error}"), "make room in the folder of `storage.cache`")
}

impl Run {
    fn write(folder: &Path, entries: Entries<'_>) -> Result<Arc<Self>, SourceError> {
        let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(spill_error)?;
        let mut out = BufWriter::with_capacity(BLOCK_BYTES, &file);
        let mut blocks = Vec::new();
        let mut block = 0..0;
        let mut entries = entries.peekable();
        while let Some(Entry { key, sequence, kind, value }) = entries.next().transpose()? {
            let head =
                [sequence << 8 | kind as u64, (key.len() as u64) << 32 | value.len() as u64].map(u64::to_be_bytes);
            for part in [head.as_flattened(), &key, &value] {
                out.write_all(part).map_err(spill_error)?;
                block.end += part.len() as u64;
            }
            if block.end - block.start >= BLOCK_BYTES as u64 || entries.peek().is_none() {
                blocks.push((Bytes::copy_from_slice(&key), block.clone()));
                block.start = block.end;
            }
        }
        out.flush().map_err(spill_error)?;
        drop(out);
        Ok(Arc::new(Self { file, blocks }))
    }

    fn entries(self: &Arc<Self>, from: &[u8]) -> Entries<'static> {
        let run = self.clone();
        let mut next_block = run.blocks.partition_point(|(last, _)| **last < *from);
        let mut rest = Bytes::new();
        let mut next = move || -> io::Result<Option<Entry>> {
            if rest.is_empty() {
                let Some((_, place)) = run.blocks.get(next_block) else { return Ok(None) };
                let mut bytes = vec![0; (place.end - place.start) as usize];
                run.file.read_exact_at(&mut bytes, place.start)?;
                rest = bytes.into();
                next_block += 1;
            }
            let packed = rest.try_get_u64()?;
            let [key_bytes, value_bytes] = [rest.try_get_u32()?, rest.try_get_u32()?].map(|length| length as usize);
            let kind = KINDS.get(usize::from(packed as u8)).filter(|_| key_bytes + value_bytes <= rest.len());
            let kind = *kind.ok_or(io::ErrorKind::InvalidData)?;
            Ok(Some(Entry {
                key: rest.split_to(key_bytes),
                sequence: packed >> 8,
                kind,
                value: rest.split_to(value_bytes),
            }))
        };
        let from = from.to_vec();
        let entries = std::iter::from_fn(move || next().map_err(spill_error).transpose());
        Box::new(entries.skip_while(move |entry| entry.as_ref().is_ok_and(|entry| entry.key < from)))
    }
}

/// Several sequences of entries as one.
pub struct Merged<'a>(BinaryHeap<Head<'a>>);

struct Head<'a>(Entry, Entries<'a>);

impl<'a> Merged<'a> {
    pub fn of(parts: impl Iterator<Item = Entries<'a>>) -> Result<Self, SourceError> {
        parts
            .filter_map(|mut part| Some(part.next()?.map(|first| Head(first, part))))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The key of the next entry.
    pub fn next_key(&self) -> Option<&Bytes> {
        self.0.peek().map(|head| &head.0.key)
    }

    /// Only the first entry of each key.
    pub fn newest(self) -> impl Iterator<Item = Result<Entry, SourceError>> + 'a {
        let mut last = None;
        self.filter(move |entry| {
            !entry.as_ref().is_ok_and(|entry| last.replace(entry.key.clone()).is_some_and(|last| last == entry.key))
        })
    }
}

impl Iterator for Merged<'_> {
    type Item = Result<Entry, SourceError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut head = self.0.peek_mut()?;
        Some(match head.1.next() {
            Some(next) => next.map(|next| std::mem::replace(&mut head.0, next)),
            None => Ok(PeekMut::pop(head).0),
        })
    }
}

/// The greatest is the one that comes first.
impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (&other.0.key, self.0.sequence).cmp(&(&self.0.key, other.0.sequence))
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}

#[test]
fn entries_come_in_order_from_memory_and_disk_and_compaction_keeps_the_live_ones() {
    use rand::{RngExt, SeedableRng};
    let folder = tempfile::tempdir().unwrap();
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let mut sorted = Sorted::new(folder.path());
    let mut newest = BTreeMap::new();
    for sequence in 0..8_000 {
        let key = random.random_range(0..3000_u16).to_be_bytes();
        let kind = if random.random_bool(0.3) { Kind::Delete } else { Kind::Put };
        sorted.put(&key, sequence, kind, &[7; 10_000]).unwrap();
        newest.insert(key.to_vec(), (sequence, kind));
    }
    assert!(sorted.run_count() > 1);
    for compacts in [false, true] {
        if compacts {
            sorted.compact().unwrap();
            newest.retain(|_, (_, kind)| *kind == Kind::Put);
        }
        let found = sorted
            .entries(&[5])
            .unwrap()
            .newest()
            .map(Result::unwrap)
            .map(|it| (it.key.to_vec(), (it.sequence, it.kind)));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(newest.clone().split_off(&vec![5])));
    }
}
