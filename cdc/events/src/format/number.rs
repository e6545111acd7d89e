//! Numbers as Java spells them. A key's spelling decides its partition, so it has to be the same as Debezium's.

use std::fmt::UpperExp;
use std::io::{Cursor, Write};

use arrow_buffer::i256;

/// As many digits as always fit a 32-bit limb.
const LIMB_DIGITS: usize = 9;

#[inline]
pub fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest digits that read back as `value`: plain from 0.001 up to 10^7, and as `1.0E7` beyond.
pub fn float<F: zmij::Float + UpperExp + Into<f64> + Copy>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    } else if wide.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if wide.is_infinite() {
        out.extend_from_slice(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else {
        let start = out.len();
        // Writing to memory cannot fail.
        let _ = write!(out, "{value:E}");
        let second = start + usize::from(wide < 0.0) + 1;
        if out.get(second) == Some(&b'E') {
            out.splice(second..second, *b".0");
        }
    }
}

/// Plain digits, with exactly `scale` of them after the point.
pub fn decimal(unscaled: i256, scale: i8, out: &mut Vec<u8>) {
    let first_digit = out.len() + usize::from(unscaled.is_negative());
    match unscaled.to_i128() {
        Some(narrow) => integer(narrow, out),
        None => drop(write!(out, "{unscaled}")),
    }
    let places = usize::from(scale.unsigned_abs());
    if scale > 0 {
        let missing = (places + 1).saturating_sub(out.len() - first_digit);
        out.resize(out.len() + missing, b'0');
        out[first_digit..].rotate_right(missing);
        out.insert(out.len() - places, b'.');
    } else if unscaled != i256::ZERO {
        out.resize(out.len() + places, b'0');
    }
}

/// The nearest double. Dividing by a power of ten would round twice.
pub fn decimal_to_double(unscaled: i256, scale: i8) -> f64 {
    let mut text = Cursor::new([0; 96]);
    let _ = write!(text, "{unscaled}e{}", -i16::from(scale));
    let written = &text.get_ref()[..text.position() as usize];
    str::from_utf8(written).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
}

/// Seven bits a byte, the lowest first.
#[inline]
pub fn varint(mut rest: u64, out: &mut Vec<u8>) {
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// The fewest bytes of a big-endian two's complement, as `BigInteger.toByteArray` gives.
pub fn shortest(bytes: &[u8]) -> &[u8] {
    let repeats_sign = |pair: &&[u8]| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff]);
    &bytes[bytes.windows(2).take_while(repeats_sign).count()..]
}

/// The digits, without their point, in the fewest bytes of a big-endian two's complement.
pub fn unscaled_bytes(text: &str) -> Vec<u8> {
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
    bytes.drain(..bytes.len() - shortest(&bytes).len());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = b"[".to_vec();
        write(&mut out);
        String::from_utf8(out.split_off(1)).unwrap()
    }

    #[test]
    fn floats_switch_notation_where_java_does() {
        let cases = [(9_999_999.0, "9999999.0"), (1e7, "1.0E7"), (0.001, "0.001"), (-1e-4, "-1.0E-4"), (-0.0, "-0.0")];
        for (value, text) in cases {
            assert_eq!(spelled(|out| float::<f64>(value, out)), text);
        }
        assert_eq!(spelled(|out| float(16_777_216_f32, out)), "1.6777216E7");
    }

    #[test]
    fn digits_of_any_length_and_sign_give_the_bytes_of_their_number() {
        for (length, sign, digit) in
            (1..76).flat_map(|length| [(length, "", "9"), (length, "-", "128"), (length, "-", "0")])
        {
            let text = format!("{sign}{}", &digit.repeat(length)[..length]);
            let expected = i256::from_string(&text).unwrap().to_be_bytes();
            assert_eq!(unscaled_bytes(&text), shortest(&expected), "{text}");
        }
    }

    #[test]
    fn decimals_keep_their_sign_and_scale() {
        for (unscaled, scale, text) in [(-5, 3, "-0.005"), (0, 2, "0.00"), (150, 2, "1.50"), (12, -2, "1200")] {
            assert_eq!(spelled(|out| decimal(i256::from_i128(unscaled), scale, out)), text);
        }
        let widest = i256::from_string(&format!("-{}", "9".repeat(65))).unwrap();
        assert_eq!(spelled(|out| decimal(widest, 30, out)), format!("-{}.{}", "9".repeat(35), "9".repeat(30)));
        assert_eq!(decimal_to_double(widest, 30), -1e35);
    }

    #[test]
    fn twos_complement_keeps_a_byte_for_the_sign() {
        for (value, bytes) in [(0, &[0][..]), (128, &[0, 128]), (-128, &[128]), (-129, &[255, 127]), (-1, &[255])] {
            assert_eq!(shortest(&i256::from_i128(value).to_be_bytes()), bytes);
        }
    }
}
