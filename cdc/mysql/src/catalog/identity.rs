//! The ids of tables and columns, which the server does not have, and the names that they had before.
//!
//! An id is given when the log first shows its table or column, from a counter that is stored with the definitions, so
//! a replay gives the same. What is read from the server has the ids of whatever was known by its name.

use change::{Alias, AliasKind, ColumnId, TableId, TableName, add_former_name};
use serde::{Deserialize, Serialize};

use super::definition::same_name;
use super::{ColumnDef, TableDef};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableIdentity {
    pub id: Option<TableId>,
    last_column: u32,
    /// Also those of the table that it is a copy of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    former_names: Vec<TableName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnIdentity {
    pub id: Option<ColumnId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
}

impl TableDef {
    /// Gives ids to the table and the columns that have none.
    pub(super) fn identify(&mut self, last_table: &mut u64) {
        let identity = &mut self.identity.0;
        identity.id.get_or_insert_with(|| {
            *last_table = last_table.wrapping_add(1);
            TableId(*last_table)
        });
        for column in self.columns.iter_mut().filter(|column| column.hidden.is_none()) {
            column.identity.0.id.get_or_insert_with(|| {
                identity.last_column = identity.last_column.wrapping_add(1);
                ColumnId(identity.last_column)
            });
        }
    }

    pub(super) fn note_name(&mut self, other: &TableName) {
        add_former_name(&mut self.identity.0.former_names, other.clone());
    }

    /// Makes it a table of its own, which comes from `original`.
    pub(super) fn into_copy_of(mut self, original: &TableName) -> Self {
        self.identity.0.id = None;
        self.note_name(original);
        self
    }

    /// For a definition from the server: takes over the identity of the one that was `known` by its name. Where a new
    /// name has come in place of another, nothing says whether that was a rename, so it counts as another table.
    pub(super) fn take_over(&mut self, known: Option<&Self>) {
        let is_same = known.is_some_and(|known| {
            let has_lost = known.columns.iter().any(|column| self.position(&column.name).is_none());
            let mut new = self.columns.iter().enumerate().filter(|(_, column)| known.position(&column.name).is_none());
            !new.any(|(place, _)| has_lost || place < known.columns.len())
        });
        let identity = known.map(|known| known.identity.0.clone()).unwrap_or_default();
        let own = std::mem::replace(&mut self.identity.0, identity);
        own.former_names.iter().for_each(|name| self.note_name(name));
        self.identity.0.id.take_if(|_| !is_same);
        for column in &mut self.columns {
            column.identity.0.id = None;
            if let Some(old) = known.and_then(|known| known.columns.get(known.position(&column.name)?)) {
                column.succeed(old);
            }
        }
    }

    /// The other full names that a column of this table has had, here or in the table that this is a copy of.
    pub(super) fn aliases(&self, name: &TableName, column: &ColumnDef) -> Vec<Alias> {
        let former = &column.identity.0.former_names;
        let elsewhere = (self.identity.0.former_names.iter())
            .flat_map(|table| former.iter().chain([&column.name]).map(move |column| (table, column)));
        let all = former.iter().map(|column| (name, column)).chain(elsewhere);
        all.map(|(table, column)| Alias { name: format!("{table}.{column}"), kind: AliasKind::Copied }).collect()
    }
}

impl ColumnDef {
    /// Makes it the column that `old` was.
    pub(super) fn succeed(&mut self, old: &Self) {
        let identity = &mut self.identity.0;
        identity.id = old.identity.0.id;
        for name in old.identity.0.former_names.iter().chain([&old.name]).filter(|name| !same_name(name, &self.name)) {
            add_former_name(&mut identity.former_names, name.clone());
        }
    }
}
