//! Turns a group's offsets into places.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use capture::{SourceState, SourceStatus};
use ids::Offset;
use serde::{Deserialize, Serialize};
use tiered_storage::{Journal, Partition};

use super::SHARD_MARK;
use super::places::{GroupPlaces, Neighbour, Place, Proof, SourcePlaces, TopicPlaces};
use super::record::{Record, Unreadable};
use super::{GroupSync, MayRead, NewestChange, SyncError};
use crate::cluster::Rpc;
use crate::services::source::LocalEvent;
use crate::views::partitions;

/// Their places must fit one call between nodes.
const OFFSETS_MAX: usize = 20_000;
/// How long a source's last change serves for all groups.
const NEWEST_KEPT: Duration = Duration::from_millis(500);
/// How many of the partitions that were written last are searched for a change from the log.
const NEWEST_TRIED: usize = 16;

/// Asks a source's leader for the places of offsets, which are given by topic and partition.
#[derive(Serialize, Deserialize)]
pub(super) struct Describe {
    source: String,
    offsets: BTreeMap<String, BTreeMap<u32, Offset>>,
}

impl Rpc for Describe {
    const METHOD: &str = "describe-places";
    type Response = Option<SourcePlaces>;
}

impl GroupSync {
    /// `None` for a group that does not exist. One whose offsets are all copies has no places.
    pub async fn places(
        &self,
        group: &str,
        unless: Option<&str>,
        may_read: MayRead<'_>,
    ) -> Result<Option<GroupPlaces>, SyncError> {
        let standing =
            self.groups.standing(group).map_err(|_| SyncError::Unavailable("the group has no coordinator".into()))?;
        let Some(mut standing) = standing else { return Ok(None) };
        if standing.offsets.len() > OFFSETS_MAX {
            return Err(SyncError::Refused(format!(
                "it has more than {OFFSETS_MAX} offsets; split it into several groups"
            )));
        }
        if standing.offsets.iter().all(|each| each.is_copy) {
            standing.offsets.clear();
        }
        let mut version = DefaultHasher::new();
        standing.offsets.iter().for_each(|each| (&each.topic, each.partition, each.offset.0).hash(&mut version));
        let mut places = GroupPlaces {
            version: format!("{:016x}", version.finish()),
            is_share: standing.is_share,
            has_members: standing.has_members,
            idle_ms: standing.idle_ms,
            ..GroupPlaces::default()
        };
        if unless == Some(&places.version) {
            return Ok(Some(places));
        }
        let unreadable =
            || SyncError::Refused("the user there needs `read` on all of its topics, and on the bases of views".into());
        let mut by_source = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut by_topic = BTreeMap::<_, BTreeMap<_, _>>::new();
        for each in &standing.offsets {
            let view = self.topics.readable(&each.topic).filter(|topic| topic.has_shards());
            let number = each.partition.cast_unsigned();
            let place = match &view {
                Some(view) if !may_read(view) => return Err(unreadable()),
                Some(view) => view
                    .place_of(number)
                    .map(|(shard, number)| (format!("{}{SHARD_MARK}{}", each.topic, shard.name()), number)),
                None => Some((each.topic.clone(), number)),
            };
            place
                .into_iter()
                .for_each(|(name, number)| by_topic.entry(name).or_default().extend([(number, each.offset)]));
        }
        for (name, offsets) in by_topic {
            match self.captured(&name) {
                Some((topic, source)) if may_read(&topic) => {
                    _ = by_source.entry(source).or_default().insert(name, offsets)
                }
                Some(_) => return Err(unreadable()),
                None => _ = places.left_out.insert(name, "it is not captured from a database".into()),
            }
        }
        for (source, offsets) in by_source {
            let call = Describe { source, offsets };
            let found = self.ask_leader(&call.source, &call, call.answer(self)).await;
            let absent = || SyncError::Unavailable(format!("the source {} has no leader there", call.source));
            places.sources.insert(call.source.clone(), found.ok_or_else(absent)?);
        }
        Ok(Some(places))
    }

