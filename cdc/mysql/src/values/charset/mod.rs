//! The server's character sets, decoded as its own `CONVERT(... USING utf8mb4)` decodes them.
//!
//! Unicode, `latin1` and `ascii` are built in. The server's other sets differ from the standards of the same names in
//! many small ways, so their tables come from the server itself: see [`learn`].

mod mapping;

use mapping::Mapping;
pub use mapping::learn;

/// What the server gives for bytes that stand for no character.
const UNMAPPED: char = '?';

#[derive(Clone, Copy, Debug)]
pub struct Charset {
    form: Form,
    max_char_bytes: u8,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Utf8,
    Ascii,
    Latin1,
    Ucs2,
    Utf16 { big_endian: bool },
    Utf32,
    Mapped(&'static Mapping),
}

impl Charset {
    pub const UTF8: Self = Self { form: Form::Utf8, max_char_bytes: 4 };

    /// `name` is the server's, in lower case. `None` for a set that is neither built in nor learnt.
    pub fn named(name: &str) -> Option<Self> {
        let (form, max_char_bytes) = match name {
            "utf8mb4" => (Form::Utf8, 4),
            "utf8mb3" | "utf8" => (Form::Utf8, 3),
            "binary" => (Form::Utf8, 1),
            "ascii" => (Form::Ascii, 1),
            "latin1" => (Form::Latin1, 1),
            "ucs2" => (Form::Ucs2, 2),
            "utf16" => (Form::Utf16 { big_endian: true }, 4),
            "utf16le" => (Form::Utf16 { big_endian: false }, 4),
            "utf32" => (Form::Utf32, 4),
            _ => Mapping::learnt(name).map(|mapping| (Form::Mapped(mapping), mapping.max_char_bytes()))?,
        };
        Some(Self { form, max_char_bytes })
    }

    pub fn max_char_bytes(self) -> u32 {
        self.max_char_bytes.into()
    }

    /// Appends valid UTF-8, whatever the input. A lone surrogate, which UTF-8 cannot hold, becomes U+FFFD.
    #[inline]
    pub fn decode(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self.form {
            Form::Utf8 if bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok() => out.extend_from_slice(bytes),
            Form::Ascii | Form::Latin1 if bytes.is_ascii() => out.extend_from_slice(bytes),
            _ => self.convert(bytes, out),
        }
    }

    pub fn text(self, bytes: &[u8]) -> String {
        let mut out = Vec::with_capacity(bytes.len());
        self.decode(bytes, &mut out);
        String::from_utf8(out).unwrap_or_default()
    }

    fn convert(self, bytes: &[u8], out: &mut Vec<u8>) {
        let scalar = |code: u32| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
        let pairs = bytes.as_chunks().0.iter();
        match self.form {
            Form::Utf8 => out.extend_from_slice(String::from_utf8_lossy(bytes).as_bytes()),
            Form::Ascii => out.extend(bytes.iter().map(|byte| if byte.is_ascii() { *byte } else { UNMAPPED as u8 })),
            Form::Latin1 => latin1(bytes, out),
            Form::Ucs2 => pairs.for_each(|unit| push_char(scalar(u16::from_be_bytes(*unit).into()), out)),
            Form::Utf16 { big_endian } => {
                let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                char::decode_utf16(pairs.map(|pair| unit(*pair)))
                    .for_each(|decoded| push_char(decoded.unwrap_or(char::REPLACEMENT_CHARACTER), out));
            }
            Form::Utf32 => {
                bytes.as_chunks().0.iter().for_each(|unit| push_char(scalar(u32::from_be_bytes(*unit)), out))
            }
            Form::Mapped(mapping) => mapping.decode(bytes, out),
        }
    }
}

/// The server's `latin1` is the web's windows-1252, on all 256 bytes.
fn latin1(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len() * 3, 0);
    let mut decoder = encoding_rs::WINDOWS_1252.new_decoder_without_bom_handling();
    let (_, _, written, _) = decoder.decode_to_utf8(bytes, &mut out[start..], true);
    out.truncate(start + written);
}

#[inline]
fn push_char(character: char, out: &mut Vec<u8>) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_sets_decode_without_a_server() {
        for (name, bytes, text) in [
            ("latin1", &b"caf\xe9 \x81"[..], "café \u{81}"),
            ("latin1", b"\x80\x80", "€€"),
            ("latin1", b"\xef\xbb\xbfa", "ï»¿a"),
            ("ascii", b"a\x80", "a?"),
            ("utf8mb4", "\u{feff}é😀".as_bytes(), "\u{feff}é😀"),
            ("utf8mb3", b"a\xff", "a\u{fffd}"),
            ("ucs2", b"\x00\xdf\xd8\x3d\xde\x00", "ß\u{fffd}\u{fffd}"),
            ("utf16", b"\xfe\xff\xd8\x3d\xde\x00", "\u{feff}😀"),
            ("utf16le", b"\x3d\xd8\x00\xde", "😀"),
            ("utf32", b"\x00\x01\xf6\x00", "😀"),
        ] {
            assert_eq!(Charset::named(name).unwrap().text(bytes), text, "{name}");
        }
        assert!(Charset::named("ebcdic").is_none());
    }
}
