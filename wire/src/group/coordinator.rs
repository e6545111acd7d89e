//! All groups, with their clock and their store.
//!
//! Changes go to the store under the lock that makes them, so it sees them in order. Whoever is told of an assignment
//! or a commit first waits until the store has everything so far, so a restart never takes back what a client relies on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tracing::{info, warn};

use super::member::ENTRY_BYTES;
use super::messages::{Caller, Join, JoinRefusal, Joined, Sync, Synced};
use super::state::{Group, Phase};
use super::store::{CommittedOffset, GroupChange, GroupStore, Membership};

/// The memory of all groups together: members, subscriptions, assignments and offsets.
const GROUPS_MAX_BYTES: usize = 256 << 20;
/// How long a client waits for the store before it is told to retry. Kafka's default.
const SAVE_WAIT: Duration = Duration::from_secs(5);
/// How late a session's or a rebalance's timeout may be noticed.
const TICK: Duration = Duration::from_millis(200);

/// A group's offsets, by topic and partition.
pub(crate) type Offsets = BTreeMap<String, BTreeMap<i32, CommittedOffset>>;

pub(crate) struct Coordinator {
    groups: Mutex<Groups>,
    store: Arc<dyn GroupStore>,
}

#[derive(Default)]
struct Groups {
    by_id: HashMap<Arc<str>, Entry>,
    /// Those that time can change, so that a tick costs nothing for groups that only hold offsets.
    active: HashSet<Arc<str>>,
    size_bytes: usize,
}

#[derive(Default)]
struct Entry {
    group: Group,
    offsets: Offsets,
    offsets_bytes: usize,
    /// This entry's share of `Groups::size_bytes`.
    counted_bytes: usize,
    has_saved_membership: bool,
}

/// One group, while it is being changed.
struct Update<'a> {
    id: &'a Arc<str>,
    entry: &'a mut Entry,
    changes: &'a mut Vec<GroupChange>,
    room_bytes: usize,
    now: Instant,
}

impl Coordinator {
    pub fn new(store: Arc<dyn GroupStore>, saved: Vec<GroupChange>) -> Self {
        let mut groups = Groups::default();
        for change in saved {
            match change {
                GroupChange::Membership { group, membership } => {
                    let entry = groups.by_id.entry(group).or_default();
                    entry.has_saved_membership = membership.is_some();
                    entry.group = Group::restore(membership.unwrap_or_default(), Instant::now());
                }
                GroupChange::Offset { group, topic, partition, offset } => {
                    groups.by_id.entry(group).or_default().set_offset(&topic, partition, offset);
                }
            }
        }
        let ids: Vec<_> = groups.by_id.keys().cloned().collect();
        let coordinator = Self { groups: Mutex::new(groups), store };
        ids.iter().for_each(|id| coordinator.update(id, |_| ()));
        coordinator
    }

