//! Removes from a server what a source created there, and nothing else.

use std::time::Duration;

use capture::{SourceError, StateReader, Teardown, TornDown};
use change::state::State;
use tokio::time::Instant;

use super::marks::{MarkedPublication, PublicationOwnership};
use super::{FullIdentities, OwnedObjects, SlotOrigin, SlotOwnership, as_stored};
use crate::Options;
use crate::client::{Client, identifier};
use crate::server::{Server, Slot, idle_slots};
use crate::trigger::Trigger;

/// How long the backend of a reader that has just stopped may take to end.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// `stored` reads the state of the source's journal, which is the only proof of what is its own.
pub(crate) async fn tear_down(
    options: &Options,
    stored: &dyn StateReader,
    how: Teardown,
) -> Result<TornDown, SourceError> {
    let Some(owned) = OwnedObjects::restore(&stored.latest().await, options)? else {
        return without_record(options).await;
    };
    let mut outcome = TornDown::default();
    for (server, mut client) in servers_of(&owned, options).await? {
        let name = &owned.slot.actual;
        let host = &server.endpoint.host;
        let slot = match how.is_dry_run || owned.origin == SlotOrigin::Planned {
            true => Slot::named(name, &mut client).await?,
            false => wait_until_idle(name, &mut client).await?,
        };
        match owned.refreshed(&stored.latest().await, options)?.ownership_of(slot, &mut client, &owned.system).await? {
            SlotOwnership::Absent => {}
            SlotOwnership::Foreign(_, cause) if owned.origin == SlotOrigin::Planned => outcome.kept.push(cause),
            SlotOwnership::Foreign(_, cause) => {
                let remedy = format!(
                    "if nothing reads it any more, run SELECT pg_drop_replication_slot('{name}') on {host}, and this \
                     command again"
                );
                return Err(SourceError::environment(format!("nothing was removed, since {cause}"), remedy));
            }
            SlotOwnership::Own(_) if owned.origin == SlotOrigin::Adopted && !how.drops_adopted => {
                let why = "logweir did not create it. It holds WAL until it is read or dropped, as `--adopted` does";
                outcome.kept.push(format!("the slot {name} on {host}: {why}"));
                outcome.holds_log = true;
            }
            SlotOwnership::Own(slot) => {
                if !how.is_dry_run {
                    Slot::remove(&server, &mut client).await?;
                }
                let in_use = if slot.active_pid.is_some() { ", once it is no longer in use" } else { "" };
                outcome.removed.push(format!("the slot {name} on {host}{in_use}"));
                outcome.holds_log |= how.is_dry_run;
            }
        }
        if server.settings.is_standby {
            outcome.kept.push(format!("the publication and any event trigger, since {host} is a standby"));
            client.close().await;
            continue;
        }
        remove_publications(&owned, &server, &mut client, how.is_dry_run, &mut outcome).await?;
        let leaving: Vec<_> = owned.own.iter().filter(|own| own.is_created).map(|own| own.oid).collect();
        let identities = FullIdentities::restore(&stored.latest().await, &owned.system)?;
        identities.undo(&mut client, &leaving, how.is_dry_run, &mut outcome).await?;
        let publication = if owned.own.is_empty() { "" } else { &owned.publication.actual };
        let trigger = Trigger::remove(&mut client, [publication, name], how.is_dry_run).await?;
        outcome.removed.extend(trigger.map(|trigger| format!("the event trigger {trigger} on {host}")));
        client.close().await;
    }
    Ok(outcome)
}

/// The servers of the cluster that has the source's slot, with connections to its database.
pub(super) async fn servers_of(owned: &OwnedObjects, options: &Options) -> Result<Vec<(Server, Client)>, SourceError> {
    let mut options = options.clone();
    options.url.database = Some(owned.database.clone());
    let mut found = Vec::new();
    for (server, client) in Server::readable(&owned.name(&options)).await? {
        if server.history().await?.system == owned.system {
            found.push((server, client));
        }
    }
    if found.is_empty() {
        let cause = format!("the server is another cluster than the one with the slot {}", owned.slot.actual);
        return Err(SourceError::environment(cause, "give that one's URL with `--url`, or `--forget` if it is gone"));
    }
    Ok(found)
}

