//! The groups that this broker coordinates. A group belongs to one shard, by its name, and a shard to one broker.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use parking_lot::RwLock;

use super::coordinator::Coordinator;
use super::store::{GroupChange, GroupStore};
use crate::clock::{Clock, RuntimeClock};

/// How late a session's or a rebalance's timeout may be noticed.
const TICK: Duration = Duration::from_millis(200);

/// Clones share the shards.
#[derive(Clone)]
pub struct Groups {
    shards: Arc<[RwLock<Option<Arc<Coordinator>>>]>,
    clock: Arc<dyn Clock>,
}

impl Groups {
    /// With no shard open.
    pub fn new(shard_count: usize) -> Self {
        Self::with_clock(shard_count, Arc::new(RuntimeClock))
    }

    pub(crate) fn with_clock(shard_count: usize, clock: Arc<dyn Clock>) -> Self {
        Self { shards: (0..shard_count.max(1)).map(|_| RwLock::default()).collect(), clock }
    }

    /// Stored groups are found by it, so it never changes.
    pub fn shard_of(&self, group: &str) -> usize {
        shard_of(group, self.shards.len())
    }

    /// `saved` is what `store` holds: the last change to each group's membership and to each of its offsets.
    pub fn open(&self, shard: usize, store: Arc<dyn GroupStore>, saved: Vec<GroupChange>) {
        self.replace(shard, Some(Arc::new(Coordinator::new(store, self.clock.clone(), saved))));
    }

    /// Sends the shard's clients to look for their coordinator again, also those that wait for a rebalance.
    pub fn close(&self, shard: usize) {
        self.replace(shard, None);
    }

    /// Deletes the offsets in topics that are gone, which would mislead groups in new ones of the same names.
    pub async fn forget_topics(&self, names: &BTreeSet<&str>) {
        let open = self.open_shards();
        open.iter().for_each(|shard| shard.forget_topics(names));
        // The topics are deleted whether or not the groups' store answers, and it keeps trying.
        join_all(open.iter().map(|shard| shard.saved())).await;
    }

    pub(crate) fn of(&self, name: &str) -> Result<Arc<Coordinator>, ResponseError> {
        self.shard(self.shard_of(name))
    }

    pub(crate) fn shard(&self, number: usize) -> Result<Arc<Coordinator>, ResponseError> {
        self.shards.get(number).and_then(|shard| shard.read().clone()).ok_or(ResponseError::NotCoordinator)
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn open_shards(&self) -> Vec<Arc<Coordinator>> {
        self.shards.iter().filter_map(|shard| shard.read().clone()).collect()
    }

    /// Applies timeouts, for ever.
    pub(crate) async fn keep_time(&self) {
        loop {
            self.clock.sleep(TICK).await;
            self.open_shards().iter().for_each(|shard| shard.expire());
        }
    }

    fn replace(&self, shard: usize, new: Option<Arc<Coordinator>>) {
        if let Some(old) = self.shards.get(shard).and_then(|open| std::mem::replace(&mut *open.write(), new)) {
            old.close();
        }
    }
}

/// Which of `count` shards a name belongs to.
pub fn shard_of(name: &str, count: usize) -> usize {
    // A CRC is linear, so names that differ in a digit would share its low bits. The product mixes them.
    let mixed = crc32c::crc32c(name.as_bytes()).wrapping_mul(0x9e37_79b1);
    ((u64::from(mixed) * count as u64) >> 32) as usize
}

#[test]
fn a_name_keeps_the_shard_that_it_is_stored_in() {
    let names = ["", "billing", "team-0", "team-1", "team-2", "événements"];
    assert_eq!(names.map(|name| shard_of(name, 6)), [0, 0, 2, 1, 5, 3]);
    assert_eq!(names.map(|name| shard_of(name, 1)), [0; 6]);
}
