//! XA transactions between their prepare, where the rows are logged, and their outcome.
//!
//! The rows are kept, and stored with the checkpoint if they are few and no column is hidden. Rows that are not at
//! hand at the commit, as when the prepare came before the source's start, are looked for in the server's log.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use capture::{SourceError, shell_word};
use change::state::{State, entries};

use super::BinlogSession;
use crate::ddl::Xid;
use crate::log::{BufferedEvents, Item, Kind, Log, Outcome, Transaction};
use crate::position::{FilePosition, Resume};
use crate::rows::{self, TableMap};
use crate::server::{driver_error, log_files};

const PREFIX: &str = "prepared/";
/// The most that is kept in memory, and so stored, for all prepared transactions together.
const KEPT_MAX_BYTES: usize = 32 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 512;
/// What a transaction on disk counts as, for its buffer and its open file.
const SPILLED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Prepared {
    by_name: HashMap<String, BufferedEvents>,
    size_bytes: usize,
}

fn cost(events: &BufferedEvents) -> usize {
    events.in_memory().map_or(SPILLED_BYTES, <[u8]>::len) + ENTRY_OVERHEAD_BYTES
}

impl Prepared {
    pub fn restore(state: &State) -> Self {
        let mut prepared = Self::default();
        for (key, events) in entries(state, PREFIX) {
            prepared.insert(key.clone(), BufferedEvents::from_bytes(events.to_vec()));
        }
        prepared
    }

    fn insert(&mut self, key: String, events: BufferedEvents) {
        self.size_bytes += cost(&events);
        self.by_name.insert(key, events);
    }

    fn remove(&mut self, key: &str) -> Option<BufferedEvents> {
        self.by_name.remove(key).inspect(|events| self.size_bytes -= cost(events))
    }
}

fn key(xid: &Xid) -> String {
    format!("{PREFIX}{xid}")
}

impl BinlogSession<'_> {
    /// The events that still count, without the rows of tables that are not read.
    fn relevant(&self, events: BufferedEvents, undone: &[Range<u64>]) -> Result<BufferedEvents, SourceError> {
        let mut reader = events.into_reader()?;
        let mut kept = BufferedEvents::default();
        let mut unread = HashSet::new();
        for index in 0.. {
            let Some(event) = reader.next()? else { break };
            let kind = Kind::of(event.event_type);
            if kind == Kind::TableMap
                && let Ok(map) = TableMap::parse(event.body, self.server.flavor)
                && let table = self.server.dialect.fold_table(&map.name)
                && !self.reads(&table)
                && self.cascades.node(&table).is_none()
            {
                unread.insert(map.table_id);
            }
            let is_undone =
                undone.get(undone.partition_point(|range| range.end <= index)).is_some_and(|r| r.contains(&index));
            let is_unread = rows::table_id(event.body).is_ok_and(|id| unread.contains(&id));
            let keep = match kind {
                Kind::TableMap => !is_unread,
                Kind::Rows => !is_unread && !is_undone,
                Kind::RowsQuery => self.scope.options.records.include_query,
                _ => !is_undone,
            };
            if keep {
                kept.push(event, &self.buffer.options.spill_dir)?;
            }
        }
        Ok(kept)
    }

    pub(super) fn keep_prepared(
        &mut self,
        xid: &Xid,
        events: BufferedEvents,
        undone: &[Range<u64>],
    ) -> Result<(), SourceError> {
        let events = self.relevant(events, undone)?;
        self.end_prepared(xid);
        let hides_values = self.buffer.lineage.has_rules() || self.cascades.has_unread_tables();
        if self.prepared.size_bytes + cost(&events) <= KEPT_MAX_BYTES {
            if let Some(bytes) = events.in_memory().filter(|bytes| bytes.is_empty() || !hides_values) {
                self.buffer.state_changes().push((key(xid), Some(bytes.to_vec().into())));
            }
            self.prepared.insert(key(xid), events);
        }
        Ok(())
    }

    pub(super) fn end_prepared(&mut self, xid: &Xid) {
        self.prepared.remove(&key(xid));
        self.buffer.state_changes().push((key(xid), None));
    }

    /// For when more tables are read than the kept rows were chosen for.
    pub(super) fn forget_prepared(&mut self) {
        let names = std::mem::take(&mut self.prepared).by_name.into_keys();
        self.buffer.state_changes().extend(names.map(|key| (key, None)));
    }

    pub(super) async fn take_prepared(
        &mut self,
        xid: &Xid,
        commit: &Transaction,
    ) -> Result<BufferedEvents, SourceError> {
        if let Some(events) = self.prepared.remove(&key(xid)) {
            return Ok(events);
        }
        let mut conn = self.server.endpoint.connect().await?;
        let files = log_files(&mut conn).await?;
        conn.disconnect().await.map_err(driver_error)?;
        let mut is_newest = true;
        for file in files.iter().rev().filter(|file| file.file_number() <= commit.start.file_number()) {
            let mut open = self.prepared_in(&file.file, &commit.start).await?;
            let wanted = open.remove(xid);
            // Others that were open at the start would each need the same search.
            for (other, transaction) in open.into_iter().filter(|_| is_newest) {
                if !self.prepared.by_name.contains_key(&key(&other)) {
                    self.keep_prepared(&other, transaction.events, &transaction.undone)?;
                }
            }
            if let Some(transaction) = wanted {
                return self.relevant(transaction.events, &transaction.undone);
            }
            is_newest = false;
        }
        let source = shell_word(&self.buffer.options.name);
        let position = shell_word(&commit.name);
        Err(SourceError::data(
            format!(
                "at {}, the XA transaction {xid} commits, but its rows have been purged from the binlog",
                commit.name
            ),
            format!("run `logweir source skip {source} {position}`, and then `logweir snapshot {source} --deletes`"),
        ))
    }

    /// The transactions that one file prepares and does not end, up to a place.
    async fn prepared_in(
        &mut self,
        file: &str,
        until: &FilePosition,
    ) -> Result<HashMap<Xid, Box<Transaction>>, SourceError> {
        let from = Resume::File(FilePosition::new(file, FilePosition::FIRST_OFFSET));
        let mut log = Log::scan(self.server, self.scope.options, &from).await?;
        let mut open = HashMap::new();
        while let Some(item) = log.next().await? {
            if let Item::Transaction(transaction) = item {
                match transaction.outcome.clone() {
                    _ if transaction.start.has_reached(until) => break,
                    Outcome::Prepare(xid) => drop(open.insert(xid, transaction)),
                    Outcome::CommitPrepared(xid) | Outcome::RollBackPrepared(xid) => drop(open.remove(&xid)),
                    Outcome::Commit => {}
                }
            }
            if *log.boundary().file != *file {
                break;
            }
        }
        Ok(open)
    }
}
