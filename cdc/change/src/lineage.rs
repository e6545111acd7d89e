//! What the rules for columns must know of a column's past. It goes from a reader to the router, and is not stored.

use serde::{Deserialize, Serialize};

/// How many former names a table or a column keeps: its first and its latest, half and half.
const FORMER_NAMES_MAX: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnLineage {
    pub aliases: Vec<Alias>,
    /// Its topic has had its true values in the keys since before keys were hidden.
    pub keeps_clear_key: bool,
}

impl ColumnLineage {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Another `database.table.column` whose rules apply to a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alias {
    pub name: String,
    #[serde(rename = "kinship")]
    pub kind: AliasKind,
}

/// Why an alias applies. The surest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AliasKind {
    /// It is the same column.
    Renamed,
    /// The log says that it comes from that one.
    Copied,
    /// It may be that one, or a copy of it, and the log does not say.
    #[serde(rename = "lookalike")]
    PossibleCopy,
    /// It has that one's name, in a later table.
    #[serde(rename = "namesake")]
    SameName,
}

pub fn add_former_name<T: PartialEq>(names: &mut Vec<T>, name: T) {
    if !names.contains(&name) {
        if names.len() >= FORMER_NAMES_MAX {
            names.remove(FORMER_NAMES_MAX / 2);
        }
        names.push(name);
    }
}
