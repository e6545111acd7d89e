//! The keys and values of a table's block. Each key shares its start with the one before.

use bytes::Bytes;

use super::{Error, Input};

const HAS_HASH_INDEX: u32 = 1 << 31;
const HAS_UNIFORM_KEYS: u32 = 1 << 29;
const HAS_VALUES_APART: u32 = 1 << 28;
/// A block of more has no hash index, whatever its last bits are.
const HASHED_MAX_BYTES: usize = 64 << 10;

pub struct Block {
    bytes: Bytes,
    /// What is left of its entries.
    unread: std::ops::Range<usize>,
    pub key: Vec<u8>,
}

impl Block {
    pub fn new(bytes: Bytes) -> Result<Self, Error> {
        let (mut rest, footer) = bytes.split_last_chunk().ok_or(Error::Malformed)?;
        let footer = u32::from_le_bytes(*footer);
        if footer & HAS_VALUES_APART != 0 {
            return Err(Error::Unsupported("blocks whose keys and values are apart".to_owned()));
        }
        if footer & HAS_HASH_INDEX != 0 && bytes.len() <= HASHED_MAX_BYTES {
            let (before, buckets) = rest.split_last_chunk().ok_or(Error::Malformed)?;
            rest = &before[..before.len().saturating_sub(u16::from_le_bytes(*buckets).into())];
        }
        let restarts = (footer & !(HAS_HASH_INDEX | HAS_UNIFORM_KEYS)) as usize;
        let end = rest.len().checked_sub(restarts * size_of::<u32>()).ok_or(Error::Malformed)?;
        Ok(Self { bytes, unread: 0..end, key: Vec::new() })
    }

    /// Moves `key` on, and gives its value.
    pub fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let bytes = self.bytes.clone();
        self.next_with(true, |value, _| Ok(bytes.slice_ref(value.take(value.0.len())?)))
    }

    /// `read` is told whether the key shares anything. Without `has_lengths` it must take exactly the value.
    pub fn next_with<T>(
        &mut self,
        has_lengths: bool,
        read: impl FnOnce(&mut Input<'_>, bool) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let mut input = Input(&self.bytes[self.unread.clone()]);
        let shared: usize = input.number()?;
        let own = input.number()?;
        let length = has_lengths.then(|| input.number()).transpose()?;
        if shared > self.key.len() {
            return Err(Error::Malformed);
        }
        self.key.truncate(shared);
        self.key.extend_from_slice(input.take(own)?);
        let value = match length {
            Some(length) => read(&mut Input(input.take(length)?), shared > 0)?,
            None => read(&mut input, shared > 0)?,
        };
        self.unread.start = self.unread.end - input.0.len();
        Ok(Some(value))
    }
}
