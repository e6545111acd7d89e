//! The Avro schemas that a batch needs registered, and the ids that it then carries.

use arrow_schema::SchemaRef;
use change::layout;

use super::options::{Converter, FormatOptions};
use super::renderer::Renderer;
use super::spec::{AvroSchemas, RenderSpec};
use crate::error::{Result, malformed};

impl AvroSchemas<String> {
    /// `schema` is that of a routed batch, and `key_encoding` that of its topic, if it has several partitions.
    pub fn of(schema: &SchemaRef, key_encoding: Option<&str>) -> Result<Self> {
        let spec = RenderSpec::read(schema)?;
        let renderer = |format: FormatOptions| {
            let has_avro = [Some(format.value), format.key, Some(format.delegate)].contains(&Some(Converter::Avro));
            has_avro
                .then(|| Renderer::new(&layout::table_of(schema)?, &RenderSpec { format, ..spec.clone() }))
                .transpose()
        };
        let own = renderer(spec.format.clone())?;
        let pinned = match key_encoding {
            Some(encoding) => {
                let format: FormatOptions = serde_json::from_str(encoding).map_err(malformed)?;
                renderer(FormatOptions { key: Some(format.value), value: Converter::Json, ..format })?
            }
            None => None,
        };
        let texts = |renderer: Option<Renderer>| renderer.map_or(Ok([None, None]), |it| it.avro_schemas());
        let ([key, value], [hashed_key, _]) = (texts(own)?, texts(pinned)?);
        Ok(Self { hashed_key: hashed_key.filter(|text| Some(text) != key.as_ref()), key, value })
    }
}

impl AvroSchemas<i32> {
    /// The schema of a routed batch, with these ids in its spec.
    pub fn attach(self, schema: &SchemaRef) -> Result<SchemaRef> {
        RenderSpec { schema_ids: self, ..RenderSpec::read(schema)? }.apply(schema)
    }
}
