//! Turns one committed transaction into changes, going on from wherever the journal has it.

use std::collections::BTreeMap;
use std::fmt::Display;

use capture::{Cause, Session, SourceError, TransactionMetadata, now_us};
use change::{Origin, TableName};

use super::BinlogSession;
use super::checkpoint::Partial;
use super::fork_probe::ForkProbe;
use crate::ddl::{Query, Statement};
use crate::dialect::BinlogOrigin;
use crate::log::{BufferedEvent, BufferedEvents, Kind, Outcome, Transaction, query_body};
use crate::position::FilePosition;

const AS_STATEMENT: &str =
    "a change was logged as a statement, without its rows (the session that made it did not have binlog_format = ROW)";

/// A transaction on its way into the journal.
pub(super) struct Applying<'t> {
    pub origin: Origin<'t, BinlogOrigin<'t>>,
    /// What was in the journal before this reading of it began.
    pub resumed: Option<Partial>,
    pub rows: BTreeMap<String, [u64; 3]>,
    statements: u64,
    pub events: TransactionMetadata,
    /// An operator has marked its rows to be left out. Its DDL is still followed.
    pub skipped: bool,
    pub query: Option<String>,
    transaction: &'t Transaction,
}

impl Applying<'_> {
    /// Notes how many rows of a table and a kind are done.
    #[inline]
    pub fn count_rows(&mut self, table: &str, kind: usize, count: u64) {
        match self.rows.get_mut(table) {
            Some(counts) => counts[kind] = count,
            None => self.rows.entry(table.to_owned()).or_default()[kind] = count,
        }
    }

    fn partial(&self) -> Partial {
        let mut rows = self.rows.clone();
        let mut statements = self.statements;
        if let Some(resumed) = &self.resumed {
            statements = statements.max(resumed.statements);
            for (table, done) in &resumed.rows {
                let counts = rows.entry(table.clone()).or_default();
                *counts = std::array::from_fn(|kind| counts[kind].max(done[kind]));
            }
        }
        Partial { probe: ForkProbe::of(self.transaction), rows, statements, events: self.events.clone() }
    }
}

