//! The formats whose records name a schema in the registry: Avro, Protobuf and JSON Schema.
//!
//! The ids are part of a batch's spec. So a record keeps its schema after DDL, and rendering asks no registry.
//!
//! The encoders are ours because a crate's would take a tree of values, which would be allocated for every row, and
//! would write a schema in its own way. Ours must be those of Confluent's converters, so that imported ids hold.

mod avro;
mod json_schema;
mod json_values;
mod protobuf;

use serde::{Deserialize, Serialize};

use super::batch::{Batch, SourceColumn};
use super::node::{Node, Part};
use super::options::{AvroFraming, FormatOptions, SchemaIdPlace};
use super::program::RunCache;
use super::schema::Schema;
use super::spec::RenderSpec;
use crate::error::{Error, Result};

/// The headers that name the schemas of a key and of a value.
pub const ID_HEADERS: [&str; 2] = ["__key_schema_id", "__value_schema_id"];

/// The registry's `schemaType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaKind {
    #[default]
    Avro,
    Json,
    Protobuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SchemaText {
    pub kind: SchemaKind,
    pub text: String,
}

#[derive(Clone, Copy)]
pub enum Role {
    Key,
    Value,
}

pub struct Encoder {
    schema: Schema,
    pub part: Part,
    /// What goes before the data.
    prefix: Vec<u8>,
    /// What a record has unless the part is null.
    pub headers: Vec<(&'static str, Vec<u8>)>,
    body: Body,
}

enum Body {
    Avro(avro::Layout),
    Protobuf(protobuf::Root),
    Json(json_schema::Writer),
}

impl SchemaKind {
    pub const ALL: [Self; 3] = [Self::Json, Self::Protobuf, Self::Avro];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Json => "JSON",
            Self::Protobuf => "PROTOBUF",
        }
    }

    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

pub fn uses_headers(format: &FormatOptions) -> bool {
    format.avro_framing == AvroFraming::ApicurioHeaders
        || [format.key_id_place(), format.schema_id].contains(&SchemaIdPlace::Header)
}

impl Encoder {
    pub fn new(kind: SchemaKind, node: Node, role: Role, spec: &RenderSpec, repeated: &[SourceColumn]) -> Result<Self> {
        let format = &spec.format;
        let body = match kind {
            SchemaKind::Avro => Body::Avro(avro::Layout::of(&node.schema)),
            SchemaKind::Protobuf => Body::Protobuf(protobuf::Root::of(&node.schema, format.protobuf_nulls)),
            SchemaKind::Json => Body::Json(json_schema::Writer::new(&node, repeated, format.closed_objects)),
        };
        let mut encoder = Self { schema: node.schema, part: node.part, prefix: Vec::new(), headers: Vec::new(), body };
        encoder.frame(role, spec)?;
        Ok(encoder)
    }

    fn frame(&mut self, role: Role, RenderSpec { format, schema_ids: ids, .. }: &RenderSpec) -> Result<()> {
        let (id, guid, place, [id_header, encoding_header]) = match role {
            Role::Key => {
                (ids.key, ids.key_guid, format.key_id_place(), ["apicurio.key.globalId", "apicurio.key.encoding"])
            }
            Role::Value => {
                (ids.value, ids.value_guid, format.schema_id, ["apicurio.value.globalId", "apicurio.value.encoding"])
            }
        };
        let id = id.unwrap_or_default();
        let long_id = i64::from(id).to_be_bytes();
        let framing = if let Body::Avro(_) = self.body { format.avro_framing } else { AvroFraming::Confluent };
        let indexes = if let Body::Protobuf(root) = &self.body { root.message_indexes() } else { Vec::new() };
        match (framing, place) {
            (AvroFraming::Confluent, SchemaIdPlace::Prefix) => {
                self.prefix = [&[0][..], &id.to_be_bytes(), &indexes].concat()
            }
            (AvroFraming::Confluent, SchemaIdPlace::Header) => {
                let content = [&[1][..], guid.unwrap_or_default().as_bytes(), &indexes].concat();
                self.headers = vec![(ID_HEADERS[role as usize], content)];
            }
            (AvroFraming::Apicurio, SchemaIdPlace::Prefix) => self.prefix = [&[0][..], &long_id].concat(),
            (AvroFraming::ApicurioHeaders, SchemaIdPlace::Prefix) => {
                self.headers = vec![(id_header, long_id.into()), (encoding_header, b"BINARY".into())];
            }
            (AvroFraming::Apicurio | AvroFraming::ApicurioHeaders, SchemaIdPlace::Header) => {
                let cause = "`schema_id: header` is Confluent's framing: remove it, or the format's `avro_framing`";
                return Err(Error::Options(cause.to_owned()));
            }
        }
        Ok(())
    }

    pub fn schema_text(&self) -> Result<SchemaText> {
        Ok(match &self.body {
            Body::Avro(_) => SchemaText { kind: SchemaKind::Avro, text: avro::text(&self.schema)? },
            Body::Protobuf(root) => SchemaText { kind: SchemaKind::Protobuf, text: protobuf::text(root)? },
            Body::Json(writer) => SchemaText { kind: SchemaKind::Json, text: writer.text(&self.schema) },
        })
    }

    /// Returns false, having written nothing, for null.
    pub fn write(&self, batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) -> bool {
        if self.part.is_null(batch, row) {
            return false;
        }
        out.extend_from_slice(&self.prefix);
        match &self.body {
            Body::Avro(layout) => layout.write(&self.part, batch, row, out),
            Body::Protobuf(root) => root.write(&self.part, batch, row, out),
            Body::Json(writer) => writer.write(&self.schema, batch, row, cache, out),
        }
        true
    }
}
