//! A hash table of keys in a temporary file, so that its size does not count against memory.

use ids::Offset;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const CELL_BYTES: usize = 32;
/// How many cells are read at once. The file has this many more than its size, so that no read passes its end.
const PROBE_CELLS: usize = 8;
const FIRST_CELLS: u64 = 1 << 12;

/// A key's last record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    /// Negative for a key that was deleted.
    pub offset: Offset,
    pub digest: u64,
}

/// Open addressing, at most half full. A cell's place follows the upper bits of its key, so growing writes in order.
pub(super) struct KeyIndex {
    folder: PathBuf,
    file: File,
    cells: u64,
    used: u64,
}

fn decode(cell: &[u8; CELL_BYTES]) -> (u128, Entry) {
    let (words, _) = cell.as_chunks::<8>();
    let [low, high, offset, digest] = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
    (u128::from(high) << 64 | u128::from(low), Entry { offset: Offset(offset.cast_signed()), digest })
}

impl KeyIndex {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Self::with_cells(folder, FIRST_CELLS)
    }

    fn with_cells(folder: &Path, cells: u64) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let file = tempfile::tempfile_in(folder)?;
        file.set_len((cells + PROBE_CELLS as u64) * CELL_BYTES as u64)?;
        Ok(Self { folder: folder.to_owned(), file, cells, used: 0 })
    }

    pub fn get(&self, key: u128) -> io::Result<Option<Entry>> {
        self.find(key.max(1)).map(|(_, entry)| entry)
    }

    pub fn set(&mut self, key: u128, entry: Entry) -> io::Result<()> {
        if self.used * 2 >= self.cells {
            self.grow()?;
        }
        // Zero marks a free cell.
        let key = key.max(1);
        let (place, old) = self.find(key)?;
        let cell = [&key.to_le_bytes()[..], &entry.offset.0.to_le_bytes(), &entry.digest.to_le_bytes()].concat();
        self.file.write_all_at(&cell, place * CELL_BYTES as u64)?;
        self.used += u64::from(old.is_none());
        Ok(())
    }

    /// The cell that has the key, or the free one that it would take.
    fn find(&self, key: u128) -> io::Result<(u64, Option<Entry>)> {
        let mut first = (((key >> 64) * u128::from(self.cells)) >> 64) as u64;
        let mut bytes = [0; PROBE_CELLS * CELL_BYTES];
        loop {
            self.file.read_exact_at(&mut bytes, first * CELL_BYTES as u64)?;
            for (place, cell) in (first..self.cells).zip(bytes.as_chunks().0) {
                match decode(cell) {
                    (0, _) => return Ok((place, None)),
                    (found, entry) if found == key => return Ok((place, Some(entry))),
                    _ => {}
                }
            }
            first = Some(first + PROBE_CELLS as u64).filter(|next| *next < self.cells).unwrap_or(0);
        }
    }

    fn grow(&mut self) -> io::Result<()> {
        let mut larger = Self::with_cells(&self.folder, self.cells * 4)?;
        self.file.rewind()?;
        let mut reader = BufReader::new(&self.file);
        let mut cell = [0; CELL_BYTES];
        for _ in 0..self.cells {
            reader.read_exact(&mut cell)?;
            if let (key @ 1.., entry) = decode(&cell) {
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
        let spread = (0..3 * FIRST_CELLS).map(|number| xxh3_128(&number.to_le_bytes()));
        let keys: Vec<_> = (0..20).map(|back| u128::MAX - back).chain([0]).chain(spread).collect();
        for digest in 0..2 {
            (0..)
                .zip(&keys)
                .for_each(|(offset, key)| index.set(*key, Entry { offset: Offset(offset), digest }).unwrap());
        }
        assert!(
            (0..)
                .zip(&keys)
                .all(|(offset, key)| index.get(*key).unwrap() == Some(Entry { offset: Offset(offset), digest: 1 }))
        );
        assert_eq!((index.get(u128::MAX - 20).unwrap(), index.used), (None, keys.len() as u64));
    }
}
