//! What stands for a hidden text: Debezium's salted hash of it, or its start.

use sha2::Digest;

use super::column_options::{HashAlgorithm, HashRule, HashVersion};
use crate::format::datum::hex;

/// 128 bits, in hexadecimal.
const TOKEN_CHARS: usize = 32;

/// Appends the hash in hexadecimal.
pub fn write(rule: &HashRule, text: &str, out: &mut Vec<u8>) {
    let write = match rule.algorithm {
        HashAlgorithm::Md5 => write_with::<md5::Md5>,
        HashAlgorithm::Sha1 => write_with::<sha1::Sha1>,
        HashAlgorithm::Sha224 => write_with::<sha2::Sha224>,
        HashAlgorithm::Sha256 => write_with::<sha2::Sha256>,
        HashAlgorithm::Sha384 => write_with::<sha2::Sha384>,
        HashAlgorithm::Sha512 => write_with::<sha2::Sha512>,
        HashAlgorithm::Sha512To224 => write_with::<sha2::Sha512_224>,
        HashAlgorithm::Sha512To256 => write_with::<sha2::Sha512_256>,
    };
    write(rule, text, out);
}

fn write_with<D: Digest>(rule: &HashRule, text: &str, out: &mut Vec<u8>) {
    let mut digest = D::new_with_prefix(rule.salt.reveal());
    match rule.version {
        HashVersion::V2 => digest.update(text),
        HashVersion::V1 => {
            let start = out.len();
            serialize_as_java(text, out);
            digest.update(&out[start..]);
            out.truncate(start);
        }
    }
    hex(&digest.finalize(), out);
}

/// What `ObjectOutputStream` writes for a string: its magic and version, a tag, a length, and modified UTF-8.
fn serialize_as_java(text: &str, out: &mut Vec<u8>) {
    let width = |unit: u16| match unit {
        1..0x80 => 1,
        0 | 0x80..0x800 => 2,
        _ => 3,
    };
    let length: u64 = text.encode_utf16().map(width).sum();
    out.extend_from_slice(&[0xac, 0xed, 0, 5]);
    match u16::try_from(length) {
        Ok(short) => out.extend([0x74].into_iter().chain(short.to_be_bytes())),
        Err(_) => out.extend([0x7c].into_iter().chain(length.to_be_bytes())),
    }
    for unit in text.encode_utf16() {
        let continuation = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match width(unit) {
            1 => out.push(unit as u8),
            2 => out.extend([0xc0 | (unit >> 6) as u8, continuation(0)]),
            _ => out.extend([0xe0 | (unit >> 12) as u8, continuation(6), continuation(0)]),
        }
    }
}

/// The start of the hash, which stands for a key.
pub fn write_token(rule: &HashRule, text: &str, out: &mut Vec<u8>) {
    let end = out.len() + TOKEN_CHARS;
    write(rule, text, out);
    out.truncate(end);
}

/// At most `length` of Java's characters, of which an emoji is two. Half of one is never kept.
pub fn prefix(text: &str, length: usize) -> &str {
    let mut units = 0;
    let past = text.char_indices().find(|(_, character)| {
        units += character.len_utf16();
        units > length
    });
    past.map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_serialization_has_its_own_utf8_and_a_long_form() {
        let serialized = |text: &str| {
            let mut out = Vec::new();
            serialize_as_java(text, &mut out);
            out.split_off(4)
        };
        assert_eq!(serialized("a\0é😀"), b"\x74\x00\x0ba\xc0\x80\xc3\xa9\xed\xa0\xbd\xed\xb8\x80");
        assert_eq!(serialized(&"a".repeat(65_536))[..10], *b"\x7c\0\0\0\0\0\x01\0\0a");
    }
}
