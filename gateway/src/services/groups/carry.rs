//! Carries groups' committed offsets over what a view leaves out.
//!
//! A marker moves a consumer's position, but sarama, kafka-go and many applications commit only the records that they
//! were handed. Their lag would never drain, and retention would pass their commit while they had missed nothing.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use ids::Offset;
use tiered_storage::Read;
use tokio::time::{Instant, sleep_until, timeout_at};
use wire::{GroupOverview, Groups};

use crate::topics::TopicCatalog;
use crate::views::ReadablePartition;

/// An offset is carried once it has stood for a round, so a group that commits by itself costs no reads.
const ROUND: Duration = Duration::from_secs(2);
/// So that one long search holds up no other. One that is cut short goes on in the next round.
const SEARCHES_AT_ONCE: usize = 16;

/// A group, a view and a partition.
type GroupPartition = (String, String, i32);

#[derive(Clone, Copy)]
struct Seen {
    offset: Offset,
    /// The partition's revision under which a record was found there.
    stops_under: Option<u64>,
}

pub async fn keep_carrying(groups: Groups, topics: TopicCatalog) {
    let mut seen = HashMap::<GroupPartition, Seen>::new();
    let mut next_round = Instant::now();
    loop {
        sleep_until(next_round).await;
        next_round = Instant::now() + ROUND;
        let earlier = std::mem::take(&mut seen);
        let mut searches = Vec::new();
        for (key, offset, records) in committed(&groups, &topics) {
            let unmoved = earlier.get(&key).filter(|earlier| earlier.offset == offset);
            if unmoved.is_some_and(|unmoved| unmoved.stops_under != Some(records.revision())) {
                searches.push(carry(&groups, key.clone(), offset, records));
            }
            seen.insert(key, unmoved.copied().unwrap_or(Seen { offset, stops_under: None }));
        }
        let mut searches = stream::iter(searches).buffer_unordered(SEARCHES_AT_ONCE);
        while let Ok(Some(outcome)) = timeout_at(next_round, searches.next()).await {
            seen.extend(outcome);
        }
    }
}

/// The offsets in views. Those of a group that is away stay as they are unless retention can pass them.
fn committed(groups: &Groups, topics: &TopicCatalog) -> Vec<(GroupPartition, Offset, ReadablePartition)> {
    let views = HashSet::<_>::from_iter(topics.view_names());
    let mut found = Vec::new();
    let mut expiring = HashMap::new();
    if views.is_empty() {
        return found;
    }
    for GroupOverview { name, members, offsets, .. } in groups.overviews_in(|topic| views.contains(topic)) {
        for (topic, partitions) in offsets {
            let Some(view) = topics.readable(&topic).filter(|topic| topic.view().is_some()) else { continue };
            for (number, offset) in partitions {
                let Some(((stored, _), partition)) =
                    number.try_into().ok().and_then(|number| view.place_of(number).zip(view.partition(number)))
                else {
                    continue;
                };
                let expires = || {
                    let retention = stored.retention();
                    retention.max_age.is_some() || retention.max_bytes.is_some()
                };
                if members > 0 || *expiring.entry(stored.id()).or_insert_with(expires) {
                    found.push(((name.clone(), topic.clone(), number), offset, partition));
                }
            }
        }
    }
    found
}

async fn carry(
    groups: &Groups,
    key: GroupPartition,
    from: Offset,
    records: ReadablePartition,
) -> Option<(GroupPartition, Seen)> {
    let revision = records.revision();
    // A node that is out of touch, or replaying, leaves it for a later round.
    records.stored().end_offset().ok().filter(|end| from < *end)?;
    let seen = match records.read(from).await.ok()? {
        Read::Gap { end } => Seen { offset: end, stops_under: None },
        Read::Block(block) => Seen { offset: block.offset(block.row_at(from)), stops_under: Some(revision) },
        Read::AtEnd | Read::OutOfRange | Read::Unavailable(_) => return None,
    };
    if seen.offset > from {
        groups.advance(&key.0, (&key.1, key.2), from, seen.offset);
    }
    Some((key, seen))
}
