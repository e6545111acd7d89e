//! Times in other forms, as Connect's `TimestampConverter` gives them, and in other zones, as Debezium's `TimezoneConverter` does.

use bumpalo::Bump;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::date_pattern::DatePattern;
use super::values::plain;
use crate::format::datum::Datum;
use crate::format::edit_options::{Precision, TimeForm};
use crate::format::schema::Schema;

const DAY_MS: i64 = 86_400_000;

#[derive(Clone, Debug)]
pub struct TimeConversion {
    pub from: TimeForm,
    pub to: TimeForm,
    pub pattern: DatePattern,
    pub precision: Precision,
}

fn number(datum: Datum<'_>) -> Option<i64> {
    match datum {
        Datum::Integer(value) | Datum::Days(value) | Datum::TimeMs(value) | Datum::TimestampMs(value) => Some(value),
        Datum::Unsigned(value) => Some(value.cast_signed()),
        _ => None,
    }
}

/// As Java's `TimeUnit` does, it rounds towards zero, and stops at the ends.
fn rescaled(value: i64, from: Precision, to: Precision) -> i64 {
    let [from, to] = [from, to].map(|precision| 1000_i64.pow(precision as u32));
    if from > to { value / (from / to) } else { value.saturating_mul(to / from) }
}

impl TimeConversion {
    pub(super) fn apply<'a>(&self, input: Datum<'a>, scratch: &'a Bump) -> Option<Datum<'a>> {
        let millis = match (self.from, input) {
            (TimeForm::String, Datum::Text(text)) => self.pattern.read(text)?,
            (TimeForm::Unix, _) => rescaled(number(input)?, self.precision, Precision::Milliseconds),
            (TimeForm::Date, _) => number(input)?.checked_mul(DAY_MS)?,
            _ => number(input)?,
        };
        Some(match self.to {
            TimeForm::String => {
                let time =
                    jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(jiff::SignedDuration::from_millis(millis));
                Datum::Text(scratch.alloc_str(&self.pattern.format(time.ok()?)))
            }
            TimeForm::Unix => Datum::Integer(rescaled(millis, Precision::Milliseconds, self.precision)),
            TimeForm::Date => Datum::Days(millis.div_euclid(DAY_MS)),
            TimeForm::Time => Datum::TimeMs(millis.rem_euclid(DAY_MS)),
            TimeForm::Timestamp => Datum::TimestampMs(millis),
        })
    }
}

/// The kinds of field that a zone changes.
#[derive(Clone, Copy, Debug)]
pub enum Zoned {
    Number(Precision),
    Timestamp,
    Time,
}

pub fn find_zone(name: &str) -> Result<TimeZone, String> {
    let name = if name == "Z" { "UTC" } else { name };
    let zone = DateTimeParser::new().parse_time_zone(name);
    zone.map_err(|_| format!("`{name}` is no time zone; write one as `Europe/Paris` or `+05:30`"))
}

impl Zoned {
    pub fn of(schema: &Schema) -> Option<Self> {
        Some(match schema.name.as_deref()?.strip_prefix("io.debezium.time.") {
            Some("Timestamp") => Self::Number(Precision::Milliseconds),
            Some("MicroTimestamp") => Self::Number(Precision::Microseconds),
            Some("NanoTimestamp") => Self::Number(Precision::Nanoseconds),
            Some("ZonedTimestamp") => Self::Timestamp,
            Some("ZonedTime") => Self::Time,
            _ => return schema.is_connects("Timestamp").then_some(Self::Number(Precision::Milliseconds)),
        })
    }

    /// A time without a zone is taken to be in this one. A time of day has the offset of its commit. What is no time, as an infinity, stays.
    pub(super) fn moved<'a>(
        self,
        input: Datum<'a>,
        zone: &TimeZone,
        committed_at_us: i64,
        scratch: &'a Bump,
    ) -> Datum<'a> {
        let moved = || match (self, plain(input, scratch)) {
            (Self::Number(precision), _) => {
                let value = number(input)?;
                let seconds = Timestamp::from_second(rescaled(value, precision, Precision::Seconds)).ok()?;
                let (AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Gap { before: offset, .. }
                | AmbiguousOffset::Fold { before: offset, .. }) =
                    zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(seconds)).offset();
                let value = value.checked_sub(rescaled(offset.seconds().into(), Precision::Seconds, precision))?;
                Some(if matches!(input, Datum::TimestampMs(_)) {
                    Datum::TimestampMs(value)
                } else {
                    Datum::Integer(value)
                })
            }
            (Self::Timestamp, Datum::Text(text)) => {
                let instant: Timestamp = text.parse().ok()?;
                let offset = zone.to_offset(instant);
                Some(Datum::Text(scratch.alloc_str(&format!("{}{}", offset.to_datetime(instant), suffix(offset)))))
            }
            (Self::Time, Datum::Text(text)) => {
                let offset = zone.to_offset(Timestamp::from_microsecond(committed_at_us).ok()?);
                let time = offset.to_datetime(format!("1970-01-01T{text}").parse().ok()?).time();
                Some(Datum::Text(scratch.alloc_str(&format!("{time}{}", suffix(offset)))))
            }
            _ => None,
        };
        moved().unwrap_or(input)
    }
}

fn suffix(offset: Offset) -> String {
    let seconds = offset.seconds().unsigned_abs();
    let sign = if offset.is_negative() { '-' } else { '+' };
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0) => "Z".to_owned(),
        (hours, minutes, 0) => format!("{sign}{hours:02}:{minutes:02}"),
        (hours, minutes, seconds) => format!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}
