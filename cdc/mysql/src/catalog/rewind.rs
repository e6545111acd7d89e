//! Takes definitions back from the server's present to an earlier place in its log, by undoing statements.
//!
//! Invariant: undoing a statement leaves a table's definition known only if it has the columns and the key that the
//! table had before, and applying the statement to it gives what the server had after. The log does not say what a
//! statement replaced or dropped, so such a table becomes unknown.

use std::sync::Arc;

use change::TableName;

use super::column::Context;
use super::definition::same_name;
use super::store::Entry;
use super::{DefinitionCatalog, Index, IndexKind, KeyPart, PRIMARY, SqlDialect, TableDef, Tracks};
use crate::ddl::syntax::{Action, Clause, Existing};
use crate::ddl::{Ddl, Query};

/// Why a definition is unknown until the stream has passed a statement.
pub const CHANGED_LATER: &str = "DDL further on in the log changes or drops it, and does not say what it was before";
/// Stands for a database's default before a statement changed it.
pub(super) const UNKNOWN_CHARSET: &str = "unknown";

fn unknown() -> Option<Entry> {
    Some(Err(CHANGED_LATER.to_owned()))
}

impl Ddl {
    /// Whether it names anything that lasts in a tracked database.
    pub fn concerns(&self, tracks: Tracks<'_>) -> bool {
        let is_tracked = |name: &TableName| tracks(&name.namespace);
        match &*self.0 {
            Action::CreateDatabase { name, .. }
            | Action::AlterDatabase { name, .. }
            | Action::DropDatabase { name } => tracks(name),
            Action::CreateTable { name, temporary, .. } => !temporary && is_tracked(name),
            Action::DropTables { names, temporary, .. } => !temporary && names.iter().any(is_tracked),
            Action::RenameTables { renames, .. } => renames.iter().any(|it| is_tracked(&it.from) || is_tracked(&it.to)),
            Action::AlterTable { name, clauses, .. } => {
                is_tracked(name) || clauses.iter().filter_map(other_table).any(is_tracked)
            }
        }
    }
}

fn other_table(clause: &Clause) -> Option<&TableName> {
    match clause {
        Clause::RenameTo(name) | Clause::PartitionToTable(name) | Clause::TableToPartition(name) => Some(name),
        _ => None,
    }
}

impl DefinitionCatalog {
    /// Goes from after a statement to before it.
    pub fn undo(&mut self, ddl: &Ddl, query: &Query<'_>, dialect: &SqlDialect, tracks: Tracks<'_>) {
        if !ddl.concerns(tracks) {
            return;
        }
        match &*ddl.0 {
            // Either it was there already, or it has no earlier rows.
            Action::CreateDatabase { existing: Existing::Keep, .. }
            | Action::CreateTable { existing: Existing::Keep, .. }
            | Action::AlterDatabase { charset: None, collation: None, .. } => {}
            Action::AlterDatabase { name, .. } => self.set_database(name, Some(UNKNOWN_CHARSET), None),
            Action::CreateDatabase { name, .. } | Action::DropDatabase { name } => {
                self.tables_of(name).iter().for_each(|table| self.put(table, None, tracks));
                self.set_database(name, Some(UNKNOWN_CHARSET), None);
            }
            Action::CreateTable { name, .. } => self.put(name, None, tracks),
            Action::DropTables { names, .. } => names.iter().for_each(|name| self.put(name, unknown(), tracks)),
            Action::RenameTables { renames, .. } => {
                renames.iter().rev().for_each(|rename| self.move_back(&rename.from, &rename.to, tracks));
            }
            Action::AlterTable { name, clauses, .. } => self.undo_alter(name, clauses, query, dialect, tracks),
        }
    }

    fn put(&mut self, name: &TableName, entry: Option<Entry>, tracks: Tracks<'_>) {
        if tracks(&name.namespace) {
            self.set_entry(None, name, entry);
        }
    }

    fn move_back(&mut self, from: &TableName, to: &TableName, tracks: Tracks<'_>) {
        self.follow_parent_rename(to, from);
        let moved = if tracks(&to.namespace) { self.set_entry(None, to, None) } else { unknown() };
        let renamed = |table: Arc<TableDef>| {
            let mut table = table.renamed(&to.table, &from.table);
            table.note_name(to);
            table.qualify_references(to);
            Arc::new(table)
        };
        self.put(from, moved.map(|entry| entry.map(renamed)), tracks);
    }

