//! What a user can say about a source. The field names are the keys of the configuration file.

use std::path::PathBuf;
use std::time::Duration;

use change::{Pattern, TableSchema};
use events::route::KeyRule;
use serde::{Deserialize, Serialize};

use super::{DatabaseUrl, SourceError, digest};
use crate::postgres::PostgresOptions;

#[derive(Clone, Debug, PartialEq)]
pub struct SourceOptions {
    pub name: String,
    pub url: DatabaseUrl,
    pub tls: TlsOptions,
    /// The replica id that logweir gives the server. By default it is random.
    pub server_id: Option<u32>,
    /// Matched against a database's name. With neither list it is the URL's database, or else every user database.
    pub databases: Selection,
    /// Matched against `database.table`.
    pub tables: Selection,
    /// The rules that match a table give its key's columns, in order.
    pub keys: Vec<KeyRule>,
    pub snapshot: SnapshotMode,
    pub snapshots: SnapshotOptions,
    /// Where a source with no history starts, in place of a snapshot: after a GTID set, or at an LSN or `file:offset`.
    pub start: Option<String>,
    pub tombstones: bool,
    pub skip_operations: Vec<Operation>,
    /// Leaves out an update that changes neither the key nor any of `kept_columns`.
    pub skip_unchanged: bool,
    /// The columns that events have, matched against `database.table.column`. Routes drop the others.
    pub kept_columns: Selection,
    /// Carries the statement in `source.query`, where the server logs it.
    pub include_query: bool,
    pub heartbeat: Option<Duration>,
    /// A statement to run on the database at each heartbeat.
    pub heartbeat_query: Option<String>,
    pub transaction_topic: bool,
    pub schema_change_topic: bool,
    pub postgres: PostgresOptions,
    /// Where a transaction that is too large for memory waits for its outcome.
    pub spill_dir: PathBuf,
    /// The identity of the bucket that has the source's journal, where it is known.
    pub bucket: Option<String>,
    /// How connections introduce themselves. Each reader has its own name.
    pub client_name: String,
}

impl SourceOptions {
    pub fn new(name: String, url: DatabaseUrl) -> Self {
        Self {
            name,
            url,
            tls: TlsOptions::default(),
            server_id: None,
            databases: Selection::default(),
            tables: Selection::default(),
            keys: Vec::new(),
            snapshot: SnapshotMode::default(),
            snapshots: SnapshotOptions::default(),
            start: None,
            tombstones: true,
            skip_operations: Vec::new(),
            skip_unchanged: false,
            kept_columns: Selection::default(),
            include_query: false,
            heartbeat: None,
            heartbeat_query: None,
            transaction_topic: false,
            schema_change_topic: false,
            postgres: PostgresOptions::default(),
            spill_dir: std::env::temp_dir(),
            bucket: None,
            client_name: "logweir".to_owned(),
        }
    }

    /// The TLS mode and files, from the `tls` settings or else the URL.
    pub(crate) fn effective_tls(&self) -> Result<(TlsMode, TlsOptions), SourceError> {
        let (given, in_url) = (&self.tls, &self.url.tls);
        let [ca, cert, key] = [(&given.ca, &in_url.ca), (&given.cert, &in_url.cert), (&given.key, &in_url.key)]
            .map(|(given, in_url)| given.clone().or_else(|| in_url.clone()));
        for path in [&ca, &cert, &key].into_iter().flatten() {
            let cause = |error| format!("{} cannot be read: {error}", path.display());
            std::fs::File::open(path)
                .map_err(|error| SourceError::environment(cause(error), "correct the `tls` settings"))?;
        }
        if cert.is_some() != key.is_some() {
            return Err(SourceError::environment(
                "a client certificate needs its key",
                "set both `tls.cert` and `tls.key`",
            ));
        }
        let mode =
            given.mode.or(in_url.mode).unwrap_or(if ca.is_some() { TlsMode::VerifyCa } else { TlsMode::Preferred });
        Ok((mode, TlsOptions { mode: Some(mode), ca, cert, key }))
    }

    /// Gives a table the key that `keys` chooses for it, if any.
    pub(crate) fn with_key(&self, mut table: TableSchema) -> TableSchema {
        let (name, mut key) = (table.name.to_string(), Vec::new());
        for pattern in self.keys.iter().filter(|rule| rule.tables.matches(&name)).flat_map(|rule| &rule.columns) {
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

    /// The places of the columns that `skip_unchanged` does not compare, since no event shows them.
    pub(crate) fn unseen_columns(&self, table: &TableSchema) -> Vec<usize> {
        let columns = table.columns.iter().enumerate().filter(|_| self.skip_unchanged);
        let dropped =
            columns.filter(|(_, column)| !self.kept_columns.selects(&format!("{}.{}", table.name, column.name)));
        dropped.map(|(place, _)| place).filter(|place| !table.key.contains(place)).collect()
    }

    /// Changes when the same log could give other records.
    pub(crate) fn settings_digest(&self) -> u64 {
        /// Raised by a release that would give the same log other offsets.
        const MAPPING_VERSION: u32 = 1;
        let tables = (&self.url.database, &self.databases, &self.tables, &self.keys, &self.postgres);
        let events = (
            self.tombstones,
            &self.skip_operations,
            self.skip_unchanged.then_some(&self.kept_columns),
            self.include_query,
            self.snapshot == SnapshotMode::InitialOnly,
        );
        digest(&(MAPPING_VERSION, tables, events, self.transaction_topic, self.schema_change_topic))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// By default the URL's `ssl-mode`, else `verify-ca` where `ca` is given, else `preferred`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<TlsMode>,
    /// PEM files: the authorities to trust, and the client's certificate and key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TlsMode {
    #[serde(alias = "disable")]
    Disabled,
    #[serde(alias = "prefer", alias = "allow")]
    Preferred,
    #[serde(alias = "require")]
    Required,
    VerifyCa,
    #[serde(alias = "verify-full")]
    VerifyIdentity,
}

/// Names that match `include`, if it has entries, and do not match `exclude`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<Pattern>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotOptions {
    /// The captured tables that the first snapshot covers.
    pub tables: Selection,
    /// SQL conditions on the rows that the first snapshot covers.
    pub filters: Vec<SnapshotFilter>,
    /// The most rows in a chunk, which is the step at which a snapshot resumes.
    pub chunk_rows: u32,
    /// How long the first snapshot keeps the log waiting, so as to read every table at one instant.
    #[serde(with = "humantime_serde")]
    pub hold: Duration,
}

impl Default for SnapshotOptions {
    fn default() -> Self {
        Self { tables: Selection::default(), filters: Vec::new(), chunk_rows: 32_768, hold: Duration::from_secs(60) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SnapshotFilter {
    pub tables: Pattern,
    #[serde(rename = "where")]
    pub condition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Truncate,
}
