//! What a user can say about a source. The field names are the keys of the configuration file.

pub mod duration;
mod tls;
mod url;

use std::path::PathBuf;
use std::time::Duration;

use change::{Pattern, TableName, TableSchema};
use events::route::KeyRule;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::tls::{TLS_REMEDY, TlsMode, TlsOptions};
pub use self::url::{DatabaseUrl, Host, UrlParameter};
use crate::{AuditOptions, RepairOptions};

/// What every source has, whatever its connector.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceOptions {
    pub name: String,
    pub records: RecordOptions,
    pub reading: ReadOptions,
    /// The columns that events have, matched against `database.table.column`. Routes drop the others, and so it is with
    /// the routes that these are in the fingerprint.
    pub kept_columns: Selection,
    /// Where a transaction that is too large for memory waits for its outcome.
    pub spill_dir: PathBuf,
    /// The node's own files and folders, which no source may publish.
    pub private_paths: Vec<PathBuf>,
    /// The identity of the bucket that has the source's journal, where it is known.
    pub bucket: Option<String>,
    /// How connections introduce themselves. Each reader has its own name.
    pub client_name: String,
}

/// The shared keys that affect which records a log gives. All of them are in the fingerprint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecordOptions {
    /// The tables, as `database.table` or `schema.table`.
    pub tables: Selection,
    /// Rules that choose the records' keys. Those that match a table give its key's columns, in order.
    pub keys: Vec<KeyRule>,
    /// Follows each delete with a tombstone. Default: true.
    #[serde(deserialize_with = "true_if_empty")]
    pub tombstones: bool,
    /// The operations to leave out.
    pub skip_operations: Vec<Operation>,
    /// Leaves out updates that change neither the key nor any kept column.
    pub skip_unchanged: bool,
    /// BEGIN and END records on `<source>.transaction`.
    pub transaction_topic: bool,
    /// Keeps each topic equal to its table where the log leaves changes out. With false, the records are exactly
    /// Debezium's. Default: true.
    #[serde(deserialize_with = "true_if_empty")]
    pub exact_tables: bool,
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self {
            tables: Selection::default(),
            keys: Vec::new(),
            tombstones: true,
            skip_operations: Vec::new(),
            skip_unchanged: false,
            transaction_topic: false,
            exact_tables: true,
        }
    }
}

fn true_if_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(true))
}

/// The shared keys that say how to connect and read. The records that they add are decisions, which no replay repeats.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadOptions {
    /// TLS to the database.
    pub tls: TlsOptions,
    /// How the source starts. Default: initial.
    pub snapshot: SnapshotMode,
    /// The first snapshot.
    pub snapshots: SnapshotOptions,
    /// The position at which a source with no history starts, in place of a snapshot.
    pub start: Option<String>,
    /// The interval of heartbeat records.
    #[serde(deserialize_with = "duration::optional")]
    #[schemars(with = "Option<change::schema::Duration>")]
    pub heartbeat: Option<Duration>,
    /// A statement to run on the database at each heartbeat.
    pub heartbeat_query: Option<String>,
    /// The reads that follow changes which the log does not have.
    pub repairs: RepairOptions,
    /// Comparisons of the tables with their topics, without being asked.
    pub audit: AuditOptions,
    /// Where Debezium's signals are taken from.
    pub signals: SignalOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SignalOptions {
    /// A table of an id, a type and data, as `database.table` or `schema.table`. It is captured like any other.
    pub table: Option<String>,
    /// A topic that clients write to. A message is for the source that its key names.
    pub topic: Option<String>,
}

impl SignalOptions {
    pub(crate) fn has_table(&self, name: &TableName) -> bool {
        self.table.as_ref().is_some_and(|table| table.eq_ignore_ascii_case(&name.to_string()))
    }
}

impl SourceOptions {
    pub fn new(name: String) -> Self {
        Self {
            name,
            records: RecordOptions::default(),
            reading: ReadOptions::default(),
            kept_columns: Selection::default(),
            spill_dir: std::env::temp_dir(),
            private_paths: Vec::new(),
            bucket: None,
            client_name: "logweir".to_owned(),
        }
    }

