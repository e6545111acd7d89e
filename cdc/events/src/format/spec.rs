//! The render spec: what a router writes into a batch's schema, so that the batch can be rendered with nothing else.
//!
//! A spec is stored for good. Fields are only added, an absent field keeps its meaning, and a change to the bytes
//! that a spec renders takes a new [`VERSION`]. Columns are indexes into the table's definition.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{ArrowError, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::edit_options::EditStep;
use super::options::{Deletes, FormatOptions, JsonNulls, NameMode, is_default};
use crate::error::{Error, Result, malformed};

const METADATA_KEY: &str = "logweir.format";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RenderSpec {
    pub format: FormatOptions,
    /// The table's own topic, from which its schemas take their names.
    pub prefix: String,
    /// The topic that a merge named the key's schema after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_key: Option<MergedName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_value: Option<MergedName>,
    /// The constant fields that merges add to the key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub key_fields: Vec<(String, String)>,
    /// The name and the text of a constant header. Only a view has one, so it is never stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_header: Option<(String, String)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<usize, ColumnNote>,
    #[serde(skip_serializing_if = "is_default")]
    pub shape: Shape,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<EditStep>,
    /// Added once the registry has committed them.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_ids: SchemaIds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergedName {
    pub prefix: String,
    pub mode: NameMode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnNote {
    /// The column is not part of the value.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// Edits leave nothing of its values in the records, so only whether each is null is stored.
    #[serde(skip_serializing_if = "is_default")]
    pub is_blank: bool,
    /// A number that is served as whether it is above zero.
    #[serde(skip_serializing_if = "is_default")]
    pub is_boolean: bool,
    /// The name in the key, where the column is the key's copy of a masked one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_name: Option<String>,
    /// Added to the column's schema in the value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<(String, String)>,
}

impl ColumnNote {
    pub fn masked() -> Self {
        Self { parameters: vec![("masked".to_owned(), "true".to_owned())], ..Self::default() }
    }

    pub fn is_masked(&self) -> bool {
        self.parameters.iter().any(|(name, _)| name == "masked")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Envelope,
    Flat(Flat),
    Outbox(OutboxEvent),
    /// As the table's `plain` says.
    Plain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flat {
    pub deletes: Deletes,
    pub keep_tombstones: bool,
    pub fields: Vec<AddedField>,
    pub headers: Vec<AddedField>,
    /// In Debezium a tombstone shares its delete's headers, until a transform copies them.
    pub tombstones_share_headers: bool,
    /// These two are for documents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arrays_as_documents: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletes_with_id: bool,
}

/// A field of the envelope, under a new name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddedField {
    pub name: String,
    pub parent: Option<String>,
    pub field: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutboxEvent {
    pub key: usize,
    pub payload: usize,
    pub headers: Vec<(String, usize)>,
    /// With any of these, the value is a struct of them and the payload.
    pub fields: Vec<(String, usize)>,
    /// The value that chose the topic, which is part of that struct's name.
    pub routed_by: String,
    pub version: Option<usize>,
    pub partition: Option<usize>,
    pub expand_json: Option<JsonNulls>,
    pub tombstone_on_empty: bool,
}

/// What the registry calls the schemas of a batch's records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaIds {
    /// Of the key that the topic's partitioner hashes, where a change of format has made it another than `key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hashed_key: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<i32>,
    /// Only where a header has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_guid: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_guid: Option<Uuid>,
}

/// The two names of one schema in the registry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub id: i32,
    pub guid: Uuid,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(rename = "stamp")]
    spec: T,
}

impl RenderSpec {
    /// Its flattening, if some edits come before that.
    pub(crate) fn late_flattening(&self) -> Option<&Flat> {
        match &self.shape {
            Shape::Flat(flat) if self.edits.iter().any(|step| step.is_before_flatten) => Some(flat),
            _ => None,
        }
    }

    pub fn read(schema: &Schema) -> Result<Self> {
        let unrouted = || ArrowError::SchemaError(format!("it has no `{METADATA_KEY}`, so it was never routed"));
        let text = schema.metadata().get(METADATA_KEY).ok_or_else(unrouted)?;
        let stored: Versioned<&serde_json::value::RawValue> = serde_json::from_str(text).map_err(malformed)?;
        if stored.version > VERSION {
            return Err(Error::Newer(stored.version));
        }
        serde_json::from_str(stored.spec.get()).map_err(malformed)
    }

    pub fn apply(&self, schema: &Schema) -> Result<SchemaRef> {
        let text = serde_json::to_string(&Versioned { version: VERSION, spec: self }).map_err(malformed)?;
        let mut described = schema.clone();
        described.metadata.insert(METADATA_KEY.to_owned(), text);
        Ok(Arc::new(described))
    }

    /// Whether its values can be read from the records.
    pub fn is_shown(&self, column: usize) -> bool {
        self.columns.get(&column).is_none_or(|note| !note.hidden && !note.is_blank)
    }

    pub fn is_hidden(&self, column: usize) -> bool {
        self.columns.get(&column).is_some_and(|note| note.hidden)
    }
}
