//! The heartbeat, by which a member joins, moves towards its target and leaves.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Assignor, Consumer, ConsumerGroup, Partitions, Subscription};
use crate::group::rebalance::MEMBERS_MAX;
use crate::group::settings::Liveness;

/// For a member that waits for partitions which others are giving up.
const WAITING_INTERVAL: Duration = Duration::from_millis(500);
pub(in crate::group) const JOIN: i32 = 0;
pub(in crate::group) const LEAVE: i32 = -1;
const LEAVE_FOR_A_WHILE: i32 = -2;

/// A field that is `None` has not changed since the member's last heartbeat.
#[derive(Clone, Default)]
pub(crate) struct ConsumerHeartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Option<Duration>,
    pub assignor: Option<Assignor>,
    /// Freshly resolved.
    pub subscription: Option<Subscription>,
    pub owned: Option<Partitions>,
    pub liveness: Liveness,
    /// It stands for a classic member's join.
    pub is_classic: bool,
}

#[derive(Debug)]
pub(crate) struct HeartbeatOutcome {
    pub epoch: i32,
    pub interval: Duration,
    /// `None` if the member has it already.
    pub assignment: Option<Partitions>,
}

#[derive(Debug)]
pub(crate) struct HeartbeatError {
    pub error: ResponseError,
    pub message: Option<String>,
}

impl HeartbeatError {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { error, message: Some(message.into()) }
    }
}

impl From<ResponseError> for HeartbeatError {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None }
    }
}

impl ConsumerHeartbeat {
    pub fn joins(&self) -> bool {
        self.epoch == JOIN
    }

    pub fn leaves(&self) -> bool {
        matches!(self.epoch, LEAVE | LEAVE_FOR_A_WHILE)
    }
}

impl ConsumerGroup {
    pub fn heartbeat(&mut self, mut beat: ConsumerHeartbeat, now: Instant) -> Result<HeartbeatOutcome, HeartbeatError> {
        let mut starts_epoch = false;
        if beat.joins() {
            starts_epoch = self.admit(&beat, now)?;
        } else {
            self.identify(&beat)?;
        }
        if beat.leaves() {
            self.leave(&beat, now);
            return Ok(HeartbeatOutcome {
                epoch: beat.epoch,
                interval: beat.liveness.heartbeat_interval,
                assignment: None,
            });
        }
        if let Some(subscription) = beat.subscription.take() {
            starts_epoch |= self.subscribe(&beat.member_id, subscription, now);
        }
        starts_epoch |= self.update_profile(&beat);
        if starts_epoch {
            self.retarget();
        }
        self.reconcile(&beat, now).ok_or(ResponseError::UnknownMemberId.into())
    }

    /// Returns whether the member is new. One that was fenced, or a static one that restarted, keeps its target.
    fn admit(&mut self, beat: &ConsumerHeartbeat, now: Instant) -> Result<bool, HeartbeatError> {
        let id: Arc<str> = beat.member_id.as_str().into();
        let holder = beat.instance_id.as_deref().and_then(|instance_id| self.holder_of(instance_id));
        let predecessor = holder.unwrap_or_else(|| id.clone());
        // A static member of the classic protocol never says that it stops, and its next run simply takes its place.
        let is_released = |old: &Consumer| old.epoch == LEAVE_FOR_A_WHILE || old.classic.is_some();
        match self.state.members.get(&predecessor) {
            Some(old) if predecessor != id && (!is_released(old) || self.timers.contains_key(&id)) => {
                let message = "another member has this group.instance.id: stop it, or give each its own";
                return Err(HeartbeatError::new(ResponseError::UnreleasedInstanceId, message));
            }
            None if self.state.members.len() >= MEMBERS_MAX => {
                let message = format!("a group may have {MEMBERS_MAX} members");
                return Err(HeartbeatError::new(ResponseError::GroupMaxSizeReached, message));
            }
            Some(_) | None => {}
        }
        let old = self.remove(&predecessor);
        let member = Consumer {
            instance_id: beat.instance_id.clone(),
            client_id: beat.client_id.clone(),
            client_host: beat.client_host.clone(),
            assignor: old.as_ref().and_then(|old| old.assignor),
            subscription: old.as_ref().map(|old| old.subscription.clone()).unwrap_or_default(),
            target: old.as_ref().map(|old| old.target.clone()).unwrap_or_default(),
            ..Consumer::default()
        };
        self.insert(id, Arc::new(member), now);
        Ok(old.is_none())
    }

    fn identify(&self, beat: &ConsumerHeartbeat) -> Result<(), ResponseError> {
        let member = self.member(&beat.member_id, beat.instance_id.as_deref())?;
        if member.classic.is_some() && !beat.is_classic {
            return Err(ResponseError::UnknownMemberId);
        }
        let missed_an_answer = || {
            let is_held = |partition| member.assigned.contains(partition) || member.revoking.contains(partition);
            beat.epoch == member.previous_epoch && beat.owned.as_ref().is_some_and(|owned| owned.iter().all(is_held))
        };
        let is_current = beat.leaves() || beat.epoch == member.epoch || missed_an_answer();
        if is_current { Ok(()) } else { Err(ResponseError::FencedMemberEpoch) }
    }

