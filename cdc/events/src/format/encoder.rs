//! A converter, compiled for one tree.

use super::batch::{Batch, Side, SourceColumn};
use super::datum::Datum;
use super::expand::Expanded;
use super::node::{Node, Part};
use super::options::{Converter, JsonNulls};
use super::part_text;
use super::program::{Program, RunCache};
use super::registered::{self, Role, SchemaKind};
use super::schema::{Kind, Primitive, Schema};
use super::spec::{RenderSpec, Shape};
use super::text::{self, Style};
use crate::error::{Error, Result};

const SCHEMA_OPENING: &[u8] = br#"{"schema":"#;
const PAYLOAD_OPENING: &[u8] = br#","payload":"#;

pub enum Encoder {
    Json(Program),
    /// The program follows the schema.
    VaryingSchema(Box<VaryingSchema>, Program),
    Registered(Box<registered::Encoder>),
    Text(Part),
    Bytes(Part),
    Plain(Part),
}

/// A schema that depends on the row.
pub struct VaryingSchema {
    declared: Schema,
    /// A column of JSON that is served as structure, and its place among the fields, unless it is all there is.
    expanded: Option<(usize, JsonNulls, Option<usize>)>,
    /// The column that gives the version.
    version: Option<usize>,
    /// The whole tree, if it has documents.
    documents: Option<Part>,
}

impl VaryingSchema {
    fn of(node: &Node, version: Option<usize>) -> Option<Self> {
        let expanded = |part: &Part, place| {
            if let Part::Expanded(column, nulls) = part { Some((*column, *nulls, place)) } else { None }
        };
        let expanded = match &node.part {
            Part::Struct(fields) => {
                fields.iter().enumerate().find_map(|(place, (_, part))| expanded(part, Some(place)))
            }
            whole => expanded(whole, None),
        };
        let mut documents = None;
        node.part.walk(&mut |part| documents = documents.or(matches!(part, Part::Document(_)).then_some(&node.part)));
        let varies = expanded.is_some() || version.is_some() || documents.is_some();
        varies.then(|| Self { declared: node.schema.clone(), expanded, version, documents: documents.cloned() })
    }

    fn of_row(&self, batch: &Batch<'_>, row: usize) -> Schema {
        let cell = |column| batch.cell(Side::After, column, row);
        let mut schema = self.declared.clone();
        self.documents.iter().for_each(|part| describe_documents(&mut schema, part, batch, row));
        if let (Kind::Struct(_), Some(Datum::Integer(version))) = (&schema.kind, self.version.map(cell)) {
            schema.version = Some(version);
        }
        if let Some((column, nulls, place)) = self.expanded
            && let Some(expanded) = Expanded::parse(cell(column), nulls)
        {
            match (&mut schema.kind, place) {
                (Kind::Struct(fields), Some(place)) => fields[place].1 = expanded.schema,
                _ => schema = expanded.schema,
            }
        }
        schema
    }
}

/// Gives each document in the tree the schema that it has in this row. A whole one keeps the name that it was given.
fn describe_documents(schema: &mut Schema, part: &Part, batch: &Batch<'_>, row: usize) {
    match (part, &mut schema.kind) {
        (Part::Document(document), kind @ Kind::Struct(_)) => *kind = document.schema(batch, row).kind,
        (Part::Document(document), _) => *schema = document.schema(batch, row),
        (Part::When(_, inner), _) => describe_documents(schema, inner, batch, row),
        (Part::Struct(parts), Kind::Struct(fields)) => {
            fields
                .iter_mut()
                .zip(parts)
                .for_each(|((_, field), (_, part))| describe_documents(field, part, batch, row));
        }
        _ => {}
    }
}

/// What the encoders of one renderer have in common.
pub struct Encoders<'a> {
    pub spec: &'a RenderSpec,
    pub repeated: &'a [SourceColumn],
}

