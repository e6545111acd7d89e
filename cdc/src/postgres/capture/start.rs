//! A source's first position, and a new one after a gap or a rebind.

use super::checkpoint::{self, Checkpoint};
use crate::postgres::Lsn;
use crate::postgres::client::Client;
use crate::postgres::server::{History, Inventory, Publication, Server, Slot, create_publications, publish};
use crate::source::{END_POSITION, Restart, SourceError, State, not_drained, now_us};

pub(crate) fn check_rebind(state: &State, position: &str) -> Result<(), String> {
    if position != END_POSITION {
        position.parse::<Lsn>()?;
    }
    let checkpoint = Checkpoint::decode(state.get(checkpoint::KEY)).map_err(|error| error.to_string())?;
    checkpoint.and_then(|checkpoint| checkpoint.open).map_or(Ok(()), |open| Err(not_drained(open.commit)))
}

pub(crate) fn transaction_to_skip(state: &State, position: &str) -> Result<String, String> {
    let commit = position.parse::<Lsn>()?;
    match Checkpoint::decode(state.get(checkpoint::KEY)).map_err(|error| error.to_string())? {
        Some(checkpoint) if commit < checkpoint.next => Err(format!("the source has already read past {commit}")),
        _ => Ok(commit.to_string()),
    }
}

/// Sets the slot and the publications up, and returns the first checkpoint and the view for its snapshot, if one is
/// taken. `is_own` says that the source has read this slot before.
pub(super) async fn begin(
    server: &Server,
    client: &mut Client,
    history: &History,
    restart: Option<&Restart>,
    is_own: bool,
) -> Result<(Checkpoint, Option<Client>), SourceError> {
    let options = &server.endpoint.options;
    let (given, snapshot) = Restart::beginning(restart, options);
    let given =
        given.map(str::parse::<Lsn>).transpose().map_err(|cause| SourceError::data(cause, "correct `start`"))?;
    let slot = Slot::find(server, client).await?;
    if let Some(slot) = &slot {
        if is_own && slot.database.as_deref() == Some(options.database()) {
            slot.take_over(client).await?;
        } else if let Some(problem) = slot.foreign(options) {
            return Err(SourceError::Environment(problem));
        }
    }
    let at_end = restart.is_some() && given.is_none();
    let (next, view) = match slot {
        Some(slot) if !snapshot && !at_end => (adopt(server, client, &slot, given).await?, None),
        None if given.is_some() => {
            let cause =
                format!("there is no slot {}, so the log cannot be read from a past position", options.slot_name());
            return Err(SourceError::environment(cause, "name the slot with `slot.name`, or start without a position"));
        }
        old => {
            // The log is decoded with the catalog of its time, so the publications must be older than the slot.
            create_publications(server, client).await?;
            let inventory = Inventory::load(server, client).await?;
            publish(client, &inventory).await?;
            if old.is_some() {
                Slot::remove(server, client).await?;
            }
            Slot::create(server, snapshot).await?
        }
    };
    let publications = Publication::find(server, client).await?.into_iter().map(|p| (p.name, p.oid)).collect();
    let (system, timeline) = (history.system.clone(), history.timeline);
    // The next commit can start exactly at the slot's position, and must come after the snapshot's rows.
    let position = Lsn(next.0.saturating_sub(1));
    Ok((
        Checkpoint {
            system,
            timeline,
            next,
            served: next,
            position,
            committed_at_us: now_us(),
            open: None,
            publications,
        },
        view,
    ))
}

async fn adopt(server: &Server, client: &mut Client, slot: &Slot, given: Option<Lsn>) -> Result<Lsn, SourceError> {
    let options = &server.endpoint.options;
    let (name, at) = (options.slot_name(), slot.confirmed_flush_lsn.unwrap_or_default());
    let gap = |cause: String| Err(SourceError::gap(&options.name, cause));
    if let Some(reason) = slot.loss() {
        return gap(format!("the server has invalidated the slot {name} ({reason})"));
    }
    if let Some(given) = given.filter(|given| *given < at) {
        return gap(format!("the slot {name} is at {at}, past the position {given} that was asked for"));
    }
    if Publication::find(server, client).await?.is_empty() {
        let [publication, _] = options.publication_names();
        return gap(format!(
            "the slot {name} exists but the publication {publication} does not, so its log cannot be read"
        ));
    }
    slot.enable_failover(server).await?;
    Ok(given.unwrap_or(at))
}
