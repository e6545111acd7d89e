//! Which tables a source is capturing, and what operators have decided about it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::SystemTime;

use change::TableName;
use change::state::{State, StateChanges, entries};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::StoredFailure;
use crate::{Restart, SourceError, decode, put};

const CAPTURED_PREFIX: &str = "captured/";
const COMMANDS_KEY: &str = "orders";
/// How many past interventions the status keeps.
const HISTORY_MAX: usize = 100;

/// The commands that are in force or still to be carried out, and a record of the past ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredCommands {
    pub restart: Option<Restart>,
    #[serde(rename = "stop", skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<StoredFailure>,
    /// Positions of transactions whose rows are left out.
    pub skip: BTreeSet<String>,
    pub set_aside: BTreeSet<TableName>,
    /// Those of them that return once their definitions have been read again.
    pub returning: BTreeSet<TableName>,
    pub history: Vec<Intervention>,
    /// By partition of the topic of signals, the offset after the last one that was taken.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub signal_offsets: BTreeMap<String, i64>,
}

impl StoredCommands {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        state.get(COMMANDS_KEY).map_or_else(|| Ok(Self::default()), |value| decode(COMMANDS_KEY, value))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Intervention {
    /// In RFC 3339.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub at: SystemTime,
    pub what: String,
}

#[derive(Default)]
pub struct CaptureState {
    captured: HashSet<TableName>,
    commands: StoredCommands,
    changes: StateChanges,
}

impl CaptureState {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let captured = entries(state, CAPTURED_PREFIX).map(|(key, value)| decode(key, value));
        let commands = StoredCommands::restore(state)?;
        Ok(Self { captured: captured.collect::<Result<_, _>>()?, commands, changes: Vec::new() })
    }

    /// The tables whose history is in the journal, which are not always the ones that the configuration selects.
    pub fn captured(&self) -> &HashSet<TableName> {
        &self.captured
    }

    /// The captured tables that `text` names: `database.table`, or a bare name that only one of them has.
    pub fn find(&self, text: &str) -> Result<TableName, String> {
        let named = |same: fn(&str, &str) -> bool| -> Vec<&TableName> {
            self.captured.iter().filter(|name| same(&name.to_string(), text) || same(&name.table, text)).collect()
        };
        let exact = named(|a, b| a == b);
        match if exact.is_empty() { named(str::eq_ignore_ascii_case) } else { exact }[..] {
            [name] => Ok(name.clone()),
            [] => Err(format!("the source captures no table `{text}`; name it as database.table")),
            _ => Err(format!("several captured tables are called `{text}`; name it as database.table")),
        }
    }

    pub fn set_captured(&mut self, table: &TableName, captured: bool) {
        let key = format!("{CAPTURED_PREFIX}{}/{table}", table.namespace.len());
        if captured && self.captured.insert(table.clone()) {
            put(&mut self.changes, key, table);
        } else if !captured && self.captured.remove(table) {
            self.changes.push((key, None));
        }
    }

    pub fn commands(&self) -> &StoredCommands {
        &self.commands
    }

    pub fn amend(&mut self, edit: impl FnOnce(&mut StoredCommands)) {
        edit(&mut self.commands);
        put(&mut self.changes, COMMANDS_KEY, &self.commands);
    }

    /// Asks for a new beginning, which leaves behind whatever stopped the source.
    pub(crate) fn restart(&mut self, restart: Restart) {
        self.amend(|commands| {
            commands.restart = Some(restart);
            commands.failure = None;
        });
    }

    /// Notes something that left changes out or repeated them, for the status.
    pub fn record(&mut self, what: String) {
        tracing::warn!("{what}");
        self.amend(|commands| {
            commands.history.push(Intervention { at: SystemTime::now(), what });
            commands.history.drain(..commands.history.len().saturating_sub(HISTORY_MAX));
        });
    }

    pub(crate) fn take_changes(&mut self) -> StateChanges {
        std::mem::take(&mut self.changes)
    }
}
