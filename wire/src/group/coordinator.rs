//! One shard's groups, with their store.
//!
//! Changes go to the store under the lock that makes them, so it sees them in order. Whoever is told of an assignment
//! or a commit first waits until the store has everything so far, so a restart never takes back what a client relies on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use uuid::Uuid;

use super::admin::GroupOverview;
use super::consumer::{ConsumerGroup, ConsumerHeartbeat, Consumers, HeartbeatError, HeartbeatOutcome, Subscription};
use super::entry::{Entry, Offsets, Summary, offset_bytes};
use super::messages::{Caller, Join, JoinError, Joined, Sync, Synced, reply};
use super::pending::Pending;
use super::producers::Producers;
use super::roster::{self, Room, Roster};
use super::state::Group;
use super::store::{CommittedOffset, GroupChange, GroupStore, Membership};
use crate::backend::Backend;
use crate::clock::Clock;

/// How long a client waits for the store before it is told to retry. Kafka's default.
const SAVE_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Coordinator {
    pub(super) groups: Mutex<Roster>,
    /// Taken after `groups`.
    pub(super) pending: Mutex<Pending>,
    pub(super) producers: Mutex<Producers>,
    pub(super) store: Arc<dyn GroupStore>,
    pub(super) clock: Arc<dyn Clock>,
    closed: CancellationToken,
}

/// One group, while it is being changed.
pub(super) struct Update<'a> {
    pub id: &'a Arc<str>,
    pub entry: &'a mut Entry,
    pub changes: &'a mut Vec<GroupChange>,
    room: Room,
    pub now: Instant,
}

impl Coordinator {
    pub fn new(store: Arc<dyn GroupStore>, clock: Arc<dyn Clock>, saved: Vec<GroupChange>) -> Self {
        let mut entries = BTreeMap::<_, Entry>::new();
        let mut pending = Pending::default();
        let mut producers = Producers::default();
        for change in saved {
            match change {
                GroupChange::Producer { id, producer } => producers.restore(id, producer),
                GroupChange::Pending { group, transactional_id, pending: offsets } => {
                    drop(pending.set(&transactional_id, &group, offsets))
                }
                change => entries.entry(change.name().clone()).or_default().restore(change, clock.now()),
            }
        }
        let coordinator = Self {
            groups: Mutex::default(),
            pending: pending.into(),
            producers: producers.into(),
            store,
            clock,
            closed: CancellationToken::new(),
        };
        for (id, entry) in entries {
            coordinator.update(&id, |update| *update.entry = entry);
        }
        coordinator
    }

