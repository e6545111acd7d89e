//! What foreign keys refer to. As in InnoDB, a reference goes by name, and follows the renames of its parent and its
//! columns.

use std::sync::Arc;

use change::TableName;
use serde::{Deserialize, Serialize};

use super::definition::same_name;
use super::{DefinitionCatalog, TableDef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub columns: Vec<String>,
    /// Its namespace is empty if it is the child's.
    pub parent: TableName,
    /// Empty for the parent's primary key.
    pub parent_columns: Vec<String>,
    /// `None` where the parent's change is refused instead.
    pub on_delete: Option<ReferentialAction>,
    pub on_update: Option<ReferentialAction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferentialAction {
    Cascade,
    SetNull,
}

impl Reference {
    pub fn cascades(&self) -> bool {
        self.on_delete.or(self.on_update).is_some()
    }

    fn parent_namespace<'a>(&'a self, child: &'a TableName) -> &'a str {
        if self.parent.namespace.is_empty() { &child.namespace } else { &self.parent.namespace }
    }

    pub fn parent_of(&self, child: &TableName) -> TableName {
        TableName::new(self.parent_namespace(child), &self.parent.table)
    }
}

impl TableDef {
    /// Its foreign keys that change its rows without row events, by name.
    pub fn cascading_keys(&self) -> impl Iterator<Item = (&str, &Reference)> {
        let keys = self.foreign_keys.iter().filter(|key| key.cascades);
        keys.filter_map(|key| Some((key.name.as_str(), key.reference.0.as_ref()?)))
    }

    pub(super) fn references_mut(&mut self) -> impl Iterator<Item = &mut Reference> {
        self.foreign_keys.iter_mut().filter_map(|key| key.reference.0.as_mut())
    }

    /// For a table that leaves this name, and perhaps its database.
    pub(super) fn qualify_references(&mut self, name: &TableName) {
        self.references_mut().for_each(|reference| reference.parent = reference.parent_of(name));
    }

    /// The places of some columns in its events. With no names, those of its key.
    pub fn places_of(&self, names: &[String]) -> Option<Vec<usize>> {
        let positions = names.iter().map(|name| self.position(name)).collect::<Option<Vec<_>>>()?;
        let positions = if names.is_empty() { self.event_key() } else { positions };
        positions.into_iter().map(|at| self.columns[at].hidden.is_none().then(|| self.place_in_events(at))).collect()
    }
}

impl DefinitionCatalog {
    /// Whether it is of format 1, which says that a foreign key cascades, but not from where.
    pub fn lacks_references(&self) -> bool {
        let mut keys = self.definitions().flat_map(|(_, table)| &table.foreign_keys);
        keys.any(|key| key.cascades && key.reference.0.is_none())
    }

    pub fn has_cascading_keys(&self, table: &TableName) -> bool {
        matches!(self.entry(None, table), Some(Ok(table)) if table.cascading_keys().next().is_some())
    }

    pub(super) fn follow_parent_rename(&mut self, from: &TableName, to: &TableName) {
        self.edit_references_to(from, |reference| reference.parent = to.clone());
    }

    pub(super) fn follow_column_renames(&mut self, parent: &TableName, before: &TableDef, after: &TableDef) {
        let renames: Vec<_> = before.successions(after).filter(|(old, new)| !same_name(&old.name, &new.name)).collect();
        if renames.is_empty() {
            return;
        }
        self.edit_references_to(parent, |reference| {
            for name in &mut reference.parent_columns {
                if let Some((_, new)) = renames.iter().find(|(old, _)| same_name(&old.name, name)) {
                    name.clone_from(&new.name);
                }
            }
        });
    }

    fn edit_references_to(&mut self, parent: &TableName, edit: impl Fn(&mut Reference)) {
        let is_to = |child: &TableName, reference: &Reference| {
            reference.parent.table == parent.table && reference.parent_namespace(child) == parent.namespace
        };
        let children = self.definitions().filter(|(name, table)| {
            table.foreign_keys.iter().any(|key| key.reference.0.as_ref().is_some_and(|it| is_to(name, it)))
        });
        let children: Vec<_> = children.map(|(name, table)| (name.clone(), TableDef::clone(table))).collect();
        for (name, mut table) in children {
            table.references_mut().filter(|reference| is_to(&name, reference)).for_each(&edit);
            self.set_entry(None, &name, Some(Ok(Arc::new(table))));
        }
    }
}
