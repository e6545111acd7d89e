//! Which slot and publication a beginning may use, or why it is refused. Nothing is changed here, so `check` asks too.

use capture::{Restart, SourceError, shell_word};

use super::marks::{MarkedPublication, PublicationOwnership};
use super::owned_objects::new_name;
use super::{OwnedObjects, SlotOrigin, SlotOwnership, refusal};
use crate::client::Client;
use crate::server::Slot;
use crate::{Options, PublicationMode};

pub(crate) struct Plan {
    pub owned: OwnedObjects,
    /// The slot to go on from. Without one, a new slot is created.
    pub slot: Option<Slot>,
    /// Whether that slot was not the source's so far.
    pub adopts: bool,
    /// For the status, if the source steps aside for another reader.
    pub note: Option<String>,
}

impl Plan {
    /// `earlier` is what the source has had so far, with the ownership of that slot. `options` are as configured.
    pub async fn make(
        options: &Options,
        earlier: Option<(&OwnedObjects, &SlotOwnership)>,
        restart: Option<&Restart>,
        client: &mut Client,
        system: &str,
    ) -> Result<Self, SourceError> {
        let (position, snapshot) = Restart::beginning(restart, &options.source);
        // Only an operator's command leaves the names of the configuration behind.
        let may_rename = restart.is_some() && position.is_none();
        let goes_on = !snapshot && !may_rename;
        let name = new_name(options);
        let fresh = OwnedObjects::called(&name, options);
        let mut owned = earlier.map_or_else(|| fresh.clone(), |(earlier, _)| earlier.following(&fresh));
        let mut slot = None;
        let mut adopts = false;
        let mut note = None;

        match owned.slot_ownership(client, system).await? {
            SlotOwnership::Absent => owned.origin = SlotOrigin::Planned,
            SlotOwnership::Own(own) if goes_on && own.is_for(options.url.database_or_user()) => slot = Some(own),
            SlotOwnership::Own(_) => owned.origin = SlotOrigin::Planned,
            SlotOwnership::Foreign(_, cause) if may_rename => {
                note = Some(format!("took the slot {name}, because {cause}"));
                owned.slot.actual = name.clone();
                owned.origin = SlotOrigin::Planned;
            }
            SlotOwnership::Foreign(foreign, cause) => {
                // A slot is adopted where the configuration names it, or a rebind leads to another server.
                let is_meant = match owned.origin {
                    SlotOrigin::Planned => owned.slot.configured.is_some() || restart.is_some(),
                    SlotOrigin::Creating | SlotOrigin::Created | SlotOrigin::Adopted => {
                        restart.is_some() && owned.system != system
                    }
                };
                if !goes_on || !is_meant {
                    return Err(refusal(options, cause, adoption_hint(&owned)));
                }
                require_adoptable(&foreign, &owned, options, client).await?;
                slot = Some(foreign);
                // An upgrade has carried it over.
                if owned.origin != SlotOrigin::Created {
                    owned.origin = SlotOrigin::Adopted;
                }
                adopts = true;
            }
        }

        let is_shared = leave_taken_slot(earlier, &mut owned, fresh.owner);
        if owned.system != system {
            owned.own.clear();
        }
        match MarkedPublication::find_refusal(&owned, options, client).await? {
            Some(refusal) if !may_rename => return Err(refusal),
            Some(_) => (owned.publication.actual, owned.own) = (name, Vec::new()),
            None if is_shared && may_rename && options.records.publication.mode == PublicationMode::AllTables => {
                owned.publication.actual = name
            }
            None => {}
        }
        owned.system = system.to_owned();
        owned.database = options.url.database_or_user().to_owned();
        Ok(Self { owned, slot, adopts, note })
    }
}

/// For a source that moves on from a slot that has become another's. Whoever reads that now takes the publications, and
/// their marks, for its own too. Returns whether the source still has the name of such a publication.
fn leave_taken_slot(earlier: Option<(&OwnedObjects, &SlotOwnership)>, owned: &mut OwnedObjects, owner: String) -> bool {
    let Some((earlier, SlotOwnership::Foreign(..))) = earlier else { return false };
    if earlier.origin == SlotOrigin::Planned || earlier.slot.actual == owned.slot.actual {
        return false;
    }
    owned.owner = owner;
    owned.own = Vec::new();
    owned.leave(&earlier.slot.actual);
    earlier.publication.actual == owned.publication.actual && !earlier.own.is_empty()
}

fn adoption_hint(owned: &OwnedObjects) -> &'static str {
    match owned.origin {
        SlotOrigin::Planned => {
            "remove `slot.name` to get a slot of this source's own. To go on from this one instead, stop its reader for \
             good, name its publication in `publication.name`, and set `snapshot: never`"
        }
        SlotOrigin::Creating | SlotOrigin::Created | SlotOrigin::Adopted => "make sure that this is the right bucket",
    }
}

async fn require_adoptable(
    slot: &Slot,
    owned: &OwnedObjects,
    options: &Options,
    client: &mut Client,
) -> Result<(), SourceError> {
    const OWN_SLOT: &str = "remove `slot.name` and `publication.name` to run beside its reader";
    let name = &owned.slot.actual;
    if !slot.is_for(options.url.database_or_user()) {
        let cause = format!("the slot {name} exists, but for another database or another plugin than pgoutput");
        return Err(refusal(options, cause, OWN_SLOT));
    }
    if let Some(pid) = slot.active_pid {
        let source = shell_word(&options.source.name);
        let way_out = format!("stop its reader for good and run `logweir source retry {source}`, or {OWN_SLOT}");
        return Err(refusal(options, format!("the slot {name} is in use by the process {pid}"), &way_out));
    }
    let publications = MarkedPublication::in_use(&owned.name(options), client).await?;
    if publications.is_empty() {
        let publication = &owned.publication.actual;
        let cause =
            format!("the slot {name} exists but the publication {publication} does not, so its log cannot be read");
        return Err(refusal(options, cause, "name the publication that the slot is read with in `publication.name`"));
    }
    for publication in &publications {
        if let PublicationOwnership::Taken(owner) = publication.ownership(owned) {
            return Err(publication.taken_by(owner, options, OWN_SLOT));
        }
    }
    Ok(())
}
