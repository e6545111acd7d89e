//! A source's first position, and a new one after a gap or a rebind.

use capture::{ChangeBuffer, END_POSITION, Restart, SourceError, not_drained, now_us};
use change::state::State;

use super::checkpoint::Checkpoint;
use crate::client::Client;
use crate::ownership::{Holdings, Origin, Plan, claim_publications, create_publications, release, take_over};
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

/// Sets the slot and the publications up, and returns the first checkpoint and the view for its snapshot, if one is
/// taken. `server` is left with the names of the holdings, which are to be stored with that checkpoint.
pub(super) async fn begin(
    buffer: &mut ChangeBuffer,
    options: &Options,
    (server, client, history): (&mut Server, &mut Client, &History),
    earlier: Option<&Holdings>,
) -> Result<(Checkpoint, Holdings, Option<Client>), SourceError> {
    let restart = buffer.capture_state.commands().restart.clone();
    let (given, snapshot) = Restart::beginning(restart.as_ref(), &options.source);
    let given =
        given.map(str::parse::<Lsn>).transpose().map_err(|cause| SourceError::data(cause, "correct `start`"))?;
    let standing = match earlier {
        Some(earlier) => Some(take_over(earlier, client, &history.system).await?),
        None => None,
    };
    let earlier = earlier.zip(standing.as_ref());
    let Plan { mut holdings, slot, adopts, note } =
        Plan::make(options, earlier, restart.as_ref(), client, &history.system).await?;
    let adopted_at = match (&slot, given) {
        (Some(slot), _) => {
            Some(position_in(slot, &holdings, given).map_err(|cause| SourceError::gap(&options.source.name, cause))?)
        }
        (None, Some(_)) => {
            let cause = "there is no slot from which the log could be read at a past position";
            return Err(SourceError::environment(cause, "name one with `slot.name`, or start without a position"));
        }
        (None, None) => None,
    };
    if let Some(earlier) = earlier {
        server.endpoint.options = earlier.0.name(options);
        release(earlier, &mut holdings, server, client).await?;
    }
    server.endpoint.options = holdings.name(options);
    note.into_iter().for_each(|note| buffer.capture_state.record(note));
    let (next, view) = match slot.zip(adopted_at) {
        Some((slot, at)) => {
            // The marks must name an owner that the journal knows, but an adoption counts only with its checkpoint.
            let origin = if adopts { Origin::Planned } else { holdings.origin };
            commit(buffer, &Holdings { origin, ..holdings.clone() }).await?;
            claim_publications(&mut holdings, server, client).await?;
            slot.enable_failover(server).await?;
            (at, None)
        }
        None => create(buffer, &mut holdings, snapshot, server, client).await?,
    };
    if holdings.origin == Origin::Creating {
        holdings.origin = Origin::Created;
    }
    let checkpoint = Checkpoint {
        system: history.system.clone(),
        timeline: history.timeline,
        next,
        served: next,
        // The next commit can start exactly at the slot's position, and must come after the snapshot's rows.
        position: Lsn(next.0.saturating_sub(1)),
        committed_at_us: now_us(),
        open: None,
        message: None,
        rewound: None,
        publications: Publication::find(server, client).await?.into_iter().map(|p| (p.name, p.oid)).collect(),
    };
    Ok((checkpoint, holdings, view))
}

/// Where to go on in an existing slot, or why that leaves a gap.
fn position_in(slot: &Slot, holdings: &Holdings, given: Option<Lsn>) -> Result<Lsn, String> {
    let (name, at) = (&holdings.slot.actual, slot.confirmed_flush_lsn.unwrap_or_default());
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
    holdings: &mut Holdings,
    with_view: bool,
    server: &Server,
    client: &mut Client,
) -> Result<(Lsn, Option<Client>), SourceError> {
    commit(buffer, holdings).await?;
    // The log is decoded with the catalog of its time, so the publications must be older than the slot.
    create_publications(holdings, server, client).await?;
    claim_publications(holdings, server, client).await?;
    let inventory = Inventory::load(server, client).await?;
    publish(client, &inventory).await?;
    let planned = holdings.clone();
    holdings.origin = Origin::Creating;
    commit(buffer, holdings).await?;
    match Slot::create(server, with_view).await? {
        Some(created) => Ok(created),
        None => {
            commit(buffer, &planned).await?;
            let cause = format!("another program has just created the slot {}", holdings.slot.actual);
            Err(SourceError::environment(cause, "choose another `slot.name`"))
        }
    }
}

async fn commit(buffer: &mut ChangeBuffer, holdings: &Holdings) -> Result<(), SourceError> {
    holdings.store(buffer.state_changes());
    buffer.emit().await?;
    buffer.commit().await
}
