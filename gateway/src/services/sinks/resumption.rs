//! Finds out which records another Kafka has already, after a kill or an answer that never came.
//!
//! With its offset a sink stores a [`Mark`]: its producer, the next sequence number, and where the target's partition
//! ended. Whatever the target has gained since is read back and matched with the records from that offset on. The
//! producer stays the same, so a write that is still on its way is either dropped by the broker as a repeat, or makes
//! the next one fail, after which this is done again.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::time::Duration;

use ids::Offset;
use serde::{Deserialize, Serialize};
use wire::client::{Client, ClientError};
use xxhash_rust::xxh3::Xxh3;

use super::feed::{Feed, Interruption, Reach};
use crate::render::RenderedRecord;

/// A sink waits for its offset to be durable after this many records.
pub(super) const UNSAVED_MAX_RECORDS: usize = 1_000_000;
/// Leaves room for what other producers have written in between.
const READ_BACK_MAX_RECORDS: usize = 3 * UNSAVED_MAX_RECORDS;
const FETCH_WAIT: Duration = Duration::from_millis(500);
const ROWS_PER_READ: usize = 4096;

/// It is stored as the metadata of a group's offset.
#[derive(Serialize, Deserialize)]
#[serde(tag = "sink", rename = "1")]
pub(super) struct Mark {
    /// Tells the cluster and the topic from those that the sink had before.
    pub target: u64,
    pub producer: (i64, i16),
    pub sequence: i32,
    pub end: Offset,
}

impl Mark {
    pub fn add(&mut self, records: usize) {
        self.sequence = self.sequence.wrapping_add(records as i32) & i32::MAX;
    }

    pub fn note(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// What the target has gained.
#[derive(Default)]
pub(super) struct Arrived {
    /// How many records have each digest.
    digests: HashMap<u128, u32>,
    /// Whether compaction or retention may have taken some of the sink's.
    has_gaps: bool,
    /// Whether the broker has given them its own times.
    has_own_times: bool,
}

fn digest(mut record: RenderedRecord, ignores_time: bool) -> u128 {
    if ignores_time {
        record.timestamp_ms = 0;
    }
    let mut hasher = Xxh3::new();
    record.hash(&mut hasher);
    hasher.digest128()
}

impl Arrived {
    pub async fn read(
        client: &Client,
        (topic, partition): (&str, u32),
        mark: &Mark,
        kept: &Range<Offset>,
    ) -> Result<Self, ClientError> {
        let mut arrived = Self::default();
        let mut next = mark.end.max(kept.start);
        let mut count = 0;
        while next < kept.end && count < READ_BACK_MAX_RECORDS {
            let fetched = client.fetch(topic, partition, next..kept.end, FETCH_WAIT).await?;
            arrived.has_own_times |= fetched.batches.iter().any(|batch| batch.append_time_ms.is_some());
            for (_, record) in fetched.records() {
                *arrived
                    .digests
                    .entry(digest(RenderedRecord::of_fetched(&record), arrived.has_own_times))
                    .or_default() += 1;
                count += 1;
            }
            next = fetched.next;
        }
        arrived.has_gaps = (count as i64) < next - mark.end;
        Ok(arrived)
    }

    /// The offset after the last of the feed's records that has arrived, and how many were sent up to there.
    pub async fn follow(mut self, feed: &Feed<'_>, from: Offset) -> Result<(Offset, usize), Interruption> {
        let mut reached = (from, 0);
        let mut next = from;
        let mut count = 0;
        while !self.digests.is_empty() && count < 2 * UNSAVED_MAX_RECORDS {
            let (blocks, after) = feed.read(next, ROWS_PER_READ, Reach::Committed).await?;
            if std::mem::replace(&mut next, after) == after {
                break;
            }
            let ignores_time = self.has_own_times;
            let digests = feed.context.render(move |renderers| {
                let mut digests = Vec::new();
                for block in &blocks {
                    let mut offsets = (0..).map(|row| block.offset(row));
                    RenderedRecord::each(&block.batch, 0, renderers, |record| {
                        digests.extend(offsets.next().zip(Some(digest(record, ignores_time))));
                        true
                    })?;
                }
                Ok(digests)
            });
            for (offset, digest) in digests.await? {
                count += 1;
                match self.digests.remove(&digest) {
                    Some(left) => {
                        self.digests.extend((left > 1).then_some((digest, left - 1)));
                        reached = (offset + 1, count);
                    }
                    None if self.has_gaps => {}
                    None => return Ok(reached),
                }
            }
        }
        Ok(reached)
    }
}
