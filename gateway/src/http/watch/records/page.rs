//! The answer: records as JSON. Every value of a row is a string, so that no reader rounds a number.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow_schema::SchemaRef;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use change::Op;
use events::format::VisibleSchema;
use serde::Serialize;
use tiered_storage::Block;

use super::super::schemas::Schema;
use super::super::{ApiError, broken};
use super::cursor::Cursor;
use crate::render::{RenderedRecord, Renderers};

/// A page ends with the record that takes it past this.
const PAGE_BYTES: usize = 4 << 20;
/// Unless the page is raw, a longer key, value or cell is cut short.
const TEXT_MAX_BYTES: usize = 64 << 10;

#[derive(Default, Serialize)]
pub(in crate::http) struct Page {
    records: Vec<Record>,
    schemas: Vec<Schema>,
    /// The `offsets` with which to go on in the same direction.
    next: BTreeMap<u32, i64>,
    /// How many records were looked at.
    pub(super) scanned: usize,
    #[serde(skip)]
    pub(super) size_bytes: usize,
    #[serde(skip)]
    limit: usize,
    #[serde(skip)]
    is_raw: bool,
    /// In the order of `schemas`.
    #[serde(skip)]
    outlines: Vec<(SchemaRef, VisibleSchema)>,
}

#[derive(Serialize)]
struct Record {
    partition: u32,
    offset: i64,
    timestamp_ms: i64,
    key: Option<Payload>,
    value: Option<Payload>,
    headers: Vec<(String, Option<Payload>)>,
    #[serde(flatten)]
    change: Option<Change>,
    truncated: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Payload {
    Text(String),
    Binary { base64: String },
}

#[derive(Serialize)]
struct Change {
    op: Option<&'static str>,
    position: Option<String>,
    /// An index into `schemas`, whose columns the cells follow.
    schema: usize,
    before: Option<Vec<Option<String>>>,
    after: Option<Vec<Option<String>>>,
}

/// Cuts one record's texts short, and counts them.
struct Shears {
    max_bytes: usize,
    size_bytes: usize,
    has_cut: bool,
}

impl Shears {
    fn length(&mut self, whole: usize) -> usize {
        self.has_cut |= whole > self.max_bytes;
        self.size_bytes += whole.min(self.max_bytes);
        whole.min(self.max_bytes)
    }

    fn text(&mut self, mut text: String) -> String {
        text.truncate(text.floor_char_boundary(self.length(text.len())));
        text.shrink_to_fit();
        text
    }

    fn payload(&mut self, bytes: Option<Vec<u8>>) -> Option<Payload> {
        let mut bytes = match String::from_utf8(bytes?) {
            // Avro begins with a zero, and may happen to be valid UTF-8.
            Ok(text) if !text.contains('\0') => return Some(Payload::Text(self.text(text))),
            Ok(text) => text.into_bytes(),
            Err(error) => error.into_bytes(),
        };
        bytes.truncate(self.length(bytes.len()));
        Some(Payload::Binary { base64: BASE64_STANDARD.encode(bytes) })
    }

    fn row(&mut self, cells: Option<Vec<Option<String>>>) -> Option<Vec<Option<String>>> {
        Some(cells?.into_iter().map(|cell| Some(self.text(cell?))).collect())
    }
}

impl Page {
    pub(super) fn new(limit: usize, is_raw: bool) -> Self {
        Self { limit, is_raw, ..Self::default() }
    }

    /// How many more records it takes.
    pub(super) fn room(&self) -> usize {
        if self.size_bytes < PAGE_BYTES { self.limit.saturating_sub(self.records.len()) } else { 0 }
    }

    pub(super) fn add(
        &mut self,
        partition: u32,
        block: &Block,
        row: usize,
        renderers: &Renderers,
    ) -> Result<(), ApiError> {
        let RenderedRecord { timestamp_ms, key, value, headers } =
            RenderedRecord::at(&block.batch, row, renderers).map_err(broken)?;
        let max_bytes = if self.is_raw { usize::MAX } else { TEXT_MAX_BYTES };
        let shears = &mut Shears { max_bytes, size_bytes: 0, has_cut: false };
        let record = Record {
            partition,
            offset: block.offset(row),
            timestamp_ms,
            key: shears.payload(key),
            value: shears.payload(value),
            headers: headers.into_iter().map(|(name, value)| (shears.text(name), shears.payload(value))).collect(),
            change: if self.is_raw { None } else { self.change(block, row, shears) },
            truncated: shears.has_cut,
        };
        self.records.push(record);
        self.size_bytes += shears.size_bytes;
        Ok(())
    }

    /// `None` for a produced record.
    fn change(&mut self, block: &Block, row: usize, shears: &mut Shears) -> Option<Change> {
        let known = self.outlines.iter().position(|(schema, _)| schema == block.batch.schema_ref());
        let schema = known.unwrap_or(self.outlines.len());
        if known.is_none() {
            let outline = VisibleSchema::of(block.batch.schema_ref()).ok()?;
            self.schemas.push(Schema::of(&outline));
            self.outlines.push((block.batch.schema(), outline));
        }
        let cells = self.outlines.get(schema)?.1.bind(&block.batch).ok()?;
        let (before, after) = (shears.row(cells.before(row)), shears.row(cells.after(row)));
        Some(Change {
            op: cells.op(row).map(word),
            position: cells.position(row).map(str::to_owned),
            schema,
            before,
            after,
        })
    }

    pub(super) fn finish(&mut self, cursors: &[Cursor], is_backward: bool) {
        self.next = cursors.iter().map(|cursor| (cursor.number, cursor.offset)).collect();
        // Within a partition the order of offsets stands, even where the times disagree with it.
        if is_backward && cursors.len() > 1 {
            let mut oldest = BTreeMap::new();
            let mut keyed: Vec<_> = std::mem::take(&mut self.records)
                .into_iter()
                .map(|record| {
                    let time = oldest.entry(record.partition).or_insert(i64::MAX);
                    *time = record.timestamp_ms.min(*time);
                    (Reverse(*time), record)
                })
                .collect();
            keyed.sort_by_key(|(time, _)| *time);
            self.records = keyed.into_iter().map(|(_, record)| record).collect();
        }
    }
}

fn word(op: Op) -> &'static str {
    match op {
        Op::Read => "snapshot",
        Op::Create => "insert",
        Op::Update => "update",
        Op::Delete => "delete",
        Op::Truncate => "truncate",
        Op::Tombstone => "tombstone",
        Op::Message => "message",
    }
}
