//! Strings as the Java driver writes them. A key's spelling decides its partition, so it has to be the same.

use std::borrow::Cow;
use std::io::Write;

use unicode_properties::GeneralCategory::{LineSeparator, ModifierLetter, ParagraphSeparator};
use unicode_properties::GeneralCategoryGroup::{Mark, Other};
use unicode_properties::UnicodeGeneralCategory;

#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    // With no branch, this compiles to vector instructions.
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        out.extend_from_slice(text.as_bytes());
    } else {
        text.chars().for_each(|character| write_character(character, out));
    }
    out.push(b'"');
}

#[inline]
fn is_plain(byte: u8) -> bool {
    (byte.wrapping_sub(b' ') < 0x5f) & (byte != b'"') & (byte != b'\\')
}

fn write_character(character: char, out: &mut Vec<u8>) {
    let letter = match character {
        '"' | '\\' => character as u8,
        ' '..='~' => return out.push(character as u8),
        '\x08' => b'b',
        '\x0c' => b'f',
        '\n' => b'n',
        '\r' => b'r',
        '\t' => b't',
        _ if is_written_out(character) => return out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        // Writing to memory cannot fail.
        _ => return character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| drop(write!(out, "\\u{unit:04x}"))),
    };
    out.extend_from_slice(&[b'\\', letter]);
}

fn is_written_out(character: char) -> bool {
    character.len_utf16() == 1
        && !matches!(character.general_category_group(), Mark | Other)
        && !matches!(character.general_category(), ModifierLetter | LineSeparator | ParagraphSeparator)
}

/// The characters of a JSON string. Any other text stays as it is.
pub fn unquoted(json: &str) -> Cow<'_, str> {
    let Some(inside) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return json.into() };
    let unescaped = inside.contains('\\').then(|| serde_json::from_str(json).ok()).flatten();
    unescaped.map_or(Cow::Borrowed(inside), Cow::Owned)
}

#[test]
fn marks_and_characters_beyond_16_bits_are_escaped_and_read_back() {
    let text = "é 日ー😀\u{2028}e\u{301}\u{a0}\x7f\"\n";
    let mut out = Vec::new();
    write_string(text, &mut out);
    let json = String::from_utf8(out).unwrap();
    assert_eq!(json, "\"é 日\\u30fc\\ud83d\\ude00\\u2028e\\u0301\u{a0}\\u007f\\\"\\n\"");
    assert_eq!(unquoted(&json), text);
}
