//! Dates and times, in the loose forms that servers accept as defaults.

use super::zone::fixed_offset;

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// Two-digit years below this are in the 2000s.
const CENTURY_PIVOT: i64 = 70;

pub struct WallTime {
    /// Since 1970-01-01. `None` for a date that no calendar has, such as `0000-00-00`.
    pub micros: Option<i64>,
    /// MySQL lets a literal end in its own offset from UTC, here in seconds.
    pub offset: Option<i64>,
}

/// How a column keeps the fraction of a second.
#[derive(Clone, Copy)]
pub struct Precision {
    pub digits: u8,
    pub rounds: bool,
}

impl Precision {
    fn micros(self, fraction: &str) -> i64 {
        let digit = |place: usize| fraction.as_bytes().get(place).map_or(0, |byte| i64::from(byte & 0xF));
        let unit = 10_i64.pow(6 - u32::from(self.digits.min(6)));
        let micros = (0..6).fold(0, |sum, place| sum * 10 + digit(place)) + i64::from(self.rounds && digit(6) >= 5);
        (micros + if self.rounds { unit / 2 } else { 0 }) / unit * unit
    }
}

pub fn full_year(year: i64) -> i64 {
    match year {
        0..CENTURY_PIVOT => year + 2000,
        CENTURY_PIVOT..100 => year + 1900,
        _ => year,
    }
}

fn digit_runs(text: &str) -> Vec<&str> {
    text.split(|character: char| !character.is_ascii_digit()).filter(|run| !run.is_empty()).take(8).collect()
}

fn field(run: &str) -> Option<i64> {
    run.parse::<u32>().ok().map(i64::from)
}

/// Reads `2020-05-06 07:08:09.5` with any punctuation, or with none.
pub fn wall_time(text: &str, precision: Precision) -> Option<WallTime> {
    let mut text = text.trim();
    let suffix = text.len().checked_sub("+00:00".len()).and_then(|at| text.split_at_checked(at));
    let offset = suffix
        .filter(|(start, _)| start.contains(':'))
        .and_then(|(start, end)| fixed_offset(end).inspect(|_| text = start));
    let mut runs = digit_runs(text);
    let first = *runs.first()?;
    if first.len() > 4 {
        let year_length = if matches!(first.len(), 8 | 14..) { 4 } else { 2 };
        let (year, rest) = first.split_at(year_length);
        let pairs =
            |run: &'_ str| (0..run.len().min(10)).step_by(2).map(|at| at..run.len().min(at + 2)).collect::<Vec<_>>();
        let mut unpacked = vec![year];
        unpacked.extend(pairs(rest).into_iter().filter_map(|range| rest.get(range)));
        // As in `20200506T070809`.
        if let (3, Some(time)) = (unpacked.len(), runs.get(1).copied().filter(|time| time.len() == 6)) {
            unpacked.extend(pairs(time).into_iter().filter_map(|range| time.get(range)));
            runs.remove(1);
        }
        runs.splice(..1, unpacked);
    }
    let at = |place: usize| runs.get(place).map_or(Some(0), |run| field(run));
    let year = at(0)?;
    let month = at(1)?;
    let day = at(2)?;
    let year = if runs.first()?.len() == 2 { full_year(year) } else { year };
    let seconds = at(3)? * 3600 + at(4)? * 60 + at(5)?;
    let time = seconds.checked_mul(SECOND)?.checked_add(precision.micros(runs.get(6).unwrap_or(&"")))?;
    Some(WallTime { micros: midnight(year, month, day).filter(|_| time <= DAY).map(|date| date + time), offset })
}

fn midnight(year: i64, month: i64, day: i64) -> Option<i64> {
    let year = i32::try_from(year).ok().filter(|year| (1..=9999).contains(year))?;
    let date = tz::UtcDateTime::new(year, month.try_into().ok()?, day.try_into().ok()?, 0, 0, 0, 0).ok()?;
    Some(date.unix_time() * SECOND)
}

/// Reads `-1 02:03:04.5`, `02:03` or `20304.5`, as microseconds.
pub fn duration(text: &str, precision: Precision) -> Option<i64> {
    let text = text.trim();
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (days, clock) = match whole.split_once([' ', 'T']) {
        Some((date, clock)) if date.contains('-') => (Some(0), clock),
        Some((days, clock)) => (Some(field(days)?), clock),
        None => (None, whole),
    };
    let fields = digit_runs(clock).into_iter().map(field).collect::<Option<Vec<_>>>()?;
    let (hours, minutes, seconds) = match *fields {
        [] => (0, 0, 0),
        [packed] if days.is_none() => (packed / 10_000, packed / 100 % 100, packed % 100),
        [hours] => (hours, 0, 0),
        [hours, minutes] => (hours, minutes, 0),
        [hours, minutes, seconds, ..] => (hours, minutes, seconds),
    };
    let seconds = (days.unwrap_or(0) * 24 + hours) * 3600 + minutes * 60 + seconds;
    Some(sign * seconds.checked_mul(SECOND)?.checked_add(precision.micros(fraction))?)
}
