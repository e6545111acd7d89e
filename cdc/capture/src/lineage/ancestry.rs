//! Where each column of a table's new version comes from.
//!
//! Ids and the log answer that where they can. Where they cannot, as after a gap, or for a copy that the log does not
//! tell of, a column that could be a hidden one under another name is taken to be: the operator is told, and can show
//! it.

use change::{AliasKind, Column, TableSchema, add_former_name};

use super::history::{ColumnHistory, TableHistory};
use super::{Lineage, shares_database};

const GONE_MAX: usize = 64;
/// A table that has this many columns of another, and three in four of them, is a copy of it whatever its name.
const TELLING_COLUMNS: usize = 5;
/// What the name of a table's copy adds to the name of the table, if it does not start with an underscore.
const COPY_WORDS: [&str; 12] =
    ["new", "old", "next", "tmp", "temp", "copy", "clone", "shadow", "bak", "backup", "pgosc", "v2"];

impl Lineage {
    pub(super) fn history_of(&self, table: &TableSchema) -> TableHistory {
        let holder = self.names.get(&table.name).map(|name_history| &name_history.last);
        let is_itself = |holder: &&TableHistory| table.id.is_none() || (holder.is_untraced && holder.id.is_none());
        let own = table.id.and_then(|id| self.by_id(id)).or(holder.filter(is_itself));
        let replaced = holder.filter(|holder| own.is_none_or(|own| !std::ptr::eq(own, *holder)));
        let mut history = TableHistory {
            id: table.id.or(own.and_then(|own| own.id)),
            name: table.name.clone(),
            is_initial: own.map_or(self.awaits_initial_tables, |own| own.is_initial),
            columns: table.columns.iter().map(ColumnHistory::of).collect(),
            ..TableHistory::default()
        };
        let is_later = !history.is_initial && self.has_rules();
        for (column_history, column) in history.columns.iter_mut().zip(&table.columns) {
            own.into_iter().for_each(|own| self.continue_column(column_history, own));
            column
                .lineage
                .aliases
                .iter()
                .for_each(|alias| column_history.add_alias(&alias.name, alias.kind, &self.rules));
            if is_later && own.is_none_or(|own| named(&own.columns, &column.name).is_none()) {
                self.hidden.add_namesakes(column_history, table, column, &self.rules);
            }
            if let Some(before) = replaced.and_then(|replaced| named(&replaced.columns, &column.name)) {
                // An online schema change must leave a topic with the columns that it had.
                column_history.aliases.retain(|alias| alias.kind != AliasKind::SameName);
                self.succeed(column_history, before, AliasKind::Renamed);
            }
        }
        match (own, replaced) {
            (Some(own), _) => {
                self.suspect_renames(&mut history, table, own, true);
                history.gone = gone(own, &history);
            }
            (None, Some(_)) if table.columns.iter().any(|column| comes_from_own_name(table, column)) => {}
            (None, Some(replaced)) => self.suspect_renames(&mut history, table, replaced, false),
            (None, None) if is_later => self.suspect_copy(&mut history, table),
            (None, None) => {}
        }
        history.note_own_names(&self.rules);
        history
    }

    /// Takes the past of the column with its id, and the rules of one that had its name.
    fn continue_column(&self, column_history: &mut ColumnHistory, own: &TableHistory) {
        let all = || own.columns.iter().chain(&own.gone);
        if let Some(same) = all().find(|old| old.id.is_some() && old.id == column_history.id) {
            self.succeed(column_history, same, AliasKind::Renamed);
        }
        match all().find(|old| old.name == column_history.name) {
            Some(old) if old.id.is_some() && column_history.id.is_some() => {
                column_history.inherit(old, AliasKind::Renamed, &self.rules)
            }
            Some(old) => {
                column_history.id = column_history.id.or(old.id);
                self.succeed(column_history, old, AliasKind::Renamed);
            }
            None => {}
        }
    }

    fn succeed(&self, column_history: &mut ColumnHistory, old: &ColumnHistory, kind: AliasKind) {
        for name in old.former_names.iter().chain([&old.name]).filter(|name| **name != column_history.name) {
            add_former_name(&mut column_history.former_names, name.clone());
        }
        column_history.inherit(old, kind, &self.rules);
    }

