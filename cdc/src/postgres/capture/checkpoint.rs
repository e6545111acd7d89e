//! Where a source stands in the log, and whether a server's log continues from there.

use serde::{Deserialize, Serialize};

use crate::postgres::Lsn;
use crate::postgres::client::Client;
use crate::postgres::server::{History, Publication, Server, Slot};
use crate::source::{Shared, SourceError, StateChanges, Tally, decode, put};

pub(super) const KEY: &str = "checkpoint";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub system: String,
    pub timeline: u32,
    /// Every transaction that commits before here is in the journal. The slot is moved up to it.
    pub next: Lsn,
    /// Where the last change ends. The log between here and `next` held none, so a failover may lose it.
    pub served: Lsn,
    /// The commit of the last transaction, which snapshot rows and heartbeats also get.
    pub position: Lsn,
    pub committed_at_us: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<Progress>,
    /// By name and object id. One that was created again has no history.
    pub publications: Vec<(String, u32)>,
}

/// How much of a transaction has been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub commit: Lsn,
    /// Messages that are changes, before any filter.
    pub changes: u64,
    pub events: Tally,
}

impl Checkpoint {
    pub fn decode(value: Option<&bytes::Bytes>) -> Result<Option<Self>, SourceError> {
        value.map(|value| decode(KEY, value)).transpose()
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
    }

    pub fn show(&self, shared: &Shared) {
        let mut report = shared.report.lock();
        report.backlog.read = Some((0, self.next.0));
        let status = &mut report.status;
        (status.position, status.checkpoint) = (Some(self.position.to_string()), Some(self.next.to_string()));
    }

    /// This checkpoint on the given server, and its slot there; or the gap between the two.
    pub async fn continued_on(
        &self,
        server: &Server,
        client: &mut Client,
        history: &History,
    ) -> Result<(Self, Slot), SourceError> {
        let (host, options) = (&server.endpoint.host, &server.endpoint.options);
        let gap = |cause: String| SourceError::gap(&options.name, cause);
        if history.system != self.system {
            return Err(gap(format!(
                "{host} is another cluster than the one that was read: its system id is {}",
                history.system
            )));
        }
        let served = self.open.as_ref().map_or(self.served, |open| Lsn(open.commit.0 + 1));
        let shared_until = match history.timeline == self.timeline {
            true => Some(history.end),
            false => server.branch_point(history.timeline, self.timeline).await?,
        };
        let Some(shared_until) = shared_until.filter(|until| *until >= served) else {
            let at = shared_until.map_or_else(|| "an earlier timeline".to_owned(), |until| until.to_string());
            return Err(gap(format!(
                "the history of {host} has forked: on its timeline {} it has the log of timeline {} only up to {at}, \
                 and changes up to {served} were read",
                history.timeline, self.timeline
            )));
        };
        let (name, next) = (options.slot_name(), self.next.min(shared_until));
        let slot =
            Slot::find(server, client).await?.filter(|slot| slot.database.as_deref() == Some(options.database()));
        let slot = slot.ok_or_else(|| {
            gap(format!("the slot {name} does not exist on {host}: it was dropped, or not copied there"))
        })?;
        if let Some(reason) = slot.loss() {
            return Err(gap(format!(
                "{host} has invalidated the slot {name} ({reason}), so the log after {next} is gone"
            )));
        }
        if let Some(at) = slot.confirmed_flush_lsn.filter(|at| *at > next) {
            return Err(gap(format!(
                "the slot {name} is at {at}, past the source's position {next}: it was recreated, advanced, or read by another program"
            )));
        }
        let present = Publication::find(server, client).await?;
        let is_gone =
            |(name, oid): &&(String, u32)| !present.iter().any(|other| other.name == *name && other.oid == *oid);
        if let Some((name, _)) = self.publications.iter().find(is_gone) {
            return Err(gap(format!(
                "the publication {name} was dropped or replaced, on {host} or in the configuration"
            )));
        }
        Ok((Self { timeline: history.timeline, next, ..self.clone() }, slot))
    }
}
