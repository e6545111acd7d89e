//! A share group's members. None waits for another, so a heartbeat is answered with all that its member follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::time::Instant;
use uuid::Uuid;

use crate::group::consumer::{HeartbeatError, HeartbeatOutcome, JOIN, LEAVE, Partitions, Subscription, TOPICS_REFRESH};
use crate::group::coordinator::Coordinator;
use crate::group::member::ENTRY_BYTES;
use crate::group::rebalance::MEMBERS_MAX;
use crate::group::settings::Liveness;

pub(crate) struct ShareHeartbeat {
    pub member_id: Arc<str>,
    pub epoch: i32,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// Freshly resolved, if the member has sent it or it was due.
    pub subscription: Option<Subscription>,
    /// A client sends its topics again after any failure, when it may have missed an assignment.
    pub names_topics: bool,
    pub liveness: Liveness,
}

#[derive(Clone)]
pub(crate) struct ShareMember {
    pub epoch: i32,
    /// The epoch that the client still has if it missed the answer that raised it.
    previous_epoch: i32,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub subscription: Arc<Subscription>,
    expires_at: Instant,
    resolved_at: Instant,
}

impl ShareMember {
    pub fn assignment(&self) -> Partitions {
        self.subscription.topics.iter().flat_map(|(id, count)| (0..*count).map(|number| (*id, number))).collect()
    }

    fn size_bytes(&self) -> usize {
        2 * ENTRY_BYTES
            + self.client_id.len()
            + self.rack_id.as_ref().map_or(0, String::len)
            + self.subscription.size_bytes()
    }
}

#[derive(Clone, Default)]
pub(crate) struct ShareMembers {
    pub epoch: i32,
    pub by_id: BTreeMap<Arc<str>, ShareMember>,
    pub(super) size_bytes: usize,
}

impl ShareMembers {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Kafka's name for the state.
    pub fn state_name(&self) -> &'static str {
        if self.is_empty() { "Empty" } else { "Stable" }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let gone: Vec<_> =
            self.by_id.iter().filter(|(_, member)| member.expires_at <= now).map(|(id, _)| id.clone()).collect();
        gone.iter().for_each(|id| drop(self.take(id)));
    }

    fn heartbeat(&mut self, beat: ShareHeartbeat, now: Instant) -> Result<HeartbeatOutcome, ResponseError> {
        let interval = beat.liveness.heartbeat_interval;
        match (self.by_id.get(&beat.member_id), beat.epoch) {
            (None, JOIN) if self.by_id.len() >= MEMBERS_MAX => return Err(ResponseError::GroupMaxSizeReached),
            (_, JOIN) | (Some(_), LEAVE) => {}
            (None, _) => return Err(ResponseError::UnknownMemberId),
            (Some(member), epoch) if [member.epoch, member.previous_epoch].contains(&epoch) => {}
            (Some(_), _) => return Err(ResponseError::FencedMemberEpoch),
        }
        let old = self.take(&beat.member_id).filter(|_| beat.epoch != JOIN);
        if beat.epoch == LEAVE {
            return Ok(HeartbeatOutcome { epoch: LEAVE, interval, assignment: None });
        }
        let mut member = old.unwrap_or_else(|| ShareMember {
            epoch: JOIN,
            previous_epoch: JOIN,
            rack_id: None,
            client_id: beat.client_id,
            client_host: beat.client_host,
            subscription: Arc::default(),
            expires_at: now,
            resolved_at: now,
        });
        member.expires_at = now + beat.liveness.session_timeout;
        member.rack_id = beat.rack_id.or(member.rack_id);
        if let Some(subscription) = beat.subscription {
            member.resolved_at = now;
            if member.epoch == JOIN || *member.subscription != subscription {
                self.epoch = self.epoch.checked_add(1).unwrap_or(1);
                (member.previous_epoch, member.epoch) = (beat.epoch, self.epoch);
                member.subscription = Arc::new(subscription);
            }
        }
        let assignment = (beat.names_topics || member.epoch != beat.epoch).then(|| member.assignment());
        let outcome = HeartbeatOutcome { epoch: member.epoch, interval, assignment };
        self.size_bytes += beat.member_id.len() + member.size_bytes();
        self.by_id.insert(beat.member_id, member);
        Ok(outcome)
    }

    fn take(&mut self, id: &str) -> Option<ShareMember> {
        self.by_id.remove(id).inspect(|member| self.size_bytes -= id.len() + member.size_bytes())
    }
}

impl Coordinator {
    pub fn share_heartbeat(&self, id: &str, beat: ShareHeartbeat) -> Result<HeartbeatOutcome, HeartbeatError> {
        self.update(id, |update| {
            if beat.names_topics {
                update.claim_for_members(beat.subscription.as_ref().map_or(0, Subscription::size_bytes))?;
            }
            let group = update.entry.as_share_group().map_err(|error| {
                HeartbeatError::new(error, "the group is not a share group: delete it, or choose another group.id")
            })?;
            Ok(group.members.heartbeat(beat, update.now)?)
        })
    }

    /// A member's subscription, if it is time to look for its topics again.
    pub fn due_share_subscription(&self, id: &str, member_id: &str) -> Option<Arc<Subscription>> {
        let groups = self.groups.lock();
        let member = groups.by_id.get(id)?.share.as_ref()?.members.by_id.get(member_id)?;
        (self.clock.now().duration_since(member.resolved_at) >= TOPICS_REFRESH).then(|| member.subscription.clone())
    }

    pub fn share_topics(&self, id: &str, member_id: &str) -> BTreeSet<Uuid> {
        let groups = self.groups.lock();
        let member = groups.by_id.get(id).and_then(|entry| entry.share.as_ref()?.members.by_id.get(member_id));
        member.iter().flat_map(|member| member.subscription.topics.keys().copied()).collect()
    }

    pub fn share_members(&self, id: &str) -> Option<ShareMembers> {
        Some(self.groups.lock().by_id.get(id)?.share.as_ref()?.members.clone())
    }
}
