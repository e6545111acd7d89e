//! A document's values as plain text, and in the spelling that an outbox gives its payload.

use std::borrow::Cow;
use std::io::Write;

use super::calendar::{self, Fraction};
use super::number;
use crate::document::{DEPTH_MAX, Value, items, members, write_string};

/// The dates that ISO 8601 has four digits of a year for, from 1970 on.
pub const ISO_MILLIS: std::ops::Range<i64> = 0..253_402_300_800_000;

/// As the driver writes a double that is finite: Java's digits, with a sign in every exponent.
pub fn write_double(value: f64, out: &mut Vec<u8>) {
    let start = out.len();
    number::float(value, out);
    // Java has at least two digits, and only this close to zero can the second be another than 0.
    if value.is_subnormal() && out[start..].windows(3).any(|digits| digits == b".0E") {
        out.truncate(start);
        out.extend_from_slice(format!("{value:.1E}").as_bytes());
    }
    if let Some(after) = out[start..].iter().position(|byte| *byte == b'E').map(|place| start + place + 1)
        && out.get(after) != Some(&b'-')
    {
        out.insert(after, b'+');
    }
}

pub fn write_date(millis: i64, fraction: Fraction, out: &mut Vec<u8>) {
    calendar::timestamp(millis.saturating_mul(1000), fraction, out);
}

/// What a filter compares and a route names a topic by: a string's characters, an id's or a number's digits, a date in
/// ISO 8601, and of anything else its JSON. `None` for a null.
pub fn plain_text(json: &str) -> Option<Cow<'_, str>> {
    Some(match Value::of(json) {
        Value::Null => return None,
        Value::Text(text) | Value::ObjectId(text) | Value::Decimal(text) | Value::Binary { base64: text, .. } => text,
        Value::Int64(number) => number.to_string().into(),
        Value::Date(millis) => {
            let mut text = Vec::new();
            write_date(millis, Fraction::Digits(3), &mut text);
            String::from_utf8_lossy(&text).into_owned().into()
        }
        _ => json.into(),
    })
}

/// In canonical Extended JSON, with a line for each field.
pub fn write_indented(json: &str, out: &mut Vec<u8>) {
    indented(json, 0, out);
}

fn indented(json: &str, depth: usize, out: &mut Vec<u8>) {
    let quoted = |text: &str| {
        let mut json = Vec::new();
        write_string(text, &mut json);
        String::from_utf8_lossy(&json).into_owned()
    };
    let mut wrapped = |name: &str, inner: &str| {
        let wrapper = format!("{{\"{name}\": {inner}}}");
        lines(*b"{}", members(&wrapper).map(|(name, value)| (Some(name), value)), depth, as_spelt, out);
    };
    match Value::of(json) {
        _ if depth >= DEPTH_MAX => out.extend_from_slice(json.as_bytes()),
        Value::Int32(number) => wrapped("$numberInt", &format!("\"{number}\"")),
        Value::Double(_) if !json.starts_with('{') => wrapped("$numberDouble", &quoted(json)),
        Value::Date(millis) => wrapped("$date", &format!("{{\"$numberLong\": \"{millis}\"}}")),
        Value::Binary { base64, subtype } => {
            wrapped("$binary", &format!("{{\"base64\": \"{base64}\",\"subType\": \"{subtype}\"}}"));
        }
        Value::Regex { pattern, options } => {
            let inner = format!("{{\"pattern\": {},\"options\": {}}}", quoted(&pattern), quoted(&options));
            wrapped("$regularExpression", &inner);
        }
        Value::Object(_) => lines(*b"{}", members(json).map(|(name, value)| (Some(name), value)), depth, indented, out),
        Value::Array(_) => lines(*b"[]", items(json).map(|item| (None, item)), depth, indented, out),
        _ => as_spelt(json, depth, out),
    }
}

fn as_spelt(json: &str, depth: usize, out: &mut Vec<u8>) {
    match json.starts_with('{') && depth < DEPTH_MAX {
        true => lines(*b"{}", members(json).map(|(name, value)| (Some(name), value)), depth, as_spelt, out),
        false => out.extend_from_slice(json.as_bytes()),
    }
}

fn lines<'a>(
    [opening, closing]: [u8; 2],
    parts: impl Iterator<Item = (Option<&'a str>, &'a str)>,
    depth: usize,
    write: fn(&str, usize, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    // Writing to memory cannot fail.
    let new_line = |depth: usize, out: &mut Vec<u8>| drop(write!(out, "\n{:1$}", "", depth * 2));
    out.push(opening);
    let start = out.len();
    for (name, value) in parts {
        out.extend((out.len() > start).then_some(b','));
        new_line(depth + 1, out);
        name.inspect(|name| drop(write!(out, "{name}: ")));
        write(value, depth + 1, out);
    }
    if out.len() > start {
        new_line(depth, out);
    }
    out.push(closing);
}
