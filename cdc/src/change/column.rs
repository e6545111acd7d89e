//! One column under construction.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringArray, downcast_primitive};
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
    ends: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl ColumnBuilder {
    pub fn new(data_type: DataType) -> Self {
        let width = if data_type == DataType::Boolean { 1 } else { data_type.primitive_width().unwrap_or(0) };
        let (fixed, nulls) = (MutableBuffer::new(0), NullBufferBuilder::new(0));
        Self { data_type, width, fixed, bytes: Vec::new(), ends: Vec::new(), nulls }
    }

    /// Appends a fixed-width value of the column's native type; a `u8` for a Boolean.
    #[inline]
    pub fn push<T: ArrowNativeType>(&mut self, value: T) {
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
        let result = write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        self.nulls.append_non_null();
        result
    }

    #[inline]
    pub fn push_null(&mut self) {
        if self.width == 0 {
            self.ends.push(self.bytes.len());
        } else {
            self.fixed.extend_zeros(self.width);
        }
        self.nulls.append_null();
    }

    #[inline]
    pub(super) fn push_option<T: ArrowNativeType>(&mut self, value: Option<T>) {
        match value {
            Some(value) => self.push(value),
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
        Some(*start..*self.ends.get(row)?)
    }

    /// The bytes of an appended value, or `None` if it is null.
    pub(super) fn get(&self, row: usize) -> Option<&[u8]> {
        let values = if self.width == 0 { &self.bytes } else { self.fixed.as_slice() };
        values.get(self.range(row)?)
    }

    /// Appends a copy of an earlier value.
    pub(super) fn repeat(&mut self, row: usize) {
        match self.range(row) {
            None => self.push_null(),
            Some(range) if self.width == 0 => self.push_with(|out| out.extend_from_within(range)),
            Some(range) => {
                let end = self.fixed.len();
                self.fixed.extend_zeros(self.width);
                self.fixed.as_slice_mut().copy_within(range, end);
                self.nulls.append_non_null();
            }
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.fixed.len() + self.bytes.len() + self.ends.len() * size_of::<i32>()
    }

    /// Takes what was appended, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let count = self.nulls.len();
        let nulls = self.nulls.finish();
        let fixed = mem::replace(&mut self.fixed, MutableBuffer::new(0));
        let (bytes, ends) = (mem::take(&mut self.bytes), mem::take(&mut self.ends));
        if fixed.len() != count * self.width || ends.len() != if self.width == 0 { count } else { 0 } {
            return Err(ArrowError::InvalidArgumentError(format!("a value does not fit a {} column", self.data_type)));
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
            other => variable_array(other, bytes, &ends, nulls),
        }
    }
}

fn variable_array(
    data_type: &DataType,
    bytes: Vec<u8>,
    ends: &[usize],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    if i32::try_from(bytes.len()).is_err() {
        return Err(ArrowError::OffsetOverflowError(bytes.len()));
    }
    let offsets = OffsetBuffer::new(std::iter::once(0).chain(ends.iter().map(|end| *end as i32)).collect());
    Ok(match data_type {
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?),
        _ => Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?),
    })
}
