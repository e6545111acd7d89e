//! One group as the coordinator holds it: its offsets and its members under either protocol, or a share group.
//!
//! A group is under the consumer protocol while any member is, and its offsets stay through a change. A share group and a
//! group of another kind never have one name.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::time::Instant;
use tracing::info;
use uuid::Uuid;

use super::consumer::ConsumerGroup;
use super::member::ENTRY_BYTES;
use super::messages::Caller;
use super::rebalance::CONSUMER;
use super::share::{SHARE, ShareGroup};
use super::state::{Group, Phase};
use super::store::{CommittedOffset, GroupChange};

/// A consumer that assigns its own partitions commits all day, mostly the same offsets. That is stored only this often.
const IDLE_SAVE_INTERVAL_MS: u64 = 3_600_000;

/// A group's offsets, by topic and partition.
pub(crate) type Offsets = BTreeMap<String, BTreeMap<i32, CommittedOffset>>;

/// A group in Kafka's words.
pub(crate) struct Summary<'a> {
    pub group_type: &'static str,
    pub protocol_type: &'a str,
    pub state: &'static str,
}

#[derive(Default)]
pub(super) struct Entry {
    /// Empty while there are `consumers`.
    pub group: Group,
    pub consumers: Option<ConsumerGroup>,
    pub share: Option<ShareGroup>,
    pub offsets: Offsets,
    pub offsets_bytes: usize,
    /// While it has only offsets: when its last member left or it last committed, in Unix milliseconds.
    pub idle_since_ms: Option<i64>,
    saved_idle_since_ms: Option<i64>,
    has_saved_membership: bool,
}

impl Entry {
    pub fn restore(&mut self, change: GroupChange, now: Instant) {
        match change {
            GroupChange::Membership { membership, .. } => {
                self.has_saved_membership = membership.is_some();
                (self.group, self.consumers) = (Group::restore(membership.unwrap_or_default(), now), None);
            }
            GroupChange::Consumers { consumers, .. } => {
                self.has_saved_membership = true;
                (self.group, self.consumers) = (Group::default(), Some(ConsumerGroup::restore(consumers, now)));
            }
            GroupChange::Share { topic, partition, progress, .. } => {
                self.share.get_or_insert_default().restore((topic, partition), progress)
            }
            GroupChange::Pending { .. } | GroupChange::Producer { .. } => {}
            GroupChange::Idle { since_ms, .. } => (self.idle_since_ms, self.saved_idle_since_ms) = (since_ms, since_ms),
            GroupChange::Offset { topic, partition, offset, .. } => self.set_offset(&topic, partition, offset),
            GroupChange::OffsetDeleted { topic, partition, .. } => drop(self.remove_offset(&topic, partition)),
        }
    }

    /// Whether it has members, or ids that were offered to some.
    pub fn has_members(&self) -> bool {
        self.group.is_active()
            || self.consumers.as_ref().is_some_and(ConsumerGroup::has_members)
            || self.share.as_ref().is_some_and(|group| !group.members.is_empty())
    }

    /// Whether time can change it.
    pub fn is_active(&self) -> bool {
        self.has_members() || self.share.as_ref().is_some_and(ShareGroup::is_active)
    }

    pub fn exists(&self) -> bool {
        self.is_active() || !self.offsets.is_empty() || self.share.as_ref().is_some_and(ShareGroup::has_progress)
    }

    /// A group that does not exist becomes one.
    pub fn as_share_group(&mut self) -> Result<&mut ShareGroup, ResponseError> {
        if self.share.is_none() && self.exists() {
            return Err(ResponseError::GroupIdNotFound);
        }
        Ok(self.share.get_or_insert_default())
    }

