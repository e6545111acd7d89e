//! The schemas that a batch needs registered, and the ids that it then carries.

use arrow_schema::SchemaRef;
use change::layout;

use super::options::{Converter, FormatOptions, SchemaIdPlace};
use super::registered::SchemaText;
use super::renderer::Renderer;
use super::spec::{Registration, RenderSpec, SchemaIds};
use crate::error::{Result, malformed};

/// Each is as in [`SchemaIds`].
#[derive(Debug, Default, PartialEq)]
pub struct SchemaTexts {
    pub hashed_key: Option<SchemaText>,
    pub key: Option<SchemaText>,
    pub value: Option<SchemaText>,
}

impl SchemaTexts {
    /// `schema` is that of a routed batch, and `key_encoding` that of its topic, if it has several partitions.
    pub fn of(schema: &SchemaRef, key_encoding: Option<&str>) -> Result<Self> {
        let spec = RenderSpec::read(schema)?;
        let texts = |format: FormatOptions| match format.uses_registry() {
            true => Renderer::new(&layout::table_of(schema)?, &RenderSpec { format, ..spec.clone() })?.schema_texts(),
            false => Ok([None, None]),
        };
        let [key, value] = texts(spec.format.clone())?;
        let [hashed_key, _] = match key_encoding {
            Some(encoding) => {
                let format: FormatOptions = serde_json::from_str(encoding).map_err(malformed)?;
                texts(FormatOptions { key: Some(format.value), value: Converter::Json, ..format })?
            }
            None => [None, None],
        };
        Ok(Self { hashed_key: hashed_key.filter(|text| Some(text) != key.as_ref()), key, value })
    }

    /// Each with its subject, in the order that [`SchemaIds::attach`] takes.
    pub fn by_subject(self, topic: &str) -> [(String, Option<SchemaText>); 3] {
        let roles = [("key", self.hashed_key), ("key", self.key), ("value", self.value)];
        roles.map(|(role, text)| (format!("{topic}-{role}"), text))
    }
}

impl SchemaIds {
    /// The schema of a routed batch, with the ids in its spec.
    pub fn attach([hashed_key, key, value]: [Option<Registration>; 3], schema: &SchemaRef) -> Result<SchemaRef> {
        let spec = RenderSpec::read(schema)?;
        let id = |registered: Option<Registration>| Some(registered?.id);
        let guid =
            |registered: Option<Registration>, place| Some(registered.filter(|_| place == SchemaIdPlace::Header)?.guid);
        let schema_ids = Self {
            hashed_key: id(hashed_key),
            key: id(key),
            value: id(value),
            key_guid: guid(key, spec.format.key_id_place()),
            value_guid: guid(value, spec.format.schema_id),
        };
        RenderSpec { schema_ids, ..spec }.apply(schema)
    }
}
