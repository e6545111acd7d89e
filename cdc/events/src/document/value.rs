//! What a span of Extended JSON stands for. Both the strict and the relaxed spelling are read.

use std::borrow::Cow;

use super::spans::{items, members};
use super::strings::unquoted;

/// An object whose first field has one of these names is a single value.
const WRAPPERS: [&str; 14] = [
    "$oid",
    "$numberLong",
    "$numberDouble",
    "$numberDecimal",
    "$date",
    "$timestamp",
    "$binary",
    "$regex",
    "$regularExpression",
    "$code",
    "$symbol",
    "$undefined",
    "$minKey",
    "$maxKey",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// Also what has no value of its own: undefined, and the least and the greatest key.
    Null,
    Boolean(bool),
    Int32(i32),
    Int64(i64),
    Double(f64),
    /// Also code and a symbol.
    Text(Cow<'a, str>),
    /// In hexadecimal.
    ObjectId(Cow<'a, str>),
    Decimal(Cow<'a, str>),
    /// In milliseconds.
    Date(i64),
    Timestamp {
        seconds: u32,
        increment: u32,
    },
    Binary {
        base64: Cow<'a, str>,
        subtype: Cow<'a, str>,
    },
    Regex {
        pattern: Cow<'a, str>,
        options: Cow<'a, str>,
    },
    Array(&'a str),
    Object(&'a str),
}

pub fn is_array(json: &str) -> bool {
    json.starts_with('[')
}

/// Whether it has fields of the user's.
pub fn is_object(json: &str) -> bool {
    json.starts_with('{') && wrapper(json).is_none()
}

fn wrapper(object: &str) -> Option<(&str, &str)> {
    let (name, value) = object.starts_with("{\"$").then(|| members(object).next())??;
    Some((name.trim_matches('"'), value)).filter(|(name, _)| WRAPPERS.contains(name))
}

/// The value of the field of this name, or else of the one that its dots lead to. A number names an item of an array.
pub fn find<'a>(mut json: &'a str, mut path: &str) -> Option<&'a str> {
    while !path.is_empty() {
        let (outer, inner) = path.split_once('.').unwrap_or((path, ""));
        if is_array(json) {
            json = items(json).nth(outer.parse().ok()?)?;
        } else if let Some(whole) = field(json, path).filter(|_| !inner.is_empty()) {
            return Some(whole);
        } else {
            json = field(json, outer)?;
        }
        path = inner;
    }
    Some(json)
}

fn field<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    members(object).find(|(name, _)| unquoted(name) == wanted).map(|(_, value)| value)
}

impl<'a> Value<'a> {
    pub fn of(json: &'a str) -> Self {
        match json {
            "null" => Self::Null,
            "true" | "false" => Self::Boolean(json == "true"),
            _ if is_array(json) => Self::Array(json),
            _ if json.starts_with('{') => Self::unwrapped(json).unwrap_or(Self::Object(json)),
            _ if json.starts_with('"') => Self::Text(unquoted(json)),
            _ => {
                let whole = json.parse().map(Self::Int32).or_else(|_| json.parse().map(Self::Int64));
                whole.or_else(|_| json.parse().map(Self::Double)).unwrap_or(Self::Text(json.into()))
            }
        }
    }

    fn unwrapped(object: &'a str) -> Option<Self> {
        let (name, inner) = wrapper(object)?;
        let beside = |name| field(object, name).map(unquoted);
        let inside = |name| field(inner, name).map(unquoted);
        Some(match name {
            "$oid" => Self::ObjectId(unquoted(inner)),
            "$numberLong" => Self::Int64(unquoted(inner).parse().ok()?),
            "$numberDouble" => Self::Double(unquoted(inner).parse().ok()?),
            "$numberDecimal" => Self::Decimal(unquoted(inner)),
            "$date" => Self::Date(match inside("$numberLong").unwrap_or(inner.into()).parse() {
                Ok(millis) => millis,
                Err(_) => iso_millis(&unquoted(inner))?,
            }),
            "$timestamp" => {
                Self::Timestamp { seconds: inside("t")?.parse().ok()?, increment: inside("i")?.parse().ok()? }
            }
            "$binary" if inner.starts_with('{') => {
                Self::Binary { base64: inside("base64")?, subtype: inside("subType")? }
            }
            "$binary" => Self::Binary { base64: unquoted(inner), subtype: beside("$type")? },
            "$regex" => Self::Regex { pattern: unquoted(inner), options: beside("$options")? },
            "$regularExpression" => Self::Regex { pattern: inside("pattern")?, options: inside("options")? },
            "$code" | "$symbol" => Self::Text(unquoted(inner)),
            _ => Self::Null,
        })
    }
}

/// Reads `2024-02-29T13:14:15.123Z`.
fn iso_millis(text: &str) -> Option<i64> {
    let (date, time) = text.split_once('T')?;
    let mut parts = date.splitn(3, '-').map(|part| part.parse::<u16>().ok().map(i64::from));
    let days = change::clock::days_since_epoch(parts.next()??, parts.next()??, parts.next()??);
    Some(days * (change::clock::DAY_US / 1000) + change::clock::clock(&mut time.as_bytes())? / 1000)
}

#[test]
fn both_spellings_of_a_value_are_the_same_value_and_paths_go_through_arrays() {
    for (strict, relaxed) in [
        (r#"{"$date": 1709212455120}"#, r#"{"$date": "2024-02-29T13:14:15.12Z"}"#),
        (r#"{"$date": -1}"#, r#"{"$date": {"$numberLong": "-1"}}"#),
        (r#"{"$numberLong": "4294967296"}"#, "4294967296"),
        (r#"{"$binary": "AQI=","$type": "00"}"#, r#"{"$binary": {"base64": "AQI=","subType": "00"}}"#),
    ] {
        assert_eq!(Value::of(strict), Value::of(relaxed));
        assert!(!matches!(Value::of(strict), Value::Object(_)) && !is_object(relaxed));
    }
    let document = r#"{"a": {"b": [1,{"c": 2}]},"a.d": 3,"ref": {"$ref": "t"}}"#;
    let found = ["a.b.1.c", "a.d", "a.b.2", "a.b.c", "ref.$ref"].map(|path| find(document, path));
    assert_eq!(found, [Some("2"), Some("3"), None, None, Some(r#""t""#)]);
}
