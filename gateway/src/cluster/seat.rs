//! One journal on this node: followed, or led for a term.
//!
//! A term's writer is opened after its lease is acquired, and stopped before the lease is released. Its successor can
//! therefore start at once, and finds every change that was served either committed or still in the database's log.
//! A lease that lapses does not end the term, since nobody may be there to take over: the writer then serves only
//! what it has committed, and the first commit after a successor's seal fails.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use futures::FutureExt;
use parking_lot::Mutex;
use tiered_storage::{Error, Follower, Journal, Writer};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::coordinator::{Coordinator, Lease};
use super::duties::Duties;
use super::names::Name;

/// How long the last commit of a handover may take. After that the stop is an unclean one, which is safe.
const HANDOVER_MAX: Duration = Duration::from_secs(10);
/// How long a term that is given up while it opens may go on to close. A seal that is left alone reads as a crash.
const OPENING_GRACE: Duration = Duration::from_secs(1);
/// How long a writer goes on that reaches neither its store nor the coordinator. It would never learn of a successor,
/// and would keep taking the database's connection from it.
const ISOLATION_MAX: Duration = Duration::from_secs(3);
const STORE_CHECK: Duration = Duration::from_millis(250);
/// Between requests for a lease that is not given.
const ACQUIRE_PAUSE: Duration = Duration::from_millis(100);
/// After a term that failed. It doubles while they fail at once.
const FAILURE_PAUSE: Duration = Duration::from_millis(250);
const FAILURE_PAUSE_MAX: Duration = Duration::from_secs(16);

pub struct Seat {
    pub name: Name,
    pub journal: Journal,
    /// Whether placement gives the journal to this node, and no other holds it.
    pub is_wanted: watch::Sender<bool>,
    /// Whether this node leads it, and takes requests for it.
    pub is_serving: watch::Sender<bool>,
    /// Since when the store has kept this node from opening the journal, or from committing to it.
    waits_since: Mutex<Option<Instant>>,
    /// Why the last term failed.
    problem: Mutex<Option<String>>,
}

/// What a node of a cluster needs to lead a journal.
pub struct Candidate {
    pub node_id: i32,
    pub follower: Follower,
    pub coordinator: Coordinator,
    pub duties: Arc<Duties>,
}

struct Serving<'a>(&'a watch::Sender<bool>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

impl Seat {
    pub fn new(name: Name, journal: Journal) -> Arc<Self> {
        let (is_wanted, is_serving, waits_since, problem) = Default::default();
        Arc::new(Self { name, journal, is_wanted, is_serving, waits_since, problem })
    }

