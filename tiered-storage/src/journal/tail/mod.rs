//! The tail: what is appended but not committed, and when it may be served. A state machine without I/O.
//!
//! Every change takes the next ticket. Tickets are committed in order, and released to readers in order. A ticket is
//! released once it is committed; or before, if no decision up to it is uncommitted and the lease was held after it.

mod ceilings;
mod events;
mod schedule;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use bytes::Bytes;
use ids::{Epoch, Offset};
use uuid::Uuid;

use self::ceilings::Ceilings;
use self::events::RecentCommits;
pub(super) use self::events::{Cursor, TailEvent};
use self::schedule::Schedule;
pub(super) use self::schedule::Urgency;
use super::live::LivePartition;
use super::{Lease, LiveTopic, Status};
use crate::block::Extent;
use crate::bucket::budget::{Eviction, TailAccount, TailSize};
use crate::index::{Edit, Index, PartitionId, TopicEntry, WriterState};
use crate::layout::transaction_columns::{InTransaction, TransactionColumns};
use crate::{Error, JournalOptions, Result, Unavailable};

/// A commit starts when one part in this many of the tail's room waits for one, so that appends go on while it is written.
const COMMITS_PER_TAIL: u64 = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// Rows on their way into a partition.
pub(super) struct Rows {
    pub partition: Arc<LivePartition>,
    pub batch: RecordBatch,
    pub extent: Extent,
    pub leader_epoch: Epoch,
    pub memory_bytes: u64,
}

/// What the next commit holds.
#[derive(Default)]
pub(super) struct Pending {
    pub topics: Vec<TopicEntry>,
    pub grown: Vec<(Uuid, PartitionId)>,
    pub deleted: Vec<Uuid>,
    /// What readers will find under each name, in the order of the changes.
    pub handles: Vec<(Arc<str>, Option<Arc<LiveTopic>>)>,
    pub rows: Vec<Rows>,
    pub postponed: BTreeMap<PartitionId, u64>,
    pub ends: Vec<(Arc<LivePartition>, Offset)>,
    pub state: BTreeMap<String, Option<Bytes>>,
    pub edits: Vec<(PartitionId, Edit)>,
    memory_bytes: u64,
}

struct Resident {
    ticket: Ticket,
    partition: Arc<LivePartition>,
    offsets: Range<Offset>,
    memory_bytes: u64,
    arrived_at: Instant,
}

pub(super) struct Tail {
    account: TailAccount,
    reserve: u32,
    ceilings: Ceilings,
    schedule: Schedule,
    /// As of the last ticket.
    pub writer: WriterState,
    pub pending: Pending,
    last: Ticket,
    /// When `last` was taken.
    changed_at: Instant,
    committed: Ticket,
    commits: RecentCommits,

    /// The last ticket of a commit that other nodes could read from the bucket before all of it was served here.
    ahead: Ticket,
    decisions: VecDeque<Ticket>,
    /// The last ticket after which the lease was held.
    leased: Ticket,
    /// `None` for a lease that does not run out.
    lease_until: Option<Instant>,
    /// In a cluster, this must be held too.
    coordinator_lease: Option<Lease>,
    /// The ticket that passed the horizon.
    settled_at: Option<Ticket>,
    /// Ends of partitions that are not yet released.
    held: VecDeque<(Ticket, Arc<LivePartition>, Offset)>,
    /// Every batch in memory, oldest first.
    resident: VecDeque<Resident>,
    evicted_batches: u64,
    size: TailSize,
    /// Whether an append found no room since the last commit.
    pub append_waits: bool,
    pub stalled: Option<Error>,
    stopped: Option<Error>,
}

impl Tail {
    pub fn new(
        options: &JournalOptions,
        account: TailAccount,
        index: &Index,
        lease_until: Option<Instant>,
        coordinator_lease: Option<Lease>,
        is_remote: bool,
        now: Instant,
    ) -> Self {
        let writer = index.writer.clone();
        Self {
            account,
            reserve: options.reserve,
            ceilings: Ceilings::new(options.reserve, options.commit_interval, &writer.ceilings, now),
            schedule: Schedule::new(options, is_remote),
            settled_at: (writer.record_epoch == writer.epoch).then_some(Ticket(0)),
            writer,
            pending: Pending::default(),
            last: Ticket(0),
            changed_at: now,
            committed: Ticket(0),
            commits: RecentCommits::after(index.number),

            ahead: Ticket(0),
            decisions: VecDeque::new(),
            leased: Ticket(0),
            lease_until,
            coordinator_lease,
            held: VecDeque::new(),
            resident: VecDeque::new(),
            evicted_batches: 0,
            size: TailSize::default(),
            append_waits: false,
            stalled: None,
            stopped: None,
        }
    }

