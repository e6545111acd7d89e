//! Settings and limits, with their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;

use crate::Platform;

const MIB: u64 = 1 << 20;

/// Settings shared by all journals of a bucket. Not `Debug`, because `store_options` may hold secrets.
#[derive(Clone)]
pub struct BucketOptions {
    /// `object_store` keys such as `aws_endpoint`. They override its environment variables.
    pub store_options: BTreeMap<String, String>,
    /// On a remote store, how long a request that showed no successor lets a writer serve.
    pub lease: Duration,
    /// What the tails of all journals may hold together. One journal's uncommitted rows get at most half of it.
    pub tail_budget_bytes: u64,
    /// Decoded history kept in memory, read-ahead included.
    pub memory_cache_max_bytes: u64,
    /// Where ranges read from a remote store are kept. `None` turns the disk cache off.
    pub cache_dir: Option<PathBuf>,
    pub disk_cache_max_bytes: u64,
    /// How many caravans read ahead at once. Further consumers of history read on demand.
    pub max_caravans: usize,
    /// The rate at which consumers of history, together, may read from the store.
    pub read_max_bytes_per_second: u64,
    pub patience: crate::Patience,
    pub platform: Platform,
}

impl Default for BucketOptions {
    fn default() -> Self {
        let cache_home = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache_home = cache_home.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Self {
            store_options: BTreeMap::new(),
            lease: Duration::from_secs(5),
            tail_budget_bytes: 64 * MIB,
            memory_cache_max_bytes: 32 * MIB,
            cache_dir: cache_home.map(|home| home.join("logweir")),
            disk_cache_max_bytes: 1024 * MIB,
            max_caravans: 8,
            read_max_bytes_per_second: 512 * MIB,
            patience: crate::Patience::default(),
            platform: Platform::default(),
        }
    }
}

/// Gives a topic's retention from its name.
pub type RetentionOf = Arc<dyn Fn(&str) -> Retention + Send + Sync>;
/// A row's key hash (a row without one is never compacted away), and whether the row is a tombstone.
pub type RowKey = (Option<u128>, bool);
/// Gives one [`RowKey`] for each row.
pub type RowKeys = Arc<dyn Fn(&RecordBatch) -> Result<Vec<RowKey>, String> + Send + Sync>;

#[derive(Clone)]
pub struct JournalOptions {
    /// The most that the tail holds, however much of [`BucketOptions::tail_budget_bytes`] is free. Appends wait while
    /// this much is uncommitted.
    pub tail_max_bytes: u64,
    /// The longest that rows wait for their commit to start.
    pub commit_interval: Duration,
    /// On a remote store, the least time from the start of a commit to that of a paced one.
    pub commit_min_interval: Duration,
    /// How many offsets a quiet partition may serve past its last commit, and so how far it jumps.
    pub reserve: u32,
    /// Segments become Parquet when the oldest is this old,
    pub parquet_after: Duration,
    /// or when together they are this large.
    pub parquet_after_bytes: u64,
    /// The size at which a Parquet file is closed. One file is built in memory at a time.
    pub parquet_file_bytes: u64,
    /// How many distinct keys one pass of compaction holds, at about 30 bytes each. More keys take more passes.
    pub compaction_max_keys: usize,
    pub retention: RetentionOf,
    pub row_keys: RowKeys,
    /// Whether rows may be [in transactions](crate::InTransaction). No row is then stable before it is committed.
    pub has_transactions: bool,
}

impl Default for JournalOptions {
    fn default() -> Self {
        Self {
            tail_max_bytes: 32 * MIB,
            commit_interval: Duration::from_secs(1),
            commit_min_interval: Duration::from_millis(200),
            reserve: 10_000,
            parquet_after: Duration::from_secs(600),
            parquet_after_bytes: 512 * MIB,
            parquet_file_bytes: 16 * MIB,
            compaction_max_keys: 900_000,
            retention: Arc::new(|_| Retention::default()),
            row_keys: Arc::new(|batch| Ok(vec![(None, false); batch.num_rows()])),
            has_transactions: false,
        }
    }
}

/// What a topic keeps. The default is everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    /// Records are dropped once they have been readable for this long, whatever their timestamps.
    pub max_age: Option<Duration>,
    /// Each partition drops its oldest records while it still has this many stored bytes without them.
    pub max_bytes: Option<u64>,
    /// Keep only the last record of each key.
    pub compaction: Option<Compaction>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Compaction {
    /// How long a tombstone stays after it was first compacted: the time a consumer has to finish a replay.
    pub tombstone_retention: Duration,
    /// A record takes no part in compaction until it has been readable for this long.
    pub min_age: Duration,
}

impl Default for Compaction {
    fn default() -> Self {
        Self { tombstone_retention: Duration::from_secs(24 * 3600), min_age: Duration::ZERO }
    }
}
