//! The topics of all journals, by name and by id.

use std::collections::HashMap;
use std::sync::Arc;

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
    /// Each with the time that it was added.
    journals: RwLock<Vec<(Journal, Instant)>>,
    /// Every topic whose id a client can know: those that a journal had when it was added, and those described since.
    served: RwLock<HashMap<Uuid, Arc<ServedTopic>>>,
    renderings: Arc<Renderings>,
}

impl Topics {
    /// Batches are served in `compression`.
    pub fn new(compression: Option<wire::Codec>) -> Self {
        let renderings = Arc::new(Renderings::new(compression));
        Self(Arc::new(Shared { journals: RwLock::default(), served: RwLock::default(), renderings }))
    }

    /// Serves a journal's topics, and those that it gains later.
    pub fn add(&self, journal: Journal) {
        let added_at = Instant::now();
        for topic in journal.topics() {
            self.serve(topic, added_at);
        }
        self.0.journals.write().push((journal, added_at));
    }

    pub fn find(&self, name: &str) -> Option<Topic> {
        self.find_with_time(name).map(|(topic, _)| topic)
    }

    fn find_with_time(&self, name: &str) -> Option<(Topic, Instant)> {
        self.0.journals.read().iter().find_map(|(journal, added_at)| Some((journal.topic(name)?, *added_at)))
    }

    fn serve(&self, topic: Topic, added_at: Instant) -> Arc<dyn wire::Topic> {
        if let Some(served) = self.0.served.read().get(&topic.id()) {
            return served.clone();
        }
        let partitions = (0..topic.partition_count())
            .filter_map(|number| ServedPartition::new(&topic, number, added_at, self.0.renderings.clone()))
            .collect();
        self.0.served.write().entry(topic.id()).or_insert(Arc::new(ServedTopic { topic, partitions })).clone()
    }
}

impl wire::Backend for Topics {
    fn topics(&self) -> Vec<Arc<dyn wire::Topic>> {
        let journals = self.0.journals.read();
        let topics = journals.iter().flat_map(|(journal, at)| journal.topics().into_iter().map(|topic| (topic, *at)));
        topics.map(|(topic, added_at)| self.serve(topic, added_at)).collect()
    }

    fn topic(&self, name: &str) -> Option<Arc<dyn wire::Topic>> {
        self.find_with_time(name).map(|(topic, added_at)| self.serve(topic, added_at))
    }

    fn topic_by_id(&self, id: Uuid) -> Option<Arc<dyn wire::Topic>> {
        Some(self.0.served.read().get(&id)?.clone())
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
