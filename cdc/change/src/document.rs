//! Tables whose rows are documents: a key and a JSON text, in place of typed columns.
//!
//! The key is JSON too, as Debezium spells it. An update's description of itself is in the `source` column, since it
//! belongs to the change and not to the row.

use serde::{Deserialize, Serialize};

/// The places of the two columns. Routes may add more after them.
pub const KEY: usize = 0;
pub const DOCUMENT: usize = 1;

/// The field of a document that has its key.
pub const ID_FIELD: &str = "_id";

/// Fields of `source`, each of them JSON: an object by path, a list of paths, and a list of paths with sizes. The first
/// is null unless the change is an update in part.
pub const UPDATED_FIELDS: &str = "updated_fields";
pub const REMOVED_FIELDS: &str = "removed_fields";
pub const TRUNCATED_ARRAYS: &str = "truncated_arrays";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Documents {
    /// Whether events have the old document. It is stored wherever it is known, since views need it.
    pub shows_before: bool,
    /// Tells the rules that its reader hid fields by from all others. Zero without any.
    pub rules: u64,
}
