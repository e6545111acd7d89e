//! The sources, as the service that `cluster` runs.

use async_trait::async_trait;
use futures::future::BoxFuture;
use tiered_storage::{Journal, JournalOptions, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Sources;
use crate::cluster::Service;
use crate::topics::SOURCE_JOURNAL_PREFIX;

pub fn journal_name(source: &str) -> String {
    format!("{SOURCE_JOURNAL_PREFIX}{source}")
}

/// `None` for a journal of another kind.
pub fn source_name(journal: &str) -> Option<&str> {
    journal.strip_prefix(SOURCE_JOURNAL_PREFIX)
}

pub struct SourceService {
    sources: Sources,
    refresh_config: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

impl SourceService {
    /// `refresh_config` gives the sources the newest configuration that the bucket has.
    pub fn new(sources: Sources, refresh_config: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static) -> Self {
        Self { sources, refresh_config: Box::new(refresh_config) }
    }
}

#[async_trait]
impl Service for SourceService {
    fn owns(&self, journal: &str) -> bool {
        source_name(journal).is_some()
    }

    fn journals(&self) -> Vec<String> {
        self.sources.all().iter().map(|source| journal_name(&source.name)).collect()
    }

    fn pinned_here(&self) -> Vec<String> {
        let pinned = self.sources.all().into_iter().filter(|source| source.is_pinned_here());
        pinned.map(|source| journal_name(&source.name)).collect()
    }

    fn changes(&self) -> Option<watch::Receiver<()>> {
        Some(self.sources.changes.subscribe())
    }

    fn journal_options(&self, journal: &str, defaults: JournalOptions) -> JournalOptions {
        self.sources.journal_options(source_name(journal).unwrap_or(journal), defaults)
    }

    fn attach(&self, journal: Journal) {
        self.sources.serve(source_name(journal.name()).unwrap_or(journal.name()), journal.clone());
    }

    /// A replay under older settings than its predecessor's would be a jump.
    async fn before_takeover(&self) {
        (self.refresh_config)().await;
    }

    async fn lead(&self, writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        let journal = writer.journal();
        self.sources.run(source_name(journal.name()).unwrap_or(journal.name()), writer, stop).await
    }
}
