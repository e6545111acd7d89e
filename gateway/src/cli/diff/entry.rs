//! What is kept of a record. Its bytes sort by topic, key, place, kind, side and offset.

use bytes::{Buf, BufMut};
use ids::Offset;

/// The indexes of the two sides.
pub(super) const OLD: usize = 0;
pub(super) const NEW: usize = 1;

/// In the log: its file, its offset there, and the row.
pub(super) type Place = (u64, u64, u32);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Kind {
    /// A route has taken its position away.
    #[default]
    Unplaced,
    Change,
    /// It has the place of the delete before it.
    Tombstone,
    /// From a snapshot or a repair.
    Read,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Location {
    pub partition: u32,
    pub offset: Offset,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub topic: u32,
    /// A hash of the key, or without one of the row.
    pub key: u64,
    pub place: Place,
    pub kind: Kind,
    pub side: usize,
    pub at: Location,
    /// Its letter. Without an envelope it is `d` for a tombstone, and else zero.
    pub op: u8,
    pub has_key: bool,
    /// It came after the command began, and is there only to be another's partner.
    pub is_late: bool,
    /// Of a log whose old rows may lack columns.
    pub has_partial_old_row: bool,
    /// These number things in `Shapes`.
    pub source: u32,
    pub layout: u32,
    pub schemas: [u32; 2],
    /// One for each name of the layout.
    pub cells: Vec<Cell>,
}

/// A field's hash, with marks in its lowest bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cell(pub u32);

impl Cell {
    pub const NULL: Self = Self(0);
    /// Stands for a large value that the log has left out.
    pub const PLACEHOLDER: Self = Self(Self::MARKS + 1);
    pub const IS_DEFAULT: u32 = 1;
    /// What Debezium makes up for a column that it does not know.
    pub const IS_ZERO: u32 = 2;
    /// JSON text, as `SELECT` gives it.
    pub const IS_SPACED: u32 = 4;
    const MARKS: u32 = 7;

    pub fn new(hash: u64, marks: u32) -> Self {
        Self((hash as u32 & !Self::MARKS).max(2 * Self::PLACEHOLDER.0) | marks)
    }

    pub fn has(self, mark: u32) -> bool {
        self.0 & mark != 0
    }

    pub fn has_value_of(self, other: Self) -> bool {
        self.0 ^ other.0 <= Self::MARKS
    }
}

pub(super) fn put_place(out: &mut Vec<u8>, (file, offset, row): Place) {
    out.put_u64(file);
    out.put_u64(offset);
    out.put_u32(row);
}

impl Entry {
    pub fn is_deleted(&self) -> bool {
        self.op == b'd'
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.topic);
        out.put_u64(self.key);
        put_place(out, self.place);
        out.put_slice(&[self.kind as u8, self.side as u8]);
        out.put_u32(self.at.partition);
        out.put_i64(self.at.offset.0);
        out.put_slice(&[self.op, self.has_key.into(), self.is_late.into(), self.has_partial_old_row.into()]);
        let numbers = [self.source, self.layout].into_iter().chain(self.schemas);
        out.extend(numbers.chain(self.cells.iter().map(|cell| cell.0)).flat_map(u32::to_be_bytes));
    }

    /// `bytes` are from [`Self::write`].
    pub fn read(mut bytes: &[u8]) -> Self {
        Self {
            topic: bytes.get_u32(),
            key: bytes.get_u64(),
            place: (bytes.get_u64(), bytes.get_u64(), bytes.get_u32()),
            kind: [Kind::Unplaced, Kind::Change, Kind::Tombstone, Kind::Read][usize::from(bytes.get_u8())],
            side: bytes.get_u8().into(),
            at: Location { partition: bytes.get_u32(), offset: Offset(bytes.get_i64()) },
            op: bytes.get_u8(),
            has_key: bytes.get_u8() != 0,
            is_late: bytes.get_u8() != 0,
            has_partial_old_row: bytes.get_u8() != 0,
            source: bytes.get_u32(),
            layout: bytes.get_u32(),
            schemas: [bytes.get_u32(), bytes.get_u32()],
            cells: bytes.as_chunks().0.iter().map(|cell| Cell(u32::from_be_bytes(*cell))).collect(),
        }
    }
}
