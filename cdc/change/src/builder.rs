//! A batch of changes under construction. Here a database's update becomes one record or three, and a delete gets
//! its tombstone, so that every reader gives them alike.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{ArrowError, DataType, Fields, SchemaRef};

use super::layout::{self, SPECIAL_FIELDS};
use super::{ColumnBuilder, RowBuilder, Rows, TableSchema};

/// A record's kind. Its letter is what the `op` column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    Read = b'r',
    Create = b'c',
    Update = b'u',
    Delete = b'd',
    Truncate = b't',
    /// Follows a delete, and holds only its key, in `before`.
    Tombstone = b'x',
    Message = b'm',
}

impl Op {
    pub fn letter(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
            Self::Tombstone => "x",
            Self::Message => "m",
        }
    }

    pub fn parse(letter: &str) -> Option<Self> {
        if let [letter] = letter.as_bytes() { Self::from_byte(*letter) } else { None }
    }

    #[inline]
    pub fn from_byte(letter: u8) -> Option<Self> {
        Some(match letter {
            b'r' => Self::Read,
            b'c' => Self::Create,
            b'u' => Self::Update,
            b'd' => Self::Delete,
            b't' => Self::Truncate,
            b'x' => Self::Tombstone,
            b'm' => Self::Message,
            _ => return None,
        })
    }
}

/// Debezium's `source.snapshot`, for a record that is not from the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotMark {
    Inside,
    First,
    FirstInTable,
    LastInTable,
    Last,
    Incremental,
}

impl SnapshotMark {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Inside => "true",
            Self::First => "first",
            Self::FirstInTable => "first_in_data_collection",
            Self::LastInTable => "last_in_data_collection",
            Self::Last => "last",
            Self::Incremental => "incremental",
        }
    }
}

/// Where and when a change was made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    pub committed_at_us: i64,
    pub captured_at_us: i64,
    pub position: &'a str,
    pub sequence: u64,
    pub snapshot: Option<SnapshotMark>,
    pub has_gtid: bool,
    pub server_id: u32,
    pub file: &'a str,
    /// The offset in `file`, or the change's LSN.
    pub pos: u64,
    pub row: u32,
    pub thread: Option<u32>,
    pub query: Option<&'a str>,
    pub tx_id: Option<u32>,
    /// The LSN of the commit before this transaction's.
    pub previous_lsn: Option<u64>,
    /// The replication origin that made the change, and the LSN that it had there.
    pub replicated_from: Option<(&'a str, u64)>,
    /// How many events its transaction had before it: in all, and of its table. `None` without transaction metadata.
    pub events_before: Option<(u64, u64)>,
}

/// The columns beside the row images.
struct Envelope {
    timestamp: ColumnBuilder,
    op: ColumnBuilder,
    position: ColumnBuilder,
    sequence: ColumnBuilder,
    key_changed: ColumnBuilder,
    transaction_order: ColumnBuilder,
    table_order: ColumnBuilder,
    captured_at: ColumnBuilder,
    source_fields: Fields,
    source: Vec<ColumnBuilder>,
    size_bytes: usize,
}

const ENVELOPE_FIXED_BYTES: usize = 96;

impl Envelope {
    fn new(schema: &SchemaRef) -> Self {
        let source_fields = fields_of(schema, layout::SOURCE);
        Self {
            timestamp: ColumnBuilder::new(layout::instant_type()),
            op: ColumnBuilder::new(DataType::Utf8),
            position: ColumnBuilder::new(DataType::Utf8),
            sequence: ColumnBuilder::new(DataType::UInt64),
            key_changed: ColumnBuilder::new(DataType::Boolean),
            transaction_order: ColumnBuilder::new(DataType::UInt64),
            table_order: ColumnBuilder::new(DataType::UInt64),
            captured_at: ColumnBuilder::new(layout::instant_type()),
            source: source_fields.iter().map(|field| ColumnBuilder::new(field.data_type().clone())).collect(),
            source_fields,
            size_bytes: 0,
        }
    }

    fn columns(&mut self) -> impl Iterator<Item = &mut ColumnBuilder> {
        let Self {
            timestamp, op, position, sequence, key_changed, transaction_order, table_order, captured_at, ..
        } = self;
        let own = [timestamp, op, position, sequence, key_changed, transaction_order, table_order, captured_at];
        own.into_iter().chain(&mut self.source)
    }

