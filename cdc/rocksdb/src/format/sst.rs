//! A block-based table: its entries in order, and the ranges that it deletes.

use std::collections::HashMap;
use std::fs::File;

use bytes::Bytes;
use xxhash_rust::{xxh3, xxh32, xxh64};

use super::block::Block;
use super::{Entry, Error, Input, compression, masked_crc, read_exactly, split_key};

const MAGIC: u64 = 0x88e2_41b7_85f4_cff7;
const FOOTER_BYTES: u64 = 53;
/// After each block: its compression and its checksum.
const TRAILER_BYTES: u64 = 5;
const FORMATS: std::ops::RangeInclusive<u32> = 2..=7;
/// From this format on, a checksum depends on its file and its place, and the footer does not lead to the index.
const FORMAT_WITH_CONTEXT: u32 = 6;
// Kinds of index.
const TWO_LEVELS: u8 = 2;
const WITH_FIRST_KEYS: u8 = 3;

#[derive(Clone, Copy, Default)]
struct Handle {
    offset: u64,
    size: u64,
}

impl Handle {
    fn read(input: &mut Input<'_>) -> Result<Self, Error> {
        Ok(Self { offset: input.varint()?, size: input.varint()? })
    }

    /// That of the next block, from how much its size differs.
    fn following(self, input: &mut Input<'_>) -> Result<Self, Error> {
        let zigzag = input.varint()?;
        let change = (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed();
        Ok(Self {
            offset: self.offset.saturating_add(self.size).saturating_add(TRAILER_BYTES),
            size: self.size.saturating_add_signed(change),
        })
    }
}

pub struct Table {
    file: File,
    file_bytes: u64,
    checksum: u8,
    context: u32,
    index: Handle,
    /// Its other blocks, by their names.
    named: HashMap<Vec<u8>, Bytes>,
    properties: HashMap<Vec<u8>, Bytes>,
}

impl Table {
    pub fn open(file: File) -> Result<Self, Error> {
        let file_bytes = file.metadata()?.len();
        let footer_start = file_bytes.saturating_sub(FOOTER_BYTES);
        let footer = read_exactly(&file, file_bytes, footer_start, FOOTER_BYTES)?;
        let mut input = Input(&footer);
        let checksum = input.byte()?;
        let mut places = Input(input.take(40)?);
        let format = u32::from_le_bytes(input.fixed()?);
        if u64::from_le_bytes(input.fixed()?) != MAGIC || !FORMATS.contains(&format) {
            return Err(Error::Unsupported("another format than block-based tables of version 2 to 7".to_owned()));
        }
        let mut table = Self {
            file,
            file_bytes,
            checksum,
            context: 0,
            index: Handle::default(),
            named: HashMap::new(),
            properties: HashMap::new(),
        };
        let names = if format >= FORMAT_WITH_CONTEXT {
            let _magic_and_checksum = places.take(8)?;
            table.context = u32::from_le_bytes(places.fixed()?);
            let size = u32::from_le_bytes(places.fixed()?).into();
            Handle { offset: footer_start.saturating_sub(TRAILER_BYTES + size), size }
        } else {
            let names = Handle::read(&mut places)?;
            table.index = Handle::read(&mut places)?;
            names
        };
        table.named = table.pairs(names)?;
        table.index = table.handle_of("rocksdb.index")?.unwrap_or(table.index);
        table.properties = table.pairs(table.handle_of("rocksdb.properties")?.ok_or(Error::Malformed)?)?;
        Ok(table)
    }

    /// Whether it was made outside the database.
    pub fn is_external(&self) -> bool {
        self.property("rocksdb.external_sst_file.version").is_some()
    }

    /// Each has the range's end as its value.
    pub fn deleted_ranges(&self) -> Result<Vec<Entry>, Error> {
        let Some(handle) = self.handle_of("rocksdb.range_del")? else { return Ok(Vec::new()) };
        let mut block = Block::new(self.block(handle, &[])?)?;
        std::iter::from_fn(|| next_entry(&mut block).transpose()).collect()
    }

