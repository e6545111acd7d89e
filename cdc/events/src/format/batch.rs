//! A batch with its columns downcast, and what can be asked of each of its rows.

use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow_schema::ArrowError;
use bumpalo::Bump;
use change::{Op, SNAPSHOT_FIELD, layout, special};

use super::cells::{Cells, Common};
use super::datum::Datum;
use super::repeats::Repeats;

const DELETE: u8 = Op::Delete as u8;
const TOMBSTONE: u8 = Op::Tombstone as u8;
const UPDATE: u8 = Op::Update as u8;
const TRUNCATE: u8 = Op::Truncate as u8;

/// An index into the fields of `source`.
pub type SourceColumn = u8;

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Before,
    After,
    /// `before` for a delete and its tombstone, and otherwise `after`.
    Latest,
}

/// What a batch says about a change, besides its row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Op,
    Deleted,
    /// The same as a boolean.
    IsDeleted,
    CommittedAt,
    CapturedAt,
    Position,
    TransactionOrder,
    TableOrder,
    Snapshot,
    SnapshotOrFalse,
    Source(SourceColumn),
    /// A [`Datum::NumberPair`].
    SourcePair(SourceColumn, SourceColumn),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Always,
    HasBefore,
    HasAfter,
    HasRow,
    Deleted,
    Tombstone,
    NotTombstone,
    /// The delete and the tombstone that a change of key makes.
    KeyLeft,
    /// The create that it makes.
    KeyTaken,
    InTransaction,
    SourceFlag(SourceColumn),
    /// An update that has a value in this column of `source`.
    Described(SourceColumn),
    /// This column has an array of several dimensions.
    HasShape(u32),
}

impl Detail {
    /// Whether it is the same for all the rows that [`Batch::end_of_run`] gives for these `repeated` columns.
    pub fn is_repeated(self, repeated: &[SourceColumn]) -> bool {
        match self {
            Self::CommittedAt | Self::CapturedAt | Self::Position | Self::Snapshot | Self::SnapshotOrFalse => true,
            Self::Source(column) => repeated.contains(&column),
            Self::Op
            | Self::Deleted
            | Self::IsDeleted
            | Self::TransactionOrder
            | Self::TableOrder
            | Self::SourcePair(..) => false,
        }
    }
}

pub struct Batch<'a> {
    before: Vec<Cells<'a>>,
    after: Vec<Cells<'a>>,
    /// A letter for each row.
    ops: &'a [u8],
    key_changed: &'a BooleanArray,
    committed_at: &'a [i64],
    captured_at: &'a [i64],
    position: &'a StringArray,
    transaction_order: &'a UInt64Array,
    table_order: &'a UInt64Array,
    snapshot: &'a StringArray,
    source: Vec<Cells<'a>>,
    special: [&'a StringArray; 2],
    before_row: &'a StructArray,
    /// Holds the texts that are computed.
    pub scratch: Bump,
}

impl<'a> Batch<'a> {
    pub fn bind(batch: &'a RecordBatch) -> Result<Self, ArrowError> {
        macro_rules! column {
            ($parent:expr, $name:expr) => {
                downcast($parent.column_by_name($name), $name)?
            };
        }
        let structure = |name| downcast::<StructArray>(batch.column_by_name(name), name);
        let fields = |name| structure(name)?.columns().iter().map(Cells::bind).collect::<Result<_, _>>();
        let instants = |name| downcast::<TimestampMicrosecondArray>(batch.column_by_name(name), name);
        let source = structure(layout::SOURCE)?;
        let special = structure(layout::SPECIAL)?;
        Ok(Self {
            before: fields(layout::BEFORE)?,
            after: fields(layout::AFTER)?,
            ops: layout::op_letters(batch)?,
            key_changed: column!(batch, layout::KEY_CHANGED),
            committed_at: instants(layout::TIMESTAMP)?.values(),
            captured_at: instants(layout::CAPTURED_AT)?.values(),
            position: column!(batch, layout::POSITION),
            transaction_order: column!(batch, layout::TRANSACTION_ORDER),
            table_order: column!(batch, layout::TABLE_ORDER),
            snapshot: column!(source, SNAPSHOT_FIELD),
            source: fields(layout::SOURCE)?,
            special: [column!(special, layout::BEFORE), column!(special, layout::AFTER)],
            before_row: structure(layout::BEFORE)?,
            scratch: Bump::new(),
        })
    }

    #[inline]
    fn op(&self, row: usize) -> u8 {
        self.ops[row]
    }

    #[inline]
    pub fn class_index(&self, row: usize) -> usize {
        class_index(self.op(row), self.key_changed.value(row))
    }

    /// The letter of the envelope's `op`.
    #[inline]
    pub fn served_op(&self, row: usize) -> u8 {
        if self.op(row) == TOMBSTONE { DELETE } else { self.op(row) }
    }

