//! Sources joined to their journals: changes are routed, partitioned and appended.
//!
//! [`Sources`] knows every source of the bucket and what the configuration wants of it. Whoever holds a journal's
//! writer gives it to [`Sources::run`], which follows the configuration from then on.

mod comparison;
mod entry;
mod errors;
mod fold;
mod history;
mod idle_mark;
mod imported;

mod local;
mod output;
mod removed;
mod replacing;
mod row_logs;
mod runner;
mod schema_ids;
mod seal;
mod service;
mod signals;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use capture::{ConnectorKind, Problem};
use change::state::State;
use events::route;
use ids::NodeId;
use parking_lot::RwLock;
use tiered_storage::{Journal, JournalOptions, Topic, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use self::entry::SourceEntry;
pub use self::imported::{Edge, Imported};
pub use self::local::{LocalEvent, is_local};
use self::runner::Runner;
pub use self::service::{SourceService, journal_name, source_name};
use crate::config::SourceConfig;
use crate::registry::Registry;
use crate::topics::TopicCatalog;

/// What the configuration wants of a source. Its history is served in every case.
#[derive(Clone)]
pub enum Role {
    Capture(Arc<SourceConfig>),
    /// It is pinned to another node. This one leads its journal only while that is away, and reads nothing.
    Standby {
        config: Arc<SourceConfig>,
        node: NodeId,
    },
    /// It is configured, but this node cannot read it.
    Blocked(Problem),
    /// It is no longer configured.
    Keep,
}

impl Role {
    fn config(&self) -> Option<&Arc<SourceConfig>> {
        match self {
            Self::Capture(config) | Self::Standby { config, .. } => Some(config),
            Self::Blocked(_) | Self::Keep => None,
        }
    }

    /// Why a source that is configured is not read here. `stored_kind` is the connector that wrote its history.
    fn obstacle(&self, stored_kind: Option<ConnectorKind>, journal: &Journal) -> Option<Problem> {
        let is_half_imported = stored_kind.is_none() && Imported::of(journal).is_some_and(|it| it.start.is_none());
        match self {
            Self::Capture(config) if is_half_imported && config.options.reading.start.is_none() => Some(Problem::new(
                "the import of its topics has not come to its end",
                "stop logweir and run `logweir import-kafka` again; or, to go without the rest, give the source a `start`",
            )),
            Self::Capture(config) if stored_kind.is_some_and(|kind| kind != config.options.kind()) => {
                Some(Problem::new("its history is of another kind of database", "give the new source another name"))
            }
            Self::Standby { node, .. } => Some(Problem::new(
                format!(
                    "it is pinned to node {node}, which is not in the cluster or is draining, so nothing new is read"
                ),
                format!("start node {node}, or name another with `node`"),
            )),
            Self::Blocked(problem) => Some(problem.clone()),
            Self::Capture(_) | Self::Keep => None,
        }
    }

    /// Whether a source can pass from one to the other with its reader left alone.
    fn reads_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Capture(one), Self::Capture(other)) => one.reads_as(other),
            (Self::Standby { node: one, .. }, Self::Standby { node: other, .. }) => one == other,
            (Self::Blocked(one), Self::Blocked(other)) => one == other,
            (Self::Keep, Self::Keep) => true,
            _ => false,
        }
    }
}

/// Clones share the sources.
#[derive(Clone)]
pub struct Sources {
    entries: Arc<RwLock<BTreeMap<String, Arc<SourceEntry>>>>,
    topics: TopicCatalog,
    registry: Registry,
    /// Changes once the sources have been given a configuration.
    changes: watch::Sender<()>,
}

impl Sources {
    pub fn new(topics: TopicCatalog, registry: Registry) -> Self {
        Self { entries: Arc::default(), topics, registry, changes: watch::Sender::default() }
    }

    /// Sources that are left out are kept as history. A running source takes up its part between two transactions.
    pub fn configure(&self, mut wanted: BTreeMap<String, Role>) {
        let mut entries = self.entries.write();
        for (name, entry) in entries.iter() {
            entry.assign(wanted.remove(name).unwrap_or(Role::Keep));
        }
        entries.extend(wanted.into_iter().map(|(name, role)| (name.clone(), SourceEntry::new(name, role))));
        self.changes.send_replace(());
    }

    /// Waits until the sources that run here have taken up what they were last given.
    pub async fn adopted(&self) {
        for entry in self.all() {
            entry.adopted().await;
        }
    }

    /// `options` with the source's retention, as it is at any time, and its keys.
    pub fn journal_options(&self, name: &str, options: JournalOptions) -> JournalOptions {
        let entry = self.entry(name);
        let role = entry.role();
        let retention = move |topic: &str| role.borrow().config().map(|config| config.topic(topic).retention);
        JournalOptions {
            retention: Arc::new(move |topic| {
                row_logs::retention(topic).or_else(|| retention(topic)).unwrap_or_default()
            }),
            row_keys: Arc::new(move |batch| match row_logs::row_keys(batch) {
                Some(keys) => Ok(keys),
                None if entry.journal().as_ref().and_then(Imported::of).is_some() => {
                    imported::row_keys(batch).map_err(|error| error.to_string())
                }
                None => route::compaction_keys(batch).map_err(|error| error.to_string()),
            }),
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
    fn configured(&self) -> Vec<Arc<SourceEntry>> {
        self.entries.read().values().filter(|entry| entry.is_configured()).cloned().collect()
    }

    /// The same with the removed ones that have left a slot.
    pub fn listed(&self) -> Vec<Arc<SourceEntry>> {
        self.entries.read().values().filter(|entry| entry.is_listed()).cloned().collect()
    }

    /// Also one that is only history.
    pub fn known(&self, name: &str) -> Option<Arc<SourceEntry>> {
        self.entries.read().get(name).cloned()
    }

    /// Those that are only history too.
    pub fn all(&self) -> Vec<Arc<SourceEntry>> {
        self.entries.read().values().cloned().collect()
    }

    /// A captured topic, and its source.
    pub fn find_topic(&self, name: &str) -> Option<(Topic, Arc<SourceEntry>)> {
        let topic = self.topics.captured(name)?;
        let source = self.known(source_name(topic.journal().name())?)?;
        Some((topic, source))
    }

    /// A source's state as of its last commit.
    pub fn stored_state(&self, source: &str) -> State {
        self.journal_of(source).map(|journal| journal.committed_states()).unwrap_or_default()
    }

    pub fn stored_topics(&self, source: &str) -> Vec<Topic> {
        self.journal_of(source).map(|journal| journal.topics()).unwrap_or_default()
    }

    fn journal_of(&self, source: &str) -> Option<Journal> {
        self.known(source)?.journal()
    }

    /// Whether a topic's name is under that of a configured source.
    pub fn reserves(&self, topic: &str) -> bool {
        let mut prefixes = topic.match_indices('.').filter_map(|(at, _)| topic.get(..at)).chain([topic]);
        prefixes.any(|name| self.known(name).is_some_and(|entry| entry.is_configured()))
    }

    fn entry(&self, name: &str) -> Arc<SourceEntry> {
        let mut entries = self.entries.write();
        entries.entry(name.to_owned()).or_insert_with(|| SourceEntry::new(name.to_owned(), Role::Keep)).clone()
    }
}
