//! A topic as it is read, whether it is stored or a view.

use std::collections::HashMap;
use std::sync::Arc;

use ids::{Offset, Sequence};
use tiered_storage::{Found, Partition, Read, Topic};
use uuid::Uuid;

use super::layouts::Placed;
use super::partition::ViewPartition;
use super::rounds::AllRounds;
use super::view::next_serial;
use super::view::{View, view_id};
use crate::config::ViewConfig;

/// Why records cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Storage(#[from] tiered_storage::Error),
    #[error("{0}; try again")]
    NoEnd(#[from] tiered_storage::Unavailable),
    /// The view does not fit the records. The text has the remedy.
    #[error("{0}")]
    Unfit(String),
    #[error("the view has just changed, or the schema registry is not ready; try again")]
    Unavailable,
}

impl From<events::Error> for ReadError {
    fn from(error: events::Error) -> Self {
        Self::Unfit(error.to_string())
    }
}

#[derive(Clone)]
pub struct ReadableTopic {
    stored: Topic,
    view: Option<Arc<ViewTopic>>,
}

struct ViewTopic {
    view: Arc<View>,
    id: Uuid,
    generation: u64,
    /// `None` for one whose shard has gone.
    partitions: Vec<Option<Arc<ViewPartition>>>,
    /// The number of each stored topic's partitions, for a view over many.
    numbers: HashMap<(Uuid, u32), u32>,
    lacks_partitions: bool,
}

impl From<Topic> for ReadableTopic {
    fn from(stored: Topic) -> Self {
        Self { stored, view: None }
    }
}

impl ReadableTopic {
    /// It keeps the partitions of `earlier`, which is the same view from before its topic grew.
    pub(super) fn of_view(stored: Topic, view: &Arc<View>, rounds: &AllRounds, earlier: Option<Self>) -> Self {
        let mut partitions = earlier.and_then(|it| it.view).map(|topic| topic.partitions.clone()).unwrap_or_default();
        let added = partitions.len() as u32..stored.partition_count();
        partitions.extend(added.map(|number| ViewPartition::new(view, &stored, number, &rounds.of(&stored, number)?)));
        let id = view_id(stored.id(), &view.config.name);
        let topic = ViewTopic {
            view: view.clone(),
            id,
            generation: view.generation,
            partitions,
            numbers: HashMap::new(),
            lacks_partitions: false,
        };
        Self { stored, view: Some(Arc::new(topic)) }
    }

    /// The same over many shards. `None` if none of them has a place yet.
    pub(super) fn of_shards(
        shards: &[Topic],
        layout: &[Placed],
        view: &Arc<View>,
        rounds: &AllRounds,
        earlier: Option<Self>,
    ) -> Option<Self> {
        let by_id: HashMap<_, _> = shards.iter().map(|shard| (shard.id(), shard)).collect();
        let kept = earlier.as_ref().and_then(|it| it.view.as_ref()).map_or(&[][..], |topic| &topic.partitions);
        let places = layout.iter().flat_map(|placed| placed.partitions.clone().map(|number| (placed.topic, number)));
        let open = |(index, (id, number))| {
            let shard: &Topic = by_id.get(&id)?;
            let known = kept.get(index).cloned().flatten();
            known.or_else(|| ViewPartition::new(&view.member(shard.name()), shard, number, &rounds.of(shard, number)?))
        };
        let partitions: Vec<Option<Arc<_>>> = places.clone().enumerate().map(open).collect();
        if partitions.iter().map(Option::is_some).eq(kept.iter().map(Option::is_some)) {
            return earlier;
        }
        let stored = partitions.iter().flatten().next()?.scanner.topic.clone();
        let id = view_id(layout.first()?.topic, &format!("{} over shards", view.config.name));
        let lacks_partitions =
            places.clone().zip(&partitions).any(|((id, _), open)| open.is_none() && by_id.contains_key(&id));
        let topic = ViewTopic {
            view: view.clone(),
            id,
            generation: next_serial(),
            partitions,
            numbers: places.zip(0..).collect(),
            lacks_partitions,
        };
        Some(Self { stored, view: Some(Arc::new(topic)) })
    }

    /// Whether the layout has partitions of a shard that this node does not know to have grown.
    pub(super) fn lacks_partitions(&self) -> bool {
        self.view.as_ref().is_some_and(|topic| topic.lacks_partitions)
    }

    pub fn has_shards(&self) -> bool {
        self.view.as_ref().is_some_and(|topic| topic.view.fleet.is_some())
    }

    /// The stored topic that holds a partition's records, and the partition's number there.
    pub fn place_of(&self, number: u32) -> Option<(&Topic, u32)> {
        let Some(topic) = &self.view else { return Some((&self.stored, number)) };
        topic
            .partitions
            .get(number as usize)?
            .as_ref()
            .map(|partition| (&partition.scanner.topic, partition.scanner.number))
    }

    /// The reverse of [`Self::place_of`].
    pub fn number_of(&self, stored: &Topic, number: u32) -> Option<u32> {
        match self.view.as_ref().filter(|_| self.has_shards()) {
            Some(topic) => topic.numbers.get(&(stored.id(), number)).copied(),
            None => Some(number),
        }
    }

