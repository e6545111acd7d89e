//! Strings and lengths, for the messages that `kafka-protocol` lacks.

use bytes::{Buf, BufMut, Bytes};

use crate::records::batch::put_unsigned_varint;

/// Null is empty.
pub(crate) fn take_string(bytes: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).unwrap_or(0);
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

pub(crate) fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

/// In a flexible version.
pub(crate) fn put_compact_length(out: &mut Vec<u8>, length: usize) {
    put_unsigned_varint(out, length as u64 + 1);
}

pub(crate) fn put_compact_string(out: &mut Vec<u8>, text: &str) {
    put_compact_length(out, text.len());
    out.put_slice(text.as_bytes());
}

/// What follows a compact string.
pub(crate) fn after_compact_string(bytes: &[u8]) -> Option<&[u8]> {
    let width = bytes.iter().take(3).position(|byte| *byte < 0x80)? + 1;
    let length = bytes[..width].iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
    bytes.get(width + length.saturating_sub(1)..)
}
