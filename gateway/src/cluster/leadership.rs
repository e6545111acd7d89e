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
use capture::Backoff;
use futures::FutureExt;
use ids::NodeId;
use parking_lot::Mutex;
use tiered_storage::{Error, Follower, Journal, JournalOptions, Writer};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::coordinator::{Coordinator, Lease};
use super::service::Service;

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

/// A journal's name, with the service that works on it.
pub struct ManagedJournal {
    pub name: String,
    pub service: Arc<dyn Service>,
    /// The service's place among those that are registered.
    pub service_index: usize,
    pub default_options: JournalOptions,
}

impl ManagedJournal {
    pub fn options(&self) -> JournalOptions {
        self.service.journal_options(&self.name, self.default_options.clone())
    }
}

pub struct JournalLeadership {
    pub managed: ManagedJournal,
    pub journal: Journal,
    /// Whether placement gives the journal to this node, and no other holds it.
    is_wanted: watch::Sender<bool>,
    /// Whether this node leads it, and takes requests for it.
    pub is_serving: watch::Sender<bool>,
    /// Since when the store has kept this node from opening the journal, or from committing to it.
    waits_since: Mutex<Option<Instant>>,
    /// Why the last term failed.
    problem: Mutex<Option<String>>,
}

/// What a node of a cluster needs to lead a journal.
pub struct Candidate {
    pub node_id: NodeId,
    pub follower: Follower,
    pub coordinator: Coordinator,
}

struct Serving<'a>(&'a watch::Sender<bool>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

impl JournalLeadership {
    pub fn new(managed: ManagedJournal, journal: Journal) -> Arc<Self> {
        Arc::new(Self {
            managed,
            journal,
            is_wanted: watch::Sender::new(false),
            is_serving: watch::Sender::new(false),
            waits_since: Mutex::default(),
            problem: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.managed.name
    }

    pub fn set_wanted(&self, is_wanted: bool) {
        self.is_wanted.send_if_modified(|was| std::mem::replace(was, is_wanted) != is_wanted);
    }

    pub fn waited_for_store(&self) -> Duration {
        self.waits_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Runs the journal's service until `stop`, and closes it. Dropping this is an unclean stop.
    pub async fn lead(&self, writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        let serving = async {
            self.is_serving.send_replace(true);
            let serving = Serving(&self.is_serving);
            stop.cancelled().await;
            drop(serving);
            pending().await
        };
        tokio::select! {
            // The service is polled first, so it is in place before requests are sent to it.
            biased;
            outcome = self.managed.service.lead(writer, stop.clone()) => outcome,
            error = self.journal.stopped() => Err(error.into()),
            never = serving => never,
        }
    }

    /// Leads whenever the journal is wanted here, until `stop`. Fails if the bucket is no longer this deployment's.
    pub async fn contend(&self, candidate: Candidate, stop: CancellationToken) -> anyhow::Result<()> {
        let mut is_wanted = self.is_wanted.subscribe();
        let mut backoff = Backoff::new(FAILURE_PAUSE, FAILURE_PAUSE_MAX);
        let mut pause = Duration::ZERO;
        loop {
            let acquiring = async {
                if !*is_wanted.borrow() {
                    *self.waits_since.lock() = None;
                }
                drop(is_wanted.wait_for(|is_wanted| *is_wanted).await);
                candidate.coordinator.acquire(self.name()).await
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
            if began.elapsed() > pause {
                backoff.reset();
            }
            pause = backoff.next_delay();
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn term(&self, candidate: &Candidate, lease: &Lease, stop: &CancellationToken) -> anyhow::Result<()> {
        let journal = self.name();
        let resign = stop.child_token();
        let leading = async {
            self.waits_since.lock().get_or_insert_with(Instant::now);
            let opening = async {
                self.managed.service.before_takeover().await;
                let lease = tiered_storage::Lease { node: candidate.node_id, deadline: lease.deadline() };
                candidate.follower.lead(self.managed.options(), lease).await
            };
            let writer = tokio::select! {
                writer = opening => writer?,
                () = resign.cancelled().then(|()| sleep(OPENING_GRACE)) => return Ok(()),
            };
            *self.waits_since.lock() = None;
            *self.problem.lock() = None;
            info!(journal, epoch = self.journal.leader().epoch.0, "leading");
            tokio::select! {
                outcome = self.lead(writer, resign.clone()) => outcome.inspect(|()| info!(journal, "handed over")),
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
        let journal = self.name();
        let cause = error.downcast_ref::<Error>();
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
