//! What is remembered of one table, through its versions. It is stored, so fields are only added.

use change::{Alias, AliasKind, Column, ColumnId, Pattern, TableId, TableName, TableSchema};
use events::format::is_default;
use events::route::ColumnOptions;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TableHistory {
    pub id: Option<TableId>,
    pub name: TableName,
    /// The source began with it, so it takes no rule from a namesake.
    #[serde(rename = "is_founder")]
    pub is_initial: bool,
    /// Format 1 had it, and it has not been traced since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_untraced: bool,
    /// Those of the last version, in their order.
    pub columns: Vec<ColumnHistory>,
    /// Those of earlier versions that have a past, since a database's catalog can be ahead of its log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<ColumnHistory>,
}

/// One column.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ColumnHistory {
    pub id: Option<ColumnId>,
    pub name: String,
    /// Empty where it is not known.
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    /// The names that rules have matched, its own among them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<Alias>,
}

impl ColumnHistory {
    pub fn of(column: &Column) -> Self {
        let Column { id, name, type_name, former_names, .. } = column;
        let name = name.clone();
        let type_name = type_name.clone();
        let former_names = former_names.clone();
        Self { id: *id, name, type_name, former_names, aliases: Vec::new() }
    }

    /// Keeps an alias only if it brings a rule that no surer one does. So there are no more aliases than rules.
    pub fn add_alias(&mut self, name: &str, kind: AliasKind, rules: &ColumnOptions) {
        let brings = |pattern: &Pattern| {
            let mut surer = self.aliases.iter().filter(|other| other.kind <= kind);
            pattern.matches(name) && !surer.any(|other| pattern.matches(&other.name))
        };
        if rules.hiding().any(brings) || (kind == AliasKind::Renamed && rules.include.iter().any(brings)) {
            self.aliases.push(Alias { name: name.to_owned(), kind });
        }
    }

    /// Takes the aliases of a column that it is, at best, this sure to come from.
    pub fn inherit(&mut self, other: &Self, kind: AliasKind, rules: &ColumnOptions) {
        other.aliases.iter().for_each(|alias| self.add_alias(&alias.name, alias.kind.max(kind), rules));
    }

    pub fn hiding_aliases<'a>(&'a self, rules: &'a ColumnOptions) -> impl Iterator<Item = &'a Alias> {
        self.aliases.iter().filter(|alias| rules.hiding().any(|pattern| pattern.matches(&alias.name)))
    }
}

impl TableHistory {
    pub fn of_format_1(name: &TableName, id: Option<TableId>, columns: &[Column]) -> Self {
        let columns = columns.iter().map(ColumnHistory::of).collect();
        Self { id, name: name.clone(), is_initial: true, is_untraced: true, columns, gone: Vec::new() }
    }

    /// For a history that is made from a stored record, which lacks what is excluded: adds the columns that rules spell
    /// out.
    pub fn with_excluded(mut self, rules: &ColumnOptions) -> Self {
        for pattern in &rules.exclude {
            for word in pattern.words().filter(|word| pattern.matches(&format!("{}.{word}", self.name))) {
                if !self.columns.iter().any(|column| column.name == word) {
                    self.columns.push(ColumnHistory { name: word.to_owned(), ..ColumnHistory::default() });
                }
            }
        }
        self
    }

    pub fn has_aliases(&self) -> bool {
        self.columns.iter().chain(&self.gone).any(|column| !column.aliases.is_empty())
    }

    /// Pins the rules that match now, so that they outlast the names.
    pub fn note_own_names(&mut self, rules: &ColumnOptions) {
        for column in self.columns.iter_mut().filter(|_| rules.has_rules()) {
            for name in [column.name.clone()].into_iter().chain(column.former_names.clone()) {
                column.add_alias(&format!("{}.{name}", self.name), AliasKind::Renamed, rules);
            }
        }
    }

    /// The version that this history was made from, with each column's former names, and the aliases that matter.
    pub fn annotate(&self, table: &TableSchema, rules: &ColumnOptions) -> TableSchema {
        let mut table = table.clone();
        for (column, column_history) in table.columns.iter_mut().zip(&self.columns) {
            let own = format!("{}.{}", self.name, column.name);
            let matters = |alias: &&Alias| {
                rules
                    .hiding()
                    .chain(&rules.include)
                    .any(|pattern| pattern.matches(&alias.name) && !pattern.matches(&own))
            };
            column.lineage.aliases = column_history.aliases.iter().filter(matters).cloned().collect();
            column.former_names.clone_from(&column_history.former_names);
        }
        table
    }
}