    /// Applies timeouts.
    pub(super) fn expire(&self) {
        let active: Vec<_> = self.groups.lock().active.iter().cloned().collect();
        for id in active {
            self.update(&id, |update| update.entry.expire(update.id, update.now, update.changes));
        }
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Waits for the rest of a group, unless the shard moves meanwhile.
    async fn rebalanced<T>(&self, answer: oneshot::Receiver<T>) -> Result<T, ResponseError> {
        let answer = self.closed.run_until_cancelled(answer).await.ok_or(ResponseError::NotCoordinator)?;
        answer.map_err(|_| ResponseError::RebalanceInProgress)
    }

    pub async fn join(&self, id: &str, join: Join, topics: &dyn Backend) -> Result<Joined, JoinError> {
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId.into());
        }
        let (to, answer) = oneshot::channel();
        self.update(id, |update| {
            if update.entry.share.is_some() {
                return Err(ResponseError::InconsistentGroupProtocol);
            }
            if update.entry.consumers.as_ref().is_some_and(ConsumerGroup::has_members) {
                update.claim_for_members(join.profile.size_bytes())?;
                let group = update.entry.consumers.get_or_insert_default();
                reply(to, group.join_classic(join, topics, update.now));
                return Ok(());
            }
            let known = update.entry.group.members.get(&join.member_id);
            let replaced_bytes = known.map_or(0, |member| member.profile.size_bytes());
            update.claim_for_members(join.profile.size_bytes().saturating_sub(replaced_bytes))?;
            update.entry.group.join(join, to, update.now);
            if update.entry.group.is_active() {
                update.entry.consumers = None;
            }
            Ok(())
        })?;
        self.rebalanced(answer).await?
    }

    pub async fn sync(&self, id: &str, sync: Sync<'_>) -> Result<Synced, ResponseError> {
        let (to, answer) = oneshot::channel();
        self.update(id, |update| {
            update.entry.return_to_classic(update.id, update.now);
            if let Some(group) = &mut update.entry.consumers {
                reply(to, group.sync_classic(&sync, update.now));
                return Ok(());
            }
            let replaced_bytes = update.entry.group.members.values().map(|member| member.assignment.len()).sum();
            let assigned_bytes: usize = sync.assignments.values().map(|assignment| assignment.len()).sum();
            update.claim_for_members(assigned_bytes.saturating_sub(replaced_bytes))?;
            update.entry.group.sync(&sync, to, update.now);
            Ok::<_, ResponseError>(())
        })?;
        let synced = self.rebalanced(answer).await??;
        self.saved().await.map(|()| synced)
    }

    pub fn heartbeat(&self, id: &str, caller: Caller, topics: &dyn Backend) -> Result<(), ResponseError> {
        if let Some(entry) = self.groups.lock().by_id.get_mut(id).filter(|entry| entry.consumers.is_none()) {
            return entry.group.heartbeat(caller, self.clock.now());
        }
        self.update(id, |update| match &mut update.entry.consumers {
            Some(group) => group.heartbeat_classic(caller, topics, update.now),
            None => update.entry.group.heartbeat(caller, update.now),
        })
    }

    /// A heartbeat of the consumer protocol.
    pub async fn consumer_heartbeat(
        &self,
        id: &str,
        beat: ConsumerHeartbeat,
        topics: &dyn Backend,
    ) -> Result<HeartbeatOutcome, HeartbeatError> {
        let (epoch, leaves) = (beat.epoch, beat.leaves());
        let answer = self.update(id, |update| {
            if update.entry.share.is_some() {
                let message = "the group is a share group: delete it, or choose another group.id";
                return Err(HeartbeatError::new(ResponseError::GroupIdNotFound, message));
            }
            // What a member follows already is counted, and it must be able to go on when groups are at their limit.
            let group = update.entry.consumers.as_ref();
            let known = group.and_then(|group| group.subscription(&beat.member_id, update.now));
            let new_bytes = beat.subscription.as_ref().map_or(0, Subscription::size_bytes);
            let growth = new_bytes.saturating_sub(known.map_or(0, |(known, _)| known.size_bytes()));
            update.claim_for_members(growth)?;
            if beat.joins() && update.entry.consumers.is_none() {
                let group = ConsumerGroup::take_over(&mut update.entry.group, topics, update.now).ok_or_else(|| {
                    let message =
                        "the group's members are not plain consumers, or use an assignor of their own: stop them first";
                    HeartbeatError::new(ResponseError::GroupIdNotFound, message)
                })?;
                (update.entry.group, update.entry.consumers) = (Group::default(), Some(group));
            }
            update.entry.consumers.as_mut().ok_or(ResponseError::UnknownMemberId)?.heartbeat(beat, update.now)
        })?;
        if leaves || answer.epoch != epoch || answer.assignment.is_some() {
            self.saved().await.or_else(|error| if leaves { Ok(()) } else { Err(error) })?;
        }
        Ok(answer)
    }

    /// See [`super::consumer::ConsumerGroup::subscription`].
    pub fn subscription(&self, id: &str, member_id: &str) -> Option<(Arc<Subscription>, bool)> {
        self.groups.lock().by_id.get(id)?.consumers.as_ref()?.subscription(member_id, self.clock.now())
    }

    /// Removes members, each named by its member id, its instance id or both.
    pub async fn leave(&self, id: &str, leavers: &[(&str, Option<&str>)]) -> Vec<Result<(), ResponseError>> {
        let outcomes = self.update(id, |Update { entry, now, .. }| {
            let outcomes = leavers.iter().map(|(member_id, instance_id)| match &mut entry.consumers {
                Some(group) => group.evict(member_id, *instance_id),
                None => entry.group.leave(member_id, *instance_id, now),
            });
            outcomes.collect()
        });
        // They have left either way. If that is lost in a crash, the group waits for their sessions to end.
        let _ = self.saved().await;
        outcomes
    }

    /// `partitions` are those of `offsets`, by topic id.
    pub async fn commit(
        &self,
        id: &str,
        caller: Caller<'_>,
        offsets: BTreeMap<(&str, i32), CommittedOffset>,
        partitions: Vec<(Uuid, i32)>,
    ) -> Result<(), ResponseError> {
        self.update(id, |mut update| {
            update.entry.allow_commit(caller, partitions, update.now)?;
            let growth = offsets.iter().map(|((topic, partition), offset)| {
                let replaced = update.entry.offset(topic, *partition).map_or(0, |old| offset_bytes(topic, old));
                offset_bytes(topic, offset).saturating_sub(replaced)
            });
            update.claim_for_offsets(growth.sum())?;
            update.entry.idle_since_ms = None;
            for ((topic, partition), offset) in offsets {
                update.set_offset(topic, partition, offset);
            }
            Ok::<_, ResponseError>(())
        })?;
        self.make_room(id);
        self.saved().await
    }

    pub fn offsets<T>(&self, id: &str, read: impl FnOnce(&Offsets) -> T) -> T {
        read(self.groups.lock().by_id.get(id).map_or(&Offsets::new(), |entry| &entry.offsets))
    }

    /// Whether a member that names itself may fetch offsets. Only the consumer protocol checks that.
    pub fn allow_offset_fetch(&self, id: &str, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        let groups = self.groups.lock();
        let group = groups.by_id.get(id).and_then(|entry| entry.consumers.as_ref()).filter(|_| epoch >= 0);
        group.map_or(Ok(()), |group| group.allow_offsets(member_id, epoch, std::iter::empty()))
    }

    /// The state and the members of a classic group.
    pub fn describe(&self, id: &str) -> Option<(&'static str, Membership)> {
        let groups = self.groups.lock();
        let entry = groups.by_id.get(id).filter(|entry| entry.consumers.is_none() && entry.share.is_none())?;
        Some((entry.group.state_name(), entry.group.membership()))
    }

    /// A group under the consumer protocol.
    pub fn consumers(&self, id: &str) -> Option<Consumers> {
        Some(self.groups.lock().by_id.get(id)?.consumers.as_ref()?.state.clone())
    }

    pub fn overview(&self, id: &str, is_wanted: impl Fn(&str) -> bool) -> Option<GroupOverview> {
        Some(GroupOverview::of(id, self.groups.lock().by_id.get(id)?, is_wanted))
    }

    /// Calls `each` with every group and its id.
    pub fn list(&self, mut each: impl FnMut(&str, Summary)) {
        self.groups.lock().by_id.iter().for_each(|(id, entry)| each(id, entry.summary()));
    }

    /// Changes one group, then saves and accounts for it.
    pub(super) fn update<T>(&self, id: &str, change: impl FnOnce(Update) -> T) -> T {
        let mut groups = self.groups.lock();
        let (id, mut entry) = groups.take(id);
        let mut changes = Vec::new();
        let room = groups.room();
        let outcome = change(Update { id: &id, entry: &mut entry, changes: &mut changes, room, now: self.clock.now() });

        changes.extend(entry.membership_change(&id));
        changes.extend(entry.idle_change(&id, self.clock.unix_ms()));
        if !changes.is_empty() {
            self.store.save(changes);
        }
        groups.put(id, entry);
        outcome
    }

    /// Waits until every change so far is durable.
    pub async fn saved(&self) -> Result<(), ResponseError> {
        // A reply can arrive while the update that sent it still holds the lock and has not queued its changes.
        drop(self.groups.lock());
        tokio::select! {
            biased;
            saved = self.store.saved() => saved.map_err(|_| ResponseError::NotCoordinator),
            () = self.clock.sleep(SAVE_WAIT) => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    pub(super) fn is_leased(&self) -> bool {
        self.store.is_leased()
    }

    /// Makes sure that no other broker has newer offsets: a consumer that started from old ones would repeat records.
    pub async fn confirm(&self) -> Result<(), ResponseError> {
        if self.store.is_leased() { Ok(()) } else { self.saved().await }
    }
}

impl Update<'_> {
    pub fn set_offset(&mut self, topic: &str, partition: i32, offset: CommittedOffset) {
        // An idle consumer commits the same offsets again and again, which must not cost a write.
        if self.entry.offset(topic, partition) != Some(&offset) {
            self.entry.set_offset(topic, partition, offset.clone());
            self.changes.push(GroupChange::Offset {
                group: self.id.clone(),
                topic: topic.to_owned(),
                partition,
                offset,
            });
        }
    }

    pub fn claim_for_members(&self, growth_bytes: usize) -> Result<(), ResponseError> {
        let room_bytes = self.room.members_bytes.saturating_sub(self.entry.size_bytes());
        self.claim("members", growth_bytes <= room_bytes).ok_or(ResponseError::GroupMaxSizeReached)
    }

    pub fn claim_for_offsets(&self, growth_bytes: usize) -> Result<(), ResponseError> {
        let room_bytes = self.room.offsets_bytes.saturating_sub(self.entry.offsets_bytes);
        self.claim("offsets", growth_bytes <= room_bytes).ok_or(ResponseError::InvalidCommitOffsetSize)
    }

    fn claim(&self, what: &str, fits: bool) -> Option<()> {
        if !fits {
            let max = roster::MAX_BYTES;
            warn!(group = ?self.id, "the {what} of the groups in use hold their limit of {max} bytes; use fewer groups");
        }
        fits.then_some(())
    }
}
