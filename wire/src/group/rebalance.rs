//! Joining and syncing: how a group goes from one generation to the next.
//!
//! The invariant: the assignments of a generation are all from one SyncGroup of that generation's leader, who was told
//! of exactly that generation's members. So any change of members or of their metadata starts a new generation, except
//! that a restarted static member takes its predecessor's place. Cooperative rebalancing needs nothing more: members
//! say in their metadata what they still own, and join again after giving something up.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::member::{Member, MemberProfile};
use super::messages::{Join, JoinError, JoinReply, Joined, JoinedMember, Sync, SyncReply, Synced, reply};
use super::state::{Group, Phase};

pub(super) const MEMBERS_MAX: usize = 5000;
/// Assignors that one member may offer. Clients offer up to four.
pub(super) const PROTOCOLS_MAX: usize = 32;
pub(super) const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 60);
pub(super) const CONSUMER: &str = "consumer";
/// Version 0, no partitions and no user data. Some consumers cannot decode an assignment of no bytes.
pub(super) const NO_PARTITIONS: &[u8] = &[0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];

/// How long the first rebalance of an empty group waits, like Kafka's `group.initial.rebalance.delay.ms`.
/// kafka-python assigns from metadata that it may still be fetching, and can then stay without partitions.
pub(super) const INITIAL_DELAY: Duration = Duration::from_millis(500);

impl Group {
    pub fn join(&mut self, join: Join, to: JoinReply, now: Instant) {
        let predecessor = match self.admit(&join, now) {
            Ok(predecessor) => predecessor,
            Err(refusal) => return reply(to, Err(refusal)),
        };
        let Join { member_id, fresh_id, protocol_type, can_skip_assignment, mut profile, .. } = join;
        let is_restart = member_id.is_empty();
        let id = if is_restart { fresh_id } else { member_id };
        let error = if is_restart { ResponseError::FencedInstanceId } else { ResponseError::RebalanceInProgress };
        let old = predecessor.as_ref().and_then(|old_id| self.remove(old_id, error));
        let old_leader = self.leader.clone();
        if predecessor.is_some_and(|old_id| old_id == old_leader) {
            self.leader.clone_from(&id);
        }
        let is_leader = id == self.leader;
        let keeps_generation = old.as_ref().is_some_and(|old| match self.phase {
            _ if protocol_type != self.protocol_type => false,
            Phase::Stable if is_restart => self.can_take_over(&old.profile, &profile),
            // The leader joins again to ask for a rebalance, as when a topic that the group follows appears.
            Phase::Stable => !is_leader && old.profile.protocols == profile.protocols,
            Phase::Syncing { .. } => !is_restart && old.profile.protocols == profile.protocols,
            Phase::Empty | Phase::Joining { .. } => false,
        });
        if let Some(old) = &old {
            profile.instance_id.clone_from(&old.profile.instance_id);
            self.is_unsaved |= is_restart;
        }
        self.protocol_type = protocol_type;
        let mut member = Member::new(Arc::new(profile), old.map(|old| old.assignment).unwrap_or_default(), now);
        if !keeps_generation {
            member.awaited_join = Some(to);
            self.insert(id, member);
            return self.start_rebalance(now);
        }
        self.insert(id.clone(), member);
        let mut joined = self.joined(&id);
        // A stable group would ignore a restarted leader's assignment: tell it to skip that, or that it does not lead.
        if is_restart && is_leader && can_skip_assignment {
            joined.skips_assignment = true;
        } else if is_restart && is_leader {
            (joined.leader, joined.members) = (old_leader, Vec::new());
        }
        reply(to, Ok(joined));
    }

