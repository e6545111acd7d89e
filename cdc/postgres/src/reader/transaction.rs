//! Follows the messages of one transaction, going on from wherever the journal has it.

use capture::{Session, SourceError, now_us};
use change::Origin;

use super::WalSession;
use super::alterations::table_id;
use super::checkpoint::Progress;
use super::fork_probe::LoneMessage;
use crate::client::Error;
use crate::dialect::WalOrigin;
use crate::pgoutput::{Malformed, Message};
use crate::{Lsn, trigger};

/// How many transaction ids are remembered. No more than a server has connections can be logged and not yet visible.
const RECENT_MAX: usize = 4096;

pub(super) struct Transaction {
    pub progress: Progress,
    pub xid: u32,
    /// The changes that were in the journal before this reading of it began.
    pub changes_done: u64,
    /// An operator has marked it to be left out.
    pub skipped: bool,
    pub stamp: Stamp,
}

/// What all changes of a transaction share.
#[derive(Default)]
pub(super) struct Stamp {
    pub position: String,
    sequence: u64,
    committed_at_us: i64,
    captured_at_us: i64,
    xid: Option<u32>,
    previous: Lsn,
    replicated_from: Option<(String, Lsn)>,
}

impl Stamp {
    pub fn origin(&self, lsn: Lsn) -> Origin<'_, WalOrigin<'_>> {
        Origin {
            committed_at_us: self.committed_at_us,
            captured_at_us: self.captured_at_us,
            position: &self.position,
            sequence: self.sequence,
            snapshot: None,
            events_before: None,
            source: WalOrigin {
                lsn: lsn.0,
                tx_id: self.xid,
                previous_lsn: Some(self.previous.0),
                replicated_from: self.replicated_from.as_ref().map(|(name, lsn)| (name.as_str(), lsn.0)),
            },
        }
    }
}

