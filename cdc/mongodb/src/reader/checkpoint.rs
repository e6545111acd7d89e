//! Where a source stands in the change stream.

use capture::{SharedStatus, SourceError, TransactionMetadata, decode, put};
use change::state::{State, StateChanges};
use serde::{Deserialize, Serialize};

use crate::change_stream::Start;
use crate::cluster_time::ClusterTime;

const KEY: &str = "checkpoint";

/// It is among the keys that are sealed where rules hide fields, since a token has a document's `_id` in it.
const TOKEN_KEY: &str = capture::snapshot::SEALED_POSITION_KEY;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Empty until the stream has given one.
    #[serde(skip)]
    pub token: String,
    /// Every event up to this time is in the journal.
    pub read_through: ClusterTime,
    /// That of the last change, which snapshot rows and heartbeats also get.
    pub position: ClusterTime,
    pub last_event: Option<LastEvent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<Transaction>,
    /// See `moves`.
    #[serde(default)]
    pub moves_period: u32,
}

/// What shows whether a server's oplog is the one that was read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LastEvent {
    pub time: ClusterTime,
    pub database: String,
}

/// A transaction of which more events may follow. In a sharded cluster it is one shard's part.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Transaction {
    /// As JSON.
    pub session: String,
    pub number: i64,
    pub time: ClusterTime,
    pub wall_time_ms: i64,
    pub events: TransactionMetadata,
}

impl Checkpoint {
    /// For a source that is to have the changes after this time.
    pub fn after(time: ClusterTime) -> Self {
        Self { read_through: time, position: time, ..Self::default() }
    }

    pub fn restore(state: &State) -> Result<Option<Self>, SourceError> {
        let Some(stored) = state.get(KEY) else { return Ok(None) };
        let token = state.get(TOKEN_KEY).map(|token| decode(TOKEN_KEY, token)).transpose()?;
        Ok(Some(Self { token: token.unwrap_or_default(), ..decode(KEY, stored)? }))
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
        put(changes, TOKEN_KEY, &self.token);
    }

    pub fn start(&self) -> Start<'_> {
        if self.token.is_empty() { Start::At(self.read_through.next()) } else { Start::After(&self.token) }
    }

    /// The time of the last that was taken.
    pub fn latest(&self) -> ClusterTime {
        self.read_through.max(self.position)
    }

    pub fn show(&self, shared: &SharedStatus) {
        let status = &mut shared.report.lock().status;
        status.position = Some(self.position.to_string());
        status.checkpoint = Some(self.read_through.next().to_string());
    }
}
