//! The catalog's topics, each with the partitions that fetches read.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::time::Instant;
use uuid::Uuid;
use wire::OFFSETS_TOPIC;

use super::partition::ServedPartition;
use super::vacant::VacantPartition;
use crate::render::RenderScheduler;
use crate::services::groups::GroupService;
use crate::topics::TopicCatalog;
use crate::views::ReadableTopic;

pub struct BrokerBackend {
    catalog: TopicCatalog,
    scheduler: Arc<RenderScheduler>,
    groups: Option<Arc<GroupService>>,
    /// The topics that clients have asked for.
    served: RwLock<HashMap<Uuid, Arc<ServedTopic>>>,
}

impl BrokerBackend {
    pub fn new(catalog: TopicCatalog, scheduler: Arc<RenderScheduler>) -> Self {
        Self { catalog, scheduler, groups: None, served: RwLock::default() }
    }

    /// It then serves `__consumer_offsets` too.
    pub fn with_groups(self, groups: Arc<GroupService>) -> Self {
        Self { groups: Some(groups), ..self }
    }

    fn offsets_topic(&self) -> Option<Arc<dyn wire::Topic>> {
        let shards = self.groups.as_ref()?.offsets_topic()?;
        Some(Arc::new(OffsetsTopic(shards.into_iter().map(|stored| self.serve(stored.into())).collect())))
    }

    /// Frees what is kept for topics that are deleted, and for views that are removed or changed.
    pub async fn keep_evicting(self: Arc<Self>) {
        let mut removals = self.catalog.removals();
        while removals.changed().await.is_ok() {
            let served: Vec<_> = self.served.read().values().cloned().collect();
            for topic in served {
                let id = topic.topic.id();
                if self.catalog.readable_by_id(id).is_none_or(|current| !topic.covers(&current)) {
                    self.served.write().remove(&id);
                }
            }
        }
    }

    fn serve(&self, topic: ReadableTopic) -> Arc<dyn wire::Topic> {
        if let Some(served) = self.served.read().get(&topic.id()).filter(|served| served.covers(&topic)) {
            return served.clone();
        }
        let serve = |number| -> Option<Arc<dyn wire::Partition>> {
            let served_since = self.catalog.served_since(topic.place_of(number)?.0).unwrap_or_else(Instant::now);
            Some(ServedPartition::new(&topic, number, served_since, self.scheduler.clone())?)
        };
        let present: Vec<_> = (0..topic.partition_count()).map(serve).collect();
        let vacant = present.iter().flatten().next().map(|first| Arc::new(VacantPartition(first.clone())) as _);
        let partitions = present.into_iter().filter_map(|partition| partition.or(vacant.clone())).collect();
        let served = Arc::new(ServedTopic { topic, partitions });
        self.served.write().insert(served.topic.id(), served.clone());
        served
    }
}

impl wire::Backend for BrokerBackend {
    fn topics(&self) -> Vec<Arc<dyn wire::Topic>> {
        self.catalog.all().into_iter().map(|topic| self.serve(topic)).chain(self.offsets_topic()).collect()
    }

    fn topic(&self, name: &str) -> Option<Arc<dyn wire::Topic>> {
        self.catalog
            .readable(name)
            .map(|topic| self.serve(topic))
            .or_else(|| self.offsets_topic().filter(|_| name == OFFSETS_TOPIC))
    }

    fn topic_by_id(&self, id: Uuid) -> Option<Arc<dyn wire::Topic>> {
        self.catalog
            .readable_by_id(id)
            .map(|topic| self.serve(topic))
            .or_else(|| self.offsets_topic().filter(|topic| topic.id() == id))
    }
}

struct ServedTopic {
    topic: ReadableTopic,
    partitions: Vec<Arc<dyn wire::Partition>>,
}

impl ServedTopic {
    /// False once the topic has grown, or the view has another definition.
    fn covers(&self, current: &ReadableTopic) -> bool {
        self.partitions.len() >= current.partition_count() as usize && self.topic.generation() >= current.generation()
    }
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

/// Each of its partitions is the one partition of a topic that a shard of groups stores.
struct OffsetsTopic(Vec<Arc<dyn wire::Topic>>);

impl wire::Topic for OffsetsTopic {
    fn name(&self) -> &str {
        OFFSETS_TOPIC
    }

    fn id(&self) -> Uuid {
        self.0.first().map(|first| first.id()).unwrap_or_default()
    }

    fn partition_count(&self) -> i32 {
        self.0.len() as i32
    }

    fn partition(&self, index: i32) -> Option<Arc<dyn wire::Partition>> {
        self.0.get(usize::try_from(index).ok()?)?.partition(0)
    }
}
