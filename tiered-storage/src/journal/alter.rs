//! Changes to a topic that exists. Each is a decision, and readers see it once it is committed.

use std::sync::Arc;

use ids::Offset;

use super::live::LivePartition;
use super::tail::Pending;
use super::writer::PARTITIONS_PER_TOPIC_MAX;
use super::{LiveTopic, Topic};
use crate::index::{Edit, History, PartitionId};
use crate::layout::paths;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alteration {
    /// Its name is free at once, and its files go in the background.
    Delete,
    /// Adds empty partitions, up to this many in all.
    Grow { partitions: u32 },
    /// Moves a partition's start up to an offset that is committed. A file goes once all of it is before the start.
    Trim { partition: u32, start: Offset },
}

/// An alteration that has been checked, and can no longer fail.
pub(super) struct Altered {
    before: Arc<LiveTopic>,
    pub after: Option<Arc<LiveTopic>>,
    edit: Option<(PartitionId, Edit)>,
}

impl Altered {
    /// New partitions are numbered from `next_partition`.
    pub fn new(topic: Topic, alteration: Alteration, next_partition: u32) -> Result<Self> {
        let (before, name) = (Arc::clone(&topic.live), topic.name());
        let (after, edit) = match alteration {
            Alteration::Delete => (None, None),
            Alteration::Grow { partitions } => (Some(grown(&before, partitions, next_partition)?), None),
            Alteration::Trim { partition, start } => {
                let index = topic.shared.index.read();
                let reaches = |live: &&Arc<LivePartition>| {
                    start <= index.partitions.get(&live.id).map_or(Offset::ZERO, |found| found.end)
                };
                let Some(live) = before.partitions.get(partition as usize).filter(reaches) else {
                    return Err(Error::refused(format!("partition {partition} of {name} does not reach {start}")));
                };
                (Some(Arc::clone(&before)), Some((live.id, Edit::Start { start })))
            }
        };
        Ok(Self { before, after, edit })
    }

    pub fn added(&self) -> &[Arc<LivePartition>] {
        self.after.as_ref().and_then(|after| after.partitions.get(self.before.partitions.len()..)).unwrap_or_default()
    }

    pub fn add_to(self, pending: &mut Pending) {
        pending.grown.extend(self.added().iter().map(|live| (self.before.id, live.id)));
        pending.deleted.extend(self.after.is_none().then_some(self.before.id));
        pending.edits.extend(self.edit);
        pending.handles.push((Arc::clone(&self.before.name), self.after));
    }
}

fn grown(topic: &LiveTopic, partitions: u32, next_partition: u32) -> Result<Arc<LiveTopic>> {
    let (name, count) = (&topic.name, topic.partitions.len() as u32);
    if !(count..=PARTITIONS_PER_TOPIC_MAX).contains(&partitions) || next_partition.checked_add(partitions).is_none() {
        return Err(Error::refused(format!("{name} can have {count} to {PARTITIONS_PER_TOPIC_MAX} partitions")));
    }
    let mut all = topic.partitions.clone();
    for (number, id) in (count..partitions).zip(next_partition..) {
        let folder = paths::partition_folder(name, number as usize)?;
        all.push(Arc::new(LivePartition::new(PartitionId(id), folder, &History::default())));
    }
    Ok(Arc::new(LiveTopic {
        name: Arc::clone(name),
        id: topic.id,
        attributes: topic.attributes.clone(),
        partitions: all,
    }))
}
