//! `/metrics`, in Prometheus's text format.

use std::fmt::Write;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use cdc::source::{SourceState, SourceStatus};
use tiered_storage::Status;
use wire::{Operation, Resource};

use super::caller::Caller;
use super::{Node, Refusal};

type Measure = fn(&SourceStatus, Option<&Status>) -> Option<f64>;

/// Each has one sample for each source that it applies to.
const METRICS: [(&str, &str, Measure); 7] = [
    ("source_up", "1 while the source is reading its database", |source, _| {
        Some(f64::from(matches!(source.state, SourceState::Snapshotting | SourceState::Streaming)))
    }),
    ("source_lag_seconds", "How long ago the database was in the state that has been read", |source, _| {
        source.lag_seconds
    }),
    ("source_retained_wal_bytes", "The WAL that PostgreSQL keeps for the source's slot", |source, _| {
        Some(source.retained_wal_bytes? as f64)
    }),
    ("journal_commit_age_seconds", "How long the oldest uncommitted change has waited", |_, journal| {
        Some(journal?.commit_age.as_secs_f64())
    }),
    ("journal_tail_bytes", "The changes held in memory", |_, journal| Some(journal?.tail_bytes as f64)),
    ("journal_commits_total", "Commits in the journal's life", |_, journal| Some(journal?.commits as f64)),
    ("journal_jumps_total", "Jumps of the offsets in the journal's life", |_, journal| Some(journal?.jumps as f64)),
];

pub(super) async fn show(State(node): State<Arc<Node>>, caller: Caller) -> Result<impl IntoResponse, Refusal> {
    caller.authorize(Operation::Describe, Resource::Cluster)?;
    let views = node.sources.views();
    let statuses = views.iter().map(|view| (&view.name, view.handle().status(), view.journal().map(|j| j.status())));
    let (statuses, mut text): (Vec<_>, _) = (statuses.collect(), String::new());
    for (name, help, measure) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP logweir_{name} {help}.\n# TYPE logweir_{name} {kind}");
        for (source, status, journal) in &statuses {
            // A source's name has no character that a label would have to escape.
            if let Some(value) = measure(status, journal.as_ref()) {
                let _ = writeln!(text, "logweir_{name}{{source=\"{source}\"}} {value}");
            }
        }
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}