    pub fn summary(&self) -> Summary<'_> {
        match (&self.share, &self.consumers) {
            (Some(group), _) => Summary { group_type: SHARE, protocol_type: SHARE, state: group.members.state_name() },
            (_, Some(group)) => {
                Summary { group_type: CONSUMER, protocol_type: CONSUMER, state: group.state.state_name() }
            }
            _ => Summary {
                group_type: "classic",
                protocol_type: &self.group.protocol_type,
                state: self.group.state_name(),
            },
        }
    }

    pub fn member_count(&self) -> usize {
        self.group.members.len()
            + self.consumers.as_ref().map_or(0, |group| group.state.members.len())
            + self.share.as_ref().map_or(0, |group| group.members.by_id.len())
    }

    pub fn expire(&mut self, id: &Arc<str>, now: Instant, changes: &mut Vec<GroupChange>) {
        self.group.expire(now);
        self.consumers.iter_mut().for_each(|group| group.expire(now));
        self.share.iter_mut().for_each(|group| group.expire(id, now, changes));
        self.return_to_classic(id, now);
    }

    /// Unless a member still needs the consumer protocol.
    pub fn return_to_classic(&mut self, id: &str, now: Instant) {
        if let Some(membership) = self.consumers.as_ref().and_then(ConsumerGroup::as_classic) {
            info!(group = ?id, "the group has gone back to the classic protocol");
            (self.group, self.consumers) = (Group::restore(membership, now), None);
            self.group.is_unsaved = true;
        }
    }

    /// `partitions` are those of the offsets, by topic id.
    pub fn allow_commit(
        &mut self,
        caller: Caller,
        partitions: Vec<(Uuid, i32)>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        match &self.consumers {
            _ if self.share.is_some() => Err(ResponseError::GroupIdNotFound),
            Some(group) => group.allow_offsets(caller.member_id, caller.generation, partitions.into_iter()),
            None => self.group.allow_commit(caller, now),
        }
    }

    /// A producer need not say which member it works for, and knows only the classic protocol's errors.
    pub fn allow_commit_in_transaction(
        &mut self,
        caller: Caller,
        partitions: Vec<(Uuid, i32)>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if caller.generation < 0 && caller.member_id.is_empty() && self.share.is_none() {
            return Ok(());
        }
        match self.allow_commit(caller, partitions, now) {
            Err(ResponseError::RebalanceInProgress) => Ok(()),
            Err(ResponseError::StaleMemberEpoch) => Err(ResponseError::IllegalGeneration),
            outcome => outcome,
        }
    }

    /// Without its offsets.
    pub fn size_bytes(&self) -> usize {
        2 * ENTRY_BYTES
            + self.group.size_bytes()
            + self.consumers.as_ref().map_or(0, |group| group.size_bytes)
            + self.share.as_ref().map_or(0, ShareGroup::size_bytes)
    }

    pub fn offset(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.offsets.get(topic)?.get(&partition)
    }

    pub fn set_offset(&mut self, topic: &str, partition: i32, offset: CommittedOffset) {
        self.offsets_bytes += offset_bytes(topic, &offset);
        if let Some(replaced) = self.offsets.entry(topic.to_owned()).or_default().insert(partition, offset) {
            self.offsets_bytes -= offset_bytes(topic, &replaced);
        }
    }

    pub fn remove_offset(&mut self, topic: &str, partition: i32) -> Option<CommittedOffset> {
        let partitions = self.offsets.get_mut(topic)?;
        let removed = partitions.remove(&partition)?;
        if partitions.is_empty() {
            self.offsets.remove(topic);
        }
        self.offsets_bytes -= offset_bytes(topic, &removed);
        Some(removed)
    }

    /// Notes whether it is idle, and gives what the store must be told of that.
    pub fn idle_change(&mut self, id: &Arc<str>, now_ms: i64) -> Option<GroupChange> {
        let is_idle = self.exists() && !self.is_active();
        self.idle_since_ms = is_idle.then(|| self.idle_since_ms.unwrap_or(now_ms));
        let is_saved = match (self.idle_since_ms, self.saved_idle_since_ms) {
            (Some(since), Some(saved)) => since.abs_diff(saved) < IDLE_SAVE_INTERVAL_MS,
            (since, saved) => since == saved,
        };
        (!is_saved).then(|| {
            self.saved_idle_since_ms = self.idle_since_ms;
            GroupChange::Idle { group: id.clone(), since_ms: self.idle_since_ms }
        })
    }

    /// What the store must be told of the members since the last call.
    pub fn membership_change(&mut self, id: &Arc<str>) -> Option<GroupChange> {
        let is_unsaved = std::mem::take(&mut self.group.is_unsaved)
            | self.consumers.as_mut().is_some_and(ConsumerGroup::take_unsaved);
        let exists = self.exists();
        if !(if exists { is_unsaved } else { self.has_saved_membership }) {
            return None;
        }
        self.has_saved_membership = exists;
        let Self { group, consumers, .. } = self;
        if group.phase == Phase::Stable {
            info!(group = ?id, generation = group.generation, members = group.members.len(), "group is stable");
        }
        Some(match consumers {
            Some(consumers) if exists => {
                GroupChange::Consumers { group: id.clone(), consumers: consumers.state.clone() }
            }
            _ => GroupChange::Membership { group: id.clone(), membership: exists.then(|| group.membership()) },
        })
    }
}

pub(super) fn offset_bytes(topic: &str, offset: &CommittedOffset) -> usize {
    ENTRY_BYTES + topic.len() + offset.metadata.len()
}
