//! One group's members: who belongs, who has left, and what of that is saved.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::member::{ENTRY_BYTES, Member};
use super::messages::Caller;
use super::store::{Membership, SavedMember};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Empty,
    /// Waiting for every member to join.
    Joining {
        not_before: Instant,
        deadline: Instant,
    },
    /// Waiting for the leader's assignment.
    Syncing {
        deadline: Instant,
    },
    Stable,
}

#[derive(Default)]
pub(super) struct Group {
    pub phase: Phase,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, Member>,
    /// The member id of each static member.
    pub instances: HashMap<String, String>,
    /// Ids handed out and not yet joined with, and when they lapse.
    pub offered_ids: HashMap<String, Instant>,
    /// The membership has changed in a way that must survive a restart.
    pub is_unsaved: bool,
}

impl Group {
    /// Every member gets a whole session to find the restarted coordinator.
    pub fn restore(saved: Membership, now: Instant) -> Self {
        let Membership { generation, is_stable, protocol_type, protocol, leader, members } = saved;
        let mut group = Self { generation, protocol_type, protocol, leader, ..Self::default() };
        for SavedMember { id, profile, assignment } in members {
            group.insert(id, Member::new(profile, assignment, now));
        }
        if !group.members.is_empty() {
            let joining = Phase::Joining { not_before: now, deadline: group.deadline(now) };
            group.phase = if is_stable { Phase::Stable } else { joining };
        }
        group
    }

    pub fn membership(&self) -> Membership {
        let members = self.members.iter().map(|(id, member)| SavedMember {
            id: id.clone(),
            profile: member.profile.clone(),
            assignment: member.assignment.clone(),
        });
        Membership {
            generation: self.generation,
            is_stable: self.phase == Phase::Stable,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.collect(),
        }
    }

    /// Kafka's name for the phase.
    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// Whether time can change the group.
    pub fn is_active(&self) -> bool {
        !self.members.is_empty() || !self.offered_ids.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        let members = self.members.values().map(|member| member.profile.size_bytes() + member.assignment.len());
        self.protocol_type.len() + members.sum::<usize>() + self.offered_ids.len() * 2 * ENTRY_BYTES
    }

    pub fn heartbeat(&mut self, caller: Caller, now: Instant) -> Result<(), ResponseError> {
        self.hear(caller, now)?;
        match self.phase {
            Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            Phase::Empty | Phase::Syncing { .. } | Phase::Stable => Ok(()),
        }
    }

    /// Members may commit while others join, which is when they hand their partitions over. A client from outside
    /// may commit only while the group has no members.
    pub fn allow_commit(&mut self, caller: Caller, now: Instant) -> Result<(), ResponseError> {
        if caller.generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        self.hear(caller, now)?;
        match self.phase {
            Phase::Syncing { .. } => Err(ResponseError::RebalanceInProgress),
            Phase::Empty | Phase::Joining { .. } | Phase::Stable => Ok(()),
        }
    }

    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>, now: Instant) -> Result<(), ResponseError> {
        if self.offered_ids.remove(member_id).is_some() {
            return Ok(());
        }
        let member_id = match instance_id.and_then(|instance_id| self.instances.get(instance_id)) {
            Some(current) if member_id.is_empty() => current.clone(),
            _ => member_id.to_owned(),
        };
        self.identify(&member_id, instance_id)?;
        self.evict(&[member_id], now);
        Ok(())
    }

    /// Applies every timeout that has passed.
    pub fn expire(&mut self, now: Instant) {
        self.offered_ids.retain(|_, lapses_at| *lapses_at > now);
        let is_late = |member: &Member| match self.phase {
            // A static member keeps its place for as long as its session lasts.
            Phase::Joining { deadline, .. } => {
                now >= deadline && member.awaited_join.is_none() && member.profile.instance_id.is_none()
            }
            Phase::Syncing { deadline } => now >= deadline && member.awaited_sync.is_none(),
            Phase::Empty | Phase::Stable => false,
        };
        let gone = self.members.iter().filter(|(_, member)| member.is_expired(now) || is_late(member));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        if gone.is_empty() {
            self.complete_join_if_ready(now);
        } else {
            self.evict(&gone, now);
        }
    }

    fn evict(&mut self, member_ids: &[String], now: Instant) {
        for id in member_ids {
            self.remove(id, ResponseError::UnknownMemberId);
        }
        self.is_unsaved = true;
        self.start_rebalance(now);
    }

    /// Checks that the caller is a member of the current generation, and renews its session.
    pub fn hear(&mut self, caller: Caller, now: Instant) -> Result<(), ResponseError> {
        let generation = self.generation;
        let member = self.identify(caller.member_id, caller.instance_id)?;
        if caller.generation != generation {
            return Err(ResponseError::IllegalGeneration);
        }
        member.heard_at = now;
        Ok(())
    }

    pub fn identify(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<&mut Member, ResponseError> {
        match instance_id.map(|instance_id| self.instances.get(instance_id)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(current)) if current != member_id => Err(ResponseError::FencedInstanceId),
            _ => self.members.get_mut(member_id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    pub fn insert(&mut self, id: String, member: Member) {
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    pub fn remove(&mut self, id: &str, error: ResponseError) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.remove(instance_id);
        }
        member.interrupt(error);
        Some(member)
    }

    /// When a phase of a rebalance that starts now must end.
    pub fn deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }
}
