//! RocksDB's files. Every length in them is checked before it is used.

pub mod batch;
pub mod blob;
mod block;
mod compression;
pub mod log;
pub mod manifest;
pub mod sst;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use capture::SourceError;

/// The most that a write batch, a block or a blob may have.
pub const PIECE_MAX_BYTES: usize = 1 << 30;

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Malformed,
    /// Completes "it has ...".
    Unsupported(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Error {
    fn too_large() -> Self {
        Self::Unsupported(format!("a batch or a block of more than {PIECE_MAX_BYTES} bytes"))
    }

    pub fn in_file(self, path: &Path) -> SourceError {
        let path = path.display();
        match self {
            Self::Io(error) => SourceError::environment(
                format!("{path} cannot be read: {error}"),
                "check the URL's path, and that the gateway's user may read the database's folder and its files",
            ),
            Self::Malformed => SourceError::data(
                format!("{path} is damaged, encrypted, or not RocksDB's"),
                "test the database with `ldb checkconsistency`, and then run `logweir source resnapshot`",
            ),
            Self::Unsupported(what) => SourceError::data(
                format!("{path} has {what}, which this release cannot read"),
                "see the limits in docs/guides/rocksdb.md",
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Put,
    /// A put of wide columns.
    Entity,
    Merge,
    Delete,
    /// Of the keys from the entry's key on, and below its value.
    DeleteRange,
    /// A put whose value says where in a blob file the real one is.
    Blob,
}

impl Kind {
    /// By the number that a table has in each key.
    fn of(code: u8) -> Result<Self, Error> {
        Ok(match code {
            0x01 | TIMED_PUT => Self::Put,
            0x16 => Self::Entity,
            0x02 => Self::Merge,
            0x00 | 0x07 => Self::Delete,
            0x0f => Self::DeleteRange,
            0x11 => Self::Blob,
            other => return Err(Error::Unsupported(format!("an entry of the type {other}"))),
        })
    }
}

/// A put with eight bytes of a time after its value.
const TIMED_PUT: u8 = 0x18;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Bytes,
    pub sequence: u64,
    pub kind: Kind,
    pub value: Bytes,
}

impl Entry {
    fn new(key: Bytes, sequence: u64, code: u8, mut value: Bytes) -> Result<Self, Error> {
        if code == TIMED_PUT {
            value.truncate(value.len().checked_sub(size_of::<u64>()).ok_or(Error::Malformed)?);
        }
        Ok(Self { key, sequence, kind: Kind::of(code)?, value })
    }
}

/// What is left of some bytes.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..length).ok_or(Error::Malformed)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.take(N)?.try_into().map_err(|_| Error::Malformed)
    }

    fn byte(&mut self) -> Result<u8, Error> {
        self.0.split_off_first().copied().ok_or(Error::Malformed)
    }

    fn varint(&mut self) -> Result<u64, Error> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Malformed)
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        self.varint()?.try_into().map_err(|_| Error::Malformed)
    }

    /// Bytes that follow their length.
    fn slice(&mut self) -> Result<&'a [u8], Error> {
        let length = self.number()?;
        self.take(length)
    }
}

/// A table's key is the user's, and then its type and its sequence number.
fn split_key(internal: &[u8]) -> Result<(&[u8], u64, u8), Error> {
    let (key, trailer) = internal.split_last_chunk().ok_or(Error::Malformed)?;
    Ok((key, u64::from_le_bytes(*trailer) >> 8, trailer[0]))
}

/// As it is stored, so that a checksum of checksums is no weaker.
fn masked_crc(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// Of a file that no longer grows.
fn read_exactly(file: &File, file_bytes: u64, offset: u64, length: u64) -> Result<Bytes, Error> {
    if offset.checked_add(length).is_none_or(|end| end > file_bytes) {
        return Err(Error::Malformed);
    } else if length > PIECE_MAX_BYTES as u64 {
        return Err(Error::too_large());
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes.into())
}
