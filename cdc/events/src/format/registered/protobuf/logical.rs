//! The fields of the messages that stand for Connect's logical types.

use crate::format::calendar;

/// 15 October 1582, before which Java's calendar, and so the converter, is the Julian.
const GREGORIAN_FROM_DAY: i64 = -141_427;
/// From 1 March of the Julian year 0 to 1970.
const JULIAN_DAYS_TO_EPOCH: i64 = 719_470;
const NANOS_PER_MS: i64 = 1_000_000;

pub fn date(days: i64) -> [i64; 3] {
    if days >= GREGORIAN_FROM_DAY {
        return calendar::civil(days);
    }
    let since_year_zero = days + JULIAN_DAYS_TO_EPOCH;
    let year = since_year_zero.saturating_mul(4).saturating_add(3).div_euclid(1461);
    calendar::from_march(year, since_year_zero.saturating_mul(4).saturating_add(3).rem_euclid(1461) / 4)
}

pub fn time(ms: i64) -> [i64; 4] {
    [ms / 3_600_000 % 24, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000 * NANOS_PER_MS]
}

pub fn timestamp(ms: i64) -> [i64; 2] {
    [ms.div_euclid(1000), ms.rem_euclid(1000) * NANOS_PER_MS]
}

/// How many digits a big-endian two's complement has.
pub fn precision(unscaled: &[u8]) -> i64 {
    let is_negative = unscaled.first().is_some_and(|byte| *byte >= 0x80);
    if unscaled.len() <= size_of::<i128>() {
        let value = unscaled.iter().fold(-i128::from(is_negative), |value, byte| value << 8 | i128::from(*byte));
        return i64::from(value.unsigned_abs().checked_ilog10().unwrap_or(0)) + 1;
    }
    let mut rest = unscaled.to_vec();
    if is_negative {
        let mut carry = true;
        rest.iter_mut().rev().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
    }
    let mut digits = 0;
    while rest.iter().any(|byte| *byte != 0) {
        rest.iter_mut().fold(0, |remainder: u16, byte| {
            let dividend = remainder << 8 | u16::from(*byte);
            *byte = (dividend / 10) as u8;
            dividend % 10
        });
        digits += 1;
    }
    digits.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::number::unscaled_bytes;

    #[test]
    fn the_day_before_the_gregorian_calendar_is_the_fourth_of_october() {
        assert_eq!([0, -141_427, -141_428].map(date), [[1970, 1, 1], [1582, 10, 15], [1582, 10, 4]]);
    }

    #[test]
    fn a_decimal_of_any_size_and_sign_has_its_digits_counted() {
        for count in 1..90 {
            for digits in ["9".repeat(count), format!("1{}", "0".repeat(count - 1))] {
                let signed = [format!("-{digits}"), digits];
                assert_eq!(signed.map(|text| precision(&unscaled_bytes(&text))), [count as i64; 2]);
            }
        }
        assert_eq!(precision(&[0]), 1);
    }
}
