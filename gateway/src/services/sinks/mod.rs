//! Sinks: topics pushed to another Kafka, or over HTTP.
//!
//! A sink's progress is the offsets of a consumer group, and it runs on the node that coordinates that group. So it has
//! one leader without a journal of its own. It reads as a consumer does, on threads of low priority, and no source
//! waits for it.

mod feed;
mod http;
mod kafka;
mod resumption;
mod runner;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiered_storage::Workers;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wire::Groups;

use self::runner::Target;
use self::status::Report;
pub use self::status::{SinkState, SinkStatus};
use super::produced::ProducedService;
use crate::config::SinkConfig;
use crate::render::Renderers;
use crate::topics::TopicCatalog;

/// How late a node may notice that it has come to coordinate a sink's group, or no longer does.
const LEADERSHIP_POLL: Duration = Duration::from_millis(200);

/// Clones share the sinks.
#[derive(Clone, Default)]
pub struct Sinks {
    configured: watch::Sender<Vec<Arc<SinkConfig>>>,
    /// Of those that run here.
    reports: Arc<Mutex<BTreeMap<String, Arc<Report>>>>,
}

/// What all sinks of a node work with.
struct Context {
    groups: Groups,
    topics: TopicCatalog,
    produced: Arc<ProducedService>,
    renderers: Renderers,
    workers: Workers,
}

impl Context {
    async fn render<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Renderers) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let context = self.clone();
        self.workers.run(move || Ok(work(&context.renderers))).await?
    }
}

/// What can be told without asking its target.
pub fn check(config: &SinkConfig) -> anyhow::Result<()> {
    Target::new(config).map(drop)
}

impl Sinks {
    pub fn configure(&self, sinks: &[SinkConfig]) {
        self.configured.send_replace(sinks.iter().cloned().map(Arc::new).collect());
    }

    /// Of every sink. One that does not run here is waiting.
    pub fn statuses(&self) -> Vec<SinkStatus> {
        let reports = self.reports.lock();
        self.configured
            .borrow()
            .iter()
            .map(|sink| SinkStatus::of(sink, reports.get(&sink.name).map(|it| &**it)))
            .collect()
    }

    /// Returns whether the sink runs here.
    pub fn retry(&self, name: &str) -> bool {
        self.reports.lock().get(name).map(|report| report.retry.notify_waiters()).is_some()
    }

    /// Runs the sinks whose groups this node coordinates, until it is dropped.
    pub async fn run(self, groups: Groups, topics: TopicCatalog, produced: Arc<ProducedService>) {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
        let workers = Workers::new("sink", threads, tiered_storage::lower_priority);
        let context = Arc::new(Context { groups, topics, produced, renderers: Renderers::default(), workers });
        let mut configured = self.configured.subscribe();
        let mut running = BTreeMap::<String, (Arc<SinkConfig>, AbortOnDropHandle<()>)>::new();
        loop {
            let all = configured.borrow_and_update().clone();
            let wanted: BTreeMap<_, _> = all
                .iter()
                .filter(|sink| context.groups.coordinates(&sink.group()))
                .map(|sink| (&sink.name, sink))
                .collect();
            for (name, (_, task)) in
                Vec::from_iter(running.extract_if(.., |name, (sink, _)| wanted.get(name) != Some(&&*sink)))
            {
                self.reports.lock().remove(&name);
                task.abort();
                drop(task.await);
            }
            for (name, sink) in wanted {
                running.entry(name.clone()).or_insert_with(|| {
                    let report = self.reports.lock().entry(name.clone()).or_default().clone();
                    (
                        sink.clone(),
                        AbortOnDropHandle::new(tokio::spawn(runner::run(sink.clone(), context.clone(), report))),
                    )
                });
            }
            tokio::select! {
                _ = configured.changed() => {}
                () = tokio::time::sleep(LEADERSHIP_POLL), if !all.is_empty() => {}
            }
        }
    }
}
