//! Deleting groups and offsets. Whoever is told of a deletion first waits for [`Coordinator::saved`].

use std::collections::BTreeSet;

use ids::Offset;
use kafka_protocol::ResponseError;

use super::coordinator::{Coordinator, Update};
use super::entry::Entry;
use super::rebalance::CONSUMER;
use super::store::GroupChange;
use crate::backend::Topic;

impl Coordinator {
    pub fn delete(&self, id: &str) -> Result<(), ResponseError> {
        self.update(id, |mut update| {
            update.entry.expire(update.id, update.now, update.changes);
            if update.entry.has_members() {
                return Err(ResponseError::NonEmptyGroup);
            }
            if !update.entry.exists() {
                return Err(ResponseError::GroupIdNotFound);
            }
            update.delete_offsets_if(|_, _, _| true);
            Ok(())
        })
    }

    pub(super) fn forget_topics(&self, names: &BTreeSet<&str>) {
        self.forget_pending_in(names);
        let mut ids = Vec::new();
        self.list(|id, _| ids.push(id.to_owned()));
        for id in ids {
            self.update(&id, |mut update| update.delete_offsets_if(|topic, _, _| names.contains(topic)));
        }
    }

    /// Deletes the offsets of the topics that no member follows, and says for each topic whether it was such.
    pub fn delete_offsets(
        &self,
        id: &str,
        topics: &[(&dyn Topic, Vec<i32>)],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        self.update(id, |mut update| {
            if !update.entry.exists() || update.entry.share.is_some() {
                return Err(ResponseError::GroupIdNotFound);
            }
            let followed = followed(update.entry, topics.iter().map(|(topic, _)| *topic))?;
            let outcomes = topics.iter().zip(followed).map(|((topic, partitions), is_followed)| {
                if is_followed {
                    return Err(ResponseError::GroupSubscribedToTopic);
                }
                update.delete_offsets(topic.name(), partitions.iter().copied());
                Ok(())
            });
            Ok(outcomes.collect())
        })
    }
}

/// For each topic, whether a member follows it. That cannot be told of members that are not consumers.
fn followed<'a>(entry: &Entry, topics: impl Iterator<Item = &'a dyn Topic>) -> Result<Vec<bool>, ResponseError> {
    let mut names = BTreeSet::new();
    for member in entry.group.members.values() {
        let offered = member.profile.protocols.first().filter(|_| entry.group.protocol_type == CONSUMER);
        let subscribed = offered.and_then(|protocol| member.profile.subscription(&protocol.name));
        names.extend(subscribed.ok_or(ResponseError::NonEmptyGroup)?);
    }
    let consumers = entry.consumers.iter().flat_map(|group| group.state.members.values());
    let ids: BTreeSet<_> = consumers.flat_map(|member| member.subscription.topics.keys()).collect();
    Ok(topics.map(|topic| names.contains(topic.name()) || ids.contains(&topic.id())).collect())
}

impl Update<'_> {
    /// Returns how many. `is_unwanted` is given each one's topic and partition.
    pub fn delete_offsets_if(&mut self, mut is_unwanted: impl FnMut(&str, i32, Offset) -> bool) -> usize {
        if let Some(group) = &mut self.entry.share {
            let unwanted = group.starts().filter(|((topic, number), start, _)| is_unwanted(topic, *number, *start));
            let unwanted: Vec<_> = unwanted.map(|(key, ..)| key.clone()).collect();
            unwanted.iter().for_each(|key| group.set(self.id, key, None, self.changes));
            return unwanted.len();
        }
        let mut unwanted = Vec::new();
        for (topic, partitions) in &self.entry.offsets {
            let these = partitions.iter().filter(|(number, committed)| is_unwanted(topic, **number, committed.offset));
            unwanted.extend(these.map(|(number, _)| (topic.clone(), *number)));
        }
        unwanted.iter().for_each(|(topic, number)| self.delete_offsets(topic, std::iter::once(*number)));
        unwanted.len()
    }

    fn delete_offsets(&mut self, topic: &str, partitions: impl Iterator<Item = i32>) {
        for partition in partitions {
            if self.entry.remove_offset(topic, partition).is_some() {
                self.changes.push(GroupChange::OffsetDeleted {
                    group: self.id.clone(),
                    topic: topic.into(),
                    partition,
                });
            }
        }
    }
}
