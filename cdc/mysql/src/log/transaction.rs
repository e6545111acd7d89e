//! Groups events into transactions, and works out how each one ended.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use capture::SourceError;
use mysql_async::binlog::EventFlags;
use mysql_async::binlog::events::{Event, GtidEvent};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::binlog::Inside;
use super::event::{mariadb_gtid, xa_prepare};
use super::{Binlog, BufferedEvent, BufferedEvents, Kind, query_body};
use crate::Options;
use crate::catalog::SqlDialect;
use crate::ddl::{Query, Statement, Xid};
use crate::position::{FilePosition, Gtid, LogFile, MysqlGtid, Resume};
use crate::server::Server;

/// Where a transaction has no commit time of its own, this many of its first events make its digest.
const DIGEST_EVENTS: u64 = 4;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Commit,
    /// An XA transaction's rows. A later transaction of the log says what becomes of them.
    Prepare(Xid),
    CommitPrepared(Xid),
    RollBackPrepared(Xid),
}

pub(crate) struct Transaction {
    /// Its GTID, or else its start.
    pub name: String,
    pub gtid: Option<Gtid>,
    pub start: FilePosition,
    pub end: FilePosition,
    pub committed_at_us: i64,
    /// Tells it from another that a restored or reset server gave the same name. On MySQL it is the time of the
    /// original commit, which every replica keeps.
    pub digest: u64,
    /// The second in which its first statement began, which MariaDB's replicas keep.
    pub began_at: Option<u32>,
    pub thread: Option<u32>,
    pub events: BufferedEvents,
    /// The events, by index, that were rolled back. In order, and apart.
    pub undone: Vec<Range<u64>>,
    pub outcome: Outcome,
    /// Whether it ran from a `BEGIN` to a commit, unlike DDL and what was rolled back.
    pub is_block: bool,
    /// Whether it grants something to the source's user.
    pub is_own_grant: bool,
}

pub(crate) enum Item {
    Transaction(Box<Transaction>),
    /// The position moved, or stayed, between transactions. With a heartbeat, the server had no more to send.
    Between {
        heartbeat: bool,
    },
}

struct Open {
    transaction: Box<Transaction>,
    /// Whether it lasts until a commit event, or is one statement.
    begun: bool,
    compressed: bool,
    digest_is_time: bool,
    savepoints: HashMap<String, u64>,
}

impl Open {
    fn undo_from(&mut self, first: u64) {
        let undone = &mut self.transaction.undone;
        undone.truncate(undone.partition_point(|range| range.start < first));
        undone.push(first..self.transaction.events.count());
    }

    /// Returns whether the statement must be held, and the outcome if it ends the transaction.
    fn follow(&mut self, statement: Statement) -> (bool, Option<Outcome>) {
        match statement {
            Statement::Begin | Statement::XaStart => self.begun = true,
            Statement::XaEnd => {}
            Statement::Savepoint(name) => {
                self.savepoints.insert(name, self.transaction.events.count());
            }
            // A savepoint that was set before the transaction's first change is not logged.
            Statement::RollbackTo(name) => self.undo_from(self.savepoints.get(&name).map_or(0, |at| *at)),
            Statement::Rollback => {
                self.undo_from(0);
                self.begun = false;
                return (false, Some(Outcome::Commit));
            }
            Statement::Commit | Statement::XaCommit { one_phase: true, .. } => return (false, Some(Outcome::Commit)),
            Statement::XaCommit { xid, .. } => return (false, Some(Outcome::CommitPrepared(xid))),
            Statement::XaRollback(xid) => return (false, Some(Outcome::RollBackPrepared(xid))),
            Statement::Other => return (false, self.end_of_standalone()),
            Statement::Truncate(_) | Statement::Write { .. } | Statement::Ddl(_) => {
                return (true, self.end_of_standalone());
            }
        }
        (false, None)
    }

    fn end_of_standalone(&self) -> Option<Outcome> {
        (!self.begun).then_some(Outcome::Commit)
    }
}

pub(crate) struct Log<'a> {
    binlog: Binlog,
    dialect: &'a SqlDialect,
    source: &'a str,
    user: &'a str,

    spill_dir: &'a Path,
    open: Option<Open>,
    /// Where the last whole transaction, or what followed it, ends.
    boundary: FilePosition,
    /// The last file whose opening has been read.
    file: Option<LogFile>,
}

