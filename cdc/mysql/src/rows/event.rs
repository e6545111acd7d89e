//! The header of a row event.

use super::{DecodeError, inflate};
use crate::values::Malformed;
use crate::values::input::{Input, little_endian};

pub(super) const TABLE_ID_BYTES: usize = 6;
pub(super) const FLAGS_BYTES: usize = 2;

/// The flags of a row event whose session had `foreign_key_checks` off, and of one whose cascades have events of their
/// own, as from MySQL 9.6 on.
const WITHOUT_FOREIGN_KEYS: u64 = 1 << 1;
const WITH_LOGGED_CASCADES: u64 = 1 << 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Insert,
    Update,
    /// An update in which JSON columns may hold diffs.
    PartialUpdate,
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub struct RowsEvent<'a> {
    pub(super) kind: Kind,
    pub(super) column_count: usize,
    /// Which columns the images hold. The two differ only in an update.
    pub(super) present: [&'a [u8]; 2],
    pub(super) images: &'a [u8],
}

/// The table that a table map or a row event is about.
#[inline]
pub fn table_id(body: &[u8]) -> Result<u64, DecodeError> {
    Ok(little_endian(Input(body).take(TABLE_ID_BYTES)?))
}

/// Whether the rows of this event may have changed others that the log does not have.
pub fn has_unlogged_cascades(body: &[u8]) -> bool {
    let flags = body.get(TABLE_ID_BYTES..TABLE_ID_BYTES + FLAGS_BYTES).map_or(0, little_endian);
    flags & (WITHOUT_FOREIGN_KEYS | WITH_LOGGED_CASCADES) == 0
}

impl<'a> RowsEvent<'a> {
    /// `body` is the event without its header and checksum. Compressed rows are inflated into `scratch`.
    pub fn parse(event_type: u8, body: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Self, DecodeError> {
        // Each version has three types in a row. Those from 166 are MariaDB's compressed ones.
        let kind = match event_type {
            23 | 30 | 166 | 169 => Kind::Insert,
            24 | 31 | 167 | 170 => Kind::Update,
            25 | 32 | 168 | 171 => Kind::Delete,
            39 => Kind::PartialUpdate,
            _ => return Err(Malformed("an unknown type of row event").into()),
        };
        let mut input = Input(body);
        input.take(TABLE_ID_BYTES + FLAGS_BYTES)?;
        if matches!(event_type, 30..=39 | 169..) {
            // Version 2 adds details of partitions, whose length counts its own two bytes.
            let extra_bytes = input.number(2)?;
            input.take(extra_bytes.saturating_sub(2))?;
        }
        let column_count = input.packed()?;
        let first = input.take(column_count.div_ceil(8))?;
        let second = if let Kind::Update | Kind::PartialUpdate = kind { input.take(first.len())? } else { first };
        if event_type >= 166 {
            scratch.clear();
            inflate(input.0, scratch)?;
            input = Input(scratch);
        }
        Ok(Self { kind, column_count, present: [first, second], images: input.0 })
    }
}
