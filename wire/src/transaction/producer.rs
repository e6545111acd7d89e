//! One transactional id at its coordinator: a state machine without I/O, under both versions of Kafka's protocol.
//!
//! Version 1 adds partitions by a request, and keeps a producer's epoch. Version 2 (KIP-890) adds them by writing, and raises
//! the epoch with each transaction, which shuts out requests that come late.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Participant, ProducerIdentity, Ticket, Transaction, Verdict};

/// As in Kafka. The producer then gets another id.
const EPOCH_MAX: i16 = i16::MAX - 1;
/// An id's first number follows from the time, so that it is above those that it had before it was forgotten.
const NUMBERS_PER_MS: u64 = 1024;
pub(crate) const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

/// All that is stored of a transactional id. The field names are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedProducer {
    pub(crate) producer: ProducerIdentity,
    /// What the same client still has, if it has not learnt of the last change. A client that was fenced is not named.
    previous: Option<ProducerIdentity>,
    pub(crate) timeout_ms: i32,
    pub(crate) last: Verdict,
    cause: Cause,
    pub(crate) decided_ms: i64,
}

/// Of the last verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cause {
    Init,
    End,
    Timeout,
}

/// What a request brings to a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Enlistment {
    pub transactional_id: Arc<str>,
    pub producer: ProducerIdentity,
    pub partitions: Vec<(String, i32)>,
    pub has_offsets: bool,
    /// False for a write of version 1, whose partitions or offsets must have been added before.
    pub adds: bool,
    pub participants: Vec<Participant>,
}

#[derive(Clone, Default)]
pub(crate) struct Ongoing {
    pub started_ms: i64,
    pub partitions: BTreeSet<(String, i32)>,
    has_offsets: bool,
    participants: BTreeSet<Participant>,
}

#[derive(Clone)]
pub(crate) struct TransactionalProducer {
    pub saved: SavedProducer,
    pub ongoing: Option<Ongoing>,
    /// Those that may not have stored the last verdict. `None` is everyone.
    unfinished: Option<BTreeSet<Participant>>,
    /// An earlier coordinator may have known more of the ongoing transaction.
    pub is_restored: bool,
    /// The number of the last verdict that is known to be durable.
    pub durable_number: u64,
}

impl TransactionalProducer {
    pub fn new(producer_id: i64, timeout_ms: i32, now_ms: i64) -> Self {
        let saved = SavedProducer {
            producer: ProducerIdentity { id: producer_id, epoch: 0 },
            previous: None,
            timeout_ms,
            last: Verdict { number: now_ms.unsigned_abs() * NUMBERS_PER_MS + 1, is_commit: false },
            cause: Cause::Init,
            decided_ms: now_ms,
        };
        Self { saved, ongoing: None, unfinished: Some(BTreeSet::new()), is_restored: false, durable_number: 0 }
    }

    pub fn restore(saved: SavedProducer) -> Self {
        Self { saved, ongoing: None, unfinished: None, is_restored: true, durable_number: saved.last.number }
    }

    /// Aborts what is ongoing, and fences all who have the id. A client that has it already says what it `holds`.
    pub fn init(
        &mut self,
        holds: Option<ProducerIdentity>,
        timeout_ms: i32,
        fresh_id: i64,
        now_ms: i64,
    ) -> Result<(), ResponseError> {
        if holds.is_some() && holds == self.saved.previous {
            return Ok(());
        }
        if holds.is_some_and(|holds| holds != self.saved.producer) {
            return Err(ResponseError::ProducerFenced);
        }
        self.decide(false, Cause::Init, now_ms)?;
        self.raise_epoch(fresh_id);
        self.saved.previous = holds;
        self.saved.timeout_ms = timeout_ms;
        Ok(())
    }

    pub fn enlist(&mut self, asked: &Enlistment, now_ms: i64) -> Result<Ticket, ResponseError> {
        self.identify(asked.producer)?;
        let was_added = self.ongoing.as_ref().is_some_and(|ongoing| {
            (ongoing.has_offsets || !asked.has_offsets)
                && asked.partitions.iter().all(|partition| ongoing.partitions.contains(partition))
        });
        if !(asked.adds || was_added || self.is_restored) {
            return Err(ResponseError::InvalidTxnState);
        }
        let ongoing = self.ongoing.get_or_insert_with(|| Ongoing { started_ms: now_ms, ..Ongoing::default() });
        if !was_added {
            ongoing.partitions.extend(asked.partitions.iter().cloned());
            ongoing.has_offsets |= asked.has_offsets;
        }
        ongoing.participants.extend(asked.participants.iter().cloned());
        let transaction = Transaction {
            transactional_id: asked.transactional_id.clone(),
            number: self.saved.last.number + 1,
            producer: asked.producer,
            started_ms: ongoing.started_ms,
        };
        Ok(Ticket { transaction, last: self.saved.last })
    }

