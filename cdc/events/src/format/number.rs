//! Numbers as Java spells them. A key's spelling decides its partition, so it has to be the same as Debezium's.

use std::fmt::UpperExp;
use std::io::{Cursor, Write};

use arrow_buffer::i256;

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

/// The fewest bytes of a big-endian two's complement, as `BigInteger.toByteArray` gives.
pub fn shortest(bytes: &[u8]) -> &[u8] {
    let repeats_sign = |pair: &&[u8]| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff]);
    &bytes[bytes.windows(2).take_while(repeats_sign).count()..]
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
