//! A batch with its columns downcast, so that reading a value is a match and an index.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type,
    UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, ListArray, RecordBatch, StringArray, StructArray, UInt64Array,
};
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use change::{Op, layout, special};

use super::datum::Datum;
use super::node::{Detail, Side, When};
use super::origin::{Source, downcast, optional_text};
use super::postgres::List;
use super::repeats::Repeats;

const DELETE: u8 = Op::Delete as u8;
const TOMBSTONE: u8 = Op::Tombstone as u8;
const UPDATE: u8 = Op::Update as u8;
const TRUNCATE: u8 = Op::Truncate as u8;

pub struct Batch<'a> {
    before: Vec<Column<'a>>,
    after: Vec<Column<'a>>,
    /// A letter for each row.
    ops: &'a [u8],
    key_changed: &'a BooleanArray,
    committed_at: &'a [i64],
    captured_at: &'a [i64],
    position: &'a StringArray,
    transaction_order: &'a UInt64Array,
    table_order: &'a UInt64Array,
    snapshot: &'a StringArray,
    source: Source<'a>,
    special: [&'a StringArray; 2],
    before_row: &'a StructArray,
}

impl<'a> Batch<'a> {
    pub fn bind(batch: &'a RecordBatch) -> Result<Self, ArrowError> {
        macro_rules! column {
            ($parent:expr, $name:expr) => {
                downcast($parent.column_by_name($name), $name)?
            };
        }
        let structure = |name| downcast::<StructArray>(batch.column_by_name(name), name);
        let image = |name| structure(name)?.columns().iter().map(Column::bind).collect::<Result<_, _>>();
        let instants = |name| downcast::<arrow_array::TimestampMicrosecondArray>(batch.column_by_name(name), name);
        let (source, special) = (structure(layout::SOURCE)?, structure(layout::SPECIAL)?);
        Ok(Self {
            before: image(layout::BEFORE)?,
            after: image(layout::AFTER)?,
            ops: layout::op_letters(batch)?,
            key_changed: column!(batch, layout::KEY_CHANGED),
            committed_at: instants(layout::TIMESTAMP)?.values(),
            captured_at: instants(layout::CAPTURED_AT)?.values(),
            position: column!(batch, layout::POSITION),
            transaction_order: column!(batch, layout::TRANSACTION_ORDER),
            table_order: column!(batch, layout::TABLE_ORDER),
            snapshot: column!(source, "snapshot"),
            source: Source::bind(source)?,
            special: [column!(special, layout::BEFORE), column!(special, layout::AFTER)],
            before_row: structure(layout::BEFORE)?,
        })
    }

    #[inline]
    fn op(&self, row: usize) -> u8 {
        self.ops[row]
    }

    /// The letter of the envelope's `op`.
    #[inline]
    pub fn served_op(&self, row: usize) -> u8 {
        if self.op(row) == TOMBSTONE { DELETE } else { self.op(row) }
    }

    #[inline]
    pub fn row_in_event(&self, row: usize) -> Option<u32> {
        self.source.row_in_event(row)
    }

    #[inline]
    pub fn holds(&self, when: When, row: usize) -> bool {
        match when {
            When::HasBefore => matches!(self.op(row), UPDATE | DELETE) && self.before_row.is_valid(row),
            When::HasAfter => !matches!(self.op(row), DELETE | TOMBSTONE | TRUNCATE),
            When::HasRow => self.op(row) != TRUNCATE,
            When::Deleted => matches!(self.op(row), DELETE | TOMBSTONE),
            When::Tombstone => self.op(row) == TOMBSTONE,
            When::NotTombstone => self.op(row) != TOMBSTONE,
            When::KeyLeft => self.key_changed.value(row) && self.holds(When::Deleted, row),
            When::KeyTaken => self.key_changed.value(row) && !self.holds(When::Deleted, row),
            When::InTransaction => self.transaction_order.is_valid(row),
            When::HasGtid => self.source.has_gtid(row),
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

    /// The cell, if it is of one of the commonest types and not null. That is quicker than making a [`Datum`].
    #[inline(always)]
    pub fn plain(&self, side: Side, column: usize, row: usize) -> Option<Plain<'a>> {
        let column = if self.is_before(side, row) { &self.before } else { &self.after }.get(column)?;
        match column.values {
            _ if column.nulls.is_some_and(|nulls| nulls.is_null(row)) => None,
            Values::Int32(values) => Some(Plain::Integer(values[row].into())),
            Values::Int64(values) => Some(Plain::Integer(values[row])),
            Values::Text(values) => Some(Plain::Text(values.value(row))),
            _ => None,
        }
    }

    #[inline]
    pub fn committed_at_us(&self, row: usize) -> i64 {
        self.committed_at[row]
    }

    #[inline]
    pub fn detail(&self, detail: Detail, row: usize) -> Datum<'a> {
        let text = |array| optional_text(array, row).map_or(Datum::Null, Datum::Text);
        let count =
            |array: &UInt64Array| if array.is_valid(row) { Datum::Unsigned(array.value(row)) } else { Datum::Null };
        match detail {
            Detail::Op => Op::from_byte(self.served_op(row)).map_or(Datum::Null, |op| Datum::Text(op.letter())),
            Detail::Deleted => Datum::Text(if self.holds(When::Deleted, row) { "true" } else { "false" }),
            Detail::CommittedAt => Datum::Integer(self.committed_at[row]),
            Detail::CapturedAt => Datum::Integer(self.captured_at[row]),
            Detail::Position => text(self.position),
            Detail::TransactionOrder => count(self.transaction_order),
            Detail::TableOrder => count(self.table_order),
            Detail::Snapshot => text(self.snapshot),
            Detail::SnapshotOrFalse => Datum::Text(optional_text(self.snapshot, row).unwrap_or("false")),
            Detail::TransactionId => self.source.transaction_id(self.position.value(row), row),
            other => self.source.detail(other, row),
        }
    }

