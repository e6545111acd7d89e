//! Turns the rows of routed batches into the keys, values and headers of records.

use std::cell::RefCell;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use change::{Content, TableSchema, layout};

use super::avro;
use super::batch::{Batch, Side, SourceColumn, When};
use super::datum::Datum;
use super::event::{Event, Header};
use super::expand::Expanded;
use super::node::{Node, Part};
use super::options::{Converter, Deletes};
use super::program::{Program, RunCache};
use super::schema::{Kind, Primitive, Schema};
use super::spec::{OutboxEvent, RenderSpec, Shape};
use super::text::{self, Style};
use crate::error::{Error, Result};

/// A format, compiled for one schema.
pub struct Renderer {
    key: Option<Encoder>,
    value: Encoder,
    deleted: Option<Encoder>,
    headers: Vec<Header>,
    is_plain: bool,
    valueless: Valueless,
    partition: Option<Partition>,
}

/// Which records have no value.
enum Valueless {
    When(When),
    EmptyPayload(usize),
}

/// A partition that does not follow from the key.
enum Partition {
    First,
    Column(usize),
}

enum Encoder {
    Json(Program),
    /// An outbox's value whose schema depends on the row. The program follows the schema.
    VaryingSchema(Box<(Schema, OutboxEvent)>, Program),
    Avro(Box<avro::Encoder>),
    Text(Part),
    Bytes(Part),
    Plain(Part),
}

/// What the encoders of one renderer have in common.
struct Encoders<'a> {
    spec: &'a RenderSpec,
    repeated: &'a [SourceColumn],
}

const SCHEMA_OPENING: &[u8] = br#"{"schema":"#;
const PAYLOAD_OPENING: &[u8] = br#","payload":"#;

impl Renderer {
    /// `schema` is that of a routed batch.
    pub fn compile(schema: &SchemaRef) -> Result<Self> {
        Self::new(&layout::table_of(schema)?, &RenderSpec::read(schema)?)
    }

    pub(crate) fn new(table: &TableSchema, spec: &RenderSpec) -> Result<Self> {
        let Event { key, value, deleted, headers, repeated } = Event::new(table, spec)?;
        let encoders = Encoders { spec, repeated: &repeated };
        let format = &spec.format;
        let ids = &spec.schema_ids;
        let varying = match &spec.shape {
            Shape::Outbox(outbox) if outbox.expand_json.is_some() || outbox.version.is_some() => Some(outbox),
            _ => None,
        };
        let value = encoders.make(value, format.value, varying, ids.value);
        if varying.is_some() && value.avro().is_some() {
            return Err(Error::Options(format!(
                "the outbox {} would need an Avro schema for each row: remove `expand_json` and `version_column` from \
                 its route, or use another format",
                table.name
            )));
        }
        Ok(Self {
            key: key.map(|key| encoders.make(key, format.key.unwrap_or(format.value), None, ids.key)),
            value,
            deleted: deleted.map(|deleted| encoders.make(deleted, format.value, None, ids.value)),
            headers,
            is_plain: spec.shape == Shape::Plain,
            valueless: Valueless::of(&spec.shape),
            partition: Partition::of(table, &spec.shape),
        })
    }

    pub(super) fn avro_key(&self) -> Option<&avro::Encoder> {
        self.key.as_ref()?.avro()
    }

    pub(super) fn avro_value(&self) -> Option<&avro::Encoder> {
        self.value.avro()
    }

    /// `batch` has the schema that this was compiled from. Columns that storage has added do not matter.
    pub fn bind<'a>(&'a self, batch: &'a RecordBatch) -> Result<BoundRenderer<'a>> {
        Ok(BoundRenderer {
            renderer: self,
            batch: Batch::bind(batch)?,
            cache: RefCell::default(),
            header: RefCell::default(),
        })
    }
}

