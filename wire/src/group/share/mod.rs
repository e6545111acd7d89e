//! A share group (KIP-932): its members take records, not partitions, so any number of them can work on one.
//!
//! Every member is assigned every partition that it follows, and the group's coordinator hands the records out. Only its
//! progress is stored. After a restart the members join again, and what they held is delivered again.

mod deliveries;
mod members;
mod records;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use ids::Offset;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::deliveries::Deliveries;
pub use self::deliveries::ShareProgress;
pub(crate) use self::deliveries::{Acknowledgement, Delivery};
pub(crate) use self::members::{ShareHeartbeat, ShareMembers};
pub(crate) use self::records::Taker;
use super::GroupChange;
use super::member::ENTRY_BYTES;

pub(super) const SHARE: &str = "share";
const RUN_BYTES: usize = 128;

/// A topic's name, and a partition's number.
pub(crate) type PartitionKey = (String, i32);

#[derive(Default)]
pub(super) struct ShareGroup {
    pub members: ShareMembers,
    partitions: BTreeMap<PartitionKey, Deliveries>,
    /// The partitions that have locks, each with the first to expire.
    locked: BTreeMap<PartitionKey, Instant>,
    partitions_bytes: usize,
    /// Signalled when a member that has found no record may now find one.
    freed: Arc<Notify>,
}

fn size_bytes((topic, _): &PartitionKey, deliveries: &Deliveries) -> usize {
    ENTRY_BYTES + topic.len() + deliveries.run_count() * RUN_BYTES
}

impl ShareGroup {
    pub fn restore(&mut self, key: PartitionKey, progress: Option<ShareProgress>) {
        self.replace(&key, progress.map(Deliveries::restore));
    }

    /// Whether time can change it.
    pub fn is_active(&self) -> bool {
        !self.members.is_empty() || !self.locked.is_empty()
    }

    pub fn has_progress(&self) -> bool {
        !self.partitions.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.members.size_bytes + self.partitions_bytes
    }

    /// Each partition with its start, and how many offsets after that are done with.
    pub fn starts(&self) -> impl Iterator<Item = (&PartitionKey, Offset, i64)> {
        self.partitions.iter().map(|(key, deliveries)| (key, deliveries.start(), deliveries.done_past_start()))
    }

    pub fn expire(&mut self, id: &Arc<str>, now: Instant, changes: &mut Vec<GroupChange>) {
        self.members.expire(now);
        let due: Vec<_> = self.locked.iter().filter(|(_, until)| **until <= now).map(|(key, _)| key.clone()).collect();
        for key in &due {
            self.change(id, key, changes, |deliveries| deliveries.release_if(|lock| lock.until <= now));
        }
        if !due.is_empty() {
            self.freed.notify_waiters();
        }
    }

    /// Sets a partition, or removes it, and saves that.
    pub fn set(&mut self, id: &Arc<str>, key: &PartitionKey, new: Option<Deliveries>, changes: &mut Vec<GroupChange>) {
        let progress = new.as_ref().map(Deliveries::progress);
        changes.push(GroupChange::Share { group: id.clone(), topic: key.0.clone(), partition: key.1, progress });
        self.replace(key, new);
    }

    fn change<T>(
        &mut self,
        id: &Arc<str>,
        key: &PartitionKey,
        changes: &mut Vec<GroupChange>,
        change: impl FnOnce(&mut Deliveries) -> T,
    ) -> Option<T> {
        let mut deliveries = self.replace(key, None)?;
        let outcome = change(&mut deliveries);
        let given_up = std::mem::take(&mut deliveries.given_up);
        if let Some(first) = given_up.first() {
            let count: i64 = given_up.iter().map(|offsets| offsets.end - offsets.start).sum();
            let (topic, partition, offset) = (&key.0, key.1, first.start.0);
            tracing::warn!(group = ?id, topic, partition, offset, "gave up {count} records at share.delivery.count.limit");
        }
        self.set(id, key, Some(deliveries), changes);
        Some(outcome)
    }

    fn replace(&mut self, key: &PartitionKey, new: Option<Deliveries>) -> Option<Deliveries> {
        self.locked.remove(key);
        let old = self.partitions.remove(key).inspect(|old| self.partitions_bytes -= size_bytes(key, old));
        if let Some(new) = new {
            self.partitions_bytes += size_bytes(key, &new);
            self.locked.extend(new.first_expiry().map(|until| (key.clone(), until)));
            self.partitions.insert(key.clone(), new);
        }
        old
    }
}
