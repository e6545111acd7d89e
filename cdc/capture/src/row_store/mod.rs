//! The row store: each key's last row as of the reader's position, for changes of which the log has only the cause.
//!
//! Invariant: what a look-up gives follows from the last commit and the log since, so a replay makes the same records.
//! It holds because every write goes to the journal in the step of the change that caused it, and a look-up waits for the
//! index and never guesses. Rows from a read of the table are decisions, and are taken only for keys that the log has not
//! written since that read began. So no change gets a value from after its time.
//!
//! A read of a whole table writes a new log, and its end drops the old ones. That is how rows go that vanished unseen.

mod entry;
mod index;
mod log;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use change::state::{State, entries};
use change::{Cell, ColumnId, TableId, TableName};
use xxhash_rust::xxh3::xxh3_128_with_seed;

pub use self::entry::StoredRow;
pub(crate) use self::index::Fault;
use self::index::Index;
use self::log::Unlogged;
pub use self::log::{LogId, logged_entries};
use self::table::{Layout, TableState};
pub use self::table::{RowPlan, Wanted};
use crate::{CaptureStep, LogBatches, SourceError, decode, now_us, put};

const TABLE_PREFIX: &str = "rows/table/";
const LAST_LOG_KEY: &str = "rows/last";
/// A read of a table starts again past this many keys that the log has written meanwhile. They take about 17 MB.
const WRITTEN_MAX: usize = 450_000;
/// Each read of a table that does not come to its end leaves one more.
const FORMER_LOGS_MAX: usize = 8;
/// The most keys that [`RowStore::linked`] gives at once.
pub const LINKED_PER_LOOK_UP: usize = 1024;
/// The index keeps its newest writes in memory until it has had none for this long.
const REST_AFTER: Duration = Duration::from_secs(10);

/// Names a row within its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowKey(u128);

#[derive(Default)]
struct Table {
    state: TableState,
    layout: Option<Layout>,
}

#[derive(Default)]
pub struct RowStore {
    tables: BTreeMap<TableId, Table>,
    last_log: LogId,
    seed: u64,
    /// It outlasts connections.
    index: Option<Index>,
    fault: Option<Fault>,
    unlogged: Unlogged,
    unsaved: BTreeSet<TableId>,
    written_at: Option<Instant>,
    /// The tables that are being read.
    scanned: HashSet<TableId>,
    /// Their keys that the log has written since the read began, each with whether it only updated the row in place.
    written: HashMap<RowKey, bool>,
    scratch: Vec<u8>,
}

impl RowStore {
    /// Goes back to the last step.
    pub(crate) fn restore(&mut self, state: &State) -> Result<(), SourceError> {
        let mut index = self.index.take();
        index.iter_mut().for_each(|index| index.map().roll_back());
        *self = Self { index, fault: self.fault.take(), seed: self.seed, ..Self::default() };
        self.last_log = state.get(LAST_LOG_KEY).map_or(Ok(0), |value| decode(LAST_LOG_KEY, value))?;
        for (key, value) in entries(state, TABLE_PREFIX) {
            let (id, state) = decode(key, value)?;
            self.tables.insert(id, Table { state, layout: None });
        }
        Ok(())
    }

    pub(crate) fn logs(&self) -> BTreeSet<LogId> {
        self.tables.values().flat_map(|table| table.state.logs()).collect()
    }

