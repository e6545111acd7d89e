//! Sources joined to their journals: changes are routed, partitioned and appended.
//!
//! [`Sources`] knows every source of the bucket and what the configuration wants of it. Whoever holds a journal's
//! writer gives it to [`Sources::run`], which follows the configuration from then on.

mod key_index;
mod output;
mod removed;
mod repair;
mod rest;
mod runner;
mod schema_ids;
mod seal;
mod service;
mod sweep;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use capture::Problem;
use change::state::State;
use events::route;
use parking_lot::RwLock;
use tiered_storage::{Journal, JournalOptions, Topic, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::runner::Runner;
pub use self::service::{SourceService, journal_name, source_name};
pub use self::view::SourceView;
use crate::config::SourceConfig;
use crate::registry::Registry;
use crate::topics::TopicCatalog;

/// What the configuration wants of a source. Its history is served in every case.
#[derive(Clone)]
pub enum Role {
    Capture(Arc<SourceConfig>),
    /// It is configured, but this node cannot read it.
    Blocked(Problem),
    /// It is no longer configured.
    Keep,
}

impl Role {
    fn config(&self) -> Option<&Arc<SourceConfig>> {
        match self {
            Self::Capture(config) => Some(config),
            Self::Blocked(_) | Self::Keep => None,
        }
    }

    /// Whether a source can pass from one to the other with its reader left alone.
    fn reads_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Capture(one), Self::Capture(other)) => one.reads_as(other),
            (Self::Blocked(one), Self::Blocked(other)) => one == other,
            (Self::Keep, Self::Keep) => true,
            _ => false,
        }
    }
}

/// By the names of the sources.
pub type Wanted = BTreeMap<String, Role>;

/// Clones share the sources.
#[derive(Clone)]
pub struct Sources {
    views: Arc<RwLock<BTreeMap<String, Arc<SourceView>>>>,
    topics: TopicCatalog,
    registry: Registry,
    /// Changes once the sources have been given a configuration.
    configured: watch::Sender<()>,
}

impl Sources {
    pub fn new(topics: TopicCatalog, registry: Registry) -> Self {
        Self { views: Arc::default(), topics, registry, configured: watch::Sender::default() }
    }

    /// Sources that are left out are kept as history. A running source takes up its part between two transactions.
    pub fn configure(&self, mut wanted: Wanted) {
        let mut views = self.views.write();
        for (name, view) in views.iter() {
            view.assign(wanted.remove(name).unwrap_or(Role::Keep));
        }
        views.extend(wanted.into_iter().map(|(name, role)| (name.clone(), SourceView::new(name, role))));
        self.configured.send_replace(());
    }

    /// Waits until the sources that run here have taken up what they were last given.
    pub async fn adopted(&self) {
        for view in self.all() {
            view.adopted().await;
        }
    }

    /// `options` with the source's retention, as it is at any time, and its keys.
    pub fn journal_options(&self, name: &str, options: JournalOptions) -> JournalOptions {
        let role = self.entry(name).role();
        let retention = move |topic: &str| role.borrow().config().map(|config| config.topic(topic).retention);
        JournalOptions {
            retention: Arc::new(move |topic| retention(topic).unwrap_or_default()),
            row_keys: Arc::new(|batch| route::row_keys(batch).map_err(|error| error.to_string())),
            ..options
        }
    }

    /// Serves a source's journal to clients.
    pub fn serve(&self, name: &str, journal: Journal) {
        self.entry(name).set_journal(journal.clone());
        self.topics.add_journal(&journal);
    }

    /// Does what is wanted of the source until `stop`, and then closes its journal. A source that fails does not end it.
    pub fn run(
        &self,
        name: &str,
        writer: Writer,
        stop: CancellationToken,
    ) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (runner, source) = Runner::new(self.entry(name), self.clone(), stop);
        runner.run(source, writer).instrument(tracing::info_span!("source", source = %name))
    }

    /// The configured sources, in the order of their names.
    pub fn views(&self) -> Vec<Arc<SourceView>> {
        self.views.read().values().filter(|view| view.is_configured()).cloned().collect()
    }

    pub fn view(&self, name: &str) -> Option<Arc<SourceView>> {
        self.views.read().get(name).filter(|view| view.is_configured()).cloned()
    }

    /// The same with the removed ones that have left a slot.
    pub fn listed(&self) -> Vec<Arc<SourceView>> {
        self.views.read().values().filter(|view| view.is_listed()).cloned().collect()
    }

    /// Also one that is only history.
    pub fn known(&self, name: &str) -> Option<Arc<SourceView>> {
        self.views.read().get(name).cloned()
    }

    /// Those that are only history too.
    pub fn all(&self) -> Vec<Arc<SourceView>> {
        self.views.read().values().cloned().collect()
    }

    /// A captured topic, and its source.
    pub fn find_topic(&self, name: &str) -> Option<(Topic, Arc<SourceView>)> {
        let topic = self.topics.captured(name)?;
        let source = self.known(source_name(topic.journal().name())?)?;
        Some((topic, source))
    }

    /// A source's state as of its last commit.
    pub fn stored_state(&self, source: &str) -> State {
        self.views
            .read()
            .get(source)
            .and_then(|view| view.journal())
            .map(|it| it.committed_states())
            .unwrap_or_default()
    }

    pub fn stored_topics(&self, source: &str) -> Vec<Topic> {
        self.views.read().get(source).and_then(|view| view.journal()).map(|it| it.topics()).unwrap_or_default()
    }

    /// Whether a topic's name is under that of a configured source.
    pub fn reserves(&self, topic: &str) -> bool {
        let mut prefixes = topic.match_indices('.').filter_map(|(at, _)| topic.get(..at)).chain([topic]);
        prefixes.any(|name| self.view(name).is_some())
    }

    fn entry(&self, name: &str) -> Arc<SourceView> {
        let mut views = self.views.write();
        views.entry(name.to_owned()).or_insert_with(|| SourceView::new(name.to_owned(), Role::Keep)).clone()
    }
}
