//! The metrics of sources and their journals.

use std::sync::Arc;

use capture::{SourceState, SourceStatus};
use tiered_storage::{Status, Tiers};

use super::exposition::Exposition;
use crate::http::Node;
use crate::http::sources::status;
use crate::services::source::SourceEntry;

struct Reading {
    name: String,
    source: SourceStatus,
    journal: Option<(Status, Tiers)>,
}

type Measure = fn(&SourceStatus, Option<&Status>) -> Option<f64>;

const STATES: [(SourceState, &str); 7] = [
    (SourceState::Starting, "starting"),
    (SourceState::Snapshotting, "snapshotting"),
    (SourceState::Streaming, "streaming"),
    (SourceState::Retrying, "retrying"),
    (SourceState::Paused, "paused"),
    (SourceState::Failed, "failed"),
    (SourceState::Removed, "removed"),
];

/// Each has one series for each source that it applies to.
const MEASURES: [(&str, &str, Measure); 18] = [
    ("source_snapshots_failing", "The tables whose snapshots fail, up to 100", |source, _| {
        Some(source.failing_snapshots.len() as f64)
    }),
    ("source_up", "1 while the source is reading its database", |source, _| {
        Some(f64::from(matches!(source.state, SourceState::Snapshotting | SourceState::Streaming)))
    }),
    ("source_lag_seconds", "How long ago the database was in the state that has been read", |source, _| {
        source.lag_seconds
    }),
    ("source_lag_bytes", "How much of the database's log is still to be read", |source, _| {
        Some(source.lag_bytes? as f64)
    }),
    ("source_retained_wal_bytes", "The WAL that the server keeps for the source's slot", |source, _| {
        Some(source.retained_wal_bytes? as f64)
    }),
    (
        "source_idle_slot_wal_bytes",
        "The most WAL that another idle slot of logweir holds on its server",
        |source, _| {
            let others = source.idle_slots.iter().filter(|idle| Some(&idle.name) != source.slot.as_ref());
            let most = others.map(|idle| idle.retained_wal_bytes).max();
            most.or(source.retained_wal_bytes.map(|_| 0)).map(|bytes| bytes as f64)
        },
    ),
    ("source_warnings", "The warnings in the source's status", |source, _| Some(source.warnings.len() as f64)),
    ("source_snapshot_rows_done", "The rows that the snapshot under way has read", |source, _| {
        Some(source.snapshot.as_ref()?.rows_done as f64)
    }),
    ("source_snapshot_rows_estimated", "About how many rows the snapshot under way has", |source, _| {
        Some(source.snapshot.as_ref()?.rows_estimated as f64)
    }),
    ("source_repairs_pending", "The tables that are being repaired, or wait for that", |source, _| {
        Some(source.repairs_pending as f64)
    }),
    ("source_held_deletes", "The deletes that wait for an operator to agree or decline", |source, _| {
        Some(source.held_deletes.iter().map(|held| held.keys).sum::<u64>() as f64)
    }),
    (
        "source_audit_tables_different",
        "The tables that the last audit has found to differ from their topics",
        |source, _| Some(source.audit.as_ref()?.tables_different as f64),
    ),
    ("source_audit_age_seconds", "How long ago the last audit began", |source, _| {
        Some(source.audit.as_ref()?.started_at.elapsed().unwrap_or_default().as_secs_f64())
    }),
    ("journal_commit_age_seconds", "How long the oldest uncommitted change has waited", |_, journal| {
        Some(journal?.commit_age.as_secs_f64())
    }),
    ("journal_tail_bytes", "The changes held in memory", |_, journal| Some(journal?.tail_bytes as f64)),
    ("journal_followers", "The other nodes that keep up with the tail", |_, journal| Some(journal?.followers as f64)),
    ("journal_commits_total", "Commits in the journal's life", |_, journal| Some(journal?.commits as f64)),
    ("journal_jumps_total", "Jumps of the offsets in the journal's life", |_, journal| Some(journal?.jumps as f64)),
];

pub(super) fn write(node: &Node, out: &mut Exposition) {
    // A source that another node leads is that node's to report.
    let read = |entry: &Arc<SourceEntry>| {
        let source = Some(status(node, entry)).filter(|status| status.node.is_some())?.source;
        let journal = entry.journal().map(|journal| (journal.status(), journal.tiers()));
        Some(Reading { name: entry.name.clone(), source, journal })
    };
    let readings: Vec<_> = node.sources.listed().iter().filter_map(read).collect();
    for (metric, help, measure) in MEASURES {
        let series = readings.iter().filter_map(|Reading { name, source, journal }| {
            Some(([name.as_str()], measure(source, journal.as_ref().map(|(status, _)| status))?))
        });
        out.metric((metric, ["source"]), help, series);
    }
    let states = readings.iter().flat_map(|Reading { name, source, .. }| {
        STATES.map(|(state, word)| ([name.as_str(), word], f64::from(source.state == state)))
    });
    out.metric(("source_state", ["source", "state"]), "1 for the state that the source is in", states);
    let tiers = readings.iter().filter_map(|Reading { name, journal, .. }| {
        let (status, tiers) = journal.as_ref()?;
        let sizes = [("tail", status.tail_bytes), ("segments", tiers.segment_bytes), ("parquet", tiers.parquet_bytes)];
        Some(sizes.map(|(tier, bytes)| ([name.as_str(), tier], bytes as f64)))
    });
    out.metric(("tier_bytes", ["source", "tier"]), "What each tier holds of a source's changes", tiers.flatten());
}