    #[inline]
    fn source(&self, column: SourceColumn) -> Option<&Cells<'a>> {
        self.source.get(usize::from(column))
    }

    #[inline]
    pub fn source_number(&self, column: SourceColumn, row: usize) -> Option<u64> {
        self.source(column)?.unsigned(row)
    }

    #[inline]
    pub fn position(&self, row: usize) -> &'a str {
        self.position.value(row)
    }

    #[inline]
    pub fn holds(&self, when: When, row: usize) -> bool {
        match when {
            When::Always => true,
            When::HasBefore => matches!(self.op(row), UPDATE | DELETE) && self.before_row.is_valid(row),
            When::HasAfter => !matches!(self.op(row), DELETE | TOMBSTONE | TRUNCATE),
            When::HasRow => self.op(row) != TRUNCATE,
            When::Deleted => matches!(self.op(row), DELETE | TOMBSTONE),
            When::Tombstone => self.op(row) == TOMBSTONE,
            When::NotTombstone => self.op(row) != TOMBSTONE,
            When::KeyLeft => self.key_changed.value(row) && self.holds(When::Deleted, row),
            When::KeyTaken => self.key_changed.value(row) && !self.holds(When::Deleted, row),
            When::HasShape(column) => self.shape(column as usize, row).is_some(),
            When::InTransaction => self.transaction_order.is_valid(row),
            When::Described(column) => self.op(row) == UPDATE && !self.detail(Detail::Source(column), row).is_null(),
            When::SourceFlag(column) => self.source(column).is_some_and(|flags| flags.is_true(row)),
        }
    }

    #[inline]
    pub fn is_before(&self, side: Side, row: usize) -> bool {
        match side {
            Side::Before => true,
            Side::After => false,
            Side::Latest => self.holds(When::Deleted, row),
        }
    }

    /// The text of a value that its column's type cannot hold.
    #[inline]
    pub fn special(&self, side: Side, column: usize, row: usize) -> Option<&'a str> {
        let object = optional_text(self.special[usize::from(!self.is_before(side, row))], row)?;
        special::find(object, self.before_row.fields().get(column)?.name())
    }

    #[inline]
    pub fn cell(&self, side: Side, column: usize, row: usize) -> Datum<'a> {
        let image = if self.is_before(side, row) { &self.before } else { &self.after };
        image.get(column).map_or(Datum::Null, |column| column.get(row))
    }

    pub fn shape(&self, column: usize, row: usize) -> Option<&'a str> {
        special::shape(self.special(Side::Latest, column, row)?)
    }

    /// See [`Cells::common`].
    #[inline(always)]
    pub(super) fn common(&self, side: Side, column: usize, row: usize) -> Option<Common<'a>> {
        if self.is_before(side, row) { &self.before } else { &self.after }.get(column)?.common(row)
    }

    #[inline]
    pub fn committed_at_us(&self, row: usize) -> i64 {
        self.committed_at[row]
    }

    #[inline]
    pub fn detail(&self, detail: Detail, row: usize) -> Datum<'a> {
        let text = |array: &'a StringArray| optional_text(array, row).map_or(Datum::Null, Datum::Text);
        let count =
            |array: &UInt64Array| if array.is_valid(row) { Datum::Unsigned(array.value(row)) } else { Datum::Null };
        match detail {
            Detail::Op => Op::from_byte(self.served_op(row)).map_or(Datum::Null, |op| Datum::Text(op.letter())),
            Detail::Deleted => Datum::Text(if self.holds(When::Deleted, row) { "true" } else { "false" }),
            Detail::IsDeleted => Datum::Boolean(self.holds(When::Deleted, row)),
            Detail::CommittedAt => Datum::Integer(self.committed_at[row]),
            Detail::CapturedAt => Datum::Integer(self.captured_at[row]),
            Detail::Position => text(self.position),
            Detail::TransactionOrder => count(self.transaction_order),
            Detail::TableOrder => count(self.table_order),
            Detail::Snapshot => text(self.snapshot),
            Detail::SnapshotOrFalse => Datum::Text(optional_text(self.snapshot, row).unwrap_or("false")),
            Detail::Source(column) => self.source(column).map_or(Datum::Null, |cells| cells.get(row)),
            Detail::SourcePair(first, second) => {
                Datum::NumberPair(self.source_number(first, row), self.source_number(second, row).unwrap_or(0))
            }
        }
    }

    /// The end of some rows from `row` on that agree in all that [`Detail::is_repeated`], as those of a log event do.
    pub fn end_of_run(&self, row: usize, repeated: &[SourceColumn]) -> usize {
        let columns = repeated.iter().filter_map(|column| self.source(*column));
        let run = columns.fold(Repeats::from(row, self.ops.len()), Repeats::cells);
        run.values(self.committed_at).values(self.captured_at).texts(self.position).texts(self.snapshot).end
    }
}

fn downcast<'a, T: 'static>(array: Option<&'a ArrayRef>, name: &str) -> Result<&'a T, ArrowError> {
    let malformed = || ArrowError::SchemaError(format!("`{name}` is missing or has another type"));
    array.and_then(|array| array.as_any().downcast_ref()).ok_or_else(malformed)
}

#[inline]
fn optional_text(array: &StringArray, row: usize) -> Option<&str> {
    array.is_valid(row).then(|| array.value(row))
}

/// With whether a key changes, these make the classes of records.
pub const CLASS_OPS: [Op; 7] = [Op::Create, Op::Read, Op::Update, Op::Delete, Op::Tombstone, Op::Truncate, Op::Message];

#[inline]
pub fn class_index(op: u8, is_key_change: bool) -> usize {
    2 * CLASS_OPS.iter().position(|known| *known as u8 == op).unwrap_or(0) + usize::from(is_key_change)
}
