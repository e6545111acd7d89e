//! Whose a publication is. Its comment says so, in a first line that other sources and deployments can read.

use capture::SourceError;
use serde::Deserialize;

use super::owned_objects::OwnPublication;
use super::{OwnedObjects, SlotOrigin, refusal};
use crate::client::{Client, Error, identifier};
use crate::server::{Server, missing_publications};
use crate::trigger::SELECTION;
use crate::{Options, PublicationMode};

const CREATED: &str = "logweir: created by ";
const ADOPTED: &str = "logweir: adopted by ";
/// The advisory lock under which a publication is marked, so that of two sources one gets it: "logweir" in ASCII.
const MARKING_LOCK: i64 = 0x006c_6f67_7765_6972;

#[derive(Deserialize)]
pub(super) struct MarkedPublication {
    pub oid: u32,
    pub name: String,
    comment: String,
    all_tables: bool,
    pub may_alter: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PublicationOwnership<'a> {
    Created,
    Adopted,
    /// With the source that has it.
    Taken(&'a str),
    Unclaimed,
}

impl MarkedPublication {
    /// Those that have the source's names, whatever its mode.
    pub async fn find(options: &Options, client: &mut Client) -> Result<Vec<Self>, Error> {
        const SQL: &str = "SELECT oid::int8, pubname AS name, puballtables AS all_tables, \
            pg_has_role(pubowner, 'USAGE') AS may_alter, \
            coalesce(obj_description(oid, 'pg_publication'), '') AS comment \
            FROM pg_publication WHERE pubname IN ($1, $2) ORDER BY pubname";
        let [all, inserts] = options.records.publication_names();
        client.select(SQL, &[&all, &inserts]).await
    }

    /// Those that the source reads.
    pub async fn in_use(options: &Options, client: &mut Client) -> Result<Vec<Self>, Error> {
        let [all, _] = options.records.publication_names();
        let mut found = Self::find(options, client).await?;
        found.retain(|publication| is_managed(options) || publication.name == all);
        Ok(found)
    }

    fn mark(&self) -> Option<(&str, bool)> {
        self.comment.lines().next().and_then(mark_in)
    }

    pub fn ownership(&self, owned: &OwnedObjects) -> PublicationOwnership<'_> {
        let recorded = owned.own.iter().find(|own| own.oid == self.oid).map(|own| own.is_created);
        match (self.mark(), recorded) {
            (Some((owner, _)), _) if owner != owned.owner => PublicationOwnership::Taken(owner),
            (Some((_, true)), _) | (None, Some(true)) => PublicationOwnership::Created,
            (Some((_, false)), _) | (None, Some(false)) => PublicationOwnership::Adopted,
            (None, None) => PublicationOwnership::Unclaimed,
        }
    }

    /// The statement that replaces its mark, and keeps the rest of its comment but for the event trigger's line.
    pub fn with_mark(&self, mark: Option<&str>) -> String {
        let rest = self.comment.lines().skip(self.mark().iter().len()).filter(|line| !line.starts_with(SELECTION));
        let lines: Vec<_> = mark.into_iter().chain(rest).collect();
        comment(&self.name, &lines.join("\n"))
    }

    /// Why the source may not use it. One that nobody has marked is adopted with its slot.
    pub fn refusal(&self, owned: &OwnedObjects, options: &Options) -> Option<SourceError> {
        let elsewhere =
            "choose another `publication.name`, or read this one as it is with `publication.mode: existing`";
        match (options.records.publication.mode, self.ownership(owned)) {
            (PublicationMode::Managed, PublicationOwnership::Taken(owner)) => {
                Some(self.taken_by(owner, options, elsewhere))
            }
            (PublicationMode::AllTables, PublicationOwnership::Taken(owner)) if !self.all_tables => {
                Some(self.taken_by(owner, options, elsewhere))
            }
            (PublicationMode::Managed, PublicationOwnership::Unclaimed) if owned.origin != SlotOrigin::Adopted => {
                let cause = format!("the publication {} exists, and is not this source's to change", self.name);
                Some(refusal(options, cause, elsewhere))
            }
            _ => None,
        }
    }

    /// The first refusal among those that the source reads.
    pub async fn find_refusal(
        owned: &OwnedObjects,
        options: &Options,
        client: &mut Client,
    ) -> Result<Option<SourceError>, Error> {
        let publications = Self::in_use(&owned.name(options), client).await?;
        Ok(publications.iter().find_map(|publication| publication.refusal(owned, options)))
    }

    pub fn taken_by(&self, owner: &str, options: &Options, way_out: &str) -> SourceError {
        let free = format!("COMMENT ON PUBLICATION {} IS NULL", identifier(&self.name));
        let way_out = format!("{way_out}. If that source is gone for good, run {free}, and `logweir source retry`");
        refusal(options, format!("the publication {} belongs to {owner}", self.name), &way_out)
    }
}

/// The owner, and whether it created the publication.
fn mark_in(line: &str) -> Option<(&str, bool)> {
    line.strip_prefix(CREATED).map(|owner| (owner, true)).or(line.strip_prefix(ADOPTED).map(|owner| (owner, false)))
}

fn comment(publication: &str, text: &str) -> String {
    let text = postgres_protocol::escape::escape_literal(text);
    format!("COMMENT ON PUBLICATION {} IS {text}", identifier(publication))
}

fn is_managed(options: &Options) -> bool {
    options.records.publication.mode == PublicationMode::Managed
}

/// Creates what the mode calls for and the server lacks, each in one transaction with its mark.
pub(crate) async fn create_publications(
    owned: &OwnedObjects,
    server: &Server,
    client: &mut Client,
) -> Result<(), SourceError> {
    for (name, sql) in missing_publications(server, client).await? {
        let marked = format!("{sql}; {}", comment(&name, &format!("{CREATED}{}", owned.owner)));
        client.command(&marked).await.map_err(|error| {
            let remedy = format!("have a superuser run {sql}, or choose another `publication.mode`");
            SourceError::environment(format!("the publication {name} cannot be created: {error}"), remedy)
        })?;
    }
    Ok(())
}

/// Refuses a source that would change a publication which is not its own, and marks and records those that are.
pub(crate) async fn claim_publications(
    owned: &mut OwnedObjects,
    server: &Server,
    client: &mut Client,
) -> Result<(), SourceError> {
    let options = &*server.endpoint.options;
    let mut is_locked = false;
    loop {
        let mut own = Vec::new();
        let mut marking = Vec::new();
        for publication in MarkedPublication::in_use(options, client).await? {
            if let Some(refusal) = publication.refusal(owned, options) {
                return Err(refusal);
            }
            let is_created = match publication.ownership(owned) {
                PublicationOwnership::Taken(_) | PublicationOwnership::Unclaimed if !is_managed(options) => continue,
                ownership => ownership == PublicationOwnership::Created,
            };
            own.push(OwnPublication { oid: publication.oid, is_created });
            if publication.mark().is_none() && publication.may_alter {
                let mark = format!("{}{}", if is_created { CREATED } else { ADOPTED }, owned.owner);
                marking.push(publication.with_mark(Some(&mark)));
            }
        }
        if is_locked {
            marking.push("COMMIT".to_owned());
            client.command(&marking.join("; ")).await?;
        } else if !marking.is_empty() {
            client
                .command(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({MARKING_LOCK})"))
                .await?;
            is_locked = true;
            continue;
        }
        owned.own = own;
        return Ok(());
    }
}