    fn leave(&mut self, beat: &ConsumerHeartbeat, now: Instant) {
        let Some(member) = self.remove(&beat.member_id) else { return };
        if beat.epoch == LEAVE || member.instance_id.is_none() {
            return self.retarget();
        }
        // It holds nothing while it is away. Its target is what keeps its partitions from the others.
        let away = Consumer {
            epoch: LEAVE_FOR_A_WHILE,
            previous_epoch: LEAVE_FOR_A_WHILE,
            assigned: Partitions::new(),
            revoking: Partitions::new(),
            ..Arc::unwrap_or_clone(member)
        };
        self.insert(beat.member_id.as_str().into(), Arc::new(away), now);
    }

    /// Gives the subscription to the member and to all that ask for the same, so that they share one copy and learn
    /// of a new topic together. Returns whether anything changed.
    pub(super) fn subscribe(&mut self, member_id: &str, fresh: Subscription, now: Instant) -> bool {
        let known =
            self.state.members.values().map(|member| &member.subscription).find(|old| old.asks_the_same(&fresh));
        let known = known.cloned();
        let shared = known.clone().filter(|old| old.topics == fresh.topics).unwrap_or_else(|| Arc::new(fresh));
        let mut has_changed = false;
        for ((id, member), timers) in self.state.members.iter_mut().zip(self.timers.values_mut()) {
            if **id == *member_id || known.as_ref().is_some_and(|known| Arc::ptr_eq(known, &member.subscription)) {
                timers.resolved_at = now;
                if member.subscription != shared {
                    Arc::make_mut(member).subscription = shared.clone();
                    has_changed = true;
                }
            }
        }
        has_changed
    }

    /// Returns whether the member asks for another assignor.
    fn update_profile(&mut self, beat: &ConsumerHeartbeat) -> bool {
        let Some(member) = self.state.members.get_mut(beat.member_id.as_str()) else { return false };
        let assignor = beat.assignor.or(member.assignor);
        let timeout = beat.rebalance_timeout.unwrap_or(member.rebalance_timeout);
        let rack_id = beat.rack_id.clone().or_else(|| member.rack_id.clone());
        let is_other_assignor = assignor != member.assignor;
        if is_other_assignor || timeout != member.rebalance_timeout || rack_id != member.rack_id {
            let member = Arc::make_mut(member);
            (member.assignor, member.rebalance_timeout, member.rack_id) = (assignor, timeout, rack_id);
            self.is_unsaved = true;
        }
        is_other_assignor
    }

    /// Moves a member as far towards its target as is safe.
    fn reconcile(&mut self, beat: &ConsumerHeartbeat, now: Instant) -> Option<HeartbeatOutcome> {
        let member = self.state.members.get_mut(beat.member_id.as_str())?;
        let timers = self.timers.get_mut(beat.member_id.as_str())?;
        timers.heard_at = now;
        timers.session_timeout = beat.liveness.session_timeout;
        if !member.revoking.is_empty() && beat.owned.as_ref().is_some_and(|owned| owned.is_disjoint(&member.revoking)) {
            for partition in std::mem::take(&mut Arc::make_mut(member).revoking) {
                self.held.remove(&partition);
            }
            self.is_unsaved = true;
        }
        let mut is_reassigned = false;
        if member.revoking.is_empty() && !member.assigned.is_subset(&member.target) {
            let member = Arc::make_mut(member);
            (member.assigned, member.revoking) = member.assigned.iter().partition(|each| member.target.contains(each));
            timers.revoking_since = now;
            is_reassigned = true;
        } else if member.revoking.is_empty() {
            let wanted = member.target.difference(&member.assigned).copied();
            let free: Vec<_> = wanted.filter(|partition| self.held.insert(*partition)).collect();
            is_reassigned = !free.is_empty();
            if is_reassigned || member.epoch != self.state.epoch {
                let member = Arc::make_mut(member);
                member.assigned.extend(free);
                (member.previous_epoch, member.epoch) = (beat.epoch, self.state.epoch);
                self.is_unsaved = true;
            }
        }
        self.is_unsaved |= is_reassigned;
        // After any failure a client sends every field again, and it may have missed an assignment.
        let is_told = is_reassigned || beat.joins() || beat.rebalance_timeout.is_some();
        let interval = beat.liveness.heartbeat_interval;
        Some(HeartbeatOutcome {
            epoch: member.epoch,
            interval: if member.is_on_target() { interval } else { interval.min(WAITING_INTERVAL) },
            assignment: is_told.then(|| member.assigned.clone()),
        })
    }
}
