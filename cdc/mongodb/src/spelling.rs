//! BSON as JSON, in the three spellings of Debezium's events.
//!
//! They are the Java driver's, but for one thing: a double that is not finite is an object in all of them, since its
//! bare name is no JSON. As there, bytes that are not UTF-8 become U+FFFD.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use events::document::{DEPTH_MAX, write_string};
use events::format::calendar::Fraction;
use events::format::documents::{ISO_MILLIS, write_date, write_double};
use events::format::number;

use crate::elements::{self as kind, Malformed, Value};

/// The subtype whose bytes start with their length once more.
const OLD_BINARY: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// The legacy strict mode, of `before` and `after`.
    Document,
    /// The relaxed mode.
    Key,
    /// The same with a space after each comma.
    UpdatedFields,
}

impl Spelling {
    pub fn comma(self) -> &'static str {
        if self == Self::UpdatedFields { ", " } else { "," }
    }

    pub fn write(self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.nested(value, 0, out).ok_or(Malformed)
    }

    pub fn text(self, value: Value<'_>) -> Result<String, Malformed> {
        let mut out = Vec::with_capacity(value.bytes.len() + value.bytes.len() / 2 + 16);
        self.write(value, &mut out)?;
        String::from_utf8(out).map_err(|_| Malformed)
    }

    fn nested(self, value: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        let is_strict = self == Self::Document;
        match value.kind {
            kind::STRING => write_text(value.text_bytes()?, out),
            kind::INT64 if is_strict => write_long(value.integer()?, out),
            kind::INT32 | kind::INT64 => number::integer(value.integer()?, out),
            kind::DOCUMENT | kind::ARRAY => self.container(value, depth, out)?,
            kind::BOOLEAN => out.extend_from_slice(if value.bytes == [0] { b"false" } else { b"true" }),
            kind::NULL => out.extend_from_slice(b"null"),
            kind::OBJECT_ID => write_object_id(value.bytes, out),
            kind::DOUBLE => match f64::from_le_bytes(value.bytes.try_into().ok()?) {
                finite if finite.is_finite() => write_double(finite, out),
                other => wrapped("$numberDouble", out, |out| in_quotes(out, |out| number::float(other, out))),
            },
            kind::DATE => {
                let millis = value.integer()?;
                wrapped("$date", out, |out| match ISO_MILLIS.contains(&millis) {
                    _ if is_strict => number::integer(millis, out),
                    true => in_quotes(out, |out| write_date(millis, Fraction::Shortest, out)),
                    false => write_long(millis, out),
                });
            }
            kind::DECIMAL => {
                let decimal = bson::Decimal128::from_bytes(value.bytes.try_into().ok()?);
                write!(out, r#"{{"$numberDecimal": "{decimal}"}}"#).ok()?;
            }
            _ => self.rare(value, depth, out)?,
        }
        Some(())
    }

    fn container(self, value: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        let is_array = value.kind == kind::ARRAY;
        out.push(if is_array { b'[' } else { b'{' });
        let start = out.len();
        let mut elements = Some(value.elements()).filter(|_| depth < DEPTH_MAX)?;
        while let Some((name, inner)) = elements.read().ok()? {
            if out.len() > start {
                out.extend_from_slice(self.comma().as_bytes());
            }
            if !is_array {
                write_text(name, out);
                out.extend_from_slice(b": ");
            }
            self.nested(inner, depth + 1, out)?;
        }
        out.push(if is_array { b']' } else { b'}' });
        Some(())
    }

    fn rare(self, value: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        let is_strict = self == Self::Document;
        let comma = self.comma();
        let quoted = |bytes| {
            let mut json = Vec::new();
            write_text(bytes, &mut json);
            String::from_utf8(json).ok()
        };
        // A string at the start of some bytes, and the bytes after it.
        let leading = |bytes: &[u8]| {
            let length = kind::length_of(kind::STRING, bytes)?;
            let mut json = Vec::new();
            write_text(Value { kind: kind::STRING, bytes: bytes.get(..length)? }.text_bytes()?, &mut json);
            Some((String::from_utf8(json).ok()?, length))
        };
        let written = match value.kind {
            kind::BINARY => {
                let subtype = *value.bytes.get(size_of::<i32>())?;
                let bytes = value.binary()?;
                let bytes = bytes.get(size_of::<i32>()..).filter(|_| subtype == OLD_BINARY).unwrap_or(bytes);
                let base64 = STANDARD.encode(bytes);
                match is_strict {
                    true => write!(out, r#"{{"$binary": "{base64}","$type": "{subtype:02X}"}}"#),
                    false => write!(out, r#"{{"$binary": {{"base64": "{base64}"{comma}"subType": "{subtype:02X}"}}}}"#),
                }
            }
            kind::TIMESTAMP => {
                let time = value.time()?;
                write!(out, r#"{{"$timestamp": {{"t": {}{comma}"i": {}}}}}"#, time.seconds(), time.order())
            }
            kind::REGEX => {
                let (pattern, rest) = kind::until_zero(value.bytes)?;
                let (pattern, options) = (quoted(pattern)?, quoted(kind::until_zero(rest)?.0)?);
                match is_strict {
                    true => write!(out, r#"{{"$regex": {pattern},"$options": {options}}}"#),
                    false => {
                        write!(out, r#"{{"$regularExpression": {{"pattern": {pattern}{comma}"options": {options}}}}}"#)
                    }
                }
            }
            kind::CODE => write!(out, r#"{{"$code": {}}}"#, quoted(value.text_bytes()?)?),
            kind::SYMBOL => write!(out, r#"{{"$symbol": {}}}"#, quoted(value.text_bytes()?)?),
            kind::CODE_WITH_SCOPE => {
                let bytes = value.bytes.get(size_of::<i32>()..)?;
                let (code, length) = leading(bytes)?;
                write!(out, r#"{{"$code": {code}{comma}"$scope": "#).ok()?;
                self.container(Value::document(bytes.get(length..)?), depth, out)?;
                write!(out, "}}")
            }
            kind::DB_POINTER => {
                let (collection, length) = leading(value.bytes)?;
                write!(out, r#"{{"$ref": {collection}{comma}"$id": "#).ok()?;
                write_object_id(value.bytes.get(length..)?, out);
                write!(out, "}}")
            }
            kind::UNDEFINED => write!(out, r#"{{"$undefined": true}}"#),
            kind::MIN_KEY => write!(out, r#"{{"$minKey": 1}}"#),
            kind::MAX_KEY => write!(out, r#"{{"$maxKey": 1}}"#),
            _ => return None,
        };
        written.ok()
    }
}

#[inline]
pub fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    match str::from_utf8(bytes) {
        Ok(text) => write_string(text, out),
        Err(_) => write_string(&String::from_utf8_lossy(bytes), out),
    }
}

fn write_object_id(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"$oid": ""#);
    events::format::datum::hex(bytes, out);
    out.extend_from_slice(br#""}"#);
}

fn in_quotes(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

fn write_long(value: i64, out: &mut Vec<u8>) {
    wrapped("$numberLong", out, |out| in_quotes(out, |out| number::integer(value, out)));
}

fn wrapped(name: &str, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    for part in ["{\"", name, "\": "] {
        out.extend_from_slice(part.as_bytes());
    }
    write(out);
    out.push(b'}');
}

#[cfg(test)]
mod tests {
    use bson::spec::BinarySubtype;
    use bson::{RawBson, rawdoc};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_damaged_document_is_refused_or_gives_json() {
        let document = rawdoc! {
            "text": "é\n", "n": 1, "long": 2_i64, "nan": f64::NAN, "at": bson::DateTime::from_millis(5), "none": null,
            "sub": {"a": [1.5, {"b": true}]},
            "bytes": bson::Binary { subtype: BinarySubtype::BinaryOld, bytes: vec![1, 2] },
            "id": bson::oid::ObjectId::from_bytes([7; 12]),
            "decimal": "1.5".parse::<bson::Decimal128>().unwrap(),
            "scoped": RawBson::JavaScriptCodeWithScope(bson::RawJavaScriptCodeWithScope { code: "f".into(), scope: rawdoc! {"x": 1} }),
        };
        let mut random = StdRng::seed_from_u64(1);
        let mut spelt = 0;
        for _ in 0..20_000 {
            let mut bytes = document.as_bytes().to_vec();
            for _ in 0..random.random_range(1..3) {
                let place = random.random_range(0..bytes.len());
                bytes[place] = if random.random() { random.random() } else { random.random_range(0..20) };
            }
            for spelling in [Spelling::Document, Spelling::UpdatedFields] {
                if let Ok(json) = spelling.text(Value::document(&bytes)) {
                    assert!(serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok(), "{json}");
                    spelt += 1;
                }
            }
        }
        assert!(spelt > 1000);
    }
}
