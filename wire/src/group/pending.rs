//! Offsets that were sent in a transaction, and wait for its outcome. Here a shard of groups is a participant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::entry::offset_bytes;
use super::{Caller, CommittedOffset, Coordinator, GroupChange};
use crate::transaction::{Ticket, Transaction, Verdict};

const MAX_BYTES: usize = 64 << 20;

/// What one transaction has for one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingOffsets {
    pub transaction: Transaction,
    /// By topic and partition.
    pub offsets: BTreeMap<(String, i32), CommittedOffset>,
}

/// It changes only while its group is being updated, so that both are saved together.
#[derive(Default)]
pub(super) struct Pending {
    /// By transactional id and group.
    all: BTreeMap<(Arc<str>, Arc<str>), PendingOffsets>,
    size_bytes: usize,
}

impl PendingOffsets {
    fn size_bytes(&self, group: &str) -> usize {
        let offsets = self.offsets.iter().map(|((topic, _), offset)| offset_bytes(topic, offset));
        group.len() + self.transaction.transactional_id.len() + offsets.sum::<usize>()
    }
}

impl Pending {
    /// Returns the change to save, and what was there before.
    pub fn set(
        &mut self,
        transactional_id: &Arc<str>,
        group: &Arc<str>,
        pending: Option<PendingOffsets>,
    ) -> (GroupChange, Option<PendingOffsets>) {
        let key = (transactional_id.clone(), group.clone());
        let old = self.all.remove(&key).inspect(|old| self.size_bytes -= old.size_bytes(group));
        if let Some(pending) = pending.clone() {
            self.size_bytes += pending.size_bytes(group);
            self.all.insert(key, pending);
        }
        (GroupChange::Pending { transactional_id: transactional_id.clone(), group: group.clone(), pending }, old)
    }

    fn of(&self, transactional_id: &Arc<str>, group: &Arc<str>) -> Option<&PendingOffsets> {
        self.all.get(&(transactional_id.clone(), group.clone()))
    }

    fn groups_of(&self, transactional_id: &Arc<str>) -> Vec<Arc<str>> {
        let from = self.all.range((transactional_id.clone(), Arc::from(""))..).map(|(key, _)| key);
        from.take_while(|(id, _)| id == transactional_id).map(|(_, group)| group.clone()).collect()
    }
}

impl Coordinator {
    /// As [`Self::commit`], but the offsets count only if the transaction commits.
    pub async fn commit_in(
        &self,
        ticket: Ticket,
        id: &str,
        caller: Caller<'_>,
        offsets: BTreeMap<(&str, i32), CommittedOffset>,
        partitions: Vec<(Uuid, i32)>,
    ) -> Result<(), ResponseError> {
        let transactional_id = &ticket.transaction.transactional_id;
        self.finish_offsets(transactional_id, ticket.last);
        self.update(id, |update| {
            update.entry.allow_commit_in_transaction(caller, partitions, update.now)?;
            let mut pending = self.pending.lock();
            let known = pending.of(transactional_id, update.id);
            ticket.check_against(known.map(|known| &known.transaction))?;
            let mut all = known.map(|known| known.offsets.clone()).unwrap_or_default();
            all.extend(offsets.into_iter().map(|((topic, number), offset)| ((topic.to_owned(), number), offset)));
            let new = PendingOffsets { transaction: ticket.transaction.clone(), offsets: all };
            // Its room among the committed offsets is claimed now, since a commit cannot be refused later.
            update.claim_for_offsets(new.size_bytes(id))?;
            if pending.size_bytes + new.size_bytes(id) > MAX_BYTES {
                return Err(ResponseError::InvalidCommitOffsetSize);
            }
            update.changes.push(pending.set(transactional_id, update.id, Some(new)).0);
            Ok(())
        })?;
        self.saved().await
    }

    /// Commits or drops the offsets that the verdict is about. That is durable soon after.
    pub fn finish_offsets(&self, transactional_id: &Arc<str>, verdict: Verdict) {
        let groups = self.pending.lock().groups_of(transactional_id);
        for group in groups {
            self.update(&group, |mut update| {
                let mut pending = self.pending.lock();
                let open = pending.of(transactional_id, &group);
                let Some(commits) = open.and_then(|open| verdict.commits(&open.transaction)) else { return };
                let (change, ended) = pending.set(transactional_id, &group, None);
                update.changes.push(change);
                let commits = commits && update.entry.share.is_none();
                for ((topic, partition), offset) in ended.filter(|_| commits).into_iter().flat_map(|it| it.offsets) {
                    update.entry.idle_since_ms = None;
                    update.set_offset(&topic, partition, offset);
                }
            });
            self.make_room(&group);
        }
    }

    pub fn open_transactions(&self) -> Vec<Transaction> {
        self.pending.lock().all.values().map(|pending| pending.transaction.clone()).collect()
    }

    /// The partitions in which a transaction may still move the group.
    pub fn unstable_partitions(&self, group: &str) -> BTreeSet<(String, i32)> {
        let pending = self.pending.lock();
        let of_group = pending.all.iter().filter(|((_, each), _)| **each == *group);
        of_group.flat_map(|(_, pending)| pending.offsets.keys().cloned()).collect()
    }

    pub(super) fn forget_pending_in(&self, topics: &BTreeSet<&str>) {
        let keys = Vec::from_iter(self.pending.lock().all.keys().cloned());
        for (transactional_id, group) in keys {
            self.update(&group, |update| {
                let mut pending = self.pending.lock();
                let Some(mut kept) = pending.of(&transactional_id, &group).cloned() else { return };
                let count = kept.offsets.len();
                kept.offsets.retain(|(topic, _), _| !topics.contains(topic.as_str()));
                if kept.offsets.len() < count {
                    update.changes.push(pending.set(&transactional_id, &group, Some(kept)).0);
                }
            });
        }
    }
}