    /// The end of some rows from `row` on that agree in all that [`Detail::is_steady`], as those of a log event do.
    pub fn end_of_origin(&self, row: usize) -> usize {
        let repeats = self.source.narrow(Repeats::from(row, self.ops.len()));
        repeats.values(self.committed_at).values(self.captured_at).texts(self.position).texts(self.snapshot).end
    }
}

pub enum Plain<'a> {
    Integer(i64),
    Text(&'a str),
}

pub struct Column<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Boolean(&'a BooleanArray),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    UInt8(&'a [u8]),
    UInt16(&'a [u16]),
    UInt32(&'a [u32]),
    UInt64(&'a [u64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal128(&'a [i128], i8),
    Decimal256(&'a [i256], i8),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    List(&'a ListArray),
}

impl<'a> Column<'a> {
    pub fn bind(array: &'a ArrayRef) -> Result<Self, ArrowError> {
        macro_rules! values {
            ($type:ty) => {
                array.as_primitive::<$type>().values()
            };
        }
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Int8 => Values::Int8(values!(Int8Type)),
            DataType::Int16 => Values::Int16(values!(Int16Type)),
            DataType::Int32 => Values::Int32(values!(Int32Type)),
            DataType::Int64 => Values::Int64(values!(Int64Type)),
            DataType::UInt8 => Values::UInt8(values!(UInt8Type)),
            DataType::UInt16 => Values::UInt16(values!(UInt16Type)),
            DataType::UInt32 => Values::UInt32(values!(UInt32Type)),
            DataType::UInt64 => Values::UInt64(values!(UInt64Type)),
            DataType::Float32 => Values::Float32(values!(Float32Type)),
            DataType::Float64 => Values::Float64(values!(Float64Type)),
            DataType::Date32 => Values::Int32(values!(Date32Type)),
            DataType::Duration(TimeUnit::Microsecond) => Values::Int64(values!(DurationMicrosecondType)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Values::Int64(values!(TimestampMicrosecondType)),
            DataType::Decimal128(_, scale) => Values::Decimal128(values!(Decimal128Type), *scale),
            DataType::Decimal256(_, scale) => Values::Decimal256(values!(Decimal256Type), *scale),
            DataType::Utf8 => Values::Text(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::Time64(TimeUnit::Microsecond) => Values::Int64(values!(Time64MicrosecondType)),
            DataType::List(_) => Values::List(array.as_list()),
            other => return Err(ArrowError::SchemaError(format!("no column of a change has the type {other}"))),
        };
        Ok(Self { nulls: array.nulls(), values })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Datum<'a> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return Datum::Null;
        }
        match self.values {
            Values::Boolean(values) => Datum::Boolean(values.value(row)),
            Values::Int8(values) => Datum::Integer(values[row].into()),
            Values::Int16(values) => Datum::Integer(values[row].into()),
            Values::Int32(values) => Datum::Integer(values[row].into()),
            Values::Int64(values) => Datum::Integer(values[row]),
            Values::UInt8(values) => Datum::Integer(values[row].into()),
            Values::UInt16(values) => Datum::Integer(values[row].into()),
            Values::UInt32(values) => Datum::Integer(values[row].into()),
            Values::UInt64(values) => Datum::Unsigned(values[row]),
            Values::Float32(values) => Datum::Float32(values[row]),
            Values::Float64(values) => Datum::Float64(values[row]),
            Values::Decimal128(values, scale) => {
                Datum::Decimal { unscaled: i256::from_i128(values[row]), scale, numeric: false }
            }
            Values::Decimal256(values, scale) => Datum::Decimal { unscaled: values[row], scale, numeric: false },
            Values::Text(values) => Datum::Text(values.value(row)),
            Values::Bytes(values) => Datum::Bytes(values.value(row)),
            Values::List(lists) => {
                Datum::List(List::new(lists.values(), lists.offsets()[row], lists.offsets()[row + 1]))
            }
        }
    }
}
