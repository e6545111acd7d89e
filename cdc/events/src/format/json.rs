//! JSON, byte for byte as Connect's `JsonConverter` writes it.

use std::io::Write;

use change::special;

use super::datum::{Composed, Datum, Formatted};
use super::{cells, number};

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
        Datum::Formatted(text) => spelled(text, out),
        Datum::Bytes(bytes) => spelled(Formatted::Base64(bytes), out),
        Datum::Bits { value, bytes } => {
            let all = value.to_le_bytes();
            spelled(Formatted::Base64(all.get(..usize::from(bytes)).unwrap_or(&all)), out);
        }
        Datum::Decimal { unscaled, scale, numeric: true } => number::decimal(unscaled, scale, out),
        Datum::Decimal { unscaled, .. } => spelled(Formatted::Base64(number::shortest(&unscaled.to_be_bytes())), out),
        Datum::Geometry(geometry) => object(geometry.fields(), out, write),
        Datum::Vector(bytes) => {
            array(bytes.as_chunks().0, out, |value, out| write(Datum::Float32(f32::from_le_bytes(*value)), out));
        }
        Datum::List(list) => match special::shape(list.specials).filter(|_| list.conversion.nests) {
            Some(shape) => nested(&mut cells::items(list), shape, out),
            None => array(cells::items(list), out, write),
        },
        Datum::Composed(value) => composed(value, out),
        Datum::NumberPair(first, second) => quoted_if(true, out, |out| number_pair(first, second, br#"\""#, out)),
        Datum::Json(text) => out.extend_from_slice(text.as_bytes()),
    }
}

/// The next items, as lists within lists. `shape` has their sizes, as `2x3`.
fn nested<'a>(items: &mut dyn Iterator<Item = Datum<'a>>, shape: &str, out: &mut Vec<u8>) {
    let (size, inner) = shape.split_once('x').map_or((shape, None), |(size, inner)| (size, Some(inner)));
    array(0..size.parse::<usize>().unwrap_or(0), out, |_, out| match inner {
        Some(inner) => nested(items, inner, out),
        None => write(items.next().unwrap_or(Datum::Null), out),
    });
}

/// `["7","9"]`, with `quote` around each number.
pub(super) fn number_pair(first: Option<u64>, second: u64, quote: &[u8], out: &mut Vec<u8>) {
    array([first, Some(second)], out, |item, out| match item {
        Some(value) => {
            out.extend_from_slice(quote);
            number::integer(value, out);
            out.extend_from_slice(quote);
        }
        None => write(Datum::Null, out),
    });
}

fn composed(value: Composed<'_>, out: &mut Vec<u8>) {
    match value {
        Composed::Decimal { digits, numeric: true, .. } => out.extend_from_slice(digits.as_bytes()),
        Composed::Decimal { digits, scale, .. } => {
            // The digits end in the zeros that a negative scale stands for.
            let kept = digits.len().saturating_sub(scale.min(0).unsigned_abs().into());
            write(Datum::Bytes(&number::unscaled_bytes(digits.get(..kept).unwrap_or_default())), out);
        }
        Composed::VariableScale(digits) => {
            let digits = if digits.contains('.') { digits.trim_end_matches('0') } else { digits };
            let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u64);
            let unscaled = number::unscaled_bytes(digits);
            object([("scale", Datum::Unsigned(scale)), ("value", Datum::Bytes(&unscaled))], out, write);
        }
        Composed::Bits(bits) => {
            let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
            let bytes: Vec<u8> = bits.trim_start_matches('0').as_bytes().rchunks(8).map(byte).collect();
            write(Datum::Bytes(&bytes), out);
        }
        Composed::Sparse(text) => sparse(text, out),
    }
}

/// In Connect's JSON, a map whose keys are not strings is a list of pairs.
fn sparse(text: &str, out: &mut Vec<u8>) {
    let (pairs, dimensions) = text.rsplit_once('/').unwrap_or_default();
    let integer = |text: &str| text.parse().map_or(Datum::Null, Datum::Integer);
    out.extend_from_slice(br#"{"dimensions":"#);
    write(integer(dimensions), out);
    out.extend_from_slice(br#","vector":"#);
    let pairs = pairs.trim_matches(['{', '}']).split(',').filter_map(|pair| pair.split_once(':'));
    array(pairs, out, |(index, value), out| {
        array([integer(index), value.parse().map_or(Datum::Null, Datum::Float64)], out, write);
    });
    out.push(b'}');
}

fn spelled(text: Formatted<'_>, out: &mut Vec<u8>) {
    quoted_if(true, out, |out| text.write(out));
}

pub(super) fn quoted_if(quoted: bool, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend(quoted.then_some(b'"'));
    write(out);
    out.extend(quoted.then_some(b'"'));
}

pub(super) fn separated<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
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
    fn a_sparse_vector_is_a_list_of_pairs() {
        let mut out = Vec::new();
        sparse("{1:0.5,3:2}/5", &mut out);
        assert_eq!(str::from_utf8(&out), Ok(r#"{"dimensions":5,"vector":[[1,0.5],[3,2.0]]}"#));
    }

    #[test]
    fn escapes_are_spelt_as_jackson_spells_them() {
        let mut out = Vec::new();
        string("\u{1f}\n/é😀", &mut out);
        assert_eq!(str::from_utf8(&out), Ok(r#""\u001F\n/é\uD83D\uDE00""#));
    }
}
