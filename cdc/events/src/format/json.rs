//! JSON, byte for byte as Connect's `JsonConverter` writes it.

use std::io::Write;

use super::datum::{Datum, Spelled};
use super::number;

/// How many bytes are tested for escapes at once. The test has no branch, so it compiles to vector instructions.
const BLOCK_BYTES: usize = 16;

#[inline]
pub fn write(datum: Datum<'_>, out: &mut Vec<u8>) {
    match datum {
        Datum::Null => out.extend_from_slice(b"null"),
        Datum::Text(text) => string(text, out),
        Datum::Integer(value) | Datum::Days(value) | Datum::TimeMs(value) | Datum::TimestampMs(value) => {
            number::integer(value, out);
        }
        Datum::Unsigned(value) => number::integer(value, out),
        Datum::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Datum::Float32(value) => quoted_if(!value.is_finite(), out, |out| number::float(value, out)),
        Datum::Float64(value) => quoted_if(!value.is_finite(), out, |out| number::float(value, out)),
        Datum::Spelled(text) => spelled(text, out),
        Datum::Bytes(bytes) => spelled(Spelled::Base64(bytes), out),
        Datum::Bits { value, bytes } => {
            let all = value.to_le_bytes();
            spelled(Spelled::Base64(all.get(..usize::from(bytes)).unwrap_or(&all)), out);
        }
        Datum::Decimal { unscaled, scale, numeric: true } => number::decimal(unscaled, scale, out),
        Datum::Decimal { unscaled, .. } => spelled(Spelled::Base64(number::shortest(&unscaled.to_be_bytes())), out),
        Datum::Geometry(geometry) => object(geometry.fields(), out, write),
        Datum::Vector(bytes) => {
            array(bytes.as_chunks().0, out, |value, out| write(Datum::Float32(f32::from_le_bytes(*value)), out));
        }
        Datum::List(list) => array(list.items(), out, write),
        Datum::Composed(value) => value.write_json(out),
        Datum::Sequence(previous, lsn) => quoted_if(true, out, |out| sequence(previous, lsn, br#"\""#, out)),
        Datum::Json(text) => out.extend_from_slice(text.as_bytes()),
    }
}

/// `["7","9"]`, with `quote` around each number.
pub fn sequence(previous: Option<u64>, lsn: u64, quote: &[u8], out: &mut Vec<u8>) {
    array([previous, Some(lsn)], out, |lsn, out| match lsn {
        Some(lsn) => {
            out.extend_from_slice(quote);
            number::integer(lsn, out);
            out.extend_from_slice(quote);
        }
        None => write(Datum::Null, out),
    });
}

fn spelled(text: Spelled<'_>, out: &mut Vec<u8>) {
    quoted_if(true, out, |out| text.write(out));
}

pub fn quoted_if(quoted: bool, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend(quoted.then_some(b'"'));
    write(out);
    out.extend(quoted.then_some(b'"'));
}

pub fn separated<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, mut write: impl FnMut(T, &mut Vec<u8>)) {
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
}

pub fn array<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, write: impl FnMut(T, &mut Vec<u8>)) {
    out.push(b'[');
    separated(items, out, write);
    out.push(b']');
}

pub fn object<'a, T>(
    fields: impl IntoIterator<Item = (&'a str, T)>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(b'{');
    separated(fields, out, |(name, value), out| {
        string(name, out);
        out.push(b':');
        write(value, out);
    });
    out.push(b'}');
}

#[inline]
pub fn string(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    out.reserve(bytes.len() + 2);
    out.push(b'"');
    let mut start = 0;
    loop {
        let end = start + plain_length(&bytes[start..]);
        out.extend_from_slice(&bytes[start..end]);
        let Some(special) = text[end..].chars().next() else { break };
        escape(special, out);
        start = end + special.len_utf8();
    }
    out.push(b'"');
}

/// Jackson also escapes the characters beyond U+FFFF, which are those that start with 0xF0 or more.
#[inline]
fn is_special(byte: u8) -> bool {
    (byte.wrapping_add(0x10) < 0x30) | (byte == b'"') | (byte == b'\\')
}

/// The number of bytes before the first that needs an escape.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    let is_plain = |block: &[u8; BLOCK_BYTES]| block.iter().fold(0, |any, byte| any | u8::from(is_special(*byte))) == 0;
    let plain = bytes.as_chunks().0.iter().take_while(|block| is_plain(block)).count() * BLOCK_BYTES;
    if bytes.len() - plain < BLOCK_BYTES && bytes.last_chunk().is_some_and(is_plain) {
        return bytes.len();
    }
    plain + bytes[plain..].iter().take_while(|byte| !is_special(**byte)).count()
}

fn escape(special: char, out: &mut Vec<u8>) {
    let letter = match special {
        '"' | '\\' => special as u8,
        '\n' => b'n',
        '\r' => b'r',
        '\t' => b't',
        '\x08' => b'b',
        '\x0c' => b'f',
        _ => {
            // Writing to memory cannot fail.
            return special.encode_utf16(&mut [0; 2]).iter().for_each(|unit| drop(write!(out, "\\u{unit:04X}")));
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_special_character_at_any_place_in_a_block_reads_back() {
        for special in ('\0'..='\u{80}').chain(['é', '\u{ffff}', '😀']) {
            for (before, after) in (0..34).flat_map(|before| [0, 1, 15, 16, 17].map(|after| (before, after))) {
                let text = format!("{}{special}{}", "a".repeat(before), "b".repeat(after));
                let mut out = Vec::new();
                string(&text, &mut out);
                assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
            }
        }
    }

    #[test]
    fn escapes_are_spelt_as_jackson_spells_them() {
        let mut out = Vec::new();
        string("\u{1f}\n/é😀", &mut out);
        assert_eq!(str::from_utf8(&out), Ok(r#""\u001F\n/é\uD83D\uDE00""#));
    }
}
