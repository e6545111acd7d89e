//! One column under construction.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringArray, downcast_primitive};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, MutableBuffer, NullBuffer, NullBufferBuilder, OffsetBuffer, ScalarBuffer,
};
use arrow_schema::{ArrowError, DataType};

/// Appends values straight into Arrow's buffers. Unlike Arrow's builders it is one type for all columns, it can
/// look back at its last value, and it holds no memory while empty, which matters with thousands of tables.
pub struct ColumnBuilder {
    data_type: DataType,
    /// Bytes per value, or zero where the length varies.
    width: usize,
    fixed: MutableBuffer,
    bytes: Vec<u8>,
    /// Where each value ends: in `bytes`, or for a list in `items`. Too large an end wraps, and `finish` then fails.
    ends: Vec<i32>,
    items: Option<Box<ColumnBuilder>>,
    nulls: NullBufferBuilder,
    /// The nulls since the last value, which are only counted: many columns have nothing else.
    trailing_nulls: usize,
    /// The length of the last array that was taken, and its bytes of text.
    last_size: (usize, usize),
}

impl ColumnBuilder {
    pub fn new(data_type: DataType) -> Self {
        let width = if data_type == DataType::Boolean { 1 } else { data_type.primitive_width().unwrap_or(0) };
        let items = match &data_type {
            DataType::List(item) => Some(Box::new(Self::new(item.data_type().clone()))),
            _ => None,
        };
        Self {
            data_type,
            width,
            fixed: MutableBuffer::new(0),
            bytes: Vec::new(),
            ends: Vec::new(),
            items,
            nulls: NullBufferBuilder::new(0),
            trailing_nulls: 0,
            last_size: (0, 0),
        }
    }

    /// Makes room for an eighth more than the last array held, so that a run of like batches is never moved.
    pub(crate) fn expect_as_much(&mut self) {
        let (count, bytes) = self.last_size;
        let count = count + count / 8;
        self.fixed.reserve(count * self.width);
        self.bytes.reserve(bytes + bytes / 8);
        self.ends.reserve(if self.width == 0 { count + 1 } else { 0 });
    }

    /// Appends a fixed-width value of the column's native type; a `u8` for a Boolean.
    #[inline]
    pub fn push<T: ArrowNativeType>(&mut self, value: T) {
        self.write_nulls();
        self.fixed.push(value);
        self.nulls.append_non_null();
    }

    /// Appends text, which must be UTF-8, or bytes.
    #[inline]
    pub fn push_bytes(&mut self, value: &[u8]) {
        self.push_with(|out| out.extend_from_slice(value));
    }

