//! One column, downcast, so that reading a value is a match and an index.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type,
    UInt64Type,
};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, ListArray, StringArray};
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use super::datum::{Conversion, Datum, List};

pub(super) enum Common<'a> {
    Integer(i64),
    Text(&'a str),
}

pub struct Cells<'a> {
    pub(super) nulls: Option<&'a NullBuffer>,
    pub(super) values: Values<'a>,
}

pub(super) enum Values<'a> {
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

impl<'a> Cells<'a> {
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
                let range = (lists.offsets()[row], lists.offsets()[row + 1]);
                Datum::List(List { items: lists.values(), range, specials: "", conversion: &Conversion::AS_STORED })
            }
        }
    }

    /// The cell, if it is of one of the commonest types and not null. That is quicker than making a [`Datum`].
    #[inline(always)]
    pub(super) fn common(&self, row: usize) -> Option<Common<'a>> {
        match self.values {
            _ if self.nulls.is_some_and(|nulls| nulls.is_null(row)) => None,
            Values::Int32(values) => Some(Common::Integer(values[row].into())),
            Values::Int64(values) => Some(Common::Integer(values[row])),
            Values::Text(values) => Some(Common::Text(values.value(row))),
            _ => None,
        }
    }

    /// The cell, if it is a number of a type that `source` has.
    #[inline]
    pub(super) fn unsigned(&self, row: usize) -> Option<u64> {
        match self.values {
            _ if self.nulls.is_some_and(|nulls| nulls.is_null(row)) => None,
            Values::UInt32(values) => Some(values[row].into()),
            Values::UInt64(values) => Some(values[row]),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn is_true(&self, row: usize) -> bool {
        matches!(self.values, Values::Boolean(flags) if flags.value(row))
    }
}

/// A list's items, converted.
pub(super) fn items(list: List<'_>) -> impl Iterator<Item = Datum<'_>> {
    let Conversion { codec, special, .. } = *list.conversion;
    let cells = Cells::bind(list.items).ok();
    let specials = list.specials.split(',').filter_map(|special| special.split_once('='));
    let mut specials = specials.map(|(index, text)| (index.parse().ok(), text)).peekable();
    (list.range.0..list.range.1).enumerate().map(move |(index, item)| {
        match specials.next_if(|(place, _)| *place == Some(index)) {
            Some((_, text)) => special(codec, text),
            None => codec.apply(cells.as_ref().map_or(Datum::Null, |cells| cells.get(item as usize))),
        }
    })
}
