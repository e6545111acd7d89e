//! Taking a journal over.
//!
//! A writer only ever creates the number after its own last commit. A seal takes exactly that number, and is never
//! deleted, so the earlier writer fails at its next commit however long it has stalled.
//!
//! Until then it may serve, so the seal is announced and its lease is waited out. Between two nodes of a cluster the coordinator has done that.

use std::time::{Duration, Instant};

use super::committer::{Outcome, put_commit};
use super::{Lease, Shared};
use crate::fail_point::fail_point;
use crate::index::recovery::{self, Snapshot};
use crate::index::{Commit, Index, Times, WriterState};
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
    let store = &shared.bucket.inner.store;
    let paths = &shared.paths;
    let platform = shared.platform();
    let check_lease = || match lease {
        Some(lease) if !lease.is_held(platform.now()) => Err(Error::Fenced { journal: paths.name.clone() }),
        _ => Ok(()),
    };
    let mut index = shared.index.read().clone();
    if let Some(&earlier) = index.seals.last() {
        store.require(&paths.commits.path(earlier)).await?;
    }
    let own = WriterState {
        token: platform.uuid(),
        node: lease.map(|lease| lease.node),
        deployment: shared.bucket.deployment(),
        reserve: options.reserve,
        ..WriterState::default()
    };
    let mut failures = 0;
    for _ in 0..RACES_MAX {
        check_lease()?;
        if index.writer.deployment > own.deployment {
            return Err(Error::TakenOver);
        }
        let (seal, earlier_lease) = next_seal(shared, &index, own.clone());
        let path = paths.commits.path(seal.number);
        let bytes = envelope::encode(&seal)?;
        let mut confirmed_at = platform.now();
        let (commit, envelope_bytes) = match put_commit(store, &path, bytes.clone().into(), own.token).await {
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
        let won = commit.writer.token == own.token;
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
        shared.bucket.inner.takeovers.announce().await?;
        fail_point("seal.announced");
        // A node that froze on its way here may have sealed against the lease's next holder, which still serves.
        check_lease()?;
        if !earlier_lease.is_zero() {
            confirmed_at = wait_out(shared, earlier_lease, index.number).await?;
        }
        return Ok(Sealed { index, snapshot, confirmed_at });
    }
    Err(Error::refused(format!("another process commits to {} too fast to be taken over; stop it", paths.name)))
}

/// The seal that follows the last commit of `index`, and how long that commit's writer may still serve after it.
fn next_seal(shared: &Shared, index: &Index, own: WriterState) -> (Commit, Duration) {
    // Creating a topic is a decision, so a journal without one has served nothing.
    let served_ahead = !index.writer.clean && !index.topics.is_empty();
    let writer = succeed(&index.writer, served_ahead, own, shared.bucket.inner.lease);
    let must_wait = served_ahead && !writer.coordinated;
    let earlier_lease = Duration::from_millis(if must_wait { index.writer.lease_ms } else { 0 });
    let written_ms = shared.platform().unix_ms();
    // The clock starts at the date, by which format 1 kept its times.
    let clock_ms = if index.clock_ms > 0 { index.clock_ms } else { written_ms };
    let times = Some(Times { now_ms: clock_ms, previous_ms: clock_ms });
    (Commit { number: index.number + 1, written_ms, times, writer, ..Commit::default() }, earlier_lease)
}

/// Returns when a request then showed that the commit `seal` has no successor.
async fn wait_out(shared: &Shared, lease: Duration, seal: u64) -> Result<Instant> {
    tracing::info!(journal = shared.paths.name, "the last stop was unclean: waiting out its {lease:?} lease");
    // The margin covers clocks that run at different rates.
    shared.platform().sleep(lease + lease / 20).await;
    let asked_at = shared.platform().now();
    match shared.bucket.inner.store.size(&shared.paths.commits.path(seal + 1)).await? {
        Some(_) => Err(Error::Fenced { journal: shared.paths.name.clone() }),
        None => Ok(asked_at),
    }
}

/// `own` has the new writer's token, node, deployment and reserve.
fn succeed(old: &WriterState, served_ahead: bool, own: WriterState, lease: Option<Duration>) -> WriterState {
    let epoch = old.epoch.next();
    let mut new = WriterState {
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
        new.ceilings.clone_from(&old.ceilings);
        new.lease_ms = new.lease_ms.max(old.lease_ms);
        // Another deployment has another coordinator, which has waited for nobody.
        new.coordinated &= old.coordinated && old.deployment == new.deployment;
    }
    new
}
