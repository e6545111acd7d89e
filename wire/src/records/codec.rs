//! The compression of a record batch's records, in the framings that Kafka's clients use.

use std::io::{self, Read, Write};

use bytes::{Buf, BufMut};

/// Java frames snappy blocks as the Xerial library does. librdkafka sends one bare block, and reads both.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// No snappy element stands for more than this many times its own size.
const SNAPPY_RATIO_MAX: usize = 22;
/// A zstd frame's header says how much to allocate. This is what level 22 asks for, and zstd's own default limit.
const ZSTD_WINDOW_LOG_MAX: u32 = 27;
const ZSTD_LEVEL: i32 = 1;
/// The bits of the attributes that hold a codec's code, in a batch as in a message of the older formats.
pub(crate) const CODEC_ATTRIBUTES: u8 = 0x07;

/// The values are those of a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codec {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("the records are larger than {0} bytes once decompressed: send smaller batches")]
    TooLarge(usize),
    #[error("the records cannot be decompressed: {0}")]
    Corrupt(#[from] io::Error),
}

impl Codec {
    pub const ALL: [Self; 4] = [Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn with_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| *codec as u8 == code)
    }

    /// Appends the compressed form of `plain` to `out`, at a level that favours speed.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Snappy => compress_snappy(plain, out),
            Self::Lz4 => {
                // Java reads only independent blocks, and some Go clients fail on block checksums.
                let mut encoder = lz4::EncoderBuilder::new()
                    .block_size(lz4::BlockSize::Max64KB)
                    .block_mode(lz4::BlockMode::Independent)
                    .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
                    .checksum(lz4::ContentChecksum::NoChecksum)
                    .build(out)?;
                encoder.write_all(plain)?;
                encoder.finish().1
            }
            // In one piece, so that the frame states its size: librdkafka has to guess otherwise.
            Self::Zstd => out.write_all(&zstd::bulk::compress(plain, ZSTD_LEVEL)?),
        }
    }

    /// Takes what comes out from `room_bytes`. A failure uses up the room, or each of a request's batches could waste all
    /// of it.
    pub(crate) fn decompress_within(self, compressed: &[u8], room_bytes: &mut usize) -> Result<Vec<u8>, CodecError> {
        let max_bytes = std::mem::take(room_bytes);
        self.decompress(compressed, max_bytes).inspect(|plain| *room_bytes = max_bytes - plain.len())
    }

    /// Memory grows with the bytes that come out, not with a size that the input claims.
    pub fn decompress(self, compressed: &[u8], max_bytes: usize) -> Result<Vec<u8>, CodecError> {
        match self {
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(compressed), max_bytes),
            Self::Snappy => decompress_snappy(compressed, max_bytes),
            Self::Lz4 => {
                let mut decoder = lz4::Decoder::new(compressed)?;
                let plain = read_bounded(&mut decoder, max_bytes)?;
                decoder.finish().1?;
                Ok(plain)
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(compressed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                read_bounded(decoder, max_bytes)
            }
        }
    }
}

fn read_bounded(decoder: impl Read, max_bytes: usize) -> Result<Vec<u8>, CodecError> {
    let mut plain = Vec::new();
    decoder.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut plain)?;
    if plain.len() > max_bytes { Err(CodecError::TooLarge(max_bytes)) } else { Ok(plain) }
}

fn compress_snappy(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.put_slice(XERIAL_MAGIC);
    out.put_slice(&XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    for block in plain.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(block)?;
        out.put_u32(block.len() as u32);
        out.put_slice(&block);
    }
    Ok(())
}

fn decompress_snappy(compressed: &[u8], max_bytes: usize) -> Result<Vec<u8>, CodecError> {
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut plain = Vec::new();
    let mut add = |block: &[u8]| {
        let (start, length) = (plain.len(), snap::raw::decompress_len(block).map_err(io::Error::from)?);
        if length > block.len().saturating_mul(SNAPPY_RATIO_MAX) {
            return Err(cut_short().into());
        }
        if length > max_bytes - start {
            return Err(CodecError::TooLarge(max_bytes));
        }
        plain.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map_err(io::Error::from)?;
        Ok(())
    };
    match compressed.strip_prefix(XERIAL_MAGIC) {
        None => add(compressed)?,
        Some(framed) => {
            let mut rest = framed.get(XERIAL_VERSIONS.len()..).ok_or_else(cut_short)?;
            while !rest.is_empty() {
                let length = rest.try_get_u32().map_err(io::Error::from)?;
                add(rest.split_off(..length as usize).ok_or_else(cut_short)?)?;
            }
        }
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressed(codec: Codec, plain: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        codec.compress(plain, &mut out).unwrap();
        out
    }

    #[test]
    fn every_codec_returns_its_input_up_to_the_bound_and_refuses_one_byte_more() {
        let plain = vec![7; 100_000];
        for codec in Codec::ALL {
            let bytes = compressed(codec, &plain);
            assert_eq!(codec.decompress(&bytes, plain.len()).unwrap(), plain);
            assert!(matches!(codec.decompress(&bytes, plain.len() - 1), Err(CodecError::TooLarge(_))), "{codec:?}");
        }
    }

    #[test]
    fn input_that_is_cut_short_never_passes_for_the_whole() {
        let plain: Vec<u8> = (0..200_u8).collect();
        for codec in Codec::ALL {
            let bytes = compressed(codec, &plain);
            for length in 0..bytes.len() {
                assert!(!codec.decompress(&bytes[..length], 1000).is_ok_and(|out| out == plain), "{codec:?} {length}");
            }
        }
    }

    #[test]
    fn a_bare_snappy_block_is_read_and_a_false_length_is_not_allocated() {
        let bare = snap::raw::Encoder::new().compress_vec(b"hello").unwrap();
        assert_eq!(Codec::Snappy.decompress(&bare, 5).unwrap(), b"hello");
        let claims_a_gigabyte = [0x80, 0x80, 0x80, 0x80, 0x04, 0];
        assert!(matches!(Codec::Snappy.decompress(&claims_a_gigabyte, usize::MAX), Err(CodecError::Corrupt(_))));
    }
}
