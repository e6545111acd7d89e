//! A write batch, which is a record of the write-ahead log. It may hold those of several writers.

use bytes::Bytes;

use super::{Entry, Error, Input};

/// An entry, with the id of its column family.
pub type Write = (u32, Entry);

pub enum Item {
    /// Its sequence number is yet to be set.
    Write(Write),
    /// The writes up to [`Self::EndPrepare`] take effect only with the commit of that name.
    BeginPrepare,
    EndPrepare(Bytes),
    Commit(Bytes),
    Rollback(Bytes),
}

/// The sequence number of the first write that takes effect, and the items.
pub fn parse(record: &Bytes) -> Result<(u64, Vec<Item>), Error> {
    let mut input = Input(record);
    let first = u64::from_le_bytes(input.fixed()?);
    if first >> 56 != 0 {
        return Err(Error::Malformed);
    }
    let _count: [u8; 4] = input.fixed()?;
    let mut items = Vec::new();
    let slice = |input: &mut Input<'_>| input.slice().map(|bytes| record.slice_ref(bytes));
    while let Ok(tag) = input.byte() {
        items.push(match tag {
            0x03 => {
                let _for_the_application = input.slice()?;
                continue;
            }
            0x0d => continue,
            0x09 => Item::BeginPrepare,
            0x0a => Item::EndPrepare(slice(&mut input)?),
            0x0b => Item::Commit(slice(&mut input)?),
            0x0c => Item::Rollback(slice(&mut input)?),
            0x15 => {
                let _timestamp = input.slice()?;
                Item::Commit(slice(&mut input)?)
            }
            0x12 | 0x13 => {
                return Err(Error::Unsupported("transactions under another policy than WRITE_COMMITTED".to_owned()));
            }
            _ => {
                let (code, family) = match without_family(tag) {
                    Some(code) => (code, input.number()?),
                    None => (tag, 0),
                };
                let key = slice(&mut input)?;
                let value = if matches!(code, 0x00 | 0x07) { Bytes::new() } else { slice(&mut input)? };
                Item::Write((family, Entry::new(key, 0, code, value)?))
            }
        });
    }
    Ok((first, items))
}

/// For a tag that a column family's id follows: that of the same write to the default one.
fn without_family(tag: u8) -> Option<u8> {
    match tag {
        0x04..=0x06 => Some(tag - 4),
        0x08 | 0x17 | 0x19 => Some(tag - 1),
        0x0e | 0x10 => Some(tag + 1),
        _ => None,
    }
}