    /// Whether there is a row store, and repairs. A source that does not follow the log has no use for them.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.records.exact_tables && self.reading.snapshot != SnapshotMode::InitialOnly
    }

    #[inline]
    pub fn skips(&self, operation: Operation) -> bool {
        self.records.skip_operations.contains(&operation)
    }

    /// Whether the table's topic is meant to start with the rows that it has.
    pub fn snapshots_table(&self, table: &TableName) -> bool {
        self.reading.start.is_none() && self.backfills_added(table)
    }

    /// The same for a table that comes to be captured later.
    pub fn backfills_added(&self, table: &TableName) -> bool {
        !matches!(self.reading.snapshot, SnapshotMode::Never | SnapshotMode::WholeLog)
            && self.reading.snapshots.tables.selects(&table.to_string())
    }

    /// The condition on the rows of the table's first snapshot.
    pub fn snapshot_filter(&self, table: &TableName) -> Option<String> {
        let mut filters = self.reading.snapshots.filters.iter();
        filters.find(|filter| filter.tables.matches(&table.to_string())).map(|filter| filter.condition.clone())
    }

    /// Gives a table the key that `keys` chooses for it, if any.
    pub fn with_key(&self, mut table: TableSchema) -> TableSchema {
        let (name, mut key) = (table.name.to_string(), Vec::new());
        for pattern in self.records.keys.iter().filter(|rule| rule.tables.matches(&name)).flat_map(|rule| &rule.columns)
        {
            for (index, column) in table.columns.iter().enumerate() {
                if pattern.matches(&column.name) && !key.contains(&index) {
                    key.push(index);
                }
            }
        }
        if !key.is_empty() {
            table.key = key;
        }
        table
    }

    /// The places of the columns that no event shows, and that are no part of its key.
    pub fn excluded_columns(&self, table: &TableSchema) -> Vec<usize> {
        let columns = table.columns.iter().enumerate().filter(|_| !self.kept_columns.is_empty());
        let dropped =
            columns.filter(|(_, column)| !self.kept_columns.selects(&format!("{}.{}", table.name, column.name)));
        dropped.map(|(place, _)| place).filter(|place| !table.key.contains(place)).collect()
    }

    /// Those that `skip_unchanged` does not compare.
    pub fn unseen_columns(&self, table: &TableSchema) -> Vec<usize> {
        if self.records.skip_unchanged { self.excluded_columns(table) } else { Vec::new() }
    }
}

/// Names that match `include`, if it has entries, and do not match `exclude`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Patterns of the names to take. Default: all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<Pattern>,
    /// Patterns of the names to leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<Pattern>,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn selects(&self, name: &str) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SnapshotMode {
    #[default]
    Initial,
    /// Starts at the end of the log.
    Never,
    /// Starts at the oldest change that the log still has.
    WholeLog,
    /// Takes the snapshot, and does not follow the log.
    InitialOnly,
    /// Like `initial`, and takes another snapshot after a gap without being asked.
    WhenNeeded,
    /// Takes a snapshot at every start.
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotOptions {
    /// The captured tables that the first snapshot covers.
    pub tables: Selection,
    /// SQL conditions on the rows that the first snapshot covers.
    pub filters: Vec<SnapshotFilter>,
    /// The most rows in a chunk, which is the step at which a snapshot resumes. Default: 32768.
    #[schemars(range(min = 1, max = SnapshotOptions::CHUNK_MAX_ROWS))]
    pub chunk_rows: u32,
    /// How long the first snapshot keeps the log waiting, so as to read every table at one instant. Default: 60s.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "change::schema::Duration")]
    pub hold: Duration,
}

impl SnapshotOptions {
    pub const CHUNK_MAX_ROWS: u32 = 10_000_000;
}

impl Default for SnapshotOptions {
    fn default() -> Self {
        Self { tables: Selection::default(), filters: Vec::new(), chunk_rows: 32_768, hold: Duration::from_secs(60) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotFilter {
    /// A pattern of `database.table`.
    pub tables: Pattern,
    /// An SQL condition.
    #[serde(rename = "where")]
    pub condition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Truncate,
}