    /// All earlier changes are in their partitions.
    async fn newest_committed(&self, source: &str, journal: &Journal) -> Option<NewestChange> {
        if let Some((_, found)) = self.newest.lock().get(source).filter(|(at, _)| at.elapsed() < NEWEST_KEPT) {
            return Some(found.clone());
        }
        let topics = journal.topics();
        let all = topics.iter().flat_map(|topic| partitions(topic).map(move |partition| (topic, partition)));
        let mut ends: Vec<_> =
            all.filter_map(|(topic, partition)| Some((partition.committed_sequence()?, topic, partition))).collect();
        ends.sort_unstable_by_key(|(last, ..)| std::cmp::Reverse(*last));
        for (sequence, topic, partition) in
            ends.into_iter().filter(|(_, topic, _)| self.captured(topic.name()).is_some()).take(NEWEST_TRIED)
        {
            // Rows of a snapshot have the sequence of the transaction before them.
            let Ok(Some(first)) = partition.offset_for_sequence(sequence).await else { continue };
            if let Some(record) =
                Record::at(&partition, first.offset).await.ok().flatten().filter(|record| !record.is_local)
            {
                let found = (topic.name().to_string(), record);
                self.newest.lock().insert(source.to_owned(), (Instant::now(), found.clone()));
                return Some(found);
            }
        }
        None
    }
}

impl Describe {
    pub async fn answer(&self, sync: &GroupSync) -> Option<SourcePlaces> {
        let source = sync.sources.known(&self.source)?;
        let handle = source.handle();
        // Both come before any partition is looked at.
        let is_whole = has_all_rows(&handle.status());
        let committed = sync.newest_committed(&self.source, &source.journal()?).await;
        let committed_sequence = committed.as_ref().map(|(_, record)| record.sequence);

        let mut newest = committed;
        let mut topics = BTreeMap::new();
        for (name, offsets) in &self.offsets {
            let (topic, _) = sync.captured(name)?;
            let stored = topic.stored();
            let (last_local, last_growth) = (LocalEvent::Records.last_in(stored), LocalEvent::Growth.last_in(stored));
            let mut places = TopicPlaces { partition_count: stored.partition_count(), ..TopicPlaces::default() };
            for (number, offset) in offsets {
                let Some(partition) = stored.partition(*number) else { continue };
                let found = if is_whole { neighbour(&partition, *offset, last_local).await.ok() } else { None };
                let place = found.map(|found| {
                    let sequence = match &found {
                        Some((next, false)) => Some(next.sequence),
                        last => committed_sequence.max(last.as_ref().map(|(last, _)| last.sequence)),
                    };
                    places.spans_growth |= last_growth.is_some() && sequence <= last_growth;
                    if let Some((record, _)) = &found
                        && newest.as_ref().is_none_or(|(_, newest)| newest.sequence < record.sequence)
                    {
                        newest = Some((stored.name().to_string(), record.clone()));
                    }
                    Place {
                        frontier: handle.positions(|index| index.frontier_at(sequence.unwrap_or(0))),
                        neighbour: found.map(|(Record { position, digest, .. }, is_read)| Neighbour {
                            position,
                            digest,
                            is_read,
                        }),
                    }
                });
                match place {
                    Some(place) => _ = places.partitions.insert(*number, place),
                    None => _ = places.unplaced.insert(*number),
                }
            }
            topics.insert(name.clone(), places);
        }
        let proof =
            newest.map(|(topic, Record { position, committed_at_us, .. })| Proof { topic, position, committed_at_us });
        Some(SourcePlaces { proof, topics })
    }
}

/// Otherwise the topics are still to get rows that the other deployment may have given long ago.
fn has_all_rows(status: &SourceStatus) -> bool {
    let is_repairing = status.repairs.iter().any(|repair| !repair.kinds.is_empty());
    status.state == SourceState::Streaming
        && status.snapshot.is_none()
        && status.failing_snapshots.is_empty()
        && !is_repairing
}

/// The next change from `offset` on or else the last, with whether it is read. It fails if anything but changes is to be read.
async fn neighbour(
    partition: &Partition,
    offset: Offset,
    last_local: Option<u64>,
) -> Result<Option<(Record, bool)>, Unreadable> {
    // First, so that it is not one that comes after the look for the next.
    let last = partition.last_offset();
    let is_held_back = partition.next_offset() > partition.served_end();
    match Record::at(partition, offset).await? {
        Some(next) if next.is_local || Some(next.sequence) <= last_local => Err(Unreadable),
        Some(next) => Ok(Some((next, false))),
        None if is_held_back => Err(Unreadable),
        None => {
            let Some(last) = last.filter(|last| *last >= partition.copied_end()) else { return Ok(None) };
            Ok(Record::at(partition, last)
                .await?
                .filter(|record| !record.is_local && record.offset < offset)
                .map(|last| (last, true)))
        }
    }
}
