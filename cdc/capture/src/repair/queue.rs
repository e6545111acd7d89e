//! The tables that wait for a repair, and those whose deletes wait for an operator.
//!
//! A request changes no record, so it may be made anywhere, also in a replay. It is stored until its repair has ended.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use change::TableName;
use change::state::{State, StateChanges, entries};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::options::RepairKind;
use crate::{SourceError, decode, put};

const WANTED_PREFIX: &str = "repairs/wanted/";
const HELD_PREFIX: &str = "repairs/held/";
/// Further DDL puts a repair off to at most this many times the delay.
const DELAYS_MAX: u32 = 30;
/// The most repairs that a status lists.
const SHOWN_MAX: usize = 100;

/// Why a table is to be read. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Columns,
    Key,
    Partitions,
    /// Its name was another table's.
    Replaced,
    /// It has a name that is new, and so a topic without its rows.
    Renamed,
    Truncate,
    Cascade,
    /// A cascade reached a row that may have been gone.
    DoubtedCascade,
    Value,
    /// An operator has agreed to its deletes.
    Agreed,
    /// Only the row store lacks something.
    Fill,
}

impl Cause {
    pub(crate) fn kind(self) -> Option<RepairKind> {
        Some(match self {
            Self::Columns => RepairKind::Columns,
            Self::Key => RepairKind::Keys,
            Self::Partitions => RepairKind::Partitions,
            Self::Replaced | Self::Renamed => RepairKind::Tables,
            Self::Truncate => RepairKind::Truncates,
            Self::Cascade | Self::DoubtedCascade => RepairKind::Cascades,
            Self::Value => RepairKind::Values,
            Self::Agreed | Self::Fill => return None,
        })
    }

    /// Those that are not can come with every change, and must not put their repair off.
    fn is_ddl(self) -> bool {
        matches!(self, Self::Columns | Self::Key | Self::Partitions | Self::Replaced | Self::Renamed)
    }
}

pub(crate) type Causes = BTreeSet<Cause>;

/// Keys that a topic has and its table lacks, and that were not deleted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Held {
    Undecided(u64),
    /// So many are kept on purpose.
    Declined(u64),
}

