//! How a record's key or value names its schema, or carries it.

use std::fmt;

use events::format::ID_HEADERS;
use serde::de::IgnoredAny;
use uuid::Uuid;

const SCHEMA_FIRST: &[u8] = br#"{"schema":"#;
const PAYLOAD_NEXT: &[u8] = br#","payload":"#;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaName {
    Id(i32),
    Guid(Uuid),
}

/// A key or a value.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub bytes: &'a [u8],
    /// The header that names its schema.
    pub header: Option<&'a [u8]>,
}

/// A key or a value in Confluent's framing.
pub struct Framed<'a> {
    pub name: SchemaName,
    /// What follows the name in a header, which is Protobuf's message indexes. Without a header they begin `data`.
    pub rest_of_header: Option<&'a [u8]>,
    pub data: &'a [u8],
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

impl<'a> Side<'a> {
    /// Of a record. Of several headers with one name, the last counts.
    pub fn both(
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    ) -> [Option<Self>; 2] {
        let mut sides = [key, value].map(|bytes| bytes.map(Self::bare));
        for (name, content) in headers {
            let named = ID_HEADERS.iter().position(|known| *known == name);
            if let Some(side) = named.and_then(|index| sides[index].as_mut()) {
                side.header = content;
            }
        }
        sides
    }

    pub fn bare(bytes: &'a [u8]) -> Self {
        Self { bytes, header: None }
    }

    pub fn framed(self) -> Option<Framed<'a>> {
        let (name, rest) = match self.header.unwrap_or(self.bytes).split_first()? {
            (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaName::Id(i32::from_be_bytes(*id)), rest))?,
            (1, rest) if self.header.is_some() => {
                rest.split_first_chunk().map(|(guid, rest)| (SchemaName::Guid(Uuid::from_bytes(*guid)), rest))?
            }
            _ => return None,
        };
        Some(Framed { name, rest_of_header: self.header.map(|_| rest), data: self.header.map_or(rest, |_| self.bytes) })
    }

    /// Avro and Protobuf may happen to be valid UTF-8. With a prefix they have a zero, and with a header nothing tells.
    pub fn text(self) -> Option<&'a str> {
        let is_json_object =
            || self.bytes.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(self.bytes).is_ok();
        str::from_utf8(self.bytes)
            .ok()
            .filter(|text| !text.contains('\0') && (self.header.is_none() || is_json_object()))
    }
}

/// The schema and the payload of what Connect's JSON converter writes with `schemas.enable`. `last_schema` saves
/// parsing the schema that the last call found.
pub fn unwrapped<'a>(bytes: &'a [u8], last_schema: &mut Vec<u8>) -> Option<(&'a [u8], &'a [u8])> {
    let inside = bytes.strip_prefix(SCHEMA_FIRST)?.strip_suffix(b"}")?;
    if !inside.strip_prefix(&last_schema[..]).is_some_and(|rest| rest.starts_with(PAYLOAD_NEXT)) {
        let mut values = serde_json::Deserializer::from_slice(inside).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        inside.get(..values.byte_offset())?.clone_into(last_schema);
    }
    let (schema, rest) = inside.split_at_checked(last_schema.len())?;
    Some((schema, rest.strip_prefix(PAYLOAD_NEXT)?))
}
