//! Which tables a source is capturing, and what operators have decided about it.

use std::collections::{BTreeSet, HashSet};
use std::time::SystemTime;

use change::TableName;
use change::state::{State, StateChanges, entries};
use serde::{Deserialize, Serialize};

use super::stop::Stop;
use super::{Restart, SourceError, decode, put};

const CAPTURED_PREFIX: &str = "captured/";
const ORDERS_KEY: &str = "orders";
/// How many past interventions the status keeps.
const HISTORY_MAX: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Orders {
    pub restart: Option<Restart>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// Positions of transactions whose rows are left out.
    pub skip: BTreeSet<String>,
    pub set_aside: BTreeSet<TableName>,
    /// Those of them that return once their definitions have been read again.
    pub returning: BTreeSet<TableName>,
    pub history: Vec<Intervention>,
}

impl Orders {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        state.get(ORDERS_KEY).map_or_else(|| Ok(Self::default()), |value| decode(ORDERS_KEY, value))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intervention {
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    pub what: String,
}

#[derive(Default)]
pub(crate) struct Ledger {
    captured: HashSet<TableName>,
    orders: Orders,
    changes: StateChanges,
}

impl Ledger {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let captured = entries(state, CAPTURED_PREFIX).map(|(key, value)| decode(key, value));
        let orders = Orders::restore(state)?;
        Ok(Self { captured: captured.collect::<Result<_, _>>()?, orders, changes: Vec::new() })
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

    pub fn orders(&self) -> &Orders {
        &self.orders
    }

    pub fn amend(&mut self, edit: impl FnOnce(&mut Orders)) {
        edit(&mut self.orders);
        put(&mut self.changes, ORDERS_KEY, &self.orders);
    }

    /// Orders a new beginning, which leaves behind whatever stopped the source.
    pub fn restart(&mut self, restart: Restart) {
        self.amend(|orders| (orders.restart, orders.stop) = (Some(restart), None));
    }

    /// Notes something that left changes out or repeated them, for the status.
    pub fn record(&mut self, what: String) {
        tracing::warn!("{what}");
        self.amend(|orders| {
            orders.history.push(Intervention { at: SystemTime::now(), what });
            orders.history.drain(..orders.history.len().saturating_sub(HISTORY_MAX));
        });
    }

    pub fn take_changes(&mut self) -> StateChanges {
        std::mem::take(&mut self.changes)
    }
}
