//! Keeps the slot of a removed source in sight, for as long as it holds WAL.

use std::time::Duration;

use change::state::State;

use super::teardown::servers_of;
use super::{Holdings, Origin, Standing};
use crate::postgres::capture::Checkpoint;
use crate::postgres::server::show_slots;
use crate::{Shared, Source, SourceError, SourceOptions, SourceState, shell_word};

const INTERVAL: Duration = Duration::from_secs(1);
/// A password that has been changed since must not fill the server's log.
const RETRY_MAX: Duration = Duration::from_secs(60);
const UNWATCHED: &str = "unwatched";

impl Source {
    /// The system id of the PostgreSQL cluster that has the slot of the source with this state.
    pub fn cluster_of(state: &State) -> Option<String> {
        Some(Holdings::stored(state).ok()??.system)
    }
}

/// Gives the source the state `removed` if its journal says that it has a slot, and returns whether it does.
pub(crate) fn show_remains(source: &str, state: &State, shared: &Shared) -> bool {
    let slot = match Holdings::stored(state) {
        Ok(Some(holdings)) if holdings.origin != Origin::Planned => Some(holdings.slot.actual),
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

/// Returns once the server shows that the source has no slot any more. Without `options` it cannot be asked.
pub(crate) async fn watch_remains(options: Option<&SourceOptions>, state: &State, shared: &Shared) {
    let unknown = |why: &str| shared.warn(UNWATCHED, format!("how much WAL the slot holds is not known: {why}"));
    let Some(options) = options else {
        unknown("this node has no login for its database. Give `logweir teardown` one with `--url`");
        return std::future::pending().await;
    };
    let mut pause = INTERVAL;
    while let Err(error) = watch(options, state, shared).await {
        shared.report.lock().status.retained_wal_bytes = None;
        unknown(&error.problem().cause);
        tokio::time::sleep(pause).await;
        pause = RETRY_MAX.min(pause * 2);
    }
}

async fn watch(options: &SourceOptions, state: &State, shared: &Shared) -> Result<(), SourceError> {
    let Some(holdings) = Holdings::restore(state, options)? else { return Ok(()) };
    for (server, mut client) in servers_of(&holdings, options).await? {
        while let Standing::Own(_) = holdings.standing(&mut client, &holdings.system).await? {
            shared.clear_warning(UNWATCHED);
            shared.report.lock().status.slot = Some(holdings.slot.actual.clone());
            shared.report.lock().status.server = Some(server.endpoint.host.to_string());
            show_slots(&server, &mut client, &holdings.left, shared).await?;
            tokio::time::sleep(INTERVAL).await;
        }
        client.close().await;
    }
    Ok(())
}
