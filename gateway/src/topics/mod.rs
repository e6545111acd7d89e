//! The one catalog of topics: those that sources capture, those that clients produce to, and views.
//!
//! `index` finds a topic's journal by map, `owner` gives a name to an owner, with `claims` as its record in the bucket,
//! `views` checks views against the stored topics, and `shards` finds those of a view over many.

mod claims;
mod index;
mod owner;
mod shards;
#[cfg(test)]
mod tests;
mod views;

use std::sync::Arc;

use ids::Offset;
use parking_lot::RwLock;
use tiered_storage::{Bucket, Journal, Series, Topic};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use uuid::Uuid;

pub use self::claims::Claim;
use self::claims::Claims;
use self::index::TopicIndex;
use self::owner::ViewNames;
pub use self::owner::{ClaimError, Owner, SOURCE_JOURNAL_PREFIX};
pub use self::views::ViewStatus;
use crate::registry::Registry;
use crate::views::layouts::Layouts;
use crate::views::{ReadableTopic, ViewSet};

/// Clones share the topics.
///
/// Several can have one name: a bucket of format 1 has no claims, and a produced topic takes its name only with its
/// first record. A captured topic then comes before a produced one that has records, that before a view, and that before
/// a produced one that has none.
#[derive(Clone)]
pub struct TopicCatalog(Arc<Shared>);

struct Shared {
    /// Journals update it under their own locks, so nothing may call a journal while it holds this.
    index: Arc<RwLock<TopicIndex>>,
    views: ViewSet,
    view_names: RwLock<ViewNames>,
    /// `None` for a command that has no bucket.
    claims: Option<Mutex<Claims>>,
}

enum StoredTopic {
    Captured(Topic),
    Produced(Topic),
}

impl TopicCatalog {
    /// Views register their schemas in `registry`.
    pub fn new(registry: Registry, bucket: Option<&Bucket>) -> Self {
        Self(Arc::new(Shared {
            index: Arc::default(),
            views: ViewSet::new(registry, Layouts::new(bucket.map(|bucket| bucket.versions(Series::ViewLayouts)))),
            view_names: RwLock::default(),
            claims: bucket.map(|bucket| Mutex::new(Claims::new(bucket.versions(Series::TopicNames)))),
        }))
    }

    /// Adds a journal's topics, and those that it gains later.
    pub fn add_journal(&self, journal: &Journal) {
        let is_captured = matches!(Owner::of_journal(journal.name()), Owner::Source(_));
        let number = self.0.index.write().add_journal(journal.clone(), is_captured);
        let index = Arc::downgrade(&self.0.index);
        journal.on_topic_change(move |name, id| {
            if let Some(index) = index.upgrade() {
                index.write().set_topic(number, name, id);
            }
        });
    }

    /// The topic that a consumer of this name reads.
    pub fn readable(&self, name: &str) -> Option<ReadableTopic> {
        match self.stored(name) {
            Some(StoredTopic::Captured(topic)) => Some(topic.into()),
            Some(StoredTopic::Produced(topic)) => {
                let view = self.open_view(name).filter(|_| !has_records(&topic));
                Some(view.unwrap_or_else(|| topic.into()))
            }
            None => self.open_view(name),
        }
    }

    pub fn readable_by_id(&self, id: Uuid) -> Option<ReadableTopic> {
        let name = self.0.index.read().name_of(id)?;
        self.readable(&name).filter(|topic| topic.id() == id)
    }

    /// Every topic, in the order of their names.
    pub fn all(&self) -> Vec<ReadableTopic> {
        let mut names = self.0.index.read().stored_names();
        names.extend(self.view_names().into_iter().map(Arc::from));
        names.sort_unstable();
        names.dedup();
        names.iter().filter_map(|name| self.readable(name)).collect()
    }

    /// A source's topic.
    pub fn captured(&self, name: &str) -> Option<Topic> {
        match self.stored(name)? {
            StoredTopic::Captured(topic) => Some(topic),
            StoredTopic::Produced(_) => None,
        }
    }

    /// A source's topic, or the one that a view of this name stems from. Clients write to neither.
    pub fn read_only(&self, name: &str) -> Option<Topic> {
        self.captured(name).or_else(|| Some(self.readable(name).filter(|it| it.view().is_some())?.stored().clone()))
    }

    /// When this node began to serve the journal that holds a topic.
    pub fn served_since(&self, topic: &Topic) -> Option<Instant> {
        self.0.index.read().added_at(topic.journal().name())
    }

    /// Announces that a topic or a view has gone, so that what was kept for it can be freed.
    pub fn removals(&self) -> watch::Receiver<()> {
        self.0.index.read().removals.subscribe()
    }

    fn stored(&self, name: &str) -> Option<StoredTopic> {
        let (journal, is_captured) = self.0.index.read().journal_of(name)?;
        let topic = journal.topic(name)?;
        Some(if is_captured { StoredTopic::Captured(topic) } else { StoredTopic::Produced(topic) })
    }

    fn open_view(&self, name: &str) -> Option<ReadableTopic> {
        self.0.views.open(name, |root| self.captured(root), |fleet| self.shards_of(fleet))
    }
}

fn has_records(topic: &Topic) -> bool {
    crate::views::partitions(topic).any(|partition| partition.next_offset() > Offset::ZERO)
}
