//! Classic members in a group under the consumer protocol, so that a group can change protocol one member at a time.
//!
//! Such a member's generation is its epoch. Its join is a heartbeat that says what it still holds, and its sync fetches what
//! that has given it. Its own heartbeats tell it to join again whenever it could get closer to its target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::classic_layout::{self, NamedPartitions, read_assignment, read_subscription};
use super::{Consumer, ConsumerGroup, ConsumerHeartbeat, Consumers, JOIN, Partitions, Subscription, by_topic};
use crate::backend::Backend;
use crate::group::member::MemberProfile;
use crate::group::messages::{Caller, Join, JoinError, Joined, Sync, Synced};
use crate::group::rebalance::{CONSUMER, PROTOCOLS_MAX, SESSION_TIMEOUTS};
use crate::group::state::Group;
use crate::group::store::{Membership, SavedMember};

/// They need no data of their own in an assignment, though librdkafka leaves some there.
const STOCK_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

fn by_id(named: NamedPartitions, topics: &dyn Backend) -> Partitions {
    let known = named.into_iter().filter_map(|(name, numbers)| Some((topics.topic(&name)?, numbers)));
    let existing = known.flat_map(|(topic, numbers)| {
        let (id, all) = (topic.id(), 0..topic.partition_count());
        numbers.into_iter().filter(move |number| all.contains(number)).map(move |number| (id, number))
    });
    existing.collect()
}

fn assignment(partitions: &Partitions, topics: &dyn Backend) -> Bytes {
    let known: Vec<_> =
        by_topic(partitions).filter_map(|(id, numbers)| Some((topics.topic_by_id(id)?, numbers))).collect();
    classic_layout::write(&Vec::from_iter(known.iter().map(|(topic, numbers)| (topic.name(), Some(&numbers[..])))))
}

/// The protocol that it prefers, its topics, and what it holds.
fn asked_by(profile: &MemberProfile) -> Option<(&str, BTreeSet<String>, NamedPartitions)> {
    let protocol = profile.protocols.first()?;
    let (names, owned) = read_subscription(protocol.metadata.clone())?;
    Some((&protocol.name, names, owned))
}

impl ConsumerGroup {
    /// A group with the members of a classic one, who keep their partitions. `None` if their assignments cannot be continued.
    pub fn take_over(classic: &mut Group, topics: &dyn Backend, now: Instant) -> Option<Self> {
        let mut subscriptions = BTreeMap::new();
        let mut members = BTreeMap::new();
        // A newcomer holds nothing, and may not know its id yet. It joins again.
        for (id, member) in
            classic.members.iter().filter(|(_, member)| !member.assignment.is_empty() || member.awaited_join.is_none())
        {
            let (assignor, names, owned) = asked_by(&member.profile).filter(|_| classic.protocol_type == CONSUMER)?;
            let (assigned, _) = read_assignment(member.assignment.clone())
                .filter(|(_, has_own_data)| !has_own_data || STOCK_ASSIGNORS.contains(&assignor))?;
            let assigned = by_id(assigned, topics);
            let resolve = |names: &BTreeSet<_>| Arc::new(Subscription::of_names(names.clone(), topics));
            let consumer = Consumer {
                epoch: classic.generation,
                previous_epoch: classic.generation,
                instance_id: member.profile.instance_id.clone(),
                client_id: member.profile.client_id.clone(),
                client_host: member.profile.client_host.clone(),
                rebalance_timeout: member.profile.rebalance_timeout,
                subscription: subscriptions.entry(names).or_insert_with_key(resolve).clone(),
                target: assigned.clone(),
                // A cooperative member may be in the middle of giving these up.
                revoking: &by_id(owned, topics) - &assigned,
                assigned,
                classic: Some(SavedMember {
                    id: id.clone(),
                    profile: member.profile.clone(),
                    assignment: member.assignment.clone(),
                }),
                ..Consumer::default()
            };
            members.insert(Arc::from(id.as_str()), consumer);
        }
        // A claim to what another member has been given is stale.
        let assigned: Partitions = members.values().flat_map(|member| member.assigned.iter().copied()).collect();
        members.values_mut().for_each(|member| member.revoking.retain(|partition| !assigned.contains(partition)));
        classic.members.values_mut().for_each(|member| member.interrupt(ResponseError::RebalanceInProgress));
        let members = members.into_iter().map(|(id, member)| (id, Arc::new(member))).collect();
        Some(Self::restore(Consumers { epoch: classic.generation, members }, now))
    }

    /// The classic group that this is, once it has only classic members and none is on the move. They then join it again.
    pub fn as_classic(&self) -> Option<Membership> {
        let members: Vec<_> =
            self.state.members.values().map(|member| member.classic.clone()).collect::<Option<_>>()?;
        let first = members.first().filter(|_| self.state.is_stable())?;
        Some(Membership {
            generation: self.state.epoch,
            is_stable: false,
            protocol_type: CONSUMER.to_owned(),
            protocol: first.profile.protocols.first()?.name.clone(),
            leader: first.id.clone(),
            members,
        })
    }

