//! Tells which changes are of the same row, for samples and conflation.

use arrow_array::RecordBatch;
use change::{Op, TableSchema, key_hashes, layout};
use xxhash_rust::xxh3::xxh3_128;

use crate::error::{Error, Result};
use crate::format::spec::{RenderSpec, Shape};

pub(super) struct KeyHasher {
    columns: Vec<usize>,
    /// Of the fields that keep the keys of merged tables apart.
    constant: u128,
}

impl KeyHasher {
    /// `None` for records without a key.
    pub fn new(table: &TableSchema, spec: &RenderSpec) -> Option<Self> {
        let columns = if let Shape::Outbox(event) = &spec.shape { vec![event.key] } else { table.key.clone() };
        let constant =
            spec.key_fields.iter().fold(0_u128, |all, (_, value)| all.rotate_left(1) ^ xxh3_128(value.as_bytes()));
        (!columns.is_empty()).then_some(Self { columns, constant })
    }

    /// A hash of each record's key. A truncate has none.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Vec<Option<u128>>> {
        let hashes = |side| Ok::<_, Error>(key_hashes(&layout::rows(batch, side)?, &self.columns));
        let has_deletes = layout::ops(batch)?.any(|op| matches!(op, Op::Delete | Op::Tombstone));
        let old = if has_deletes { hashes(layout::BEFORE)? } else { Vec::new() };
        let new = hashes(layout::AFTER)?;
        let key = |(row, op)| match op {
            Op::Truncate => None,
            Op::Delete | Op::Tombstone => old.get(row),
            Op::Read | Op::Create | Op::Update | Op::Message => new.get(row),
        };
        Ok(layout::ops(batch)?.enumerate().map(|each| key(each).map(|hash| hash ^ self.constant)).collect())
    }
}

/// Refuses an option that goes by key, for records that have none.
pub(super) fn keyless(option: &str, table: &TableSchema) -> Error {
    let remedy = match table.plain {
        Some(_) => "remove the option",
        None => "give it a primary key, or name one under its source's `keys`",
    };
    Error::Options(format!("`{option}` goes by key, and {} has none: {remedy}", table.name))
}
