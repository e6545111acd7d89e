//! The layout of binary JSON.
//!
//! An array or object has a count, a size, a table of keys (objects only) and a table of values. The tables hold
//! offsets from the start of the container, except that a value that fits in an offset's place is put there.

use crate::values::Malformed;
use crate::values::input::Input;

const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const SMALL_ARRAY: u8 = 2;
const LARGE_ARRAY: u8 = 3;
pub const LITERAL: u8 = 4;
pub const INT16: u8 = 5;
pub const UINT16: u8 = 6;
pub const INT32: u8 = 7;
pub const UINT32: u8 = 8;
pub const INT64: u8 = 9;
pub const UINT64: u8 = 10;
pub const DOUBLE: u8 = 11;
pub const STRING: u8 = 12;
pub const OPAQUE: u8 = 15;

const KEY_LENGTH_BYTES: usize = 2;

/// A type, and bytes that start with a value of that type.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub tag: u8,
    pub data: Input<'a>,
}

impl<'a> Value<'a> {
    /// An empty document, which a `NOT NULL` column holds by default, reads as `null`.
    pub fn of_document(document: &'a [u8]) -> Self {
        let (tag, data) = document.split_first().unwrap_or((&LITERAL, &[0]));
        Self { tag: *tag, data: Input(data) }
    }

    /// `None` for a scalar.
    pub fn container(self) -> Result<Option<Container<'a>>, Malformed> {
        let offset_bytes = match self.tag {
            SMALL_OBJECT | SMALL_ARRAY => 2,
            LARGE_OBJECT | LARGE_ARRAY => 4,
            _ => return Ok(None),
        };
        let mut header = self.data;
        let mut whole = self.data;
        let count = header.number(offset_bytes)?;
        let size = header.number(offset_bytes)?;
        let is_object = self.tag <= LARGE_OBJECT;
        let key_entry_bytes = if is_object { offset_bytes + KEY_LENGTH_BYTES } else { 0 };
        let keys = Input(header.take(count.saturating_mul(key_entry_bytes))?);
        let values = Input(header.take(count.saturating_mul(1 + offset_bytes))?);
        Ok(Some(Container { is_object, offset_bytes, keys, values, bytes: whole.take(size)? }))
    }
}

/// Iterates over keys and values. An array's keys are empty.
pub struct Container<'a> {
    pub is_object: bool,
    offset_bytes: usize,
    keys: Input<'a>,
    values: Input<'a>,
    bytes: &'a [u8],
}

impl<'a> Container<'a> {
    fn at(&self, offset: usize) -> Result<Input<'a>, Malformed> {
        self.bytes.get(offset..).map(Input).ok_or(Malformed("a JSON offset outside its container"))
    }

    fn member(&mut self, tag: u8) -> Result<(&'a [u8], Value<'a>), Malformed> {
        let mut slot = Input(self.values.take(self.offset_bytes)?);
        let is_inline = matches!((tag, self.offset_bytes), (LITERAL | INT16 | UINT16, _) | (INT32 | UINT32, 4));
        let value = Value { tag, data: if is_inline { slot } else { self.at(slot.number(self.offset_bytes)?)? } };
        if !self.is_object {
            return Ok((&[], value));
        }
        let offset = self.keys.number(self.offset_bytes)?;
        let length = self.keys.number(KEY_LENGTH_BYTES)?;
        Ok((self.at(offset)?.take(length)?, value))
    }
}

impl<'a> Iterator for Container<'a> {
    type Item = Result<(&'a [u8], Value<'a>), Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let tag = self.values.byte().ok()?;
        Some(self.member(tag))
    }
}

/// Bytes that follow their length, which takes seven bits from each of up to five bytes.
pub fn sized_bytes<'a>(data: &mut Input<'a>) -> Result<&'a [u8], Malformed> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = data.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return data.take(length);
        }
    }
    Err(Malformed("a JSON length of more than five bytes"))
}
