//! ISO 8601 dates and times, in the proleptic Gregorian calendar.

use std::io::Write;

use change::clock::{DAY_US, Interval};

const SECOND_US: u64 = 1_000_000;
const MICROSECOND_DIGITS: u8 = 6;

/// How many digits of a second to write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fraction {
    Digits(u8),
    Shortest,
}

/// The year, the month and the day.
#[inline]
pub(super) fn civil(days: i64) -> [i64; 3] {
    // In eras of 400 years that begin on the first of March, so that a leap day is a year's last.
    let since_year_zero = days.saturating_add(719_468);
    let era = since_year_zero.div_euclid(146_097);
    let day_of_era = since_year_zero.rem_euclid(146_097);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    from_march(era * 400 + year_of_era, day_of_year)
}

/// The same, of a day in a year that begins on the first of March.
#[inline]
pub(super) fn from_march(year: i64, day_of_year: i64) -> [i64; 3] {
    let since_march = (5 * day_of_year + 2) / 153;
    [year + i64::from(since_march >= 10), (since_march + 2) % 12 + 1, day_of_year - (153 * since_march + 2) / 5 + 1]
}

pub(super) fn date(days: i64, out: &mut Vec<u8>) {
    let [year, month, day] = civil(days);
    match year {
        ..0 => out.push(b'-'),
        10_000.. => out.push(b'+'),
        _ => {}
    }
    padded(year.unsigned_abs(), 4, out);
    for part in [month, day] {
        out.push(b'-');
        padded(part.unsigned_abs(), 2, out);
    }
}

/// A time with `Z`. One that is not within a day keeps its sign and all its hours.
pub(super) fn time(micros: i64, fraction: Fraction, out: &mut Vec<u8>) {
    if micros < 0 {
        out.push(b'-');
    }
    let seconds = micros.unsigned_abs() / SECOND_US;
    let micros = micros.unsigned_abs() % SECOND_US;
    padded(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        padded(part, 2, out);
    }
    let unit = |digits: u8| 10_u64.pow(u32::from(MICROSECOND_DIGITS - digits));
    let digits = match fraction {
        Fraction::Digits(digits) => digits.min(MICROSECOND_DIGITS),
        Fraction::Shortest => {
            (0..MICROSECOND_DIGITS).take_while(|digits| !micros.is_multiple_of(unit(*digits))).count() as u8
        }
    };
    if digits > 0 {
        out.push(b'.');
        padded(micros / unit(digits), usize::from(digits), out);
    }
    out.push(b'Z');
}

pub(super) fn timestamp(micros: i64, fraction: Fraction, out: &mut Vec<u8>) {
    date(micros.div_euclid(DAY_US), out);
    out.push(b'T');
    time(micros.rem_euclid(DAY_US), fraction, out);
}

/// `P1Y2M-3DT4H5M6.7S`, with every part.
pub(super) fn interval(Interval { months, days, micros }: Interval, out: &mut Vec<u8>) {
    let minutes = micros / 60_000_000;
    let seconds = (micros % 60_000_000) as f64 / 1e6;
    // Writing to memory cannot fail.
    let _ = write!(out, "P{}Y{}M{days}DT{}H{}M{seconds}S", months / 12, months % 12, minutes / 60, minutes % 60);
}

fn padded(value: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_are_spelt_across_the_epoch_leap_days_and_the_ends_of_the_range() {
        for (micros, fraction, text) in [
            (-1, Fraction::Shortest, "1969-12-31T23:59:59.999999Z"),
            (1_709_212_455_120_000, Fraction::Shortest, "2024-02-29T13:14:15.12Z"),
            (1_709_212_455_001_000, Fraction::Digits(4), "2024-02-29T13:14:15.0010Z"),
            (-719_162 * DAY_US, Fraction::Shortest, "0001-01-01T00:00:00Z"),
            (-141_432 * DAY_US, Fraction::Digits(0), "1582-10-10T00:00:00Z"),
            (2_932_896 * DAY_US, Fraction::Digits(0), "9999-12-31T00:00:00Z"),
            (i64::MIN, Fraction::Digits(9), "-290308-12-21T19:59:05.224192Z"),
        ] {
            let mut out = Vec::new();
            timestamp(micros, fraction, &mut out);
            assert_eq!(str::from_utf8(&out), Ok(text));
        }
    }
}
