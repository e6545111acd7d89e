//! How far each partition may be served: a reserve past its last commit, or up to a higher ceiling that a commit stored.
//!
//! Invariant: the ceiling in the bucket is above all that any writer has served. A higher one is used only once it is
//! committed. One is given up only past the horizon, and here before the commit that drops it is sent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ids::Offset;

use super::Rows;
use crate::index::PartitionId;

/// A ceiling leaves room for this many commits like the last, so that a steady stream never meets it.
const COMMITS_OF_ROOM: i64 = 4;
const ROOM_MAX: i64 = 1 << 22;
/// A partition goes back to the reserve once it has needed no more for this many commit intervals.
const QUIET_INTERVALS: u32 = 10;

pub(super) struct Ceilings {
    reserve: u32,
    quiet_after: Duration,
    raised: BTreeMap<PartitionId, Raised>,
}

struct Raised {
    committed: Offset,
    /// As of the last commit that was started.
    stored: Offset,
    needed_at: Instant,
}

impl Ceilings {
    pub fn new(reserve: u32, commit_interval: Duration, stored: &BTreeMap<PartitionId, Offset>, now: Instant) -> Self {
        let raised = stored.iter().map(|(&id, &stored)| (id, Raised { committed: stored, stored, needed_at: now }));
        Self { reserve, quiet_after: commit_interval * QUIET_INTERVALS, raised: raised.collect() }
    }

    /// The first offset that may not be served.
    pub fn limit(&self, id: PartitionId, committed_end: Offset) -> Offset {
        let reserve_end = committed_end.saturating_add(self.reserve.into());
        self.raised.get(&id).map_or(reserve_end, |raised| raised.committed.max(reserve_end))
    }

    /// How long until a commit can give one up.
    pub fn quiet_in(&self, now: Instant) -> Option<Duration> {
        let oldest = self.raised.values().map(|raised| raised.needed_at).min()?;
        Some(self.quiet_after.saturating_sub(now.saturating_duration_since(oldest)))
    }

    pub fn drop_quiet(&mut self, now: Instant) {
        self.raised.retain(|_, raised| now.saturating_duration_since(raised.needed_at) < self.quiet_after);
    }

    pub fn drop_all(&mut self) {
        self.raised.clear();
    }

    /// Sizes them for a commit with these rows.
    pub fn raise(&mut self, rows: &[Rows], now: Instant) {
        let mut written = BTreeMap::<_, (i64, Offset)>::new();
        for Rows { partition, extent, .. } in rows {
            let (count, end) = written.entry(partition.id).or_default();
            *count += extent.end - extent.first;
            *end = extent.end;
        }
        for (id, (count, end)) in written {
            let room = count.saturating_mul(COMMITS_OF_ROOM).min(ROOM_MAX);
            if room > self.reserve.into() {
                let new = Raised { committed: Offset::ZERO, stored: Offset::ZERO, needed_at: now };
                let raised = self.raised.entry(id).or_insert(new);
                raised.stored = raised.stored.max(end + room);
                raised.needed_at = now;
            }
        }
    }

    /// For the commit that is started.
    pub fn stored(&self) -> BTreeMap<PartitionId, Offset> {
        self.raised.iter().map(|(&id, raised)| (id, raised.stored)).collect()
    }

    /// That commit is durable.
    pub fn commit(&mut self) {
        self.raised.values_mut().for_each(|raised| raised.committed = raised.stored);
    }
}
