//! Compares a table's definition with all that a table map says of it.

use super::DecodeError;
use super::logged_type::LoggedType;
use super::optional::Details;
use super::table_map::LoggedColumn;
use crate::catalog::{ColumnDef, IndexKind, SqlType, TableDef};
use crate::values::charset::Charset;

/// By their number in a table map.
const SHAPES: [&str; 8] = [
    "GEOMETRY",
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
];

/// Why a table's rows cannot be decoded under a definition.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("its rows have {logged} columns in the log, and its definition has {defined}")]
    ColumnCount { logged: usize, defined: usize },
    #[error("column `{column}` {logged} in the log, but not in the table's definition")]
    Column { column: String, logged: String },
    #[error(transparent)]
    Unreadable(#[from] DecodeError),
}

impl Mismatch {
    pub(super) fn of_type(column: &ColumnDef, logged: LoggedType) -> Self {
        Self::Column { column: column.name.clone(), logged: format!("is {logged}") }
    }
}

/// Checks all but the type, which [`super::field::Field::compile`] checks as it pairs the two.
/// `logged_charset` is that of the column's collation in the map.
pub(super) fn check_details(
    column: &ColumnDef,
    charset: Charset,
    logged: &LoggedColumn,
    logged_charset: Option<&str>,
) -> Result<(), Mismatch> {
    let name = logged.details.name.map(|name| Charset::UTF8.text(name));
    let difference = if let Some(name) = name.filter(|name| name.to_lowercase() != column.name.to_lowercase()) {
        Some(format!("is named `{name}`"))
    } else if logged.nullable != column.nullable {
        Some(if logged.nullable { "allows NULL" } else { "is NOT NULL" }.to_owned())
    } else if let Some(other) = logged_charset.filter(|other| !same_charset(column, other)) {
        Some(format!("has the character set {other}"))
    } else {
        type_difference(&column.sql_type, charset, &logged.details)
    };
    difference.map_or(Ok(()), |logged| Err(Mismatch::Column { column: column.name.clone(), logged }))
}

/// Without a declared key the server logs a unique one of its choosing, and MariaDB adds the bounds of periods.
pub(super) fn check_primary_key(table: &TableDef, logged: &[LoggedColumn]) -> Result<(), Mismatch> {
    let key = table.indexes.iter().find(|index| index.kind == IndexKind::Primary);
    let Some(key) = key.filter(|_| table.period.is_none()) else { return Ok(()) };
    for (column, logged) in table.columns.iter().zip(logged).filter(|(column, _)| column.hidden.is_none()) {
        let is_part = key.parts.iter().any(|part| part.column.as_ref() == Some(&column.name));
        if logged.details.in_primary_key == Some(!is_part) {
            let logged = if is_part { "is outside the primary key" } else { "is in the primary key" };
            return Err(Mismatch::Column { column: column.name.clone(), logged: logged.to_owned() });
        }
    }
    Ok(())
}

fn same_charset(column: &ColumnDef, logged: &str) -> bool {
    column.charset.as_deref().unwrap_or("binary") == if logged == "utf8" { "utf8mb3" } else { logged }
}

fn type_difference(sql_type: &SqlType, charset: Charset, details: &Details) -> Option<String> {
    match sql_type {
        SqlType::Integer { unsigned, .. } => {
            (details.unsigned? != *unsigned).then(|| if *unsigned { "is signed" } else { "is UNSIGNED" }.to_owned())
        }
        SqlType::Enum { labels } | SqlType::Set { labels } => {
            let logged = logged_labels(charset, details)?;
            let agree = logged.len() == labels.len() && logged.iter().zip(labels).all(|(a, b)| same_label(a, b));
            (!agree).then(|| format!("has the labels {logged:?}"))
        }
        SqlType::Geometry { shape } => {
            let logged = SHAPES.get(details.shape?)?;
            (*logged != shape.replace("GEOMCOLLECTION", "GEOMETRYCOLLECTION")).then(|| format!("is {logged}"))
        }
        SqlType::Vector { dimensions } => {
            let logged = details.dimensions?;
            (logged != *dimensions as usize).then(|| format!("is VECTOR({logged})"))
        }
        _ => None,
    }
}

pub(super) fn logged_labels(charset: Charset, details: &Details) -> Option<Vec<String>> {
    Some(details.labels.as_ref()?.iter().map(|label| charset.text(label)).collect())
}

/// The server's catalog shows `?` for a character beyond U+FFFF, and a column holds `?` for one that its set lacks.
/// `CONVERT TO CHARACTER SET` can leave a label with invalid bytes, or with too few for one character.
fn same_label(logged: &str, defined: &str) -> bool {
    logged == defined
        || (logged.contains('?') && !defined.is_ascii())
        || (defined.contains('?') && !logged.is_ascii())
        || logged.contains(char::REPLACEMENT_CHARACTER)
        || logged.is_empty()
}