    pub fn waited_for_store(&self) -> Duration {
        self.waits_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Does the journal's work until `stop`, and closes it. Dropping this is an unclean stop.
    pub async fn lead(&self, duties: &Duties, writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        let serving = async {
            self.is_serving.send_replace(true);
            let serving = Serving(&self.is_serving);
            stop.cancelled().await;
            drop(serving);
            pending().await
        };
        tokio::select! {
            // The duty is polled first, so it is in place before requests are sent to it.
            biased;
            outcome = duties.lead(&self.name, writer, stop.clone()) => outcome,
            error = self.journal.stopped() => Err(error.into()),
            never = serving => never,
        }
    }

    /// Leads whenever the journal is wanted here, until `stop`. Fails if the bucket is no longer this deployment's.
    pub async fn contend(&self, candidate: Candidate, stop: CancellationToken) -> anyhow::Result<()> {
        let (journal, mut is_wanted, mut pause) = (self.name.to_string(), self.is_wanted.subscribe(), FAILURE_PAUSE);
        loop {
            let acquiring = async {
                if !*is_wanted.borrow() {
                    *self.waits_since.lock() = None;
                }
                drop(is_wanted.wait_for(|is_wanted| *is_wanted).await);
                candidate.coordinator.acquire(&journal).await
            };
            let Some(acquired) = stop.run_until_cancelled(acquiring).await else { return Ok(()) };
            let Ok(Some(lease)) = acquired else {
                sleep(ACQUIRE_PAUSE).await;
                continue;
            };
            let began = Instant::now();
            let outcome = self.term(&candidate, &lease, &stop).await;
            let is_leased = holds(&lease);
            drop(lease);
            let Err(error) = outcome else { continue };
            if matches!(error.downcast_ref(), Some(Error::TakenOver | Error::Gone { .. })) {
                return Err(error);
            }
            self.report(&error, is_leased);
            pause = if began.elapsed() > pause { FAILURE_PAUSE } else { FAILURE_PAUSE_MAX.min(2 * pause) };
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn term(&self, candidate: &Candidate, lease: &Lease, stop: &CancellationToken) -> anyhow::Result<()> {
        let Candidate { node_id, follower, duties, .. } = candidate;
        let (journal, resign) = (self.name.to_string(), stop.child_token());
        let leading = async {
            self.waits_since.lock().get_or_insert_with(Instant::now);
            let opening = async {
                duties.prepare(&self.name).await;
                let lease = tiered_storage::Lease { node: *node_id, deadline: lease.deadline() };
                follower.lead(duties.journal_options(&self.name), lease).await
            };
            let writer = tokio::select! {
                writer = opening => writer?,
                () = resign.cancelled().then(|()| sleep(OPENING_GRACE)) => return Ok(()),
            };
            (*self.waits_since.lock(), *self.problem.lock()) = (None, None);
            info!(journal, epoch = self.journal.leader().epoch, "leading");
            tokio::select! {
                outcome = self.lead(duties, writer, resign.clone()) => outcome.inspect(|()| info!(journal, "handed over")),
                () = self.until_hopeless(lease, &resign) => bail!("the store does not answer"),
            }
        };
        let resigning = async {
            let mut is_wanted = self.is_wanted.subscribe();
            tokio::select! {
                _ = is_wanted.wait_for(|is_wanted| !is_wanted) => {}
                () = lease.lost() => {}
                () = resign.cancelled() => {}
            }
            resign.cancel();
            sleep(HANDOVER_MAX).await;
        };
        tokio::select! {
            outcome = leading => outcome,
            () = resigning => Err(anyhow!("its last commit took over {HANDOVER_MAX:?}")),
        }
    }

    /// Notes for how long commits are stalled, and returns when the writer should not wait for them any more.
    async fn until_hopeless(&self, lease: &Lease, resign: &CancellationToken) {
        loop {
            sleep(STORE_CHECK).await;
            let is_stalled = self.journal.status().stalled.is_some();
            self.note_stalled(is_stalled);
            if (resign.is_cancelled() || !holds(lease)) && self.waited_for_store() > ISOLATION_MAX {
                return;
            }
        }
    }

    fn note_stalled(&self, is_stalled: bool) {
        let mut since = self.waits_since.lock();
        *since = is_stalled.then(|| since.unwrap_or_else(Instant::now));
    }

    fn report(&self, error: &anyhow::Error, is_leased: bool) {
        let (journal, cause) = (self.name.to_string(), error.downcast_ref::<Error>());
        // A damaged journal is no reason for the node to give up its others.
        self.note_stalled(cause.is_some_and(Error::is_retriable));
        let problem = match cause {
            Some(Error::Fenced { .. }) if !is_leased => return info!(journal, "another node has taken over"),
            Some(Error::Fenced { .. }) => {
                "a process without its lease took it over; check that all that use the bucket \
                have the same `cluster.coordinator` and `cluster.name`"
                    .to_owned()
            }
            _ => format!("{error:#}"),
        };
        warn!(journal, "no longer leading: {problem}");
        *self.problem.lock() = Some(problem);
    }
}

fn holds(lease: &Lease) -> bool {
    Instant::now() < *lease.deadline().borrow()
}
