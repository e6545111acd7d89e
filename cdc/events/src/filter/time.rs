//! Dates, times and intervals, as users write them and as the databases spell those that no type can hold.

use change::clock::{clock, days_since_epoch, number, take};

const SECOND_US: i128 = 1_000_000;
const DAY_US: i128 = 86_400 * SECOND_US;
/// When intervals are compared, a month has 30 days.
const UNITS: [(&[&str], i128); 9] = [
    (&["microsecond"], 1),
    (&["millisecond"], 1000),
    (&["second", "sec"], SECOND_US),
    (&["minute", "min"], 60 * SECOND_US),
    (&["hour"], 3600 * SECOND_US),
    (&["day"], DAY_US),
    (&["week"], 7 * DAY_US),
    (&["month", "mon"], 30 * DAY_US),
    (&["year"], 360 * DAY_US),
];
const YEAR_MAX: i64 = 9_999_999;

/// Microseconds, and what orders the values that share them: `2024-02-30` lies after the end of February and
/// before March.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimeValue(i128, i128);

impl TimeValue {
    pub fn micros(micros: i128) -> Self {
        Self(micros, 0)
    }

    pub fn days(days: i128) -> Self {
        Self(days.saturating_mul(DAY_US), 0)
    }

    fn infinite(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "infinity" | "+infinity" => Some(Self(i128::MAX, 1)),
            "-infinity" => Some(Self(i128::MIN, -1)),
            _ => None,
        }
    }

    /// Reads `2024-02-29[ 13:14[:15[.5]]][Z|+05:30][ BC]`. Only an instant `takes_offset`; without one it is in UTC.
    pub fn of_date(text: &str, takes_offset: bool, takes_any_day: bool) -> Option<Self> {
        if let Some(infinite) = Self::infinite(text) {
            return Some(infinite);
        }
        let (mut rest, is_bc) = text.strip_suffix(" BC").map_or((text.as_bytes(), false), |ad| (ad.as_bytes(), true));
        let has_century = text.find('-').is_some_and(|digits| digits >= 4);
        let year = number(&mut rest).filter(|year| has_century && *year <= YEAR_MAX)?;
        let mut part = |max| take(&mut rest, b"-").then(|| number(&mut rest))?.filter(|part| *part <= max);
        let year = if is_bc { 1 - year } else { year };
        let month = part(12)?;
        let day = part(31)?;
        let has_time = take(&mut rest, b" ") || take(&mut rest, b"T");
        let time = if has_time { Self::clock(&mut rest).filter(|time| (0..=DAY_US).contains(time))? } else { 0 };
        let time = time - if rest.is_empty() { 0 } else { Self::offset(rest).filter(|_| takes_offset)? };

        let start = |month: i64| i128::from(days_since_epoch(year + (month - 1) / 12, (month - 1) % 12 + 1, 1));
        let first = start(month.max(1));
        let next = start(month + 1);
        if day >= 1 && first + i128::from(day) <= next {
            return Some(Self((first + i128::from(day) - 1) * DAY_US + time, 0));
        }
        let (before, is_in_next_month) = if day == 0 && month > 0 { (first, 2) } else { (next, i64::from(month == 0)) };
        let rank = i128::from(is_in_next_month * 32 + day + 1) * 2 * DAY_US + time;
        takes_any_day.then_some(Self(before * DAY_US - 1, rank))
    }

    /// Takes `[-]H:MM[:SS[.ffffff]]`.
    fn clock(rest: &mut &[u8]) -> Option<i128> {
        let whole = *rest;
        let micros = clock(rest)?;
        let taken = whole.get(..whole.len() - rest.len())?;
        let mut parts = taken.split(|byte| *byte == b':').skip(1).peekable();
        parts.peek()?;
        parts.all(|mut part| number(&mut part).is_some_and(|part| part < 60)).then_some(micros.into())
    }

    /// Reads `Z`, `+05`, `-0800` or `+05:30`.
    fn offset(text: &[u8]) -> Option<i128> {
        let spelled = match text.trim_ascii() {
            b"Z" | b"UTC" => return Some(0),
            [hours @ .., a, b] if hours.len() == 3 && !hours.contains(&b':') => [hours, &[b':', *a, *b]].concat(),
            other => other.to_vec(),
        };
        let mut rest = Some(spelled.as_slice()).filter(|text| matches!(text, [b'+' | b'-', ..]))?;
        clock(&mut rest).map(i128::from).filter(|offset| rest.is_empty() && offset.abs() < DAY_US)
    }

    pub fn of_time(text: &str) -> Option<Self> {
        let mut rest = text.as_bytes();
        Self::clock(&mut rest).filter(|_| rest.is_empty()).map(Self::micros)
    }

    /// The same instant in two zones is not the same value.
    pub fn of_zoned_time(text: &str) -> Option<Self> {
        let mut rest = text.as_bytes();
        let time = Self::clock(&mut rest)?;
        let offset = if rest.is_empty() { 0 } else { Self::offset(rest)? };
        Some(Self(time - offset, -offset))
    }

    /// Reads whole numbers with their units, then perhaps a time: `1 year -2 days 04:05:06`, `90 minutes`.
    pub fn of_interval(text: &str) -> Option<Self> {
        if let Some(infinite) = Self::infinite(text) {
            return Some(infinite);
        }
        let mut words = text.split_whitespace().peekable();
        let mut micros = 0;
        words.peek()?;
        while let Some(amount) = words.next() {
            micros += match words.next().map(str::to_ascii_lowercase) {
                None => Self::of_time(amount)?.0,
                Some(unit) => {
                    let (_, each) = UNITS.iter().find(|(names, _)| names.contains(&unit.trim_end_matches('s')))?;
                    i128::from(amount.parse::<i64>().ok()?) * each
                }
            };
            // Far beyond any interval, and far enough from overflow.
            (micros.abs() < i128::MAX / 4).then_some(())?;
        }
        Some(Self::micros(micros))
    }
}