    /// Appends whatever `write` adds to the end of the buffer, as one text or bytes value.
    #[inline]
    pub fn push_with<R>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        self.write_nulls();
        let result = write(&mut self.bytes);
        self.ends.push(self.bytes.len() as i32);
        self.nulls.append_non_null();
        result
    }

    /// Appends whatever `write` appends to the items, as one list. `None` if this is not a column of lists.
    pub fn push_list<R>(&mut self, write: impl FnOnce(&mut Self) -> R) -> Option<R> {
        self.write_nulls();
        let result = write(self.items.as_mut()?);
        self.ends.push(self.end() as i32);
        self.nulls.append_non_null();
        Some(result)
    }

    #[inline]
    fn end(&self) -> usize {
        self.items.as_ref().map_or(self.bytes.len(), |items| items.nulls.len() + items.trailing_nulls)
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.trailing_nulls += 1;
    }

    #[inline]
    fn write_nulls(&mut self) {
        if self.trailing_nulls > 0 {
            self.write_some_nulls();
        }
    }

    #[inline(never)]
    fn write_some_nulls(&mut self) {
        let count = mem::take(&mut self.trailing_nulls);
        if self.width == 0 {
            self.ends.resize(self.ends.len() + count, self.end() as i32);
        } else {
            self.fixed.extend_zeros(count * self.width);
        }
        self.nulls.append_n_nulls(count);
    }

    #[inline]
    pub fn push_option<T: ArrowNativeType>(&mut self, value: Option<T>) {
        match value {
            Some(value) => self.push(value),
            None => self.push_null(),
        }
    }

    #[inline]
    pub fn push_text(&mut self, value: Option<&str>) {
        match value {
            Some(text) => self.push_bytes(text.as_bytes()),
            None => self.push_null(),
        }
    }

    fn range(&self, row: usize) -> Option<Range<usize>> {
        if row >= self.nulls.len() || !self.nulls.is_valid(row) {
            return None;
        }
        if self.width > 0 {
            return Some(row * self.width..(row + 1) * self.width);
        }
        let start = row.checked_sub(1).map_or(Some(&0), |previous| self.ends.get(previous))?;
        Some(usize::try_from(*start).ok()?..usize::try_from(*self.ends.get(row)?).ok()?)
    }

    /// Whether an appended value equals one of another column of the same type.
    pub(crate) fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let (Some(items), Some(other_items)) = (&self.items, &other.items) else {
            return self.get(row) == other.get(other_row);
        };
        match (self.range(row), other.range(other_row)) {
            (Some(own), Some(others)) => own.map(|item| items.get(item)).eq(others.map(|item| other_items.get(item))),
            (own, others) => own == others,
        }
    }

    /// The bytes of an appended value that is not a list, or `None` if it is null.
    pub(crate) fn get(&self, row: usize) -> Option<&[u8]> {
        let values = if self.width == 0 { &self.bytes } else { self.fixed.as_slice() };
        values.get(self.range(row)?)
    }

    /// An appended value, as a cell holds it.
    pub(crate) fn stored(&self, row: usize) -> Option<Vec<u8>> {
        let Some(items) = &self.items else { return self.get(row).map(<[u8]>::to_vec) };
        let mut bytes = Vec::new();
        self.range(row)?.for_each(|item| push_item(items.get(item), &mut bytes));
        Some(bytes)
    }

    /// Appends a value as a cell holds it. One of another width makes `finish` fail.
    pub(crate) fn push_stored(&mut self, value: Option<&[u8]>) {
        match value {
            None => self.push_null(),
            Some(mut rest) if self.items.is_some() => {
                self.push_list(|items| {
                    while let Some((length, after)) = rest.split_first_chunk() {
                        let length = u32::from_le_bytes(*length);
                        rest = after;
                        items.push_stored(if length == NULL_ITEM { None } else { rest.split_off(..length as usize) });
                    }
                });
            }
            Some(bytes) if self.width == 0 => self.push_bytes(bytes),
            Some(bytes) => {
                self.write_nulls();
                self.fixed.extend_from_slice(bytes);
                self.nulls.append_non_null();
            }
        }
    }

    /// Drops what was appended, and keeps the room for it.
    pub(crate) fn clear(&mut self) {
        self.fixed.clear();
        self.bytes.clear();
        self.ends.clear();
        self.items.iter_mut().for_each(|items| items.clear());
        self.nulls = NullBufferBuilder::new(0);
        self.trailing_nulls = 0;
    }

    /// Appends a copy of an earlier value.
    pub(crate) fn repeat(&mut self, row: usize) {
        match self.range(row) {
            None => self.push_null(),
            Some(range) if self.items.is_some() => {
                self.push_list(|items| range.for_each(|item| items.repeat(item)));
            }
            Some(range) if self.width == 0 => self.push_with(|out| out.extend_from_within(range)),
            Some(range) => {
                self.write_nulls();
                let end = self.fixed.len();
                self.fixed.extend_zeros(self.width);
                self.fixed.as_slice_mut().copy_within(range, end);
                self.nulls.append_non_null();
            }
        }
    }

    /// Appends `count` copies of the last value, which is not a list.
    pub(crate) fn repeat_last(&mut self, count: usize) {
        let last = self.nulls.len().checked_sub(1).filter(|_| self.trailing_nulls == 0);
        let Some(value) = last.and_then(|last| self.get(last)) else { return self.trailing_nulls += count };
        let copies = value.repeat(count);
        let length = value.len();
        let start = self.bytes.len();
        if self.width == 0 {
            self.bytes.extend_from_slice(&copies);
            self.ends.extend((1..=count).map(|copy| (start + copy * length) as i32));
        } else {
            self.fixed.extend_from_slice(&copies);
        }
        self.nulls.append_n_non_nulls(count);
    }

    pub(crate) fn size_bytes(&self) -> usize {
        let items = self.items.as_ref().map_or(0, |items| items.size_bytes());
        let value_bytes = if self.width == 0 { size_of::<i32>() } else { self.width };
        (self.nulls.len() + self.trailing_nulls) * value_bytes + self.bytes.len() + items
    }

    /// Takes what was appended, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        self.write_nulls();
        let count = self.nulls.len();
        let end = self.end();
        let nulls = self.nulls.finish();
        self.last_size = (count, self.bytes.len());
        let mut fixed = mem::replace(&mut self.fixed, MutableBuffer::new(0));
        if is_mostly_unused(fixed.len(), fixed.capacity()) {
            fixed.shrink_to_fit();
        }
        let bytes = trimmed(mem::take(&mut self.bytes));
        let ends = mem::take(&mut self.ends);
        if fixed.len() != count * self.width || ends.len() != if self.width == 0 { count } else { 0 } {
            return Err(ArrowError::InvalidArgumentError(format!("a value does not fit a {} column", self.data_type)));
        }
        if let (DataType::List(item), Some(items)) = (&self.data_type, &mut self.items) {
            return Ok(Arc::new(ListArray::try_new(item.clone(), offsets(ends, end)?, items.finish()?, nulls)?));
        }
        macro_rules! primitive {
            ($type:ty) => {
                Ok(Arc::new(
                    PrimitiveArray::<$type>::try_new(ScalarBuffer::from(fixed), nulls)?
                        .with_data_type(self.data_type.clone()),
                ))
            };
        }
        downcast_primitive! {
            &self.data_type => (primitive),
            DataType::Boolean => {
                let values: BooleanBuffer = fixed.iter().map(|byte| *byte != 0).collect();
                Ok(Arc::new(BooleanArray::new(values, nulls)))
            }
            other => variable_array(other, bytes, ends, nulls),
        }
    }
}

