//! Prints options, in the order of their numbers.

use std::collections::BTreeSet;

use prost_reflect::{DynamicMessage, Kind, Value};

/// Each as `name = value`.
pub fn list(options: &DynamicMessage) -> Vec<String> {
    // Confluent's clients know its own options by this spelling. Other names are safe from the package's only with a dot.
    let dot = |name: &str| if name.starts_with("confluent.") && name.ends_with("_meta") { "" } else { "." };
    assignments(options, " = ", &|name| format!("({}{name})", dot(name)))
}

fn assignments(message: &DynamicMessage, sign: &str, extension: &dyn Fn(&str) -> String) -> Vec<String> {
    let own = message.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let added = message.extensions().map(|(it, value)| (extension(it.full_name()), it.kind(), value));
    let mut all = Vec::new();
    for (name, kind, value) in own.chain(added) {
        all.extend(literals(&kind, value).into_iter().map(|literal| format!("{name}{sign}{literal}")));
    }
    all
}

/// One for each item of a list or a map.
fn literals(kind: &Kind, value: &Value) -> Vec<String> {
    vec![match value {
        Value::List(items) => return items.iter().flat_map(|item| literals(kind, item)).collect(),
        Value::Map(entries) => {
            let values = kind.as_message().map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
            let entry = |key: Value, value| {
                format!("{{ key: {}, value: {} }}", literals(kind, &key).concat(), literals(&values, value).concat())
            };
            let sorted: BTreeSet<_> = entries.iter().map(|(key, value)| entry(key.clone().into(), value)).collect();
            return sorted.into_iter().collect();
        }
        Value::Message(message) => {
            format!("{{ {} }}", assignments(message, ": ", &|name| format!("[{name}]")).join(", "))
        }
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(known) => known.name().to_owned(),
            // It is of a later release of the enum, and has no spelling.
            None => return Vec::new(),
        },
        Value::String(text) => quoted(text),
        Value::Bytes(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Value::Bool(value) => value.to_string(),
        Value::I32(value) => value.to_string(),
        Value::I64(value) => value.to_string(),
        Value::U32(value) => value.to_string(),
        Value::U64(value) => value.to_string(),
        Value::F32(value) => format!("{value:?}").to_lowercase(),
        Value::F64(value) => format!("{value:?}").to_lowercase(),
    }]
}

pub fn quoted(text: &str) -> String {
    let escaped = |c: char| match u8::try_from(c) {
        Ok(byte) if byte.is_ascii() => byte.escape_ascii().to_string(),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
