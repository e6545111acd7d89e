//! A source joined to its journal: changes are routed, partitioned and appended.

mod schema_ids;
mod sink;
mod sweep;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use cdc::route::{self, Router};
use cdc::source::{PositionIndex, Source, SourceError, SourceHandle};
use futures::FutureExt;
use tiered_storage::{Bucket, Journal, JournalOptions, Writer};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::broker::Topics;
use crate::config::SourceConfig;
use crate::registry::Registry;
use sink::JournalSink;

/// A source as the HTTP routes see it.
#[derive(Clone)]
pub struct SourceView {
    pub name: String,
    pub handle: SourceHandle,
    /// Set once it is open.
    pub journal: Arc<OnceLock<Journal>>,
}

pub struct Pipeline {
    config: Arc<SourceConfig>,
    source: Source,
    router: Router,
    topics: Topics,
    view: SourceView,
}

impl Pipeline {
    pub fn new(config: SourceConfig, topics: Topics) -> anyhow::Result<Self> {
        let name = config.options.name.clone();
        let router = Router::new(&name, &config.format, &config.routes).with_context(|| format!("source {name}"))?;
        let (source, handle) = Source::new(config.options.clone());
        Ok(Self {
            config: Arc::new(config),
            source,
            router,
            topics,
            view: SourceView { name, handle, journal: Arc::default() },
        })
    }

    pub fn view(&self) -> SourceView {
        self.view.clone()
    }

    pub fn journal_name(&self) -> String {
        format!("sources/{}", self.view.name)
    }

    pub async fn open(&self, bucket: &Bucket, options: JournalOptions) -> tiered_storage::Result<Writer> {
        let config = self.config.clone();
        let options = JournalOptions {
            retention: Arc::new(move |topic| config.topic(topic).retention),
            row_keys: Arc::new(|batch| route::row_keys(batch).map_err(|error| error.to_string())),
            ..options
        };
        let writer = bucket.open_journal(&self.journal_name(), options).await?;
        self.view.journal.get_or_init(|| writer.journal());
        Ok(writer)
    }

    /// Captures until `stop`, and then closes the journal. A source that fails leaves its history served.
    pub async fn run(self, writer: Writer, registry: Registry, stop: CancellationToken) -> anyhow::Result<()> {
        let mut source = self.source.attach(JournalSink::new(writer, self.config, self.router, registry, self.topics));
        let reading = source.run().instrument(tracing::info_span!("source", name = %self.view.name));
        // The database driver panics on some damaged packets, which must not take the other sources along.
        if let Some(Err(_)) = stop.run_until_cancelled(AssertUnwindSafe(reading).catch_unwind()).await {
            self.view.handle.fail(&SourceError::data("the reader crashed", "restart the gateway, and report its log"));
        }
        stop.cancelled().await;
        Ok(source.into_sink().into_writer().close().await?)
    }
}

/// The journal of a source that is no longer configured.
pub struct History {
    pub journal: Journal,
    pub positions: PositionIndex,
}

impl History {
    pub fn of(writer: &Writer) -> anyhow::Result<Self> {
        Ok(Self { journal: writer.journal(), positions: PositionIndex::restore(&writer.state())? })
    }
}

/// Serves a journal that has no source until `stop`. With no log to replay, only a jump can settle it.
pub async fn keep(mut writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
    if !writer.is_settled() {
        writer.jump().await?;
    }
    stop.cancelled().await;
    Ok(writer.close().await?)
}
