//! The task that writes a journal's commits, one at a time, and keeps its lease.
//!
//! A put that failed may have landed, so the same bytes are put again until the number is known to hold this writer's
//! token or a rival's. Any request that finds the next number free shows that no successor has sealed. An idle writer
//! shares one such request with the process's other journals: see `bucket::takeovers`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{Either, select};
use ids::Offset;
use object_store::PutPayload;
use object_store::path::Path;
use uuid::Uuid;

use super::live::LivePartition;
use super::tail::{Rows, Ticket};
use super::{LiveTopic, Shared, Term, encode};
use crate::backoff::Backoff;
use crate::fail_point::fail_point;
use crate::index::recovery::read_commit;
use crate::index::{Commit, Edit, PartitionId, Times};
use crate::layout::envelope;
use crate::store::{Created, Store};
use crate::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const BACKOFF_MAX: Duration = Duration::from_secs(1);
const SLOW_COMMIT: Duration = Duration::from_secs(4);
/// A commit with this much in rows takes turns at being encoded. A smaller one, as of a group, does not wait for those.
const LARGE_COMMIT_BYTES: u64 = 64 << 10;
const RENEWALS_PER_LEASE: u32 = 4;
/// A writer that died between its seal and its announcement serves nothing, but is noticed within this many leases.
const LEASES_PER_OWN_CHECK: u32 = 12;
/// How often a writer that commits to a remote store makes sure that its journal has not been deleted, and how long it waits for that.
const PRESENCE_CHECK: Duration = Duration::from_secs(1);

pub(super) enum Outcome {
    Ours,
    /// Another writer's commit, and the length of its envelope.
    Rival(Box<(Commit, u64)>),
    /// The put failed, and the number was still free afterwards.
    Absent(Error),
    Unknown(Error),
}

pub(super) async fn put_commit(store: &Store, path: &Path, payload: PutPayload, token: Uuid) -> Outcome {
    let failure = match store.create(path, payload).await {
        Ok(Created::New) => return Outcome::Ours,
        Ok(Created::Exists) => Error::conflict(path),
        Err(gone @ Error::Gone { .. }) => return Outcome::Unknown(gone),
        Err(error) => error,
    };
    match read_commit(store, path, None).await {
        Ok((commit, _)) if commit.writer.token == token => Outcome::Ours,
        Ok(theirs) => Outcome::Rival(Box::new(theirs)),
        Err(Error::Missing { .. }) => Outcome::Absent(failure),
        Err(error) if error.is_retriable() => Outcome::Unknown(failure),
        Err(error) => Outcome::Unknown(error),
    }
}

/// The greatest end of each partition: rows may follow a jump in the same commit.
fn last_ends(ends: &[(Arc<LivePartition>, Offset)]) -> Vec<(PartitionId, Offset)> {
    let mut last = BTreeMap::new();
    for (partition, end) in ends {
        last.entry(partition.id).and_modify(|last: &mut Offset| *last = (*last).max(*end)).or_insert(*end);
    }
    last.into_iter().collect()
}

pub(super) struct Committer {
    pub shared: Arc<Shared>,
    pub term: Arc<Term>,
    /// When the lease was last asked for.
    pub asked_at: Instant,
    /// When the store was last asked whether the journal is still there.
    pub present_at: Instant,
    /// The newest takeover of the bucket that existed when a request last found no successor here, and when that was.
    pub checked: Option<(u64, Instant)>,
    /// When, by the journal's clock, the last commit became readable.
    pub readable_ms: u64,
}

impl Committer {
    pub async fn run(mut self) {
        let reason = loop {
            if let Err(reason) = self.step().await {
                break reason;
            }
        };
        let journal = &self.shared.paths.name;
        if matches!(reason, Error::Fenced { .. }) && self.shared.leader.borrow().node.is_some() {
            tracing::warn!(journal, "another node has taken the journal over");
        } else if self.term.is_running() {
            tracing::error!(journal, "{reason}");
        }
        self.term.stop(reason);
    }

