//! Reads a record's key or value as JSON, whichever converter wrote it.

mod avro;
mod fields;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::anyhow;
use serde::de::IgnoredAny;
use wire::client::Fetched;

pub(super) use self::fields::{Field, Fields, Part};
use crate::registry::SCHEMA_MAX_BYTES;
use crate::registry::schema::{Parser, Schema};

const SCHEMA_FIRST: &[u8] = br#"{"schema":"#;
const PAYLOAD_NEXT: &[u8] = br#","payload":"#;

#[derive(Clone, Default)]
pub(super) struct Decoder {
    avro: Arc<HashMap<i32, Arc<Schema>>>,
    /// The last schema that came with a payload. Most records repeat it.
    last_schema: Vec<u8>,
    /// The last Avro datum, as JSON.
    transcoded: Vec<u8>,
}

pub(super) struct Payload<'a> {
    /// Connect's or Avro's, as JSON.
    pub schema: Option<&'a [u8]>,
    /// For bytes that no known converter wrote, those.
    pub json: &'a [u8],
}

/// The schema's id and the datum, in Confluent's framing.
fn framed(bytes: &[u8]) -> Option<(i32, &[u8])> {
    let (id, datum) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((i32::from_be_bytes(*id), datum))
}

impl Decoder {
    /// The ids of the Avro schemas that these records seem to need, and that it has not been given.
    pub fn unknown_ids(&self, fetched: &Fetched) -> BTreeSet<i32> {
        let payloads = fetched.records().flat_map(|(_, record)| [record.key, record.value]).flatten();
        payloads.filter_map(|bytes| Some(framed(bytes)?.0)).filter(|id| !self.avro.contains_key(id)).collect()
    }

    pub fn learn(&mut self, id: i32, text: &str) -> anyhow::Result<()> {
        let schema = Parser::new(SCHEMA_MAX_BYTES).finish(text, &serde_json::Value::Null);
        let schema = schema.map_err(|cause| anyhow!("cannot use the Avro schema {id}: {cause}"))?;
        Arc::make_mut(&mut self.avro).insert(id, Arc::new(schema));
        Ok(())
    }

    pub fn read<'a>(&'a mut self, bytes: &'a [u8]) -> Payload<'a> {
        if let Some((schema, json)) = unwrapped(bytes, &mut self.last_schema) {
            return Payload { schema: Some(schema), json };
        }
        if let Some((id, datum)) = framed(bytes)
            && let Some(schema) = self.avro.get(&id)
            && avro::to_json(schema, datum, &mut self.transcoded).is_some()
        {
            return Payload { schema: Some(schema.text.as_bytes()), json: &self.transcoded };
        }
        Payload { schema: None, json: bytes }
    }
}

/// Takes apart what Connect's converter writes with `schemas.enable`.
fn unwrapped<'a>(bytes: &'a [u8], last_schema: &mut Vec<u8>) -> Option<(&'a [u8], &'a [u8])> {
    let inside = bytes.strip_prefix(SCHEMA_FIRST)?.strip_suffix(b"}")?;
    if !inside.strip_prefix(&last_schema[..]).is_some_and(|rest| rest.starts_with(PAYLOAD_NEXT)) {
        let mut values = serde_json::Deserializer::from_slice(inside).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        inside.get(..values.byte_offset())?.clone_into(last_schema);
    }
    let (schema, rest) = inside.split_at_checked(last_schema.len())?;
    Some((schema, rest.strip_prefix(PAYLOAD_NEXT)?))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const SCHEMA: &str = r#"{"type":"record","name":"Row","fields":[{"name":"id","type":"long"},{"name":"note","type":["null","string"]},{"name":"tags","type":{"type":"array","items":"null"}},{"name":"next","type":["null","Row"]}]}"#;

    fn decoder() -> Decoder {
        let mut decoder = Decoder::default();
        decoder.learn(7, SCHEMA).unwrap();
        decoder
    }

    #[test]
    fn each_converters_bytes_give_the_same_json() {
        let json = r#"{"id":-2,"note":"a\"","tags":[],"next":null}"#;
        let wrapped = format!(r#"{{"schema":{{"type":"struct"}},"payload":{json}}}"#);
        let mut decoder = decoder();
        for bytes in [json.as_bytes(), wrapped.as_bytes(), wrapped.as_bytes(), b"\0\0\0\0\x07\x03\x02\x04a\"\0\0"] {
            assert_eq!(str::from_utf8(decoder.read(bytes).json).unwrap(), json);
        }
    }

    #[test]
    fn any_bytes_give_json_or_themselves() {
        let mut random = StdRng::seed_from_u64(1);
        let mut decoder = decoder();
        let endless = [b"\0\0\0\0\x07\0\0".to_vec(), vec![0xfe; 8], vec![1, 0, 0]].concat();
        let deep = [b"\0\0\0\0\x07".to_vec(), b"\0\0\0\x02".repeat(100_000)].concat();
        let noise = |_| [0, 0, 0, 0, 7].into_iter().chain((0..6).map(|_| random.random_range(0..5))).collect();
        for bytes in (0..5000).map(noise).chain([endless, deep]) {
            let json = decoder.read(&bytes).json;
            assert!(json == bytes || serde_json::from_slice::<IgnoredAny>(json).is_ok());
        }
    }
}
