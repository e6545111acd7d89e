//! A hash table of keys in a temporary file, so that its size does not count against memory.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const SLOT_BYTES: usize = 32;
/// How many slots are read at once. The file has this many more than its size, so that no read passes its end.
const PROBE_SLOTS: usize = 8;
const FIRST_SLOTS: u64 = 1 << 12;

/// A key's last record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    /// Negative for a key that was deleted.
    pub offset: i64,
    pub digest: u64,
}

/// Open addressing, at most half full. A slot's place follows the upper bits of its key, so growing writes in order.
pub(super) struct KeyIndex {
    folder: PathBuf,
    file: File,
    slots: u64,
    used: u64,
}

fn decode(slot: &[u8; SLOT_BYTES]) -> (u128, Entry) {
    let (words, _) = slot.as_chunks::<8>();
    let [low, high, offset, digest] = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
    (u128::from(high) << 64 | u128::from(low), Entry { offset: offset.cast_signed(), digest })
}

impl KeyIndex {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Self::with_slots(folder, FIRST_SLOTS)
    }

    fn with_slots(folder: &Path, slots: u64) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let file = tempfile::tempfile_in(folder)?;
        file.set_len((slots + PROBE_SLOTS as u64) * SLOT_BYTES as u64)?;
        Ok(Self { folder: folder.to_owned(), file, slots, used: 0 })
    }

    pub fn get(&self, key: u128) -> io::Result<Option<Entry>> {
        self.find(key.max(1)).map(|(_, entry)| entry)
    }

    pub fn set(&mut self, key: u128, entry: Entry) -> io::Result<()> {
        if self.used * 2 >= self.slots {
            self.grow()?;
        }
        // Zero marks a free slot.
        let key = key.max(1);
        let (place, old) = self.find(key)?;
        let slot = [&key.to_le_bytes()[..], &entry.offset.to_le_bytes(), &entry.digest.to_le_bytes()].concat();
        self.file.write_all_at(&slot, place * SLOT_BYTES as u64)?;
        self.used += u64::from(old.is_none());
        Ok(())
    }

    /// The slot that has the key, or the free one that it would take.
    fn find(&self, key: u128) -> io::Result<(u64, Option<Entry>)> {
        let (mut first, mut bytes) =
            ((((key >> 64) * u128::from(self.slots)) >> 64) as u64, [0; PROBE_SLOTS * SLOT_BYTES]);
        loop {
            self.file.read_exact_at(&mut bytes, first * SLOT_BYTES as u64)?;
            for (place, slot) in (first..self.slots).zip(bytes.as_chunks().0) {
                match decode(slot) {
                    (0, _) => return Ok((place, None)),
                    (found, entry) if found == key => return Ok((place, Some(entry))),
                    _ => {}
                }
            }
            first = Some(first + PROBE_SLOTS as u64).filter(|next| *next < self.slots).unwrap_or(0);
        }
    }

    fn grow(&mut self) -> io::Result<()> {
        let mut larger = Self::with_slots(&self.folder, self.slots * 4)?;
        self.file.rewind()?;
        let (mut reader, mut slot) = (BufReader::new(&self.file), [0; SLOT_BYTES]);
        for _ in 0..self.slots {
            reader.read_exact(&mut slot)?;
            if let (key @ 1.., entry) = decode(&slot) {
                larger.set(key, entry)?;
            }
        }
        *self = larger;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_128;

    use super::*;

    #[test]
    fn each_key_has_its_last_entry_after_growing_and_where_keys_crowd_the_end() {
        let mut index = KeyIndex::new(&std::env::temp_dir()).unwrap();
        let spread = (0..3 * FIRST_SLOTS).map(|number| xxh3_128(&number.to_le_bytes()));
        let keys: Vec<_> = (0..20).map(|back| u128::MAX - back).chain([0]).chain(spread).collect();
        for digest in 0..2 {
            (0..).zip(&keys).for_each(|(offset, key)| index.set(*key, Entry { offset, digest }).unwrap());
        }
        assert!((0..).zip(&keys).all(|(offset, key)| index.get(*key).unwrap() == Some(Entry { offset, digest: 1 })));
        assert_eq!((index.get(u128::MAX - 20).unwrap(), index.used), (None, keys.len() as u64));
    }
}