    fn undo_alter(
        &mut self,
        name: &TableName,
        clauses: &[Clause],
        query: &Query,
        dialect: &SqlDialect,
        tracks: Tracks,
    ) {
        for clause in clauses {
            match clause {
                Clause::PartitionToTable(new) => self.put(new, None, tracks),
                Clause::TableToPartition(gone) => self.put(gone, unknown(), tracks),
                _ => {}
            }
        }
        if let Some(Clause::RenameTo(to)) = clauses.iter().rfind(|clause| matches!(clause, Clause::RenameTo(_))) {
            self.move_back(name, to, tracks);
        }
        if let Some(Ok(after)) = self.entry(None, name).filter(|_| !matches!(clauses, [Clause::RenameTo(_)])) {
            let before = after.before(&name.table, clauses, &self.context(name, query, dialect));
            let before = before.filter(|_| query.error_code == 0).map(|before| Ok(Arc::new(before)));
            self.put(name, before.or_else(unknown), tracks);
        }
    }
}

impl TableDef {
    /// The table that these clauses made this one from, as far as its rows and their key are concerned.
    fn before(&self, name: &str, clauses: &[Clause], context: &Context<'_>) -> Option<Self> {
        let mut inverse = Vec::new();
        // Whether the table may have had a unique index that it now lacks, or that the inverse drops.
        let mut loses_index = false;
        for clause in clauses {
            match clause {
                Clause::AddColumn { column, if_missing } if !column.versioned => {
                    inverse.push(Clause::DropColumn(column.name.clone()));
                    loses_index |= if_missing;
                }
                Clause::RenameColumn { from, to } => {
                    inverse.push(Clause::RenameColumn { from: to.clone(), to: from.clone() });
                }
                Clause::RenameIndex { from, to } => {
                    inverse.push(Clause::RenameIndex { from: to.clone(), to: from.clone() });
                }
                Clause::AddIndex { index, if_missing } => {
                    inverse.push(Clause::DropIndex(self.name_given_to(index)?));
                    loses_index |= if_missing;
                }
                Clause::AddForeignKey { key, .. } => {
                    let name = key.name.as_ref().or(self.foreign_keys.last().map(|key| &key.name));
                    inverse.extend(name.cloned().map(Clause::DropForeignKey));
                }
                Clause::DropIndex(_) | Clause::DropConstraint(_) => loses_index = true,
                Clause::SetDefault { .. }
                | Clause::ShowColumn { .. }
                | Clause::ShowIndex { .. }
                | Clause::DropForeignKey(_)
                | Clause::Charset(_)
                | Clause::Collation(_)
                | Clause::Engine(_)
                | Clause::RenameTo(_)
                | Clause::MoveRows(_)
                | Clause::PartitionToTable(_)
                | Clause::TableToPartition(_) => {}
                Clause::AddColumn { .. }
                | Clause::ChangeColumn { .. }
                | Clause::DropColumn(_)
                | Clause::Period(_)
                | Clause::Versioning(_)
                | Clause::ConvertTo(..)
                | Clause::Sequence(_)
                | Clause::Unknown(_) => return None,
            }
        }
        let before = self.altered(name, &inverse, context).ok()?;
        let has_known_key = !loses_index || before.indexes.iter().any(|index| index.kind == IndexKind::Primary);
        (has_known_key && before.altered(name, clauses, context).ok()? == *self).then_some(before)
    }

    /// The name that an index has which a statement added.
    fn name_given_to(&self, added: &Index) -> Option<String> {
        if added.kind == IndexKind::Primary {
            return Some(PRIMARY.to_owned());
        }
        if !added.name.is_empty() {
            return Some(added.name.clone());
        }
        let is_same = |(one, other): (&KeyPart, &KeyPart)| {
            same_name(one.column.as_deref().unwrap_or_default(), other.column.as_deref().unwrap_or_default())
        };
        let mut alike =
            self.indexes.iter().filter(|index| index.kind == added.kind && index.parts.len() == added.parts.len());
        alike.rfind(|index| index.parts.iter().zip(&added.parts).all(is_same)).map(|index| index.name.clone())
    }
}
