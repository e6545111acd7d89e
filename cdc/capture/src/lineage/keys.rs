//! Keeps the rules for columns from changing the keys of a topic unnoticed.
//!
//! A consumer that folds a topic would have each row twice, under its old key and its new one.

use change::TableSchema;
use events::format::is_default;
use events::route::{ColumnOptions, ColumnTransform, KeyMode};
use serde::{Deserialize, Serialize};

use crate::{SourceError, shell_word};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct KeyHistory {
    has_records: bool,
    /// Format 1 stored the keys of hidden columns in clear, and they stay so until `keys` is set.
    #[serde(skip_serializing_if = "is_default")]
    stay_clear: bool,
    /// Each column of the key, with its [`ColumnTransform::fingerprint`]. `None` in format 1.
    forms: Option<Vec<(String, String)>>,
}

impl KeyHistory {
    pub fn of_format_1() -> Self {
        Self { has_records: true, stay_clear: true, forms: None }
    }

    /// Takes the next version of the table, and marks it if its keys stay in clear. Gives a notice if they change.
    pub fn follow(
        &mut self,
        table: &mut TableSchema,
        rules: &ColumnOptions,
        has_rows: bool,
    ) -> Result<Option<String>, SourceError> {
        let mut forms = key_forms(table, rules);
        let in_clear: Vec<_> = forms.iter().map(|(name, _)| (name.clone(), String::new())).collect();
        self.stay_clear &= rules.keys.is_none() && forms != in_clear;
        if self.stay_clear {
            forms.clone_from(&in_clear);
            table.columns.iter_mut().for_each(|column| column.lineage.keeps_clear_key = true);
        }
        let before = self.forms.replace(forms.clone()).unwrap_or(in_clear);
        let had_records = self.has_records;
        self.has_records |= has_rows;
        // Other columns in the key are the doing of DDL or of `keys`.
        let has_same_columns = before.iter().map(|(name, _)| name).eq(forms.iter().map(|(name, _)| name));
        if !had_records || before == forms || !has_same_columns {
            return Ok(None);
        }
        let newly_hidden = before.iter().zip(&forms).find(|((_, old), (_, new))| old.is_empty() && !new.is_empty());
        if let Some(((column, _), _)) = newly_hidden.filter(|_| rules.keys != Some(KeyMode::Hidden)) {
            let cause = format!("a rule hides {}.{column}, which the keys of its topic have in clear", table.name);
            return Err(SourceError::data(cause, choices(table)));
        }
        let change = format!("the keys of {} change with its rules under `columns`", table.name);
        Ok(Some(format!("{change}: to delete the old ones, run `{}`", repair(table))))
    }

    pub fn warning(&self, table: &TableSchema) -> Option<String> {
        let cause = "have hidden columns in clear, as they had before the upgrade";
        self.stay_clear.then(|| format!("the keys of {} {cause}: {}", table.name, choices(table)))
    }
}

fn key_forms(table: &TableSchema, rules: &ColumnOptions) -> Vec<(String, String)> {
    let columns = table.key.iter().filter_map(|index| table.columns.get(*index));
    let form = |column| ColumnTransform::of_key(rules, table, column, "").fingerprint();
    columns.map(|column| (column.name.clone(), form(column))).collect()
}

fn choices(table: &TableSchema) -> String {
    format!("set `columns.keys: hidden` and run `{}`, or set `columns.keys: clear` to keep them", repair(table))
}

fn repair(table: &TableSchema) -> String {
    format!("logweir snapshot {} {} --deletes", shell_word(&table.source), shell_word(&table.name.to_string()))
}
