//! Entries in the order of their keys, in a temporary file that never changes.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

/// A key, and the length of its value.
pub(super) const HEAD_BYTES: usize = 20;
const BLOCK_MIN_BYTES: u64 = 1 << 10;
/// A larger run has larger blocks and a fuller filter, so that its memory stops growing: at 2 MiB and 8 MiB.
const BLOCKS_MAX: u64 = 1 << 16;
const FILTER_MAX_WORDS: u64 = 1 << 20;
const KEYS_PER_FILTER_WORD: u64 = 5;
/// The most that one read takes, unless a block is larger.
const READ_MAX_BYTES: u64 = 256 << 10;

struct Block {
    first_key: u128,
    start: u64,
    checksum: u64,
}

pub(super) struct Run {
    file: File,
    blocks: Vec<Block>,
    /// A Bloom filter of the upper halves of its keys.
    filter: Vec<u64>,
    pub size: Size,
    /// How many merges its entries have been through.
    pub level: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub entries: u64,
    pub bytes: u64,
}

/// The word of a filter that a key is in, and its bits there.
fn filter_place(key: u128, words: usize) -> (usize, u64) {
    let upper = key >> 64;
    let mixed = (upper as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = [58, 52, 46, 40, 34].into_iter().fold(0, |bits, shift| bits | 1 << (mixed >> shift & 63));
    (((upper * words as u128) >> 64) as usize, bits)
}

impl Run {
    /// Whether it may have a key with the upper half of this one.
    pub fn may_have(&self, key: u128) -> bool {
        let (word, bits) = filter_place(key, self.filter.len());
        self.filter[word] & bits == bits
    }

    fn start_of(&self, block: usize) -> u64 {
        self.blocks.get(block).map_or(self.size.bytes, |block| block.start)
    }

    /// How many blocks start with this key or a lower one. Keys are hashes, so the search starts where an even spread has it.
    fn blocks_up_to(&self, key: u128) -> usize {
        let is_up_to = |block: &Block| block.first_key <= key;
        let guess = (((key >> 64) * self.blocks.len() as u128) >> 64) as usize;
        let mut reach = 8;
        loop {
            let near = guess.saturating_sub(reach)..(guess + reach).min(self.blocks.len());
            let count = near.start + self.blocks[near.clone()].partition_point(is_up_to);
            if (count > near.start || count == 0) && (count < near.end || count == self.blocks.len()) {
                return count;
            }
            reach *= 8;
        }
    }

    /// At the first entry whose key is not below `key`.
    pub fn seek(&self, key: u128) -> io::Result<Cursor<'_>> {
        let next_block = self.blocks_up_to(key).saturating_sub(1);

        let mut cursor = Cursor { run: self, next_block, read_bytes: 0, bytes: Vec::new(), key: None, value: 0..0 };
        cursor.advance()?;
        while cursor.key.is_some_and(|found| found < key) {
            cursor.advance()?;
        }
        Ok(cursor)
    }
}

pub(super) struct Cursor<'a> {
    run: &'a Run,
    next_block: usize,
    /// How much the next read takes. It doubles, so a look-up reads one block and a merge many.
    read_bytes: u64,
    bytes: Vec<u8>,
    /// `None` at the end.
    pub key: Option<u128>,
    value: Range<usize>,
}

impl Cursor<'_> {
    pub fn value(&self) -> &[u8] {
        &self.bytes[self.value.clone()]
    }

    pub fn advance(&mut self) -> io::Result<()> {
        let mut at = self.value.end;
        if at == self.bytes.len() {
            if self.next_block == self.run.blocks.len() {
                self.key = None;
                return Ok(());
            }
            self.read_blocks()?;
            at = 0;
        }
        let (key, rest) = self.bytes[at..].split_first_chunk().ok_or_else(damaged)?;
        let length = u32::from_le_bytes(*rest.first_chunk().ok_or_else(damaged)?);
        self.key = Some(u128::from_le_bytes(*key));
        self.value = at + HEAD_BYTES..at + HEAD_BYTES + length as usize;
        Ok(())
    }

    fn read_blocks(&mut self) -> io::Result<()> {
        let run = self.run;
        let first = self.next_block;
        let start = run.start_of(first);
        let further = run.blocks[first + 1..].iter().take_while(|block| block.start - start < self.read_bytes);
        self.next_block = first + 1 + further.count();
        let length = run.start_of(self.next_block) - start;
        self.bytes.resize(length as usize, 0);
        run.file.read_exact_at(&mut self.bytes, start)?;
        self.read_bytes = (length * 2).min(READ_MAX_BYTES);
        let place = |block| (run.start_of(block) - start) as usize;
        let is_whole = |block| xxh3_64(&self.bytes[place(block)..place(block + 1)]) == run.blocks[block].checksum;
        if (first..self.next_block).all(is_whole) { Ok(()) } else { Err(damaged()) }
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a temporary file is damaged")
}

pub(super) struct RunWriter {
    file: BufWriter<File>,
    blocks: Vec<Block>,
    filter: Vec<u64>,
    size: Size,
    block_bytes: usize,
    open: Vec<u8>,
    open_from: u128,
}

impl RunWriter {
    /// `most` bounds what will be pushed.
    pub fn new(folder: &Path, most: Size) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        Ok(Self {
            file: BufWriter::with_capacity(READ_MAX_BYTES as usize, tempfile::tempfile_in(folder)?),
            blocks: Vec::new(),
            filter: vec![0; (most.entries / KEYS_PER_FILTER_WORD).clamp(1, FILTER_MAX_WORDS) as usize],
            size: Size::default(),
            block_bytes: (most.bytes / BLOCKS_MAX).max(BLOCK_MIN_BYTES) as usize,
            open: Vec::new(),
            open_from: 0,
        })
    }

    /// Keys must rise.
    pub fn push(&mut self, key: u128, value: &[u8]) -> io::Result<()> {
        if self.open.is_empty() {
            self.open_from = key;
        }
        let length = u32::try_from(value.len()).map_err(|_| io::Error::other("a row is larger than 4 GiB"))?;
        self.open.extend_from_slice(&key.to_le_bytes());
        self.open.extend_from_slice(&length.to_le_bytes());
        self.open.extend_from_slice(value);
        let (word, bits) = filter_place(key, self.filter.len());
        self.filter[word] |= bits;
        self.size.entries += 1;
        if self.open.len() >= self.block_bytes { self.close_block() } else { Ok(()) }
    }

    fn close_block(&mut self) -> io::Result<()> {
        self.file.write_all(&self.open)?;
        self.blocks.push(Block { first_key: self.open_from, start: self.size.bytes, checksum: xxh3_64(&self.open) });
        self.size.bytes += self.open.len() as u64;
        self.open.clear();
        Ok(())
    }

    pub fn finish(mut self, level: u32) -> io::Result<Run> {
        if !self.open.is_empty() {
            self.close_block()?;
        }
        self.blocks.shrink_to_fit();
        Ok(Run { file: self.file.into_inner()?, blocks: self.blocks, filter: self.filter, size: self.size, level })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_block_is_an_error_and_never_a_value() {
        let mut writer = RunWriter::new(&std::env::temp_dir(), Size::default()).unwrap();
        writer.push(7, b"seven").unwrap();
        let run = writer.finish(0).unwrap();
        assert_eq!(run.seek(7).unwrap().value(), b"seven");
        run.file.write_all_at(b"S", HEAD_BYTES as u64).unwrap();
        assert_eq!(run.seek(7).err().map(|error| error.kind()), Some(io::ErrorKind::InvalidData));
    }
}
