//! Registers the schemas of routed batches, and puts their ids into the batches' stamps.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use capture::SourceError;
use events::format::{self, SchemaTexts};
use events::route::SchemaCache;
use tiered_storage::Writer;

use super::errors::route_error;
use crate::registry::{self, Registry};

pub struct SchemaIds {
    registry: Registry,
    /// What a routed schema becomes in each of its topics. `None` if its format uses no registry.
    stamped: SchemaCache<HashMap<Arc<str>, Option<SchemaRef>>>,
}

impl SchemaIds {
    pub fn new(registry: Registry) -> Self {
        Self { registry, stamped: SchemaCache::default() }
    }

    /// Returns once the ids are committed, so that no record is served whose id could be lost.
    pub async fn stamp(
        &mut self,
        topic: &Arc<str>,
        batch: RecordBatch,
        writer: &mut Writer,
    ) -> Result<RecordBatch, SourceError> {
        let by_topic = self.stamped.get(batch.schema_ref(), || Ok(HashMap::new())).map_err(route_error)?;
        if !by_topic.contains_key(topic) {
            let partitioned = writer.topic(topic).filter(|topic| topic.partition_count() > 1);
            let key_encoding = partitioned.map(|topic| topic.attributes().to_owned());
            let texts = SchemaTexts::of(batch.schema_ref(), key_encoding.as_deref()).map_err(route_error)?;
            by_topic.insert(topic.clone(), register(&self.registry, topic, texts, batch.schema_ref()).await?);
        }
        let Some(Some(schema)) = by_topic.get(topic) else { return Ok(batch) };
        RecordBatch::try_new(schema.clone(), batch.into_parts().1).map_err(|error| route_error(error.into()))
    }
}

async fn register(
    registry: &Registry,
    topic: &str,
    texts: SchemaTexts,
    schema: &SchemaRef,
) -> Result<Option<SchemaRef>, SourceError> {
    if texts == SchemaTexts::default() {
        return Ok(None);
    }
    let ids = registry.register_captured(texts.by_subject(topic)).await;
    let ids = ids.map_err(|error| match error {
        registry::Error::Unavailable => SourceError::environment(error.to_string(), "check the store"),
        _ => SourceError::data(format!("cannot register the schemas of {topic}: {error}"), "use another `format`"),
    })?;
    format::SchemaIds::attach(ids, schema).map(Some).map_err(route_error)
}