    pub fn running(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), Err)
    }

    pub fn stop(&mut self, reason: Error) {
        self.stopped.get_or_insert(reason);
    }

    /// Anything fits in a tail with nothing uncommitted: one row may be larger than the limit.
    ///
    /// Rows behind a decision get only half of it. Otherwise they would push out those that have just been released.
    pub fn has_room(&self, bytes: u64) -> bool {
        let max_bytes = self.account.uncommitted_max_bytes();
        let max_bytes = if self.decisions.is_empty() { max_bytes } else { max_bytes / 2 };
        self.size.uncommitted_bytes == 0 || self.size.uncommitted_bytes + bytes <= max_bytes
    }

    /// Makes one atomic change. Returns whether the next commit is now due sooner.
    pub fn change(&mut self, decision: bool, urgency: Urgency, now: Instant, change: impl FnOnce(&mut Self)) -> bool {
        self.last.0 += 1;
        self.changed_at = now;
        if decision {
            self.decisions.push_back(self.last);
        }
        change(self);
        if self.holds_lease(now) {
            self.leased = self.last;
        }
        let is_large = self.pending.memory_bytes >= self.account.uncommitted_max_bytes() / COMMITS_PER_TAIL;
        let is_sooner = self.schedule.add(if is_large { Urgency::Now } else { urgency }, now);
        self.release() || is_sooner
    }

    /// Within a change: gives the rows their offsets.
    pub fn push(&mut self, mut rows: Rows) {
        rows.leader_epoch = self.writer.record_epoch;
        rows.extent = rows.partition.push(rows.batch.clone(), rows.extent, rows.leader_epoch);
        self.held.push_back((self.last, Arc::clone(&rows.partition), rows.extent.end));
        self.resident.push_back(Resident {
            ticket: self.last,
            partition: Arc::clone(&rows.partition),
            offsets: rows.extent.first..rows.extent.end,
            memory_bytes: rows.memory_bytes,
            arrived_at: self.changed_at,
        });
        self.size.resident_bytes += rows.memory_bytes;
        self.size.uncommitted_bytes += rows.memory_bytes;
        self.pending.memory_bytes += rows.memory_bytes;
        if let Some(columns) = TransactionColumns::of(&rows.batch) {
            let InTransaction { producer, marker, .. } = columns.at(0);
            let edit = Edit::Transaction { producer, offset: rows.extent.first, marker };
            self.pending.edits.push((rows.partition.id, edit));
        }
        self.pending.rows.push(rows);
    }

    /// Within a decision: skips every offset that an earlier writer may have served, and at least `min_offsets`.
    pub fn jump<'a>(&mut self, partitions: impl Iterator<Item = &'a Arc<LivePartition>>, min_offsets: u32) {
        self.pending.ends.clear();
        for partition in partitions {
            let ceiling = self.writer.ceilings.get(&partition.id).copied().unwrap_or_default();
            let end = partition.skip(self.writer.reserve.max(min_offsets), ceiling);
            self.held.push_back((self.last, Arc::clone(partition), end));
            self.pending.ends.push((Arc::clone(partition), end));
        }
        self.writer.jumps += 1;
        self.settle();
    }

    /// Within a decision: the rows from here on were never served by another writer.
    pub fn settle(&mut self) {
        self.settled_at.get_or_insert(self.last);
        self.writer.record_epoch = self.writer.epoch;
        self.writer.reserve = self.reserve;
        self.writer.coordinated = self.coordinator_lease.is_some();
    }

    pub fn is_settled(&self) -> bool {
        self.settled_at.is_some()
    }

    /// Call after a change or a commit: keeps the tail to its own limit, and tells the budget its size.
    pub fn evict_excess(&mut self) -> Vec<RecordBatch> {
        self.evict(Eviction::down_to(self.account.tail_max_bytes))
    }

    /// Takes committed batches out of memory. The caller drops them outside the lock.
    pub fn evict(&mut self, eviction: Eviction) -> Vec<RecordBatch> {
        let mut evicted = Vec::new();
        // While the store fails, memory may be the only place that old rows can be read from.
        if eviction.is_by_age() && self.stalled.is_some() {
            return evicted;
        }
        while let Some(batch) = self.resident.pop_front_if(|batch| {
            batch.ticket <= self.committed && eviction.takes(self.size.resident_bytes, batch.arrived_at)
        }) {
            self.size.resident_bytes -= batch.memory_bytes;
            self.evicted_batches += 1;
            evicted.extend(batch.partition.evict(batch.offsets.end));
        }
        if eviction.is_by_age() && !evicted.is_empty() {
            self.resident.shrink_to(2 * self.resident.len());
            self.commits.forget_before(self.resident.front().map_or(self.committed, |oldest| oldest.ticket));
        }
        self.account.record(self.size);
        evicted
    }

    /// Brings the commit of all that is pending forward, and returns the last ticket.
    pub fn hurry(&mut self, urgency: Urgency, now: Instant) -> Ticket {
        self.schedule.hurry(urgency, now);
        self.last
    }

    pub fn last_ticket(&self) -> Ticket {
        self.last
    }

    /// An error if it never will be.
    pub fn is_committed(&self, ticket: Ticket) -> Result<bool> {
        if ticket <= self.committed { Ok(true) } else { self.running().map(|()| false) }
    }

    /// How long until the next commit is due. `None` if there is nothing to commit.
    pub fn commit_due_in(&self, now: Instant) -> Option<Duration> {
        let quiet_in = self.ceilings.quiet_in(now).filter(|_| self.is_settled());
        self.schedule.due_in(now).into_iter().chain(quiet_in).min()
    }

    /// Takes the content of a commit: everything up to the returned ticket.
    pub fn cut(&mut self, now: Instant) -> (Ticket, WriterState, Pending) {
        self.schedule.start(now);
        self.ceilings.raise(&self.pending.rows, now);
        if self.writer.clean {
            self.ceilings.drop_all();
        } else if self.is_settled() {
            self.ceilings.drop_quiet(now);
        }
        self.writer.ceilings = self.ceilings.stored();
        let Pending { rows, ends, .. } = &self.pending;
        let is_unserved = |rows: &Rows| rows.partition.served_end() < rows.extent.end;
        if self.coordinator_lease.is_some() && (!ends.is_empty() || rows.iter().any(is_unserved)) {
            self.ahead = self.last;
        }
        (self.last, self.writer.clone(), std::mem::take(&mut self.pending))
    }

    /// Until this is committed, other nodes may have served more than this one.
    pub fn ahead(&self) -> Ticket {
        self.ahead
    }

    /// The last cut is durable and in the index. `ends` are the partitions' ends in it.
    pub fn commit(&mut self, ticket: Ticket, envelope: Bytes, ends: &[(Arc<LivePartition>, Offset)]) {
        self.committed = ticket;
        self.commits.push(ticket, envelope);
        self.schedule.finish();
        self.ceilings.commit();
        self.append_waits = false;
        self.size.uncommitted_bytes = self.pending.memory_bytes;
        while self.decisions.pop_front_if(|decision| *decision <= ticket).is_some() {}
        for (partition, end) in ends {
            partition.commit(*end, |committed| self.ceilings.limit(partition.id, committed));
        }
        self.leased = self.leased.max(ticket);
        self.release();
    }

    /// A request that was sent after `ticket` showed no successor, and grants a lease until the given time.
    pub fn renew(&mut self, ticket: Ticket, until: Instant, now: Instant) {
        if self.stopped.is_some() {
            return;
        }
        self.lease_until = self.lease_until.map(|old| old.max(until));
        self.leased = if self.holds_lease(now) { self.last } else { self.leased.max(ticket) };
        self.release();
    }

    fn holds_lease(&self, now: Instant) -> bool {
        self.stopped.is_none()
            && self.lease_until.is_none_or(|until| now < until)
            && self.coordinator_lease.as_ref().is_none_or(|lease| lease.is_held(now))
    }

    /// Returns whether a ceiling has made the next commit due.
    fn release(&mut self) -> bool {
        let (leased, barrier) = (self.leased, self.decisions.front().copied());
        let free = |ticket: Ticket| ticket <= leased && barrier.is_none_or(|barrier| ticket < barrier);
        let mut is_held_back = false;
        while let Some((_, partition, end)) = self.held.pop_front_if(|(ticket, ..)| free(*ticket)) {
            is_held_back |= partition.release(end, |committed| self.ceilings.limit(partition.id, committed));
        }
        is_held_back && self.schedule.hurry(Urgency::Now, self.changed_at)
    }

    /// Whether the served ends are the true ends: no other writer has served, or can be serving, beyond them.
    pub fn knows_ends(&self, now: Instant) -> Result<(), Unavailable> {
        // A successor does not wait for the lease of a writer that stopped cleanly.
        if self.stopped.is_some() || self.writer.clean {
            Err(Unavailable::Stopped)
        } else if !self.holds_lease(now) {
            Err(Unavailable::LeaseExpired)
        } else if !self.settling_is_committed() {
            Err(Unavailable::BeforeHorizon)
        } else {
            Ok(())
        }
    }

    /// Whether nothing but the coordinator's lease keeps it from stating ends.
    pub fn lacks_only_coordinator(&self, now: Instant) -> bool {
        self.knows_ends(now) == Err(Unavailable::LeaseExpired)
            && self.lease_until.is_some_and(|until| now < until)
            && self.settling_is_committed()
    }

    fn settling_is_committed(&self) -> bool {
        self.settled_at.is_some_and(|ticket| ticket <= self.committed)
    }

    pub fn status(&self, now: Instant) -> Status {
        Status {
            settled: self.settling_is_committed(),
            unavailable: self.knows_ends(now).err(),
            epoch: self.writer.epoch,
            jumps: self.writer.jumps,
            commits: self.commits.number,
            commit_age: self.schedule.age(now),
            tail_bytes: self.size.resident_bytes,
            tail_full: self.append_waits,
            followers: 0,
            stalled: self.stalled.clone(),
            stopped: self.stopped.clone(),
            history_error: None,
        }
    }
}
