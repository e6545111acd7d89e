//! Keeps the slot of a removed source in sight, for as long as it holds WAL.

use std::time::Duration;

use capture::{Backoff, SharedStatus, SourceError, SourceState, shell_word};
use change::state::State;

use super::teardown::servers_of;
use super::{OwnedObjects, SlotOrigin, SlotOwnership};
use crate::Options;
use crate::reader::Checkpoint;
use crate::server::show_slots;

const INTERVAL: Duration = Duration::from_secs(1);
/// A password that has been changed since must not fill the server's log.
const RETRY_MAX: Duration = Duration::from_secs(60);

/// Gives the source the state `removed` if its journal says that it has a slot, and returns whether it does.
pub(crate) fn show_remains(source: &str, state: &State, shared: &SharedStatus) -> bool {
    let slot = match OwnedObjects::stored(state) {
        Ok(Some(owned)) if owned.origin != SlotOrigin::Planned => Some(owned.slot.actual),
        Ok(None) if matches!(Checkpoint::restore(state), Ok(Some(_))) => None,
        Ok(_) | Err(_) => return false,
    };
    *shared.report.lock() = Default::default();
    shared.report.lock().status.slot = slot;
    shared.set_state(SourceState::Removed, None);
    let source = shell_word(source);
    shared.warn("removed", format!("the source is removed, but its slot holds WAL until `logweir teardown {source}`"));
    true
}

/// Returns once the server shows that the source has no slot any more.
pub(crate) async fn watch_remains(options: &Options, state: &State, shared: &SharedStatus) {
    let mut backoff = Backoff::new(INTERVAL, RETRY_MAX);
    while let Err(error) = watch(options, state, shared).await {
        shared.report.lock().status.retained_wal_bytes = None;
        shared.show_remains_unknown(Some(&error.problem().cause));
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

async fn watch(options: &Options, state: &State, shared: &SharedStatus) -> Result<(), SourceError> {
    let Some(owned) = OwnedObjects::restore(state, options)? else { return Ok(()) };
    for (server, mut client) in servers_of(&owned, options).await? {
        while let SlotOwnership::Own(_) = owned.slot_ownership(&mut client, &owned.system).await? {
            shared.show_remains_unknown(None);
            shared.report.lock().status.slot = Some(owned.slot.actual.clone());
            shared.report.lock().status.server = Some(server.endpoint.host.to_string());
            show_slots(&server, &mut client, &owned.left, shared).await?;
            tokio::time::sleep(INTERVAL).await;
        }
        client.close().await;
    }
    Ok(())
}
