//! Turns events into changes, with each document as it was before and after.

use capture::{Cause, Operation, RowKey, SourceError, StoredRow, now_us};
use change::document::{DOCUMENT, KEY};
use change::{Cell, Origin, RowBuilder, UNAVAILABLE};

use super::StreamSession;
use super::checkpoint::{LastEvent, Transaction};
use super::collections::Target;
use super::moves::Departure;
use crate::client::Error;
use crate::cluster_time::ClusterTime;
use crate::dialect::OplogOrigin;
use crate::elements::{Elements, Malformed, Value};
use crate::event::{Event, Kind, name_of};
use crate::options::Completion;
use crate::spelling::Spelling;
use crate::update::{Description, Update};

/// A document is `None` where it is not known.
struct Change<'a> {
    operation: Operation,
    key: &'a str,
    old: Option<&'a str>,
    new: Option<&'a str>,
    description: Option<&'a Description>,
}

/// What the row store has of a document.
#[derive(Default)]
pub(super) struct Kept {
    pub document: Option<String>,
    /// If it is not known, the time of the last change that left it so.
    pub unknown_since: Option<ClusterTime>,
}

impl StreamSession<'_> {
    /// Ends the open transaction unless the event is of it, and returns whether it did.
    #[inline]
    pub(super) fn end_transaction_before(&mut self, event: &Event<'_>) -> Result<bool, SourceError> {
        let Some(open) = &self.checkpoint.open else { return Ok(false) };
        if event.time == open.time && event.transaction().is_some_and(|(_, number)| number == open.number) {
            return Ok(false);
        }
        self.end_transaction().map(|()| true)
    }

    fn end_transaction(&mut self) -> Result<(), SourceError> {
        let Some(open) = self.checkpoint.open.take() else { return Ok(()) };
        self.checkpoint_moved = true;
        let source = OplogOrigin {
            time: open.time,
            wall_time_ms: Some(open.wall_time_ms),
            transaction: Some((&open.session, open.number)),
            description: None,
        };
        let position = open.time.to_string();
        let origin = self.origin(&position, source);
        open.events.end(self.buffer, &origin)
    }

    /// All events up to this time have been taken.
    #[inline]
    pub(super) fn advance_to(&mut self, time: ClusterTime) -> Result<(), SourceError> {
        if time <= self.checkpoint.read_through {
            return Ok(());
        }
        if self.checkpoint.open.as_ref().is_some_and(|open| open.time <= time) {
            self.end_transaction()?;
        }
        self.checkpoint.read_through = time;
        self.checkpoint_moved = true;
        self.stream_time.raise(time);
        let skipped = self.buffer.capture_state.commands().skip.iter();
        let passed = skipped.filter(|position| position.parse().is_ok_and(|skipped: ClusterTime| skipped <= time));
        for position in Vec::from_iter(passed.cloned()) {
            self.buffer.skipped(&position);
        }
        Ok(())
    }

    fn origin<'a>(&self, position: &'a str, source: OplogOrigin<'a>) -> Origin<'a, OplogOrigin<'a>> {
        Origin {
            committed_at_us: source.wall_time_ms.unwrap_or_default().saturating_mul(1000),
            captured_at_us: now_us(),
            position,
            sequence: self.buffer.shared.positions.lock().advance(position),
            snapshot: None,
            events_before: None,
            source,
        }
    }

    /// `upcoming` has the events after it in its batch.
    pub(super) async fn apply(&mut self, event: &Event<'_>, upcoming: Elements<'_>) -> Result<(), SourceError> {
        self.advance_to(event.time.previous())?;
        self.stream_time.raise(event.time);
        let position = event.time.to_string();
        let source = OplogOrigin { time: event.time, wall_time_ms: Some(event.wall_time_ms), ..OplogOrigin::default() };
        match event.kind() {
            _ if self.buffer.capture_state.commands().skip.contains(&position) => {}
            Kind::Insert | Kind::Update | Kind::Replace | Kind::Delete => {
                if let Some(target) = self.target(event.namespace).await? {
                    self.take_write(&target, event, &position, upcoming).await?;
                }
            }
            kind @ (Kind::Create | Kind::Modify) => self.take_options(event, kind == Kind::Create)?,
            kind @ (Kind::Drop | Kind::Rename) => {
                let origin = self.origin(&position, source);
                self.checkpoint.position = event.time;
                match kind {
                    Kind::Drop => {
                        Box::pin(self.vacate(&name_of(event.namespace).map_err(Error::from)?, &origin.erased())).await?
                    }
                    _ => Box::pin(self.rename(event, &origin.erased())).await?,
                }
            }
            Kind::Unimportant => {}
            Kind::Unknown => {
                let cause = format!("the stream has an event `{}`, which this release does not know", event.operation);
                return Err(self.buffer.stop(&position, None, cause));
            }
        }
        self.note_taken(event);
        Ok(())
    }

    fn note_taken(&mut self, event: &Event<'_>) {
        event.token.store_in(&mut self.checkpoint.token);
        self.checkpoint_moved = true;
        if let Some(database) = event.namespace.and_then(|namespace| namespace.get("db")?.text()) {
            let last = self.checkpoint.last_event.get_or_insert_with(LastEvent::default);
            last.time = event.time;
            database.clone_into(&mut last.database);
        }
        self.buffer.shared.report.lock().current_as_of_us = Some(event.wall_time_ms.saturating_mul(1000));
    }

    async fn take_write(
        &mut self,
        target: &Target,
        event: &Event<'_>,
        position: &str,
        upcoming: Elements<'_>,
    ) -> Result<(), SourceError> {
        let table = &target.table;
        let malformed =
            |session: &Self| session.buffer.stop(position, Some(&table.schema.name), "a document is malformed");
        let spelt = |document: Option<Value<'_>>| document.map(|document| table.document(document)).transpose();
        let read = || -> Result<_, Malformed> {
            let update = event.update.filter(|_| event.kind() == Kind::Update);
            let update = update.map(|update| Update::read(update, table.rules.as_deref())).transpose()?;
            Ok((table.key(event.id()?)?, spelt(event.old_document)?, spelt(event.document)?, update))
        };
        let (key, mut old, mut new, update) = read().map_err(|_| malformed(self))?;
        self.join_transaction(event).map_err(|_| malformed(self))?;

        let completion = Completion::of(&self.options);
        let row_key = self.row_key(target, &key);
        let fetched = self.history.take_fetched(event);
        let mut change = Change { operation: Operation::Update, key: &key, old: None, new: None, description: None };
        if event.kind() == Kind::Insert {
            change.operation = Operation::Create;
            if self.may_be_move(event) {
                let left = self.kept(target, row_key).await?;
                let has_left = left.document.is_some() || left.unknown_since.is_some();
                self.note_arrival(event, has_left);
                if has_left {
                    self.push(
                        target,
                        event,
                        position,
                        &Change { operation: Operation::Delete, old: left.document.as_deref(), ..change },
                    )?;
                }
            }
        } else if old.is_none() && completion == Completion::Exact && self.buffer.options.is_exact() {
            let kept = self.kept(target, row_key).await?;
            old = match kept.document {
                Some(document) => Some(document),
                None if event.kind() != Kind::Update && self.buffer.topic_form(&table.schema)?.is_outbox => None,
                None => Box::pin(self.recall(target, event, (kept.unknown_since, fetched), upcoming)).await?,
            };
        }
        if event.kind() == Kind::Delete {
            change.operation = Operation::Delete;
            match if self.may_be_move(event) { Box::pin(self.departure(event)).await? } else { Departure::Final } {
                Departure::Final => {}
                Departure::Emitted => return Ok(()),
                Departure::Late => self.buffer.request_repair(&table.schema.name, Cause::Value),
            }
        }
        if let Some(update) = &update {
            change.description = Some(&update.description);
            match completion {
                Completion::Exact => new = new.or_else(|| update.apply(old.as_deref()?)),
                Completion::Lookup => self.decide_at_event(),
                Completion::None => {}
            }
            if completion == Completion::Exact && new.is_none() {
                self.buffer.request_repair(&table.schema.name, Cause::Value);
            }
        }
        (change.old, change.new) = (old.as_deref(), new.as_deref());
        self.push(target, event, position, &change)?;
        if let Some((plan, row_key)) = target.plan.as_ref().zip(row_key) {
            let mark = if new.is_none() { event.time.0 } else { 0 };
            let cells = vec![Cell::Null, new.map_or(Cell::Unknown, |new| Cell::Value(new.into_bytes()))];
            let row = (event.kind() != Kind::Delete).then(|| StoredRow { cells, mark, ..StoredRow::default() });
            self.buffer.rows.put(plan.id, row_key, row.as_slice(), &[], false);
        }
        Ok(())
    }

    fn join_transaction(&mut self, event: &Event<'_>) -> Result<(), Malformed> {
        if let Some((session, number)) = event.transaction().filter(|_| self.checkpoint.open.is_none()) {
            let Event { time, wall_time_ms, .. } = *event;
            let session = Spelling::Document.text(session)?;
            self.checkpoint.open =
                Some(Transaction { session, number, time, wall_time_ms, events: Default::default() });
        }
        Ok(())
    }

    /// `None` unless the row store keeps the collection.
    pub(super) fn row_key(&mut self, target: &Target, key: &str) -> Option<RowKey> {
        let plan = target.plan.as_ref()?;
        self.buffer.keep_rows(plan, true);
        self.buffer.rows.key_of(plan.id, &[Cell::Value(key.into())])
    }

    async fn kept(&mut self, target: &Target, key: Option<RowKey>) -> Result<Kept, SourceError> {
        let Some((plan, key)) = target.plan.as_ref().zip(key) else { return Ok(Kept::default()) };
        let Some(mut row) = self.buffer.rows.get(plan.id, key).await?.pop() else { return Ok(Kept::default()) };
        Ok(match row.cells.pop() {
            Some(Cell::Value(bytes)) => Kept { document: String::from_utf8(bytes).ok(), unknown_since: None },
            _ => Kept { document: None, unknown_since: Some(ClusterTime(row.mark)) },
        })
    }

    fn push(
        &mut self,
        target: &Target,
        event: &Event<'_>,
        position: &str,
        change: &Change<'_>,
    ) -> Result<(), SourceError> {
        let Change { operation, key, old, new, description } = *change;
        let is_unchanged =
            operation == Operation::Update && self.buffer.options.records.skip_unchanged && old.is_some() && old == new;
        if is_unchanged || self.buffer.options.skips(operation) {
            return Ok(());
        }
        self.checkpoint.position = event.time;
        let source =
            OplogOrigin { time: event.time, wall_time_ms: Some(event.wall_time_ms), transaction: None, description };
        let mut origin = self.origin(position, source);
        if let Some(Transaction { session, number, events, .. }) = &mut self.checkpoint.open {
            origin.source.transaction = Some((session, *number));
            origin.events_before = events.before(self.buffer, &target.name);
            events.add(self.buffer, &origin, &target.name, 1)?;
        }
        let has_old_rows = !target.table.schema.partial_before;
        let builder = self.buffer.builder(target.builder)?;
        if operation == Operation::Delete || operation == Operation::Update && has_old_rows {
            push_row(&mut builder.before, key, old, has_old_rows);
        }
        if operation != Operation::Delete {
            push_row(&mut builder.after, key, new, true);
        }
        match operation {
            Operation::Create => builder.insert(&origin),
            Operation::Update if has_old_rows => _ = builder.update(&origin),
            Operation::Update => builder.update_without_before(&origin),
            Operation::Delete | Operation::Truncate => builder.delete(&origin),
        }
        Ok(())
    }
}

/// `is_expected` says that a row of this side has its document, unless that is not known.
fn push_row(rows: &mut RowBuilder, key: &str, document: Option<&str>, is_expected: bool) {
    rows.columns()[KEY].push_bytes(key.as_bytes());
    match document {
        None if is_expected => rows.push_special(DOCUMENT, UNAVAILABLE),
        document => rows.columns()[DOCUMENT].push_text(document),
    }
    rows.end_row();
}
