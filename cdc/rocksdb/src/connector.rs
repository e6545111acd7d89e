//! RocksDB as a kind of source.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use capture::{
    Connector, END_POSITION, Finding, KeyError, NoOptions, PositionSyntax, Reader, SnapshotMode, SourceError, Survey,
};
use change::Secret;
use change::state::State;
use events::format::dialect::Dialect;
use percent_encoding::percent_decode_str;

use crate::options::RocksOptions;
use crate::reader::{self, LogReader};
use crate::table::{self, RocksDialect};
use crate::{Options, check};

const POLL_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct RocksDb;

#[async_trait]
impl Connector for RocksDb {
    const NAME: &'static str = "RocksDB";
    const SCHEMES: &'static [&'static str] = &["rocksdb"];
    const EXAMPLE_URL: &'static str = "rocksdb:///var/lib/app/db";
    const DIALECTS: &'static [&'static dyn Dialect] = &[&RocksDialect];
    const POSITIONS: PositionSyntax = table::POSITIONS;
    const REPLAYS: bool = false;
    const IS_PINNED: bool = true;

    type Url = PathBuf;
    type RecordOptions = NoOptions;
    type ReadOptions = RocksOptions;

    fn parse_url(text: &str, _password: Option<Secret>) -> Result<PathBuf, KeyError> {
        let path = text.trim().split_once("://").map(|(_, path)| path).filter(|path| path.starts_with('/'));
        let path = path.and_then(|path| percent_decode_str(path).decode_utf8().ok());
        let expected =
            || KeyError::new(&["url"], format!("give the database's absolute path, as in {}", Self::EXAMPLE_URL));
        Ok(path.ok_or_else(expected)?.into_owned().into())
    }

    fn default_name(path: &PathBuf) -> String {
        let name = path.file_name().map(|name| name.to_string_lossy().trim_start_matches('.').to_owned());
        name.filter(|name| !name.is_empty()).unwrap_or_else(|| "rocksdb".to_owned())
    }

    /// `columns` is not among them: a value is bytes, and has no part that could be hidden.
    fn takes_shared_key(key: &str) -> bool {
        let records = ["tables", "routes", "topic_names", "skip_operations"];
        let others = ["snapshot", "snapshots", "start", "repairs", "audit", "partitions", "retention", "topics"];
        records.contains(&key) || others.contains(&key)
    }

    fn check_options(options: &Options) -> Result<(), KeyError> {
        let reading = &options.source.reading;
        let (path, message): (&[_], _) = match reading.start.as_deref() {
            _ if !POLL_INTERVALS.contains(&options.reading.poll_interval) => (&["poll_interval"], "expected 1ms to 1h"),
            _ if reading.snapshot == SnapshotMode::WholeLog => {
                (&["snapshot"], "for all that was ever logged, give `start: 1`")
            }
            _ if !reading.snapshots.filters.is_empty() => (&["snapshots", "filters"], reader::NO_CONDITIONS),
            Some(start) if start != END_POSITION && reader::sequence_of(start).is_err() => {
                (&["start"], Self::POSITIONS.expected)
            }
            _ => return Ok(()),
        };
        Err(KeyError::new(path, message))
    }

    fn reader(options: Options) -> Box<dyn Reader> {
        Box::new(LogReader::new(options))
    }

    async fn check(options: &Options, _state: &State) -> Vec<Finding> {
        check::check(options).await
    }

    async fn survey(options: &Options, state: &State) -> Result<Survey, SourceError> {
        check::survey(options, state).await
    }
}