struct Waiting {
    causes: Causes,
    first_at: Instant,
    last_at: Instant,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RepairStatus {
    pub table: String,
    /// Empty if the table is only read for the row store, or for deletes that were agreed to.
    pub kinds: Vec<RepairKind>,
    /// Null while it waits.
    #[schema(required)]
    pub rows_done: Option<u64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct HeldDeletes {
    pub table: String,
    pub keys: u64,
}

pub(super) fn table_key(prefix: &str, table: &TableName) -> String {
    format!("{prefix}{}/{table}", table.namespace.len())
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: BTreeMap<TableName, Waiting>,
    running: Option<(TableName, Causes)>,
    /// Before these times, tables are not read again.
    rests: HashMap<TableName, Instant>,
    held: BTreeMap<TableName, Held>,
    unsaved: BTreeSet<TableName>,
}

impl Queue {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let mut queue = Self::default();
        let now = Instant::now();
        for (key, value) in entries(state, WANTED_PREFIX) {
            let (table, causes) = decode(key, value)?;
            queue.waiting.insert(table, Waiting { causes, first_at: now, last_at: now });
        }
        queue.held = entries(state, HELD_PREFIX).map(|(key, value)| decode(key, value)).collect::<Result<_, _>>()?;
        Ok(queue)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn causes_of(&self, table: &TableName) -> Option<&Causes> {
        self.waiting.get(table).map(|waiting| &waiting.causes)
    }

    pub fn request(&mut self, table: &TableName, cause: Cause) {
        if !cause.is_ddl() && self.causes_of(table).is_some_and(|causes| causes.contains(&cause)) {
            return;
        }
        let now = Instant::now();
        let new = || Waiting { causes: Causes::new(), first_at: now, last_at: now };
        let waiting = self.waiting.entry(table.clone()).or_insert_with(new);
        waiting.causes.insert(cause);
        waiting.last_at = now;
        self.unsaved.insert(table.clone());
    }

    pub fn withdraw(&mut self, table: &TableName, cause: Cause) {
        if self.waiting.get_mut(table).is_some_and(|waiting| waiting.causes.remove(&cause)) {
            if self.causes_of(table).is_some_and(Causes::is_empty) {
                self.waiting.remove(table);
            }
            self.unsaved.insert(table.clone());
        }
    }

    /// The table that is due first, and when.
    pub fn next(&self, delay: Duration) -> Option<(Instant, &TableName)> {
        let due = |(table, waiting): (&TableName, &Waiting)| {
            let at = (waiting.last_at + delay).min(waiting.first_at + delay * DELAYS_MAX);
            self.rests.get(table).map_or(at, |rest| at.max(*rest))
        };
        self.waiting.iter().map(|entry| (due(entry), entry.0)).min()
    }

    /// Requests that come from here on are for another repair.
    pub fn start(&mut self, table: &TableName) -> Causes {
        let causes = self.waiting.remove(table).map(|waiting| waiting.causes).unwrap_or_default();
        self.running = Some((table.clone(), causes.clone()));
        self.unsaved.insert(table.clone());
        causes
    }

    /// Ends the repair that is running. Unless it `is_done`, it waits again.
    pub fn end(&mut self, is_done: bool, rest: Duration) {
        let Some((table, causes)) = self.running.take() else { return };
        causes.into_iter().filter(|_| !is_done).for_each(|cause| self.request(&table, cause));
        let now = Instant::now();
        self.rests.retain(|_, until| *until > now);
        self.rests.insert(table.clone(), now + rest);
        self.unsaved.insert(table);
    }

    pub fn held(&self, table: &TableName) -> Option<Held> {
        self.held.get(table).copied()
    }

    pub fn undecided(&self) -> impl Iterator<Item = (&TableName, u64)> {
        self.held
            .iter()
            .filter_map(|(table, held)| if let Held::Undecided(keys) = held { Some((table, *keys)) } else { None })
    }

    pub fn set_held(&mut self, table: &TableName, held: Option<Held>) {
        let former = match held {
            Some(held) => self.held.insert(table.clone(), held),
            None => self.held.remove(table),
        };
        if former != held {
            self.unsaved.insert(table.clone());
        }
    }

    /// Drops all that waits, and keeps what operators have decided.
    pub fn clear(&mut self) {
        self.unsaved.extend(std::mem::take(&mut self.waiting).into_keys());
    }

    /// How many repairs are running or waiting, and the first of them.
    pub fn status(&self) -> (usize, Vec<RepairStatus>) {
        let running = self.running.iter().map(|(table, causes)| (table, causes, Some(0)));
        let all = running.chain(self.waiting.iter().map(|(table, waiting)| (table, &waiting.causes, None)));
        let shown = all.take(SHOWN_MAX).map(|(table, causes, rows_done)| {
            let kinds: BTreeSet<_> = causes.iter().filter_map(|cause| cause.kind()).collect();
            RepairStatus { table: table.to_string(), kinds: kinds.into_iter().collect(), rows_done }
        });
        (self.waiting.len() + usize::from(self.running.is_some()), shown.collect())
    }

    /// Returns whether there were any.
    pub fn take_changes(&mut self, into: &mut StateChanges) -> bool {
        let unsaved = std::mem::take(&mut self.unsaved);
        for table in &unsaved {
            let running = self.running.iter().filter(|(running, _)| running == table).map(|(_, causes)| causes);
            let causes: Causes = running.chain(self.causes_of(table)).flatten().copied().collect();
            match causes.is_empty() {
                true => into.push((table_key(WANTED_PREFIX, table), None)),
                false => put(into, table_key(WANTED_PREFIX, table), &(table, causes)),
            }
            match self.held.get(table) {
                None => into.push((table_key(HELD_PREFIX, table), None)),
                Some(held) => put(into, table_key(HELD_PREFIX, table), &(table, held)),
            }
        }
        !unsaved.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn ddl_puts_a_repair_off_within_a_bound_and_a_stream_of_misses_does_not() {
        let (migrated, busy) = (TableName::new("d", "migrated"), TableName::new("d", "busy"));
        let mut queue = Queue::default();
        let start = Instant::now();
        for _ in 0..40 {
            queue.request(&migrated, Cause::Columns);
            queue.request(&busy, Cause::Value);
            tokio::time::sleep(SECOND).await;
        }
        assert_eq!(queue.next(SECOND), Some((start + SECOND, &busy)));
        queue.start(&busy);
        assert_eq!(queue.next(SECOND), Some((start + SECOND * DELAYS_MAX, &migrated)));
    }

    #[tokio::test]
    async fn a_repair_that_was_running_waits_again_after_a_restart() {
        let table = TableName::new("d", "t");
        let mut queue = Queue::default();
        queue.request(&table, Cause::Key);
        queue.start(&table);
        queue.request(&table, Cause::Value);
        let mut changes = StateChanges::new();
        queue.take_changes(&mut changes);
        let state = changes.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        assert_eq!(Queue::restore(&state).unwrap().causes_of(&table), Some(&[Cause::Key, Cause::Value].into()));
    }
}
