//! The version that a node starts with: the bucket's, or the node's file if that is news and passes a change's checks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use parking_lot::Mutex;
use tiered_storage::{Bucket, Follower, Inspector, Series};
use tokio::sync::watch;

use super::record::{NodeFile, Origin, Record};
use super::{Live, Parts, Rejection, Shared, Standing, Version, plan};
use crate::cluster::{Leaders, Name};
use crate::config::{Args, Config, Document, Resolved, Withheld};
use crate::registry::Registry;
use crate::views::{Floors, HANDOVER};

/// What a start would do to the bucket's configuration.
#[derive(Clone, Copy, PartialEq)]
pub enum FileEffect {
    /// Nothing, or it would store the first version.
    Harmless,
    Replaces,
    ReplacesEverySource,
}

pub async fn file_effect(local: &Config, bucket: &Inspector) -> tiered_storage::Result<FileEffect> {
    let Document { text, withheld } = local.own_document();
    let Some((_, record)) = bucket.versions(Series::Configuration).newer::<Record>(0).await? else {
        return Ok(FileEffect::Harmless);
    };
    if !record.gives_way_to(&text, local, &bucket.versions(Series::NodeFile(local.node_id))).await? {
        return Ok(FileEffect::Harmless);
    }
    let current = resolve_or_empty(local, &record, &withheld);
    let stored = current.names("sources");
    let keeps_one = stored.is_empty() || local.sources.iter().any(|it| stored.contains(it.options.name.as_str()));
    Ok(if keeps_one { FileEffect::Replaces } else { FileEffect::ReplacesEverySource })
}

/// A stored version that does not suit this node is one reason to give it another file.
fn resolve_or_empty(local: &Config, record: &Record, withheld: &Withheld) -> Resolved {
    local.resolve(&record.document, withheld).unwrap_or_else(|_| local.without_live_sections())
}

impl Live {
    pub async fn start(args: Args, local: Config, bucket: Bucket, parts: Parts) -> anyhow::Result<Self> {
        let Document { text, withheld } = local.own_document();
        let stored = bucket.versions(Series::Configuration);
        let own_files = bucket.versions(Series::NodeFile(local.node_id));
        let (number, record) = loop {
            let (number, record) = stored.newer::<Record>(0).await?.unwrap_or_default();
            if !record.gives_way_to(&text, &local, &own_files).await? {
                break (number, record);
            }
            let current = resolve_or_empty(&local, &record, &withheld);
            let proposed = local.resolve(&text, &withheld)?;
            check(&bucket, number, &current, &proposed).await.with_context(|| {
                let file = args.file().map_or("the command line".into(), |path| path.display().to_string());
                format!("{file} is refused, and nothing was changed")
            })?;
            let mut next = record.followed_by(&text, Origin::File, None, true);
            let handover = if local.cluster.is_some() { HANDOVER } else { Duration::ZERO };
            next.floors = record.floors.after_change(&current.config.views, &proposed.config.views, handover);
            if stored.add(number + 1, &next).await? {
                break (number + 1, next);
            }
        };
        let resolved = local.resolve(&record.document, &withheld).with_context(|| {
            format!("version {number} of the configuration, in the bucket, does not suit this node; give it a file with other `sources`, `views` or `users`")
        })?;
        NodeFile::note(&text, &local, &bucket).await?;
        let version = Arc::new(Version { number, record, resolved, withheld });
        let standing = Mutex::new(Standing { file: text, ..Standing::default() });
        let (current, changing) = (watch::Sender::new(version.clone()), tokio::sync::Mutex::default());
        let live = Self(Arc::new(Shared { args, local, bucket, stored, parts, current, changing, standing }));
        live.install(version, None);
        Ok(live)
    }
}

/// Opening a journal for good would fence its writer, so this works on parts of its own, which only read.
async fn check(bucket: &Bucket, number: u64, current: &Resolved, next: &Resolved) -> Result<(), Rejection> {
    let parts = Parts::new(&next.config, bucket, &Registry::new(Leaders::new(next.config.node_id)));
    let _followers = follow_topics(bucket, &next.config, &parts).await?;
    parts.owners.set_views(number, current.names("views"));
    parts.views.start(&current.config.views, &Floors::default());
    for warning in plan::check_at_start(current, next, &parts).await? {
        tracing::warn!("configuration: {warning}");
    }
    parts.claim_views(current, next, number + 1).await
}

/// A damaged journal is left out, as it will be when the node runs.
async fn follow_topics(bucket: &Bucket, config: &Config, parts: &Parts) -> tiered_storage::Result<Vec<Follower>> {
    let names = bucket.journals().await?.into_iter().filter_map(|name| Name::parse(&name));
    let following = names.filter(Name::has_topics).map(async |name| {
        let follower = bucket.follow_journal(&name.to_string(), config.storage.journal_options()).await?;
        match name {
            Name::Source(source) => parts.sources.serve(&source, follower.journal()),
            _ => parts.topics.add_produced(follower.journal()),
        }
        Ok(follower)
    });
    let is_damaged = |outcome: &tiered_storage::Result<_>| outcome.as_ref().is_err_and(|error| !error.is_retriable());
    join_all(following).await.into_iter().filter(|outcome| !is_damaged(outcome)).collect()
}
