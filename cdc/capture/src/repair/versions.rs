//! What each table's name last stood for, to notice DDL after which its topic's records no longer give the table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use change::state::{State, StateChanges, entries};
use change::{ColumnId, TableId, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use super::queue::{Cause, table_key};
use crate::{SourceError, decode, digest, put};

const PREFIX: &str = "repairs/version/";
/// Past these, the tables that are gone and the former names of columns are forgotten.
const NAMES_MAX: usize = 100_000;
const COLUMN_NAMES_MAX: usize = 8192;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Version {
    pub id: Option<TableId>,
    /// A digest of what its records' keys look like.
    key: u64,
    /// By a hash of each name that a column has had, the last column that had it.
    columns: BTreeMap<u32, ColumnId>,
    /// The sequence of the last truncate that became deletes. No key has a live record from before it.
    pub cleared_at: u64,
    /// Whether a snapshot has given the topic all its rows.
    pub was_read_whole: bool,
}

#[derive(Default)]
pub(crate) struct Versions {
    by_name: HashMap<TableName, Version>,
    unsaved: BTreeSet<TableName>,
}

fn key_digest(table: &TableSchema) -> u64 {
    let key = table.key.iter().filter_map(|place| table.columns.get(*place));
    digest(&Vec::from_iter(key.map(|column| (&column.name, column.kind.family()))))
}

impl Versions {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let by_name = entries(state, PREFIX).map(|(key, value)| decode(key, value)).collect::<Result<_, _>>()?;
        Ok(Self { by_name, unsaved: BTreeSet::new() })
    }

    pub fn get(&self, name: &TableName) -> Option<&Version> {
        self.by_name.get(name)
    }

    pub fn edit(&mut self, name: &TableName, edit: impl FnOnce(&mut Version)) {
        if let Some(version) = self.by_name.get_mut(name) {
            edit(version);
            self.unsaved.insert(name.clone());
        }
    }

    /// Why records of this version of a table do not go with those of the last that was noted, if they do not.
    pub fn conflict(&self, table: &TableSchema) -> Option<Cause> {
        let last = self.by_name.get(&table.name)?;
        let other_key = (last.key != key_digest(table)).then_some(Cause::Key);
        other_key.or((last.id != table.id).then_some(Cause::Replaced))
    }

    /// Notes the next version of a table, and says why its topic needs a repair, if it does.
    pub fn note(&mut self, table: &TableSchema) -> Option<Cause> {
        let mut cause = self.conflict(table);
        let last = self.by_name.get(&table.name);
        let mut version = Version { key: key_digest(table), ..last.cloned().unwrap_or_default() };
        if std::mem::replace(&mut version.id, table.id) != table.id || version.columns.len() > COLUMN_NAMES_MAX {
            version.columns.clear();
        }
        for (name, id) in table.columns.iter().filter_map(|column| Some((&column.name, column.id?))) {
            // Under this name a consumer has another column's values.
            if version.columns.insert(digest(name) as u32, id).is_some_and(|former| former != id) {
                cause = cause.or(Some(Cause::Columns));
            }
        }
        if last != Some(&version) {
            self.by_name.insert(table.name.clone(), version);
            self.unsaved.insert(table.name.clone());
        }
        cause
    }

    pub fn clear(&mut self) {
        self.unsaved.extend(self.by_name.drain().map(|(name, _)| name));
    }

    pub fn take_changes(&mut self, captured: &HashSet<TableName>, into: &mut StateChanges) {
        if !self.unsaved.is_empty() && self.by_name.len() > NAMES_MAX {
            self.unsaved.extend(self.by_name.extract_if(|name, _| !captured.contains(name)).map(|(name, _)| name));
        }
        for name in std::mem::take(&mut self.unsaved) {
            match self.by_name.get(&name) {
                Some(version) => put(into, table_key(PREFIX, &name), &(&name, version)),
                None => into.push((table_key(PREFIX, &name), None)),
            }
        }
    }
}
