//! What a user can say about repairs and audits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RepairOptions {
    /// The kinds of repair that are switched off.
    pub skip: Vec<RepairKind>,
    /// What a repair does with the keys that a table no longer has. Default: emit, but hold for a source that skips
    /// deletes or truncates, or that began without `exact_tables`.
    pub deletes: Option<RepairDeletes>,
    /// How long a repair waits for further DDL on its table. Default: 1s.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "change::schema::Duration")]
    pub delay: Duration,
    /// The pace at which repairs and scheduled audits read. Default: 100000.
    #[schemars(range(min = 1))]
    pub rows_per_second: u32,
}

impl Default for RepairOptions {
    fn default() -> Self {
        Self { skip: Vec::new(), deletes: None, delay: Duration::from_secs(1), rows_per_second: 100_000 }
    }
}

/// What has changed rows without the log having them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RepairKind {
    /// A column was added with values, or its values were rewritten.
    Columns,
    /// The table has another key.
    Keys,
    /// A partition was dropped, detached, truncated or exchanged.
    Partitions,
    /// Another table has taken the name.
    Tables,
    /// A truncate that a `t` event cannot say.
    Truncates,
    /// A cascade reached rows that the row store does not have.
    Cascades,
    /// A change lacked a value that the row store does not have.
    Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RepairDeletes {
    Emit,
    /// They are reported until an operator agrees or declines.
    Hold,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditOptions {
    /// Compares every table with its topic this often. Default: never.
    #[serde(deserialize_with = "crate::duration::optional")]
    #[schemars(with = "Option<change::schema::Duration>")]
    pub every: Option<Duration>,
    /// Whether such an audit also emits the differences.
    pub repair: bool,
}
