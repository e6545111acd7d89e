//! The memory that all tails of a node share, those of the journals that it leads and those that it follows.
//!
//! Invariant: a journal waits only for its own commit, never for another journal. So one that is stalled can leave
//! the others less room, but cannot stop them, and nothing can deadlock.
//!
//! - Uncommitted rows cannot leave memory. A writer may have half of what the other tails' uncommitted rows leave of
//!   the budget: alone it has half of it, `n` busy ones have a part in `n + 1` each, and some is always left.
//! - Committed rows are a cache. Over the budget, the largest tails lose their oldest, so a quiet source keeps its own.
//!   They also leave once they are old, so an idle node holds next to nothing.
//! - Every tail is guaranteed [`TAIL_MIN_BYTES`], and one append of any size. Only these can exceed the budget.
//!
//! A follower must take all that its leader sends. Its uncommitted rows count here all the same, and every node
//! follows every journal, so the leaders of a cluster together keep to about one budget.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What a tail may hold, however full the budget is.
pub(crate) const TAIL_MIN_BYTES: u64 = 256 << 10;
/// How long rows stay in memory for consumers that lag. After that a tail keeps only its newest few.
pub(crate) const TAIL_MAX_AGE: Duration = Duration::from_secs(10);
pub(crate) const IDLE_TAIL_BYTES: u64 = 64 << 10;
/// Eviction goes this part of the budget further than it must, so that not every append looks at every tail.
const HEADROOM_PARTS: u64 = 32;

pub(crate) struct TailBudget {
    max_bytes: u64,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    next_id: u64,
    by_id: BTreeMap<u64, Entry>,
    /// The sum of the entries' `charged`.
    charged: TailSize,
}

struct Entry {
    journal: Weak<dyn Evict>,
    actual: TailSize,
    /// At most the tail's own limit, so that one huge row does not cost the other tails all that they have.
    charged: TailSize,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TailSize {
    /// All rows in memory.
    pub resident_bytes: u64,
    pub uncommitted_bytes: u64,
}

/// A journal, as the budget sees it.
pub(crate) trait Evict: Send + Sync {
    /// Takes committed rows out of memory, whether this node leads the journal or follows it.
    fn evict(&self, eviction: Eviction);
}

/// Which of a tail's committed batches leave memory, oldest first.
#[derive(Clone, Copy)]
pub(crate) struct Eviction {
    keep_bytes: u64,
    /// Younger batches stay in any case.
    arrived_by: Option<Instant>,
}

impl Eviction {
    pub fn down_to(keep_bytes: u64) -> Self {
        Self { keep_bytes, arrived_by: None }
    }

    pub fn is_by_age(&self) -> bool {
        self.arrived_by.is_some()
    }

