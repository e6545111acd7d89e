//! Finds the columns that routes name.

use change::TableSchema;

use crate::error::{Error, Result};
use crate::format::names;
use crate::format::spec::RenderSpec;

/// Finds the column that a route names, which it does by the name that events give it.
pub fn find_column(table: &TableSchema, spec: &RenderSpec, name: &str) -> Option<usize> {
    if table.documents.is_some() {
        return table.columns.iter().position(|column| column.name == field_column(name));
    }
    (table.columns.iter().enumerate()).position(|(index, column)| {
        !spec.is_hidden(index) && names::field(&column.name, spec.format.field_names) == name
    })
}

pub fn require_column(table: &TableSchema, spec: &RenderSpec, name: &str, option: &str) -> Result<usize> {
    find_column(table, spec, name).ok_or_else(|| {
        Error::Options(format!(
            "a route needs the column `{name}`, which the events of {} do not have: set its `{option}`, or limit it to \
             other topics with `when`",
            table.name
        ))
    })
}

/// The name of the column that has the field of documents at a path.
pub fn field_column(path: &str) -> String {
    format!("document_{path}")
}