impl WalSession<'_> {
    pub(super) fn malformed(&self, malformed: Malformed) -> SourceError {
        match &self.open {
            Some(open) => self.buffer.stop(&open.stamp.position, None, malformed),
            None => Error::from(malformed).into(),
        }
    }

    pub(super) fn advance_to(&mut self, next: Lsn) {
        if next > self.checkpoint.next {
            self.checkpoint.next = next;
            self.checkpoint_moved = true;
        }
    }

    fn stamp(&self, position: Lsn, committed_at_us: i64, xid: Option<u32>) -> Stamp {
        let position = position.to_string();
        let sequence = self.buffer.shared.positions.lock().advance(&position);
        let captured_at_us = now_us();
        let previous = self.checkpoint.served;
        Stamp { position, sequence, committed_at_us, captured_at_us, xid, previous, replicated_from: None }
    }

    pub(super) async fn apply(&mut self, lsn: Lsn, message: Message<'_>) -> Result<(), SourceError> {
        match (message, &mut self.open) {
            (Message::Relation(relation), _) => {
                self.relations.just_announced.push(relation.oid);
                self.relations.note(relation);
            }
            (Message::Type, _) => {}
            (Message::Begin { commit, committed_at_us, xid }, None) => {
                self.open_transaction(commit, committed_at_us, xid)
            }
            (Message::Origin { name, lsn }, Some(open)) => open.stamp.replicated_from = Some((name.to_owned(), lsn)),
            (Message::Commit { end }, Some(_)) => self.end_transaction(end)?,
            (Message::Logical { transactional: false, lsn: end, prefix, content }, None) => {
                // The log gives it no time of its own, and a replay must give it the same one.
                let stamp = self.stamp(Lsn(end.0.saturating_sub(1)), self.checkpoint.committed_at_us, None);
                self.logical_message(&stamp.origin(end), prefix, content)?;
                self.checkpoint.served = end;
                self.checkpoint.message = Some(LoneMessage::new(end, content));
                self.advance_to(end);
            }
            // Even a transaction that is skipped has changed its tables.
            (Message::Logical { prefix, content, .. }, Some(open)) if prefix.starts_with(trigger::PREFIX) => {
                let xid = open.xid;
                let is_new = open.progress.changes >= open.changes_done;
                if is_new && !content.is_empty() {
                    Box::pin(self.hear_trigger(xid, content)).await?;
                }
                self.open.iter_mut().for_each(|open| open.progress.changes += 1);
            }
            (change @ (Message::Row { .. } | Message::Truncate(_) | Message::Logical { .. }), Some(open)) => {
                let is_due = !open.skipped && open.progress.changes >= open.changes_done;
                if !self.relations.just_announced.is_empty()
                    && let [.., root, partition] = std::mem::take(&mut self.relations.just_announced)[..]
                    && matches!(change, Message::Row { relation, .. } if relation == root)
                {
                    self.note_partition(root, partition);
                }
                if is_due {
                    self.apply_change(lsn, change).await?;
                }
                self.open.iter_mut().for_each(|open| open.progress.changes += 1);
            }
            _ => return Err(self.malformed(Malformed("a message out of order"))),
        }
        Ok(())
    }

    fn open_transaction(&mut self, commit: Lsn, committed_at_us: i64, xid: u32) {
        let stamp = self.stamp(commit, committed_at_us, Some(xid));
        let resumed = self.checkpoint.open.clone().filter(|open| open.commit == commit).unwrap_or_default();
        let skipped = self.buffer.capture_state.commands().skip.contains(&stamp.position);
        let progress = Progress { commit, committed_at_us: Some(committed_at_us), changes: 0, events: resumed.events };
        self.open = Some(Transaction { progress, xid, changes_done: resumed.changes, skipped, stamp });
        if self.recent.len() == RECENT_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back(xid);
    }

    fn end_transaction(&mut self, end: Lsn) -> Result<(), SourceError> {
        let Some(Transaction { progress, skipped, stamp, .. }) = self.open.take() else { return Ok(()) };
        progress.events.end(self.buffer, &stamp.origin(end))?;
        if skipped {
            self.buffer.skipped(&stamp.position);
        }
        let checkpoint = &mut self.checkpoint;
        // Version 14 also sends the transactions that changed nothing published.
        if progress.changes > 0 {
            checkpoint.position = progress.commit;
            checkpoint.served = end;
            checkpoint.committed_at_us = stamp.committed_at_us;
        }
        checkpoint.open = None;
        self.advance_to(end);
        let mut report = self.buffer.shared.report.lock();
        report.current_as_of_us = Some(stamp.committed_at_us);
        Ok(())
    }

    async fn apply_change(&mut self, lsn: Lsn, change: Message<'_>) -> Result<(), SourceError> {
        match change {
            Message::Row { relation, old, new, is_update } => self.apply_row(lsn, relation, old, new, is_update).await,
            Message::Truncate(relations) => self.truncate(lsn, &relations).await,
            Message::Logical { prefix, content, .. } => {
                let Some(open) = self.open.take() else { return Ok(()) };
                let outcome = self.logical_message(&open.stamp.origin(lsn), prefix, content);
                self.open = Some(open);
                outcome
            }
            _ => Ok(()),
        }
    }

    async fn truncate(&mut self, lsn: Lsn, relations: &[u32]) -> Result<(), SourceError> {
        // Finding a table can emit, which must not happen between two records of one message.
        let mut tables = Vec::new();
        for relation in relations {
            tables.extend(self.target(*relation).await?);
        }
        self.emit().await?;
        let was_settled = self.buffer.is_settled();
        let Some(open) = &mut self.open else { return Ok(()) };
        let mut reported = Vec::new();
        for target in &tables {
            let schema = self.buffer.options.with_key(target.definition.schema.clone());
            if self.buffer.before_truncate(&schema, &open.stamp.origin(lsn).erased()).await? {
                reported.push(target);
            }
            self.buffer.rows.reset(table_id(target.definition.relation.oid), true);
        }
        for target in reported {
            let events_before = open.progress.events.before(self.buffer, &target.label);
            let origin = Origin { events_before, ..open.stamp.origin(lsn) };
            self.buffer.builder(target.builder_id)?.truncate(&origin);
            open.progress.events.add(self.buffer, &origin, &target.label, 1)?;
        }
        if self.buffer.is_settled() != was_settled {
            self.relations.forget_targets(true);
        }
        Ok(())
    }

    fn logical_message(&mut self, origin: &Origin<WalOrigin>, prefix: &str, content: &[u8]) -> Result<(), SourceError> {
        if self.options.records.messages.selects(prefix) && !prefix.starts_with(trigger::PREFIX) {
            self.buffer.message(origin, prefix, content)?;
        }
        Ok(())
    }
}
