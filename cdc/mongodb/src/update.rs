//! An update as the change stream describes it: what events say of it, and the document that it makes of the old one.
//!
//! Invariant: that document has the bytes which a read of the collection would give, with the fields in their order.
//! Only where a pipeline both changes a field and moves it does the stream not tell, and the field keeps its place.

use std::borrow::Cow;

use events::document::{DEPTH_MAX, is_array, items, members, unquoted, write_string};
use events::format::json;
use events::route::{FieldPlace, FieldRules};
use indexmap::IndexMap;

use crate::elements::{Malformed, Value};
use crate::spelling::Spelling;

/// More than a document of 16 MB can hold.
const ITEMS_MAX: usize = 1 << 22;

/// The JSON of an event's `updateDescription`. A list without entries is empty.
#[derive(Default)]
pub struct Description {
    updated: Vec<u8>,
    removed: Vec<u8>,
    truncated: Vec<u8>,
}

impl Description {
    pub fn texts(&self) -> [&[u8]; 3] {
        [&self.updated, &self.removed, &self.truncated]
    }
}

/// What changes in one object or array, by the names of its fields or the numbers of its items.
#[derive(Default)]
struct Changes<'a> {
    parts: IndexMap<Cow<'a, str>, Change<'a>>,
    new_length: Option<usize>,
}

enum Change<'a> {
    Set(String),
    Remove,
    Within(Changes<'a>),
}

pub struct Update<'a> {
    pub description: Description,
    changes: Changes<'a>,
    /// Whether a field that stays in its place can be set to what it had: under a mask, or by `$rename`.
    may_seem_kept: bool,
}

/// A path as it is shown, and its place for the rules.
struct Path<'a> {
    parts: Vec<Cow<'a, str>>,
    place: FieldPlace,
}

