//! Taking a journal over.
//!
//! A writer only ever creates the number after its own last commit. A seal takes exactly that number, and is never
//! deleted, so the earlier writer fails at its next commit however long it has stalled.

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::committer::{Outcome, put_commit};
use crate::fail_point::fail_point;
use crate::index::recovery::{self, Snapshot};
use crate::index::{Commit, Index, Standing, now_ms};
use crate::layout::envelope;
use crate::layout::paths::JournalPaths;
use crate::{Bucket, Error, JournalOptions, Result};

/// How many commits of a running writer a new one may lose the race to.
const RACES_MAX: usize = 1000;
/// How many times a put whose outcome is unknown is repeated before the caller is told.
const FAILURES_MAX: usize = 3;

pub(super) struct Sealed {
    pub index: Index,
    pub snapshot: Snapshot,
    /// When the last request that showed no successor was sent.
    pub confirmed_at: Instant,
}

pub(super) async fn seal(bucket: &Bucket, paths: &JournalPaths, options: &JournalOptions) -> Result<Sealed> {
    let store = &bucket.inner.store;
    let (mut index, mut snapshot) = recovery::recover(store, paths).await?;
    let (token, mut failures) = (Uuid::new_v4(), 0);
    for _ in 0..RACES_MAX {
        // Creating a topic is a decision, so a journal without one has served nothing.
        let served_ahead = !index.standing.clean && !index.topics.is_empty();
        let earlier_lease = Duration::from_millis(if served_ahead { index.standing.lease_ms } else { 0 });
        let standing = succeed(&index.standing, served_ahead, token, options.reserve, bucket.inner.lease);
        let seal = Commit { number: index.number + 1, written_ms: now_ms(), standing, ..Commit::default() };
        let (path, bytes, mut confirmed_at) =
            (paths.commits.path(seal.number), envelope::encode(&seal)?, Instant::now());
        let (commit, envelope_bytes) = match put_commit(store, &path, bytes.clone().into(), token).await {
            Outcome::Ours => (seal, bytes.len() as u64),
            Outcome::Rival(theirs) => *theirs,
            Outcome::Absent(error) | Outcome::Unknown(error) => {
                failures += 1;
                if failures == FAILURES_MAX || !error.is_retriable() {
                    return Err(error);
                }
                continue;
            }
        };
        let won = commit.standing.token == token;
        // If this process stalled after recovering, the number may have been free only because it was collected.
        if won && recovery::newest_snapshot(store, paths).await?.number >= commit.number {
            (index, snapshot) = recovery::recover(store, paths).await?;
            continue;
        }
        index.apply(commit, envelope_bytes).map_err(|reason| Error::damaged(&path, reason))?;
        if !won {
            continue;
        }
        fail_point("seal.written");
        if !earlier_lease.is_zero() {
            tracing::info!(journal = paths.name, "the last stop was unclean: waiting out its {earlier_lease:?} lease");
            // The margin covers clocks that run at different rates.
            tokio::time::sleep(earlier_lease + earlier_lease / 20).await;
            confirmed_at = Instant::now();
            if store.size(&paths.commits.path(index.number + 1)).await?.is_some() {
                return Err(Error::Fenced { journal: paths.name.clone() });
            }
        }
        return Ok(Sealed { index, snapshot, confirmed_at });
    }
    Err(Error::refused(format!("another process commits to {} too fast to be taken over; stop it", paths.name)))
}

fn succeed(old: &Standing, served_ahead: bool, token: Uuid, reserve: u32, lease: Option<Duration>) -> Standing {
    let epoch = old.epoch.saturating_add(1);
    let lease_ms = lease.map_or(0, |lease| lease.as_millis() as u64);
    let mut new = Standing { token, epoch, record_epoch: epoch, clean: false, reserve, lease_ms, ..old.clone() };
    if served_ahead {
        new.record_epoch = old.record_epoch;
        new.reserve = reserve.max(old.reserve);
        new.lease_ms = lease_ms.max(old.lease_ms);
    }
    new
}
