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
use utoipa::ToSchema;

use super::cursor::Cursor;
use crate::http::ApiError;
use crate::http::error::internal;
use crate::http::topic_schemas::TopicSchema;
use crate::registry::framing::Side;
use crate::render::{RenderedRecord, Renderers};

/// A page ends with the record that takes it past this.
const PAGE_BYTES: usize = 4 << 20;
/// Unless the page is raw, a longer key, value or cell is cut short.
const TEXT_MAX_BYTES: usize = 64 << 10;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = RecordPage)]
pub struct Page {
    records: Vec<Record>,
    schemas: Vec<TopicSchema>,
    /// The `offsets` with which to go on in the same direction.
    #[schema(value_type = BTreeMap<String, i64>)]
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
    visible_schemas: Vec<(SchemaRef, VisibleSchema)>,
}

#[derive(Serialize, ToSchema)]
struct Record {
    partition: u32,
    offset: i64,
    timestamp_ms: i64,
    #[schema(required)]
    key: Option<Payload>,
    #[schema(required)]
    value: Option<Payload>,
    /// Each is a name and a value.
    #[schema(value_type = Vec<Vec<Option<Payload>>>)]
    headers: Vec<(String, Option<Payload>)>,
    #[serde(flatten)]
    #[schema(value_type = RowChange)]
    change: Option<RowChange>,
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = Bytes)]
enum Payload {
    Text(String),
    Binary { base64: String },
}

#[derive(Serialize, ToSchema)]
struct RowChange {
    op: Option<&'static str>,
    position: Option<String>,
    /// An index into the page's `schemas`, whose columns the cells follow.
    #[schema(required = false)]
    schema: usize,
    before: Option<Vec<Option<String>>>,
    after: Option<Vec<Option<String>>>,
}

/// Cuts one record's texts short, and counts them.
struct Truncator {
    max_bytes: usize,
    size_bytes: usize,
    has_cut: bool,
}

impl Truncator {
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

    fn payload(&mut self, side: Side<'_>) -> Payload {
        match side.text() {
            Some(text) => Payload::Text(text[..text.floor_char_boundary(self.length(text.len()))].to_owned()),
            None => Payload::Binary { base64: BASE64_STANDARD.encode(&side.bytes[..self.length(side.bytes.len())]) },
        }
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
        let rendered = RenderedRecord::at(&block.batch, row, renderers).map_err(internal)?;
        let max_bytes = if self.is_raw { usize::MAX } else { TEXT_MAX_BYTES };
        let truncator = &mut Truncator { max_bytes, size_bytes: 0, has_cut: false };
        let [key, value] = rendered.sides().map(|side| Some(truncator.payload(side?)));
        let record = Record {
            partition,
            offset: block.offset(row).0,
            timestamp_ms: rendered.timestamp_ms,
            key,
            value,
            headers: (rendered.headers.into_iter())
                .map(|(name, value)| (truncator.text(name), value.map(|it| truncator.payload(Side::bare(&it)))))
                .collect(),
            change: if self.is_raw { None } else { self.change(block, row, truncator) },
            truncated: truncator.has_cut,
        };
        self.records.push(record);
        self.size_bytes += truncator.size_bytes;
        Ok(())
    }

    /// `None` for a produced record.
    fn change(&mut self, block: &Block, row: usize, truncator: &mut Truncator) -> Option<RowChange> {
        let known = self.visible_schemas.iter().position(|(schema, _)| schema == block.batch.schema_ref());
        let schema = known.unwrap_or(self.visible_schemas.len());
        if known.is_none() {
            let visible = VisibleSchema::of(block.batch.schema_ref()).ok()?;
            self.schemas.push(TopicSchema::of(&visible));
            self.visible_schemas.push((block.batch.schema(), visible));
        }
        let cells = self.visible_schemas.get(schema)?.1.bind(&block.batch).ok()?;
        let before = truncator.row(cells.before(row));
        let after = truncator.row(cells.after(row));
        Some(RowChange {
            op: cells.op(row).map(op_name),
            position: cells.position(row).map(str::to_owned),
            schema,
            before,
            after,
        })
    }

    pub(super) fn finish(&mut self, cursors: &[Cursor], is_backward: bool) {
        self.next = cursors.iter().map(|cursor| (cursor.number, cursor.offset.0)).collect();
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

fn op_name(op: Op) -> &'static str {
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
