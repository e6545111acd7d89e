//! One writer's time as a journal's leader: what it shares with its background tasks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ids::{Epoch, NodeId};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::clock::RetentionClock;
use super::stream::Followers;
use super::tail::{Tail, Ticket, Urgency};
use crate::index::{Edit, PartitionId};
use crate::{Error, JournalOptions, Platform, Result, Unavailable};

/// How long a question about the end waits for a commit in flight, before it is left to be asked again.
const DOUBT_WAIT: Duration = Duration::from_secs(1);

/// A node's lease on a journal, from a cluster's coordinator. The bucket's own lease applies as well.
#[derive(Debug, Clone)]
pub struct Lease {
    pub node: NodeId,
    /// No other node can hold the lease before this. It may pass and then move on, if none took it meanwhile.
    pub deadline: watch::Receiver<Instant>,
}

impl Lease {
    pub(super) fn is_held(&self, now: Instant) -> bool {
        now < *self.deadline.borrow()
    }
}

pub(crate) struct Term {
    journal: String,
    pub options: JournalOptions,
    pub epoch: Epoch,
    pub clock: RetentionClock,
    pub platform: Platform,
    pub(super) tail: Mutex<Tail>,
    /// Wakes the committer when a commit becomes due, or due sooner.
    pub(super) commit_due: Notify,
    /// Signalled after every commit, and when the writer stops.
    pub(super) progress: Notify,
    /// Signalled whenever there may be more to send to followers.
    pub(super) tail_changed: Notify,
    pub(super) followers: Followers,
}

impl Term {
    pub(super) fn new(journal: &str, options: JournalOptions, tail: Tail, clock_ms: u64, platform: Platform) -> Self {
        Self {
            journal: journal.to_owned(),
            options,
            epoch: tail.writer.epoch,
            clock: RetentionClock::starting_at(clock_ms, platform.clone()),
            platform,
            tail: Mutex::new(tail),
            commit_due: Notify::new(),
            progress: Notify::new(),
            tail_changed: Notify::new(),
            followers: Followers::default(),
        }
    }

    /// Commits all that is pending now, at once.
    pub fn committed(self: &Arc<Self>) -> impl Future<Output = Result<()>> + Send + use<> {
        self.committed_with(Urgency::Now)
    }

    pub(super) fn committed_with(
        self: &Arc<Self>,
        urgency: Urgency,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let ticket = self.tail.lock().hurry(urgency, self.platform.now());
        self.commit_due.notify_one();
        let term = Arc::clone(self);
        async move { term.reached(ticket).await }
    }

    /// Waits until this node serves all that others can have read from the bucket. A put lands before it is answered.
    pub(super) async fn catch_up_with_bucket(&self) -> Result<(), Unavailable> {
        let ticket = self.tail.lock().ahead();
        let reached = self.platform.timeout(DOUBT_WAIT, self.reached(ticket)).await;
        reached.ok_or(Unavailable::CommitInDoubt)?.map_err(|_| Unavailable::Stopped)
    }

    async fn reached(&self, ticket: Ticket) -> Result<()> {
        loop {
            let progress = self.progress.notified();
            if self.tail.lock().is_committed(ticket)? {
                return Ok(());
            }
            progress.await;
        }
    }

    /// Commits changes to history.
    pub async fn edit(self: &Arc<Self>, edits: Vec<(PartitionId, Edit)>) -> Result<()> {
        self.change(false, Urgency::Now, |tail| tail.pending.edits.extend(edits));
        self.committed().await
    }

    pub fn is_running(&self) -> bool {
        self.tail.lock().running().is_ok()
    }

    /// Makes a change that is committed at once, and served only then.
    pub(super) fn decide(&self, change: impl FnOnce(&mut Tail)) {
        self.change(true, Urgency::Now, change);
    }

    /// Makes one atomic change to the tail.
    pub(super) fn change(&self, decision: bool, urgency: Urgency, change: impl FnOnce(&mut Tail)) {
        let mut tail = self.tail.lock();
        let due_sooner = tail.change(decision, urgency, self.platform.now(), change);
        let evicted = tail.evict_excess();
        drop(tail);
        self.tail_changed.notify_waiters();
        drop(evicted);
        if due_sooner {
            self.commit_due.notify_one();
        }
    }

    /// Asks for a commit at once and waits for the next one to finish, unless the tail is `ready` or stopped.
    pub(super) async fn next_commit(&self, ready: impl Fn(&Tail) -> bool) {
        let progress = self.progress.notified();
        {
            let mut tail = self.tail.lock();
            if ready(&tail) || tail.running().is_err() {
                return;
            }
            tail.hurry(Urgency::Now, self.platform.now());
        }
        self.commit_due.notify_one();
        progress.await;
    }

    /// Nothing more is appended, released or committed. The first reason stays.
    pub(super) fn stop(&self, reason: Error) {
        self.tail.lock().stop(reason);
        self.progress.notify_waiters();
        self.tail_changed.notify_waiters();
    }

    pub(super) async fn stopped(&self) -> Error {
        loop {
            let progress = self.progress.notified();
            if let Err(reason) = self.tail.lock().running() {
                return reason;
            }
            progress.await;
        }
    }

    pub(super) fn closed(&self) -> Error {
        Error::Closed { journal: self.journal.clone() }
    }
}
