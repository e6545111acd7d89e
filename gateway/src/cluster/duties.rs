//! What is done with each kind of journal: by every node that serves it, and by the one that leads it.

use std::sync::Arc;

use tiered_storage::{Journal, JournalOptions, Writer};
use tokio_util::sync::CancellationToken;

use super::names::Name;
use super::versions;
use crate::broker::{GroupShards, Produced};
use crate::registry::Registry;
use crate::reload::Live;
use crate::services::source::Sources;

pub struct Duties {
    pub options: JournalOptions,
    pub live: Live,
    pub sources: Sources,
    pub groups: GroupShards,
    pub produced: Arc<Produced>,
    pub registry: Registry,
}

impl Duties {
    pub(super) fn journal_options(&self, name: &Name) -> JournalOptions {
        let options = self.options.clone();
        match name {
            Name::Source(source) => self.sources.journal_options(source, options),
            Name::Produced(shard) => self.produced.journal_options(*shard, options),
            Name::Groups(_) | Name::Registry => options,
        }
    }

    pub(super) fn serve(&self, name: &Name, journal: Journal) {
        match name {
            Name::Source(source) => self.sources.serve(source, journal),
            Name::Groups(shard) => self.groups.add(*shard, journal),
            Name::Produced(shard) => self.produced.add(*shard, journal),
            Name::Registry => self.registry.add(journal),
        }
    }

    /// Before a takeover. A replay under older settings than its predecessor's would be a jump.
    pub(super) async fn prepare(&self, name: &Name) {
        if matches!(name, Name::Source(_)) {
            versions::look(&self.live).await;
        }
    }

    /// Closes the journal at `stop`, and ends sooner only with an error.
    pub(super) async fn lead(&self, name: &Name, writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        match name {
            Name::Source(source) => self.sources.run(source, writer, stop).await,
            Name::Groups(shard) => self.groups.lead(*shard, writer, stop).await,
            Name::Produced(shard) => self.produced.lead(*shard, writer, stop).await,
            Name::Registry => self.registry.lead(writer, stop).await,
        }
    }
}
