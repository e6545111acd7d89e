//! `DECIMAL`, from the server's binary form and from text.
//!
//! The binary form holds nine digits in four big-endian bytes, counting outwards from the point, with a shorter group
//! at either end. Its first bit is flipped, and so is every bit of a negative number.

use std::io::Write;

use arrow_array::ArrowNativeTypeOp;
use arrow_buffer::i256;
use arrow_schema::DECIMAL128_MAX_PRECISION;
use change::ColumnBuilder;

use super::Malformed;
use super::input::{Input, big_endian};

const GROUP_DIGITS: usize = 9;
const GROUP_BYTES: [usize; GROUP_DIGITS + 1] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
const POWERS_OF_TEN: [u64; GROUP_DIGITS + 1] =
    [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
const NOT_A_DECIMAL: Malformed = Malformed("a decimal that does not fit its precision and scale");

/// How many digits come before and after the point.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    whole: usize,
    scale: usize,
}

impl Decimal {
    pub fn new(precision: u8, scale: u8) -> Result<Self, Malformed> {
        let whole = precision.checked_sub(scale).ok_or(NOT_A_DECIMAL)?;
        Ok(Self { whole: whole.into(), scale: scale.into() })
    }

    pub fn size_bytes(self) -> usize {
        self.group_digits().map(|digits| GROUP_BYTES[digits]).sum()
    }

    #[inline]
    fn is_wide(self) -> bool {
        self.whole + self.scale > DECIMAL128_MAX_PRECISION.into()
    }

    #[inline]
    fn group_digits(self) -> impl Iterator<Item = usize> {
        let full = std::iter::repeat_n(GROUP_DIGITS, self.whole / GROUP_DIGITS + self.scale / GROUP_DIGITS);
        [self.whole % GROUP_DIGITS].into_iter().chain(full).chain([self.scale % GROUP_DIGITS]).filter(|n| *n > 0)
    }

    /// Gives each group's count of digits and its value, and returns whether the number is negative.
    #[inline]
    fn read_groups(self, bytes: &[u8], mut group: impl FnMut(usize, u64)) -> Result<bool, Malformed> {
        let negative = bytes.first().is_some_and(|first| first & 0x80 == 0);
        let mut input = Input(bytes);
        for (index, digits) in self.group_digits().enumerate() {
            let size = GROUP_BYTES[digits];
            let sign_bit = u64::from(index == 0) << (8 * size - 1);
            let inversion = if negative { (1 << (8 * size)) - 1 } else { 0 };
            let value = big_endian(input.take(size)?) ^ sign_bit ^ inversion;
            if value >= POWERS_OF_TEN[digits] {
                return Err(NOT_A_DECIMAL);
            }
            group(digits, value);
        }
        Ok(negative)
    }

    #[inline]
    pub fn push_binary(self, bytes: &[u8], out: &mut ColumnBuilder) -> Result<(), Malformed> {
        if self.is_wide() { self.push_binary_as::<i256>(bytes, out) } else { self.push_binary_as::<i128>(bytes, out) }
    }

    #[inline]
    fn push_binary_as<T: ArrowNativeTypeOp>(self, bytes: &[u8], out: &mut ColumnBuilder) -> Result<(), Malformed> {
        let mut number = T::ZERO;
        let negative = self.read_groups(bytes, |digits, value| number = append(number, digits, value))?;
        out.push(if negative { number.neg_wrapping() } else { number });
        Ok(())
    }

    /// Takes what `SELECT` gives: plain digits at the column's scale, perhaps filled with zeros.
    pub fn push_text(self, text: &[u8], out: &mut ColumnBuilder) -> Result<(), Malformed> {
        if self.is_wide() { self.push_text_as::<i256>(text, out) } else { self.push_text_as::<i128>(text, out) }
    }

    fn push_text_as<T: ArrowNativeTypeOp>(self, text: &[u8], out: &mut ColumnBuilder) -> Result<(), Malformed> {
        let magnitude = text.strip_prefix(b"-").unwrap_or(text);
        let mut parts = magnitude.splitn(2, |byte| *byte == b'.');
        let whole = parts.next().unwrap_or_default();
        let fraction = parts.next().unwrap_or_default();
        let fits =
            whole.iter().skip_while(|digit| **digit == b'0').count() <= self.whole && fraction.len() == self.scale;
        if !fits || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
            return Err(NOT_A_DECIMAL);
        }
        let number = whole.chunks(GROUP_DIGITS).chain(fraction.chunks(GROUP_DIGITS)).fold(T::ZERO, |number, group| {
            append(number, group.len(), group.iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0')))
        });
        out.push(if magnitude.len() < text.len() { number.neg_wrapping() } else { number });
        Ok(())
    }

    /// Writes the binary form as the server prints it.
    pub fn write_text(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        let start = out.len();
        out.push(b'0');
        let negative = self.read_groups(bytes, |digits, value| drop(write!(out, "{value:0digits$}")))?;
        if self.scale > 0 {
            out.insert(out.len() - self.scale, b'.');
        }
        let leading_zeros = out[start..].iter().take(self.whole).take_while(|digit| **digit == b'0').count();
        out.splice(start..start + leading_zeros, negative.then_some(b'-'));
        Ok(())
    }
}

#[inline]
fn append<T: ArrowNativeTypeOp>(number: T, digits: usize, value: u64) -> T {
    number.mul_wrapping(T::usize_as(POWERS_OF_TEN[digits] as usize)).add_wrapping(T::usize_as(value as usize))
}