impl<'a> Update<'a> {
    /// What the rules hide is in no part of it.
    pub fn read(described: Value<'a>, rules: Option<&FieldRules>) -> Result<Self, Malformed> {
        let listed = |name| described.get(name).into_iter().flat_map(Value::elements);
        let spelt_out: IndexMap<_, _> = listed("disambiguatedPaths").collect();
        let path = |dotted: &'a [u8]| Path::read(dotted, spelt_out.get(dotted).copied(), rules);
        let mut changes = Changes::default();
        let mut updated = vec![b'{'];
        for (dotted, value) in listed("updatedFields") {
            let Some(path) = path(dotted) else { continue };
            let shown = |spelling: Spelling| shown(value, spelling, rules.map(|rules| (rules, &path.place)));
            updated.extend_from_slice(if updated.len() > 1 { b", " } else { b"" });
            write_string(&path.parts.join("."), &mut updated);
            updated.extend_from_slice(b": ");
            updated.extend_from_slice(shown(Spelling::UpdatedFields)?.as_bytes());
            let change = Change::Set(shown(Spelling::Document)?);
            changes.put(path.parts, change)?;
        }
        updated.push(b'}');
        let mut removed = Vec::new();
        for (_, dotted) in listed("removedFields") {
            let Some(path) = path(dotted.text_bytes().ok_or(Malformed)?) else { continue };
            removed.push(path.parts.join("."));
            changes.put(path.parts, Change::Remove)?;
        }
        let mut truncated = Vec::new();
        for (_, array) in listed("truncatedArrays") {
            let Some(path) = path(array.get("field").and_then(Value::text_bytes).ok_or(Malformed)?) else { continue };
            let size = array.get("newSize").and_then(|size| usize::try_from(size.integer()?).ok()).ok_or(Malformed)?;
            truncated.push((path.parts.join("."), size));
            changes.within(path.parts)?.new_length = Some(size);
        }
        let description = Description {
            updated,
            removed: list(&removed, |path, out| json::string(path, out)),
            truncated: list(&truncated, |(path, size), out| {
                out.extend_from_slice(br#"{"field":"#);
                json::string(path, out);
                out.extend_from_slice(format!(r#","size":{size}}}"#).as_bytes());
            }),
        };
        Ok(Self { description, changes, may_seem_kept: rules.is_some() || !removed.is_empty() })
    }

    /// `None` if it does not fit the old document, which then was not the one that it updated.
    pub fn apply(&self, old: &str) -> Option<String> {
        let mut new = Vec::with_capacity(old.len() + self.description.updated.len());
        self.changes.apply(old, self.may_seem_kept, &mut new)?;
        String::from_utf8(new).ok()
    }
}

/// A value as it is stored.
pub fn shown(
    value: Value<'_>,
    spelling: Spelling,
    rules: Option<(&FieldRules, &FieldPlace)>,
) -> Result<String, Malformed> {
    let whole = spelling.text(value)?;
    let Some((rules, place)) = rules else { return Ok(whole) };
    let mut shown = Vec::with_capacity(whole.len());
    rules.write(&whole, place, spelling.comma(), &mut shown);
    String::from_utf8(shown).map_err(|_| Malformed)
}

fn list<T>(entries: &[T], write: impl FnMut(&T, &mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    if !entries.is_empty() {
        json::array(entries, &mut out, write);
    }
    out
}

impl<'a> Path<'a> {
    /// The server spells out a path that has a name with a dot, or one that is a number. `None` if the rules hide it.
    fn read(dotted: &'a [u8], spelt_out: Option<Value<'a>>, rules: Option<&FieldRules>) -> Option<Self> {
        let mut path = Self { parts: Vec::new(), place: FieldPlace::default() };
        let mut step = |part: Cow<'a, str>, is_index: bool| {
            let mut shown = part;
            if let Some(rules) = rules.filter(|_| !is_index) {
                path.place = rules.field(&path.place, &shown)?;
                shown = path.place.new_name().map_or(shown, |name| name.to_owned().into());
            }
            path.parts.push(shown);
            Some(())
        };
        match spelt_out {
            Some(parts) => parts.items().try_for_each(|part| match part.text_bytes() {
                Some(name) => step(String::from_utf8_lossy(name), false),
                None => step(part.integer().unwrap_or_default().to_string().into(), true),
            })?,
            None => dotted.split(|byte| *byte == b'.').enumerate().try_for_each(|(depth, part)| {
                let is_number = matches!(part, [b'0'] | [b'1'..=b'9', ..]) && part.iter().all(u8::is_ascii_digit);
                step(String::from_utf8_lossy(part), depth > 0 && is_number)
            })?,
        }
        Some(path)
    }
}

impl<'a> Changes<'a> {
    fn within(&mut self, path: Vec<Cow<'a, str>>) -> Result<&mut Self, Malformed> {
        if path.len() > DEPTH_MAX {
            return Err(Malformed);
        }
        path.into_iter().try_fold(self, |changes, part| {
            let change = changes.parts.entry(part).or_insert(Change::Remove);
            if !matches!(change, Change::Within(_)) {
                *change = Change::Within(Self::default());
            }
            if let Change::Within(inner) = change { Ok(inner) } else { Err(Malformed) }
        })
    }

    fn put(&mut self, mut path: Vec<Cow<'a, str>>, change: Change<'a>) -> Result<(), Malformed> {
        let last = path.pop().ok_or(Malformed)?;
        self.within(path)?.parts.entry(last).or_insert(change);
        Ok(())
    }

    fn apply(&self, old: &str, may_seem_kept: bool, out: &mut Vec<u8>) -> Option<()> {
        match old.as_bytes().first()? {
            b'{' if self.new_length.is_none() => self.apply_to_object(old, may_seem_kept, out),
            _ if is_array(old) => self.apply_to_array(old, may_seem_kept, out),
            _ => None,
        }
    }

    fn apply_to_array(&self, old: &str, may_seem_kept: bool, out: &mut Vec<u8>) -> Option<()> {
        let mut changed = Vec::new();
        for (index, change) in &self.parts {
            changed.push((index.parse::<usize>().ok().filter(|index| *index < ITEMS_MAX)?, change));
        }
        changed.sort_unstable_by_key(|(index, _)| *index);
        let mut changed = changed.into_iter().peekable();
        let mut items = items(old).take(self.new_length.unwrap_or(usize::MAX)).peekable();
        out.push(b'[');
        for index in 0_usize.. {
            if items.peek().is_none() && changed.peek().is_none() {
                break;
            }
            out.extend((index > 0).then_some(b','));
            match (changed.next_if(|(at, _)| *at == index).map(|(_, change)| change), items.next()) {
                (Some(Change::Set(new)), _) => out.extend_from_slice(new.as_bytes()),
                (Some(Change::Within(inner)), item) => inner.apply(item?, may_seem_kept, out)?,
                (None, Some(item)) => out.extend_from_slice(item.as_bytes()),
                (Some(Change::Remove), _) | (None, None) => out.extend_from_slice(b"null"),
            }
        }
        out.push(b']');
        Some(())
    }

    fn apply_to_object(&self, old: &str, may_seem_kept: bool, out: &mut Vec<u8>) -> Option<()> {
        let place_of_change = |name| self.parts.get_index_of(&*unquoted(name));
        let fields: Vec<_> = members(old).map(|(name, value)| (name, value, place_of_change(name))).collect();
        let mut olds = vec![None; self.parts.len()];
        for (_, value, change) in &fields {
            change.inspect(|change| olds[*change] = Some(*value));
        }
        let first_appended = self.first_appended(&olds, may_seem_kept)?;
        out.push(b'{');
        let start = out.len();
        let separate = |out: &mut Vec<u8>| out.extend((out.len() > start).then_some(b','));
        for (name, value, change) in fields {
            let change = change.and_then(|place| Some((place, self.parts.get_index(place)?.1)));
            if matches!(change, Some((_, Change::Remove)))
                || matches!(change, Some((place, Change::Set(_))) if place >= first_appended)
            {
                continue;
            }
            separate(out);
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(b": ");
            match change {
                Some((_, Change::Set(new))) => out.extend_from_slice(new.as_bytes()),
                Some((_, Change::Within(inner))) => inner.apply(value, may_seem_kept, out)?,
                Some((_, Change::Remove)) | None => out.extend_from_slice(value.as_bytes()),
            }
        }
        for (name, change) in self.parts.iter().skip(first_appended) {
            let Change::Set(new) = change else { continue };
            separate(out);
            write_string(name, out);
            out.extend_from_slice(b": ");
            out.extend_from_slice(new.as_bytes());
        }
        out.push(b'}');
        Some(())
    }

    /// The server lists the fields that change in place, and then those that go to the end. It does not say where these
    /// begin: at the latest with the first that is new, or has kept its value.
    fn first_appended(&self, olds: &[Option<&str>], may_seem_kept: bool) -> Option<usize> {
        let mut first = None;
        for (number, (change, old)) in self.parts.values().zip(olds).enumerate() {
            match (change, old) {
                (Change::Within(_), None) => return None,
                (Change::Set(new), Some(old)) if may_seem_kept || new != old => {}
                (Change::Set(_), _) => _ = first.get_or_insert(number),
                (Change::Within(_) | Change::Remove, _) => {}
            }
        }
        Some(first.unwrap_or(self.parts.len()))
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;

    fn updated(old: &str, described: &RawDocumentBuf) -> Option<String> {
        Update::read(Value::document(described.as_bytes()), None).unwrap().apply(old)
    }

    #[test]
    fn a_name_with_a_dot_is_told_from_a_path_and_an_array_is_cut_and_padded() {
        let described = rawdoc! {
            "updatedFields": {"s.a": 5, "t.3": 6_i64},
            "removedFields": ["gone"],
            "truncatedArrays": [{"field": "t", "newSize": 1}],
            "disambiguatedPaths": {"s.a": ["s.a"]},
        };
        let new = updated(r#"{"s": {"a": 1},"gone": 1,"t": [1,2,3]}"#, &described);
        assert_eq!(new.unwrap(), r#"{"s": {"a": 1},"t": [1,null,null,{"$numberLong": "6"}],"s.a": 5}"#);
    }

    #[test]
    fn an_update_that_does_not_fit_the_old_document_gives_none() {
        for old in [r#"{"a": 1}"#, "{}", r#"{"a": [1]}"#] {
            assert_eq!(updated(old, &rawdoc! {"updatedFields": {"a.b": 1}}), None);
        }
    }
}
