//! The newest entries of a map, in the order of their writing. They are sorted only for a scan, or for a run.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};
use std::ops::RangeInclusive;

/// What an entry costs in memory beyond its value, with its place in the index.
const ENTRY_OVERHEAD_BYTES: usize = 64;

struct Entry {
    key: u128,
    /// Where its value ends. It starts where that of the entry before does.
    end: usize,
    /// The last entry before it whose key has the same upper half.
    previous: Option<u32>,
}

#[derive(Default)]
pub(super) struct Unwritten {
    entries: Vec<Entry>,
    values: Vec<u8>,
    /// The last entry for each upper half of a key.
    newest: HashMap<u64, u32, Scramble>,
}

/// Hashes what is a hash already. Its key keeps a table's rows from being chosen to collide.
#[derive(Clone, Copy)]
struct Scramble(u64);

impl Default for Scramble {
    fn default() -> Self {
        Self(rand::random())
    }
}

impl BuildHasher for Scramble {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        *self
    }
}

impl Hasher for Scramble {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64((*byte).into()));
    }

    fn write_u64(&mut self, number: u64) {
        let product = u128::from(self.0 ^ number) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn upper_half(key: u128) -> u64 {
    (key >> 64) as u64
}

impl Unwritten {
    /// With those that later ones have replaced.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn value_bytes(&self) -> usize {
        self.values.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.values.len() + self.entries.len() * ENTRY_OVERHEAD_BYTES
    }

    pub fn put(&mut self, key: u128, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.values.extend_from_slice(part));
        let previous = self.newest.insert(upper_half(key), self.entries.len() as u32);
        self.entries.push(Entry { key, end: self.values.len(), previous });
    }

    /// Takes back all entries but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        for Entry { key, previous, .. } in self.entries.drain(count..).rev() {
            match previous {
                Some(previous) => self.newest.insert(upper_half(key), previous),
                None => self.newest.remove(&upper_half(key)),
            };
        }
        self.values.truncate(self.entries.last().map_or(0, |entry| entry.end));
    }

    /// It keeps its memory.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.values.clear();
        self.newest.clear();
    }

    fn value(&self, place: usize) -> &[u8] {
        let start = place.checked_sub(1).map_or(0, |before| self.entries[before].end);
        &self.values[start..self.entries[place].end]
    }

    /// The places of the entries whose keys have the upper half of this one, the newest first.
    fn group(&self, key: u128) -> impl Iterator<Item = usize> {
        let newest = self.newest.get(&upper_half(key)).copied();
        std::iter::successors(newest, |place| self.entries[*place as usize].previous).map(|place| place as usize)
    }

    pub fn get(&self, key: u128) -> Option<&[u8]> {
        self.group(key).find(|place| self.entries[*place].key == key).map(|place| self.value(place))
    }

    /// Each of these keys that it has, in order, with its newest value.
    pub fn sorted(&self, keys: RangeInclusive<u128>) -> impl Iterator<Item = (u128, &[u8])> {
        let wanted = |place: usize| Some((self.entries[place].key, place)).filter(|(key, _)| keys.contains(key));
        let mut found: Vec<_> = match upper_half(*keys.start()) == upper_half(*keys.end()) {
            true => self.group(*keys.start()).filter_map(wanted).collect(),
            false => (0..self.len()).filter_map(wanted).collect(),
        };
        found.sort_unstable_by_key(|(key, _)| *key);
        found.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            if is_same {
                kept.1 = kept.1.max(later.1);
            }
            is_same
        });
        found.into_iter().map(|(key, place)| (key, self.value(place)))
    }
}
