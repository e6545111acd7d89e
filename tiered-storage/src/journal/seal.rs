//! Taking a journal over.
//!
//! A writer only ever creates the number after its own last commit. A seal takes exactly that number, and is never
//! deleted, so the earlier writer fails at its next commit however long it has stalled.
//!
//! Until then it may serve, so its lease is waited out. Between two nodes of a cluster the coordinator has done that.

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::committer::{Outcome, put_commit};
use super::{Lease, Shared};
use crate::fail_point::fail_point;
use crate::index::recovery::{self, Snapshot};
use crate::index::{Commit, Index, Standing, Times, now_ms};
use crate::layout::envelope;
use crate::{Error, JournalOptions, Result};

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

pub(super) async fn seal(shared: &Shared, options: &JournalOptions, lease: Option<&Lease>) -> Result<Sealed> {
    let (bucket, paths, mut index) = (&shared.bucket.inner, &shared.paths, shared.index.read().clone());
    let (store, node) = (&bucket.store, lease.map(|lease| lease.node));
    let check_lease = || match lease {
        Some(lease) if !lease.is_held(Instant::now()) => Err(Error::Fenced { journal: paths.name.clone() }),
        _ => Ok(()),
    };
    if let Some(&earlier) = index.seals.last() {
        store.require(&paths.commits.path(earlier)).await?;
    }
    let deployment = shared.bucket.deployment();
    let (token, mut failures) = (Uuid::new_v4(), 0);
    for _ in 0..RACES_MAX {
        check_lease()?;
        if index.standing.deployment > deployment {
            return Err(Error::TakenOver);
        }
        // Creating a topic is a decision, so a journal without one has served nothing.
        let served_ahead = !index.standing.clean && !index.topics.is_empty();
        let own = Standing { token, node, deployment, reserve: options.reserve, ..Standing::default() };
        let standing = succeed(&index.standing, served_ahead, own, bucket.lease);
        let must_wait = served_ahead && !standing.coordinated;
        let earlier_lease = Duration::from_millis(if must_wait { index.standing.lease_ms } else { 0 });
        // The clock starts at the date, by which format 1 kept its times.
        let clock_ms = Some(index.clock_ms).filter(|known| *known > 0).unwrap_or_else(now_ms);
        let times = Some(Times { now_ms: clock_ms, previous_ms: clock_ms });
        let seal = Commit { number: index.number + 1, written_ms: now_ms(), times, standing, ..Commit::default() };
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
        let snapshot = if won { recovery::newest_snapshot(store, paths).await? } else { Snapshot::default() };
        // If this process stalled after recovering, the number may have been free only because it was collected.
        if snapshot.number >= commit.number {
            (index, _) = recovery::recover(store, paths).await?;
            continue;
        }
        index.apply(commit, envelope_bytes).map_err(|reason| Error::damaged(&path, reason))?;
        if !won {
            continue;
        }
        fail_point("seal.written");
        // A node that froze on its way here may have sealed against the lease's next holder, which still serves.
        check_lease()?;
        if !earlier_lease.is_zero() {
            confirmed_at = wait_out(shared, earlier_lease, index.number).await?;
        }
        return Ok(Sealed { index, snapshot, confirmed_at });
    }
    Err(Error::refused(format!("another process commits to {} too fast to be taken over; stop it", paths.name)))
}

/// Returns when a request then showed that the commit `seal` has no successor.
async fn wait_out(shared: &Shared, lease: Duration, seal: u64) -> Result<Instant> {
    tracing::info!(journal = shared.paths.name, "the last stop was unclean: waiting out its {lease:?} lease");
    // The margin covers clocks that run at different rates.
    tokio::time::sleep(lease + lease / 20).await;
    let asked_at = Instant::now();
    match shared.bucket.inner.store.size(&shared.paths.commits.path(seal + 1)).await? {
        Some(_) => Err(Error::Fenced { journal: shared.paths.name.clone() }),
        None => Ok(asked_at),
    }
}

/// `own` has the new writer's token, node, deployment and reserve.
fn succeed(old: &Standing, served_ahead: bool, own: Standing, lease: Option<Duration>) -> Standing {
    let epoch = old.epoch.saturating_add(1);
    let mut new = Standing {
        epoch,
        record_epoch: epoch,
        lease_ms: lease.map_or(0, |lease| lease.as_millis() as u64),
        coordinated: own.node.is_some(),
        fingerprint: old.fingerprint.clone(),
        jumps: old.jumps,
        ..own
    };
    if served_ahead {
        new.record_epoch = old.record_epoch;
        new.reserve = new.reserve.max(old.reserve);
        new.lease_ms = new.lease_ms.max(old.lease_ms);
        // Another deployment has another coordinator, which has waited for nobody.
        new.coordinated &= old.coordinated && old.deployment == new.deployment;
    }
    new
}
