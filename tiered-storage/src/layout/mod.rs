//! Names and encodings of the objects in a bucket. Whatever a release has written must open in every later one.

pub(crate) mod envelope;
pub(crate) mod filter;
pub(crate) mod parquet;
pub(crate) mod paths;
pub(crate) mod segment;
pub(crate) mod transaction_columns;

use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The version that this release writes, and the newest that it reads.
pub(crate) const FORMAT_VERSION: u16 = 2;

/// A checksummed range of an object: the unit in which history is read and cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Span {
    pub start: u64,
    pub length: u64,
    pub crc32c: u32,
}

impl Span {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        Self { start, length: bytes.len() as u64, crc32c: crc32c::crc32c(bytes) }
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.length)
    }

    /// This span's part of `bytes`, which begin at `start` in the object. Empty, and so failing its check, if outside.
    pub fn within(&self, start: u64, bytes: &Bytes) -> Bytes {
        let part = self.start.checked_sub(start).and_then(|at| bytes.get(at as usize..)?.get(..self.length as usize));
        bytes.slice_ref(part.unwrap_or_default())
    }

    pub fn check(&self, object: impl Display, bytes: &[u8]) -> Result<()> {
        if Self::of(self.start, bytes) == *self {
            return Ok(());
        }
        Err(Error::damaged(object, format!("bytes {:?} do not match their checksum", self.range())))
    }
}