    /// Decides whether the client may join, and returns the member whose place it takes: itself, or an earlier run.
    fn admit(&mut self, join: &Join, now: Instant) -> Result<Option<String>, JoinError> {
        let profile = &join.profile;
        if !SESSION_TIMEOUTS.contains(&profile.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout.into());
        }
        let instance_id = profile.instance_id.as_deref();
        let predecessor = if join.member_id.is_empty() {
            instance_id.and_then(|instance_id| self.instances.get(instance_id)).cloned()
        } else if instance_id.is_none() && self.offered_ids.remove(&join.member_id).is_some() {
            None
        } else {
            self.identify(&join.member_id, instance_id)?;
            Some(join.member_id.clone())
        };
        if !self.shares_a_protocol(join, predecessor.as_ref()) {
            return Err(ResponseError::InconsistentGroupProtocol.into());
        }
        if predecessor.is_none() && self.members.len() + self.offered_ids.len() >= MEMBERS_MAX {
            return Err(ResponseError::GroupMaxSizeReached.into());
        }
        if join.member_id.is_empty() && instance_id.is_none() && join.must_confirm_id {
            self.offered_ids.insert(join.fresh_id.clone(), now + profile.session_timeout);
            return Err(JoinError { error: ResponseError::MemberIdRequired, assigned_id: Some(join.fresh_id.clone()) });
        }
        Ok(predecessor)
    }

    fn shares_a_protocol(&self, join: &Join, predecessor: Option<&String>) -> bool {
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != predecessor).map(|(_, member)| member);
        let offered = &join.profile.protocols;
        !join.protocol_type.is_empty()
            && (join.protocol_type == self.protocol_type || others().next().is_none())
            && offered.len() <= PROTOCOLS_MAX
            && offered.iter().any(|protocol| others().all(|other| other.profile.metadata(&protocol.name).is_some()))
    }

    /// Whether the assignment of a static member's last run suits the new one.
    fn can_take_over(&self, old: &MemberProfile, new: &MemberProfile) -> bool {
        let protocol = &self.protocol;
        old.protocols.iter().map(|each| &each.name).eq(new.protocols.iter().map(|each| &each.name))
            && (self.protocol_type != CONSUMER || old.subscription(protocol) == new.subscription(protocol))
    }

    pub fn start_rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            for member in self.members.values_mut() {
                if let Some(to) = member.awaited_sync.take() {
                    member.heard_at = now;
                    reply(to, Err(ResponseError::RebalanceInProgress));
                }
            }
            let not_before = if self.phase == Phase::Empty { now + INITIAL_DELAY } else { now };
            self.phase = Phase::Joining { not_before, deadline: self.deadline(now) };
        }
        self.complete_join_if_ready(now);
    }

    pub fn complete_join_if_ready(&mut self, now: Instant) {
        let Phase::Joining { not_before, deadline } = self.phase else { return };
        if !self.members.is_empty() && now < not_before {
            return;
        }
        let has_joined = |member: &Member| member.awaited_join.is_some();
        let is_excused = |member: &Member| now >= deadline && member.profile.instance_id.is_some();
        if !self.members.values().all(|member| has_joined(member) || is_excused(member)) {
            return;
        }
        if !self.members.get(&self.leader).is_some_and(has_joined) {
            match self.members.iter().find(|(_, member)| has_joined(member)) {
                Some((id, _)) => self.leader = id.clone(),
                None if self.members.is_empty() => self.leader.clear(),
                None => return,
            }
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.vote();
        self.phase =
            if self.members.is_empty() { Phase::Empty } else { Phase::Syncing { deadline: self.deadline(now) } };
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            if let Some(to) = member.awaited_join.take() {
                member.heard_at = now;
                waiting.push((id.clone(), to));
            }
        }
        for (id, to) in waiting {
            reply(to, Ok(self.joined(&id)));
        }
    }

    /// Of the protocols that all members offer, the one that most prefer. The leader's order breaks a tie.
    fn vote(&self) -> String {
        let profiles = || self.members.values().map(|member| &member.profile);
        let offered = self.members.get(&self.leader).into_iter().flat_map(|leader| &leader.profile.protocols);
        let shared: Vec<_> = offered
            .map(|protocol| &protocol.name)
            .filter(|name| profiles().all(|profile| profile.metadata(name).is_some()))
            .collect();
        let mut votes = HashMap::new();
        for profile in profiles() {
            let preferred = profile.protocols.iter().map(|protocol| &protocol.name).find(|name| shared.contains(name));
            *votes.entry(preferred).or_insert(0) += 1;
        }
        shared.into_iter().rev().max_by_key(|name| votes.get(&Some(*name))).cloned().unwrap_or_default()
    }

    fn joined(&self, member_id: &str) -> Joined {
        let describe = |(id, member): (&String, &Member)| JoinedMember {
            id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            metadata: member.profile.metadata(&self.protocol).cloned().unwrap_or_default(),
        };
        Joined {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member_id: member_id.to_owned(),
            skips_assignment: false,
            members: if member_id == self.leader { self.members.iter().map(describe).collect() } else { Vec::new() },
        }
    }

    pub fn sync(&mut self, sync: &Sync, to: SyncReply, now: Instant) {
        if let Err(error) = self.allow_sync(sync, now) {
            return reply(to, Err(error));
        }
        if let Some(member) = self.members.get_mut(sync.caller.member_id) {
            member.interrupt(ResponseError::RebalanceInProgress);
            member.awaited_sync = Some(to);
        }
        if self.phase != Phase::Stable && sync.caller.member_id == self.leader {
            let nothing = if self.protocol_type == CONSUMER { NO_PARTITIONS } else { &[] };
            for (id, member) in &mut self.members {
                let assigned = sync.assignments.get(id.as_str()).filter(|assignment| !assignment.is_empty());
                member.assignment = Bytes::copy_from_slice(assigned.unwrap_or(&nothing));
            }
            self.phase = Phase::Stable;
            self.is_unsaved = true;
        }
        if self.phase == Phase::Stable {
            self.hand_out_assignments(now);
        }
    }

    fn allow_sync(&mut self, sync: &Sync, now: Instant) -> Result<(), ResponseError> {
        self.heartbeat(sync.caller, now)?;
        let agrees = sync.protocol_type.is_none_or(|protocol_type| protocol_type == self.protocol_type)
            && sync.protocol.is_none_or(|protocol| protocol == self.protocol);
        if agrees { Ok(()) } else { Err(ResponseError::InconsistentGroupProtocol) }
    }

    fn hand_out_assignments(&mut self, now: Instant) {
        for member in self.members.values_mut() {
            if let Some(to) = member.awaited_sync.take() {
                member.heard_at = now;
                let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
                reply(to, Ok(Synced { protocol_type, protocol, assignment: member.assignment.clone() }));
            }
        }
    }
}