impl Valueless {
    fn of(shape: &Shape) -> Self {
        match shape {
            Shape::Flat(flat) if flat.deletes == Deletes::Tombstone => Self::When(When::Deleted),
            Shape::Plain => Self::When(When::Deleted),
            Shape::Outbox(outbox) if outbox.tombstone_on_empty => Self::EmptyPayload(outbox.payload),
            Shape::Envelope | Shape::Flat(_) | Shape::Outbox(_) => Self::When(When::Tombstone),
        }
    }
}

impl Partition {
    fn of(table: &TableSchema, shape: &Shape) -> Option<Self> {
        match (shape, table.content) {
            (Shape::Outbox(outbox), _) => outbox.partition.map(Self::Column),
            (_, Content::SchemaChanges | Content::Heartbeats) => Some(Self::First),
            _ => None,
        }
    }
}

impl Encoders<'_> {
    /// `varying` is an outbox whose schema depends on the row, and `id` that of an Avro schema.
    fn make(&self, node: Node, converter: Converter, varying: Option<&OutboxEvent>, id: Option<i32>) -> Encoder {
        if self.spec.shape == Shape::Plain {
            return Encoder::Plain(node.part);
        }
        let is_bytes = node.schema.kind == Kind::Primitive(Primitive::Bytes) && node.schema.name.is_none();
        let converter = if converter == Converter::Bytes && !is_bytes { self.spec.format.delegate } else { converter };
        match (converter, varying) {
            (Converter::Bytes, _) if is_bytes => Encoder::Bytes(node.part),
            (Converter::Avro, _) => Encoder::Avro(Box::new(avro::Encoder::new(node, id.unwrap_or_default()))),
            (Converter::String, _) => Encoder::Text(node.part),
            (Converter::Json | Converter::Bytes, _) => Encoder::Json(Program::new(b"", &node.part, b"", self.repeated)),
            (Converter::ConnectJson, Some(outbox)) => {
                let program = Program::new(PAYLOAD_OPENING, &node.part, b"}", self.repeated);
                Encoder::VaryingSchema(Box::new((node.schema, outbox.clone())), program)
            }
            (Converter::ConnectJson, None) => {
                let mut opening = SCHEMA_OPENING.to_vec();
                node.schema.write(&mut opening);
                opening.extend_from_slice(PAYLOAD_OPENING);
                Encoder::Json(Program::new(&opening, &node.part, b"}", self.repeated))
            }
        }
    }
}

impl Encoder {
    fn avro(&self) -> Option<&avro::Encoder> {
        if let Self::Avro(encoder) = self { Some(encoder) } else { None }
    }

    #[inline]
    fn write(&self, batch: &Batch<'_>, row: usize, cache: &mut RunCache, out: &mut Vec<u8>) -> bool {
        match self {
            Self::Json(program) => program.write(batch, row, cache, out),
            Self::VaryingSchema(outbox, program) => {
                out.extend_from_slice(SCHEMA_OPENING);
                schema_of_row(&outbox.0, &outbox.1, batch, row).write(out);
                program.write(batch, row, cache, out);
            }
            Self::Avro(encoder) => return encoder.write(batch, row, out),
            Self::Text(part) => return text::write(part, Style::Java, batch, row, out),
            Self::Bytes(part) => match part.datum(batch, row) {
                Datum::Bytes(bytes) => out.extend_from_slice(bytes),
                _ => return false,
            },
            Self::Plain(part) => return text::write_plain(part.datum(batch, row), out),
        }
        true
    }
}

fn schema_of_row(declared: &Schema, outbox: &OutboxEvent, batch: &Batch<'_>, row: usize) -> Schema {
    let cell = |column| batch.cell(Side::After, column, row);
    let expanded = outbox.expand_json.and_then(|nulls| Expanded::parse(cell(outbox.payload), nulls));
    let mut schema = declared.clone();
    let payload = match &mut schema.kind {
        Kind::Struct(fields) if !outbox.fields.is_empty() => {
            if let Some(Datum::Integer(version)) = outbox.version.map(cell) {
                schema.version = Some(version);
            }
            fields.first_mut().map(|(_, payload)| payload)
        }
        _ => Some(&mut schema),
    };
    if let (Some(payload), Some(expanded)) = (payload, expanded) {
        *payload = expanded.schema;
    }
    schema
}