    /// Why the index was given up, if it was.
    pub(crate) fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take().inspect(|_| self.index = None)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.index.is_some()
    }

    /// Starts to make the index. `secret` keeps a key from being guessed from its hash.
    pub(crate) fn open(&mut self, folder: &Path, secret: u64, read: impl Fn(LogId) -> LogBatches) {
        self.seed = secret;
        self.index = Some(Index::load(folder, self.logs().into_iter().map(|log| (log, read(log))).collect()));
    }

    /// Whether a look-up would wait.
    pub fn is_loading(&self) -> bool {
        self.index.as_ref().is_some_and(Index::is_loading)
    }

    /// Ends the connection. The next one makes the index, or the whole store, anew.
    fn fail(&mut self, fault: impl Into<Fault>) -> SourceError {
        match self.fault.insert(fault.into()) {
            Fault::Index(error) => error.clone(),
            Fault::Log(cause) => {
                SourceError::environment(format!("the row store is damaged: {cause}"), "nothing; it is rebuilt")
            }
        }
    }

    pub(crate) async fn loaded(&mut self) -> Result<(), SourceError> {
        let Some(index) = &mut self.index else { return Ok(()) };
        if !index.has_base() {
            // So that its runs are merged, even if nothing is written.
            self.written_at = Some(Instant::now());
        }
        index.loaded().await.map_err(|fault| self.fail(fault))
    }

    #[inline]
    pub fn has_table(&self, id: TableId) -> bool {
        !self.tables.is_empty() && self.tables.contains_key(&id)
    }

    pub fn is_whole(&self, id: TableId) -> bool {
        self.tables.get(&id).is_some_and(|table| table.state.is_whole)
    }

    pub fn needs_fill(&self, id: TableId) -> bool {
        self.tables.get(&id).is_some_and(|table| table.state.needs_fill)
    }

    /// The tables that must be read before the store has all that it should.
    pub(crate) fn unfilled(&self) -> Vec<TableName> {
        self.tables.values().filter(|table| table.state.needs_fill).map(|table| table.state.name.clone()).collect()
    }

    fn edit(&mut self, id: TableId, edit: impl FnOnce(&mut TableState)) {
        let Some(Table { state, layout }) = self.tables.get_mut(&id) else { return };
        let before = state.clone();
        edit(state);
        if *state != before {
            *layout = layout.take().map(|layout| Layout::new(layout.plan, state));
            self.unsaved.insert(id);
        }
    }

    /// Starts to keep a table, unless it does already. `needs_fill` says that it has rows which should be here.
    pub fn add_table(&mut self, id: TableId, name: &TableName, needs_fill: bool) {
        self.tables.entry(id).or_insert_with(|| {
            self.unsaved.insert(id);
            let mut state = TableState::default();
            state.name.clone_from(name);
            state.reset(!needs_fill);
            Table { state, layout: None }
        });
    }

    /// Says how the table's rows are from here on. Returns false if that was known.
    #[inline]
    pub(crate) fn follow(&mut self, plan: &Arc<RowPlan>) -> bool {
        let layout = self.tables.get(&plan.id).and_then(|table| table.layout.as_ref());
        if layout.is_some_and(|layout| Arc::ptr_eq(&layout.plan, plan)) {
            return false;
        }
        self.edit(plan.id, |state| state.follow(plan));
        if let Some(table) = self.tables.get_mut(&plan.id) {
            table.layout = Some(Layout::new(plan.clone(), &table.state));
        }
        true
    }

    /// Stops keeping all other tables.
    pub fn retain(&mut self, is_kept: impl Fn(TableId) -> bool) {
        self.unsaved.extend(self.tables.extract_if(.., |id, _| !is_kept(*id)).map(|(id, _)| id));
    }

    pub fn remove_table(&mut self, id: TableId) {
        self.unsaved.extend(self.tables.remove(&id).map(|_| id));
    }

    /// Drops a table's rows. With `is_empty` it has none; otherwise it has changed in ways that were not followed.
    pub fn reset(&mut self, id: TableId, is_empty: bool) {
        self.edit(id, |state| state.reset(is_empty));
    }

    pub(crate) fn reset_all(&mut self) {
        for id in Vec::from_iter(self.tables.keys().copied()) {
            self.reset(id, false);
        }
    }

    /// The table may have rows that are not here, whatever read is under way.
    pub fn want_fill(&mut self, id: TableId) {
        self.edit(id, TableState::want_fill);
    }

    /// DDL may have changed the column's values. Returns whether any are kept.
    pub fn forget_values(&mut self, id: TableId, column: ColumnId) -> bool {
        let mut is_kept = false;
        self.edit(id, |state| is_kept = state.forget_values(column));
        if is_kept {
            self.want_fill(id);
        }
        is_kept
    }

    /// DDL has added a column that is null in every row.
    pub fn note_null_column(&mut self, id: TableId, column: ColumnId) {
        self.edit(id, |state| state.starts_null.extend([column]));
    }

    /// `None` if the table is not kept, or the key is not known.
    pub fn key_of(&mut self, id: TableId, row: &[Cell]) -> Option<RowKey> {
        self.tables.get(&id)?.layout.as_ref()?.plan.key_of(row, self.seed, &mut self.scratch).map(RowKey)
    }

    /// A link for these bytes, from which they cannot be guessed.
    pub fn link_of(&self, bytes: &[u8]) -> u128 {
        xxh3_128_with_seed(bytes, !self.seed)
    }

    /// The rows that have the key. There are several only if the connector has put several.
    pub async fn get(&mut self, id: TableId, key: RowKey) -> Result<Vec<StoredRow>, SourceError> {
        if self.tables.get(&id).is_some_and(|table| table.state.logs().next().is_some()) {
            self.loaded().await?;
        }
        self.read(id, key).map_err(|fault| self.fail(fault))
    }

    fn read(&self, id: TableId, RowKey(key): RowKey) -> Result<Vec<StoredRow>, Fault> {
        let (Some(Table { state, layout: Some(layout) }), Some(index)) = (self.tables.get(&id), &self.index) else {
            return Ok(Vec::new());
        };
        for log in state.logs() {
            if let Some(rows) = index.get(log, key, |entry| layout.decode(entry))? {
                let mut rows = rows.ok_or_else(|| Fault::Log("a row cannot be read".to_owned()))?;
                rows.iter_mut().for_each(|row| row.is_doubted |= state.doubts_former && Some(log) != state.log);
                return Ok(rows);
            }
        }
        Ok(Vec::new())
    }

    /// The next keys whose rows may have the link, in an order that a replay repeats. It is empty after the last.
    pub async fn linked(&mut self, link: u128, after: Option<RowKey>) -> Result<Vec<RowKey>, SourceError> {
        self.loaded().await?;
        let Some(index) = &self.index else { return Ok(Vec::new()) };
        let keys = index.linked(link, after.map(|key| key.0), LINKED_PER_LOOK_UP).map_err(|error| self.fail(error))?;
        Ok(keys.into_iter().map(RowKey).collect())
    }

    /// Writes what a change from the log leaves under a key, which may be nothing. `old_links` are those of the row that
    /// it replaces, and `is_in_place` says that it is that row still.
    pub fn put(&mut self, id: TableId, key: RowKey, rows: &[StoredRow], old_links: &[u128], is_in_place: bool) {
        if self.scanned.contains(&id) {
            *self.written.entry(key).or_insert(true) &= is_in_place;
        }
        let (Some(table), Some(index)) = (self.tables.get(&id), &mut self.index) else { return };
        let is_kept = |link: &&u128| rows.iter().any(|row| row.links.contains(link));
        old_links.iter().filter(|link| !is_kept(link)).for_each(|link| index.unlink(*link, key.0));
        for log in table.state.logs().filter(|log| rows.is_empty() || Some(*log) != table.state.log) {
            if index.remove(log, key.0) {
                self.unlogged.push(log, key.0, None);
            }
        }
        self.write(id, key, rows);
    }

    fn write(&mut self, id: TableId, RowKey(key): RowKey, rows: &[StoredRow]) {
        let (Some(Table { state, layout: Some(layout) }), Some(index), Some(first)) =
            (self.tables.get_mut(&id), &mut self.index, rows.first())
        else {
            return;
        };
        let log = *state.log.get_or_insert_with(|| {
            self.unsaved.insert(id);
            self.last_log += 1;
            self.last_log
        });
        self.scratch.clear();
        rows.iter().for_each(|row| layout.encode(row, &mut self.scratch));
        index.put(log, key, &self.scratch, &first.links);
        self.unlogged.push(log, key, Some(&self.scratch));
    }

    /// False if the key has no row. It may differ in a replay, so it is only for rows from a read of the table.
    pub fn may_have(&self, id: TableId, RowKey(key): RowKey) -> bool {
        let mut logs = self.tables.get(&id).into_iter().flat_map(|table| table.state.logs());
        logs.any(|log| self.index.as_ref().is_some_and(|index| index.may_have(log, key)))
    }

    /// Takes a row from a read of the table. If the log has written its key since, it gives only what that left unknown.
    pub async fn fill(&mut self, id: TableId, key: RowKey, mut row: StoredRow) -> Result<(), SourceError> {
        match self.written.get(&key) {
            None => {}
            Some(false) => return Ok(()),
            Some(true) => {
                let Ok([logged]) = <[_; 1]>::try_from(self.get(id, key).await?) else { return Ok(()) };
                let known = |(logged, read)| if logged == Cell::Unknown { read } else { logged };
                row = StoredRow { cells: logged.cells.into_iter().zip(row.cells).map(known).collect(), ..logged };
            }
        }
        self.write(id, key, &[row]);
        Ok(())
    }

    /// A read of these tables starts, and sees all that has been streamed. With none, the last one has ended.
    pub(crate) fn start_reading(&mut self, tables: HashSet<TableId>) {
        self.scanned = tables;
        self.written = HashMap::new();
    }

    /// Whether the read must start again, since too much has been written to remember.
    pub(crate) fn has_overtaken_read(&self) -> bool {
        self.written.len() > WRITTEN_MAX
    }

    /// The job of this salt starts on all of a table's rows. `doubts` says that the store may have some which are gone.
    pub(crate) fn begin_fill(&mut self, id: TableId, salt: u64, doubts: bool) {
        self.edit(id, |state| {
            if state.filling == Some(salt) {
                return;
            }
            if state.former_logs.len() >= FORMER_LOGS_MAX {
                state.reset(false);
            }
            state.doubts_former = doubts || state.doubts_former && !state.former_logs.is_empty();
            state.former_logs.splice(..0, state.log.take());
            state.filling = Some(salt);
        });
    }

    pub(crate) fn is_filled_by(&self, id: TableId, salt: u64) -> bool {
        self.tables.get(&id).is_some_and(|table| table.state.filling == Some(salt))
    }

    pub(crate) fn end_fill(&mut self, id: TableId, salt: u64) {
        self.edit(id, |state| {
            if state.filling.take_if(|filling| *filling == salt).is_some() {
                state.former_logs.clear();
                state.is_whole = true;
                state.needs_fill = false;
            }
        });
    }

    /// What the next step adds to the logs.
    #[inline]
    pub(crate) fn unlogged_bytes(&self) -> usize {
        self.unlogged.size_bytes
    }

    pub(crate) fn take_changes(&mut self, sequence: u64, step: &mut CaptureStep) -> Result<(), SourceError> {
        if self.unlogged.size_bytes > 0 {
            step.kept_rows = self.unlogged.take(now_us(), sequence)?;
            self.written_at = Some(Instant::now());
        }
        if self.unsaved.is_empty() {
            return Ok(());
        }
        for id in std::mem::take(&mut self.unsaved) {
            let key = format!("{TABLE_PREFIX}{}", id.0);
            match self.tables.get(&id) {
                Some(table) => put(&mut step.state, key, &(id, &table.state)),
                None => step.state.push((key, None)),
            }
        }
        put(&mut step.state, LAST_LOG_KEY, &self.last_log);
        let logs = self.logs();
        step.kept_rows.retain(|(log, _)| logs.contains(log));
        step.row_logs = Some(logs);
        Ok(())
    }

    /// The step is in the journal. `logs` is as that had them.
    pub(crate) fn settle(&mut self, logs: Option<BTreeSet<LogId>>) -> Result<(), SourceError> {
        let Some(index) = &mut self.index else { return Ok(()) };
        logs.into_iter().for_each(|logs| index.set_live(logs));
        index.map().settle().map_err(|error| self.fail(error))
    }

    /// When [`Self::rest`] next has something to do.
    pub(crate) fn rests_at(&self) -> Option<Instant> {
        self.written_at.map(|at| at + REST_AFTER)
    }

    /// Gives back the index's memory once writes have ceased.
    pub(crate) fn rest(&mut self) -> Result<(), SourceError> {
        if self.unlogged.size_bytes > 0 || self.written_at.take_if(|at| at.elapsed() >= REST_AFTER).is_none() {
            return Ok(());
        }
        let Some(index) = &mut self.index else { return Ok(()) };
        index.map().rest().map_err(|error| self.fail(error))
    }
}
