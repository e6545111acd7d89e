//! Follows tables and columns through renames and copies, so that what a rule hides stays hidden.
//!
//! Invariant: once a rule has applied to a column, it applies to all that the column becomes, for as long as the rule
//! stands. Each version of a table is traced before its first row, and leaves with the aliases that rules match. The
//! router then needs nothing but the batch. Versions are traced in the order of the log, and what is learnt is stored
//! with the changes, so a replay hides the same.

mod ancestry;
mod hidden;
mod history;
mod keys;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use change::state::{State, StateChanges, entries};
use change::{Content, Pattern, TableId, TableName, TableSchema};
use events::route::ColumnOptions;
use serde::{Deserialize, Serialize};

use self::hidden::HiddenNames;
use self::history::TableHistory;
use self::keys::KeyHistory;
use crate::{CaptureState, SourceError, decode, put};

const PREFIX: &str = "lineage/";
/// Set once the tables that the source began with are known.
const BEGUN_KEY: &str = "lineage";
/// A table that has lost its name to another is remembered until so many more have, since it may only be renamed.
const DISPLACED_MAX: usize = 4;
/// Past this, tables that are gone and had nothing hidden are forgotten.
const NAMES_MAX: usize = 100_000;

/// What has had one name, and so one topic.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct NameHistory {
    /// Without its id, if it has been seen under another name since.
    last: TableHistory,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    displaced: Vec<TableHistory>,
    keys: KeyHistory,
}

#[derive(Default)]
pub struct Lineage {
    rules: ColumnOptions,
    names: HashMap<TableName, NameHistory>,
    places: HashMap<TableId, TableName>,
    hidden: HiddenNames,
    /// Until the first tables are stored.
    awaits_initial_tables: bool,
    has_just_begun: bool,
    /// The patterns that no traced column has matched.
    unmatched: Vec<Pattern>,
    unsaved: BTreeSet<TableName>,
}

/// What a checkpoint of format 1 knows of a table, which can be renamed while the gateway is being upgraded.
pub struct Format1Table {
    pub name: TableName,
    pub id: TableId,
    /// `None` unless the log has had a change of it.
    pub definition: Option<TableSchema>,
}

/// A version of a table, ready for the router.
pub struct Traced {
    pub table: TableSchema,
    /// What is hidden that no rule names, or in clear that one does.
    pub warning: Option<String>,
    /// Says that the keys of its topic change from here on.
    pub key_change: Option<String>,
}

impl Lineage {
    pub fn restore(state: &State, rules: &ColumnOptions) -> Result<Self, SourceError> {
        let unmatched = rules.hiding().chain(&rules.include).cloned().collect();
        let mut this = Self {
            rules: rules.clone(),
            unmatched,
            awaits_initial_tables: !Self::is_stored_in(state),
            ..Self::default()
        };
        for (key, value) in entries(state, PREFIX) {
            this.insert(decode(key, value)?);
        }
        Ok(this)
    }

    /// False if the source has yet to begin, or began under format 1.
    pub(super) fn is_stored_in(state: &State) -> bool {
        state.contains_key(BEGUN_KEY)
    }

    /// Goes on from a state of format 1, if it has tables. `known` is [`crate::Connector::format_1_tables`], and
    /// `newest` has the definitions in their last records.
    pub fn upgrade(
        &mut self,
        state: &State,
        known: impl FnOnce(&State) -> Vec<Format1Table>,
        newest: &[TableSchema],
    ) -> Result<(), SourceError> {
        let capture_state = CaptureState::restore(state)?;
        if !self.awaits_initial_tables || capture_state.captured().is_empty() {
            return Ok(());
        }
        let newest: HashMap<_, _> = newest.iter().map(|table| (&table.name, table)).collect();
        let known: HashMap<_, _> = known(state).into_iter().map(|table| (table.name.clone(), table)).collect();
        for name in capture_state.captured() {
            let id = known.get(name).map(|table| table.id);
            let definition = known.get(name).and_then(|table| table.definition.as_ref());
            let last = match (definition, newest.get(name)) {
                (Some(definition), _) => TableHistory::of_format_1(name, id, &definition.columns),
                (None, Some(stored)) => TableHistory::of_format_1(name, id, &stored.columns).with_excluded(&self.rules),
                (None, None) => TableHistory::of_format_1(name, id, &[]),
            };
            self.insert(NameHistory { last, displaced: Vec::new(), keys: KeyHistory::of_format_1() });
            self.unsaved.insert(name.clone());
        }
        self.awaits_initial_tables = false;
        Ok(())
    }

    fn insert(&mut self, mut name_history: NameHistory) {
        let name = name_history.last.name.clone();
        for history in name_history.displaced.iter_mut().chain([&mut name_history.last]) {
            history.note_own_names(&self.rules);
            self.hidden.add(history, &self.rules);
            self.places.extend(history.id.map(|id| (id, name.clone())));
        }
        self.names.insert(name, name_history);
    }

    /// The tables that are traced before the next [`Self::take_changes`] are not later than any other.
    pub(super) fn begin(&mut self) {
        self.has_just_begun = true;
    }

    pub(super) fn has_just_begun(&self) -> bool {
        self.has_just_begun
    }

