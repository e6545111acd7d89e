//! Turns the rows of routed batches into the keys, values and headers of records.

use std::cell::RefCell;
use std::collections::BTreeSet;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use change::{Content, Op, TableSchema, layout};

use super::batch::{Batch, Side, When, class_index};
use super::codec::Codec;
use super::datum::Datum;
use super::edit::{Class, Context, Record};
use super::encoder::{Encoder, Encoders};
use super::event::{Event, Header};
use super::node::{Computation, Part};
use super::options::Deletes;
use super::part_text;
use super::program::RunCache;
use super::registered::{self, SchemaText};
use super::spec::{RenderSpec, Shape};
use super::text::{self, Style};
use crate::error::{Error, Result};

/// A format, compiled for one schema.
pub struct Renderer {
    /// One for all rows or, with edits, one for each [`Class`].
    forms: Vec<Form>,
    is_plain: bool,
    /// A column that leaves its record without a value if it is empty.
    payload: Option<usize>,
    /// Whether headers may name the schemas of its keys or its values.
    has_id_headers: bool,
    /// With edits, the columns whose values some record has.
    pub(crate) used_columns: BTreeSet<usize>,
}

struct Form {
    key: Option<Encoder>,
    /// With the rows that have none.
    value: Option<(Encoder, Option<When>)>,
    deleted: Option<Encoder>,
    headers: Vec<Header>,
    /// Where it does not follow from the key.
    partition: Option<Part>,
    is_dropped: bool,
    /// Conversions that some values do not survive.
    risks: Vec<Computation>,
    /// Whether it has a key, and a value, that can be other than null.
    is_present: [bool; 2],
}

fn valueless(spec: &RenderSpec) -> When {
    match &spec.shape {
        Shape::Flat(flat) if flat.deletes == Deletes::Tombstone && spec.late_flattening().is_none() => When::Deleted,
        Shape::Plain => When::Deleted,
        Shape::Envelope | Shape::Flat(_) | Shape::Outbox(_) => When::Tombstone,
    }
}

fn own_partition(table: &TableSchema, shape: &Shape) -> Option<Part> {
    match (shape, table.content) {
        (Shape::Outbox(outbox), _) => outbox.partition.map(|column| Part::Cell(Side::After, column, Codec::AsStored)),
        (_, Content::SchemaChanges | Content::Heartbeats) => Some(Part::Integer(0)),
        _ => None,
    }
}

impl Renderer {
    /// `schema` is that of a routed batch.
    pub fn compile(schema: &SchemaRef) -> Result<Self> {
        Self::new(&layout::table_of(schema)?, &RenderSpec::read(schema)?)
    }

    pub(crate) fn new(table: &TableSchema, spec: &RenderSpec) -> Result<Self> {
        let event = Event::new(table, spec)?;
        let encoders = Encoders { spec, repeated: &event.repeated };
        let mut renderer = Self {
            forms: Vec::new(),
            is_plain: spec.shape == Shape::Plain,
            payload: if let Shape::Outbox(it) = &spec.shape {
                it.tombstone_on_empty.then_some(it.payload)
            } else {
                None
            },
            has_id_headers: registered::uses_headers(&spec.format),
            used_columns: BTreeSet::new(),
        };
        if spec.edits.is_empty() {
            renderer.forms = vec![Form {
                key: event.key.map(|key| encoders.key(key)).transpose()?,
                value: Some((encoders.value(event.value)?, Some(valueless(spec)))),
                deleted: event.deleted.map(|deleted| encoders.value(deleted)).transpose()?,
                headers: event.headers,
                partition: own_partition(table, &spec.shape),
                is_dropped: false,
                risks: Vec::new(),
                is_present: [true; 2],
            }];
            return Ok(renderer);
        }
        for class in Class::all() {
            let record = record_of(&event, class, table, spec)?;
            let form = renderer.form_of(record, &encoders)?;
            renderer.forms.push(form);
        }
        Ok(renderer)
    }