    /// `ordinal` counts the events that one source row has become, from 1.
    #[inline]
    fn push(&mut self, op: Op, origin: &Origin, key_changed: bool, ordinal: u64) {
        self.timestamp.push(origin.committed_at_us);
        self.op.push_with(|letters| letters.push(op as u8));
        self.position.push_bytes(origin.position.as_bytes());
        self.sequence.push(origin.sequence);
        self.key_changed.push(u8::from(key_changed));
        self.transaction_order.push_option(origin.events_before.map(|(total, _)| total + ordinal));
        self.table_order.push_option(origin.events_before.map(|(_, table)| table + ordinal));
        self.captured_at.push(origin.captured_at_us);
        let mark = origin.snapshot.map(SnapshotMark::as_str);
        // The fields of MySQL's `source`, or of PostgreSQL's. With any others, `finish` fails.
        if let [snapshot, has_gtid, server_id, file, pos, row, thread, query] = self.source.as_mut_slice() {
            snapshot.push_text(mark);
            has_gtid.push(u8::from(origin.has_gtid));
            server_id.push(origin.server_id);
            file.push_bytes(origin.file.as_bytes());
            pos.push(origin.pos);
            row.push(origin.row);
            thread.push_option(origin.thread);
            query.push_text(origin.query);
        } else if let [snapshot, tx_id, lsn, previous_lsn, name, origin_lsn] = self.source.as_mut_slice() {
            snapshot.push_text(mark);
            tx_id.push_option(origin.tx_id);
            lsn.push(origin.pos);
            previous_lsn.push_option(origin.previous_lsn);
            name.push_text(origin.replicated_from.map(|(name, _)| name));
            origin_lsn.push_option(origin.replicated_from.map(|(_, lsn)| lsn));
        }
        self.size_bytes +=
            ENVELOPE_FIXED_BYTES + origin.position.len() + origin.file.len() + origin.query.map_or(0, str::len);
    }

    fn finish(&mut self, schema: &SchemaRef, before: Rows, after: Rows) -> Result<RecordBatch, ArrowError> {
        self.size_bytes = 0;
        let source = self.source.iter_mut().map(ColumnBuilder::finish).collect::<Result<_, _>>()?;
        let columns: Vec<ArrayRef> = vec![
            self.timestamp.finish()?,
            self.op.finish()?,
            self.position.finish()?,
            self.sequence.finish()?,
            Arc::new(before.values),
            Arc::new(after.values),
            Arc::new(StructArray::try_new(SPECIAL_FIELDS.clone(), vec![before.special, after.special], None)?),
            self.key_changed.finish()?,
            self.transaction_order.finish()?,
            self.table_order.finish()?,
            self.captured_at.finish()?,
            Arc::new(StructArray::try_new(self.source_fields.clone(), source, None)?),
        ];
        RecordBatch::try_new(schema.clone(), columns)
    }
}

/// What the batches of one schema version share. It is far smaller than a builder, which matters with many tables.
#[derive(Clone)]
pub struct Blueprint {
    schema: SchemaRef,
    row_fields: Fields,
    key: Vec<usize>,
    tombstones: bool,
}

impl Blueprint {
    pub fn new(table: &TableSchema, tombstones: bool) -> Result<Self, ArrowError> {
        let schema = layout::batch_schema(table)?;
        Ok(Self { row_fields: fields_of(&schema, layout::AFTER), schema, key: table.key.clone(), tombstones })
    }

    pub fn into_builder(self) -> ChangeBuilder {
        let Self { schema, row_fields, key, tombstones } = self;
        let (before, after) = (RowBuilder::with_fields(row_fields.clone()), RowBuilder::with_fields(row_fields));
        ChangeBuilder { envelope: Envelope::new(&schema), schema, key, tombstones, before, after }
    }
}

fn fields_of(schema: &SchemaRef, column: &str) -> Fields {
    match schema.column_with_name(column).map(|(_, field)| field.data_type()) {
        Some(DataType::Struct(fields)) => fields.clone(),
        _ => Fields::empty(),
    }
}

