//! The `storage` section.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use change::Secret;
use schemars::JsonSchema;
use serde::Deserialize;
use tiered_storage::{BucketOptions, JournalOptions};
use url::Url;

use super::error::{ConfigError, Under};
use super::quantity::{self, Size, Span};

const DEFAULT_FOLDER: &str = "./logweir-data";
const KIB: u64 = 1 << 10;
const TIB: u64 = 1 << 40;
const MILLISECOND: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_secs(60);
const MAX_CARAVANS: usize = 1_024;
const DEFAULT_RENDERED_BYTES: u64 = 24 << 20;
/// With less, what is rendered ahead of a consumer would be dropped before it gets there.
const RENDERED_MIN_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct StorageConfig {
    /// A folder, or a store's URL, which holds no credentials.
    pub url: String,
    /// The code, from an error at start, that moves the bucket to this deployment.
    pub take_over: Option<String>,
    pub rendered_max_bytes: u64,
    bucket: BucketOptions,
    journal: JournalOptions,
}

impl StorageConfig {
    pub fn bucket_options(&self) -> BucketOptions {
        self.bucket.clone()
    }

    /// `retention` and `row_keys` are left at their defaults: they depend on the journal.
    pub fn journal_options(&self) -> JournalOptions {
        self.journal.clone()
    }

    /// Those that hold its data. A store's URL names none that exists.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let bucket =
            Url::parse(&self.url).ok().and_then(|url| url.to_file_path().ok().filter(|_| url.scheme() == "file"));
        [bucket.unwrap_or_else(|| self.url.clone().into()), self.spill_dir()]
            .into_iter()
            .chain(self.bucket.cache_dir.clone())
            .collect()
    }

    pub(super) fn spill_dir(&self) -> PathBuf {
        self.bucket.cache_dir.clone().unwrap_or_else(|| std::env::temp_dir().join("logweir")).join("spill")
    }
}

