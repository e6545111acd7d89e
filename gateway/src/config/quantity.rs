//! Durations (`250ms`, `1h 30m`) and sizes (`1048576`, `64MiB`, `10 GB`) as users write them,
//! and the range of every number.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub(super) const YEAR: Duration = DAY.saturating_mul(365);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "change::schema::Duration")]
pub(super) struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let duration = humantime::parse_duration(text.trim());
        duration.map(Self).map_err(|_| "expected a duration with its unit, such as 500ms, 30s, 10m, 12h or 7d")
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "change::schema::Size")]
pub(super) struct Size(u64);

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let size = text.trim().parse::<ByteSize>();
        size.map(|size| Self(size.as_u64())).map_err(|_| "expected a size, such as 1048576, 64MiB or 10GB")
    }
}

pub(super) fn number<T>(value: Option<T>, range: RangeInclusive<T>) -> Result<Option<T>, String>
where
    T: Copy + PartialOrd + Display,
{
    within(value, range, |number| number)
}

pub(super) fn span(value: Option<Span>, range: RangeInclusive<Duration>) -> Result<Option<Duration>, String> {
    within(value.map(|span| span.0), range, |duration| match duration.as_secs() / DAY.as_secs() {
        0 => humantime::format_duration(duration).to_string(),
        days => format!("{days}d"),
    })
}

pub(super) fn size(value: Option<Size>, range: RangeInclusive<u64>) -> Result<Option<u64>, String> {
    within(value.map(|size| size.0), range, ByteSize)
}

fn within<T: Copy + PartialOrd, S: Display>(
    value: Option<T>,
    range: RangeInclusive<T>,
    show: impl Fn(T) -> S,
) -> Result<Option<T>, String> {
    match value {
        Some(value) if !range.contains(&value) => {
            Err(format!("must be from {} to {}", show(*range.start()), show(*range.end())))
        }
        _ => Ok(value),
    }
}
