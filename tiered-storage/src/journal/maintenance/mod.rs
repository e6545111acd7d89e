//! Background work on a journal's history: conversion to Parquet, expiry, retention, compaction, merging and collection.
//!
//! Each step first writes new files, then commits an edit that names them, and only then deletes what they replace.
//! A crash in between leaves files that no index names, which the next writer collects before it does anything else.
//! Nothing is deleted unless a committed index has dropped it, and later indexes never take it back, so even a fenced
//! writer deletes nothing that its successor needs.

mod compact;
mod convert;
mod copy;
mod expiry;
mod merge;
mod orphans;
mod partitions;
mod pass;
mod retention;
mod rewrite;
mod snapshots;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::copy::Copying;
use self::pass::Pass;
use self::retention::FirstFileRewrites;
use self::snapshots::Snapshots;
use crate::backoff::Backoff;
use crate::index::recovery::Snapshot;
use crate::journal::{Shared, Term};
use crate::{Error, Result};

/// How often maintenance looks for work. Looking costs no request.
const TICK_MAX: Duration = Duration::from_secs(1);
const TICK_MIN: Duration = Duration::from_millis(10);
const BACKOFF_MAX: Duration = Duration::from_secs(10);
/// A put that timed out can land later, so orphans are also collected now and then.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(3600);
/// How long a clean stop waits for the tidying that makes the next start quick and the Parquet folders exact.
const TIDY_TIMEOUT: Duration = Duration::from_secs(3);

/// The tasks end when this is dropped.
pub(crate) struct Maintenance {
    term: Arc<Term>,
    stop: CancellationToken,
    history: AbortOnDropHandle<Pass>,
    snapshots: AbortOnDropHandle<Snapshots>,
    expiry: AbortOnDropHandle<Option<()>>,
}

impl Maintenance {
    pub fn start(shared: &Arc<Shared>, term: &Arc<Term>, snapshot: Snapshot) -> Self {
        let stop = CancellationToken::new();
        let (mut pass, stopped) = (Pass::new(Arc::clone(shared), Arc::clone(term)), stop.clone());
        let history = tokio::spawn(async move {
            stopped.run_until_cancelled(maintain(&mut pass)).await;
            pass
        });
        let (mut snapshots, stopped) = (Snapshots::new(Arc::clone(shared), Arc::clone(term), snapshot), stop.clone());
        let snapshots = tokio::spawn(async move {
            stopped.run_until_cancelled(snapshots.run()).await;
            snapshots
        });
        let expiry = expiry::keep_expiring(Arc::clone(shared), Arc::clone(term));
        let expiry = AbortOnDropHandle::new(tokio::spawn(stop.clone().run_until_cancelled_owned(expiry)));
        Self {
            term: Arc::clone(term),
            stop,
            history: AbortOnDropHandle::new(history),
            snapshots: AbortOnDropHandle::new(snapshots),
            expiry,
        }
    }

    /// Ends the work in progress, awaits the journal's last commit, and tidies up after both.
    pub async fn close(&mut self, last_commit: impl Future<Output = Result<()>>) -> Result<()> {
        self.stop.cancel();
        let (pass, snapshots) = ((&mut self.history).await, (&mut self.snapshots).await);
        // It leaves nothing to tidy, but must not commit after the last commit.
        let _ = (&mut self.expiry).await;
        last_commit.await?;
        let tidy = async {
            let pass = pass.map_err(Error::codec)?;
            if pass.may_have_orphans {
                // Whether they failed no longer matters: no edit names them.
                let _ = pass.uploads.finish().await;
                orphans::collect(&pass.shared, pass.term.epoch).await?;
            }
            snapshots.map_err(Error::codec)?.finish().await
        };
        if let Some(Err(error)) = self.term.platform.timeout(TIDY_TIMEOUT, tidy).await {
            tracing::warn!("the next start will finish tidying the bucket: {error}");
        }
        Ok(())
    }
}

fn tick(term: &Term) -> Duration {
    (term.options.parquet_after / 4).clamp(TICK_MIN, TICK_MAX)
}

/// For work that the store has failed.
fn backoff(term: &Term) -> Backoff {
    Backoff::new(2 * tick(term), BACKOFF_MAX)
}

async fn maintain(pass: &mut Pass) {
    let term = Arc::clone(&pass.term);
    let mut backoff = backoff(&term);
    let mut collected_at = term.platform.now();
    let mut rewrites = FirstFileRewrites::default();
    while term.is_running() {
        if term.platform.since(collected_at) >= ORPHAN_INTERVAL {
            pass.may_have_orphans = true;
            collected_at = term.platform.now();
        }
        let error = run_once(pass, &mut rewrites).await.err();
        if term.is_running() {
            pass.shared.note_history(None, error.as_ref());
        }
        let wait = match error {
            None => {
                backoff.reset();
                tick(&term)
            }
            Some(error) if error.is_retriable() => backoff.next_wait(),
            // Damage does not heal, and each attempt would cut all other partitions' segments into small files.
            Some(_) => term.options.parquet_after.clamp(BACKOFF_MAX, ORPHAN_INTERVAL),
        };
        term.platform.sleep(wait).await;
    }
}

async fn run_once(pass: &mut Pass, rewrites: &mut FirstFileRewrites) -> Result<()> {
    pass.begin().await?;
    retention::trim(pass).await?;
    let bucket = pass.shared.bucket.clone();
    let _turn = bucket.inner.rewriting.lock().await;
    rewrites.run(pass).await?;
    convert::convert(pass).await?;
    compact::compact(pass).await?;
    merge::merge(pass).await?;
    pass.end()
}
