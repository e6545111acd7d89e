//! Numbers and bytes, from their text.

use std::str::FromStr;

use arrow_buffer::i256;

#[inline]
fn unsigned(text: &[u8]) -> (bool, &[u8]) {
    text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits))
}

/// Sums downwards, since the smallest integer has no positive twin.
#[inline]
fn negated<'a>(mut digits: impl Iterator<Item = &'a u8>) -> Option<i64> {
    digits.try_fold(0_i64, |sum, digit| sum.checked_mul(10)?.checked_sub(char::from(*digit).to_digit(10)?.into()))
}

#[inline]
pub fn integer<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    let (is_negative, digits) = unsigned(text);
    let sum = negated(digits.iter()).filter(|_| !digits.is_empty())?;
    (if is_negative { sum } else { sum.checked_neg()? }).try_into().ok()
}

pub fn float<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The sign, and the digits before and after the point.
#[inline]
fn parts(text: &[u8]) -> Option<(bool, &[u8], &[u8])> {
    let (is_negative, digits) = unsigned(text);
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let whole = parts.next()?;
    let fraction = parts.next().unwrap_or_default();
    (!whole.is_empty() && whole.iter().chain(fraction).all(u8::is_ascii_digit)).then_some((
        is_negative,
        whole,
        fraction,
    ))
}

pub fn is_decimal(text: &[u8]) -> bool {
    parts(text).is_some()
}

/// The sign and the unscaled digits of a decimal that fits its column.
#[inline]
fn unscaled(text: &[u8], precision: u8, scale: i8) -> Option<(bool, impl Iterator<Item = u8>)> {
    let (is_negative, whole, fraction) = parts(text)?;
    let whole = whole.strip_prefix(b"0").unwrap_or(whole);
    let padding = usize::try_from(scale).ok()?.checked_sub(fraction.len())?;
    let digits = whole.iter().chain(fraction).map(|digit| digit - b'0').chain(std::iter::repeat_n(0, padding));
    (whole.len() + fraction.len() + padding <= precision.into()).then_some((is_negative, digits))
}

#[inline]
pub fn decimal128(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let (is_negative, digits) = unscaled(text, precision, scale)?;
    let sum = digits.fold(0_i128, |sum, digit| sum.wrapping_mul(10).wrapping_add(digit.into()));
    Some(if is_negative { sum.wrapping_neg() } else { sum })
}

pub fn decimal256(text: &[u8], precision: u8, scale: i8) -> Option<i256> {
    let (is_negative, digits) = unscaled(text, precision, scale)?;
    let wide = |small: u8| i256::from_i128(small.into());
    let sum = digits.fold(i256::ZERO, |sum, digit| sum.wrapping_mul(wide(10)).wrapping_add(wide(digit)));
    Some(if is_negative { sum.wrapping_neg() } else { sum })
}

/// A decimal with exactly `scale` digits after the point, unless that would round it.
pub fn rescaled(text: &str, scale: usize) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let point = if scale == 0 { "" } else { "." };
    (is_decimal(text.as_bytes()) && fraction.len() <= scale).then(|| format!("{whole}{point}{fraction:0<scale$}"))
}

/// The count of the smallest unit. Every locale prints all its digits, and a minus or parentheses if it is negative.
pub fn money(text: &[u8]) -> Option<i64> {
    let sum =
        negated(text.iter().filter(|byte| byte.is_ascii_digit())).filter(|_| text.iter().any(u8::is_ascii_digit))?;
    let is_negative = text.iter().any(|byte| matches!(byte, b'-' | b'('))
        || text.windows('−'.len_utf8()).any(|window| window == "−".as_bytes());
    if is_negative { Some(sum) } else { sum.checked_neg() }
}

/// Appends the bytes that pairs of hexadecimal digits spell.
pub fn hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.as_chunks::<2>() else { return None };
    // A letter's low bits count from one, and its seventh bit tells it from a digit.
    let nibble = |digit: u8| ((digit & 15) + 9 * (digit >> 6)) & 15;
    out.extend(pairs.iter().map(|[high, low]| nibble(*high) << 4 | nibble(*low)));
    text.iter().fold(true, |valid, digit| valid & digit.is_ascii_hexdigit()).then_some(())
}