    /// `fresh_id` is given under version 2.
    pub fn end(
        &mut self,
        caller: ProducerIdentity,
        is_commit: bool,
        fresh_id: Option<i64>,
        now_ms: i64,
    ) -> Result<(), ResponseError> {
        let is_repeated = self.saved.last.is_commit == is_commit;
        if fresh_id.is_some() && Some(caller) == self.saved.previous {
            return match self.saved.cause {
                _ if is_repeated => Ok(()),
                Cause::Timeout => Err(ResponseError::TransactionAbortable),
                Cause::Init | Cause::End => Err(ResponseError::InvalidTxnState),
            };
        }
        self.identify(caller)?;
        if self.ongoing.is_none() {
            match fresh_id {
                // The participants are yet to say what they have open.
                Some(_) if !self.is_finished() => return Err(ResponseError::ConcurrentTransactions),
                // A commit of nothing may have overtaken its records.
                Some(_) if is_commit => return Err(ResponseError::InvalidTxnState),
                None if !self.is_restored => {
                    let is_repeated = is_repeated && self.saved.cause == Cause::End;
                    return if is_repeated { Ok(()) } else { Err(ResponseError::InvalidTxnState) };
                }
                _ => {}
            }
        }
        self.decide(is_commit, Cause::End, now_ms)?;
        fresh_id.into_iter().for_each(|fresh_id| self.raise_epoch(fresh_id));
        Ok(())
    }

    pub fn deadline_ms(&self) -> Option<i64> {
        Some(self.ongoing.as_ref()?.started_ms.saturating_add(self.saved.timeout_ms.into()))
    }

    /// Returns whether the ongoing transaction was overdue.
    pub fn time_out(&mut self, fresh_id: i64, now_ms: i64) -> Result<bool, ResponseError> {
        let is_overdue = self.deadline_ms().is_some_and(|deadline_ms| deadline_ms <= now_ms);
        if is_overdue {
            self.decide(false, Cause::Timeout, now_ms)?;
            self.raise_epoch(fresh_id);
        }
        Ok(is_overdue)
    }

    /// Hears of a transaction that a participant has open. Returns the verdict that ends it, unless it goes on.
    pub fn review(&mut self, open: &Transaction, partitions: &[(String, i32)]) -> Option<Verdict> {
        let last = self.saved.last;
        if open.number != last.number + 1 {
            return Some(if open.number == last.number {
                last
            } else {
                Verdict { number: open.number, is_commit: false }
            });
        }
        let ongoing = self.ongoing.get_or_insert_with(|| Ongoing { started_ms: open.started_ms, ..Ongoing::default() });
        ongoing.started_ms = ongoing.started_ms.min(open.started_ms);
        ongoing.partitions.extend(partitions.iter().cloned());
        None
    }

    /// Those that must still be told of the last verdict.
    pub fn unfinished(&mut self, everyone: impl FnOnce() -> BTreeSet<Participant>) -> Vec<Participant> {
        self.unfinished.get_or_insert_with(everyone).iter().cloned().collect()
    }

    pub fn note_finished(&mut self, verdict: Verdict, participant: &Participant) {
        if let Some(unfinished) = self.unfinished.as_mut().filter(|_| verdict == self.saved.last) {
            unfinished.remove(participant);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Kafka's name for the state.
    pub fn state_name(&self) -> &'static str {
        let is_preparing = self.unfinished.is_some() && !self.is_finished();
        match (self.saved.cause, self.saved.last.is_commit) {
            _ if self.ongoing.is_some() => "Ongoing",
            (_, true) if is_preparing => "PrepareCommit",
            (_, false) if is_preparing => "PrepareAbort",
            (Cause::Init, _) => "Empty",
            (_, true) => "CompleteCommit",
            (_, false) => "CompleteAbort",
        }
    }

    fn identify(&self, caller: ProducerIdentity) -> Result<(), ResponseError> {
        let had_its_id = |known: ProducerIdentity| known.id == caller.id;
        match self.saved.producer {
            current if current == caller => Ok(()),
            current if had_its_id(current) || self.saved.previous.is_some_and(had_its_id) => {
                Err(ResponseError::ProducerFenced)
            }
            _ => Err(ResponseError::InvalidProducerIdMapping),
        }
    }

    fn decide(&mut self, is_commit: bool, cause: Cause, now_ms: i64) -> Result<(), ResponseError> {
        if !self.is_finished() {
            return Err(ResponseError::ConcurrentTransactions);
        }
        let participants = self.ongoing.take().unwrap_or_default().participants;
        self.unfinished = (!std::mem::take(&mut self.is_restored)).then_some(participants);
        let last = Verdict { number: self.saved.last.number + 1, is_commit };
        self.saved = SavedProducer { last, cause, decided_ms: now_ms, ..self.saved };
        Ok(())
    }

    fn raise_epoch(&mut self, fresh_id: i64) {
        let old = self.saved.producer;
        self.saved.previous = Some(old);
        self.saved.producer = match old.epoch {
            EPOCH_MAX.. => ProducerIdentity { id: fresh_id, epoch: 0 },
            epoch => ProducerIdentity { epoch: epoch + 1, ..old },
        };
    }
}
