//! One group under the consumer protocol (KIP-848), where the broker assigns.
//!
//! The invariant: no partition is held by two members. Every change of members or subscriptions raises the group's
//! epoch and gives each member a target. On its own heartbeats a member first gives up what is not in its target, and
//! moves to the new epoch only when it has confirmed that; then it takes what no other member still holds.

mod assignor;
mod classic;
pub(crate) mod classic_layout;
mod heartbeat;
mod subscription;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;
use uuid::Uuid;

pub use self::assignor::Assignor;
pub(crate) use self::heartbeat::{ConsumerHeartbeat, HeartbeatError, HeartbeatOutcome};
pub(super) use self::heartbeat::{JOIN, LEAVE};
pub use self::subscription::Subscription;
pub(crate) use self::subscription::whole_names;
use super::member::ENTRY_BYTES;
use super::settings::Liveness;
use super::store::SavedMember;

/// How long it may take a group to notice a topic or a partition that has appeared or gone.
pub(super) const TOPICS_REFRESH: Duration = Duration::from_secs(3);
const PARTITION_BYTES: usize = 48;

/// Topic ids and partition numbers.
pub type Partitions = BTreeSet<(Uuid, i32)>;

pub(crate) fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    let mut rest = partitions.iter().peekable();
    std::iter::from_fn(move || {
        let topic = rest.peek()?.0;
        Some((topic, std::iter::from_fn(|| Some(rest.next_if(|(id, _)| *id == topic)?.1)).collect()))
    })
}

/// All that is saved of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Consumers {
    pub epoch: i32,
    /// By member id. Shared, so that saving a group copies only the members that changed.
    pub members: BTreeMap<Arc<str>, Arc<Consumer>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Consumer {
    /// -2 for a static member that has stopped, and whose place is kept.
    pub epoch: i32,
    /// The epoch that the client still has if it missed the answer that raised it.
    pub previous_epoch: i32,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Duration,
    pub assignor: Option<Assignor>,
    pub subscription: Arc<Subscription>,
    pub target: Partitions,
    pub assigned: Partitions,
    /// Taken from `assigned`, and held until the member confirms.
    pub revoking: Partitions,
    /// For a member that speaks the classic protocol: what it last said, and was assigned.
    pub classic: Option<SavedMember>,
}

struct Timers {
    heard_at: Instant,
    revoking_since: Instant,
    resolved_at: Instant,
    /// The group's setting at its last heartbeat.
    session_timeout: Duration,
    /// Since when a classic member has known that it must join again.
    told_to_join_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct ConsumerGroup {
    pub state: Consumers,
    timers: BTreeMap<Arc<str>, Timers>,
    /// What any member is assigned or is revoking.
    held: HashSet<(Uuid, i32)>,
    pub size_bytes: usize,
    is_unsaved: bool,
}

impl Consumers {
    /// Kafka's name for the state.
    pub(crate) fn state_name(&self) -> &'static str {
        match self.is_stable() {
            true if self.members.is_empty() => "Empty",
            true => "Stable",
            false => "Reconciling",
        }
    }

    fn is_stable(&self) -> bool {
        self.members.values().all(|member| member.epoch == self.epoch && member.is_on_target())
    }

    /// The one that most members ask for.
    pub(crate) fn assignor(&self) -> Assignor {
        let votes = |assignor| self.members.values().filter(|member| member.assignor == Some(assignor)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }
}

impl Consumer {
    fn is_on_target(&self) -> bool {
        self.revoking.is_empty() && self.assigned == self.target
    }

    fn size_bytes(&self) -> usize {
        let names = [&self.instance_id, &self.rack_id].into_iter().flatten().map(String::len).sum::<usize>();
        let partitions = self.target.len() + 2 * (self.assigned.len() + self.revoking.len());
        let classic =
            self.classic.as_ref().map_or(0, |classic| classic.profile.size_bytes() + classic.assignment.len());
        4 * ENTRY_BYTES + names + classic + self.client_id.len() + partitions * PARTITION_BYTES
    }
}

impl ConsumerGroup {
    /// Every member gets a whole session to find the restarted coordinator.
    pub fn restore(state: Consumers, now: Instant) -> Self {
        let timers = state.members.keys().map(|id| (id.clone(), Timers::new(now))).collect();
        let held = state.members.values().flat_map(|member| member.assigned.union(&member.revoking).copied()).collect();
        let mut group = Self { state, timers, held, ..Self::default() };
        group.measure();
        group
    }

    pub fn has_members(&self) -> bool {
        !self.state.members.is_empty()
    }

    /// Whether the group has changed since the last call.
    pub fn take_unsaved(&mut self) -> bool {
        if self.is_unsaved {
            self.measure();
        }
        std::mem::take(&mut self.is_unsaved)
    }

    fn measure(&mut self) {
        let mut seen = HashSet::new();
        let sizes = self.state.members.iter().map(|(id, member)| {
            let is_first = seen.insert(Arc::as_ptr(&member.subscription));
            id.len() + member.size_bytes() + if is_first { member.subscription.size_bytes() } else { 0 }
        });
        self.size_bytes = sizes.sum();
    }

