//! Debezium's rules for making names legal. Like Java, they count UTF-16 units, so an emoji is two characters.

use std::fmt::Write;

use super::options::NameMode;

pub const TOPIC_MAX_CHARS: usize = 249;

/// A name that Kafka accepts for a topic.
pub fn topic(name: &str, unicode: bool) -> String {
    let only_dots = matches!(name, "." | "..");
    let is_legal = |_, c: u8| c.is_ascii_alphanumeric() || matches!(c, b'.' | b'-') || (c == b'_' && !unicode);
    let mut legal = replace(name, unicode, |index, c| !only_dots && is_legal(index, c));
    legal.truncate(TOPIC_MAX_CHARS);
    if legal.is_empty() { "_".to_owned() } else { legal }
}

pub fn schema(name: &str, mode: NameMode) -> String {
    adjust(name, mode, true)
}

pub fn field(name: &str, mode: NameMode) -> String {
    adjust(name, mode, false)
}

/// What Protobuf calls a field in JSON, unless it is told otherwise.
pub fn protobuf_json_name(name: &str) -> String {
    let mut follows_underscore = false;
    let letter = |c: char| {
        let is_first = std::mem::replace(&mut follows_underscore, c == '_');
        (c != '_').then(|| if is_first { c.to_ascii_uppercase() } else { c })
    };
    name.chars().filter_map(letter).collect()
}

fn adjust(name: &str, mode: NameMode, dots: bool) -> String {
    let follows = |c: u8| c.is_ascii_digit() || (dots && c == b'.');
    match mode {
        NameMode::Unchanged => name.to_owned(),
        NameMode::Avro if name.starts_with(|c: char| c.is_ascii_digit()) => adjust(&format!("_{name}"), mode, dots),
        NameMode::Avro => replace(name, false, |index, c| c.is_ascii_alphabetic() || (index > 0 && follows(c))),
        NameMode::AvroUnicode => replace(name, true, |index, c| c.is_ascii_alphabetic() || (index > 0 && follows(c))),
    }
}

fn replace(name: &str, unicode: bool, is_legal: impl Fn(usize, u8) -> bool) -> String {
    let mut legal = String::with_capacity(name.len());
    for (index, unit) in name.encode_utf16().enumerate() {
        match u8::try_from(unit) {
            Ok(byte) if is_legal(index, byte) => legal.push(char::from(byte)),
            // Debezium pads only the codes of one byte, and always with two zeros.
            Ok(byte) if unicode => drop(write!(legal, "_u00{byte:x}")),
            Err(_) if unicode => drop(write!(legal, "_u{unit:x}")),
            _ => legal.push('_'),
        }
    }
    legal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_topic_name_that_kafka_accepts() {
        assert_eq!(topic("shop.a b.注文$😀-_", false), "shop.a_b._____-_");
        assert_eq!(topic("a_b.é注", true), "a_u005fb._u00e9_u6ce8");
        assert_eq!([".", "..", "...", ""].map(|name| topic(name, false)), ["_", "__", "...", "_"]);
        assert_eq!(topic(&"é".repeat(300), false), "_".repeat(249));
    }

    #[test]
    fn avro_modes_keep_dots_only_in_schema_names() {
        assert_eq!(schema("1shop.a-b.Key", NameMode::Avro), "_1shop.a_b.Key");
        assert_eq!(field("1a.b_c", NameMode::Avro), "_1a_b_c");
        assert_eq!(schema("a_b.c", NameMode::AvroUnicode), "a_u005fb.c");
        assert_eq!(field("1a.ж", NameMode::AvroUnicode), "_u0031a_u002e_u436");
    }
}
