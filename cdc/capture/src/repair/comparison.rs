//! The comparison of a table with its folded topic: what is asked of the journal, and what that finds.

use change::TableSchema;
use serde::Serialize;
use utoipa::ToSchema;

/// The most differences of one table that are named.
pub const EXAMPLES_MAX: usize = 100;

#[derive(Clone)]
pub struct Comparison {
    pub table: TableSchema,
    /// The columns that identify a row in the database, which need not be the topic's key.
    pub identity: Vec<usize>,
    /// Whether missing and changed rows become records.
    pub emits: bool,
    pub absent: Absent,
    /// False for a second pass, which looks only for absent rows.
    pub judges_known_keys: bool,
    pub extra: Extra,
}

/// What it means that the topic has no record of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    Missing,
    MissingUnlessExpired,
    /// The topic was never meant to have every row.
    Nothing,
}

/// What is done about the keys that the topic has and the table lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    Ignore,
    Count,
    Delete,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Differences {
    /// The rows that were compared.
    pub rows: u64,
    /// Rows that the topic lacks.
    pub missing: u64,
    /// Rows that it has with other values.
    pub changed: u64,
    /// Keys that it has, and the table lacks.
    pub extra: u64,
    /// Rows of which it has no record, where its history is too short to say that it should.
    pub unjudged: u64,
    /// Rows whose key in the topic is also another row's.
    pub sharing_a_key: u64,
    /// The first 100 of the differences.
    pub differences: Vec<Difference>,
}

impl Differences {
    pub fn count(&self) -> u64 {
        self.missing + self.changed + self.extra
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Difference {
    pub kind: DifferenceKind,
    pub topic: String,
    /// As the topic has it.
    #[schema(value_type = Object)]
    pub key: serde_json::Value,
    /// Those that differ, in a changed row.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    Missing,
    Changed,
    Extra,
}

/// What a table's topics can say.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicForm {
    /// Its rows are events, which must never be sent again.
    pub is_outbox: bool,
    pub drops_deletes: bool,
    pub truncation: Truncation,
}

/// How a truncate reaches a table's topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Truncation {
    #[default]
    Event,
    /// Some consumer never sees the event.
    DeletesAndEvent,
    /// The event would stand for other tables' rows too.
    Deletes,
}