    /// The topic itself, or the one that a view stems from. Of many shards it is the first.
    pub fn stored(&self) -> &Topic {
        &self.stored
    }

    pub fn view(&self) -> Option<&ViewConfig> {
        self.view.as_ref().map(|topic| &topic.view.config)
    }

    /// Why a view does not work as it was declared.
    pub fn problem(&self) -> Option<String> {
        self.view.as_ref()?.view.problem()
    }

    pub fn name(&self) -> &str {
        self.view().map_or(self.stored.name(), |config| &config.name)
    }

    pub fn id(&self) -> Uuid {
        self.view.as_ref().map_or(self.stored.id(), |topic| topic.id)
    }

    /// Unlike the id, it changes with a view's definition, and with its shards.
    pub fn generation(&self) -> u64 {
        self.view.as_ref().map_or(0, |topic| topic.generation)
    }

    pub fn partition_count(&self) -> u32 {
        self.view.as_ref().map_or_else(|| self.stored.partition_count(), |topic| topic.partitions.len() as u32)
    }

    pub fn partition(&self, number: u32) -> Option<ReadablePartition> {
        match &self.view {
            Some(topic) => topic.partitions.get(number as usize).cloned()?.map(ReadablePartition::View),
            None => self.stored.partition(number).map(ReadablePartition::Stored),
        }
    }
}

/// A partition's records. The methods are those of [`Partition`].
#[derive(Clone)]
pub enum ReadablePartition {
    Stored(Partition),
    View(Arc<ViewPartition>),
}

impl ReadablePartition {
    /// What holds the records. Its start, its epochs and its leader are a view's too.
    pub fn stored(&self) -> &Partition {
        match self {
            Self::Stored(partition) => partition,
            Self::View(partition) => &partition.scanner.stored,
        }
    }

    /// See [`Partition::uncommitted`]. A view has only committed records.
    pub fn uncommitted(self) -> Self {
        if let Self::Stored(partition) = self { Self::Stored(partition.uncommitted()) } else { self }
    }

    /// A view stores nothing.
    pub fn stored_bytes(&self) -> u64 {
        if let Self::Stored(partition) = self { partition.stored_bytes() } else { 0 }
    }

    pub fn is_history(&self, offset: Offset) -> bool {
        match self {
            Self::Stored(partition) => partition.is_history(offset),
            Self::View(partition) => self.stored().is_history(partition.skip(offset)),
        }
    }

    pub fn revision(&self) -> u64 {
        match self {
            Self::Stored(partition) => partition.revision(),
            Self::View(partition) => partition.revision(),
        }
    }

    /// Covers all that has been read. A view may have more that nobody has looked for yet.
    pub fn served_end(&self) -> Offset {
        match self {
            Self::Stored(partition) => partition.served_end(),
            Self::View(partition) => partition.served_end(),
        }
    }

    pub async fn end_offset(&self) -> Result<Offset, ReadError> {
        self.end_within(self.stored().end_offset()?).await
    }

    /// The end, given the one that the stored partition has just stated.
    pub async fn end_within(&self, stored_end: Offset) -> Result<Offset, ReadError> {
        match self {
            Self::Stored(_) => Ok(stored_end),
            Self::View(partition) => partition.end().await,
        }
    }

    /// The same without waiting. `None` while a view's release point is being looked for in storage.
    pub fn end_now_within(&self, stored_end: Offset) -> Option<Offset> {
        match self {
            Self::Stored(_) => Some(stored_end),
            Self::View(partition) => partition.end_now(),
        }
    }

    /// How far records are served, as far as that is known without waiting.
    pub fn known_end(&self) -> Offset {
        match self {
            Self::Stored(partition) => partition.served_end(),
            Self::View(partition) => partition.known_end(),
        }
    }

    /// Waits until there is a record or a gap at `offset`. For a view, it may return sooner.
    pub async fn served_past(&self, offset: Offset) {
        match self {
            Self::Stored(partition) => partition.served_past(offset).await,
            Self::View(partition) => Box::pin(partition.wait_past(offset)).await,
        }
    }

    pub async fn read(&self, offset: Offset) -> Result<Read, ReadError> {
        match self {
            Self::Stored(partition) => Ok(partition.read(offset).await?),
            Self::View(partition) => Box::pin(partition.read(offset)).await,
        }
    }

    pub async fn offset_for_timestamp(&self, timestamp: i64) -> Result<Option<Found>, ReadError> {
        match self {
            Self::Stored(partition) => Ok(partition.offset_for_timestamp(timestamp).await?),
            Self::View(partition) => partition.offset_for_timestamp(timestamp).await,
        }
    }

    pub async fn offset_for_sequence(&self, sequence: Sequence) -> Result<Option<Found>, ReadError> {
        match (self, self.stored().offset_for_sequence(sequence).await?) {
            (Self::View(partition), Some(found)) => partition.first_from(found.offset, i64::MIN).await,
            (_, found) => Ok(found),
        }
    }

    pub async fn offset_of_max_timestamp(&self) -> Result<Option<Found>, ReadError> {
        match self {
            Self::Stored(partition) => Ok(partition.offset_of_max_timestamp().await?),
            Self::View(partition) => partition.offset_of_max_timestamp().await,
        }
    }
}