    /// Gives each column with a new name the past of those that it could have been.
    fn suspect_renames(
        &self,
        history: &mut TableHistory,
        table: &TableSchema,
        before: &TableHistory,
        is_same_table: bool,
    ) {
        // With only the ids that the reader is sure of.
        let now: Vec<_> = table.columns.iter().map(ColumnHistory::of).collect();
        let has_id = |among: &[ColumnHistory], it: &ColumnHistory| {
            is_same_table && it.id.is_some() && among.iter().any(|other| other.id == it.id)
        };
        for (place, column_history) in history.columns.iter_mut().enumerate() {
            if named(&before.columns, &column_history.name).is_some() || has_id(&before.columns, column_history) {
                continue;
            }
            for (old_place, old) in before.columns.iter().enumerate() {
                if has_id(&now, old) || (is_same_table && old.id.is_some() && column_history.id.is_some()) {
                    continue;
                }
                let is_alike = old.type_name.is_empty() || old.type_name == column_history.type_name;
                let is_suspect = match now.iter().position(|other| other.name == old.name) {
                    None => is_alike || old_place == place,
                    // Its name may have gone to a column that was added at the end.
                    Some(moved_to) => {
                        is_alike
                            && old_place == place
                            && now.len() - moved_to <= now.len().saturating_sub(before.columns.len())
                    }
                };
                if is_suspect {
                    self.succeed(column_history, old, AliasKind::PossibleCopy);
                }
            }
        }
    }

    /// For a new table that looks like a copy of another, with a column renamed before it was first seen.
    fn suspect_copy(&self, history: &mut TableHistory, table: &TableSchema) {
        let originals = self.hidden.tables().filter(|name| shares_database(table, &name.namespace));
        for original in originals.filter_map(|name| Some(&self.names.get(name)?.last)) {
            let is_kept: Vec<_> =
                original.columns.iter().map(|old| named(&history.columns, &old.name).is_some()).collect();
            let common = is_kept.iter().filter(|is_kept| **is_kept).count();
            let all = is_kept.len();
            let is_copy = (common >= TELLING_COLUMNS && 4 * common >= 3 * all)
                || (2 * common >= all && is_named_as_copy(&history.name.table, &original.name.table));
            for ((column_history, old), is_kept) in history.columns.iter_mut().zip(&original.columns).zip(is_kept) {
                if is_copy
                    && !is_kept
                    && old.type_name == column_history.type_name
                    && named(&original.columns, &column_history.name).is_none()
                {
                    column_history.inherit(old, AliasKind::PossibleCopy, &self.rules);
                }
            }
        }
    }
}

fn named<'a>(columns: &'a [ColumnHistory], name: &str) -> Option<&'a ColumnHistory> {
    columns.iter().find(|column| column.name == name)
}

/// Whether the log says that the table is a copy of the one whose name it has now, and so tells of every rename.
fn comes_from_own_name(table: &TableSchema, column: &Column) -> bool {
    let own = format!("{}.{}", table.name, column.name);
    column.lineage.aliases.iter().any(|alias| alias.name == own)
}

fn is_named_as_copy(name: &str, original: &str) -> bool {
    let Some((start, end)) = name.split_once(original) else { return false };
    let mut added = start.split('_').chain(end.split('_'));
    name == original || name.starts_with('_') || added.any(|word| COPY_WORDS.contains(&word))
}

fn gone(before: &TableHistory, now: &TableHistory) -> Vec<ColumnHistory> {
    let is_there = |old: &ColumnHistory| {
        now.columns.iter().any(|it| if old.id.is_some() { it.id == old.id } else { it.name == old.name })
    };
    let has_past = |old: &ColumnHistory| !old.aliases.is_empty() || !old.former_names.is_empty();
    let all = before.columns.iter().chain(&before.gone);
    all.filter(|old| has_past(old) && !is_there(old)).take(GONE_MAX).cloned().collect()
}
