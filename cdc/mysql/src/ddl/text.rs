//! Text in a named character set.

use std::collections::HashMap;

use crate::values::charset::Charset;

/// A set that is not known is read as UTF-8: no column in it can be decoded anyway.
fn named(charset: &str) -> Charset {
    Charset::named(charset).unwrap_or(Charset::UTF8)
}

pub fn decode(charset: &str, bytes: &[u8]) -> String {
    named(charset).text(bytes)
}

/// Reads bytes that were typed as digits, which servers pad on the left to whole characters.
pub fn decode_padded(charset: &str, bytes: &[u8]) -> String {
    let unit = match charset {
        "ucs2" | "utf16" | "utf16le" => 2,
        "utf32" => 4,
        _ => 1,
    };
    decode(charset, &[&[0; 4][..bytes.len().next_multiple_of(unit) - bytes.len()], bytes].concat())
}

/// Writes text as a server stores it, with `?` for each character that the set lacks.
pub struct Encoder<'a> {
    charset: &'a str,
    /// The inverse of decoding, for sequences of one and two bytes. It is built at the first need.
    inverse: Option<HashMap<char, Vec<u8>>>,
}

impl<'a> Encoder<'a> {
    pub fn new(charset: &'a str) -> Self {
        Self { charset, inverse: None }
    }

    pub fn encode(&mut self, text: &str) -> Vec<u8> {
        let basic = || text.replace(|character: char| character.len_utf16() > 1, "?");
        match self.charset {
            "utf8mb4" | "binary" => text.into(),
            "utf8mb3" => basic().into(),
            "ucs2" => basic().encode_utf16().flat_map(u16::to_be_bytes).collect(),
            "utf16" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            "utf16le" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "utf32" => text.chars().flat_map(|character| u32::from(character).to_be_bytes()).collect(),
            _ if text.is_ascii() => text.into(),
            charset => {
                let inverse = self.inverse.get_or_insert_with(|| invert(named(charset)));
                text.chars()
                    .flat_map(|character| inverse.get(&character).map_or(&b"?"[..], Vec::as_slice))
                    .copied()
                    .collect()
            }
        }
    }

    /// What is left of `text` once it is stored.
    pub fn stored(&mut self, text: String) -> String {
        // These have longer sequences than the inverse holds.
        if matches!(self.charset, "gb18030" | "ujis" | "eucjpms") {
            text
        } else {
            decode(self.charset, &self.encode(&text))
        }
    }
}

fn invert(charset: Charset) -> HashMap<char, Vec<u8>> {
    let pairs =
        (0x8000..=u16::MAX).take_while(|_| charset.max_char_bytes() > 1).map(|pair| pair.to_be_bytes().to_vec());
    let mut inverse = HashMap::new();
    for bytes in (0..=u8::MAX).map(|byte| vec![byte]).chain(pairs) {
        if let Ok(character) = charset.text(&bytes).parse() {
            inverse.entry(character).or_insert(bytes);
        }
    }
    inverse
}
