//! What a user can say about the records of a view.

use std::fmt;

use change::{Secret, TableSchema};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::filter::Filter;
use crate::format::FormatOptions;
use crate::route::Flatten;

/// What is `None` or empty is as in the base.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ViewOptions {
    pub filter: Option<Filter>,
    /// The share of the keys that is kept, from 0 to 1.
    pub sample: Option<f64>,
    pub columns: Option<Vec<String>>,
    pub masks: Vec<(String, Mask)>,
    pub format: Option<FormatOptions>,
    pub form: Option<Form>,
    /// Whether a row is deleted where it is not known that the view held it. Without an answer, the view stops there.
    pub retractions: Option<bool>,
    /// Names that masked columns had before they got the names in `masks`.
    pub former_names: Vec<(String, String)>,
    /// Set if the base is one of many.
    pub shard: Option<Shard>,
}

/// What tells the records of one base from those of the view's others, as after a `merge` route.
#[derive(Clone, Debug, PartialEq)]
pub struct Shard {
    pub view: String,
    pub topic: String,
    /// The key's field for the topic, unless keys are left as they are.
    pub key_field: Option<String>,
}

impl ViewOptions {
    /// For each masked column of a version of the table, its former names, each with the name in `masks`.
    pub fn former_names_in(&self, table: &TableSchema) -> Vec<(String, String)> {
        let pairs = self.masks.iter().flat_map(|(masked, _)| {
            let columns = table.columns.iter().filter(|column| is_same_name(&column.name, masked));
            columns.flat_map(|column| &column.former_names).map(|former| (former.clone(), masked.clone()))
        });
        pairs.collect()
    }
}

/// How many asterisks [`Mask::Redact`] gives.
pub(super) const REDACTED_CHARS: usize = 4;

pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    one == other || one.to_lowercase() == other.to_lowercase()
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Envelope,
    Flat(Flatten),
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Mask {
    /// Asterisks for text, and null for other types.
    Redact,
    /// Null.
    Blank,
    /// The SHA-256 of the salt and the text.
    Hash {
        /// A secret: give it by reference.
        salt: Secret,
    },
    /// So many characters from the start.
    First(u32),
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redact => f.write_str("redact"),
            Self::Blank => f.write_str("blank"),
            Self::Hash { .. } => f.write_str("hash"),
            Self::First(length) => write!(f, "first {length}"),
        }
    }
}