/// In place of an item's length.
const NULL_ITEM: u32 = u32::MAX;

/// Appends an item of a list to the bytes of its cell.
pub(crate) fn push_item(item: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(&item.map_or(NULL_ITEM, |bytes| bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(item.unwrap_or_default());
}

/// More than growing by doubling leaves, so room was made that was not needed.
fn is_mostly_unused(length: usize, capacity: usize) -> bool {
    capacity > 2 * length + 64
}

fn trimmed<T>(mut values: Vec<T>) -> Vec<T> {
    if is_mostly_unused(values.len(), values.capacity()) {
        values.shrink_to_fit();
    }
    values
}

fn offsets(mut ends: Vec<i32>, last: usize) -> Result<OffsetBuffer<i32>, ArrowError> {
    i32::try_from(last).map_err(|_| ArrowError::OffsetOverflowError(last))?;
    ends.reserve_exact(1);
    ends.insert(0, 0);
    Ok(OffsetBuffer::new(trimmed(ends).into()))
}

fn variable_array(
    data_type: &DataType,
    bytes: Vec<u8>,
    ends: Vec<i32>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let offsets = offsets(ends, bytes.len())?;
    Ok(match data_type {
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?),
        _ => Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?),
    })
}

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn any_mix_of_values_nulls_and_repeats_gives_the_array_of_those_values() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut numbers, mut texts) = (ColumnBuilder::new(DataType::Int64), ColumnBuilder::new(DataType::Utf8));
        let text = |number: i64| "x".repeat(number as usize);
        for _ in 0..500 {
            let mut values: Vec<Option<i64>> = Vec::new();
            for _ in 0..random.random_range(0..12) {
                match (random.random_range(0..4), values.last().copied()) {
                    (0, Some(last)) => {
                        let count = random.random_range(0..10);
                        numbers.repeat_last(count);
                        texts.repeat_last(count);
                        values.resize(values.len() + count, last);
                    }
                    (1, Some(_)) => {
                        let row = random.random_range(0..values.len());
                        numbers.repeat(row);
                        texts.repeat(row);
                        values.push(values[row]);
                    }
                    _ => {
                        let value = random.random_bool(0.5).then(|| random.random_range(0..4));
                        numbers.push_option(value);
                        texts.push_text(value.map(text).as_deref());
                        values.push(value);
                    }
                }
            }
            let expected: StringArray = values.iter().map(|value| value.map(text)).collect();
            assert_eq!(&*texts.finish().unwrap(), &expected);
            assert_eq!(&*numbers.finish().unwrap(), &Int64Array::from(values));
        }
    }
}
