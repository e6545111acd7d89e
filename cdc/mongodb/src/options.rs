//! The keys of a MongoDB source.

use capture::Selection;
use change::Pattern;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MongoOptions {
    /// The databases to capture, where the URL names none.
    pub databases: Selection,
    /// With `full`, updates and deletes have the old row or document. Default: as the log has it.
    pub before: OldDocuments,
    /// With `description`, an update of a document has only its `updateDescription`. Default: full.
    pub updates: Updates,
    /// Gives fields of documents other names. Debezium: `field.renames`.
    pub rename_fields: Vec<FieldRename>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OldDocuments {
    #[default]
    Logged,
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Updates {
    #[default]
    Full,
    Description,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldRename {
    /// A pattern of `database.collection.path`.
    pub field: Pattern,
    /// The last part of its new path.
    pub to: String,
}

/// Where an update's document comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Completion {
    /// The collection's post-images, or else the row store.
    Exact,
    /// The collection as it is when the event is read, as in Debezium.
    Lookup,
    None,
}

impl Completion {
    pub fn of(options: &crate::Options) -> Self {
        match options.records.updates {
            Updates::Description => Self::None,
            Updates::Full if options.source.records.exact_tables => Self::Exact,
            Updates::Full => Self::Lookup,
        }
    }
}
