//! Where a source stands in the log.

use capture::{SharedStatus, SourceError, TransactionMetadata, decode, put};
use change::state::{State, StateChanges};
use serde::{Deserialize, Serialize};

use super::fork_probe::LoneMessage;
use crate::Lsn;
use crate::predecessor::Borrowed;

pub(super) const KEY: &str = "checkpoint";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub system: String,
    pub timeline: u32,
    /// A standby's stream follows it on to later timelines, so `timeline` may be an earlier one than was read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_standby: bool,
    /// Every transaction that commits before here is in the journal. The slot is moved up to it.
    pub next: Lsn,
    /// Where the last change ends. The log between here and `next` held none, so a failover may lose it.
    pub served: Lsn,
    /// The commit of the last transaction, which snapshot rows and heartbeats also get.
    pub position: Lsn,
    pub committed_at_us: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) open: Option<Progress>,
    /// The last message that was outside a transaction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<LoneMessage>,
    /// `served` and `next` as they were when `next` was set back, to read log without changes once more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rewound: Option<(Lsn, Lsn)>,
    /// By name and object id. One that was created again has no history.
    pub publications: Vec<(String, u32)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) borrowed: Option<Borrowed>,
}

/// How much of a transaction has been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub commit: Lsn,
    pub committed_at_us: Option<i64>,
    /// Messages that are changes, before any filter.
    pub changes: u64,
    pub events: TransactionMetadata,
}

impl Checkpoint {
    pub fn decode(value: Option<&bytes::Bytes>) -> Result<Option<Self>, SourceError> {
        value.map(|value| decode(KEY, value)).transpose()
    }

    pub fn restore(state: &State) -> Result<Option<Self>, SourceError> {
        Self::decode(state.get(KEY))
    }

    /// While the log is still read with the publication of a predecessor.
    pub(super) fn borrowing(&self) -> Option<&Borrowed> {
        self.borrowed.as_ref().filter(|borrowed| self.next < borrowed.until)
    }

    /// The furthest that the slot can have been told.
    pub fn reached(&self) -> Lsn {
        let earlier = self.rewound.filter(|(served, _)| *served == self.served);
        earlier.map_or(self.next, |(_, next)| next.max(self.next))
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
    }

    pub fn show(&self, shared: &SharedStatus) {
        let mut report = shared.report.lock();
        report.backlog.read = Some((0, self.next.0));
        let status = &mut report.status;
        status.position = Some(self.position.to_string());
        status.checkpoint = Some(self.next.to_string());
    }
}
