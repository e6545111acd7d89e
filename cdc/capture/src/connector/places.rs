//! Where in its log an event says that it is from. Debezium's events say that in the same fields.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt32Type, UInt64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use change::layout;
use serde::{Deserialize, Serialize};

/// The changes of one row are in the order of `(file, offset, row)`. It is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventPlace {
    /// Zero in a log of one piece.
    pub file: u64,
    pub offset: u64,
    /// Among the rows at that offset, where the event tells.
    pub row: u32,
    /// In a log that interleaves transactions: the number of its own, and the offset of the commit before that one's.
    pub transaction: Option<(u64, u64)>,
}

/// Gives a field of an event's `source` block, as text. `None` if it is null.
pub type SourceFields<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

#[derive(Clone, Copy)]
pub struct EventSyntax {
    /// `None` for another connector's event.
    pub place: for<'a> fn(SourceFields<'a>) -> Option<EventPlace>,
    /// Reads a place as a user copies it from an event.
    pub parse: fn(&str) -> Option<EventPlace>,
    /// Whether a stored change is emitted before the event, at its offset, or after it.
    pub compare: fn(StoredChange<'_>, &EventPlace) -> Option<Ordering>,
}

/// A row of a batch of changes. The methods take the name of a field of its `source` column.
#[derive(Clone, Copy)]
pub struct StoredChange<'a> {
    pub batch: &'a RecordBatch,
    pub row: usize,
}

impl<'a> StoredChange<'a> {
    pub fn position(self) -> Option<&'a str> {
        Some(self.batch.column_by_name(layout::POSITION)?.as_string_opt::<i32>()?.value(self.row))
    }

    pub fn text(self, field: &str) -> Option<&'a str> {
        Some(self.source(field)?.as_string_opt::<i32>()?.value(self.row))
    }

    pub fn number(self, field: &str) -> Option<u64> {
        let column = self.source(field)?;
        let narrow = || Some(column.as_primitive_opt::<UInt32Type>()?.value(self.row).into());
        column.as_primitive_opt::<UInt64Type>().map(|wide| wide.value(self.row)).or_else(narrow)
    }

    fn source(self, field: &str) -> Option<&'a ArrayRef> {
        let column = self.batch.column_by_name(layout::SOURCE)?.as_struct_opt()?.column_by_name(field)?;
        column.is_valid(self.row).then_some(column)
    }
}
