//! What a share group's coordinator does about records. A change is durable once [`Coordinator::saved`] has returned.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ids::Offset;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use uuid::Uuid;

use super::deliveries::{Acknowledgement, Deliveries, Delivery, Lock};
use super::{PartitionKey, ShareGroup};
use crate::group::coordinator::{Coordinator, Update};
use crate::group::member::ENTRY_BYTES;
use crate::group::settings::GroupSettings;

/// A member, on one of its connections.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Taker {
    pub group: Arc<str>,
    pub member: Arc<str>,
    pub session: u64,
}

impl ShareGroup {
    /// Whether it has begun in the topic of this name and id.
    fn knows(&self, topic: &str, topic_id: Uuid) -> bool {
        let first = self.partitions.range((topic.to_owned(), 0)..).next();
        first.is_some_and(|((name, _), deliveries)| name == topic && deliveries.topic_id == topic_id)
    }
}

impl Update<'_> {
    pub(in crate::group) fn start_share(
        &mut self,
        key: &PartitionKey,
        topic_id: Uuid,
        start: Offset,
    ) -> Result<(), ResponseError> {
        self.claim_for_members(ENTRY_BYTES + key.0.len())?;
        self.entry.as_share_group()?.set(self.id, key, Some(Deliveries::starting_at(topic_id, start)), self.changes);
        Ok(())
    }
}

impl Coordinator {
    fn share<T>(&self, id: &str, read: impl FnOnce(&ShareGroup) -> Option<T>) -> Option<T> {
        read(self.groups.lock().by_id.get(id)?.share.as_ref()?)
    }

    /// See [`ShareGroup::starts`].
    pub fn share_starts(&self, id: &str) -> BTreeMap<PartitionKey, (Offset, i64)> {
        self.share(id, |group| Some(group.starts().map(|(key, start, done)| (key.clone(), (start, done))).collect()))
            .unwrap_or_default()
    }

    pub fn has_begun_share(&self, id: &str, topic: &str, topic_id: Uuid) -> bool {
        self.share(id, |group| Some(group.knows(topic, topic_id))) == Some(true)
    }

    /// Gives each of a topic's partitions its start, unless the group has begun there meanwhile.
    pub fn begin_share(&self, id: &str, topic: &str, topic_id: Uuid, starts: &[Offset]) -> Result<(), ResponseError> {
        self.update(id, |mut update| {
            if update.entry.as_share_group()?.knows(topic, topic_id) {
                return Ok(());
            }
            update.claim_for_members(starts.len() * (ENTRY_BYTES + topic.len()))?;
            update.delete_offsets_if(|name, _, _| name == topic);
            (0..)
                .zip(starts)
                .try_for_each(|(number, start)| update.start_share(&(topic.to_owned(), number), topic_id, *start))
        })
    }

    /// Moves partitions of a group that has no members. What they had in flight is forgotten.
    pub fn reset_share(&self, id: &str, starts: &[(PartitionKey, Uuid, Offset)]) -> Result<(), ResponseError> {
        self.update(id, |mut update| {
            if !update.entry.as_share_group()?.members.is_empty() {
                return Err(ResponseError::NonEmptyGroup);
            }
            starts.iter().try_for_each(|(key, topic_id, start)| update.start_share(key, *topic_id, *start))
        })
    }

    /// Forgets topics in a group that has no members, and says for each whether the group had it.
    pub fn delete_share_offsets(&self, id: &str, topics: &[&str]) -> Result<Vec<bool>, ResponseError> {
        self.update(id, |mut update| {
            if !update.entry.share.as_ref().ok_or(ResponseError::GroupIdNotFound)?.members.is_empty() {
                return Err(ResponseError::NonEmptyGroup);
            }
            Ok(topics.iter().map(|topic| update.delete_offsets_if(|name, _, _| name == *topic) > 0).collect())
        })
    }

    /// What is signalled when a member that has found no record may find one.
    pub fn share_signal(&self, id: &str) -> Option<Arc<Notify>> {
        self.share(id, |group| Some(group.freed.clone()))
    }

    /// Where a partition's next record to deliver is, unless too many are out. A partition that its topic has gained since the
    /// group began starts at its beginning.
    pub fn wanted_share(
        &self,
        id: &str,
        key: &PartitionKey,
        topic_id: Uuid,
        settings: &GroupSettings,
    ) -> Option<Offset> {
        let wanted = self.share(id, |group| Some(group.partitions.get(key)?.wanted(settings.in_flight_max())));
        wanted.unwrap_or_else(|| {
            self.update(id, |mut update| {
                let group = update.entry.share.as_ref()?;
                if group.knows(&key.0, topic_id) && !group.partitions.contains_key(key) {
                    update.start_share(key, topic_id, Offset::ZERO).ok()?;
                }
                update.entry.share.as_ref()?.partitions.get(key)?.wanted(settings.in_flight_max())
            })
        })
    }

    /// See [`Deliveries::acquire`].
    pub fn acquire_share(
        &self,
        taker: &Taker,
        key: &PartitionKey,
        (span, records): (Range<Offset>, &[Range<Offset>]),
        count: i64,
        settings: &GroupSettings,
    ) -> Vec<Delivery> {
        let lock = Lock {
            member: taker.member.clone(),
            session: taker.session,
            until: self.clock.now() + settings.lock_duration(),
            deliveries_max: settings.deliveries_max(),
        };
        let acquire =
            |deliveries: &mut Deliveries| deliveries.acquire(span, records, count, &lock, settings.in_flight_max());
        self.change_share(&taker.group, key, acquire).unwrap_or_default()
    }

    pub fn skip_share(&self, id: &str, key: &PartitionKey, start: Offset) {
        self.change_share(id, key, |deliveries| deliveries.skip_to(start));
    }

    pub fn acknowledge_share(
        &self,
        taker: &Taker,
        key: &PartitionKey,
        all: &[(Range<Offset>, Acknowledgement)],
        settings: &GroupSettings,
    ) -> Result<(), ResponseError> {
        if !settings.allows_renewal() && all.iter().any(|(_, kind)| *kind == Acknowledgement::Renew) {
            return Err(ResponseError::InvalidRecordState);
        }
        let until = self.clock.now() + settings.lock_duration();
        let acknowledge = |deliveries: &mut Deliveries| {
            let wanted = deliveries.wanted(settings.in_flight_max());
            deliveries.acknowledge(&taker.member, all, until)?;
            Ok(deliveries.wanted(settings.in_flight_max()) != wanted)
        };
        if self.change_share(&taker.group, key, acknowledge).unwrap_or(Err(ResponseError::InvalidRecordState))? {
            self.wake_share(&taker.group);
        }
        Ok(())
    }

    /// Frees what a member holds from one of its sessions.
    pub fn release_share(&self, taker: &Taker) {
        let locked = self.share(&taker.group, |group| Some(Vec::from_iter(group.locked.keys().cloned())));
        for key in locked.unwrap_or_default() {
            self.change_share(&taker.group, &key, |deliveries| {
                deliveries.release_if(|lock| lock.session == taker.session)
            });
        }
        self.wake_share(&taker.group);
    }

    fn wake_share(&self, id: &str) {
        self.share_signal(id).inspect(|freed| freed.notify_waiters());
    }

    fn change_share<T>(&self, id: &str, key: &PartitionKey, change: impl FnOnce(&mut Deliveries) -> T) -> Option<T> {
        self.update(id, |update| update.entry.share.as_mut()?.change(update.id, key, update.changes, change))
    }
}