impl fmt::Debug for StorageConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StorageConfig").field("url", &self.url).finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StorageKeys {
    /// A folder, or an `s3://`, `gs://` or `az://` URL. Default: `./logweir-data`.
    url: Option<String>,
    /// The code, from a refusal to start, that moves the bucket to this deployment once.
    take_over: Option<String>,
    /// Keys of `object_store`, such as `aws_endpoint`.
    options: BTreeMap<String, Secret>,
    /// The longest wait for a commit. Default: 1s.
    commit_interval: Option<Span>,
    /// On a remote store, the least time between a journal's commits for producers, groups and files. Default: 200ms.
    commit_min_interval: Option<Span>,
    /// Recent changes in memory, for one source at most. All tails of a node share twice this, and at least 64MiB.
    /// Default: 32MiB.
    tail_max_bytes: Option<Size>,
    /// Segments become Parquet at this age. Default: 10m.
    parquet_after: Option<Span>,
    /// Or at this size. Default: 512MiB.
    parquet_after_bytes: Option<Size>,
    /// Of one Parquet file. Default: 16MiB.
    parquet_file_bytes: Option<Size>,
    /// Of a single node on a remote store. Default: 5s.
    lease: Option<Span>,
    /// What is kept of history.
    cache: CacheKeys,
    /// Read-aheads through history.
    caravans: CaravanKeys,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CacheKeys {
    /// Default: `$XDG_CACHE_HOME/logweir`.
    dir: Option<PathBuf>,
    /// Default: 32MiB.
    memory_max_bytes: Option<Size>,
    /// Default: 24MiB.
    rendered_max_bytes: Option<Size>,
    /// Default: 1GiB.
    disk_max_bytes: Option<Size>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CaravanKeys {
    /// At one time. Default: 8.
    #[schemars(range(min = 1, max = MAX_CARAVANS))]
    max: Option<usize>,
    /// Of all together. Default: 512MiB.
    max_bytes_per_second: Option<Size>,
}

impl StorageKeys {
    pub fn build(self) -> Result<StorageConfig, ConfigError> {
        let url = location(self.url.as_deref().unwrap_or(DEFAULT_FOLDER)).under("url")?;
        let journal = self.journal()?;
        let store_options = self.options.into_iter().map(|(key, value)| (key, value.reveal().to_owned())).collect();
        let mut bucket = BucketOptions { store_options, ..BucketOptions::default() };
        bucket.tail_budget_bytes = bucket.tail_budget_bytes.max(2 * journal.tail_max_bytes);
        set(&mut bucket.lease, quantity::span(self.lease, 100 * MILLISECOND..=10 * MINUTE)).under("lease")?;
        let rendered = quantity::size(self.cache.rendered_max_bytes, RENDERED_MIN_BYTES..=TIB);
        let rendered_max_bytes = rendered.under("rendered_max_bytes").under("cache")?.unwrap_or(DEFAULT_RENDERED_BYTES);
        self.cache.apply(&mut bucket).under("cache")?;
        self.caravans.apply(&mut bucket).under("caravans")?;
        Ok(StorageConfig { url, take_over: self.take_over, rendered_max_bytes, bucket, journal })
    }

    fn journal(&self) -> Result<JournalOptions, ConfigError> {
        let mut journal = JournalOptions::default();
        let interval = quantity::span(self.commit_interval, MILLISECOND..=60 * MINUTE);
        set(&mut journal.commit_interval, interval).under("commit_interval")?;
        let min_interval = quantity::span(self.commit_min_interval, Duration::ZERO..=Duration::from_secs(10));
        set(&mut journal.commit_min_interval, min_interval).under("commit_min_interval")?;
        let parquet_after = quantity::span(self.parquet_after, Duration::ZERO..=quantity::YEAR);
        set(&mut journal.parquet_after, parquet_after).under("parquet_after")?;
        for (key, option, size, max) in [
            ("tail_max_bytes", &mut journal.tail_max_bytes, self.tail_max_bytes, TIB),
            ("parquet_after_bytes", &mut journal.parquet_after_bytes, self.parquet_after_bytes, TIB),
            ("parquet_file_bytes", &mut journal.parquet_file_bytes, self.parquet_file_bytes, 1 << 30),
        ] {
            set(option, quantity::size(size, KIB..=max)).under(key)?;
        }
        Ok(journal)
    }
}

impl CacheKeys {
    fn apply(self, bucket: &mut BucketOptions) -> Result<(), ConfigError> {
        if let Some(dir) = self.dir.filter(|dir| !dir.as_os_str().is_empty()) {
            bucket.cache_dir = Some(dir);
        }
        let memory = quantity::size(self.memory_max_bytes, KIB..=TIB);
        set(&mut bucket.memory_cache_max_bytes, memory).under("memory_max_bytes")?;
        set(&mut bucket.disk_cache_max_bytes, quantity::size(self.disk_max_bytes, 0..=1024 * TIB))
            .under("disk_max_bytes")
    }
}

impl CaravanKeys {
    fn apply(self, bucket: &mut BucketOptions) -> Result<(), ConfigError> {
        set(&mut bucket.max_caravans, quantity::number(self.max, 1..=MAX_CARAVANS)).under("max")?;
        let rate = quantity::size(self.max_bytes_per_second, KIB..=TIB);
        set(&mut bucket.read_max_bytes_per_second, rate).under("max_bytes_per_second")
    }
}

/// Replaces a default by the user's value, if there is one.
pub(super) fn set<T>(option: &mut T, checked: Result<Option<T>, String>) -> Result<(), String> {
    if let Some(value) = checked? {
        *option = value;
    }
    Ok(())
}

/// The bucket's location is logged and shown in status, so it may not carry credentials.
pub(super) fn location(text: &str) -> Result<String, String> {
    const FORM: &str = "expected a folder, or a URL such as s3://bucket/prefix, gs://bucket or az://container";
    const SCHEMES: [&str; 8] = ["file", "s3", "s3a", "gs", "az", "azure", "abfs", "abfss"];
    if text.trim().is_empty() {
        return Err(FORM.into());
    }
    if let Some((scheme, rest)) = text.split_once("://") {
        if !SCHEMES.contains(&scheme.trim().to_ascii_lowercase().as_str()) {
            return Err(FORM.into());
        }
        if rest.contains('?') || rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) {
            let remedy = "give those in the store's environment variables or in `storage.options`";
            return Err(format!("the bucket's URL takes no credentials or parameters; {remedy}"));
        }
    }
    Ok(text.to_owned())
}
