//! Whether a stored record has the row that its table has now, whatever definition the record was stored under.
//!
//! A present column stands for the record's column of its name, since that is what a consumer sees, and else for the one
//! that it was renamed from. A column that the record lacks counts as null.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use change::{TableSchema, key_hashes, layout, special};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::Result;

/// Gives `visit` a row, the place of a present column, and a hash of its value there. Nulls are left out.
fn for_each_value(batch: &RecordBatch, present: &TableSchema, mut visit: impl FnMut(usize, usize, u64)) -> Result<()> {
    let stored = layout::table_of(batch.schema_ref())?;
    let rows = layout::rows(batch, layout::AFTER)?;
    let specials = rows.special.as_string::<i32>();
    for (place, column) in present.columns.iter().enumerate() {
        let namesake = stored.columns.iter().position(|own| own.name == column.name);
        let Some(index) = namesake.or_else(|| stored.place_of(present, column)) else { continue };
        let Some((own, values)) = stored.columns.get(index).zip(rows.values.columns().get(index)) else { continue };
        let seed = xxh3_64(format!("{place} {}", own.kind.family()).as_bytes());
        let is_special = |row| specials.is_valid(row) && special::find(specials.value(row), &own.name).is_some();
        for (row, hash) in key_hashes(&rows, &[index]).into_iter().enumerate() {
            if values.is_valid(row) || is_special(row) {
                visit(row, place, xxh3_64_with_seed(&hash.to_le_bytes(), seed));
            }
        }
    }
    Ok(())
}

/// For each new row of a routed batch, a hash that is the same for equal rows. `present` is the table as it is stored
/// now.
pub fn digests_under(batch: &RecordBatch, present: &TableSchema) -> Result<Vec<u64>> {
    let mut digests = vec![0_u64; batch.num_rows()];
    for_each_value(batch, present, |row, _, hash| digests[row] = digests[row].wrapping_add(hash))?;
    Ok(digests)
}

/// The places of the present columns in which the rows of two batches differ, pair by pair.
pub fn differing_columns(one: &RecordBatch, other: &RecordBatch, present: &TableSchema) -> Result<Vec<Vec<usize>>> {
    let width = present.columns.len().max(1);
    let mut hashes = vec![0_u64; one.num_rows().max(other.num_rows()) * width];
    for batch in [one, other] {
        for_each_value(batch, present, |row, place, hash| hashes[row * width + place] ^= hash)?;
    }
    Ok(hashes.chunks(width).map(|row| (0..width).filter(|place| row[*place] != 0).collect()).collect())
}