async fn wait_until_idle(name: &str, client: &mut Client) -> Result<Option<Slot>, SourceError> {
    let started = Instant::now();
    loop {
        match Slot::named(name, client).await? {
            Some(Slot { active_pid: Some(pid), .. }) if started.elapsed() > RELEASE_WAIT => {
                let cause = format!("the slot {name} is in use by the process {pid}");
                return Err(SourceError::environment(cause, "remove or pause the source that reads it"));
            }
            Some(Slot { active_pid: Some(_), .. }) => tokio::time::sleep(LOOK_INTERVAL).await,
            slot => return Ok(slot),
        }
    }
}

async fn remove_publications(
    owned: &OwnedObjects,
    server: &Server,
    client: &mut Client,
    is_dry_run: bool,
    outcome: &mut TornDown,
) -> Result<(), SourceError> {
    for publication in MarkedPublication::find(&server.endpoint.options, client).await? {
        let what = format!("the publication {} on {}", publication.name, server.endpoint.host);
        let ownership = publication.ownership(owned);
        let sql = match ownership {
            PublicationOwnership::Created => Some(format!("DROP PUBLICATION {}", identifier(&publication.name))),
            PublicationOwnership::Adopted if publication.may_alter => Some(publication.with_mark(None)),
            PublicationOwnership::Adopted | PublicationOwnership::Taken(_) | PublicationOwnership::Unclaimed => None,
        };
        if let Some(sql) = sql.filter(|_| !is_dry_run) {
            client.command(&sql).await?;
        }
        match ownership {
            PublicationOwnership::Created => outcome.removed.push(what),
            PublicationOwnership::Taken(owner) => outcome.kept.push(format!("{what}: it belongs to {owner}")),
            PublicationOwnership::Adopted | PublicationOwnership::Unclaimed => {
                outcome.kept.push(format!("{what}: logweir did not create it"))
            }
        }
    }
    Ok(())
}

/// At a beginning: removes what `earlier` had on this server and `next` does not go on with. `server` has its names.
pub(crate) async fn release(
    (earlier, slot_ownership): (&OwnedObjects, &SlotOwnership),
    next: &mut OwnedObjects,
    server: &Server,
    client: &mut Client,
) -> Result<(), SourceError> {
    let is_renamed = earlier.slot.actual != next.slot.actual;
    match slot_ownership {
        SlotOwnership::Foreign(..) if earlier.origin != SlotOrigin::Planned => return Ok(()),
        SlotOwnership::Own(_) if is_renamed && earlier.origin == SlotOrigin::Adopted => {
            next.leave(&earlier.slot.actual)
        }
        SlotOwnership::Own(_) if is_renamed || next.origin == SlotOrigin::Planned => {
            Slot::remove(server, client).await?
        }
        SlotOwnership::Own(_) | SlotOwnership::Foreign(..) | SlotOwnership::Absent => {}
    }
    if earlier.publication.actual != next.publication.actual && earlier.system == next.system {
        remove_publications(earlier, server, client, false, &mut TornDown::default()).await?;
    }
    Ok(())
}

/// An error if the database has a slot that the operator may have meant.
async fn without_record(options: &Options) -> Result<TornDown, SourceError> {
    let named = Vec::from_iter(options.records.slot.name.clone());
    for (server, mut client) in Server::readable(&as_stored(options, &State::new())).await? {
        let mut idle = idle_slots(&mut client, &named).await?;
        idle.retain(|slot| slot.database.as_deref() == Some(options.url.database_or_user()));
        client.close().await;
        if !idle.is_empty() {
            let names: Vec<_> = idle.into_iter().map(|slot| slot.name).collect();
            let cause = format!(
                "nothing was removed, since the bucket has no record of a slot of this source. The database has these \
                 idle ones on {}: {}",
                server.endpoint.host,
                names.join(", ")
            );
            let remedy = "name the bucket that the source ran with, by `--config` or `--storage`. If that is lost, drop \
                          its slot with pg_drop_replication_slot(), and its publications with DROP PUBLICATION";
            return Err(SourceError::environment(cause, remedy));
        }
    }
    Ok(TornDown::default())
}