impl<'a> Log<'a> {
    /// Reads from a position, and waits for more at the end.
    pub async fn follow(server: &'a Server, options: &'a Options, from: &Resume) -> Result<Self, SourceError> {
        Ok(Self::new(
            Binlog::open(server, &options.source.name, from, Some(options.reading.server_id)).await?,
            server,
            options,
        ))
    }

    /// Reads from a position to the end.
    pub async fn scan(server: &'a Server, options: &'a Options, from: &Resume) -> Result<Self, SourceError> {
        Ok(Self::new(Binlog::open(server, &options.source.name, from, None).await?, server, options))
    }

    fn new(binlog: Binlog, server: &'a Server, options: &'a Options) -> Self {
        let dialect = &server.dialect;
        let source = options.source.name.as_str();
        let spill_dir = options.source.spill_dir.as_path();
        Self {
            binlog,
            dialect,
            source,
            user: &options.url.user,
            spill_dir,
            open: None,
            boundary: FilePosition::default(),
            file: None,
        }
    }

    pub fn boundary(&self) -> &FilePosition {
        &self.boundary
    }

    pub fn file(&self) -> Option<&LogFile> {
        self.file.as_ref()
    }

    /// The next transaction, read only as far as its digest needs. It has no outcome, and the log cannot go on.
    pub async fn first_head(mut self) -> Result<Option<Box<Transaction>>, SourceError> {
        while let Some(step) = self.step().await? {
            if let Some(Item::Transaction(transaction)) = step {
                return Ok(Some(transaction));
            }
            let has_digest = |open: &mut Open| open.digest_is_time || open.transaction.events.count() >= DIGEST_EVENTS;
            if let Some(open) = self.open.take_if(has_digest) {
                return Ok(Some(open.transaction));
            }
        }
        Ok(None)
    }

