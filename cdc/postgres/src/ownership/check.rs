//! What `logweir check` says of the slots and publications on a server.

use bytesize::ByteSize;
use capture::{Finding, IdleSlot, Problem, Severity, SourceError, StateReader, StoredCommands};

use super::marks::Marked;
use super::{Holdings, Plan, Standing, as_stored};
use crate::Options;
use crate::client::Client;
use crate::reader::Checkpoint;
use crate::server::{Server, Slot, idle_slots};

/// `stored` reads the source's state from its bucket. A server that cannot be asked is another check's to report.
pub(crate) async fn check_holdings(options: &Options, stored: &dyn StateReader) -> Vec<Finding> {
    let (state, mut findings) = (stored.latest().await, Vec::new());
    let holdings = Holdings::restore(&state, options).unwrap_or_default();
    let named = holdings.as_ref().map_or_else(|| as_stored(options, &state), |holdings| holdings.name(options));
    for (server, mut client) in Server::primaries(&named).await.unwrap_or_default() {
        if let Err(SourceError::Refused(problem) | SourceError::Gap(problem)) =
            judge(options, holdings.as_ref(), stored, &server, &mut client).await
        {
            findings.push(Finding { severity: Severity::Error, problem });
        }
        let left = holdings.as_ref().map_or(&[][..], |holdings| &holdings.left);
        for slot in idle_slots(&mut client, left).await.unwrap_or_default() {
            let is_own = holdings.as_ref().is_some_and(|holdings| holdings.slot.actual == slot.name);
            findings.push(Finding { severity: Severity::Warning, problem: idle(&slot, &server, is_own) });
        }
        client.close().await;
    }
    findings
}

async fn judge(
    options: &Options,
    holdings: Option<&Holdings>,
    stored: &dyn StateReader,
    server: &Server,
    client: &mut Client,
) -> Result<(), SourceError> {
    let (system, slot) = (server.history().await?.system, Slot::find(server, client).await?);
    let state = stored.latest().await;
    let restart = StoredCommands::restore(&state)?.restart;
    let Some(holdings) = holdings else {
        return Plan::make(options, None, restart.as_ref(), client, &system).await.map(drop);
    };
    let mut holdings = holdings.refreshed(&state, options)?;
    let standing = holdings.standing_of(slot, client, &system).await?;
    if restart.is_some() || Checkpoint::restore(&state)?.is_none() {
        return Plan::make(options, Some((&holdings, &standing)), restart.as_ref(), client, &system).await.map(drop);
    }
    holdings.continue_with(options)?;
    if let Standing::Foreign(_, cause) = standing {
        return Err(SourceError::gap(&options.source.name, cause));
    }
    Marked::find_refusal(&holdings, options, client).await?.map_or(Ok(()), Err)
}

fn idle(slot: &IdleSlot, server: &Server, is_own: bool) -> Problem {
    let (name, size) = (&slot.name, ByteSize::b(slot.retained_wal_bytes).display().iec());
    let whose = if is_own { "this source's slot" } else { "the slot" };
    Problem::new(
        format!("{whose} {name} on {} is idle, and holds {size} of WAL", server.endpoint.host),
        format!(
            "start the source that reads it, or retire that with `logweir teardown`. If its bucket is lost, run SELECT \
             pg_drop_replication_slot('{name}')"
        ),
    )
}
