//! The topics of all journals and the views, by name and by id.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tiered_storage::{Journal, Topic};
use tokio::time::Instant;
use uuid::Uuid;

use super::partition::ServedPartition;
use super::renderings::Renderings;
use crate::views::{Catalog, Readable};

/// How often an unknown id makes the broker go through all topics. A client that is refused tries again.
const SEARCH_PAUSE: Duration = Duration::from_millis(50);

/// The journals that are served. Clones share them.
#[derive(Clone)]
pub struct Topics(Arc<Shared>);

struct Shared {
    /// The sources', each with the time that it was added.
    journals: RwLock<Vec<(Journal, Instant)>>,
    produced: RwLock<Vec<(Journal, Instant)>>,
    views: Catalog,
    /// The topics that a journal had when it was added, and those described or searched for since.
    served: RwLock<HashMap<Uuid, Arc<ServedTopic>>>,
    searched_at: Mutex<Option<Instant>>,
    renderings: Arc<Renderings>,
}

impl Topics {
    /// Batches are served in `compression`, and up to `rendered_max_bytes` of them are kept.
    pub fn new(compression: Option<wire::Codec>, rendered_max_bytes: u64) -> Self {
        let renderings = Arc::new(Renderings::new(compression, rendered_max_bytes));
        Self(Arc::new(Shared {
            journals: RwLock::default(),
            produced: RwLock::default(),
            views: Catalog::default(),
            served: RwLock::default(),
            searched_at: Mutex::default(),
            renderings,
        }))
    }

    /// Serves a source's topics, and those that it gains later.
    pub fn add(&self, journal: Journal) {
        self.add_to(&self.0.journals, journal);
        self.serve_views();
    }

    pub fn add_produced(&self, journal: Journal) {
        self.add_to(&self.0.produced, journal);
    }

    fn add_to(&self, journals: &RwLock<Vec<(Journal, Instant)>>, journal: Journal) {
        let added_at = Instant::now();
        for topic in journal.topics() {
            self.serve(topic, added_at);
        }
        journals.write().push((journal, added_at));
    }

    pub fn views(&self) -> &Catalog {
        &self.0.views
    }

    /// The views whose stored topics exist.
    pub fn serve_views(&self) -> Vec<Arc<dyn wire::Topic>> {
        let views = self.0.views.names().into_iter().filter_map(|name| self.find_view(&name));
        views.map(|(view, added_at)| self.serve(view, added_at)).collect()
    }

    pub(super) fn journal(&self, name: &str) -> Option<Journal> {
        let among = |journals: &RwLock<Vec<(Journal, Instant)>>| {
            journals.read().iter().map(|(journal, _)| journal).find(|journal| journal.name() == name).cloned()
        };
        among(&self.0.journals).or_else(|| among(&self.0.produced))
    }

    /// A produced topic that was never written to gives way: a consumer that asked too early may have caused it.
    pub fn is_stored(&self, name: &str) -> bool {
        let is_written = |(topic, _): (Topic, _)| {
            (0..topic.partition_count()).filter_map(|number| topic.partition(number)).any(|each| each.next_offset() > 0)
        };
        self.stored(name).is_some() || self.find_produced(name).is_some_and(is_written)
    }

    /// A source's topic.
    pub fn stored(&self, name: &str) -> Option<Topic> {
        self.find_captured(name).map(|(topic, _)| topic)
    }

    pub fn stored_names(&self) -> Vec<String> {
        let journals = self.0.journals.read();
        journals.iter().flat_map(|(journal, _)| journal.topics()).map(|topic| topic.name().to_string()).collect()
    }

    /// A source's topic, or the one that a view of this name stems from. Clients write neither.
    pub(super) fn captured(&self, name: &str) -> Option<Topic> {
        self.stored(name).or_else(|| self.find_view(name).map(|(view, _)| view.stored().clone()))
    }

    pub fn readable(&self, name: &str) -> Option<Readable> {
        self.find(name).map(|(topic, _)| topic)
    }

