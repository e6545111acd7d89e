//! Finds how far the rows after one repeat its values, a column at a time.

use arrow_array::{Array, StringArray};
use arrow_buffer::NullBuffer;

use super::cells::{Cells, Values};

/// Bounds the work for a caller that stops after a few rows.
const ROWS_MAX: usize = 256;

/// Rows that are alike in the columns seen so far. It may end early, but never late.
#[derive(Clone, Copy)]
pub struct Repeats {
    first: usize,
    pub end: usize,
}

impl Repeats {
    pub fn from(first: usize, row_count: usize) -> Self {
        Self { first, end: row_count.min(first + ROWS_MAX) }
    }

    #[inline]
    fn until(self, differs: impl Fn(usize) -> bool) -> Self {
        Self { end: (self.first + 1..self.end).find(|row| differs(*row)).unwrap_or(self.end), ..self }
    }

    pub fn values<T: PartialEq>(self, values: &[T]) -> Self {
        self.until(|row| values[row] != values[self.first])
    }

    fn validity(self, nulls: Option<&NullBuffer>) -> Self {
        match nulls.filter(|nulls| nulls.null_count() < nulls.len()) {
            Some(nulls) => self.until(|row| nulls.is_valid(row) != nulls.is_valid(self.first)),
            None => self,
        }
    }

    /// In a column of a type that `source` does not have, no row counts as a repeat.
    pub fn cells(self, cells: &Cells<'_>) -> Self {
        match cells.values {
            Values::Text(texts) => self.texts(texts),
            _ if cells.nulls.is_some_and(|nulls| nulls.is_null(self.first)) => self.validity(cells.nulls),
            Values::UInt32(numbers) => self.validity(cells.nulls).values(numbers),
            Values::UInt64(numbers) => self.validity(cells.nulls).values(numbers),
            Values::Boolean(flags) => {
                self.validity(cells.nulls).until(|row| flags.value(row) != flags.value(self.first))
            }
            _ => self.until(|_| true),
        }
    }

    pub fn texts(self, array: &StringArray) -> Self {
        if array.is_null(self.first) {
            return self.validity(array.nulls());
        }
        let offsets = array.value_offsets();
        let first = array.value(self.first);
        let alike = self.validity(array.nulls()).until(|row| (offsets[row + 1] - offsets[row]) as usize != first.len());
        // Texts of one length are all equal if their bytes equal themselves, shifted by one text.
        let bytes = &array.value_data()[offsets[self.first] as usize..offsets[alike.end] as usize];
        if bytes[first.len()..] == bytes[..bytes.len() - first.len()] {
            alike
        } else {
            alike.until(|row| array.value(row) != first)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, UInt32Array};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_run_ends_at_the_first_row_that_differs() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            let choices = [None, Some(""), Some("a"), Some("b"), Some("ab"), Some("ba")];
            let mut run = || vec![choices[random.random_range(0..choices.len())]; random.random_range(1..5)];
            let values = [vec![Some("cut")], run(), run(), run()].concat();
            let texts = StringArray::from(values.clone()).slice(1, values.len() - 1);
            let lengths = UInt32Array::from_iter(texts.iter().map(|text| text.map(|text| text.len() as u32)));
            let lengths: ArrayRef = Arc::new(lengths);
            for first in 0..texts.len() {
                let (all, rest) = (Repeats::from(first, texts.len()), &values[first + 1..]);
                assert_eq!(all.texts(&texts).end, first + rest.iter().take_while(|text| **text == rest[0]).count());
                let alike = rest.iter().take_while(|text| text.map(str::len) == rest[0].map(str::len));
                assert_eq!(all.cells(&Cells::bind(&lengths).unwrap()).end, first + alike.count());
            }
        }
    }
}