    /// Applies timeouts, for ever.
    pub async fn keep_time(&self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let active: Vec<_> = self.groups.lock().active.iter().cloned().collect();
            for id in active {
                self.update(&id, |update| update.entry.group.expire(update.now));
            }
        }
    }

    pub async fn join(&self, id: &str, join: Join) -> Result<Joined, JoinRefusal> {
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId.into());
        }
        let (to, answer) = oneshot::channel();
        self.update(id, |update| {
            let known = update.entry.group.members.get(&join.member_id);
            let replaced_bytes = known.map_or(0, |member| member.profile.size_bytes());
            update
                .claim(join.profile.size_bytes().saturating_sub(replaced_bytes), ResponseError::GroupMaxSizeReached)?;
            update.entry.group.join(join, to, update.now);
            Ok::<_, ResponseError>(())
        })?;
        answer.await.unwrap_or(Err(ResponseError::RebalanceInProgress.into()))
    }

    pub async fn sync(&self, id: &str, sync: Sync<'_>) -> Result<Synced, ResponseError> {
        let (to, answer) = oneshot::channel();
        self.update(id, |update| {
            let replaced_bytes = update.entry.group.members.values().map(|member| member.assignment.len()).sum();
            let assigned_bytes: usize = sync.assignments.values().map(|assignment| assignment.len()).sum();
            update.claim(assigned_bytes.saturating_sub(replaced_bytes), ResponseError::GroupMaxSizeReached)?;
            update.entry.group.sync(&sync, to, update.now);
            Ok::<_, ResponseError>(())
        })?;
        let synced = answer.await.unwrap_or(Err(ResponseError::RebalanceInProgress))?;
        self.saved().await.map(|()| synced)
    }

    pub fn heartbeat(&self, id: &str, caller: Caller) -> Result<(), ResponseError> {
        let mut groups = self.groups.lock();
        groups.by_id.get_mut(id).ok_or(ResponseError::UnknownMemberId)?.group.heartbeat(caller, Instant::now())
    }

    /// Removes members, each named by its member id, its instance id or both.
    pub async fn leave(&self, id: &str, leavers: &[(&str, Option<&str>)]) -> Vec<Result<(), ResponseError>> {
        let outcomes = self.update(id, |Update { entry, now, .. }| {
            leavers.iter().map(|(member_id, instance_id)| entry.group.leave(member_id, *instance_id, now)).collect()
        });
        // They have left either way. If that is lost in a crash, the group waits for their sessions to end.
        let _ = self.saved().await;
        outcomes
    }

    pub async fn commit(
        &self,
        id: &str,
        caller: Caller<'_>,
        offsets: HashMap<(&str, i32), CommittedOffset>,
    ) -> Result<(), ResponseError> {
        self.update(id, |update| {
            update.entry.group.allow_commit(caller, update.now)?;
            let growth = offsets.iter().map(|((topic, partition), offset)| {
                let replaced = update.entry.offset(topic, *partition).map_or(0, |old| offset_bytes(topic, old));
                offset_bytes(topic, offset).saturating_sub(replaced)
            });
            update.claim(growth.sum(), ResponseError::InvalidCommitOffsetSize)?;
            for ((topic, partition), offset) in offsets {
                // An idle consumer commits the same offsets again and again, which must not cost a write.
                if update.entry.offset(topic, partition) != Some(&offset) {
                    update.entry.set_offset(topic, partition, offset.clone());
                    let (group, topic) = (update.id.clone(), topic.to_owned());
                    update.changes.push(GroupChange::Offset { group, topic, partition, offset });
                }
            }
            Ok::<_, ResponseError>(())
        })?;
        self.saved().await
    }

    pub fn offsets<T>(&self, id: &str, read: impl FnOnce(&Offsets) -> T) -> T {
        read(self.groups.lock().by_id.get(id).map_or(&Offsets::new(), |entry| &entry.offsets))
    }

    /// The group's state and members.
    pub fn describe(&self, id: &str) -> Option<(&'static str, Membership)> {
        self.groups.lock().by_id.get(id).map(|entry| (entry.group.state_name(), entry.group.membership()))
    }

    /// Calls `each` with every group's id, protocol type and state.
    pub fn list(&self, mut each: impl FnMut(&str, &str, &'static str)) {
        for (id, entry) in &self.groups.lock().by_id {
            each(id, &entry.group.protocol_type, entry.group.state_name());
        }
    }

    /// Changes one group, then saves and accounts for it. A group exists while it has members or offsets.
    fn update<T>(&self, id: &str, change: impl FnOnce(Update) -> T) -> T {
        let groups = &mut *self.groups.lock();
        let (id, mut entry) = groups.by_id.remove_entry(id).unwrap_or_else(|| (id.into(), Entry::default()));
        let room_bytes = GROUPS_MAX_BYTES.saturating_sub(groups.size_bytes);
        let mut changes = Vec::new();
        let outcome =
            change(Update { id: &id, entry: &mut entry, changes: &mut changes, room_bytes, now: Instant::now() });

        let is_kept = entry.group.is_active() || !entry.offsets.is_empty();
        changes.extend(entry.membership_change(&id, is_kept));
        if !changes.is_empty() {
            self.store.save(changes);
        }
        groups.size_bytes -= entry.counted_bytes;
        if entry.group.is_active() {
            groups.active.insert(id.clone());
        } else {
            groups.active.remove(&id);
        }
        if is_kept {
            entry.counted_bytes = 2 * ENTRY_BYTES + id.len() + entry.group.size_bytes() + entry.offsets_bytes;
            groups.size_bytes += entry.counted_bytes;
            groups.by_id.insert(id, entry);
        }
        outcome
    }

    async fn saved(&self) -> Result<(), ResponseError> {
        // A reply can arrive while the update that sent it still holds the lock and has not queued its changes.
        drop(self.groups.lock());
        match timeout(SAVE_WAIT, self.store.saved()).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) | Err(_) => Err(ResponseError::CoordinatorNotAvailable),
        }
    }
}

impl Update<'_> {
    fn claim(&self, bytes: usize, refusal: ResponseError) -> Result<(), ResponseError> {
        if bytes <= self.room_bytes {
            return Ok(());
        }
        warn!(group = ?self.id, "groups hold their limit of {GROUPS_MAX_BYTES} bytes; use fewer groups or members");
        Err(refusal)
    }
}

impl Entry {
    fn offset(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.offsets.get(topic)?.get(&partition)
    }

    fn set_offset(&mut self, topic: &str, partition: i32, offset: CommittedOffset) {
        self.offsets_bytes += offset_bytes(topic, &offset);
        if let Some(replaced) = self.offsets.entry(topic.to_owned()).or_default().insert(partition, offset) {
            self.offsets_bytes -= offset_bytes(topic, &replaced);
        }
    }

    fn membership_change(&mut self, id: &Arc<str>, is_kept: bool) -> Option<GroupChange> {
        let group = &mut self.group;
        let is_unsaved = std::mem::take(&mut group.is_unsaved);
        if !(if is_kept { is_unsaved } else { self.has_saved_membership }) {
            return None;
        }
        if group.phase == Phase::Stable {
            info!(group = ?id, generation = group.generation, members = group.members.len(), "group is stable");
        }
        self.has_saved_membership = is_kept;
        Some(GroupChange::Membership { group: id.clone(), membership: is_kept.then(|| group.membership()) })
    }
}

fn offset_bytes(topic: &str, offset: &CommittedOffset) -> usize {
    ENTRY_BYTES + topic.len() + offset.metadata.len()
}
