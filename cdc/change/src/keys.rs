//! The identity of rows, for matching a snapshot against the log and for compaction.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_schema::DataType;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::row::Rows;
use crate::special;

/// A 128-bit hash of the given columns of each row. Equal values hash alike after a column is widened or renamed.
/// The hashes are stored while a snapshot runs, so the function is part of the storage format.
pub fn key_hashes(rows: &Rows, columns: &[usize]) -> Vec<u128> {
    let mut hashes = vec![0; rows.len()];
    for index in columns {
        let (Some(array), Some(field)) = (rows.values.columns().get(*index), rows.values.fields().get(*index)) else {
            continue;
        };
        let is_list = matches!(field.data_type(), DataType::List(_));
        for_each_value(array, &mut |row, value| {
            hashes[row] = match value {
                Some(value) if is_list => {
                    mix(mix(hashes[row], value), special_text(rows, row, field.name()).as_bytes())
                }
                Some(value) => mix(hashes[row], value),
                None => !mix(hashes[row], special_text(rows, row, field.name()).as_bytes()),
            };
        });
    }
    hashes
}

fn mix(hash: u128, value: &[u8]) -> u128 {
    xxh3_128_with_seed(value, xxh3_64(&hash.to_le_bytes())) ^ hash.rotate_left(1)
}

fn special_text<'a>(rows: &'a Rows, row: usize, column: &str) -> &'a str {
    let special = rows.special.as_string_opt::<i32>().filter(|special| special.is_valid(row));
    special.and_then(|special| special::find(special.value(row), column)).unwrap_or_default()
}

fn list_hash(items: &ArrayRef) -> u128 {
    let mut hash = 0;
    for_each_value(items, &mut |_, item| hash = item.map_or(!mix(hash, &[]), |item| mix(hash, item)));
    hash
}

type Visit<'a> = dyn FnMut(usize, Option<&[u8]>) + 'a;

fn for_each_value(array: &ArrayRef, visit: &mut Visit) {
    let mut visit = |row, value: &[u8]| visit(row, array.is_valid(row).then_some(value));
    let rows = 0..array.len();
    downcast_integer_array!(
        array => rows.for_each(|row| visit(row, &i128::from(array.value(row)).to_le_bytes())),
        DataType::Utf8 => rows.for_each(|row| visit(row, array.as_string::<i32>().value(row).as_bytes())),
        DataType::Binary => rows.for_each(|row| visit(row, array.as_binary::<i32>().value(row))),
        DataType::Boolean => rows.for_each(|row| visit(row, &[u8::from(array.as_boolean().value(row))])),
        DataType::List(_) => {
            rows.for_each(|row| visit(row, &list_hash(&array.as_list::<i32>().value(row)).to_le_bytes()));
        }
        other => {
            let data = array.to_data();
            let width = other.primitive_width().unwrap_or(0);
            let values = data.buffers().first().map_or(&[][..], |buffer| buffer.as_slice());
            let at = |row| (data.offset() + row) * width;
            rows.for_each(|row| visit(row, values.get(at(row)..at(row + 1)).unwrap_or_default()));
        }
    )
}
