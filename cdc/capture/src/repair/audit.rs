//! An audit: its progress and its findings. It lasts through reconnects, and only its summary through a restart.

use std::collections::VecDeque;
use std::time::SystemTime;

use change::TableName;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::comparison::Differences;

/// The most differences that one audit names, over all its tables.
const EXAMPLES_MAX: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditSummary {
    /// Tells it from the source's other audits.
    pub id: String,
    /// Whether it emits the differences.
    pub repairs: bool,
    /// In RFC 3339.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub started_at: SystemTime,
    /// Null while it runs.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = Option<String>, required)]
    pub finished_at: Option<SystemTime>,
    /// The table that is being compared.
    #[schema(required)]
    pub table: Option<String>,
    pub tables_done: usize,
    pub tables_total: usize,
    pub tables_different: usize,
    /// Those that could not be read.
    pub tables_failed: usize,
    pub rows_done: u64,
    /// Rows and keys that differ.
    pub differences: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuditOutcome {
    Equal,
    Different,
    /// Its topic is not meant to equal it.
    Skipped,
    Failed,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TableAudit {
    pub table: String,
    pub outcome: AuditOutcome,
    #[serde(flatten)]
    pub found: Differences,
    /// What was not judged, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AuditReport {
    #[serde(flatten)]
    pub summary: AuditSummary,
    pub tables: Vec<TableAudit>,
}

pub(crate) struct Audit {
    pub report: AuditReport,
    pub pending: VecDeque<TableName>,
    /// How often the first of them has given way to a repair, or has been started again.
    pub attempts: u32,
    pub is_scheduled: bool,
    examples: usize,
}

impl Audit {
    pub fn new(mut tables: Vec<TableName>, repairs: bool, is_scheduled: bool) -> Self {
        tables.sort();
        let summary = AuditSummary {
            id: format!("{:016x}", rand::random::<u64>()),
            repairs,
            started_at: SystemTime::now(),
            finished_at: None,
            table: None,
            tables_done: 0,
            tables_total: tables.len(),
            tables_different: 0,
            tables_failed: 0,
            rows_done: 0,
            differences: 0,
        };
        let report = AuditReport { summary, tables: Vec::new() };
        Self { report, pending: tables.into(), attempts: 0, is_scheduled, examples: 0 }
    }

    pub fn is_running(&self) -> bool {
        self.report.summary.finished_at.is_none()
    }

    /// Takes the findings for the first of the pending tables.
    pub fn record(&mut self, outcome: AuditOutcome, mut found: Differences, notes: Vec<String>) {
        let Some(table) = self.pending.pop_front() else { return };
        self.attempts = 0;
        found.differences.truncate(EXAMPLES_MAX - self.examples);
        self.examples += found.differences.len();
        let summary = &mut self.report.summary;
        summary.table = None;
        summary.tables_done += 1;
        summary.tables_different += usize::from(outcome == AuditOutcome::Different);
        summary.tables_failed += usize::from(outcome == AuditOutcome::Failed);
        summary.differences += found.count();
        self.report.tables.push(TableAudit { table: table.to_string(), outcome, found, notes });
    }
}
