//! Turns places into this deployment's offsets.

use std::collections::BTreeMap;

use capture::{Reading, SourceHandle};
use ids::{Offset, Sequence};
use serde::{Deserialize, Serialize};
use tiered_storage::{Partition, Topic};

use super::GroupSync;
use super::places::{Neighbour, Place, Proof, SourcePlaces, SyncState, TopicPlaces};
use super::record::{Record, Unreadable, block_from};
use crate::cluster::Rpc;
use crate::services::source::LocalEvent;
use crate::views::partitions;

/// How many of one transaction's records in a partition are compared. Past that, the group repeats the transaction.
const COMPARED_MAX: usize = 100_000;

/// Asks a source's leader.
#[derive(Serialize, Deserialize)]
pub(super) struct Locate {
    pub source: String,
    pub places: SourcePlaces,
}

impl Rpc for Locate {
    const METHOD: &str = "locate-places";
    type Response = Option<Located>;
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Located {
    /// By topic and partition, of the places that were found.
    pub offsets: BTreeMap<String, BTreeMap<u32, Offset>>,
    pub is_behind: bool,
    pub notes: Vec<(SyncState, String)>,
}

/// What this deployment has of a place's neighbour.
enum Sighting {
    At(Offset),
    /// It has its transaction, but not this change in this partition.
    Missing,
    Unknown,
}

impl Locate {
    pub async fn answer(&self, sync: &GroupSync) -> Option<Located> {
        let (source, mut located) = (&self.source, Located::default());
        let handle = sync.sources.known(source)?.handle();
        let mut note = |state, note| located.notes.push((state, note));
        let Some(proof) = &self.places.proof else {
            note(SyncState::Waiting, format!("{source} has had no change there yet by which to compare the logs"));
            return Some(located);
        };
        match handle.positions(|index| index.reading_of(&proof.position)) {
            Reading::Read(sequence) if is_proved(sync, proof, sequence).await.ok()? => {}
            Reading::NotYet => {
                note(SyncState::Waiting, format!("{source} has not read {} here yet", proof.position));
                return Some(Located { is_behind: true, ..located });
            }
            Reading::Read(_) | Reading::Never => {
                let why = "it began later, has not served it yet, or reads another log";
                note(SyncState::Waiting, format!("{source} lacks the change at {} here: {why}", proof.position));
                return Some(located);
            }
        }
        for (name, places) in &self.places.topics {
            let Some((topic, _)) = sync.captured(name).filter(|(_, its)| its == source) else { continue };
            let mut note = |state, note: &str| located.notes.push((state, format!("{name}: {note}")));
            let offsets = locate(&handle, topic.stored(), places, &mut note).await.ok()?;
            located.offsets.insert(name.clone(), offsets);
        }
        Some(located)
    }
}

async fn is_proved(sync: &GroupSync, proof: &Proof, sequence: u64) -> Result<bool, Unreadable> {
    let Some((topic, _)) = sync.captured(&proof.topic) else { return Ok(false) };
    for partition in Vec::from_iter(partitions(topic.stored())) {
        let first = Record::at(&partition, offset_of(&partition, sequence).await?).await?;
        if first.is_some_and(|it| (&it.position, it.committed_at_us) == (&proof.position, proof.committed_at_us)) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn locate(
    handle: &SourceHandle,
    topic: &Topic,
    places: &TopicPlaces,
    note: &mut (impl FnMut(SyncState, &str) + Send),
) -> Result<BTreeMap<u32, Offset>, Unreadable> {
    let first_from = |place: &Place| handle.positions(|index| index.first_from(&place.frontier));
    let known = Vec::from_iter(places.partitions.iter().map(|(number, place)| (*number, place, first_from(place))));
    if !places.unplaced.is_empty() {
        note(
            SyncState::Waiting,
            "the group has rows of a snapshot or a repair still to read there, or the source is not streaming",
        );
    }
    let Some(earliest) = known.iter().map(|(.., sequence)| *sequence).min() else { return Ok(BTreeMap::new()) };
    if earliest == 0 {
        note(SyncState::Repeats, "its place is from before this deployment began, so it starts with the snapshot");
    }
    let mut is_alike = places.partition_count == topic.partition_count()
        && !places.spans_growth
        && LocalEvent::Growth.last_in(topic) < Some(earliest);
    let mut offsets = BTreeMap::new();
    for &(number, place, sequence) in &known {
        let Some(partition) = topic.partition(number).filter(|_| is_alike) else { break };

        let mut offset = offset_of(&partition, sequence).await?;
        if let Some(neighbour) = &place.neighbour
            && let Reading::Read(its_sequence) = handle.positions(|index| index.reading_of(&neighbour.position))
        {
            match sight(&partition, neighbour, its_sequence).await? {
                Sighting::At(found) if its_sequence == sequence => offset = found + i64::from(neighbour.is_read),
                Sighting::At(_) | Sighting::Unknown => {}
                Sighting::Missing => is_alike = topic.partition_count() == 1,
            }
        }
        offsets.insert(number, offset);
    }
    if is_alike {
        return Ok(offsets);
    }
    note(SyncState::Repeats, "keys may be in other partitions here, so all get the earliest place");
    offsets.clear();
    if known.len() == places.partition_count as usize {
        for (number, partition) in (0..).zip(Vec::from_iter(partitions(topic))) {
            offsets.insert(number, offset_of(&partition, earliest).await?);
        }
    }
    Ok(offsets)
}

/// Of the first record at or after a sequence, or else the end.
async fn offset_of(partition: &Partition, sequence: u64) -> Result<Offset, Unreadable> {
    // First, so that a record that arrives meanwhile is not passed over.
    let end = partition.end_offset().map_err(|_| Unreadable)?;
    if sequence == 0 {
        return Ok(partition.start_offset());
    }
    let found = partition.offset_for_sequence(Sequence(sequence)).await.map_err(|_| Unreadable)?;
    Ok(found.map_or(end, |found| found.offset))
}

/// Of equal changes it finds the first, which errs towards repeating.
async fn sight(partition: &Partition, neighbour: &Neighbour, sequence: u64) -> Result<Sighting, Unreadable> {
    let first = offset_of(partition, sequence).await?;
    let (mut next, mut compared) = (first, 0);
    'transaction: while let Some(block) = block_from(partition, next).await? {
        for row in 0..block.batch.num_rows() {
            match Record::of(&block, row).filter(|record| record.sequence == sequence) {
                Some(record) if record.digest == neighbour.digest => return Ok(Sighting::At(record.offset)),
                Some(_) if compared == COMPARED_MAX => return Ok(Sighting::Unknown),
                Some(_) => compared += 1,
                None => break 'transaction,
            }
            tokio::task::consume_budget().await;
        }
        next = block.last_offset() + 1;
    }
    let may_have_expired = first <= partition.start_offset() && first > Offset::ZERO;
    Ok(if may_have_expired { Sighting::Unknown } else { Sighting::Missing })
}