    async fn step(&mut self) -> Result<()> {
        let commit_in = self.term.tail.lock().commit_due_in(self.term.platform.now());
        let lease = self.shared.bucket.inner.lease;
        let renew_in =
            lease.map(|lease| (lease / RENEWALS_PER_LEASE).saturating_sub(self.term.platform.since(self.asked_at)));
        if commit_in == Some(Duration::ZERO) {
            return self.commit().await;
        }
        if let (Some(lease), Some(Duration::ZERO)) = (lease, renew_in) {
            return self.renew(lease).await;
        }
        let woken = self.term.commit_due.notified();
        match commit_in.into_iter().chain(renew_in).min() {
            Some(wait) => drop(self.term.platform.timeout(wait, woken).await),
            None => woken.await,
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let (ticket, writer, pending) = self.term.tail.lock().cut(self.term.platform.now());
        let mut ends: Vec<_> = pending.rows.iter().map(|rows| (Arc::clone(&rows.partition), rows.extent.end)).collect();
        ends.extend(pending.ends.iter().cloned());
        let commit = Commit {
            number: shared.index.read().number + 1,
            written_ms: self.term.platform.unix_ms(),
            times: Some(Times { now_ms: self.term.clock.now_ms(), previous_ms: self.readable_ms }),
            postponed: pending.postponed,
            writer,
            topics: pending.topics,
            grown: pending.grown,
            deleted: pending.deleted,
            ends: if pending.ends.is_empty() { Vec::new() } else { last_ends(&ends) },
            state: pending.state,
            edits: pending.edits,
            ..Commit::default()
        };
        let (commit, envelope, payload) = self.encode(commit, pending.rows).await?;

        let path = shared.paths.commits.path(commit.number);
        fail_point("commit.encoded");
        let presence = self.check_presence();
        let (put, presence) = tokio::join!(self.put(&path, payload, commit.writer.token), presence);
        put.and(presence)?;
        fail_point("commit.written");

        // The writer may be dropped while this task is polled, and the partitions are then no longer its own.
        let replica = shared.replica.lock();
        self.term.tail.lock().running()?;
        let number = commit.number;
        self.apply(commit, envelope.len() as u64).map_err(|reason| Error::damaged(path, reason))?;
        self.publish(pending.handles);
        let mut tail = self.term.tail.lock();
        tail.commit(ticket, envelope, &ends);
        let evicted = tail.evict_excess();
        drop(tail);
        shared.commits.send_replace(number);
        drop(replica);
        self.readable_ms = self.term.clock.now_ms();
        self.term.tail_changed.notify_waiters();
        drop(evicted);
        shared.bucket.inner.tail_budget.enforce();
        self.term.progress.notify_waiters();
        Ok(())
    }

    /// A put succeeds in a prefix that was emptied, where no successor could read it. The seal is never deleted.
    fn check_presence(&mut self) -> impl Future<Output = Result<()>> + use<> {
        let is_due = self.shared.bucket.inner.store.is_locked_folder()
            || self.term.platform.since(self.present_at) >= PRESENCE_CHECK;
        if is_due {
            self.present_at = self.term.platform.now();
        }
        let seal = self.shared.index.read().seals.last().copied().filter(|_| is_due);
        let shared = Arc::clone(&self.shared);
        async move {
            let Some(seal) = seal.map(|number| shared.paths.commits.path(number)) else { return Ok(()) };
            match shared.platform().timeout(PRESENCE_CHECK, shared.bucket.inner.store.require(&seal)).await {
                Some(Err(gone @ Error::Gone { .. })) => Err(gone),
                _ => Ok(()),
            }
        }
    }

    fn publish(&self, handles: Vec<(Arc<str>, Option<Arc<LiveTopic>>)>) {
        for (name, handle) in handles {
            self.shared.set_topic(name, handle);
        }
    }

    async fn encode(&self, mut commit: Commit, rows: Vec<Rows>) -> Result<(Commit, Bytes, PutPayload)> {
        let shared = Arc::clone(&self.shared);
        let is_large = rows.iter().map(|rows| rows.memory_bytes).sum::<u64>() >= LARGE_COMMIT_BYTES;
        let _permit = if is_large { self.shared.bucket.inner.encoding.acquire().await.ok() } else { None };
        self.term
            .platform
            .blocking(move || {
                let segments = encode::segments(rows)?;
                (commit.segments, commit.schemas) = (segments.entries, segments.schemas);
                let index = shared.index.read();
                commit.schemas.retain(|id, _| !index.schemas.contains_key(id));
                drop(index);
                let envelope = envelope::encode(&commit)?;
                Ok((commit, envelope.clone(), std::iter::once(envelope).chain(segments.bytes).collect()))
            })
            .await
    }

    fn apply(&self, commit: Commit, envelope_bytes: u64) -> Result<(), String> {
        let removes = commit
            .edits
            .iter()
            .any(|(_, edit)| matches!(edit, Edit::Trim { .. } | Edit::Start { .. } | Edit::Clean { .. }));
        let mut index = self.shared.index.write();
        index.apply(commit, envelope_bytes)?;
        if removes {
            for partition in self.shared.topics.read().values().flat_map(|topic| &topic.partitions) {
                if let Some(history) = index.partitions.get(&partition.id) {
                    partition.follow(history);
                }
            }
        }
        Ok(())
    }

    /// Returns when the commit is durable, or never can be.
    async fn put(&mut self, path: &Path, payload: PutPayload, token: Uuid) -> Result<()> {
        let mut backoff = Backoff::new(FIRST_BACKOFF, BACKOFF_MAX);
        // Only a put made before the commit existed shows that no successor did: a later one may have followed it.
        let mut free_at = self.ask();
        loop {
            let asked = self.ask();
            match self.attempt(path, payload.clone(), token, &mut free_at).await {
                Outcome::Ours => {
                    self.confirm(free_at, None);
                    return Ok(());
                }
                Outcome::Rival(_) | Outcome::Unknown(Error::NewerFormat { .. }) => return Err(self.fenced()),
                Outcome::Unknown(gone @ Error::Gone { .. }) => return Err(gone),
                Outcome::Absent(error) => {
                    free_at = asked;
                    self.confirm(asked, Some(error));
                }
                Outcome::Unknown(error) => self.report(Some(error)),
            }
            self.term.platform.sleep(backoff.next_wait()).await;
        }
    }

    async fn attempt(
        &mut self,
        path: &Path,
        payload: PutPayload,
        token: Uuid,
        free_at: &mut (Ticket, Instant),
    ) -> Outcome {
        let shared = Arc::clone(&self.shared);
        let put = pin!(put_commit(&shared.bucket.inner.store, path, payload, token));
        match select(put, pin!(self.bridge_slow_put(path, free_at))).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((never, _)) => match never {},
        }
    }

