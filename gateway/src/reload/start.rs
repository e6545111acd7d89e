//! The version that a node starts with: the bucket's, or the node's file if that is newer and passes a change's checks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tiered_storage::{Series, Versions};

use super::record::{NodeFile, Origin, Record};
use super::{LiveConfig, Rejection, Version, plan};
use crate::cluster::{FileEffect, JournalManager};
use crate::config::{Config, Document, Resolved};
use crate::views::{Floors, HANDOVER};

/// The bucket's newest version, and whether the node's file takes its place.
pub struct StoredConfig {
    /// 0 if the bucket has none.
    number: u64,
    record: Record,
    /// What the file would replace, if it would.
    replaced: Option<Resolved>,
}

impl StoredConfig {
    pub async fn read(local: &Config, versions: impl Fn(Series) -> Versions) -> tiered_storage::Result<Self> {
        let Document { text, withheld } = local.own_document();
        let (number, record) = versions(Series::Configuration).newer::<Record>(0).await?.unwrap_or_default();
        let gives_way = record.gives_way_to(&text, local, &versions(Series::NodeFile(local.node_id))).await?;
        // A stored version that does not suit this node is one reason to give it another file.
        let resolve = || local.resolve(&record.document, &withheld).unwrap_or_else(|_| local.without_live_sections());
        let replaced = gives_way.then(resolve);
        Ok(Self { number, record, replaced })
    }

    pub fn file_effect(&self, local: &Config) -> FileEffect {
        let Some(replaced) = self.replaced.as_ref().filter(|_| self.number > 0) else { return FileEffect::Harmless };
        let stored = replaced.names("sources");
        let keeps_one = stored.is_empty() || local.sources.iter().any(|it| stored.contains(it.options.name.as_str()));
        if keeps_one { FileEffect::Replaces } else { FileEffect::ReplacesEverySource }
    }
}

impl LiveConfig {
    /// Installs the first version. `stored` is what the node's admission has read, if the bucket was not new.
    pub async fn start(&self, stored: Option<StoredConfig>, journals: &JournalManager) -> anyhow::Result<()> {
        let local = &self.0.local;
        let Document { text, withheld } = local.own_document();
        let (number, record) = self.choose_version(stored, journals).await?;
        let resolved = local.resolve(&record.document, &withheld).with_context(|| {
            format!(
                "version {number} of the configuration, in the bucket, does not suit this node; give it a file with \
                 other `sources`, `views` or `users`"
            )
        })?;
        NodeFile::note(&text, local, &self.0.bucket).await?;
        self.0.state.lock().file = text;
        self.install(Arc::new(Version { number, record, resolved, withheld }), None);
        Ok(())
    }

    /// Each turn after the first follows a version that another node has stored.
    async fn choose_version(
        &self,
        mut already_read: Option<StoredConfig>,
        journals: &JournalManager,
    ) -> anyhow::Result<(u64, Record)> {
        let local = &self.0.local;
        loop {
            let StoredConfig { number, record, replaced } = match already_read.take() {
                Some(stored) => stored,
                None => StoredConfig::read(local, |series| self.0.bucket.versions(series)).await?,
            };
            let Some(current) = replaced else { return Ok((number, record)) };
            let Document { text, withheld } = local.own_document();
            let proposed = local.resolve(&text, &withheld)?;
            self.check_file(number, &current, &proposed, journals).await.with_context(|| {
                let file = self.0.args.file().map_or("the command line".into(), |path| path.display().to_string());
                format!("{file} is refused, and nothing was changed")
            })?;
            let mut next = record.followed_by(&text, Origin::File, None, true);
            let handover = if local.cluster.is_some() { HANDOVER } else { Duration::ZERO };
            next.floors = record.floors.after_change(&current.config.views, &proposed.config.views, handover);
            if self.0.stored.add(number + 1, &next).await? {
                return Ok((number + 1, next));
            }
        }
    }

    /// The journals are only read, so a file that is refused has fenced no writer.
    async fn check_file(
        &self,
        number: u64,
        current: &Resolved,
        next: &Resolved,
        journals: &JournalManager,
    ) -> Result<(), Rejection> {
        let components = &self.0.components;
        journals.load_stored().await?;
        components.topics.reserve_view_names(number, current.names("views"));
        components.topics.start_views(&current.config.views, &Floors::default());
        for warning in plan::check_at_start(current, next, components).await? {
            tracing::warn!("configuration: {warning}");
        }
        components.claim_views(current, next, number + 1).await
    }
}
