//! A schema of any kind, parsed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use events::format::SchemaKind;
use ring::digest::{SHA256, digest};

use super::catalog::Reference;
use super::{avro, json, protobuf};

pub struct Schema {
    /// As it is stored and served.
    pub text: String,
    /// The same for all the spellings that have one id.
    pub digest: String,
    pub parsed: Parsed,
}

pub enum Parsed {
    Avro(avro::Schema),
    Json(json::Schema),
    Protobuf(protobuf::Schema),
}

/// A schema's text, and all else that parsing it takes.
#[derive(Default)]
pub struct Source<'a> {
    pub kind: SchemaKind,
    pub text: &'a str,
    pub references: &'a [Reference],
    /// The name and the text of all that it refers to, directly or not, each after those that it refers to.
    pub referred: Vec<(&'a str, &'a str)>,
    pub normalizes: bool,
}

impl Source<'_> {
    pub fn parse(&self) -> Result<Schema, String> {
        let (parsed, text, unspelt) = match self.kind {
            SchemaKind::Avro => {
                let (schema, unspelt) = avro::parse(self.text, self.referred.iter().map(|(_, text)| *text))?;
                (Parsed::Avro(schema), without_space(self.text), unspelt)
            }
            SchemaKind::Json => {
                let (schema, mut document) = json::parse(self.text, &self.referred)?;
                if self.normalizes {
                    document.sort_all_objects();
                }
                let text = if self.normalizes { document.to_string() } else { without_space(self.text) };
                (Parsed::Json(schema), text, format!("JSON {document}"))
            }
            SchemaKind::Protobuf => {
                let (schema, text) = protobuf::parse(self.text, &self.referred, self.normalizes)?;
                let unspelt = format!("PROTOBUF {}", schema.printed);
                (Parsed::Protobuf(schema), text, unspelt)
            }
        };
        let referred: Vec<_> = self.references.iter().map(|to| (&to.name, &to.subject, to.version)).collect();
        let hashed = format!("{unspelt}{}", serde_json::json!(referred));
        Ok(Schema { text, digest: STANDARD.encode(digest(&SHA256, hashed.as_bytes())), parsed })
    }
}

impl Schema {
    pub fn kind(&self) -> SchemaKind {
        match self.parsed {
            Parsed::Avro(_) => SchemaKind::Avro,
            Parsed::Json(_) => SchemaKind::Json,
            Parsed::Protobuf(_) => SchemaKind::Protobuf,
        }
    }

    /// The error says where and why it cannot read all that `writer` writes.
    pub fn check_reads(&self, writer: &Self) -> Result<(), String> {
        match (&self.parsed, &writer.parsed) {
            (Parsed::Avro(reader), Parsed::Avro(writer)) => avro::check(reader, writer),
            (Parsed::Json(reader), Parsed::Json(writer)) => json::check(reader, writer),
            (Parsed::Protobuf(reader), Parsed::Protobuf(writer)) => protobuf::check(reader, writer),
            _ => Err(format!("the schema type {} cannot be read as {}", writer.kind().name(), self.kind().name())),
        }
    }
}

fn without_space(json: &str) -> String {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let is_kept = |c: &char| {
        is_quoted ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        is_quoted || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}