    /// Frees what was kept for serving a topic that is deleted.
    pub fn forget(&self, id: Uuid) {
        self.0.served.write().remove(&id);
    }

    fn find(&self, name: &str) -> Option<(Readable, Instant)> {
        let readable = |(topic, added_at): (Topic, _)| (topic.into(), added_at);
        let captured = self.find_captured(name).map(readable);
        captured.or_else(|| self.find_view(name)).or_else(|| self.find_produced(name).map(readable))
    }

    fn find_view(&self, name: &str) -> Option<(Readable, Instant)> {
        let (topic, added_at) = self.find_captured(&self.0.views.root_of(name)?)?;
        self.0.views.open(name, topic).filter(|_| !self.is_stored(name)).map(|view| (view, added_at))
    }

    fn find_captured(&self, name: &str) -> Option<(Topic, Instant)> {
        self.0.journals.read().iter().find_map(|(journal, added_at)| Some((journal.topic(name)?, *added_at)))
    }

    fn find_produced(&self, name: &str) -> Option<(Topic, Instant)> {
        self.0.produced.read().iter().find_map(|(journal, added_at)| Some((journal.topic(name)?, *added_at)))
    }

    fn may_search(&self) -> bool {
        let mut searched_at = self.0.searched_at.lock();
        let is_due = searched_at.is_none_or(|at| at.elapsed() > SEARCH_PAUSE);
        if is_due {
            *searched_at = Some(Instant::now());
        }
        is_due
    }

    fn serve(&self, topic: impl Into<Readable>, added_at: Instant) -> Arc<dyn wire::Topic> {
        let topic = topic.into();
        let is_current = |served: &&Arc<ServedTopic>| {
            served.partitions.len() >= topic.partition_count() as usize
                && served.topic.generation() >= topic.generation()
        };
        if let Some(served) = self.0.served.read().get(&topic.id()).filter(is_current) {
            return served.clone();
        }
        let partitions = (0..topic.partition_count())
            .filter_map(|number| ServedPartition::new(&topic, number, added_at, self.0.renderings.clone()))
            .collect();
        let served = Arc::new(ServedTopic { topic, partitions });
        self.0.served.write().insert(served.topic.id(), served.clone());
        served
    }
}

impl wire::Backend for Topics {
    fn topics(&self) -> Vec<Arc<dyn wire::Topic>> {
        let of = |(journal, at): &(Journal, Instant)| journal.topics().into_iter().zip(std::iter::repeat(*at));
        let captured: Vec<_> = self.0.journals.read().iter().flat_map(of).collect();
        let produced: Vec<_> = self.0.produced.read().iter().flat_map(of).collect();
        let produced = produced.into_iter().filter(|(topic, _)| self.captured(topic.name()).is_none());
        let stored = captured.into_iter().chain(produced).map(|(topic, added_at)| self.serve(topic, added_at));
        stored.chain(self.serve_views()).collect()
    }

    fn topic(&self, name: &str) -> Option<Arc<dyn wire::Topic>> {
        let (topic, added_at) = self.find(name)?;
        Some(self.serve(topic, added_at))
    }

    fn topic_by_id(&self, id: Uuid) -> Option<Arc<dyn wire::Topic>> {
        // A client may have learnt of a new topic from another node.
        if !self.0.served.read().contains_key(&id) && self.may_search() {
            self.topics();
        }
        // Its name tells whether it has since grown or gone.
        let name = self.0.served.read().get(&id)?.topic.name().to_owned();
        self.topic(&name).filter(|topic| topic.id() == id)
    }
}

struct ServedTopic {
    topic: Readable,
    partitions: Vec<Arc<ServedPartition>>,
}

impl wire::Topic for ServedTopic {
    fn name(&self) -> &str {
        self.topic.name()
    }

    fn id(&self) -> Uuid {
        self.topic.id()
    }

    fn partition_count(&self) -> i32 {
        self.partitions.len() as i32
    }

    fn partition(&self, index: i32) -> Option<Arc<dyn wire::Partition>> {
        Some(self.partitions.get(usize::try_from(index).ok()?)?.clone())
    }
}
