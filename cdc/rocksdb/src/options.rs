//! The keys of a RocksDB source.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RocksOptions {
    /// The folder of RocksDB's logs. Default: as its options file has it.
    pub wal_dir: Option<PathBuf>,
    /// For RocksDB the default is 20ms.
    #[serde(deserialize_with = "capture::duration::deserialize")]
    #[schemars(with = "change::schema::Duration")]
    pub poll_interval: Duration,
}

impl Default for RocksOptions {
    fn default() -> Self {
        Self { wal_dir: None, poll_interval: Duration::from_millis(20) }
    }
}
