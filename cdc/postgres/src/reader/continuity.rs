//! Whether a server's log continues a checkpoint.

use capture::{Problem, SourceError, shell_word};

use super::checkpoint::Checkpoint;
use super::fork_probe::ForkProbe;
use crate::Lsn;
use crate::client::Client;
use crate::ownership::{OwnedObjects, SlotOwnership, claim_publications, take_over};
use crate::server::{History, Publication, Server, Slot};

impl Checkpoint {
    /// This checkpoint on the given server, whose slot is then idle; or the gap between the two. `is_proved` says that
    /// this very server was being read a moment ago.
    pub(super) async fn continued_on(
        &self,
        (server, client, history): (&Server, &mut Client, &History),
        owned: &mut OwnedObjects,
        is_proved: bool,
    ) -> Result<Self, SourceError> {
        if history.system != self.system {
            return Err(another_cluster(owned, (server, client, history)).await?);
        }
        owned.reached = self.reached().min(self.shared_until(server, history).await?);
        let mut slot = own_slot(owned, server, client).await?;
        let present = Publication::find(server, client).await?;
        let is_gone =
            |(name, oid): &&(String, u32)| !present.iter().any(|other| other.name == *name && other.oid == *oid);
        if let Some((name, _)) = self.publications.iter().find(is_gone) {
            let host = &server.endpoint.host;
            let cause = format!("the publication {name} was dropped or replaced, on {host} or in the configuration");
            return Err(SourceError::gap(&server.endpoint.options.source.name, cause));
        }
        let mut continued = Self {
            timeline: history.timeline,
            is_from_standby: server.settings.is_standby,
            next: self.next.min(owned.reached),
            ..self.clone()
        };
        if !is_proved {
            let confirmed = slot.confirmed_flush_lsn.unwrap_or_default();
            if let Some(probe) = ForkProbe::of(self, confirmed) {
                probe.require(self, server).await?;
                slot = own_slot(owned, server, client).await?;
            }
            // The log after the last change held none, but a restored server may have written another in its place.
            if self.open.is_none() {
                continued.next = self.served.max(confirmed);
                continued.rewound = Some((self.served, owned.reached));
            }
        }
        claim_publications(owned, server, client).await?;
        slot.enable_failover(server).await?;
        Ok(continued)
    }

    /// How far the server's log can be the one that was read.
    async fn shared_until(&self, server: &Server, history: &History) -> Result<Lsn, SourceError> {
        let host = &server.endpoint.host;
        let source = &server.endpoint.options.source.name;
        if server.settings.is_standby && history.timeline == self.timeline && history.end < self.reached() {
            let cause =
                format!("the standby {host} has replayed up to {}, and was read up to {}", history.end, self.reached());
            return Err(SourceError::environment(cause, "the source goes on once it has caught up with its primary"));
        }
        let served = self.open.as_ref().map_or(self.served, |open| Lsn(open.commit.0 + 1));
        let shared_until = match history.timeline == self.timeline {
            true => Some(history.end),
            false => {
                let branch_point = server.branch_point(history.timeline, self.timeline).await?;
                // A standby never leaves log that it has replayed.
                branch_point.map(|at| if self.is_from_standby { history.end } else { at })
            }
        };
        let forked = |at: &str| {
            format!(
                "the history of {host} has forked: on its timeline {} it has the log of timeline {} only up to {at}, \
                 and changes up to {served} were read",
                history.timeline, self.timeline
            )
        };
        match shared_until {
            Some(until) if until >= served => Ok(until),
            Some(until) => Err(SourceError::fork(source, forked(&until.to_string()))),
            // It may be an old primary that was not fenced, while the true one is away.
            None => Err(SourceError::gap(source, forked("an earlier timeline"))),
        }
    }
}

/// `pg_upgrade` gives a cluster a new id, and copies a slot only if its reader has confirmed all of the log.
async fn another_cluster(
    owned: &OwnedObjects,
    (server, client, history): (&Server, &mut Client, &History),
) -> Result<SourceError, SourceError> {
    let source = &server.endpoint.options.source.name;
    let cause = format!(
        "{} is another cluster than the one that was read: its system id is {}",
        server.endpoint.host, history.system
    );
    let slot = Slot::find(server, client).await?.filter(|slot| slot.is_for(&owned.database) && slot.loss().is_none());
    let Some(at) = slot.and_then(|slot| slot.confirmed_flush_lsn) else { return Ok(SourceError::gap(source, cause)) };
    let source = shell_word(source);
    let remedy = format!(
        "it has a slot of the source's name. If pg_upgrade kept that, `logweir source rebind {source} --position {at}` \
         goes on with nothing lost. Otherwise run `logweir source resnapshot {source}`"
    );
    Ok(SourceError::Gap(Problem::new(cause, remedy)))
}

async fn own_slot(owned: &OwnedObjects, server: &Server, client: &mut Client) -> Result<Slot, SourceError> {
    let name = &owned.slot.actual;
    let host = &server.endpoint.host;
    let cause = match take_over(owned, client, &owned.system).await? {
        SlotOwnership::Own(slot) if slot.is_for(server.endpoint.options.url.database_or_user()) => match slot.loss() {
            Some(reason) => {
                format!("{host} has invalidated the slot {name} ({reason}), so the log after {} is gone", owned.reached)
            }
            None => return Ok(slot),
        },
        SlotOwnership::Own(_) => {
            format!("the slot {name} is of the database {}, which the URL named before", owned.database)
        }
        SlotOwnership::Absent => {
            format!("the slot {name} does not exist on {host}: it was dropped, or not copied there")
        }
        SlotOwnership::Foreign(_, cause) => cause,
    };
    Err(SourceError::gap(&server.endpoint.options.source.name, cause))
}