    pub fn join_classic(&mut self, join: Join, topics: &dyn Backend, now: Instant) -> Result<Joined, JoinError> {
        self.admit_classic(&join)?;
        let profile = Arc::new(join.profile);
        let (protocol, names, owned) = asked_by(&profile).ok_or(ResponseError::InconsistentGroupProtocol)?;
        if !join.sees_its_topics {
            return Err(ResponseError::TopicAuthorizationFailed.into());
        }
        let member_id = if join.member_id.is_empty() { join.fresh_id } else { join.member_id };
        let mut beat = ConsumerHeartbeat {
            epoch: self.state.members.get(member_id.as_str()).map_or(JOIN, |known| known.epoch),
            member_id: member_id.clone(),
            instance_id: profile.instance_id.clone(),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            rebalance_timeout: Some(profile.rebalance_timeout),
            subscription: Some(Subscription::of_names(names, topics)),
            owned: Some(by_id(owned, topics)),
            is_classic: true,
            ..ConsumerHeartbeat::default()
        };
        // The first may find partitions for it to give up, and the second that it has done so.
        for _ in 0..2 {
            let subscription = beat.subscription.take();
            let outcome = self.heartbeat(ConsumerHeartbeat { subscription, ..beat.clone() }, now);
            beat.epoch = outcome.map_err(|refusal| refusal.error)?.epoch;
        }
        let member =
            Arc::make_mut(self.state.members.get_mut(member_id.as_str()).ok_or(ResponseError::UnknownMemberId)?);
        let assignment = assignment(&member.assigned, topics);
        member.classic = Some(SavedMember { id: member_id.clone(), profile: profile.clone(), assignment });
        self.timers.get_mut(member_id.as_str()).into_iter().for_each(|timers| timers.told_to_join_at = None);
        self.is_unsaved = true;
        let (protocol, leader) = (protocol.to_owned(), String::new());
        Ok(Joined { generation: beat.epoch, protocol, leader, member_id, skips_assignment: false, members: Vec::new() })
    }

    fn admit_classic(&self, join: &Join) -> Result<(), JoinError> {
        let profile = &join.profile;
        if !SESSION_TIMEOUTS.contains(&profile.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout.into());
        }
        // They must have an assignor in common for when the group is classic again.
        let others = || {
            self.state
                .members
                .values()
                .filter_map(|member| member.classic.as_ref())
                .filter(|other| other.id != join.member_id)
        };
        let is_shared = |name| others().all(|other| other.profile.metadata(name).is_some());
        let fits = profile.protocols.len() <= PROTOCOLS_MAX
            && profile.protocols.iter().any(|protocol| is_shared(&protocol.name));
        if join.protocol_type != CONSUMER || !fits {
            return Err(ResponseError::InconsistentGroupProtocol.into());
        }
        let is_known = self.state.members.contains_key(join.member_id.as_str());
        match &profile.instance_id {
            None if join.member_id.is_empty() && join.must_confirm_id => {
                Err(JoinError { error: ResponseError::MemberIdRequired, assigned_id: Some(join.fresh_id.clone()) })
            }
            instance_id if is_known || (instance_id.is_some() && !join.member_id.is_empty()) => {
                Ok(self.classic_member(&join.member_id, instance_id.as_deref()).map(drop)?)
            }
            _ => Ok(()),
        }
    }

    pub fn sync_classic(&mut self, sync: &Sync, now: Instant) -> Result<Synced, ResponseError> {
        let member = self.hear_classic(sync.caller, now)?;
        let protocol = member.profile.protocols.first().map(|protocol| protocol.name.clone()).unwrap_or_default();
        Ok(Synced { protocol_type: CONSUMER.to_owned(), protocol, assignment: member.assignment })
    }

    pub fn heartbeat_classic(
        &mut self,
        caller: Caller,
        topics: &dyn Backend,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.hear_classic(caller, now)?;
        if let Some((old, true)) = self.subscription(caller.member_id, now)
            && self.subscribe(caller.member_id, Subscription::of_names(old.names.clone(), topics), now)
        {
            self.retarget();
        }
        let member = self.state.members.get(caller.member_id).ok_or(ResponseError::UnknownMemberId)?;
        let can_gain = member.target.difference(&member.assigned).any(|partition| !self.held.contains(partition));
        if member.epoch == self.state.epoch && member.revoking.is_empty() && !can_gain {
            return Ok(());
        }
        if let Some(timers) = self.timers.get_mut(caller.member_id) {
            timers.told_to_join_at.get_or_insert(now);
        }
        Err(ResponseError::RebalanceInProgress)
    }

    /// Checks the caller's generation, and renews its session.
    fn hear_classic(&mut self, caller: Caller, now: Instant) -> Result<SavedMember, ResponseError> {
        let (epoch, member) = self.classic_member(caller.member_id, caller.instance_id)?;
        let member =
            Some(member.clone()).filter(|_| caller.generation == epoch).ok_or(ResponseError::IllegalGeneration)?;
        self.timers.get_mut(caller.member_id).into_iter().for_each(|timers| timers.heard_at = now);
        Ok(member)
    }

    /// With its epoch.
    fn classic_member(&self, member_id: &str, instance_id: Option<&str>) -> Result<(i32, &SavedMember), ResponseError> {
        let member = self.member(member_id, instance_id)?;
        Ok((member.epoch, member.classic.as_ref().ok_or(ResponseError::UnknownMemberId)?))
    }
}
