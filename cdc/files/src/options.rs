//! The keys of a file source.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use capture::{END_POSITION, KeyError, Options, SnapshotMode};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::Files;
use crate::follow::Settings;
use capture::file_guard::Guard;

const LINE_BYTES: RangeInclusive<u64> = 1..=32 << 20;
const FILES_MAX: usize = 100_000;
const EXCLUDES_MAX: usize = 100;
const POLL_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);
const ROTATE_WAITS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(86_400);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileRecordOptions {
    /// With `json`, a line's fields are columns that views can filter, and a line that is no JSON object goes to
    /// `<source>.rejected`. Default: text.
    pub lines: LineFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LineFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileReadOptions {
    /// Globs of the files to leave out: of their names, or of whole paths if they start with `/`.
    #[schemars(length(max = EXCLUDES_MAX))]
    pub exclude: Vec<String>,
    /// A longer line stops the source. At most 32MiB. Default: 1MiB.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "change::schema::Size")]
    pub max_line_bytes: u64,
    /// The most files that are followed, rotated ones included. Default: 10000.
    #[schemars(range(min = 1, max = FILES_MAX))]
    pub max_files: usize,
    /// How often the files are looked at, from 1ms to 1h. Default: 250ms.
    #[serde(deserialize_with = "capture::duration::deserialize")]
    #[schemars(with = "change::schema::Duration")]
    pub poll_interval: Duration,
    /// How long a rotated or deleted file must rest to count as complete, from 1ms to 1d. Default: 5s.
    #[serde(deserialize_with = "capture::duration::deserialize")]
    #[schemars(with = "change::schema::Duration")]
    pub rotate_wait: Duration,
}

impl Default for FileReadOptions {
    fn default() -> Self {
        Self {
            exclude: Vec::new(),
            max_line_bytes: 1 << 20,
            max_files: 10_000,
            poll_interval: Duration::from_millis(250),
            rotate_wait: Duration::from_secs(5),
        }
    }
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let parsed = String::deserialize(deserializer)?.trim().parse::<ByteSize>();
    parsed.map(|size| size.as_u64()).map_err(|_| de::Error::custom("expected a size, such as 65536 or 4MiB"))
}

/// Checks the options, and gives those of them that the follower needs.
pub(crate) fn settings(options: &Options<Files>) -> Result<Settings, KeyError> {
    let (shared, own) = (&options.source.reading, &options.reading);
    let require = |is_met: bool, key, message| if is_met { Ok(()) } else { Err(KeyError::new(key, message)) };
    require(LINE_BYTES.contains(&own.max_line_bytes), &["max_line_bytes"], "expected 1 byte to 32MiB")?;
    require((1..=FILES_MAX).contains(&own.max_files), &["max_files"], "expected 1 to 100000")?;
    require(POLL_INTERVALS.contains(&own.poll_interval), &["poll_interval"], "expected 1ms to 1h")?;
    require(ROTATE_WAITS.contains(&own.rotate_wait), &["rotate_wait"], "expected 1ms to 1d")?;
    require(own.exclude.len() <= EXCLUDES_MAX, &["exclude"], "expected at most 100 globs")?;
    require(
        matches!(shared.snapshot, SnapshotMode::Initial | SnapshotMode::WholeLog | SnapshotMode::Never),
        &["snapshot"],
        "files are read from their start, or with `never` from their end; no other mode applies",
    )?;
    require(
        shared.start.as_deref().is_none_or(|start| start == END_POSITION),
        &["start"],
        "files have no common position; the only one is `end`",
    )?;
    let mut pattern = options.url.clone();
    for glob in &own.exclude {
        pattern.exclude(glob).map_err(|message| KeyError::new(&["exclude"], message))?;
    }
    Ok(Settings {
        pattern,
        guard: Guard::of_node(&options.source.private_paths),
        max_line_bytes: own.max_line_bytes as usize,
        max_files: own.max_files,
        rotate_wait_ns: own.rotate_wait.as_nanos() as i64,
    })
}

pub(crate) fn starts_at_end(options: &Options<Files>) -> bool {
    let shared = &options.source.reading;
    shared.start.is_some() || shared.snapshot == SnapshotMode::Never
}