    /// A member's subscription, and whether it is time to look for its topics again.
    pub fn subscription(&self, member_id: &str, now: Instant) -> Option<(Arc<Subscription>, bool)> {
        let is_due = now.duration_since(self.timers.get(member_id)?.resolved_at) >= TOPICS_REFRESH;
        Some((self.state.members.get(member_id)?.subscription.clone(), is_due))
    }

    /// Whether a client may commit offsets of `partitions`, or fetch offsets. A request can cross the heartbeat that
    /// raises its member's epoch, and then it counts for the partitions that the member still has.
    pub fn allow_offsets(
        &self,
        member_id: &str,
        epoch: i32,
        mut partitions: impl Iterator<Item = (Uuid, i32)>,
    ) -> Result<(), ResponseError> {
        if epoch < 0 && !self.has_members() {
            return Ok(());
        }
        let member = self.state.members.get(member_id).ok_or(ResponseError::UnknownMemberId)?;
        let has_crossed = epoch == member.previous_epoch && partitions.all(|each| member.assigned.contains(&each));
        match member.classic {
            _ if epoch == member.epoch || has_crossed => Ok(()),
            Some(_) => Err(ResponseError::IllegalGeneration),
            None => Err(ResponseError::StaleMemberEpoch),
        }
    }

    /// Removes the members that are silent, or that hold on to what they must give up.
    pub fn expire(&mut self, now: Instant) {
        let gone = self.timers.iter().zip(self.state.members.values()).filter(|((_, timers), member)| {
            let session_timeout =
                member.classic.as_ref().map_or(timers.session_timeout, |it| it.profile.session_timeout);
            let is_late = |since| now.duration_since(since) >= member.rebalance_timeout;
            now.duration_since(timers.heard_at) >= session_timeout
                || (!member.revoking.is_empty() && is_late(timers.revoking_since))
                || timers.told_to_join_at.is_some_and(is_late)
        });
        let gone: Vec<_> = gone.map(|((id, _), _)| id.clone()).collect();
        if gone.iter().filter_map(|id| self.remove(id)).count() > 0 {
            self.retarget();
        }
    }

    /// Removes a member on an operator's word. It is named by its instance id, or else by its member id.
    pub fn evict(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<(), ResponseError> {
        let id = match instance_id {
            Some(instance_id) => self.holder_of(instance_id).ok_or(ResponseError::UnknownMemberId)?,
            None => member_id.into(),
        };
        if !member_id.is_empty() && *id != *member_id {
            return Err(ResponseError::FencedInstanceId);
        }
        self.remove(&id).ok_or(ResponseError::UnknownMemberId)?;
        self.retarget();
        Ok(())
    }

    /// The member that a request names, unless a later run of a static one has taken its place.
    fn member(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Consumer, ResponseError> {
        let member = self.state.members.get(member_id);
        if let Some(instance_id) = instance_id
            && member.is_none_or(|member| member.instance_id.as_deref() != Some(instance_id))
        {
            return Err(self
                .holder_of(instance_id)
                .map_or(ResponseError::UnknownMemberId, |_| ResponseError::FencedInstanceId));
        }
        member.map(Arc::as_ref).ok_or(ResponseError::UnknownMemberId)
    }

    fn holder_of(&self, instance_id: &str) -> Option<Arc<str>> {
        let mut members = self.state.members.iter();
        members.find(|(_, member)| member.instance_id.as_deref() == Some(instance_id)).map(|(id, _)| id.clone())
    }

    fn insert(&mut self, id: Arc<str>, member: Arc<Consumer>, now: Instant) {
        self.held.extend(member.assigned.union(&member.revoking));
        self.timers.insert(id.clone(), Timers::new(now));
        self.state.members.insert(id, member);
        self.is_unsaved = true;
    }

    fn remove(&mut self, id: &str) -> Option<Arc<Consumer>> {
        self.timers.remove(id);
        let member = self.state.members.remove(id)?;
        for partition in member.assigned.union(&member.revoking) {
            self.held.remove(partition);
        }
        self.is_unsaved = true;
        Some(member)
    }

    /// Starts an epoch.
    fn retarget(&mut self) {
        self.state.epoch = self.state.epoch.checked_add(1).unwrap_or(1);
        let members: Vec<&Consumer> = self.state.members.values().map(Arc::as_ref).collect();
        let targets = self.state.assignor().assign(&members);
        for (member, target) in self.state.members.values_mut().zip(targets) {
            if member.target != target {
                Arc::make_mut(member).target = target;
            }
        }
        self.is_unsaved = true;
    }
}

impl Timers {
    fn new(now: Instant) -> Self {
        let session_timeout = Liveness::default().session_timeout;
        Self { heard_at: now, revoking_since: now, resolved_at: now, session_timeout, told_to_join_at: None }
    }
}
