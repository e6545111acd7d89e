//! Walks the elements of a BSON document, without copying or decoding them.
//!
//! The `bson` crate's own walk refuses a name or a string that is not UTF-8, which the server stores, and does not give
//! an element's bytes.

use crate::cluster_time::ClusterTime;

pub const DOUBLE: u8 = 0x01;
pub const STRING: u8 = 0x02;
pub const DOCUMENT: u8 = 0x03;
pub const ARRAY: u8 = 0x04;
pub const BINARY: u8 = 0x05;
pub const UNDEFINED: u8 = 0x06;
pub const OBJECT_ID: u8 = 0x07;
pub const BOOLEAN: u8 = 0x08;
pub const DATE: u8 = 0x09;
pub const NULL: u8 = 0x0a;
pub const REGEX: u8 = 0x0b;
pub const DB_POINTER: u8 = 0x0c;
pub const CODE: u8 = 0x0d;
pub const SYMBOL: u8 = 0x0e;
pub const CODE_WITH_SCOPE: u8 = 0x0f;
pub const INT32: u8 = 0x10;
pub const TIMESTAMP: u8 = 0x11;
pub const INT64: u8 = 0x12;
pub const DECIMAL: u8 = 0x13;
pub const MAX_KEY: u8 = 0x7f;
pub const MIN_KEY: u8 = 0xff;

#[derive(Debug, PartialEq)]
pub struct Malformed;

/// A value of any type. The methods give `None` for one of another type than they read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value<'a> {
    pub kind: u8,
    pub bytes: &'a [u8],
}

/// What is left of a document or an array.
#[derive(Clone, Copy, Default)]
pub struct Elements<'a>(&'a [u8]);

impl<'a> Elements<'a> {
    pub fn of(document: &'a [u8]) -> Self {
        Self(document.get(size_of::<i32>()..).unwrap_or_default())
    }

    /// How many bytes are left.
    pub fn left(self) -> usize {
        self.0.len()
    }

    /// The same elements, where only so many bytes are left.
    pub fn last_bytes(self, left: usize) -> Self {
        Self(&self.0[self.0.len().saturating_sub(left)..])
    }

    /// The next name and value.
    #[inline]
    pub fn read(&mut self) -> Result<Option<(&'a [u8], Value<'a>)>, Malformed> {
        let (kind, rest) = match self.0 {
            [0] => return Ok(None),
            [kind, rest @ ..] => (*kind, rest),
            [] => return Err(Malformed),
        };
        let (name, rest) = until_zero(rest).ok_or(Malformed)?;
        let (bytes, rest) = length_of(kind, rest).and_then(|length| rest.split_at_checked(length)).ok_or(Malformed)?;
        self.0 = rest;
        Ok(Some((name, Value { kind, bytes })))
    }
}

/// It ends early where the document is malformed.
impl<'a> Iterator for Elements<'a> {
    type Item = (&'a [u8], Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.read().ok()?
    }
}

/// The bytes before the first zero, and those after it.
#[inline]
pub fn until_zero(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

#[inline]
pub fn length_of(kind: u8, value: &[u8]) -> Option<usize> {
    let stated = || usize::try_from(i32::from_le_bytes(*value.first_chunk()?)).ok();
    Some(match kind {
        UNDEFINED | NULL | MAX_KEY | MIN_KEY => 0,
        BOOLEAN => 1,
        INT32 => 4,
        DOUBLE | DATE | TIMESTAMP | INT64 => 8,
        OBJECT_ID => 12,
        DECIMAL => 16,
        STRING | CODE | SYMBOL => stated()? + 4,
        DB_POINTER => stated()? + 16,
        BINARY => stated()? + 5,
        DOCUMENT | ARRAY | CODE_WITH_SCOPE => stated()?,
        REGEX => value.len() - until_zero(until_zero(value)?.1)?.1.len(),
        _ => return None,
    })
}

impl<'a> Value<'a> {
    pub fn document(bytes: &'a [u8]) -> Self {
        Self { kind: DOCUMENT, bytes }
    }

    /// None for what is neither a document nor an array.
    pub fn elements(self) -> Elements<'a> {
        if matches!(self.kind, DOCUMENT | ARRAY) { Elements::of(self.bytes) } else { Elements::default() }
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.elements().map(|(_, item)| item)
    }

    pub fn get(self, wanted: &str) -> Option<Self> {
        self.elements().find(|(name, _)| *name == wanted.as_bytes()).map(|(_, value)| value)
    }

    pub fn at(self, path: &[&str]) -> Option<Self> {
        path.iter().try_fold(self, |value, name| value.get(name))
    }

    pub fn text_bytes(self) -> Option<&'a [u8]> {
        self.bytes
            .get(size_of::<i32>()..self.bytes.len().checked_sub(1)?)
            .filter(|_| matches!(self.kind, STRING | CODE | SYMBOL))
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.text_bytes()?).ok()
    }

    /// A reply may have a number of any type.
    pub fn integer(self) -> Option<i64> {
        match self.kind {
            INT32 => self.bytes.try_into().ok().map(i32::from_le_bytes).map(i64::from),
            INT64 | DATE => self.bytes.try_into().ok().map(i64::from_le_bytes),
            DOUBLE => self.bytes.try_into().ok().map(|bytes| f64::from_le_bytes(bytes) as i64),
            _ => None,
        }
    }

    pub fn is_true(self) -> bool {
        self.kind == BOOLEAN && self.bytes == [1]
    }

    pub fn time(self) -> Option<ClusterTime> {
        self.bytes.try_into().ok().filter(|_| self.kind == TIMESTAMP).map(u64::from_le_bytes).map(ClusterTime)
    }

    pub fn binary(self) -> Option<&'a [u8]> {
        self.bytes.get(size_of::<i32>() + 1..).filter(|_| self.kind == BINARY)
    }
}

/// The document, or the array, of these elements.
pub fn document<'a>(elements: impl IntoIterator<Item = (impl AsRef<[u8]>, Value<'a>)>) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<i32>()];
    for (name, value) in elements {
        bytes.push(value.kind);
        bytes.extend_from_slice(name.as_ref());
        bytes.push(0);
        bytes.extend_from_slice(value.bytes);
    }
    bytes.push(0);
    let length = bytes.len() as u32;
    bytes[..size_of::<i32>()].copy_from_slice(&length.to_le_bytes());
    bytes
}
