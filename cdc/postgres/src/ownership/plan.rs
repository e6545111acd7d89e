//! Which slot and publication a beginning may use, or why it is refused. Nothing is changed here, so `check` asks too.

use capture::{Restart, SourceError, shell_word};

use super::holdings::new_name;
use super::marks::{Marked, Title};
use super::{Holdings, Origin, Standing, refusal};
use crate::client::Client;
use crate::server::Slot;
use crate::{Options, PublicationMode};

pub(crate) struct Plan {
    pub holdings: Holdings,
    /// The slot to go on from. Without one, a new slot is created.
    pub slot: Option<Slot>,
    /// Whether that slot was not the source's so far.
    pub adopts: bool,
    /// For the status, if the source steps aside for another reader.
    pub note: Option<String>,
}

impl Plan {
    /// `earlier` is what the source has had so far, with the standing of that slot. `options` are as configured.
    pub async fn make(
        options: &Options,
        earlier: Option<(&Holdings, &Standing)>,
        restart: Option<&Restart>,
        client: &mut Client,
        system: &str,
    ) -> Result<Self, SourceError> {
        let (position, snapshot) = Restart::beginning(restart, &options.source);
        // Only an operator's order leaves the names of the configuration behind.
        let may_rename = restart.is_some() && position.is_none();
        let goes_on = !snapshot && !may_rename;
        let name = new_name(options);
        let fresh = Holdings::called(&name, options);
        let mut holdings = earlier.map_or_else(|| fresh.clone(), |(earlier, _)| earlier.following(&fresh));
        let (mut slot, mut adopts, mut note) = (None, false, None);

        match holdings.standing(client, system).await? {
            Standing::Absent => holdings.origin = Origin::Planned,
            Standing::Own(own) if goes_on && own.is_for(options.url.database_or_user()) => slot = Some(own),
            Standing::Own(_) => holdings.origin = Origin::Planned,
            Standing::Foreign(_, cause) if may_rename => {
                note = Some(format!("took the slot {name}, because {cause}"));
                (holdings.slot.actual, holdings.origin) = (name.clone(), Origin::Planned);
            }
            Standing::Foreign(foreign, cause) => {
                // A slot is adopted where the configuration names it, or a rebind leads to another server.
                let is_meant = match holdings.origin {
                    Origin::Planned => holdings.slot.configured.is_some() || restart.is_some(),
                    Origin::Creating | Origin::Created | Origin::Adopted => {
                        restart.is_some() && holdings.system != system
                    }
                };
                if !goes_on || !is_meant {
                    return Err(refusal(options, cause, adoption_hint(&holdings)));
                }
                require_adoptable(&foreign, &holdings, options, client).await?;
                (slot, holdings.origin, adopts) = (Some(foreign), Origin::Adopted, true);
            }
        }

        let mut is_shared = false;
        if let Some((earlier, Standing::Foreign(..))) = earlier
            && earlier.origin != Origin::Planned
            && earlier.slot.actual != holdings.slot.actual
        {
            // Whoever reads that slot now takes the publications, and their marks, for its own too.
            is_shared = earlier.publication.actual == holdings.publication.actual && !earlier.own.is_empty();
            (holdings.owner, holdings.own) = (fresh.owner, Vec::new());
            holdings.leave(&earlier.slot.actual);
        }
        if holdings.system != system {
            holdings.own.clear();
        }
        match Marked::find_refusal(&holdings, options, client).await? {
            Some(refusal) if !may_rename => return Err(refusal),
            Some(_) => (holdings.publication.actual, holdings.own) = (name, Vec::new()),
            None if is_shared && may_rename && options.records.publication.mode == PublicationMode::AllTables => {
                holdings.publication.actual = name
            }
            None => {}
        }
        (holdings.system, holdings.database) = (system.to_owned(), options.url.database_or_user().to_owned());
        Ok(Self { holdings, slot, adopts, note })
    }
}

fn adoption_hint(holdings: &Holdings) -> &'static str {
    match holdings.origin {
        Origin::Planned => {
            "remove `slot.name` to get a slot of this source's own. To go on from this one instead, stop its reader for \
             good, name its publication in `publication.name`, and set `snapshot: never`"
        }
        Origin::Creating | Origin::Created | Origin::Adopted => "make sure that this is the right bucket",
    }
}

async fn require_adoptable(
    slot: &Slot,
    holdings: &Holdings,
    options: &Options,
    client: &mut Client,
) -> Result<(), SourceError> {
    const OWN_SLOT: &str = "remove `slot.name` and `publication.name` to run beside its reader";
    let name = &holdings.slot.actual;
    if !slot.is_for(options.url.database_or_user()) {
        let cause = format!("the slot {name} exists, but for another database or another plugin than pgoutput");
        return Err(refusal(options, cause, OWN_SLOT));
    }
    if let Some(pid) = slot.active_pid {
        let source = shell_word(&options.source.name);
        let way_out = format!("stop its reader for good and run `logweir source retry {source}`, or {OWN_SLOT}");
        return Err(refusal(options, format!("the slot {name} is in use by the process {pid}"), &way_out));
    }
    let publications = Marked::in_use(&holdings.name(options), client).await?;
    if publications.is_empty() {
        let publication = &holdings.publication.actual;
        let cause =
            format!("the slot {name} exists but the publication {publication} does not, so its log cannot be read");
        return Err(refusal(options, cause, "name the publication that the slot is read with in `publication.name`"));
    }
    for publication in &publications {
        if let Title::Taken(owner) = publication.title(holdings) {
            return Err(publication.taken_by(owner, options, OWN_SLOT));
        }
    }
    Ok(())
}