    fn form_of(&mut self, record: Record, encoders: &Encoders<'_>) -> Result<Form> {
        let Record { class, key, value, headers, partition, is_dropped } = record;
        let nodes = key.iter().chain(&value).chain(headers.iter().map(|header| &header.node));
        let mut risks = Vec::new();
        for whole in nodes.map(|node| &node.part).chain(&partition).filter(|_| !is_dropped) {
            whole.walk(&mut |part| match part {
                Part::Cell(_, column, _) | Part::Filled(_, column, _) | Part::Expanded(column, _) => {
                    self.used_columns.insert(*column);
                }
                Part::Computed(computation) if computation.function.can_fail() => risks.push((**computation).clone()),
                _ => {}
            });
        }
        let is_present =
            [&key, &value].map(|node| !is_dropped && node.as_ref().is_some_and(|it| !class.is_null(&it.part)));
        Ok(Form {
            key: key.map(|key| encoders.key(key)).transpose()?,
            value: value.map(|value| encoders.value(value)).transpose()?.map(|encoder| (encoder, None)),
            deleted: None,
            headers,
            partition,
            is_dropped,
            risks,
            is_present,
        })
    }

    /// The texts of the registered schemas of its keys and its values. A batch has one of each.
    pub(super) fn schema_texts(&self) -> Result<[Option<SchemaText>; 2]> {
        let text = |side: usize| {
            let encoders =
                self.forms.iter().filter(|form| form.is_present[side]).filter_map(|form| form.registered(side));
            let mut texts = encoders.map(registered::Encoder::schema_text).collect::<Result<BTreeSet<_>>>()?;
            let differ = "routes give a table's records several schemas: apply them to all its records, or use the format `json`";
            if texts.len() > 1 { Err(Error::Options(differ.to_owned())) } else { Ok(texts.pop_first()) }
        };
        Ok([text(0)?, text(1)?])
    }

    /// Whether edits drop all records of this kind.
    pub(crate) fn drops(&self, op: Op) -> bool {
        self.forms.get(class_index(op as u8, false)).is_some_and(|form| form.is_dropped)
    }

    /// `batch` has the schema that this was compiled from. Columns that storage has added do not matter.
    pub fn bind<'a>(&'a self, batch: &'a RecordBatch) -> Result<BoundRenderer<'a>> {
        Ok(BoundRenderer {
            renderer: self,
            batch: Batch::bind(batch)?,
            caches: RefCell::new(self.forms.iter().map(|_| RunCache::default()).collect()),
            header: RefCell::default(),
        })
    }
}

/// What the edits make of one class. Kinds of change that no topic of this shape has count as dropped.
fn record_of(event: &Event, class: Class, table: &TableSchema, spec: &RenderSpec) -> Result<Record> {
    let unedited = |class: Class| Record {
        class,
        key: event.key.clone().filter(|_| class.op != Op::Truncate),
        value: match &event.deleted {
            _ if class.may_hold(valueless(spec)) => None,
            Some(deleted) if class.is_deleted() => Some(deleted.clone()),
            _ => Some(event.value.clone()),
        },
        headers: event.headers.iter().filter(|header| class.may_hold(header.when)).cloned().collect(),
        partition: own_partition(table, &spec.shape),
        is_dropped: !class.occurs(table, &spec.shape),
    };
    unedited(class).edited(&Context { spec, table, envelope: &event.value })
}

impl Form {
    /// Of the key, 0, or the value.
    fn registered(&self, side: usize) -> Option<&registered::Encoder> {
        if side == 0 { self.key.as_ref()?.registered() } else { self.value.as_ref()?.0.registered() }
    }
}

/// The records of one batch. Each method takes the index of one of its rows, and appends to `out`.
pub struct BoundRenderer<'a> {
    renderer: &'a Renderer,
    batch: Batch<'a>,
    /// One for each form.
    caches: RefCell<Vec<RunCache>>,
    header: RefCell<Vec<u8>>,
}

