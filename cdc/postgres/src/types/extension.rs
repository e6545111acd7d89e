//! Points, and the types of hstore, PostGIS and pgvector.

use change::ColumnBuilder;
use change::clock::take;

use super::{array, number};

/// No SRID, and then the start of a point in little-endian well-known binary.
const POINT_HEADER: [u8; 9] = [0, 0, 0, 0, 1, 1, 0, 0, 0];
/// In the type of PostGIS's extended well-known binary.
const HAS_SRID: u32 = 0x2000_0000;

/// `(1.5,-2)`.
pub fn point(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (x, y) = str::from_utf8(text).ok()?.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    out.extend_from_slice(&POINT_HEADER);
    for coordinate in [x, y] {
        out.extend_from_slice(&coordinate.parse::<f64>().ok()?.to_le_bytes());
    }
    Some(())
}

/// Extended well-known binary in hexadecimal. It is kept whole, as Debezium keeps it, after a copy of its SRID.
pub fn geometry(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    number::hex(text, out)?;
    let (srid, binary) = out.get_mut(start..)?.split_first_chunk_mut::<4>()?;
    let decode = if binary.first()? == &0 { u32::from_be_bytes } else { u32::from_le_bytes };
    let word = |at: usize| binary.get(at..)?.first_chunk().map(|bytes| decode(*bytes));
    if word(1)? & HAS_SRID != 0 {
        *srid = word(5)?.to_le_bytes();
    }
    Some(())
}

/// From `"a"=>"1", "b"=>NULL` to a JSON object.
pub fn hstore(mut text: &[u8], scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
    let mut string = |text: &mut &[u8], out: &mut Vec<u8>| {
        serde_json::to_writer(out, str::from_utf8(array::quoted(text, scratch)?).ok()?).ok()
    };
    out.push(b'{');
    while !text.is_empty() {
        string(&mut text, out)?;
        take(&mut text, b"=>").then(|| out.push(b':'))?;
        match take(&mut text, b"NULL") {
            true => out.extend_from_slice(b"null"),
            false => string(&mut text, out)?,
        }
        if !text.is_empty() {
            text = text.strip_prefix(b", ").filter(|rest| !rest.is_empty())?;
            out.push(b',');
        }
    }
    out.push(b'}');
    Some(())
}

/// `[1,0.5]`.
pub fn embedding(text: &[u8], items: &mut ColumnBuilder) -> Option<()> {
    let mut numbers = text.strip_prefix(b"[")?.strip_suffix(b"]")?.split(|byte| *byte == b',');
    numbers.try_for_each(|text| number::float::<f32>(text).map(|value| items.push(value)))
}