    /// It may leave out those below `from`, which is empty unless keys are ordered by their bytes.
    pub fn entries(self, from: &[u8]) -> Result<Entries, Error> {
        let dictionary =
            self.handle_of("rocksdb.compression_dict")?.map(|handle| self.block(handle, &[])).transpose()?;
        let mut blocks = self.indexed(self.index, from)?;
        if self.index_kind() == TWO_LEVELS {
            let parts = blocks.into_iter().map(|part| self.indexed(part, from)).collect::<Result<Vec<_>, _>>()?;
            blocks = parts.concat();
        }
        Ok(Entries { table: self, dictionary: dictionary.unwrap_or_default(), blocks: blocks.into_iter(), block: None })
    }

    fn property(&self, name: &str) -> Option<u8> {
        self.properties.get(name.as_bytes())?.first().copied()
    }

    fn index_kind(&self) -> u8 {
        self.property("rocksdb.block.based.table.index.type").unwrap_or(0)
    }

    fn handle_of(&self, name: &str) -> Result<Option<Handle>, Error> {
        self.named.get(name.as_bytes()).map(|value| Handle::read(&mut Input(value))).transpose()
    }

    fn pairs(&self, handle: Handle) -> Result<HashMap<Vec<u8>, Bytes>, Error> {
        let mut block = Block::new(self.block(handle, &[])?)?;
        std::iter::from_fn(|| block.next().transpose().map(|value| Ok((block.key.clone(), value?)))).collect()
    }

    /// The blocks that a part of the index lists, each under a key that none of its own is above.
    fn indexed(&self, part: Handle, from: &[u8]) -> Result<Vec<Handle>, Error> {
        let has_deltas = self.property("rocksdb.index.value.is.delta.encoded") == Some(1);
        let has_user_keys = self.property("rocksdb.index.key.is.user.key") == Some(1);
        let mut index = Block::new(self.block(part, &[])?)?;
        let mut handles = Vec::new();
        let mut last = Handle::default();
        while let Some(handle) = index.next_with(!has_deltas, |value, is_shared| {
            let handle = if has_deltas && is_shared { last.following(value)? } else { Handle::read(value)? };
            (self.index_kind() == WITH_FIRST_KEYS).then(|| value.slice()).transpose().map(|_| handle)
        })? {
            last = handle;
            if (if has_user_keys { &index.key[..] } else { split_key(&index.key)?.0 }) >= from {
                handles.push(handle);
            }
        }
        Ok(handles)
    }

    fn block(&self, Handle { offset, size }: Handle, dictionary: &[u8]) -> Result<Bytes, Error> {
        let bytes = read_exactly(&self.file, self.file_bytes, offset, size.saturating_add(TRAILER_BYTES))?;
        let (checked, stored) = bytes.split_last_chunk().ok_or(Error::Malformed)?;
        let (compression, content) = checked.split_last().ok_or(Error::Malformed)?;
        let place = (offset as u32).wrapping_add((offset >> 32) as u32);
        let stored = u32::from_le_bytes(*stored).wrapping_sub(if self.context == 0 { 0 } else { self.context ^ place });
        let computed = match self.checksum {
            0 => stored,
            1 => masked_crc(checked),
            2 => xxh32::xxh32(checked, 0),
            3 => xxh64::xxh64(checked, 0) as u32,
            4 => xxh3::xxh3_64(content) as u32 ^ u32::from(*compression).wrapping_mul(0x6b90_83d9),
            other => return Err(Error::Unsupported(format!("checksums of the type {other}"))),
        };
        if computed != stored {
            return Err(Error::Malformed);
        }
        compression::decompress(*compression, bytes.slice_ref(content), dictionary)
    }
}

fn next_entry(block: &mut Block) -> Result<Option<Entry>, Error> {
    let Some(value) = block.next()? else { return Ok(None) };
    let (key, sequence, code) = split_key(&block.key)?;
    Entry::new(Bytes::copy_from_slice(key), sequence, code, value).map(Some)
}

pub struct Entries {
    table: Table,
    dictionary: Bytes,
    blocks: std::vec::IntoIter<Handle>,
    block: Option<Block>,
}

impl Entries {
    pub fn next(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            if let Some(entry) = self.block.as_mut().map_or(Ok(None), next_entry)? {
                return Ok(Some(entry));
            }
            let Some(handle) = self.blocks.next() else { return Ok(None) };
            self.block = Some(Block::new(self.table.block(handle, &self.dictionary)?)?);
        }
    }
}
