//! Saves the index now and then, so that start-up reads a bounded number of commits, and deletes what that makes
//! redundant: older snapshots, and commits that hold no segment in use.
//!
//! Two kinds of commit stay. Seals, so that a stalled writer can never create the number after its own last commit.
//! And the snapshot's own commit, so that a journal whose snapshot is lost has a gap, and does not look merely short.

use std::sync::Arc;

use super::{BACKOFF_MAX, backoff, tick};
use crate::Result;
use crate::fail_point::fail_point;
use crate::index::Churn;
use crate::index::recovery::{Snapshot, list};
use crate::journal::{Shared, Term};
use crate::layout::envelope;

/// A snapshot follows this many commits, if they amount to a share of the last snapshot's size,
const COMMITS_MIN: u64 = 256;
const SIZE_SHARE: u64 = 4;
/// or this many in any case.
const COMMITS_MAX: u64 = 2048;
/// A clean stop leaves at most this many commits for the next start to read.
const COMMITS_AT_CLOSE_MAX: u64 = 16;
/// After a snapshot, the task rests this many times as long as it took.
const REST_PER_WORK: u32 = 4;

pub(super) struct Snapshots {
    shared: Arc<Shared>,
    term: Arc<Term>,
    last: Snapshot,
    /// As of the last snapshot.
    churn: Churn,
    /// Whether what the last snapshot made redundant is known to be gone.
    collected: bool,
}

impl Snapshots {
    pub fn new(shared: Arc<Shared>, term: Arc<Term>, last: Snapshot) -> Self {
        Self { shared, term, last, churn: Churn::default(), collected: last.number == 0 }
    }

    pub async fn run(&mut self) {
        let mut backoff = backoff(&self.term);
        while self.term.is_running() {
            let started = self.term.platform.now();
            let wait = match self.step(COMMITS_MAX).await {
                Ok(()) => {
                    backoff.reset();
                    (self.term.platform.since(started) * REST_PER_WORK).clamp(tick(&self.term), BACKOFF_MAX)
                }
                Err(error) => {
                    tracing::warn!(journal = self.shared.paths.name, "old commits are kept for now: {error}");
                    backoff.next_wait()
                }
            };
            self.term.platform.sleep(wait).await;
        }
    }

    pub async fn finish(mut self) -> Result<()> {
        self.step(COMMITS_AT_CLOSE_MAX).await
    }

    async fn step(&mut self, commits_max: u64) -> Result<()> {
        let (commits, churn) = {
            let index = self.shared.index.read();
            (index.number - self.last.number, index.churn)
        };
        let outweighed = churn.envelope_bytes - self.churn.envelope_bytes >= self.last.stored_bytes / SIZE_SHARE;
        let released = churn.released_commits > self.churn.released_commits;
        if commits > 0 && (released || commits >= commits_max || (commits >= COMMITS_MIN && outweighed)) {
            self.save().await?;
        }
        if !self.collected {
            self.collect().await?;
            self.collected = true;
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<()> {
        // A copy, so that commits go on while it is encoded.
        let index = self.shared.index.read().clone();
        let (number, churn) = (index.number, index.churn);
        // Not on the maintenance thread, where it would wait for other journals' work.
        let bytes = self.term.platform.blocking(move || envelope::encode(&index)).await?;
        let stored_bytes = bytes.len() as u64;
        self.shared.bucket.inner.store.put(&self.shared.paths.snapshots.path(number), bytes.into()).await?;
        fail_point("snapshot.written");
        (self.last, self.churn, self.collected) = (Snapshot { number, stored_bytes }, churn, false);
        Ok(())
    }

    async fn collect(&self) -> Result<()> {
        let (store, paths) = (&self.shared.bucket.inner.store, &self.shared.paths);
        for (folder, step) in [(&paths.snapshots, "snapshot"), (&paths.commits, "commit")] {
            let mut numbers = list(store, folder, 0).await?;
            numbers.retain(|&(number, _)| number < self.last.number);
            if step == "commit" {
                let index = self.shared.index.read();
                numbers.retain(|(number, _)| !index.holders.contains_key(number) && !index.seals.contains(number));
            }
            self.shared.delete(numbers.into_iter().map(|(number, _)| folder.path(number)).collect(), step).await?;
        }
        Ok(())
    }
}