/// Decode a change's row images into [`ChangeBuilder::before`] and [`ChangeBuilder::after`], then name its kind.
pub struct ChangeBuilder {
    schema: SchemaRef,
    key: Vec<usize>,
    tombstones: bool,
    envelope: Envelope,
    pub before: RowBuilder,
    pub after: RowBuilder,
}

impl ChangeBuilder {
    pub fn new(table: &TableSchema, tombstones: bool) -> Result<Self, ArrowError> {
        Ok(Blueprint::new(table, tombstones)?.into_builder())
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn is_empty(&self) -> bool {
        self.after.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.envelope.size_bytes + self.before.size_bytes() + self.after.size_bytes()
    }

    /// Makes room for a batch like the last.
    pub fn expect_as_much(&mut self) {
        self.envelope.columns().for_each(ColumnBuilder::expect_as_much);
        self.before.expect_as_much();
        self.after.expect_as_much();
    }

    #[inline]
    pub fn insert(&mut self, origin: &Origin) {
        self.without_before(Op::Create, origin);
    }

    /// An update that keeps its key, and whose old row is not in the log.
    #[inline]
    pub fn update_without_before(&mut self, origin: &Origin) {
        self.without_before(Op::Update, origin);
    }

    #[inline]
    pub(crate) fn without_before(&mut self, op: Op, origin: &Origin) {
        self.before.push_absent();
        self.envelope.push(op, origin, false, 1);
    }

    #[inline]
    pub fn delete(&mut self, origin: &Origin) {
        self.after.push_absent();
        self.envelope.push(Op::Delete, origin, false, 1);
        if self.tombstones {
            self.before.repeat(self.before.len().saturating_sub(1), |column| self.key.contains(&column));
            self.after.push_absent();
            self.envelope.push(Op::Tombstone, origin, false, 1);
        }
    }

    /// Returns how many events the update is: two, a delete and a create, if it changes the key.
    #[inline]
    pub fn update(&mut self, origin: &Origin) -> u64 {
        let row = self.after.len().saturating_sub(1);
        if self.key.iter().all(|column| self.before.same(&self.after, row, *column)) {
            self.envelope.push(Op::Update, origin, false, 1);
            return 1;
        }
        let in_key = |column| self.key.contains(&column);
        self.envelope.push(Op::Delete, origin, true, 1);
        if self.tombstones {
            self.before.repeat(row, in_key);
            self.after.repeat(row, in_key);
            self.envelope.push(Op::Tombstone, origin, true, 1);
        }
        self.before.repeat(row, in_key);
        self.after.repeat(row, |_| true);
        self.envelope.push(Op::Create, origin, true, 2);
        2
    }

    pub fn truncate(&mut self, origin: &Origin) {
        self.before.push_absent();
        self.after.push_absent();
        self.envelope.push(Op::Truncate, origin, false, 1);
    }

    /// Takes the changes, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        self.envelope.finish(&self.schema, self.before.finish()?, self.after.finish()?)
    }

    /// A batch of rows that a snapshot read.
    pub fn reads(
        schema: &SchemaRef,
        rows: Rows,
        origin: &Origin,
        mark: impl Fn(usize) -> SnapshotMark,
    ) -> Result<RecordBatch, ArrowError> {
        let mut envelope = Envelope::new(schema);
        let marks: Vec<_> = (0..rows.len()).map(mark).collect();
        for alike in marks.chunk_by(SnapshotMark::eq) {
            envelope.push(Op::Read, &Origin { snapshot: alike.first().copied(), ..*origin }, false, 1);
            envelope.columns().for_each(|column| column.repeat_last(alike.len() - 1));
        }
        envelope.finish(schema, rows.absent(), rows)
    }

    /// A batch that removes rows. `ops` repeat, one for each row.
    pub fn removals(schema: &SchemaRef, rows: Rows, origin: &Origin, ops: &[Op]) -> Result<RecordBatch, ArrowError> {
        let (mut envelope, absent) = (Envelope::new(schema), rows.absent());
        ops.iter().cycle().take(rows.len()).for_each(|op| envelope.push(*op, origin, false, 1));
        envelope.finish(schema, rows, absent)
    }
}
