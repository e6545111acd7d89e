//! Values to and from JSON and text.

use bumpalo::Bump;

use crate::format::datum::Datum;
use crate::format::json;

pub(super) fn to_json(datum: Datum<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    json::write(datum, &mut out);
    out
}

pub(super) fn from_json<'a>(json: &'a str, scratch: &'a Bump) -> Datum<'a> {
    match json {
        "null" => Datum::Null,
        "true" | "false" => Datum::Boolean(json == "true"),
        _ => match serde_json::from_str::<String>(json) {
            Ok(text) => Datum::Text(scratch.alloc_str(&text)),
            Err(_) => json.parse().map_or(Datum::Json(json), Datum::Integer),
        },
    }
}

/// With text as text, however it was to be spelt.
pub(super) fn plain<'a>(datum: Datum<'a>, scratch: &'a Bump) -> Datum<'a> {
    match datum {
        Datum::Json(json) => from_json(json, scratch),
        Datum::Formatted(text) => Datum::Text(spelled(scratch, |out| text.write(out))),
        other => other,
    }
}

pub(super) fn spelled(scratch: &Bump, write: impl FnOnce(&mut Vec<u8>)) -> &str {
    let mut out = Vec::new();
    write(&mut out);
    scratch.alloc_str(&String::from_utf8_lossy(&out))
}