impl Encoders<'_> {
    pub fn key(&self, node: Node) -> Result<Encoder> {
        self.make(node, self.spec.format.key.unwrap_or(self.spec.format.value), None, Role::Key)
    }

    pub fn value(&self, node: Node) -> Result<Encoder> {
        let version = if let Shape::Outbox(outbox) = &self.spec.shape { outbox.version } else { None };
        self.make(node, self.spec.format.value, version, Role::Value)
    }

    fn make(&self, node: Node, converter: Converter, version: Option<usize>, role: Role) -> Result<Encoder> {
        if self.spec.shape == Shape::Plain {
            return Ok(Encoder::Plain(node.part));
        }
        let format = &self.spec.format;
        let varying = VaryingSchema::of(&node, version);
        let is_bytes = node.schema.kind == Kind::Primitive(Primitive::Bytes) && node.schema.name.is_none();
        let converter = if converter == Converter::Bytes && !is_bytes { format.delegate } else { converter };
        let registered = |kind, node| {
            registered::Encoder::new(kind, node, role, self.spec, self.repeated).map(Box::new).map(Encoder::Registered)
        };
        Ok(match (converter, varying) {
            (Converter::Bytes, _) if is_bytes => Encoder::Bytes(node.part),
            (_, Some(VaryingSchema { documents: Some(_), .. })) if converter.is_registered() => {
                return Err(Error::Options(format!(
                    "each document of {} has a schema of its own once it is taken apart, and a registered format needs one \
                     for all: remove `flatten` or `expand_json`, or use the format `json` or `connect-json`",
                    self.spec.prefix
                )));
            }
            (Converter::Avro | Converter::Protobuf | Converter::JsonSchema, Some(_)) => {
                return Err(Error::Options(format!(
                    "{} would need a registered schema for each row: remove `expand_json`, `version_column` or \
                     `decode_messages` from its routes, or use another format",
                    self.spec.prefix
                )));
            }
            (Converter::Avro, None) => registered(SchemaKind::Avro, node)?,
            (Converter::Protobuf, None) => registered(SchemaKind::Protobuf, node)?,
            (Converter::JsonSchema, None) => registered(SchemaKind::Json, node)?,
            (Converter::String, _) => Encoder::Text(node.part),
            (Converter::Json | Converter::Bytes, _) => Encoder::Json(Program::new(b"", &node.part, b"", self.repeated)),
            (Converter::ConnectJson, Some(varying)) => Encoder::VaryingSchema(
                Box::new(varying),
                Program::new(PAYLOAD_OPENING, &node.part, b"}", self.repeated),
            ),
            (Converter::ConnectJson, None) => {
                let mut opening = SCHEMA_OPENING.to_vec();
                node.schema.write(&mut opening);
                opening.extend_from_slice(PAYLOAD_OPENING);
                Encoder::Json(Program::new(&opening, &node.part, b"}", self.repeated))
            }
        })
    }
}

impl Encoder {
    pub fn registered(&self) -> Option<&registered::Encoder> {
        if let Self::Registered(encoder) = self { Some(encoder) } else { None }
    }

    /// Returns false, having written nothing, for null.
    #[inline]
    pub fn write(&self, batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) -> bool {
        match self {
            Self::Json(program) => program.write(batch, row, cache, out),
            Self::VaryingSchema(schema, program) => {
                out.extend_from_slice(SCHEMA_OPENING);
                schema.of_row(batch, row).write(out);
                program.write(batch, row, cache, out);
            }
            Self::Registered(encoder) => return encoder.write(batch, row, cache, out),
            Self::Text(part) => return part_text::write(part, Style::Java, batch, row, out),
            Self::Bytes(part) => match part.datum(batch, row) {
                Datum::Bytes(bytes) => out.extend_from_slice(bytes),
                _ => return false,
            },
            Self::Plain(part) => return text::write_plain(part.datum(batch, row), out),
        }
        true
    }

    /// Whether [`Self::write`] would return false.
    pub fn is_null(&self, batch: &Batch<'_>, row: usize) -> bool {
        match self {
            Self::Text(part) | Self::Bytes(part) | Self::Plain(part) => part.is_null(batch, row),
            Self::Registered(encoder) => encoder.part.is_null(batch, row),
            Self::Json(_) | Self::VaryingSchema(..) => false,
        }
    }
}
