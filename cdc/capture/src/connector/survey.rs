//! What a source would capture, asked of its database without changing anything there.

use change::TableSchema;
use events::route::KeyRule;

use crate::{Problem, SourceOptions};

#[derive(Default)]
pub struct Survey {
    pub tables: Vec<TableSchema>,
    /// The other tables of its databases.
    pub left_out: Vec<change::TableName>,
    pub warnings: Vec<Problem>,
}

impl Survey {
    /// Sorts a connector's tables, and gives them the keys that the options choose.
    pub(super) fn under(mut self, options: &SourceOptions) -> Self {
        self.tables.sort_by(|one, other| one.name.cmp(&other.name));
        let unmatched_rules = options.records.keys.iter().flat_map(|rule| missing_key_columns(rule, &self.tables));
        let warnings = unmatched_rules.chain(self.warnings).collect();
        let tables = self.tables.into_iter().map(|table| options.with_key(table)).collect();
        Self { tables, left_out: self.left_out, warnings }
    }
}

fn missing_key_columns(rule: &KeyRule, tables: &[TableSchema]) -> Vec<Problem> {
    let matched = tables.iter().filter(|table| rule.tables.matches(&table.name.to_string()));
    let columns: Vec<_> = matched.flat_map(|table| &table.columns).collect();
    let mut problems = Vec::new();
    for pattern in &rule.columns {
        if !columns.iter().any(|column| pattern.matches(&column.name)) {
            let cause =
                format!("no captured table `{}` has the key column `{}`", rule.tables.as_str(), pattern.as_str());
            problems.push(Problem::new(cause, "correct the rule, unless its table is yet to be created"));
        }
    }
    problems
}
