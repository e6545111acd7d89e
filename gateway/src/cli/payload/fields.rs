//! The fields of a JSON payload, with the rows and the `source` of an envelope laid flat. No value is parsed.

use std::borrow::Cow;
use std::fmt;

use capture::{EventPlace, EventSyntax};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

const ENVELOPE_FIELDS_USUAL: usize = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Top,
    Before,
    After,
    Source,
}

pub struct Field<'a> {
    pub part: Part,
    pub name: Cow<'a, str>,
    pub json: &'a str,
}

pub struct Fields<'a>(pub Vec<Field<'a>>);

impl Part {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Top => "",
            Self::Before => "before.",
            Self::After => "after.",
            Self::Source => "source.",
        }
    }
}

impl<'a> Fields<'a> {
    /// `None` unless it is an object.
    pub fn of(json: &'a [u8]) -> Option<Self> {
        // A flattened row may have a column that is named as a part.
        Self::read(json, true).or_else(|| Self::flat(json))
    }

    /// Takes it for no envelope.
    pub fn flat(json: &'a [u8]) -> Option<Self> {
        Self::read(json, false)
    }

    fn read(json: &'a [u8], descends: bool) -> Option<Self> {
        let mut fields = Vec::with_capacity(if descends { ENVELOPE_FIELDS_USUAL } else { 0 });
        let mut deserializer = serde_json::Deserializer::from_str(str::from_utf8(json).ok()?);
        deserializer.deserialize_map(Object { part: Part::Top, descends, fields: &mut fields }).ok()?;
        deserializer.end().ok().map(|()| Self(fields))
    }

    /// A number, or a string without its quotes and with its escapes. `None` for a null.
    pub fn text(&self, part: Part, name: &str) -> Option<&'a str> {
        let field = self.0.iter().rev().find(|field| field.part == part && field.name == name)?;
        (field.json != "null").then(|| field.json.trim_matches('"'))
    }

    /// `None` unless it is the envelope of a change.
    pub fn op(&self) -> Option<&'a str> {
        self.text(Part::Top, "op")
    }

    pub fn place(&self, syntax: &EventSyntax) -> Option<EventPlace> {
        self.op().and_then(|_| (syntax.place)(&|name| self.text(Part::Source, name)))
    }

    /// Whether it was read from its table, and not from the log.
    pub fn is_read(&self) -> bool {
        self.op() == Some("r") || self.text(Part::Source, "snapshot").is_some_and(|snapshot| snapshot != "false")
    }
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Object<'a, 'b> {
    part: Part,
    descends: bool,
    fields: &'b mut Vec<Field<'a>>,
}

impl<'a> DeserializeSeed<'a> for Object<'a, '_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Object<'a, '_> {
    /// False for a null.
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E: Error>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<bool, M::Error> {
        while let Some(Name(name)) = map.next_key()? {
            let part = match &*name {
                "before" if self.descends => Part::Before,
                "after" if self.descends => Part::After,
                "source" if self.descends => Part::Source,
                _ => {
                    self.fields.push(Field { part: self.part, name, json: map.next_value::<&RawValue>()?.get() });
                    continue;
                }
            };
            if !map.next_value_seed(Object { part, descends: false, fields: self.fields })? {
                self.fields.push(Field { part: self.part, name, json: "null" });
            }
        }
        Ok(true)
    }
}
