//! What a sink tells its operator.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use capture::Problem;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use utoipa::ToSchema;

use crate::config::SinkConfig;

#[derive(Default)]
pub(super) struct Report {
    /// Why it has stopped, if it has.
    pub failure: Mutex<Option<Problem>>,
    /// By topic and partition, why that is being tried again.
    pub retries: Mutex<BTreeMap<(String, u32), Problem>>,
    pub warnings: Mutex<Vec<String>>,
    pub sent: AtomicU64,
    pub dead_letters: AtomicU64,
    pub retry: Notify,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SinkState {
    /// No node runs it at the moment.
    Waiting,
    Running,
    Retrying,
    Failed,
}

#[derive(Serialize, ToSchema)]
pub struct SinkStatus {
    pub name: String,
    pub state: SinkState,
    destination: String,
    /// The consumer group that has its offsets and its lag.
    group: String,
    /// Since it began to run on this node.
    pub records_sent: u64,
    pub dead_letters: u64,
    #[schema(required)]
    error: Option<Problem>,
    warnings: Vec<String>,
}

impl SinkStatus {
    pub(super) fn of(config: &SinkConfig, report: Option<&Report>) -> Self {
        let failure = report.and_then(|report| report.failure.lock().clone());
        let retry = report.and_then(|report| report.retries.lock().values().next().cloned());
        Self {
            name: config.name.clone(),
            state: match (report, &failure, &retry) {
                (None, ..) => SinkState::Waiting,
                (_, Some(_), _) => SinkState::Failed,
                (_, _, Some(_)) => SinkState::Retrying,
                _ => SinkState::Running,
            },
            destination: config.destination(),
            group: config.group(),
            records_sent: report.map_or(0, |report| report.sent.load(Ordering::Relaxed)),
            dead_letters: report.map_or(0, |report| report.dead_letters.load(Ordering::Relaxed)),
            error: failure.or(retry),
            warnings: report.map(|report| report.warnings.lock().clone()).unwrap_or_default(),
        }
    }
}