    /// `None` where the server ends the stream. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Item>, SourceError> {
        loop {
            match self.step().await? {
                Some(None) => {}
                Some(item) => return Ok(item),
                None => return Ok(None),
            }
        }
    }

    /// Reads one event, which may complete an item.
    async fn step(&mut self) -> Result<Option<Option<Item>>, SourceError> {
        let inside = match &self.open {
            None => Inside::Nothing,
            Some(open) if open.compressed => Inside::CompressedTransaction,
            Some(_) => Inside::Transaction,
        };
        let Some((event, offset)) = self.binlog.next(inside).await? else { return Ok(None) };
        let item = self.accept(&event, offset)?;
        if item.is_some() {
            self.boundary.clone_from(self.binlog.position());
        }
        Ok(Some(item))
    }

    fn damaged(&self, what: &str) -> SourceError {
        SourceError::gap(self.source, format!("the binlog is damaged near {}: {what}", self.binlog.position()))
    }

    fn accept(&mut self, event: &Event, offset: u64) -> Result<Option<Item>, SourceError> {
        let header = event.header();
        let kind = match Kind::of(header.event_type_raw()) {
            Kind::Unknown if header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => Kind::Passive,
            kind => kind,
        };
        let starts = matches!(kind, Kind::MysqlGtid | Kind::AnonymousGtid | Kind::MariadbGtid);
        let outside = starts || matches!(kind, Kind::Rotate | Kind::FormatDescription | Kind::Heartbeat);
        // The driver drops the events of a compressed transaction that it cannot inflate.
        if let Some(open) = self.open.as_ref().filter(|open| starts || outside && open.compressed) {
            return Err(self.damaged(&format!("the transaction {} has no end", open.transaction.name)));
        }
        match kind {
            Kind::MysqlGtid | Kind::AnonymousGtid | Kind::MariadbGtid => {
                self.open = Some(self.begin(kind, event, offset)?)
            }
            Kind::Rotate | Kind::FormatDescription | Kind::Heartbeat | Kind::Passive => {
                if kind == Kind::Heartbeat {
                    self.binlog.mark_flowing();
                }
                // A file ends inside a transaction only if the server crashed, and then it rolled that back.
                if kind == Kind::FormatDescription {
                    self.open = None;
                    let name = self.binlog.position().file.clone();
                    self.file = Some(LogFile { name, created_at: header.timestamp() });
                }
                return Ok(self.open.is_none().then_some(Item::Between { heartbeat: kind == Kind::Heartbeat }));
            }
            _ => return self.extend(kind, event, offset),
        }
        Ok(None)
    }

    fn begin(&self, kind: Kind, event: &Event, offset: u64) -> Result<Open, SourceError> {
        let header = event.header();
        let position = self.binlog.position();
        let mut gtid = None;
        let mut committed_at_us = 0;
        let mut size_bytes = 0;
        let mut begun = false;
        if kind == Kind::MariadbGtid {
            let (named, standalone) =
                mariadb_gtid(event.data(), header.server_id()).ok_or_else(|| self.damaged("a bad GTID"))?;
            gtid = Some(Gtid::Mariadb(named));
            begun = !standalone;
        } else if matches!(kind, Kind::MysqlGtid | Kind::AnonymousGtid) {
            let parsed: GtidEvent = event.read_event().map_err(|_| self.damaged("a bad GTID"))?;
            let tag = parsed.tag().map(|tag| tag.to_ascii_lowercase()).unwrap_or_default();
            let named = MysqlGtid { uuid: Uuid::from_bytes(parsed.sid()), tag, number: parsed.gno() };
            gtid = (kind == Kind::MysqlGtid).then_some(Gtid::Mysql(named));
            let times = [parsed.original_commit_timestamp(), parsed.immediate_commit_timestamp()];
            committed_at_us = times.into_iter().find(|time| *time != 0).unwrap_or(0);
            size_bytes = parsed.tx_length();
        }
        let digest_is_time = committed_at_us != 0;
        let committed_at_us = if digest_is_time { committed_at_us } else { u64::from(header.timestamp()) * 1_000_000 };
        let start = FilePosition { file: position.file.clone(), offset };
        let transaction = Box::new(Transaction {
            name: gtid.as_ref().map_or_else(|| start.to_string(), Gtid::to_string),
            gtid,
            end: start.clone(),
            start,
            committed_at_us: committed_at_us as i64,
            digest: committed_at_us,
            began_at: None,
            thread: None,
            events: BufferedEvents::expecting(size_bytes),
            undone: Vec::new(),
            outcome: Outcome::Commit,
            is_block: false,
            is_own_grant: false,
        });
        Ok(Open { transaction, begun, compressed: false, digest_is_time, savepoints: HashMap::new() })
    }

    fn extend(&mut self, kind: Kind, event: &Event, offset: u64) -> Result<Option<Item>, SourceError> {
        let mut open = match (self.open.take(), kind) {
            (Some(open), _) => open,
            // These stand alone on MariaDB. As transactions of their own they have a name to be skipped by.
            (None, Kind::Incident | Kind::Unknown) => self.begin(kind, event, offset)?,
            (None, _) => return Err(self.damaged("reading began inside a transaction")),
        };
        let event_type = event.header().event_type_raw();
        let body = event.data();
        let (hold, outcome) = match kind {
            Kind::Payload => {
                open.compressed = true;
                (false, None)
            }
            Kind::Commit => (false, Some(Outcome::Commit)),
            Kind::XaPrepare => match xa_prepare(body).ok_or_else(|| self.damaged("a bad XA PREPARE"))? {
                (true, _) => (false, Some(Outcome::Commit)),
                (false, xid) => (false, Some(Outcome::Prepare(xid))),
            },
            Kind::Query => {
                let body = query_body(event_type, body).ok_or_else(|| self.damaged("a bad statement"))?;
                let query = Query::parse(&body, self.dialect).map_err(|_| self.damaged("a bad statement"))?;
                open.transaction.thread = Some(query.thread);
                open.transaction.is_own_grant |= query.grants_to(self.user);

                open.follow(Statement::parse(&query, self.dialect))
            }
            _ => (true, open.end_of_standalone()),
        };
        let transaction = &mut open.transaction;
        if hold {
            transaction.began_at.get_or_insert(event.header().timestamp());
            if !open.digest_is_time && transaction.events.count() < DIGEST_EVENTS {
                transaction.digest = xxh3_64_with_seed(body, transaction.digest);
            }
            let server_id = event.header().server_id();
            transaction.events.push(BufferedEvent { event_type, server_id, offset, body }, self.spill_dir)?;
        }
        let Some(outcome) = outcome else {
            self.open = Some(open);
            return Ok(None);
        };
        self.binlog.mark_flowing();
        transaction.is_block = open.begun && outcome == Outcome::Commit;
        transaction.outcome = outcome;
        transaction.end = self.binlog.position().clone();
        Ok(Some(Item::Transaction(open.transaction)))
    }
}
