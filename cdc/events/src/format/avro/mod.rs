//! Avro in Confluent's wire format: a zero byte, the schema's id, and the data.
//!
//! The ids are part of a batch's stamp. So a record keeps its schema after DDL, and rendering asks no registry.

mod encoder;
mod schema;

use arrow_schema::SchemaRef;
use change::layout;
use serde::{Deserialize, Serialize};

pub(super) use self::encoder::Encoder;
use super::stamp::{Stamp, malformed};
use super::{Converter, FormatOptions, Renderer, Result};

/// The Avro schemas of a batch's records, as texts or as ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AvroSchemas<T> {
    /// Of the key that the topic's partitioner hashes, where a change of format has made it another than `key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hashed_key: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<T>,
}

impl AvroSchemas<String> {
    /// `schema` is that of a routed batch, and `key_encoding` that of its topic, if it has several partitions.
    pub fn of(schema: &SchemaRef, key_encoding: Option<&str>) -> Result<Self> {
        let stamp = Stamp::read(schema)?;
        let renderer = |format: FormatOptions| {
            let has_avro = [Some(format.value), format.key, Some(format.delegate)].contains(&Some(Converter::Avro));
            has_avro.then(|| Renderer::new(&layout::table_of(schema)?, &Stamp { format, ..stamp.clone() })).transpose()
        };
        let text = |encoder: Option<&Encoder>| encoder.map(|encoder| schema::text(&encoder.schema)).transpose();
        let own = renderer(stamp.format.clone())?;
        let pinned = match key_encoding {
            Some(encoding) => {
                let format: FormatOptions = serde_json::from_str(encoding).map_err(malformed)?;
                renderer(FormatOptions { key: Some(format.value), value: Converter::Json, ..format })?
            }
            None => None,
        };
        let key = text(own.as_ref().and_then(Renderer::avro_key))?;
        let hashed_key = text(pinned.as_ref().and_then(Renderer::avro_key))?.filter(|text| Some(text) != key.as_ref());
        Ok(Self { hashed_key, key, value: text(own.as_ref().and_then(Renderer::avro_value))? })
    }
}

impl AvroSchemas<i32> {
    /// The schema of a routed batch, with these ids in its stamp.
    pub fn stamp(self, schema: &SchemaRef) -> Result<SchemaRef> {
        Stamp { schema_ids: self, ..Stamp::read(schema)? }.apply(schema)
    }
}
