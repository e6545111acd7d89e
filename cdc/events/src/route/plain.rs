//! What routes and rules cannot do with plain records.
//!
//! A plain record's value is served whole, and may hold every other column. So what would hide a column, or needs an
//! envelope, is refused and not ignored.

use change::TableSchema;

use super::column_options::ColumnOptions;
use crate::error::{Error, Result};
use crate::format::{Converter, FormatOptions};

pub fn check_options(table: &TableSchema, format: &FormatOptions, columns: &ColumnOptions) -> Result<()> {
    if columns.has_rules() {
        return Err(refusal(table, "so `columns` cannot hide anything in them: remove its rules"));
    }
    if *format != FormatOptions::default() && *format != Converter::Bytes.into() {
        return Err(refusal(table, "so `format` does not apply: remove it"));
    }
    Ok(())
}

pub fn unfit_route(table: &TableSchema, route: &str) -> Error {
    refusal(table, &format!("so `{route}` does not apply: remove that route, since only `rename` does"))
}

fn refusal(table: &TableSchema, consequence: &str) -> Error {
    Error::Options(format!("the records of {} are served as they were written, {consequence}", table.name))
}
