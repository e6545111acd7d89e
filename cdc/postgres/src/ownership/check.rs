//! What `logweir check` says of the slots and publications on a server.

use bytesize::ByteSize;
use capture::{Finding, IdleSlot, Problem, Severity, SourceError, StateReader, StoredCommands};

use super::marks::MarkedPublication;
use super::{OwnedObjects, Plan, SlotOwnership, as_stored};
use crate::Options;
use crate::client::Client;
use crate::reader::Checkpoint;
use crate::server::{Server, Slot, idle_slots};

/// `stored` reads the source's state from its bucket. A server that cannot be asked is another check's to report.
pub(crate) async fn check_ownership(options: &Options, stored: &dyn StateReader) -> Vec<Finding> {
    let state = stored.latest().await;
    let mut findings = Vec::new();
    let owned = OwnedObjects::restore(&state, options).unwrap_or_default();
    let named = owned.as_ref().map_or_else(|| as_stored(options, &state), |owned| owned.name(options));
    for (server, mut client) in Server::readable(&named).await.unwrap_or_default() {
        if let Err(SourceError::Refused(problem) | SourceError::Gap(problem)) =
            judge(options, owned.as_ref(), stored, &server, &mut client).await
        {
            findings.push(Finding { severity: Severity::Error, problem });
        }
        let left = owned.as_ref().map_or(&[][..], |owned| &owned.left);
        for slot in idle_slots(&mut client, left).await.unwrap_or_default() {
            let is_own = owned.as_ref().is_some_and(|owned| owned.slot.actual == slot.name);
            findings.push(Finding { severity: Severity::Warning, problem: idle(&slot, &server, is_own) });
        }
        client.close().await;
    }
    findings
}

async fn judge(
    options: &Options,
    owned: Option<&OwnedObjects>,
    stored: &dyn StateReader,
    server: &Server,
    client: &mut Client,
) -> Result<(), SourceError> {
    let system = server.history().await?.system;
    let slot = Slot::find(server, client).await?;
    let state = stored.latest().await;
    let restart = StoredCommands::restore(&state)?.restart;
    let Some(owned) = owned else {
        return Plan::make(options, None, restart.as_ref(), client, &system).await.map(drop);
    };
    let mut owned = owned.refreshed(&state, options)?;
    let slot_ownership = owned.ownership_of(slot, client, &system).await?;
    if restart.is_some() || Checkpoint::restore(&state)?.is_none() {
        return Plan::make(options, Some((&owned, &slot_ownership)), restart.as_ref(), client, &system).await.map(drop);
    }
    owned.continue_with(options)?;
    if let SlotOwnership::Foreign(_, cause) = slot_ownership {
        return Err(SourceError::gap(&options.source.name, cause));
    }
    MarkedPublication::find_refusal(&owned, options, client).await?.map_or(Ok(()), Err)
}

fn idle(slot: &IdleSlot, server: &Server, is_own: bool) -> Problem {
    let name = &slot.name;
    let size = ByteSize::b(slot.retained_wal_bytes).display().iec();
    let whose = if is_own { "this source's slot" } else { "the slot" };
    Problem::new(
        format!("{whose} {name} on {} is idle, and holds {size} of WAL", server.endpoint.host),
        format!(
            "start the source that reads it, or retire that with `logweir teardown`. If its bucket is lost, run SELECT \
             pg_drop_replication_slot('{name}')"
        ),
    )
}
