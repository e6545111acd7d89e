//! Where a source stands in the log.

use std::collections::BTreeMap;

use capture::{SharedStatus, SourceError, TransactionMetadata, decode, put};
use change::state::{State, StateChanges};
use serde::{Deserialize, Serialize};

use super::fork_probe::{ForkProbe, PROBES_MAX};
use crate::position::{LogFile, Resume};

const KEY: &str = "checkpoint";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub resume: Resume,
    /// The server that the file positions here refer to.
    pub server: String,
    /// The position that snapshot rows and heartbeats get here.
    pub position: String,
    /// The last whole transaction, by which a forked history is noticed.
    pub last: Option<ForkProbe>,
    /// The last of other counters of GTIDs on this server. A restored one may fetch `last` again, and reissue these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<ForkProbe>,
    /// Without GTIDs, the file that is being read. It shows a fork once the last transaction has been purged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<LogFile>,
    /// Transactions that are partly in the journal. After a failover another may come before the rest of one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<Partial>,
    /// The digest of the settings under which the catalog's databases were chosen.
    pub databases: u64,
}

/// How much of a transaction is in the journal. Rows are counted, since a replica may cut its events differently,
/// and by table and kind, so that the count holds under other filters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Partial {
    #[serde(rename = "witness")]
    pub probe: ForkProbe,
    pub rows: BTreeMap<String, [u64; 3]>,
    pub statements: u64,
    /// With transaction metadata, the events so far.
    pub events: TransactionMetadata,
}

pub(crate) fn has_checkpoint(state: &State) -> bool {
    matches!(Checkpoint::restore(state), Ok(Some(_)))
}

/// The name of a transaction that an operator wants skipped, spelt as the reader spells it.
pub(crate) fn transaction_to_skip(state: &State, text: &str) -> Result<String, String> {
    let (gtid, start) = Resume::parse(text)?.only().ok_or(format!("`{text}` names several transactions; give one"))?;
    let name = gtid.as_ref().map_or_else(|| start.to_string(), ToString::to_string);
    let is_passed = |it: &Checkpoint| it.last.iter().flat_map(|last| &last.start).any(|last| last.has_reached(&start));
    match Checkpoint::restore(state).map_err(|error| error.to_string())? {
        Some(checkpoint)
            if checkpoint.resume.includes(gtid.as_ref(), &start) || gtid.is_none() && is_passed(&checkpoint) =>
        {
            Err(format!("the source has already passed {name}; give the position that its error names"))
        }
        _ => Ok(name),
    }
}

impl Checkpoint {
    pub fn restore(state: &State) -> Result<Option<Self>, SourceError> {
        state.get(KEY).map(|value| decode(KEY, value)).transpose()
    }

    pub fn add_probe(&mut self, probe: ForkProbe) {
        self.earlier.extend(self.last.take().filter(|last| !last.shares_counter(&probe)));
        self.earlier.retain(|earlier| !earlier.shares_counter(&probe));
        self.earlier.drain(..self.earlier.len().saturating_sub(PROBES_MAX - 1));
        self.last = Some(probe);
    }

    /// Goes on from another server, whose files are not those in which the fork probes were read.
    pub fn move_to(&mut self, server: String) {
        self.server = server;
        self.earlier.clear();
        for probe in self.last.iter_mut().chain(self.open.iter_mut().map(|partial| &mut partial.probe)) {
            probe.start = None;
        }
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
    }

    pub fn show(&self, shared: &SharedStatus) {
        let mut report = shared.report.lock();
        report.status.position = Some(self.position.clone());
        report.status.checkpoint = Some(self.resume.to_string());
        report.current_as_of_us = report.current_as_of_us.max(self.last.as_ref().map(|last| last.committed_at_us));
    }
}
