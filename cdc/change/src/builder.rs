//! A batch of changes under construction. Here a database's update becomes one record or three, and a delete gets
//! its tombstone, so that every reader gives them alike.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{ArrowError, DataType, Fields, SchemaRef};

use crate::cell::Cell;
use crate::column::ColumnBuilder;
use crate::layout::{self, SPECIAL_FIELDS};
use crate::op::Op;
use crate::origin::{Origin, SnapshotMark, SourceValues};
use crate::row::{RowBuilder, Rows};
use crate::table::TableSchema;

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
    fn push(&mut self, op: Op, origin: &Origin<impl SourceValues>, key_changed: bool, ordinal: u64) {
        self.timestamp.push(origin.committed_at_us);
        self.op.push_with(|letters| letters.push(op as u8));
        self.position.push_bytes(origin.position.as_bytes());
        self.sequence.push(origin.sequence);
        self.key_changed.push(u8::from(key_changed));
        self.transaction_order.push_option(origin.events_before.map(|(total, _)| total + ordinal));
        self.table_order.push_option(origin.events_before.map(|(_, table)| table + ordinal));
        self.captured_at.push(origin.captured_at_us);
        if let [snapshot, own @ ..] = self.source.as_mut_slice() {
            snapshot.push_text(origin.snapshot.map(SnapshotMark::as_str));
            origin.source.push(own);
        }
        self.size_bytes += ENVELOPE_FIXED_BYTES + origin.position.len() + origin.source.text_bytes();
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
pub struct BuilderTemplate {
    schema: SchemaRef,
    row_fields: Fields,
    key: Vec<usize>,
    tombstones: bool,
}

impl BuilderTemplate {
    pub fn new(table: &TableSchema, tombstones: bool) -> Result<Self, ArrowError> {
        let schema = layout::batch_schema(table)?;
        Ok(Self { row_fields: fields_of(&schema, layout::AFTER), schema, key: table.key.clone(), tombstones })
    }

    pub fn into_builder(self) -> ChangeBuilder {
        let Self { schema, row_fields, key, tombstones } = self;
        let before = RowBuilder::with_fields(row_fields.clone());
        let after = RowBuilder::with_fields(row_fields);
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
        Ok(BuilderTemplate::new(table, tombstones)?.into_builder())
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
    pub fn insert(&mut self, origin: &Origin<impl SourceValues>) {
        self.without_before(Op::Create, origin);
    }

    /// An update that keeps its key, and whose old row is not in the log.
    #[inline]
    pub fn update_without_before(&mut self, origin: &Origin<impl SourceValues>) {
        self.without_before(Op::Update, origin);
    }

    #[inline]
    pub(crate) fn without_before(&mut self, op: Op, origin: &Origin<impl SourceValues>) {
        self.before.push_absent();
        self.envelope.push(op, origin, false, 1);
    }

    #[inline]
    pub fn delete(&mut self, origin: &Origin<impl SourceValues>) {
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
    pub fn update(&mut self, origin: &Origin<impl SourceValues>) -> u64 {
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

    /// Appends the change from one row to another, and returns how many events it is.
    pub fn change(&mut self, old: Option<&[Cell]>, new: Option<&[Cell]>, origin: &Origin<impl SourceValues>) -> u64 {
        old.inspect(|row| self.before.push_row(row));
        new.inspect(|row| self.after.push_row(row));
        match (old, new) {
            (Some(_), Some(_)) => return self.update(origin),
            (Some(_), None) => self.delete(origin),
            (None, Some(_)) => self.insert(origin),
            (None, None) => return 0,
        }
        1
    }

    pub fn truncate(&mut self, origin: &Origin<impl SourceValues>) {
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
        origin: &Origin<impl SourceValues + Copy>,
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
    pub fn removals(
        schema: &SchemaRef,
        rows: Rows,
        origin: &Origin<impl SourceValues>,
        ops: &[Op],
    ) -> Result<RecordBatch, ArrowError> {
        let mut envelope = Envelope::new(schema);
        let absent = rows.absent();
        ops.iter().cycle().take(rows.len()).for_each(|op| envelope.push(*op, origin, false, 1));
        envelope.finish(schema, rows, absent)
    }
}
