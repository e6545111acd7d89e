//! Decompresses blocks, blobs and log records.

use std::io::Read;

use bytes::Bytes;

use super::{Error, Input, PIECE_MAX_BYTES};

const NONE: u8 = 0;
const SNAPPY: u8 = 1;
const ZLIB: u8 = 2;
const LZ4: u8 = 4;
const LZ4_HC: u8 = 5;
const ZSTD: u8 = 7;
/// No byte of Snappy or LZ4 stands for more than this many.
const EXPANSION_MAX: usize = 256;

pub fn decompress(kind: u8, bytes: Bytes, dictionary: &[u8]) -> Result<Bytes, Error> {
    if kind == NONE {
        return Ok(bytes);
    }
    let mut rest = Input(&bytes);
    let size: usize = rest.number()?;
    let plain = match kind {
        _ if size > PIECE_MAX_BYTES => return Err(Error::too_large()),
        SNAPPY | LZ4 | LZ4_HC if size / EXPANSION_MAX > bytes.len() => None,
        SNAPPY => snap::raw::Decoder::new().decompress_vec(&bytes).ok(),
        LZ4 | LZ4_HC => lz4_flex::block::decompress_with_dict(rest.0, size, dictionary).ok(),
        ZSTD => zstd::Decoder::with_dictionary(rest.0, dictionary).ok().and_then(|decoder| at_most(decoder, size)),
        ZLIB if dictionary.is_empty() => at_most(flate2::bufread::DeflateDecoder::new(rest.0), size),
        _ => {
            return Err(Error::Unsupported(
                "another compression than Snappy, LZ4, Zstandard, or zlib without a dictionary".to_owned(),
            ));
        }
    };
    plain.filter(|plain| plain.len() == size).map(Bytes::from).ok_or(Error::Malformed)
}

pub fn zstd_frame(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    at_most(zstd::Decoder::with_buffer(bytes)?, PIECE_MAX_BYTES).ok_or(Error::Malformed)
}

fn at_most(decoder: impl Read, size: usize) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    decoder.take(size as u64 + 1).read_to_end(&mut plain).ok().filter(|count| *count <= size).map(|_| plain)
}