    /// Notes a version of a table. `has_rows` says that records of it follow. It fails if keys would change unasked.
    pub fn trace(&mut self, table: &TableSchema, has_rows: bool) -> Result<Traced, SourceError> {
        if table.documents.is_some() {
            // Their reader hides their fields, and knows which rules have matched.
            self.unmatched.clear();
        }
        if table.content != Content::Rows || table.documents.is_some() {
            return Ok(Traced { table: table.clone(), warning: None, key_change: None });
        }
        let history = self.history_of(table);
        let mut traced = history.annotate(table, &self.rules);
        let mut keys = self.names.get(&table.name).map(|name_history| name_history.keys.clone()).unwrap_or_default();
        let key_change = keys.follow(&mut traced, &self.rules, has_rows)?;
        let warnings: Vec<_> = hidden::explain(&traced, &self.rules).into_iter().chain(keys.warning(&traced)).collect();
        for column in traced.columns.iter().filter(|_| self.rules.has_rules()) {
            let own = format!("{}.{}", traced.name, column.name);
            let names = || column.lineage.aliases.iter().map(|alias| &alias.name).chain([&own]);
            self.unmatched.retain(|pattern| !names().any(|name| pattern.matches(name)));
        }
        self.place(history, keys);
        Ok(Traced { table: traced, warning: (!warnings.is_empty()).then(|| warnings.join(". ")), key_change })
    }

    /// Notes the names in a version of a table that may never have a record. Its key says nothing about the topic's.
    pub fn note(&mut self, table: &TableSchema) {
        if self.has_rules() {
            let keys = self.names.get(&table.name).map(|name_history| name_history.keys.clone()).unwrap_or_default();
            self.place(self.history_of(table), keys);
        }
    }

    /// Makes a history the holder of its name.
    fn place(&mut self, history: TableHistory, keys: KeyHistory) {
        let name = history.name.clone();
        if self.names.get(&name).is_some_and(|name_history| name_history.last == history && name_history.keys == keys) {
            return;
        }
        if let Some(earlier) = history.id.and_then(|id| self.places.insert(id, name.clone()))
            && let Some(name_history) = self.names.get_mut(&earlier)
        {
            name_history.last.id.take_if(|id| Some(*id) == history.id);
            name_history.displaced.retain(|other| other.id != history.id);
            self.unsaved.insert(earlier);
        }
        let mut displaced = Vec::new();
        if let Some(name_history) = self.names.remove(&name) {
            displaced = name_history.displaced;
            displaced.extend(Some(name_history.last).filter(|last| last.id.is_some()));
        }
        let excess = displaced.len().saturating_sub(DISPLACED_MAX);
        for id in displaced.drain(..excess).filter_map(|forgotten| forgotten.id) {
            self.places.remove(&id);
        }
        self.hidden.add(&history, &self.rules);
        self.unsaved.insert(name.clone());
        self.names.insert(name, NameHistory { last: history, displaced, keys });
    }

    fn by_id(&self, id: TableId) -> Option<&TableHistory> {
        let name_history = self.names.get(self.places.get(&id)?)?;
        name_history.displaced.iter().chain([&name_history.last]).find(|history| history.id == Some(id))
    }

    /// A version of a table with the aliases that rules match. It need not be captured, and nothing is noted.
    pub(crate) fn annotated(&self, table: &TableSchema) -> TableSchema {
        if self.has_rules() && table.documents.is_none() {
            self.history_of(table).annotate(table, &self.rules)
        } else {
            table.clone()
        }
    }

    /// The names of the columns that rules apply to, in a table that need not be captured. Nothing is noted.
    pub fn hidden_columns(&self, table: &TableSchema) -> Vec<String> {
        let traced = self.annotated(table);
        let hidden = traced.columns.iter().filter(|column| self.rules.rule_of(&traced.name, column).is_some());
        hidden.flat_map(|column| column.former_names.iter().chain([&column.name])).cloned().collect()
    }

    pub fn has_rules(&self) -> bool {
        self.rules.has_rules()
    }

    /// Whether a statement names a hidden column or its table, and so may hold its values.
    pub fn is_revealing(&self, statement: &str) -> bool {
        self.hidden.is_named_in(statement)
    }

    /// A warning for each rule that has matched no column. A misspelt one would store what was meant to be hidden.
    pub fn unmatched_rules(&self) -> Vec<String> {
        let warning = |pattern: &Pattern| {
            format!("`{}` under `columns` matches no database.table.column that is captured", pattern.as_str())
        };
        self.unmatched.iter().map(warning).collect()
    }

    pub(super) fn unmatched_count(&self) -> usize {
        self.unmatched.len()
    }

    pub(super) fn take_changes(&mut self, captured: &HashSet<TableName>, into: &mut StateChanges) {
        if std::mem::take(&mut self.has_just_begun) || !self.unsaved.is_empty() {
            self.awaits_initial_tables = false;
            put(into, BEGUN_KEY, &true);
        }
        if !self.unsaved.is_empty() && self.names.len() > NAMES_MAX {
            let gone = self
                .names
                .extract_if(|name, name_history| !captured.contains(name) && !name_history.last.has_aliases());
            self.unsaved.extend(gone.map(|(name, _)| name));
            self.places.retain(|_, name| self.names.contains_key(name));
        }
        for name in std::mem::take(&mut self.unsaved) {
            let key = format!("{PREFIX}{}/{name}", name.namespace.len());
            match self.names.get(&name) {
                Some(name_history) => put(into, key, name_history),
                None => into.push((key, None)),
            }
        }
    }
}

/// Whether a table in this namespace is in the database of `table`. A table names its database only if its source
/// has just that one, in which namespaces are schemas.
fn shares_database(table: &TableSchema, namespace: &str) -> bool {
    !table.database.is_empty() || table.name.namespace == namespace
}
