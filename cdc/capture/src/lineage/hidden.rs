//! The names of all that is hidden, to find them again in later tables and in statements.

use std::collections::{BTreeSet, HashMap, HashSet};

use change::{AliasKind, Column, TableName, TableSchema, words};
use events::route::{ColumnOptions, any_matches};

use super::history::{ColumnHistory, TableHistory};
use super::shares_database;

/// How many of a pattern's words are tried as the name of its table, and of its schema.
const WORDS_MAX: usize = 32;
/// How many columns one warning lists.
const LISTED_MAX: usize = 10;

#[derive(Default)]
pub(super) struct HiddenNames {
    /// By a column's name in lower case, and then by namespace: the rules of all hidden columns that have had it.
    columns: HashMap<String, HashMap<String, ColumnHistory>>,
    tables: BTreeSet<TableName>,
    /// The longest word in the name of each such column and table, in lower case.
    words: HashSet<String>,
}

impl HiddenNames {
    pub fn add(&mut self, history: &TableHistory, rules: &ColumnOptions) {
        for column_history in history.columns.iter().chain(&history.gone).filter(|_| rules.has_rules()) {
            let own = format!("{}.{}", history.name, column_history.name);
            let is_shown = any_matches(&rules.show, &own);
            let aliases: Vec<_> =
                column_history.hiding_aliases(rules).filter(|alias| !is_shown || alias.name == own).collect();
            if aliases.is_empty() && (rules.include.is_empty() || any_matches(&rules.include, &own)) {
                continue;
            }
            let longest_word = |name: &String| words(name).max_by_key(|word| word.len()).map(str::to_lowercase);
            self.words.extend(longest_word(&history.name.table));
            if aliases.is_empty() {
                continue;
            }
            self.words.extend(longest_word(&column_history.name));
            self.tables.insert(history.name.clone());
            for name in column_history.former_names.iter().chain([&column_history.name]) {
                let all = self.columns.entry(name.to_lowercase()).or_default();
                let all = all.entry(history.name.namespace.clone()).or_default();
                aliases.iter().for_each(|alias| all.add_alias(&alias.name, AliasKind::SameName, rules));
            }
        }
    }

    /// Those with a column that a rule names.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter()
    }

    /// Gives a column the rules of those of its name, in its database and in that of a table that it is a copy of.
    pub fn add_namesakes(
        &self,
        column_history: &mut ColumnHistory,
        table: &TableSchema,
        column: &Column,
        rules: &ColumnOptions,
    ) {
        let is_near = |namespace: &str| {
            let is_under = |name: &str| name.strip_prefix(namespace).is_some_and(|rest| rest.starts_with('.'));
            shares_database(table, namespace) || column.lineage.aliases.iter().any(|alias| is_under(&alias.name))
        };
        for name in column.former_names.iter().chain([&column.name]) {
            let mut known: Vec<_> = self.columns.get(&name.to_lowercase()).into_iter().flatten().collect();
            known.sort_by_key(|(namespace, _)| *namespace);
            for (_, all) in known.into_iter().filter(|(namespace, _)| is_near(namespace)) {
                column_history.inherit(all, AliasKind::SameName, rules);
            }
            // The table that a rule spells out need not be captured.
            for pattern in rules.hiding().filter(|pattern| pattern.words().any(|word| word.eq_ignore_ascii_case(name)))
            {
                let spelt = || pattern.words().take(WORDS_MAX);
                let namespaces =
                    [table.name.namespace.as_str()].into_iter().chain(spelt().filter(|word| is_near(word)));
                let mut names =
                    namespaces.flat_map(|namespace| spelt().map(move |word| format!("{namespace}.{word}.{name}")));
                if let Some(name) = names.find(|name| pattern.matches(name)) {
                    column_history.add_alias(&name, AliasKind::SameName, rules);
                }
            }
        }
    }

    pub fn is_named_in(&self, statement: &str) -> bool {
        !self.words.is_empty() && words(&statement.to_lowercase()).any(|word| self.words.contains(word))
    }
}

/// Says which columns of a traced table are under rules that do not name them.
pub(super) fn explain(table: &TableSchema, rules: &ColumnOptions) -> Option<String> {
    let explained = |column: &Column| {
        let own = format!("{}.{}", table.name, column.name);
        let hides = |name: &str| rules.hiding().any(|pattern| pattern.matches(name) && !pattern.matches(&own));
        let aliases = column.lineage.aliases.iter().filter(|alias| hides(&alias.name));
        let alias = aliases.min_by_key(|alias| alias.kind).filter(|_| !any_matches(&rules.show, &own))?;
        let why = match alias.kind {
            AliasKind::Renamed => "its former name",
            AliasKind::Copied => "which it comes from",
            AliasKind::PossibleCopy => "which it may come from",
            AliasKind::SameName => "whose name it has",
        };
        Some(format!("{own} is hidden by the rule for {}, {why}", alias.name))
    };
    let mut all: Vec<_> = table.columns.iter().filter_map(explained).collect();
    if all.len() > LISTED_MAX {
        let more = all.split_off(LISTED_MAX).len();
        all.push(format!("so are {more} more"));
    }
    let remedy = "to confirm that, name it in the rule; to serve it, list it under `columns.show`";
    (!all.is_empty()).then(|| format!("{}: {remedy}", all.join("; ")))
}
