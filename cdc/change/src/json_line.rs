//! The fields of a JSON object, as a reader stores them in columns and as a filter finds those that have none.
//!
//! A field's value is text, as SQL's `->>` gives it: a string's characters, and of anything else its JSON. So a field
//! may change its type from one object to the next. Of two fields with one name, the last counts.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    /// `None` for `null`.
    pub value: Option<Cow<'a, str>>,
}

/// Replaces `members` with those of the object, in order.
pub fn parse<'a>(object: &'a str, members: &mut Vec<Member<'a>>) -> serde_json::Result<()> {
    members.clear();
    for_each(object, |name, json| members.push(Member { name, value: as_text(json) }))
}

/// The value of the field of this name, or else of the nested field that its dots lead to.
pub fn find<'a>(mut object: &'a str, mut path: &str) -> Option<Cow<'a, str>> {
    loop {
        let (outer, inner) = path.split_once('.').unwrap_or((path, path));
        // Most lines lack a rare field, which shows without parsing them.
        if !object.contains(outer) && !object.contains('\\') {
            return None;
        }
        let mut exact = None;
        let mut nested = None;
        let note = |name: Cow<'a, str>, json| {
            if name == path {
                exact = Some(json);
            } else if name == outer {
                nested = Some(json);
            }
        };
        for_each(object, note).ok()?;
        if let Some(json) = exact {
            return as_text(json);
        }
        object = nested?;
        path = inner;
    }
}

fn as_text(json: &str) -> Option<Cow<'_, str>> {
    let Some(quoted) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return (json != "null").then_some(Cow::Borrowed(json));
    };
    // Half of a surrogate pair is no character, so such a string stays as it is written.
    let unescaped = quoted.contains('\\').then(|| serde_json::from_str(json).ok()).flatten();
    Some(unescaped.map_or(Cow::Borrowed(quoted), Cow::Owned))
}

/// Gives each field's name and its JSON.
fn for_each<'a>(object: &'a str, each: impl FnMut(Cow<'a, str>, &'a str)) -> serde_json::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_str(object);
    deserializer.deserialize_map(Members(each))?;
    deserializer.end()
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((Name(name), json)) = map.next_entry::<Name<'a>, &'a RawValue>()? {
            (self.0)(name, json.get());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_as_its_column_would_hold_it_or_by_its_path() {
        let object =
            r#" {"a": 1, "a": "x\ny", "\u0062": [1, 2], "n": null, "o": {"p": {"q": 1e3}, "r": 1}, "o.r": "\ud800"} "#;
        let found = ["a", "b", "n", "o.p.q", "o.r", "a.b", "p"].map(|path| find(object, path));
        let expected = [Some("x\ny"), Some("[1, 2]"), None, Some("1e3"), Some(r"\ud800"), None, None];
        assert_eq!(found.each_ref().map(Option::as_deref), expected);

        let mut members = Vec::new();
        parse(object, &mut members).unwrap();
        assert!(members[1..].iter().all(|member| member.value == find(object, &member.name)));
        assert!(parse(&format!("{{\"deep\": {}", "[".repeat(100_000)), &mut Vec::new()).is_err());
    }
}
