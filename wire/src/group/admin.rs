//! Groups as an operator sees and resets them, apart from Kafka's protocol.

use std::collections::HashMap;
use std::ops::Range;

use ids::{Epoch, Offset};
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::Groups;
use super::entry::{Entry, Summary};
use super::messages::Caller;
use super::share::ShareGroup;
use super::store::CommittedOffset;

const NO_GENERATION: i32 = -1;

pub struct GroupOverview {
    pub name: String,
    /// In Kafka's words.
    pub state: &'static str,
    /// `classic`, `consumer` or `share`.
    pub group_type: &'static str,
    pub members: usize,
    /// Each topic, with the committed offsets of its partitions.
    pub offsets: Vec<(String, Vec<(i32, Offset)>)>,
    /// In a share group those are where its unfinished records start, and this many after each are done with.
    pub done_past: HashMap<(String, i32), i64>,
}

impl GroupOverview {
    pub(super) fn of(name: &str, entry: &Entry, is_wanted: impl Fn(&str) -> bool) -> Self {
        let offsets = entry.offsets.iter().filter(|(topic, _)| is_wanted(topic)).map(|(topic, partitions)| {
            (topic.clone(), partitions.iter().map(|(number, committed)| (*number, committed.offset)).collect())
        });
        let mut offsets: Vec<(String, Vec<_>)> = offsets.collect();
        let mut done_past = HashMap::new();
        for (key @ (topic, number), start, done) in entry.share.iter().flat_map(ShareGroup::starts) {
            match offsets.last_mut() {
                Some((last, partitions)) if last == topic => partitions.push((*number, start)),
                _ if is_wanted(topic) => offsets.push((topic.clone(), vec![(*number, start)])),
                _ => continue,
            }
            done_past.insert(key.clone(), done);
        }
        let Summary { state, group_type, .. } = entry.summary();
        Self { name: name.to_owned(), state, group_type, members: entry.member_count(), offsets, done_past }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResetError {
    #[error("it has members, which would overwrite the new offsets; stop its consumers first")]
    Active,
    #[error("groups hold all the memory that they may; delete some")]
    Full,
    #[error("its offsets cannot be stored now; try again")]
    Unavailable,
}

impl Groups {
    /// The groups that this broker coordinates, in the order of their names.
    pub fn overviews(&self) -> Vec<GroupOverview> {
        self.overviews_in(|_| true)
    }

    /// The same, with only the offsets in some topics.
    pub fn overviews_in(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<GroupOverview> {
        let mut all = Vec::new();
        for shard in self.open_shards() {
            let mut names = Vec::new();
            shard.list(|name, _| names.push(name.to_owned()));
            // One at a time, so that no heartbeat waits for all to be copied.
            all.extend(names.iter().filter_map(|name| shard.overview(name, &is_wanted)));
        }
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// Moves a committed offset ahead, unless the group has committed another meanwhile. It is durable soon after.
    pub fn advance(&self, name: &str, (topic, partition): (&str, i32), from: Offset, to: Offset) {
        let Ok(shard) = self.of(name) else { return };
        shard.update(name, |mut update| {
            let Some(old) = update.entry.offset(topic, partition).filter(|old| old.offset == from) else { return };
            let offset = match old.is_copy() {
                true => CommittedOffset::copy_of(to),
                false => CommittedOffset { offset: to, leader_epoch: Epoch::UNKNOWN, metadata: old.metadata.clone() },
            };
            update.set_offset(topic, partition, offset);
        });
    }

    /// Starts every group that has an offset in `topic` at the beginning of partitions that the topic is about to get. A
    /// consumer that resets to the end would otherwise miss what comes before it notices them.
    pub async fn start_in(&self, topic: &str, partitions: Range<i32>) -> Result<(), ResetError> {
        let first = CommittedOffset { offset: Offset::ZERO, leader_epoch: Epoch::UNKNOWN, metadata: String::new() };
        for shard in self.open_shards() {
            let mut names = Vec::new();
            shard.list(|name, _| names.push(name.to_owned()));
            for name in names {
                shard.update(&name, |mut update| {
                    let Some(known) = update.entry.offsets.get(topic) else { return };
                    // Another node may have added them since this one looked.
                    for number in Vec::from_iter(partitions.clone().filter(|number| !known.contains_key(number))) {
                        update.set_offset(topic, number, first.clone());
                    }
                });
            }
            shard.saved().await.map_err(|_| ResetError::Unavailable)?;
        }
        Ok(())
    }

    pub fn overview(&self, name: &str) -> Option<GroupOverview> {
        self.of(name).ok()?.overview(name, |_| true)
    }

    /// Commits all of these offsets, each with its topic, that one's id and its partition, or none. It returns once they are durable.
    pub async fn reset(&self, name: &str, offsets: &[(&str, Uuid, i32, Offset)]) -> Result<(), ResetError> {
        let is_share = self.of(name).is_ok_and(|shard| shard.share_members(name).is_some());
        let committed = |offset| CommittedOffset { offset, leader_epoch: Epoch::UNKNOWN, metadata: String::new() };
        self.store_offsets(name, is_share, offsets, committed).await
    }

    pub(super) async fn store_offsets(
        &self,
        name: &str,
        is_share: bool,
        offsets: &[(&str, Uuid, i32, Offset)],
        committed: fn(Offset) -> CommittedOffset,
    ) -> Result<(), ResetError> {
        let shard = self.of(name).map_err(|_| ResetError::Unavailable)?;
        let outcome = if is_share {
            let starts =
                offsets.iter().map(|&(topic, id, partition, offset)| ((topic.to_owned(), partition), id, offset));
            shard.reset_share(name, &Vec::from_iter(starts)).and(shard.saved().await)
        } else {
            let offsets = offsets.iter().map(|&(topic, _, partition, offset)| ((topic, partition), committed(offset)));
            // A group takes a commit from nobody in particular only while it has no members.
            shard.commit(name, Caller::new("", None, NO_GENERATION), offsets.collect(), Vec::new()).await
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(ResponseError::InvalidCommitOffsetSize | ResponseError::GroupMaxSizeReached) => Err(ResetError::Full),
            Err(error) if error.is_retriable() => Err(ResetError::Unavailable),
            Err(_) => Err(ResetError::Active),
        }
    }
}
