//! Which shard's partition each partition of a view over many shards is.
//!
//! Invariant: a number that has been given is never given to another. The record in the bucket is one sequence of
//! entries that only add, each created only if absent. So whoever adds one has read all before it, and every node that
//! knows a number knows the same partition by it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tiered_storage::{Result, Topic, Versions};
use uuid::Uuid;

const CONCURRENT_READS: usize = 16;

/// Some partitions of a stored topic, which follow one another in the view. The field names are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    pub topic: Uuid,
    pub partitions: Range<u32>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    view: String,
    added: Vec<Placed>,
}

/// In the order of the view's partitions.
pub type Layout = Arc<Vec<Placed>>;

pub struct Layouts {
    /// `None` for a command that has no bucket.
    stored: Option<Versions>,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    /// Of the last entry that was read.
    number: u64,
    by_view: HashMap<String, Layout>,
}

impl Layouts {
    pub fn new(stored: Option<Versions>) -> Self {
        Self { stored, known: RwLock::default() }
    }

    /// It rises whenever a layout grows.
    pub fn number(&self) -> u64 {
        self.known.read().number
    }

    pub fn of(&self, view: &str) -> Layout {
        self.known.read().by_view.get(view).cloned().unwrap_or_default()
    }

    pub async fn refresh(&self) -> Result<()> {
        let first = self.number() + 1;
        let Some(stored) = &self.stored else { return Ok(()) };
        let Some((newest, last)) = stored.newer::<Entry>(first - 1).await? else { return Ok(()) };
        let reads = stream::iter(first..newest).map(|number| stored.read::<Entry>(number));
        let earlier: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        (first..).zip(earlier.into_iter().chain([last])).for_each(|(number, entry)| self.apply(number, entry));
        Ok(())
    }

    /// `after` is the [`Self::number`] as of which they were lacking. If another entry has come first, nothing is added.
    pub async fn add(&self, after: u64, view: &str, added: Vec<Placed>) -> Result<()> {
        let entry = Entry { view: view.to_owned(), added };
        if let Some(stored) = &self.stored
            && stored.add(after + 1, &entry).await?
        {
            self.apply(after + 1, entry);
        }
        Ok(())
    }

    fn apply(&self, number: u64, entry: Entry) {
        let mut known = self.known.write();
        if number == known.number + 1 {
            known.number = number;
            Arc::make_mut(known.by_view.entry(entry.view).or_default()).extend(entry.added);
        }
    }
}

pub fn partition_count(layout: &[Placed]) -> usize {
    layout.iter().map(|placed| placed.partitions.len()).sum()
}

/// The partitions of these topics that the layout lacks, in their order.
pub fn unplaced(layout: &[Placed], shards: &[Topic]) -> Vec<Placed> {
    let counts: HashMap<_, _> = layout.iter().map(|placed| (placed.topic, placed.partitions.end)).collect();
    let rest = |shard: &Topic| Placed {
        topic: shard.id(),
        partitions: counts.get(&shard.id()).copied().unwrap_or(0)..shard.partition_count(),
    };
    shards.iter().map(rest).filter(|placed| !placed.partitions.is_empty()).collect()
}
