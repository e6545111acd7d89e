//! Finds the columns that a view names, among those that its base shows.

use change::{Column, TableSchema};

use crate::format::spec::RenderSpec;

/// How many of a table's columns an error lists.
const LISTED_MAX: usize = 30;

/// A column that the topic's values show, by its exact name or else in any letter case.
pub fn find_column<'a>(table: &'a TableSchema, spec: &RenderSpec, name: &str) -> Option<(usize, &'a Column)> {
    let shown = || table.columns.iter().enumerate().filter(|(index, _)| spec.is_shown(*index));
    shown().find(|(_, column)| column.name == name).or_else(|| {
        let name = name.to_lowercase();
        shown().find(|(_, column)| column.name.to_lowercase() == name)
    })
}

/// Says that there is no such column, and which there are.
pub fn absent(table: &TableSchema, spec: &RenderSpec, name: &str) -> String {
    let shown = table.columns.iter().enumerate().filter(|(index, _)| spec.is_shown(*index));
    let mut names: Vec<_> = shown.map(|(_, column)| column.name.as_str()).collect();
    if names.len() > LISTED_MAX {
        names.truncate(LISTED_MAX);
        names.push("…");
    }
    format!("there is no column `{name}` among those that the base shows of {}: {}", table.name, names.join(", "))
}
