//! Decides which of a group's offsets follow the places of the other deployment, and stores them.

use std::collections::{BTreeSet, HashMap};

use wire::ResetError;

use super::SHARD_MARK;
use super::locate::{Locate, Located};
use super::places::{GroupPlaces, Outcome, SyncState};
use super::{GroupSync, MayRead, SyncError};
use crate::views::ReadableTopic;

impl GroupSync {
    pub async fn apply(&self, group: &str, there: GroupPlaces, may_read: MayRead<'_>) -> Result<Outcome, SyncError> {
        let mut outcome = Outcome::default();
        let here = self
            .groups
            .standing(group)
            .map_err(|_| SyncError::Unavailable("the group has no coordinator here".into()))?;
        let kept = match &here {
            _ if there.sources.is_empty() => None,
            Some(here) if here.has_members => Some("it has members here"),
            Some(here) if here.is_share != there.is_share => Some("only one of the two is a share group"),
            // Nothing marks its copies, so it may be what is left of a group that was deleted here.
            None if there.is_share && !there.has_members => Some("it is a share group with no members there"),
            _ => None,
        };
        if let Some(why) = kept {
            outcome.note(SyncState::Kept, why.to_owned());
            return Ok(outcome);
        }
        let here = here.unwrap_or_default();
        let was_there_last = there.idle_ms <= here.idle_ms;
        let own: HashMap<_, _> =
            here.offsets.iter().map(|each| ((each.topic.as_str(), each.partition), each)).collect();

        let mut moves = Vec::new();
        for (source, places) in there.sources {
            let call = Locate { source, places };
            let located = self.ask_leader(&call.source, &call, call.answer(self)).await;
            let Located { mut offsets, is_behind, notes } = located.unwrap_or_else(|| {
                let note = format!("the source {} is not being served here", call.source);
                Located { notes: vec![(SyncState::Waiting, note)], ..Located::default() }
            });
            notes.into_iter().for_each(|(state, note)| outcome.note(state, note));
            outcome.behind.extend(is_behind.then(|| call.source.clone()));
            for (name, places) in call.places.topics {
                let served = name.split(SHARD_MARK).next().and_then(|name| self.topics.readable(name));
                let found_here = self.captured(&name).map(|(topic, _)| topic).zip(served);
                let is_same = |(topic, served): &(ReadableTopic, ReadableTopic)| {
                    served.has_shards() == name.contains(SHARD_MARK) && served.number_of(topic.stored(), 0).is_some()
                };
                let Some((topic, served)) = found_here.filter(is_same) else {
                    outcome.note(SyncState::Waiting, format!("there is no captured topic or view {name} here"));
                    continue;
                };
                if !may_read(&topic) || !may_read(&served) {
                    return Err(SyncError::Refused(format!(
                        "the user here needs `read` on {name}, and on the base of a view"
                    )));
                }
                let found = offsets.remove(&name).unwrap_or_default();
                let has_same_count = places.partition_count == topic.partition_count();
                let numbers = (0..topic.partition_count()).filter(|number| {
                    !has_same_count || places.partitions.contains_key(number) || places.unplaced.contains(number)
                });
                for number in BTreeSet::from_iter(numbers.chain(found.keys().copied())) {
                    let Some(own_number) = served.number_of(topic.stored(), number).map(u32::cast_signed) else {
                        continue;
                    };
                    let offset = match (own.get(&(served.name(), own_number)), found.get(&number)) {
                        // With no offset at all, a consumer might start at the end.
                        (None, None) => topic.stored().partition(number).map(|partition| partition.start_offset()),
                        (None, Some(found)) => Some(*found),
                        (Some(_), None) => None,
                        (Some(old), Some(found)) if old.offset == *found => None,
                        (Some(old), Some(found)) if old.is_copy || (was_there_last && old.offset < *found) => {
                            Some(*found)
                        }
                        (Some(_), Some(_)) => {
                            outcome.note(SyncState::Kept, format!("{name}: its offsets here are further on, or newer"));
                            None
                        }
                    };
                    moves.extend(offset.map(|offset| (served.name().to_owned(), served.id(), own_number, offset)));
                }
            }
        }
        for (topic, why) in there.left_out {
            outcome.note(SyncState::Synced, format!("{topic} is left out: {why}"));
        }

        let moves =
            Vec::from_iter(moves.iter().map(|(topic, id, number, offset)| (topic.as_str(), *id, *number, *offset)));
        if !moves.is_empty() {
            match self.groups.store_copies(group, there.is_share, &moves).await {
                Ok(()) => outcome.moved = moves.len(),
                Err(ResetError::Active) => outcome.note(SyncState::Kept, "it has members here".to_owned()),
                Err(why) => outcome.note(SyncState::Failed, why.to_string()),
            }
        }
        Ok(outcome)
    }
}