    /// Renews the lease while the commit's number is free, and tells of the delay long before the put gives up.
    async fn bridge_slow_put(&mut self, path: &Path, free_at: &mut (Ticket, Instant)) -> Infallible {
        let began = self.term.platform.now();
        let lease = self.shared.bucket.inner.lease;
        let pause = lease.map_or(SLOW_COMMIT, |lease| lease / RENEWALS_PER_LEASE);
        let mut wait = pause;
        loop {
            self.term.platform.sleep(wait).await;
            let asked = self.ask();
            let is_free = lease.is_some()
                && self.term.platform.timeout(pause, self.shared.bucket.inner.store.size(path)).await == Some(Ok(None));
            let is_slow = self.term.platform.since(began) >= SLOW_COMMIT;
            let stalled = is_slow.then(|| Error::no_answer(path, SLOW_COMMIT));
            let stalled = self.term.tail.lock().stalled.clone().or(stalled);
            if is_free {
                *free_at = asked;
                self.confirm(asked, stalled);
            } else {
                self.report(stalled);
            }
            wait = pause.saturating_sub(self.term.platform.since(asked.1));
        }
    }

    /// Renews the lease with a read, so that an idle journal writes nothing.
    async fn renew(&mut self, lease: Duration) -> Result<()> {
        let platform = self.term.platform.clone();
        let next = self.shared.paths.commits.path(self.shared.index.read().number + 1);
        self.ask();
        // A later answer would grant no lease, and commits wait behind this request.
        match platform.timeout(lease, self.look_for_successor(&next, lease)).await {
            Some(Ok(Some(asked))) => self.confirm(asked, None),
            Some(Ok(None)) => return Err(self.fenced()),
            Some(Err(error)) => self.report(Some(error)),
            None => self.report(Some(Error::no_answer(next, lease))),
        }
        Ok(())
    }

    /// When a request was sent that showed no successor. `None` if there is one.
    async fn look_for_successor(&mut self, next: &Path, lease: Duration) -> Result<Option<(Ticket, Instant)>> {
        let bucket = self.shared.bucket.clone();
        let takeovers = &bucket.inner.takeovers;
        let is_recent = |&(_, at): &(u64, Instant)| self.term.platform.since(at) < lease * LEASES_PER_OWN_CHECK;
        if let Some((checked, _)) = self.checked.filter(is_recent).filter(|&(number, _)| number >= takeovers.known()) {
            let newest = takeovers.newest(lease / RENEWALS_PER_LEASE).await?;
            if newest.number <= checked {
                return Ok(Some((Ticket::default(), newest.asked_at)));
            }
        }
        let known = takeovers.known();
        let asked = self.ask();
        if bucket.inner.store.size(next).await?.is_some() {
            return Ok(None);
        }
        self.checked = Some((known, asked.1));
        Ok(Some(asked))
    }

    fn ask(&mut self) -> (Ticket, Instant) {
        self.asked_at = self.term.platform.now();
        (self.term.tail.lock().last_ticket(), self.asked_at)
    }

    fn confirm(&mut self, (ticket, asked_at): (Ticket, Instant), stalled: Option<Error>) {
        if let Some(lease) = self.shared.bucket.inner.lease {
            self.asked_at = asked_at;
            self.term.tail.lock().renew(ticket, asked_at + lease, self.term.platform.now());
            self.term.tail_changed.notify_waiters();
        }
        self.report(stalled);
    }

    fn report(&self, stalled: Option<Error>) {
        self.term.clock.set_running(stalled.is_none());
        let before = std::mem::replace(&mut self.term.tail.lock().stalled, stalled.clone());
        let journal = &self.shared.paths.name;
        match (before, stalled) {
            (None, Some(error)) => tracing::warn!(journal, "commits are stalled, and will be retried: {error}"),
            (Some(_), None) => tracing::info!(journal, "the store answers again"),
            _ => {}
        }
    }

    fn fenced(&self) -> Error {
        Error::Fenced { journal: self.shared.paths.name.clone() }
    }
}
