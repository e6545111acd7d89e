//! Reading the binlog's integers and strings without ever passing the end.

use super::Malformed;

const CUT_SHORT: Malformed = Malformed("fewer bytes than were announced");

/// The bytes that are not yet read.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(CUT_SHORT)
    }

    /// A little-endian number of `width` bytes.
    #[inline]
    pub fn number(&mut self, width: usize) -> Result<usize, Malformed> {
        usize::try_from(little_endian(self.take(width)?)).map_err(|_| CUT_SHORT)
    }

    /// The protocol's length-encoded integer.
    pub fn packed(&mut self) -> Result<usize, Malformed> {
        match self.byte()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            _ => Err(Malformed("a length that is not a number")),
        }
    }

    /// Bytes that follow their length, a little-endian number of `width` bytes.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> Result<&'a [u8], Malformed> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// Bytes that follow their length, a length-encoded integer.
    pub fn packed_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.packed()?;
        self.take(length)
    }

    /// Reads items until no byte is left. `item` must consume at least one.
    pub fn all<T>(mut self, mut item: impl FnMut(&mut Self) -> Result<T, Malformed>) -> Result<Vec<T>, Malformed> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| item(&mut self))).collect()
    }
}

#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)),
    }
}

/// Two's complement in one to eight bytes.
#[inline]
pub fn signed_little_endian(bytes: &[u8]) -> i64 {
    let unused_bits = 64 - 8 * bytes.len().clamp(1, 8);
    (little_endian(bytes) << unused_bits).cast_signed() >> unused_bits
}

#[inline]
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Counts from the low bit of the first byte. A bit past the end is clear.
#[inline]
pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}
