//! Values that are stored as text, and are numbers, bytes or structs in events.

use std::io::Write;

use change::clock::Interval;

use crate::format::datum::Datum;
use crate::format::{json, number};

/// As many digits as always fit a 32-bit limb.
const LIMB_DIGITS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Composed<'a> {
    /// Connect's `Decimal`, of any size.
    Decimal { digits: &'a str, scale: i16, numeric: bool },
    /// Debezium's `VariableScaleDecimal`, which has no zeros at the end of its fraction.
    VariableScale(&'a str),
    /// Zeros and ones, which become as few bytes as hold their number, lowest first.
    Bits(&'a str),
    /// `{1:0.5,3:2}/5`.
    Sparse(&'a str),
}

impl Composed<'_> {
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Self::Decimal { digits, numeric: true, .. } => out.extend_from_slice(digits.as_bytes()),
            Self::Decimal { digits, scale, .. } => {
                // The digits end in the zeros that a negative scale stands for.
                let kept = digits.len().saturating_sub(scale.min(0).unsigned_abs().into());
                json::write(Datum::Bytes(&unscaled(digits.get(..kept).unwrap_or_default())), out);
            }
            Self::VariableScale(digits) => {
                let digits = if digits.contains('.') { digits.trim_end_matches('0') } else { digits };
                let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u64);
                json::object(
                    [("scale", Datum::Unsigned(scale)), ("value", Datum::Bytes(&unscaled(digits)))],
                    out,
                    json::write,
                );
            }
            Self::Bits(bits) => {
                let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
                let bytes: Vec<u8> = bits.trim_start_matches('0').as_bytes().rchunks(8).map(byte).collect();
                json::write(Datum::Bytes(&bytes), out);
            }
            Self::Sparse(text) => sparse(text, out),
        }
    }
}

/// The digits, without their point, in the fewest bytes of a big-endian two's complement.
fn unscaled(text: &str) -> Vec<u8> {
    let digits: Vec<u8> = text.bytes().filter(u8::is_ascii_digit).collect();
    let mut limbs = Vec::with_capacity(digits.len() / LIMB_DIGITS + 2);
    for group in digits.chunks(LIMB_DIGITS) {
        let mut carry = group.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
        let factor = 10_u64.pow(group.len() as u32);
        for limb in &mut limbs {
            let product = u64::from(*limb) * factor + carry;
            (*limb, carry) = (product as u32, product >> 32);
        }
        limbs.push(carry as u32);
    }
    limbs.push(0);
    if text.starts_with('-') {
        let mut carry = true;
        limbs.iter_mut().for_each(|limb| (*limb, carry) = (!*limb).overflowing_add(carry.into()));
    }
    let mut bytes: Vec<u8> = limbs.iter().rev().flat_map(|limb| limb.to_be_bytes()).collect();
    bytes.drain(..bytes.len() - number::shortest(&bytes).len());
    bytes
}

/// In Connect's JSON, a map whose keys are not strings is a list of pairs.
fn sparse(text: &str, out: &mut Vec<u8>) {
    let (pairs, dimensions) = text.rsplit_once('/').unwrap_or_default();
    let integer = |text: &str| text.parse().map_or(Datum::Null, Datum::Integer);
    out.extend_from_slice(br#"{"dimensions":"#);
    json::write(integer(dimensions), out);
    out.extend_from_slice(br#","vector":"#);
    let pairs = pairs.trim_matches(['{', '}']).split(',').filter_map(|pair| pair.split_once(':'));
    json::array(pairs, out, |(index, value), out| {
        json::array([integer(index), value.parse().map_or(Datum::Null, Datum::Float64)], out, json::write);
    });
    out.push(b'}');
}

/// `P1Y2M-3DT4H5M6.7S`, with every part.
pub fn iso_interval(Interval { months, days, micros }: Interval, out: &mut Vec<u8>) {
    let (minutes, micros) = (micros / 60_000_000, micros % 60_000_000);
    // Writing to memory cannot fail.
    let _ = write!(
        out,
        "P{}Y{}M{days}DT{}H{}M{}S",
        months / 12,
        months % 12,
        minutes / 60,
        minutes % 60,
        micros as f64 / 1e6
    );
}

#[cfg(test)]
mod tests {
    use arrow_buffer::i256;

    use super::*;

    #[test]
    fn digits_of_any_length_and_sign_give_the_bytes_of_their_number() {
        for (length, sign, digit) in
            (1..76).flat_map(|length| [(length, "", "9"), (length, "-", "128"), (length, "-", "0")])
        {
            let text = format!("{sign}{}", &digit.repeat(length)[..length]);
            let expected = i256::from_string(&text).unwrap().to_be_bytes();
            assert_eq!(unscaled(&text), number::shortest(&expected), "{text}");
        }
    }

    #[test]
    fn a_sparse_vector_is_a_list_of_pairs() {
        let mut out = Vec::new();
        Composed::Sparse("{1:0.5,3:2}/5").write_json(&mut out);
        assert_eq!(str::from_utf8(&out), Ok(r#"{"dimensions":5,"vector":[[1,0.5],[3,2.0]]}"#));
    }
}