impl BoundRenderer<'_> {
    #[inline]
    fn form_index(&self, row: usize) -> usize {
        if self.renderer.forms.len() == 1 { 0 } else { self.batch.class_index(row) }
    }

    #[inline]
    fn form(&self, row: usize) -> &Form {
        &self.renderer.forms[self.form_index(row)]
    }

    #[inline]
    fn key_encoder(&self, row: usize) -> Option<&Encoder> {
        self.form(row).key.as_ref().filter(|_| !self.is_truncate(row))
    }

    /// Returns false, having written nothing, if the key is null.
    #[inline]
    pub fn key(&self, row: usize, out: &mut Vec<u8>) -> bool {
        self.key_encoder(row).is_some_and(|key| key.write(&self.batch, row, &mut RunCache::default(), out))
    }

    /// With whether it is the form's usual one.
    #[inline]
    fn value_encoder(&self, row: usize) -> Option<(&Encoder, bool)> {
        let form = self.form(row);
        let (value, valueless) = form.value.as_ref()?;
        let is_empty = |column| match self.batch.cell(Side::After, column, row) {
            Datum::Text(text) => text.bytes().all(|byte| byte <= b' '),
            other => other.is_null(),
        };
        match &form.deleted {
            _ if valueless.is_some_and(|when| self.batch.holds(when, row)) => None,
            _ if self.renderer.payload.is_some_and(is_empty) => None,
            Some(deleted) if self.batch.holds(When::Deleted, row) => Some((deleted, false)),
            _ => Some((value, true)),
        }
    }

    /// Returns false, having written nothing, if the value is null.
    #[inline]
    pub fn value(&self, row: usize, out: &mut Vec<u8>) -> bool {
        match self.value_encoder(row) {
            Some((value, true)) => {
                value.write(&self.batch, row, &mut self.caches.borrow_mut()[self.form_index(row)], out)
            }
            Some((deleted, false)) => deleted.write(&self.batch, row, &mut RunCache::default(), out),
            None => false,
        }
    }

    #[inline]
    pub fn headers(&self, row: usize, mut visit: impl FnMut(&str, Option<&[u8]>)) {
        for header in self.form(row).headers.iter().filter(|header| self.batch.holds(header.when, row)) {
            let mut value = self.header.take();
            value.clear();
            if !self.renderer.is_plain {
                let is_present = part_text::write(&header.node.part, Style::Header, &self.batch, row, &mut value);
                visit(&header.name, is_present.then_some(&value));
            } else if text::write_plain(header.node.part.datum(&self.batch, row), &mut value) {
                visit(&header.name, Some(&value));
            }
            self.header.replace(value);
        }
        if self.renderer.has_id_headers {
            let encoders = [self.key_encoder(row), self.value_encoder(row).map(|(value, _)| value)];
            let registered = encoders.into_iter().flatten().filter_map(Encoder::registered);
            for encoder in registered.filter(|encoder| !encoder.part.is_null(&self.batch, row)) {
                encoder.headers.iter().for_each(|(name, value)| visit(name, Some(value)));
            }
        }
    }

    #[inline]
    pub fn timestamp_ms(&self, row: usize) -> i64 {
        self.batch.committed_at_us(row).div_euclid(1000)
    }

    /// Whether [`BoundRenderer::value`] would return false.
    pub(crate) fn is_tombstone(&self, row: usize) -> bool {
        self.value_encoder(row).is_none_or(|(value, _)| value.is_null(&self.batch, row))
    }

    #[inline]
    pub(crate) fn is_truncate(&self, row: usize) -> bool {
        !self.batch.holds(When::HasRow, row)
    }

    pub(crate) fn is_dropped(&self, row: usize) -> bool {
        self.form(row).is_dropped
    }

    /// Whether an edit cannot convert one of its values.
    pub(crate) fn fails(&self, row: usize) -> bool {
        self.form(row).risks.iter().any(|computation| computation.fails(&self.batch, row))
    }

    /// The partition that the record names for itself, if any.
    pub(crate) fn partition(&self, row: usize) -> Option<i64> {
        match self.form(row).partition.as_ref()?.datum(&self.batch, row) {
            Datum::Integer(partition) => Some(partition),
            _ => None,
        }
    }
}
