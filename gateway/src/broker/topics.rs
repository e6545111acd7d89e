//! The topics of all journals, by name and by id.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tiered_storage::{Journal, Topic};
use tokio::time::Instant;
use uuid::Uuid;

use super::partition::ServedPartition;
use super::renderings::Renderings;

/// The journals that are served. Clones share them.
#[derive(Clone)]
pub struct Topics(Arc<Shared>);

struct Shared {
    /// The sources', each with the time that it was added.
    journals: RwLock<Vec<(Journal, Instant)>>,
    produced: OnceLock<(Journal, Instant)>,
    /// Every topic whose id a client can know: those that a journal had when it was added, and those described since.
    served: RwLock<HashMap<Uuid, Arc<ServedTopic>>>,
    renderings: Arc<Renderings>,
}

impl Topics {
    /// Batches are served in `compression`.
    pub fn new(compression: Option<wire::Codec>) -> Self {
        let renderings = Arc::new(Renderings::new(compression));
        Self(Arc::new(Shared {
            journals: RwLock::default(),
            produced: OnceLock::new(),
            served: RwLock::default(),
            renderings,
        }))
    }

    /// Serves a source's topics, and those that it gains later.
    pub fn add(&self, journal: Journal) {
        let added_at = Instant::now();
        for topic in journal.topics() {
            self.serve(topic, added_at);
        }
        self.0.journals.write().push((journal, added_at));
    }

    pub(super) fn add_produced(&self, journal: Journal) {
        let (journal, added_at) = self.0.produced.get_or_init(|| (journal, Instant::now()));
        for topic in journal.topics() {
            self.serve(topic, *added_at);
        }
    }

    /// Whether a source may not create this topic. A produced topic that was never written to gives way: a consumer
    /// that asked for the topic too early may have caused it.
    pub fn is_taken(&self, name: &str) -> bool {
        let is_written = |(topic, _): (Topic, _)| {
            (0..topic.partition_count()).filter_map(|number| topic.partition(number)).any(|each| each.next_offset() > 0)
        };
        self.captured(name).is_some() || self.find_produced(name).is_some_and(is_written)
    }

    pub(super) fn captured(&self, name: &str) -> Option<Topic> {
        self.find_captured(name).map(|(topic, _)| topic)
    }

    /// Frees what was kept for serving a topic that is deleted.
    pub(super) fn forget(&self, id: Uuid) {
        self.0.served.write().remove(&id);
    }

    fn find_captured(&self, name: &str) -> Option<(Topic, Instant)> {
        self.0.journals.read().iter().find_map(|(journal, added_at)| Some((journal.topic(name)?, *added_at)))
    }

    fn find_produced(&self, name: &str) -> Option<(Topic, Instant)> {
        self.0.produced.get().and_then(|(journal, added_at)| Some((journal.topic(name)?, *added_at)))
    }

    fn serve(&self, topic: Topic, added_at: Instant) -> Arc<dyn wire::Topic> {
        let has_all = |served: &&Arc<ServedTopic>| served.partitions.len() >= topic.partition_count() as usize;
        if let Some(served) = self.0.served.read().get(&topic.id()).filter(has_all) {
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
        let produced = self.0.produced.get().into_iter().flat_map(of);
        let produced = produced.filter(|(topic, _)| self.captured(topic.name()).is_none());
        captured.into_iter().chain(produced).map(|(topic, added_at)| self.serve(topic, added_at)).collect()
    }

    fn topic(&self, name: &str) -> Option<Arc<dyn wire::Topic>> {
        let (topic, added_at) = self.find_captured(name).or_else(|| self.find_produced(name))?;
        Some(self.serve(topic, added_at))
    }

    fn topic_by_id(&self, id: Uuid) -> Option<Arc<dyn wire::Topic>> {
        // Its name tells whether it has since grown or gone.
        let name = self.0.served.read().get(&id)?.topic.name().clone();
        self.topic(&name).filter(|topic| topic.id() == id)
    }
}

struct ServedTopic {
    topic: Topic,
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
