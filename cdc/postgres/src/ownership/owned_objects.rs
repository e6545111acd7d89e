//! What a source's journal says that it has on the server, and the names that it gives to what it creates.

use std::sync::Arc;

use capture::{Restart, SourceError, decode, put};
use change::state::{State, StateChanges};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::client::{Client, Error};
use crate::reader::Checkpoint;
use crate::server::Slot;
use crate::{Lsn, Options, PublicationMode};

const KEY: &str = "holdings";
/// With the prefix, the bucket and the random part, this leaves room for a publication's suffix.
const NAME_SOURCE_CHARS: usize = 28;
const NAME_BUCKET_CHARS: usize = 8;
const FORMAT_1_NAME_SOURCE_CHARS: usize = 32;
/// Stands for the bucket where a command does not know it.
const SOME_BUCKET: &str = "00000000";
/// How many of the slots that a source has left stay in its status.
const LEFT_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnedObjects {
    /// How the marks of publications name the source.
    pub owner: String,
    /// The cluster and the database that have the slot.
    pub system: String,
    pub database: String,
    pub slot: Name,
    pub origin: SlotOrigin,
    pub publication: Name,
    /// The publications that stay the source's own if their marks are lost.
    pub own: Vec<OwnPublication>,
    /// Slots that the source has read and then left alone. They may still hold WAL.
    pub left: Vec<String>,
    /// The furthest that the slot can have been told, which is the checkpoint's to say.
    #[serde(skip)]
    pub reached: Lsn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Name {
    pub actual: String,
    /// What the configuration said last. A name that was taken in its place holds until that changes.
    pub configured: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SlotOrigin {
    /// The slot is only a name so far.
    Planned,
    /// There was none of that name, and it may have been created since.
    Creating,
    Created,
    Adopted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnPublication {
    pub oid: u32,
    pub is_created: bool,
}

/// How a source stands to the slot that has its name.
pub(crate) enum SlotOwnership {
    Absent,
    Own(Slot),
    /// With what shows that it is not the source's.
    Foreign(Slot, String),
}

impl Name {
    fn new(configured: &Option<String>, default: &str) -> Self {
        Self { actual: configured.clone().unwrap_or_else(|| default.to_owned()), configured: configured.clone() }
    }

    fn suits(&self, configured: &Option<String>) -> bool {
        self.configured == *configured || configured.as_ref() == Some(&self.actual)
    }
}

impl OwnedObjects {
    /// Of a source that has nothing on the server yet.
    pub fn new(options: &Options) -> Self {
        Self::called(&new_name(options), options)
    }

    /// With `name` for what the configuration does not name.
    pub(super) fn called(name: &str, options: &Options) -> Self {
        let postgres = &options.records;
        // An admin creates this one beforehand, and so must be able to know its name.
        let is_given = postgres.publication.mode == PublicationMode::Existing;
        let publication = if is_given { format_1_name(options) } else { name.to_owned() };
        Self {
            owner: owner(options, name),
            system: String::new(),
            database: options.url.database_or_user().to_owned(),
            slot: Name::new(&postgres.slot.name, name),
            origin: SlotOrigin::Planned,
            publication: Name::new(&postgres.publication.name, &publication),
            own: Vec::new(),
            left: Vec::new(),
            reached: Lsn(0),
        }
    }

    /// `None` if the source has never got as far as choosing its names.
    pub fn restore(state: &State, options: &Options) -> Result<Option<Self>, SourceError> {
        let checkpoint = Checkpoint::restore(state)?;
        let inferred = || checkpoint.as_ref().map(|checkpoint| Self::of_format_1(checkpoint, options));
        let owned = Self::stored(state)?.or_else(inferred);
        Ok(owned.map(|owned| {
            let checkpoint = checkpoint.filter(|checkpoint| checkpoint.system == owned.system);
            Self { reached: checkpoint.map_or(Lsn(0), |checkpoint| checkpoint.reached()), ..owned }
        }))
    }

    /// With the position of a later state. A running source moves its slot only once the bucket has the position, so
    /// a command compares the slot with a state that it has read afterwards.
    pub(super) fn refreshed(&self, state: &State, options: &Options) -> Result<Self, SourceError> {
        let later = Self::restore(state, options)?.filter(|later| later.slot.actual == self.slot.actual);
        Ok(later.unwrap_or_else(|| self.clone()))
    }

    pub fn stored(state: &State) -> Result<Option<Self>, SourceError> {
        state.get(KEY).map(|value| decode(KEY, value)).transpose()
    }

    /// Format 1 has only a checkpoint. What it does not show to have been created counts as adopted.
    fn of_format_1(checkpoint: &Checkpoint, options: &Options) -> Self {
        let default = format_1_name(options);
        let mode = options.records.publication.mode;
        let slot = Name::new(&options.records.slot.name, &default);
        let may_have_adopted = slot.actual != default && !Restart::beginning(None, &options.source).1;
        let (publication, first_oid) = checkpoint.publications.first().cloned().unwrap_or((default.clone(), 0));
        // The two publications were created one after the other.
        let is_of_a_pair =
            checkpoint.publications.get(1).is_some_and(|(_, oid)| first_oid.checked_add(1) == Some(*oid));
        let own = checkpoint.publications.iter().filter_map(|(name, oid)| {
            let is_created = *name == default || *name != publication || is_of_a_pair;
            let is_own = mode == PublicationMode::Managed || mode == PublicationMode::AllTables && is_created;
            is_own.then_some(OwnPublication { oid: *oid, is_created })
        });
        Self {
            owner: owner(options, &slot.actual),
            system: checkpoint.system.clone(),
            slot,
            origin: if may_have_adopted { SlotOrigin::Adopted } else { SlotOrigin::Created },
            own: own.collect(),
            publication: Name { actual: publication, configured: None },
            ..Self::new(options)
        }
    }

    pub fn store(&self, changes: &mut StateChanges) {
        put(changes, KEY, self);
    }

    /// The options with these names in them, for all that talks to the server.
    pub fn name(&self, options: &Options) -> Arc<Options> {
        let mut named = options.clone();
        named.records.slot.name = Some(self.slot.actual.clone());
        named.records.publication.name = Some(self.publication.actual.clone());
        Arc::new(named)
    }

    /// For going on from a checkpoint, which holds for one slot and one publication only.
    pub fn continue_with(&mut self, options: &Options) -> Result<(), SourceError> {
        let postgres = &options.records;
        for (kind, name, configured) in [
            ("slot", &mut self.slot, &postgres.slot.name),
            ("publication", &mut self.publication, &postgres.publication.name),
        ] {
            if let Some(other) = configured.as_ref().filter(|_| !name.suits(configured)) {
                let cause = format!("`{kind}.name` is now {other}, but the source has read the {kind} {}", name.actual);
                return Err(SourceError::gap(&options.source.name, cause));
            }
            name.configured.clone_from(configured);
        }
        Ok(())
    }

    /// For a beginning: the names of `fresh` where the configuration has changed.
    pub fn following(&self, fresh: &Self) -> Self {
        let mut next = self.clone();
        if !self.slot.suits(&fresh.slot.configured) {
            next.slot = fresh.slot.clone();
            next.origin = SlotOrigin::Planned;
        }
        if !self.publication.suits(&fresh.publication.configured) {
            next.publication = fresh.publication.clone();
            next.own = Vec::new();
        }
        next
    }

    pub(super) fn leave(&mut self, slot: &str) {
        self.left.retain(|other| other != slot);
        self.left.push(slot.to_owned());
        self.left.drain(..self.left.len().saturating_sub(LEFT_MAX));
    }

    /// Of the slot that has the source's name on the cluster `system`.
    pub async fn slot_ownership(&self, client: &mut Client, system: &str) -> Result<SlotOwnership, Error> {
        let slot = Slot::named(&self.slot.actual, client).await?;
        self.ownership_of(slot, client, system).await
    }

    pub(super) async fn ownership_of(
        &self,
        slot: Option<Slot>,
        client: &mut Client,
        system: &str,
    ) -> Result<SlotOwnership, Error> {
        const HAS_BEEN_READ: &str = "SELECT total_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = $1";
        let Some(slot) = slot else { return Ok(SlotOwnership::Absent) };
        let name = &self.slot.actual;
        let at = slot.confirmed_flush_lsn.unwrap_or_default();
        let is_known = self.system == system && slot.is_for(&self.database);
        let cause = match self.origin {
            // The source reads a slot only once the journal has its position.
            SlotOrigin::Creating if is_known && !client.holds(HAS_BEEN_READ, &[name]).await? => None,
            SlotOrigin::Created | SlotOrigin::Adopted if is_known => (at > self.reached).then(|| {
                format!(
                    "the slot {name} is at {at}, past the source's position {}, so it is not this source's: it was \
                     recreated, advanced or read by another program, or this bucket is an older copy of its reader's",
                    self.reached
                )
            }),
            _ => Some(format!("the slot {name} exists, and is not this source's")),
        };
        Ok(match cause {
            Some(cause) => SlotOwnership::Foreign(slot, cause),
            None => SlotOwnership::Own(slot),
        })
    }
}

/// No other deployment has it, not even one on a copy of the bucket.
pub(super) fn new_name(options: &Options) -> String {
    let source = plain(&options.source.name, NAME_SOURCE_CHARS);
    let bucket = plain(options.source.bucket.as_deref().unwrap_or(SOME_BUCKET), NAME_BUCKET_CHARS);
    format!("logweir_{source}_{bucket}_{:08x}", rand::random::<u32>())
}

fn format_1_name(options: &Options) -> String {
    let hash = xxh3_64(format!("{}/{}", options.source.name, options.url.database_or_user()).as_bytes()) as u32;
    format!("logweir_{}_{hash:08x}", plain(&options.source.name, FORMAT_1_NAME_SOURCE_CHARS))
}

fn plain(text: &str, chars_max: usize) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).take(chars_max).collect()
}

fn owner(options: &Options, name: &str) -> String {
    format!(
        "the source {} of the bucket {} ({name})",
        options.source.name,
        options.source.bucket.as_deref().unwrap_or(SOME_BUCKET)
    )
}

/// The options with the names that the source has on its server, or would take, for a look at that server.
pub(crate) fn as_stored(options: &Options, state: &State) -> Arc<Options> {
    let fresh = OwnedObjects::new(options);
    match OwnedObjects::restore(state, options) {
        Ok(Some(stored)) => stored.following(&fresh).name(options),
        Ok(None) | Err(_) => fresh.name(options),
    }
}
