//! A source's first position, and a new one after a gap or a rebind.

use capture::{ChangeBuffer, END_POSITION, Restart, SourceError, not_drained, now_us};
use change::state::State;

use super::checkpoint::Checkpoint;
use crate::client::Client;
use crate::ownership::{
    FullIdentities, OwnedObjects, Plan, SlotOrigin, claim_publications, create_publications, release, take_over,
};
use crate::server::{History, Inventory, Publication, Server, Slot, publish};
use crate::{Lsn, Options};

pub(crate) fn check_rebind(state: &State, position: &str) -> Result<(), String> {
    if position != END_POSITION {
        position.parse::<Lsn>()?;
    }
    let checkpoint = Checkpoint::restore(state).map_err(|error| error.to_string())?;
    checkpoint.and_then(|checkpoint| checkpoint.open).map_or(Ok(()), |open| Err(not_drained(open.commit)))
}

pub(crate) fn transaction_to_skip(state: &State, position: &str) -> Result<String, String> {
    let commit = position.parse::<Lsn>()?;
    match Checkpoint::restore(state).map_err(|error| error.to_string())? {
        Some(checkpoint) if commit < checkpoint.next => Err(format!("the source has already read past {commit}")),
        _ => Ok(commit.to_string()),
    }
}

/// Sets the slot and the publications up, and returns the first checkpoint and the consistent read for its snapshot, if
/// one is taken. `server` is left with the names of the owned objects, which are to be stored with that checkpoint.
pub(super) async fn begin(
    buffer: &mut ChangeBuffer,
    options: &Options,
    (server, client, history): (&mut Server, &mut Client, &History),
    earlier: Option<&OwnedObjects>,
) -> Result<(Checkpoint, OwnedObjects, Option<Client>), SourceError> {
    let restart = buffer.capture_state.commands().restart.clone();
    let (given, snapshot) = Restart::beginning(restart.as_ref(), &options.source);
    let given =
        given.map(str::parse::<Lsn>).transpose().map_err(|cause| SourceError::data(cause, "correct `start`"))?;
    let slot_ownership = match earlier {
        Some(earlier) => Some(take_over(earlier, client, &history.system).await?),
        None => None,
    };
    let earlier = earlier.zip(slot_ownership.as_ref());
    let Plan { mut owned, mut slot, adopts, note } =
        Plan::make(options, earlier, restart.as_ref(), client, &history.system).await?;
    let predecessor = &options.reading.predecessor;
    let mut copied_at = None;
    if let Some(start) = given.filter(|_| restart.is_none() && !adopts && predecessor.slot != owned.slot.actual)
        && let Some(confirmed) = predecessor.confirmed(options, client).await?
    {
        predecessor.require_before(Some(confirmed), start)?;
        copied_at = Some(start);
        // It is from a beginning that was cut short.
        if slot.take().is_some() {
            server.endpoint.options = owned.name(options);
            Slot::remove(server, client).await?;
            owned.origin = SlotOrigin::Planned;
        }
    }
    let adopted_at = match (&slot, given.filter(|_| copied_at.is_none())) {
        (Some(slot), _) => {
            Some(position_in(slot, &owned, given).map_err(|cause| SourceError::gap(&options.source.name, cause))?)
        }
        (None, Some(_)) => {
            let cause = "there is no slot from which the log could be read at a past position";
            return Err(SourceError::environment(cause, "name one with `slot.name`, or start without a position"));
        }
        (None, None) => None,
    };
    if let Some(earlier) = earlier.filter(|earlier| copied_at.is_none() || earlier.0.slot.actual != owned.slot.actual) {
        server.endpoint.options = earlier.0.name(options);
        release(earlier, &mut owned, server, client).await?;
    }
    server.endpoint.options = owned.name(options);
    if let Some(note) = note {
        buffer.capture_state.record(note);
    }
    let (next, consistent_read) = match slot.zip(adopted_at) {
        Some((slot, at)) => {
            // The marks must name an owner that the journal knows, but an adoption counts only with its checkpoint.
            let origin = if adopts { SlotOrigin::Planned } else { owned.origin };
            commit(buffer, &OwnedObjects { origin, ..owned.clone() }).await?;
            claim_publications(&mut owned, server, client).await?;
            slot.enable_failover(server).await?;
            (at, None)
        }
        None => create(buffer, &mut owned, snapshot, server, client).await?,
    };
    if owned.origin == SlotOrigin::Creating {
        owned.origin = SlotOrigin::Created;
    }
    let mut checkpoint =
        first_checkpoint(server, history, copied_at.unwrap_or(next), Publication::find(server, client).await?);
    if let Some(start) = copied_at {
        checkpoint.borrowed = Some(predecessor.lend(server, client, start, next).await?);
    }
    Ok((checkpoint, owned, consistent_read))
}

fn first_checkpoint(server: &Server, history: &History, next: Lsn, publications: Vec<Publication>) -> Checkpoint {
    Checkpoint {
        system: history.system.clone(),
        timeline: history.timeline,
        is_from_standby: server.settings.is_standby,
        next,
        served: next,
        // The next commit can start exactly at the slot's position, and must come after the snapshot's rows.
        position: Lsn(next.0.saturating_sub(1)),
        committed_at_us: now_us(),
        open: None,
        message: None,
        rewound: None,
        borrowed: None,
        publications: publications.into_iter().map(|publication| (publication.name, publication.oid)).collect(),
    }
}

/// Where to go on in an existing slot, or why that leaves a gap.
fn position_in(slot: &Slot, owned: &OwnedObjects, given: Option<Lsn>) -> Result<Lsn, String> {
    let name = &owned.slot.actual;
    let at = slot.confirmed_flush_lsn.unwrap_or_default();
    match (slot.loss(), given) {
        (Some(reason), _) => Err(format!("the server has invalidated the slot {name} ({reason})")),
        (None, Some(given)) if given < at => {
            Err(format!("the slot {name} is at {at}, past the position {given} that was asked for"))
        }
        (None, given) => Ok(given.unwrap_or(at)),
    }
}

async fn create(
    buffer: &mut ChangeBuffer,
    owned: &mut OwnedObjects,
    with_consistent_read: bool,
    server: &Server,
    client: &mut Client,
) -> Result<(Lsn, Option<Client>), SourceError> {
    commit(buffer, owned).await?;
    // The log is decoded with the catalog of its time, so the publications must be older than the slot.
    create_publications(owned, server, client).await?;
    claim_publications(owned, server, client).await?;
    let mut inventory = Inventory::load(server, client).await?;
    if FullIdentities::restore(&buffer.stored_state(), &owned.system)?.set(buffer, client, &inventory).await?.has_tried
    {
        inventory = Inventory::load(server, client).await?;
    }
    publish(client, &inventory).await?;
    let planned = owned.clone();
    owned.origin = SlotOrigin::Creating;
    commit(buffer, owned).await?;
    match Slot::create(server, with_consistent_read).await? {
        Some(created) => Ok(created),
        None => {
            commit(buffer, &planned).await?;
            let cause = format!("another program has just created the slot {}", owned.slot.actual);
            Err(SourceError::environment(cause, "choose another `slot.name`"))
        }
    }
}

async fn commit(buffer: &mut ChangeBuffer, owned: &OwnedObjects) -> Result<(), SourceError> {
    owned.store(buffer.state_changes());
    buffer.emit().await?;
    buffer.commit().await
}
