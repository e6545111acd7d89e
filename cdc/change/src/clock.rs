//! Times, offsets and intervals as SQL spells them. Some are stored so, and formats read them too.

const SECOND_US: i64 = 1_000_000;
pub const DAY_US: i64 = 86_400 * SECOND_US;
const FRACTION_DIGITS: usize = 6;
/// As many digits as always fit an `i64`.
const NUMBER_MAX_DIGITS: usize = 18;

/// Takes the digits that `text` starts with.
#[inline]
pub fn number(text: &mut &[u8]) -> Option<i64> {
    let count = text.iter().take(NUMBER_MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
    let digits = text.split_off(..count).filter(|digits| !digits.is_empty())?;
    Some(digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0')))
}

/// Takes `prefix`, if `text` starts with it.
#[inline]
pub fn take(text: &mut &[u8], prefix: &[u8]) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

/// Takes a sign, if there is one.
fn sign(text: &mut &[u8]) -> i64 {
    if !take(text, b"+") && take(text, b"-") { -1 } else { 1 }
}

/// Takes `[+-]H[:MM[:SS[.ffffff]]]`, which is a time or an offset, as microseconds.
#[inline]
pub fn clock(text: &mut &[u8]) -> Option<i64> {
    let sign = sign(text);
    let mut seconds = number(text)?;
    for _ in 0..2 {
        seconds = seconds.checked_mul(60)?.checked_add(if take(text, b":") { number(text)? } else { 0 })?;
    }
    let mut micros = 0;
    if take(text, b".") {
        let length = text.len();
        micros = number(text)?;
        micros *= 10_i64.pow(FRACTION_DIGITS.checked_sub(length - text.len())? as u32);
    }
    (sign * seconds).checked_mul(SECOND_US)?.checked_add(sign * micros)
}

/// Days since 1970-01-01, in the proleptic Gregorian calendar.
#[inline]
pub fn days_since_epoch(year: i64, month: i64, day: i64) -> i64 {
    // Years begin on the first of March here, so that a leap day is a year's last.
    let year = year - i64::from(month <= 2);
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * ((month + 9) % 12) + 2) / 5 + day - 719_469
}

/// A time with its offset, as microseconds from midnight in UTC. That may be on the day before or after.
pub fn zoned_time(mut text: &[u8]) -> Option<i64> {
    clock(&mut text)?.checked_sub(clock(&mut text)?).filter(|_| text.is_empty())
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// Reads `1 year 2 mons -3 days +04:05:06.7`, any part of which may be missing.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (mut months, mut days, mut micros) = (0_i64, 0, 0);
        let mut words = text.split(|byte| *byte == b' ');
        while let Some(mut word) = words.next() {
            match words.next() {
                None if word.contains(&b':') => micros = clock(&mut word)?,
                Some(b"year" | b"years") => months = (sign(&mut word) * number(&mut word)?).checked_mul(12)?,
                Some(b"mon" | b"mons") => months = months.checked_add(sign(&mut word) * number(&mut word)?)?,
                Some(b"day" | b"days") => days = sign(&mut word) * number(&mut word)?,
                _ => return None,
            }
            word.is_empty().then_some(())?;
        }
        Some(Self { months: months.try_into().ok()?, days: days.try_into().ok()?, micros })
    }
}
