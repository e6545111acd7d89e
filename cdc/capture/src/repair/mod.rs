//! What a source knows about repairs and audits. `snapshot::background` runs them.
//!
//! A repair reads a table, compares it with its folded topic, and emits only what differs. An audit is one that reports.

mod audit;
mod comparison;
mod options;
mod queue;
mod versions;

use std::time::SystemTime;

use change::TableName;
use change::state::{State, StateChanges};
use serde::{Deserialize, Serialize};

pub(crate) use self::audit::Audit;
pub use self::audit::{AuditOutcome, AuditReport, AuditSummary};
pub use self::comparison::{
    Absent, Comparison, Difference, DifferenceKind, Differences, EXAMPLES_MAX, Extra, TopicForm, Truncation,
};
pub use self::options::{AuditOptions, RepairDeletes, RepairKind, RepairOptions};
pub use self::queue::{Cause, HeldDeletes, RepairStatus};
pub(crate) use self::queue::{Causes, Held, Queue};
pub(crate) use self::versions::Versions;
use crate::{SourceError, decode, put};

const KEY: &str = "repairs";

/// What is stored for the source as a whole.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RepairHistory {
    /// Whether it had tables before it had repairs. Its consumers may then keep rows that those tables have dropped.
    pub began_without: bool,
    /// From when the time to the next scheduled audit counts.
    #[serde(with = "humantime_serde")]
    pub audited_at: SystemTime,
    pub last_audit: Option<AuditSummary>,
}

pub(crate) struct Repairs {
    pub queue: Queue,
    pub versions: Versions,
    history: RepairHistory,
    is_saved: bool,
    /// The table that is being compared, until it is emptied.
    pub compared: Option<TableName>,
}

impl Default for Repairs {
    fn default() -> Self {
        let history = RepairHistory { began_without: false, audited_at: SystemTime::now(), last_audit: None };
        Self { queue: Queue::default(), versions: Versions::default(), history, is_saved: false, compared: None }
    }
}

impl Repairs {
    pub fn restore(state: &State, has_tables: bool) -> Result<Self, SourceError> {
        let mut repairs =
            Self { queue: Queue::restore(state)?, versions: Versions::restore(state)?, ..Self::default() };
        repairs.history.began_without = has_tables;
        if let Some(value) = state.get(KEY) {
            repairs.history = decode(KEY, value)?;
            repairs.is_saved = true;
        }
        Ok(repairs)
    }

    pub fn history(&self) -> &RepairHistory {
        &self.history
    }

    pub fn note_audit(&mut self, summary: AuditSummary, covers_all_tables: bool, into: &mut StateChanges) {
        if covers_all_tables {
            self.history.audited_at = summary.started_at;
        }
        self.history.last_audit = Some(summary);
        put(into, KEY, &self.history);
    }

    /// Adds what must be stored no later than the source's first table.
    pub fn save_beginning(&mut self, into: &mut StateChanges) {
        if !std::mem::replace(&mut self.is_saved, true) {
            put(into, KEY, &self.history);
        }
    }
}
