//! Where a source stands in the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::mysql::log::Transaction;
use crate::mysql::position::{FilePosition, Gtid, Resume};
use crate::source::{Shared, SourceError, State, StateChanges, Tally, decode, put};

const KEY: &str = "checkpoint";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub resume: Resume,
    /// The server that the file positions here refer to.
    pub server: String,
    /// The position that snapshot rows and heartbeats get here.
    pub position: String,
    /// The last whole transaction, by which a forked history is noticed.
    pub last: Option<Witness>,
    /// Transactions that are partly in the journal. After a failover another may come before the rest of one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<Partial>,
    /// The digest of the settings under which the catalog's databases were chosen.
    pub databases: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Witness {
    pub name: String,
    pub gtid: Option<Gtid>,
    pub start: FilePosition,
    pub digest: u64,
    pub committed_at_us: i64,
}

impl Witness {
    pub fn of(transaction: &Transaction) -> Self {
        let Transaction { name, gtid, start, digest, committed_at_us, .. } = transaction;
        Self {
            name: name.clone(),
            gtid: gtid.clone(),
            start: start.clone(),
            digest: *digest,
            committed_at_us: *committed_at_us,
        }
    }
}

/// How much of a transaction is in the journal. Rows are counted, since a replica may cut its events differently,
/// and by table and kind, so that the count holds under other filters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Partial {
    pub witness: Witness,
    pub rows: BTreeMap<String, [u64; 3]>,
    pub statements: u64,
    /// With transaction metadata, the events so far.
    pub events: Tally,
}

impl Checkpoint {
    pub fn restore(state: &State) -> Result<Option<Self>, SourceError> {
        state.get(KEY).map(|value| decode(KEY, value)).transpose()
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
    }

    pub fn show(&self, shared: &Shared) {
        let mut report = shared.report.lock();
        report.status.position = Some(self.position.clone());
        report.status.checkpoint = Some(self.resume.to_string());
        report.current_as_of_us = report.current_as_of_us.max(self.last.as_ref().map(|last| last.committed_at_us));
    }
}
