//! What the tiers hold and how they are read, for metrics.

use crate::Bucket;
use crate::index::History;

/// This process's use of a bucket. Counts are since it was opened.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// What the tails of all journals hold, led or followed.
    pub tail_bytes: u64,
    /// The part of that which cannot be evicted yet.
    pub tail_uncommitted_bytes: u64,
    pub tail_budget_bytes: u64,
    /// Reads of history that the memory cache answered.
    pub memory_reads: u64,
    /// Loads of a segment, a row group or a footer from the disk cache.
    pub disk_reads: u64,
    pub store_reads: u64,
    pub memory_cache_bytes: u64,
    pub disk_cache_bytes: u64,
    pub caravans: usize,
    pub caravans_max: usize,
    pub store_requests: u64,
    pub store_failures: u64,
}

impl Bucket {
    pub fn usage(&self) -> Usage {
        let (store_requests, store_failures) = self.inner.store.counts();
        let history = self.inner.cold.usage();
        let tails = self.inner.tail_budget.used();
        Usage {
            tail_bytes: tails.resident_bytes,
            tail_uncommitted_bytes: tails.uncommitted_bytes,
            tail_budget_bytes: self.inner.tail_budget.max_bytes(),
            store_requests,
            store_failures,
            memory_reads: history.memory_reads,
            disk_reads: history.disk_reads,
            store_reads: history.store_reads,
            memory_cache_bytes: history.memory_cache_bytes,
            disk_cache_bytes: history.disk_cache_bytes,
            caravans: history.caravans,
            caravans_max: history.caravans_max,
        }
    }
}

/// What history takes in the bucket.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tiers {
    pub segment_bytes: u64,
    pub parquet_bytes: u64,
}

impl Tiers {
    pub(crate) fn of<'a>(histories: impl IntoIterator<Item = &'a History>) -> Self {
        let mut tiers = Self::default();
        for history in histories {
            tiers.segment_bytes += history.segments.iter().map(|segment| segment.span.length).sum::<u64>();
            tiers.parquet_bytes += history.files.iter().map(|file| file.stored_bytes()).sum::<u64>();
        }
        tiers
    }
}
