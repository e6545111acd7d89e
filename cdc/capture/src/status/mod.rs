//! What a source tells its operator.

mod backlog;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::backlog::Backlog;
use crate::repair::Audit;
use crate::{AuditSummary, HeldDeletes, Intervention, PositionIndex, Problem, RepairStatus, StoredCommands};

/// The most warnings that a status lists. The log has them all.
const WARNINGS_MAX: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    #[default]
    Starting,
    Snapshotting,
    Streaming,
    Retrying,
    /// The log is not followed: an operator has paused the source, or the one snapshot that was asked for is done.
    Paused,
    Failed,
    /// It is no longer configured, but its slot holds WAL.
    Removed,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct SourceStatus {
    pub state: SourceState,
    /// The host being read.
    #[schema(required)]
    pub server: Option<String>,
    /// The last transaction read.
    #[schema(required)]
    pub position: Option<String>,
    /// All that has been read, as the database writes it: a set of transactions, or the next place in its log.
    #[schema(required)]
    pub checkpoint: Option<String>,
    /// How long ago the database was in the state that has been read.
    #[schema(required)]
    pub lag_seconds: Option<f64>,
    /// How much of the server's log is still to be read.
    #[schema(required)]
    pub lag_bytes: Option<u64>,
    /// The source's replication slot, if it has one, and the log that the server keeps for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub slot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub retained_wal_bytes: Option<u64>,
    /// The slots of logweir on that server that nothing reads, whichever deployment they are of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idle_slots: Vec<IdleSlot>,
    #[schema(required)]
    pub error: Option<Problem>,
    pub warnings: Vec<String>,
    #[schema(required)]
    pub snapshot: Option<SnapshotProgress>,
    /// The first 100 tables whose snapshots fail. They are tried again, and the others go on.
    pub failing_snapshots: Vec<FailingSnapshot>,
    /// How many tables are being repaired, or wait for that.
    pub repairs_pending: usize,
    /// The first 100 of them.
    pub repairs: Vec<RepairStatus>,
    /// The deletes that repairs have found, and that wait for an operator to agree or decline.
    pub held_deletes: Vec<HeldDeletes>,
    /// The audit that is running, or else the last one.
    #[schema(required)]
    pub audit: Option<AuditSummary>,
    pub set_aside: Vec<String>,
    pub interventions: Vec<Intervention>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IdleSlot {
    pub name: String,
    #[serde(default)]
    #[schema(required)]
    pub server: String,
    #[schema(required)]
    pub database: Option<String>,
    pub retained_wal_bytes: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SnapshotProgress {
    pub table: String,
    pub tables_left: usize,
    pub rows_done: u64,
    /// From the server's statistics.
    pub rows_estimated: u64,
    pub rows_per_second: u64,
    #[schema(required)]
    pub seconds_left: Option<u64>,
}

/// How long a server keeps its log.
#[derive(Clone, Copy)]
pub struct LogRetention {
    pub period: Duration,
    /// The server's setting for it.
    pub setting: &'static str,
}

/// What a reader notes, of which the status is made.
#[derive(Default)]
pub struct StatusReport {
    pub status: SourceStatus,
    /// The time of the last transaction read, or at which the server last said that there is no more.
    pub current_as_of_us: Option<i64>,
    pub backlog: Backlog,
    pub log_retention: Option<LogRetention>,
    warnings: BTreeMap<String, String>,
}

/// What a source shares with the HTTP routes.
#[derive(Default)]
pub struct SharedStatus {
    pub report: Mutex<StatusReport>,
    pub positions: Mutex<PositionIndex>,
    pub(crate) audit: Mutex<Option<Audit>>,
    /// Whoever tells the server of commits holds a receiver, and drops it after the report that a change asks for.
    pub leaving: tokio::sync::watch::Sender<()>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct FailingSnapshot {
    pub table: String,
    pub error: Problem,
}

impl FailingSnapshot {
    pub(crate) const SHOWN_MAX: usize = 100;
}

impl SharedStatus {
    /// Shows a warning until it is cleared. `subject` says which one it replaces.
    pub fn warn(&self, subject: &str, text: String) {
        let mut report = self.report.lock();
        if report.warnings.get(subject) != Some(&text) {
            tracing::warn!("{text}");
            if report.warnings.len() < WARNINGS_MAX || report.warnings.contains_key(subject) {
                report.warnings.insert(subject.to_owned(), text);
            }
        }
    }

    pub fn clear_warning(&self, subject: &str) {
        self.report.lock().warnings.remove(subject);
    }

    /// For a removed source: says why its remains cannot be watched, or with `None` that they can.
    pub fn show_remains_unknown(&self, why: Option<&str>) {
        match why {
            Some(why) => self.warn("unwatched", format!("how much of the log the server keeps is not known: {why}")),
            None => self.clear_warning("unwatched"),
        }
    }

    pub(crate) fn clear_warnings(&self) {
        self.report.lock().warnings.clear();
    }

    pub fn set_state(&self, state: SourceState, error: Option<Problem>) {
        let status = &mut self.report.lock().status;
        status.state = state;
        status.error = error;
    }

    pub(crate) fn show_commands(&self, commands: &StoredCommands) {
        let status = &mut self.report.lock().status;
        status.set_aside = commands.set_aside.iter().map(ToString::to_string).collect();
        status.interventions.clone_from(&commands.history);
    }

    pub fn status(&self) -> SourceStatus {
        let audit = self.audit.lock().as_ref().map(|audit| audit.report.summary.clone());
        let report = self.report.lock();
        let lag = report.current_as_of_us.map(|then| Duration::from_micros((now_us() - then).max(0).unsigned_abs()));
        let mut warnings: Vec<_> = report.warnings.values().cloned().collect();
        if let (Some(lag), Some(LogRetention { period: retention, setting })) = (lag, report.log_retention)
            && lag > retention / 2
            && report.status.state != SourceState::Paused
        {
            warnings.push(format!(
                "the log that is still needed may expire in {} s: the source is {} s behind, and the server keeps its \
                 log for {} s. Raise {setting}, or get the source going",
                retention.saturating_sub(lag).as_secs(),
                lag.as_secs(),
                retention.as_secs(),
            ));
        }
        let lag_seconds = lag.map(|lag| lag.as_secs_f64());
        let lag_bytes = report.backlog.bytes();
        let failing = report.status.failing_snapshots.iter();
        let failing = failing.map(|it| format!("the snapshot of {} is being retried: {}", it.table, it.error));
        let warnings = failing.chain::<Vec<_>>(warnings).collect();
        let audit = audit.or_else(|| report.status.audit.clone());
        SourceStatus { lag_seconds, lag_bytes, warnings, audit, ..report.status.clone() }
    }
}

pub fn now_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_micros() as i64)
}
