//! Reads a record's key or value as JSON, whichever converter wrote it.

mod avro;
mod fields;
mod protobuf;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::anyhow;
use events::format::SchemaKind;
use wire::ProducedRecord;
use wire::client::Fetched;

pub(super) use self::fields::{Field, Fields, Part};
use crate::registry::framing::{Framed, SchemaName, Side, unwrapped};
use crate::registry::{Parsed, Schema, Source};

#[derive(Clone, Default)]
pub(super) struct Decoder {
    /// A Protobuf schema's `text` is its outline.
    registered: HashMap<SchemaName, Arc<Schema>>,
    /// The last schema that came with a payload. Most records repeat it.
    last_schema: Vec<u8>,
    /// The last Avro datum or Protobuf message, as JSON.
    transcoded: Vec<u8>,
}

pub(super) struct Payload<'a> {
    /// As JSON.
    pub schema: Option<&'a [u8]>,
    /// For bytes that no known converter wrote, those.
    pub json: &'a [u8],
}

/// Its key and its value, where they are not null.
pub(super) fn sides<'a>(record: &ProducedRecord<'a>) -> [Option<Side<'a>>; 2] {
    Side::both(record.key, record.value, record.headers())
}

impl Decoder {
    /// The registered schemas that these records seem to need, and that it has not been given.
    pub fn unknown_schemas(&self, fetched: &Fetched) -> BTreeSet<SchemaName> {
        let names =
            fetched.records().flat_map(|(_, record)| sides(&record)).filter_map(|side| Some(side?.framed()?.name));
        names.filter(|name| !self.registered.contains_key(name)).collect()
    }

    pub fn learn(&mut self, name: SchemaName, kind: SchemaKind, text: &str) -> anyhow::Result<()> {
        let schema = Source { kind, text, ..Source::default() }.parse();
        let mut schema = schema.map_err(|cause| anyhow!("cannot use the schema {name}: {cause}"))?;
        if let Parsed::Protobuf(parsed) = &schema.parsed {
            schema.text = protobuf::outline(parsed).to_string();
        }
        self.registered.insert(name, Arc::new(schema));
        Ok(())
    }

    pub fn read<'a>(&'a mut self, side: Side<'a>) -> Payload<'a> {
        if let Some(framed) = side.framed()
            && let Some(schema) = self.registered.get(&framed.name)
            && let Some(json) = to_json(schema, &framed, &mut self.transcoded)
        {
            return Payload { schema: Some(schema.text.as_bytes()), json };
        }
        match unwrapped(side.bytes, &mut self.last_schema) {
            Some((schema, json)) => Payload { schema: Some(schema), json },
            None => Payload { schema: None, json: side.bytes },
        }
    }
}

/// `None` if the data does not fit the schema.
fn to_json<'a>(schema: &Schema, framed: &Framed<'a>, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    match &schema.parsed {
        Parsed::Json(_) => return Some(framed.data),
        Parsed::Avro(schema) => avro::to_json(schema, framed.data, buffer)?,
        Parsed::Protobuf(schema) => protobuf::to_json(schema, framed, buffer)?,
    }
    Some(buffer)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use serde::de::IgnoredAny;

    use super::*;

    const SCHEMA: &str = r#"{"type":"record","name":"Row","fields":[{"name":"id","type":"long"},{"name":"note","type":["null","string"]},{"name":"tags","type":{"type":"array","items":"null"}},{"name":"next","type":["null","Row"]}]}"#;

    const MESSAGE: &str =
        "syntax = 'proto3'; message Row { sint64 id = 1; string note = 2; repeated int32 tags = 3; Row next = 4; }";

    fn decoder() -> Decoder {
        let mut decoder = Decoder::default();
        decoder.learn(SchemaName::Id(7), SchemaKind::Avro, SCHEMA).unwrap();
        decoder.learn(SchemaName::Id(8), SchemaKind::Protobuf, MESSAGE).unwrap();
        decoder.learn(SchemaName::Id(9), SchemaKind::Json, "{}").unwrap();
        decoder
    }

    #[test]
    fn each_converters_bytes_give_the_same_json() {
        let json = r#"{"id":-2,"note":"a\"","tags":[],"next":null}"#;
        let wrapped = format!(r#"{{"schema":{{"type":"struct"}},"payload":{json}}}"#);
        let mut decoder = decoder();
        for bytes in [json.as_bytes(), wrapped.as_bytes(), wrapped.as_bytes(), b"\0\0\0\0\x07\x03\x02\x04a\"\0\0"] {
            assert_eq!(str::from_utf8(decoder.read(Side::bare(bytes)).json).unwrap(), json);
        }
        for (name, data) in [(&b"\0\0\0\0\x08\0"[..], &b"\x08\x03\x12\x02a\""[..]), (b"\0\0\0\0\x09", json.as_bytes())]
        {
            for side in [Side::bare(&[name, data].concat()), Side { bytes: data, header: Some(name) }] {
                assert_eq!(str::from_utf8(decoder.read(side).json).unwrap(), json);
            }
        }
    }

    #[test]
    fn any_bytes_give_json_or_themselves() {
        let mut random = StdRng::seed_from_u64(1);
        let mut decoder = decoder();
        let endless = [b"\0\0\0\0\x07\0\0".to_vec(), vec![0xfe; 8], vec![1, 0, 0]].concat();
        let deep = [b"\0\0\0\0\x07".to_vec(), b"\0\0\0\x02".repeat(100_000)].concat();
        let noise = |n| {
            [0, 0, 0, 0, 7 + (n % 2) as u8]
                .into_iter()
                .chain((0..6).map(|_| random.random_range(0..5_u8) << (n % 4)))
                .collect()
        };
        for bytes in (0..5000).map(noise).chain([endless, deep]) {
            let json = decoder.read(Side::bare(&bytes)).json;
            assert!(json == bytes || serde_json::from_slice::<IgnoredAny>(json).is_ok());
        }
    }
}