    /// Whether the oldest batch of a tail of this size goes.
    pub fn takes(&self, resident_bytes: u64, arrived_at: Instant) -> bool {
        resident_bytes > self.keep_bytes && self.arrived_by.is_none_or(|latest| arrived_at <= latest)
    }
}

impl TailBudget {
    pub fn new(max_bytes: u64) -> Arc<Self> {
        Arc::new(Self { max_bytes, accounts: Mutex::default() })
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// What all tails hold together.
    pub fn used(&self) -> TailSize {
        let mut used = TailSize::default();
        for entry in self.accounts.lock().by_id.values() {
            used.resident_bytes += entry.actual.resident_bytes;
            used.uncommitted_bytes += entry.actual.uncommitted_bytes;
        }
        used
    }

    pub(crate) fn open_account(self: &Arc<Self>, journal: Weak<dyn Evict>, tail_max_bytes: u64) -> TailAccount {
        let mut accounts = self.accounts.lock();
        let id = accounts.next_id;
        accounts.next_id += 1;
        accounts.by_id.insert(id, Entry { journal, actual: TailSize::default(), charged: TailSize::default() });
        TailAccount { budget: Arc::clone(self), id, tail_max_bytes }
    }

    /// Evicts from the largest tails if all together are over the budget. The caller holds no journal's lock.
    pub(crate) fn enforce(&self) {
        let accounts = self.accounts.lock();
        if accounts.charged.resident_bytes <= self.max_bytes {
            return;
        }
        let keep_bytes = accounts.largest_tail_within(self.max_bytes - self.max_bytes / HEADROOM_PARTS);
        let journals = accounts.journals_with_more_than(keep_bytes);
        drop(accounts);
        evict(&journals, Eviction::down_to(keep_bytes));
    }

    /// Evicts the committed rows that are old at `now`.
    pub fn expire(&self, now: Instant) {
        let Some(latest) = now.checked_sub(TAIL_MAX_AGE) else { return };
        let journals = self.accounts.lock().journals_with_more_than(IDLE_TAIL_BYTES);
        evict(&journals, Eviction { keep_bytes: IDLE_TAIL_BYTES, arrived_by: Some(latest) });
    }
}

fn evict(journals: &[Weak<dyn Evict>], eviction: Eviction) {
    for journal in journals.iter().filter_map(Weak::upgrade) {
        journal.evict(eviction);
    }
}

impl Accounts {
    /// A size such that all tails fit in `total_bytes` once each is cut down to it, as far as it can be.
    fn largest_tail_within(&self, total_bytes: u64) -> u64 {
        let sizes = || self.by_id.values().map(|entry| entry.charged);
        let total_at = |keep_bytes: u64| -> u64 {
            sizes().map(|size| size.resident_bytes.min(keep_bytes.max(size.uncommitted_bytes))).sum()
        };
        let mut keep_bytes = sizes().map(|size| size.resident_bytes).max().unwrap_or(0);
        while keep_bytes > TAIL_MIN_BYTES && total_at(keep_bytes) > total_bytes {
            keep_bytes -= keep_bytes / 8;
        }
        keep_bytes.max(TAIL_MIN_BYTES)
    }

    fn journals_with_more_than(&self, bytes: u64) -> Vec<Weak<dyn Evict>> {
        let can_shrink = |entry: &&Entry| entry.actual.resident_bytes > bytes.max(entry.actual.uncommitted_bytes);
        self.by_id.values().filter(can_shrink).map(|entry| Weak::clone(&entry.journal)).collect()
    }
}

/// One tail's part of the budget. It is given back when this is dropped.
pub(crate) struct TailAccount {
    budget: Arc<TailBudget>,
    id: u64,
    /// The tail's own limit, which holds however much of the budget is free.
    pub tail_max_bytes: u64,
}

impl TailAccount {
    pub fn record(&self, actual: TailSize) {
        let charged = TailSize {
            resident_bytes: actual.resident_bytes.min(self.tail_max_bytes),
            uncommitted_bytes: actual.uncommitted_bytes.min(self.tail_max_bytes),
        };
        let mut accounts = self.budget.accounts.lock();
        let Some(entry) = accounts.by_id.get_mut(&self.id) else { return };
        entry.actual = actual;
        let before = std::mem::replace(&mut entry.charged, charged);
        let total = &mut accounts.charged;
        total.resident_bytes = total.resident_bytes - before.resident_bytes + charged.resident_bytes;
        total.uncommitted_bytes = total.uncommitted_bytes - before.uncommitted_bytes + charged.uncommitted_bytes;
    }

    /// How much of this tail may be uncommitted now.
    pub fn uncommitted_max_bytes(&self) -> u64 {
        let accounts = self.budget.accounts.lock();
        let own_bytes = accounts.by_id.get(&self.id).map_or(0, |entry| entry.charged.uncommitted_bytes);
        let left_bytes = self.budget.max_bytes.saturating_sub(accounts.charged.uncommitted_bytes - own_bytes);
        (left_bytes / 2).max(TAIL_MIN_BYTES).min(self.tail_max_bytes)
    }
}

impl Drop for TailAccount {
    fn drop(&mut self) {
        self.record(TailSize::default());
        self.budget.accounts.lock().by_id.remove(&self.id);
    }
}
