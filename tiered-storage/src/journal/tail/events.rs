//! The tail as followers are told of it: released batches and finished commits, in the order of their tickets.
//!
//! A commit comes after its own batches, so that a follower has them in memory before it serves them. It comes before
//! later ones, which may need its topics or follow its jump.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{Tail, Ticket};
use crate::block::{Block, Target};
use crate::index::PartitionId;

/// How many of the last commits' envelopes are kept, and their size. The newest always is.
const ENVELOPES_MAX: usize = 256;
const ENVELOPES_MAX_BYTES: usize = 4 << 20;

/// How many of the writer's batches, and of the journal's commits, lie before a place in the tail.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::journal) struct Cursor {
    pub batches: u64,
    pub commits: u64,
}

pub(in crate::journal) enum TailEvent {
    /// The cursor has skipped to the last commit.
    Behind,
    Commit(Bytes),
    Rows(PartitionId, Block),
}

pub(super) struct RecentCommits {
    /// The number of the last.
    pub number: u64,
    envelopes: VecDeque<(Ticket, Bytes)>,
    bytes: usize,
}

impl RecentCommits {
    pub fn after(number: u64) -> Self {
        Self { number, envelopes: VecDeque::new(), bytes: 0 }
    }

    pub fn push(&mut self, ticket: Ticket, envelope: Bytes) {
        self.number += 1;
        self.bytes += envelope.len();
        while (self.envelopes.len() >= ENVELOPES_MAX || self.bytes > ENVELOPES_MAX_BYTES)
            && let Some((_, oldest)) = self.envelopes.pop_front()
        {
            self.bytes -= oldest.len();
        }
        self.envelopes.push_back((ticket, envelope));
    }

    /// A follower that still lacks one of these reads it from the bucket.
    pub fn forget_before(&mut self, ticket: Ticket) {
        while self.envelopes.len() > 1
            && let Some((_, oldest)) = self.envelopes.pop_front_if(|(last, _)| *last < ticket)
        {
            self.bytes -= oldest.len();
        }
    }
}

impl Tail {
    /// The place after everything.
    pub fn head(&self) -> Cursor {
        Cursor { batches: self.evicted_batches + self.resident.len() as u64, commits: self.commits.number }
    }

    /// What follows the cursor, which moves past it. A cursor of zeros is behind, since a seal is not kept.
    pub fn next_event(&self, cursor: &mut Cursor) -> Option<TailEvent> {
        let envelopes = &self.commits.envelopes;
        let Some(at) = (envelopes.len() as u64).checked_sub(self.commits.number - cursor.commits) else {
            let committed = self.resident.partition_point(|batch| batch.ticket <= self.committed);
            *cursor = Cursor { batches: self.evicted_batches + committed as u64, commits: self.commits.number };
            return Some(TailEvent::Behind);
        };
        cursor.batches = cursor.batches.max(self.evicted_batches);
        // Once the writer has stopped, its partitions may hold a successor's rows.
        let batch =
            self.resident.get((cursor.batches - self.evicted_batches) as usize).filter(|_| self.stopped.is_none());
        if let Some((ticket, envelope)) = envelopes.get(at as usize)
            && batch.is_none_or(|batch| batch.ticket > *ticket)
        {
            cursor.commits += 1;
            return Some(TailEvent::Commit(envelope.clone()));
        }
        let batch = batch.filter(|batch| batch.offsets.end <= batch.partition.served_end())?;
        let mut block = batch.partition.seek(batch.offsets.start, Target::Offset(batch.offsets.start))?;
        (block.leader_epoch, ..) = batch.partition.epoch_around(batch.offsets.start)?;
        cursor.batches += 1;
        Some(TailEvent::Rows(batch.partition.id, block))
    }
}