/// The records of one batch. Each method takes the index of one of its rows, and appends to `out`.
pub struct BoundRenderer<'a> {
    renderer: &'a Renderer,
    batch: Batch<'a>,
    cache: RefCell<RunCache>,
    header: RefCell<Vec<u8>>,
}

impl BoundRenderer<'_> {
    /// Returns false, having written nothing, if the key is null.
    #[inline]
    pub fn key(&self, row: usize, out: &mut Vec<u8>) -> bool {
        let key = self.renderer.key.as_ref().filter(|_| !self.is_truncate(row));
        key.is_some_and(|key| key.write(&self.batch, row, &mut RunCache::default(), out))
    }

    /// Returns false, having written nothing, if the value is null.
    #[inline]
    pub fn value(&self, row: usize, out: &mut Vec<u8>) -> bool {
        match &self.renderer.deleted {
            _ if self.is_valueless(row) => false,
            Some(deleted) if self.batch.holds(When::Deleted, row) => {
                deleted.write(&self.batch, row, &mut RunCache::default(), out)
            }
            _ => self.renderer.value.write(&self.batch, row, &mut self.cache.borrow_mut(), out),
        }
    }

    #[inline]
    pub fn headers(&self, row: usize, mut visit: impl FnMut(&str, Option<&[u8]>)) {
        for header in self.renderer.headers.iter().filter(|header| self.batch.holds(header.when, row)) {
            let mut value = self.header.take();
            value.clear();
            if !self.renderer.is_plain {
                let is_present = text::write(&header.part, Style::Header, &self.batch, row, &mut value);
                visit(&header.name, is_present.then_some(&value));
            } else if text::write_plain(header.part.datum(&self.batch, row), &mut value) {
                visit(&header.name, Some(&value));
            }
            self.header.replace(value);
        }
    }

    #[inline]
    pub fn timestamp_ms(&self, row: usize) -> i64 {
        self.batch.committed_at_us(row).div_euclid(1000)
    }

    #[inline]
    fn is_valueless(&self, row: usize) -> bool {
        match self.renderer.valueless {
            Valueless::When(when) => self.batch.holds(when, row),
            Valueless::EmptyPayload(column) => match self.batch.cell(Side::After, column, row) {
                Datum::Text(text) => text.bytes().all(|byte| byte <= b' '),
                other => other.is_null(),
            },
        }
    }

    /// Whether [`BoundRenderer::value`] would return false.
    pub(crate) fn is_tombstone(&self, row: usize) -> bool {
        let deleted = self.renderer.deleted.as_ref().filter(|_| self.batch.holds(When::Deleted, row));
        self.is_valueless(row)
            || match deleted.unwrap_or(&self.renderer.value) {
                Encoder::Text(part) | Encoder::Bytes(part) | Encoder::Plain(part) => part.is_null(&self.batch, row),
                Encoder::Avro(encoder) => encoder.part.is_null(&self.batch, row),
                Encoder::Json(_) | Encoder::VaryingSchema(..) => false,
            }
    }

    #[inline]
    pub(crate) fn is_truncate(&self, row: usize) -> bool {
        !self.batch.holds(When::HasRow, row)
    }

    /// The partition that the record names for itself, if any.
    pub(crate) fn partition(&self, row: usize) -> Option<i64> {
        match self.renderer.partition.as_ref()? {
            Partition::First => Some(0),
            Partition::Column(column) => match self.batch.cell(Side::After, *column, row) {
                Datum::Integer(partition) => Some(partition),
                _ => None,
            },
        }
    }
}
