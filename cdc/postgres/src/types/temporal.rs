//! Dates and times in the ISO style, in the proleptic Gregorian calendar.

use change::clock::{DAY_US, clock, days_since_epoch, number, take};

const YEAR_MAX: i64 = 5_874_897;

/// Splits ` BC` off the end.
#[inline]
fn era(text: &[u8]) -> (&[u8], bool) {
    text.strip_suffix(b" BC").map_or((text, false), |text| (text, true))
}

/// Takes `YYYY-MM-DD`, as days since 1970-01-01.
#[inline]
fn days(text: &mut &[u8], is_bc: bool) -> Option<i64> {
    let year = number(text).filter(|year| *year <= YEAR_MAX)?;
    let mut part = |max| take(text, b"-").then(|| number(text))?.filter(|part| (1..=max).contains(part));
    let month = part(12)?;
    let day = part(31)?;
    Some(days_since_epoch(if is_bc { 1 - year } else { year }, month, day))
}

pub fn date(text: &[u8]) -> Option<i32> {
    let (mut text, is_bc) = era(text);
    days(&mut text, is_bc).filter(|_| text.is_empty())?.try_into().ok()
}

pub fn time(mut text: &[u8]) -> Option<i64> {
    clock(&mut text).filter(|micros| text.is_empty() && (0..=DAY_US).contains(micros))
}

/// Microseconds since 1970, with or without an offset. PostgreSQL's last thirty years do not fit an `i64`.
#[inline]
pub fn timestamp(text: &[u8]) -> Option<i128> {
    let (mut text, is_bc) = era(text);
    let days = days(&mut text, is_bc)?;
    let time = if take(&mut text, b" ") { clock(&mut text)? } else { 0 };
    let offset = if text.is_empty() { 0 } else { clock(&mut text)? };
    text.is_empty().then(|| i128::from(days) * i128::from(DAY_US) + i128::from(time) - i128::from(offset))
}