impl BinlogSession<'_> {
    pub(super) async fn apply(&mut self, transaction: &mut Transaction) -> Result<(), SourceError> {
        let is_inside = |at: FilePosition| at.has_reached(&transaction.start) && !at.has_reached(&transaction.end);
        let names_it = |text: &&String| **text == transaction.name || FilePosition::parse(text).is_some_and(is_inside);
        let skipped_as = self.buffer.capture_state.commands().skip.iter().find(names_it).cloned();
        let skipped = skipped_as.is_some();
        let own_events = std::mem::take(&mut transaction.events);
        let events = match &transaction.outcome {
            Outcome::Commit => own_events,
            Outcome::Prepare(xid) => {
                self.keep_prepared(xid, own_events, &transaction.undone).map(|()| BufferedEvents::default())?
            }
            Outcome::CommitPrepared(xid) if !skipped => self.take_prepared(xid, transaction).await?,
            Outcome::CommitPrepared(_) | Outcome::RollBackPrepared(_) => BufferedEvents::default(),
        };
        let open = &mut self.checkpoint.open;
        let resumed = open.iter().position(|partial| partial.probe.name == transaction.name).map(|at| open.remove(at));
        let origin = Origin {
            committed_at_us: transaction.committed_at_us,
            captured_at_us: now_us(),
            position: &transaction.name,
            sequence: self.buffer.shared.positions.lock().advance(&transaction.name),
            snapshot: None,
            events_before: None,
            source: BinlogOrigin {
                has_gtid: transaction.gtid.is_some(),
                file: &transaction.start.file,
                pos: transaction.start.offset,
                thread: transaction.thread,
                ..BinlogOrigin::default()
            },
        };
        let rows = BTreeMap::new();
        let events_done = resumed.as_ref().map(|partial| partial.events.clone()).unwrap_or_default();
        let mut applying =
            Applying { origin, resumed, rows, statements: 0, events: events_done, skipped, query: None, transaction };
        self.apply_events(events, &mut applying).await?;

        applying.events.end(self.buffer, &applying.origin)?;
        if transaction.is_block && !skipped {
            applying.events.end_if_empty(self.buffer, &applying.origin)?;
        }
        if let Outcome::CommitPrepared(xid) | Outcome::RollBackPrepared(xid) = &transaction.outcome {
            self.end_prepared(xid);
        }
        if let Some(position) = &skipped_as {
            self.buffer.skipped(position);
        }
        self.checkpoint.resume.advance(transaction.gtid.as_ref(), &transaction.end);
        self.checkpoint.position.clone_from(&transaction.name);
        self.checkpoint.add_probe(ForkProbe::of(transaction));
        self.checkpoint_moved = true;
        Ok(())
    }

    async fn apply_events(&mut self, events: BufferedEvents, applying: &mut Applying<'_>) -> Result<(), SourceError> {
        let transaction = applying.transaction;
        let mut reader = events.into_reader()?;
        let mut undone = transaction.undone.iter().peekable();
        for index in 0.. {
            let Some(event) = reader.next()? else { break };
            while undone.next_if(|range| range.end <= index).is_some() {}
            let is_undone = undone.peek().is_some_and(|range| range.contains(&index));
            applying.origin.source.server_id = event.server_id;
            // Prepared rows may have been kept or read again, and must look the same either way.
            if transaction.outcome == Outcome::Commit {
                applying.origin.source.pos = event.offset;
            }
            match Kind::of(event.event_type) {
                Kind::Query => self.apply_statement(event, applying, is_undone).await?,
                _ if applying.skipped => {}
                Kind::TableMap => {
                    self.maps.note(event.body, self.server.flavor).map_err(|e| self.stop(applying, None, e))?
                }
                Kind::Rows => self.apply_rows(event, applying, is_undone).await?,
                Kind::RowsQuery if self.scope.options.records.include_query => {
                    let text = event.body.get(1..).map(|text| String::from_utf8_lossy(text).into_owned());
                    // A trigger or a join can take a statement on one table to the events of another.
                    applying.query = text.filter(|text| !self.buffer.lineage.is_revealing(text));
                }
                Kind::RowsQuery => {}
                Kind::Incident => {
                    return Err(self.stop(applying, None, "the server says that it failed to log some changes"));
                }
                _ => return Err(self.stop(applying, None, format!("event type {} is unknown", event.event_type))),
            }
            if self.buffer.is_full() {
                self.emit_partial(applying).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn emit_partial(&mut self, applying: &Applying<'_>) -> Result<(), SourceError> {
        self.checkpoint.open.push(applying.partial());
        self.checkpoint_moved = true;
        self.emit().await?;
        self.checkpoint.open.pop();
        // Decoding never waits by itself, and consumers share the thread.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn apply_statement(
        &mut self,
        event: BufferedEvent<'_>,
        applying: &mut Applying<'_>,
        is_undone: bool,
    ) -> Result<(), SourceError> {
        if applying.resumed.as_ref().is_none_or(|resumed| applying.statements >= resumed.statements)
            && let Some(table) = self.follow_statement(event, applying, is_undone)?
        {
            self.truncate(&table, applying).await?;
        }
        applying.statements += 1;
        Ok(())
    }

    /// Gives the table that it truncates, if it does.
    fn follow_statement(
        &mut self,
        event: BufferedEvent,
        applying: &Applying,
        is_undone: bool,
    ) -> Result<Option<TableName>, SourceError> {
        let dialect = &self.server.dialect;
        let body = query_body(event.event_type, event.body);
        let query = body.as_ref().and_then(|body| Query::parse(body, dialect).ok());
        let query = query.ok_or_else(|| self.stop(applying, None, "a statement cannot be read"))?;
        match Statement::parse(&query, dialect) {
            Statement::Ddl(ddl) => self.follow_ddl(&ddl, &query, &applying.origin)?,
            _ if applying.skipped => {}
            Statement::Truncate(table) if !self.catalog.is_temporary(query.thread, &table) => return Ok(Some(table)),
            Statement::Write { tables: None } => return Err(self.stop(applying, None, AS_STATEMENT)),
            Statement::Write { tables: Some(mut tables) } => {
                tables.retain(|table| !self.catalog.is_temporary(query.thread, table));
                tables.iter().try_for_each(|table| self.judge_write(table, applying, is_undone))?;
            }
            // The log holds back no other kind.
            _ => {}
        }
        Ok(None)
    }

    /// A write that was logged without its rows stops the source, if it left a mark on a table that is read.
    fn judge_write(&mut self, table: &TableName, applying: &Applying, is_undone: bool) -> Result<(), SourceError> {
        if is_undone && matches!(self.catalog.table(table), Some(Ok(definition)) if definition.is_transactional()) {
            return Ok(());
        }
        if self.reads(table) {
            return Err(self.stop(applying, Some(table), AS_STATEMENT));
        }
        self.lose_track_of(table);
        if self.scope.tracks(&table.namespace) && !self.buffer.capture_state.captured().contains(table) {
            let text = format!(
                "writes to {table}, which is not captured, are logged as statements. If they change a captured table, \
                 through a trigger, a view or a function, those changes are missing: use binlog_format = ROW"
            );
            self.buffer.shared.warn(&format!("statement/{table}"), text);
        }
        Ok(())
    }

    async fn truncate(&mut self, table: &TableName, applying: &Applying<'_>) -> Result<(), SourceError> {
        self.buffer.snapshots.invalidate(table);
        let mut reported = self
            .catalog
            .table(table)
            .and_then(Result::ok)
            .filter(|_| self.reads(table))
            .map(|it| self.scope.schema(table, it));
        if let Some(schema) = &reported {
            self.emit_partial(applying).await?;
            if !self.buffer.before_truncate(schema, &applying.origin.erased()).await? {
                reported = None;
            }
        } else if self.reads(table) {
            self.buffer.request_repair(table, Cause::Truncate);
        }
        self.drop_kept_rows(table, true);
        if let Some(schema) = reported {
            let builder_id = self.buffer.builder_id(&schema)?;
            self.buffer.builder(builder_id)?.truncate(&applying.origin);
        }
        Ok(())
    }

    pub(super) fn stop(&self, applying: &Applying, table: Option<&TableName>, cause: impl Display) -> SourceError {
        self.buffer.stop(applying.origin.position, table, cause)
    }
}
