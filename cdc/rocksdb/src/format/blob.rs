//! Large values, which tables keep in blob files.

use std::collections::HashMap;
use std::fs::File;

use bytes::Bytes;

use super::{Entry, Error, Input, compression, masked_crc, read_exactly};

const IN_A_FILE: u8 = 1;
const CHECKSUM_BYTES: usize = 4;

/// The value that an entry refers to. `files` are by their numbers.
pub fn value_of(entry: &Entry, files: &HashMap<u64, File>) -> Result<Bytes, Error> {
    let mut reference = Input(&entry.value);
    if reference.byte()? != IN_A_FILE {
        return Err(Error::Unsupported("values of the stacked BlobDB".to_owned()));
    }
    let file = files.get(&reference.varint()?).ok_or(std::io::Error::from(std::io::ErrorKind::NotFound))?;
    let offset = reference.varint()?;
    let size = reference.varint()?;
    // The checksum and the key come before the value.
    let before = CHECKSUM_BYTES + entry.key.len();
    let start = offset.checked_sub(before as u64).ok_or(Error::Malformed)?;
    let record = read_exactly(file, file.metadata()?.len(), start, size.saturating_add(before as u64))?;
    if record[..CHECKSUM_BYTES] != masked_crc(&record[CHECKSUM_BYTES..]).to_le_bytes() {
        return Err(Error::Malformed);
    }
    compression::decompress(reference.byte()?, record.slice(before..), &[])
}
