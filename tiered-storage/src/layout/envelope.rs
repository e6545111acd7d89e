//! The frame around commits and index snapshots.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..4 | `LGWR` |
//! | 4..6 | format version |
//! | 6..14 | length of the body |
//! | 14..18 | CRC-32C of bytes 0..14 and the body |
//! | 18.. | the body, zstd-compressed MessagePack with named fields; in a commit, its segments follow |
//!
//! Integers are little-endian.

use std::fmt::Display;
use std::io::{BufReader, BufWriter};

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FORMAT_VERSION;
use crate::{Error, Result};

const MAGIC: [u8; 4] = *b"LGWR";
const CHECKSUM_AT: usize = 14;
const HEADER_BYTES: usize = 18;

pub(crate) fn encode(value: &impl Serialize) -> Result<Bytes> {
    let mut writer = BufWriter::new(zstd::Encoder::new(Vec::new(), 1).map_err(Error::codec)?);
    rmp_serde::encode::write_named(&mut writer, value).map_err(Error::codec)?;
    let body = writer.into_inner().map_err(Error::codec)?.finish().map_err(Error::codec)?;

    let mut framed = Vec::with_capacity(HEADER_BYTES + body.len());
    framed.put_slice(&MAGIC);
    framed.put_u16_le(FORMAT_VERSION);
    framed.put_u64_le(body.len() as u64);
    framed.put_u32_le(crc32c::crc32c_append(crc32c::crc32c(&framed), &body));
    framed.put_slice(&body);
    Ok(framed.into())
}

/// The length of the envelope that starts with `head`.
pub(crate) fn length(object: impl Display, head: &[u8]) -> Result<u64> {
    let Some(mut header) = head.get(..HEADER_BYTES).and_then(|header| header.strip_prefix(&MAGIC)) else {
        return Err(Error::damaged(object, "it does not start with a logweir header"));
    };
    let version = header.get_u16_le();
    if version > FORMAT_VERSION {
        return Err(Error::NewerFormat { object: object.to_string(), version });
    }
    Ok(header.get_u64_le().saturating_add(HEADER_BYTES as u64))
}

/// Decodes the envelope at the start of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(object: impl Display, bytes: &[u8]) -> Result<T> {
    let framed = usize::try_from(length(&object, bytes)?).ok().and_then(|length| bytes.get(..length));
    let Some((covered, mut rest)) = framed.and_then(|framed| framed.split_at_checked(CHECKSUM_AT)) else {
        return Err(Error::damaged(object, "it is truncated"));
    };
    if rest.get_u32_le() != crc32c::crc32c_append(crc32c::crc32c(covered), rest) {
        return Err(Error::damaged(object, "it does not match its checksum"));
    }
    let reader = BufReader::new(zstd::Decoder::with_buffer(rest).map_err(Error::codec)?);
    rmp_serde::from_read(reader).map_err(|error| Error::damaged(object, error))
}
