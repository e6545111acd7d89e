//! What the registry holds, and how it is stored. A schema is never removed, since stored records may carry its id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use events::format::{SchemaKind, is_default};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Error, Result};

/// A change has the lowest format that holds it. Format 2 has other kinds than Avro, GUIDs and `normalize`.
const FORMAT: u32 = 2;

/// A subject, or `None` for the whole registry.
pub type Scope = Option<String>;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    #[default]
    Readwrite,
    Readonly,
    /// Of the whole registry, whatever the subjects' own modes are.
    ReadonlyOverride,
    Import,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i32,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub text: String,
    pub references: Vec<Reference>,
    /// The same for all spellings of a schema.
    pub digest: String,
    /// Its readers may read the schema even when no version has it any more.
    pub first_subject: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: SchemaKind,
    /// Where it is not the usual one: an import has brought it, or another schema has the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_guid: Option<Uuid>,
}

impl Stored {
    /// The usual one is a hash of the text and the references, as in Confluent's registry.
    pub fn guid(&self) -> Uuid {
        self.own_guid.unwrap_or_else(|| {
            let mut hash = Md5::new_with_prefix(&self.text);
            for Reference { name, subject, version } in &self.references {
                [name.as_bytes(), subject.as_bytes(), &version.to_be_bytes()].iter().for_each(|part| hash.update(part));
            }
            Uuid::from_bytes(hash.finalize().into())
        })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Version {
    pub id: i32,
    pub is_deleted: bool,
}

/// The new value of one key. `None` removes it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Schema(i32, Arc<Stored>),
    Version(String, i32, Option<Version>),
    Level(Scope, Option<Level>),
    Mode(Scope, Option<Mode>),
    Normalize(Scope, Option<bool>),
    /// Every new id is at least this.
    Floor(i32),
}

impl Change {
    pub fn encode(&self) -> serde_json::Result<(String, Option<Bytes>)> {
        let scoped =
            |kind: &str, scope: &Scope| scope.as_ref().map_or(kind.to_owned(), |name| format!("{kind}/{name}"));
        let (key, is_kept) = match self {
            Self::Schema(id, _) => (format!("schema/{id}"), true),
            Self::Version(subject, number, version) => (format!("version/{number}/{subject}"), version.is_some()),
            Self::Level(scope, level) => (scoped("level", scope), level.is_some()),
            Self::Mode(scope, mode) => (scoped("mode", scope), mode.is_some()),
            Self::Normalize(scope, normalizes) => (scoped("normalize", scope), normalizes.is_some()),
            Self::Floor(_) => ("floor".to_owned(), true),
        };
        let format = match self {
            Self::Schema(_, stored) if stored.kind != SchemaKind::Avro || stored.own_guid.is_some() => FORMAT,
            Self::Normalize(..) => FORMAT,
            _ => 1,
        };
        Ok((key, is_kept.then(|| serde_json::to_vec(&(format, self))).transpose()?.map(Bytes::from)))
    }
}

#[derive(Clone, Default)]
pub struct SchemaCatalog {
    pub schemas: BTreeMap<i32, Arc<Stored>>,
    pub subjects: BTreeMap<String, BTreeMap<i32, Version>>,
    pub levels: HashMap<Scope, Level>,
    pub modes: HashMap<Scope, Mode>,
    pub normalizing: HashMap<Scope, bool>,
    pub floor: i32,
    /// The lowest id of each digest. An import can bring several.
    ids: HashMap<String, i32>,
    guids: HashMap<Uuid, BTreeSet<i32>>,
    /// The versions that have each id.
    uses: HashMap<i32, BTreeSet<(String, i32)>>,
    /// The ids that refer to each version.
    referrers: HashMap<(String, i32), BTreeSet<i32>>,
}

impl SchemaCatalog {
    pub fn restore(state: &BTreeMap<String, Bytes>) -> anyhow::Result<Self> {
        let mut catalog = Self::default();
        for value in state.values() {
            let (format, change): (u32, &serde_json::value::RawValue) = serde_json::from_slice(value)?;
            ensure!(format <= FORMAT, "it has format {format}, which only a later release of logweir reads: upgrade");
            catalog.apply(serde_json::from_str(change.get())?);
        }
        Ok(catalog)
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Schema(id, stored) => {
                self.ids.entry(stored.digest.clone()).and_modify(|lowest| *lowest = id.min(*lowest)).or_insert(id);
                for reference in &stored.references {
                    self.referrers.entry((reference.subject.clone(), reference.version)).or_default().insert(id);
                }
                self.guids.entry(stored.guid()).or_default().insert(id);
                self.schemas.insert(id, stored);
            }
            Change::Version(subject, number, Some(version)) => {
                self.uses.entry(version.id).or_default().insert((subject.clone(), number));
                self.subjects.entry(subject).or_default().insert(number, version);
            }
            Change::Version(subject, number, None) => {
                let Some(versions) = self.subjects.get_mut(&subject) else { return };
                let removed = versions.remove(&number);
                if versions.is_empty() {
                    self.subjects.remove(&subject);
                }
                if let Some(uses) = removed.and_then(|version| self.uses.get_mut(&version.id)) {
                    uses.remove(&(subject, number));
                }
            }
            Change::Level(scope, Some(level)) => _ = self.levels.insert(scope, level),
            Change::Level(scope, None) => _ = self.levels.remove(&scope),
            Change::Mode(scope, Some(mode)) => _ = self.modes.insert(scope, mode),
            Change::Mode(scope, None) => _ = self.modes.remove(&scope),
            Change::Normalize(scope, Some(normalizes)) => _ = self.normalizing.insert(scope, normalizes),
            Change::Normalize(scope, None) => _ = self.normalizing.remove(&scope),
            Change::Floor(floor) => self.floor = floor,
        }
    }

    pub fn schema(&self, id: i32) -> Result<&Arc<Stored>> {
        self.schemas.get(&id).ok_or(Error::NoSchema)
    }

    pub fn id_of(&self, digest: &str) -> Option<i32> {
        self.ids.get(digest).copied()
    }

    /// Lowest first. An import can bring several.
    pub fn ids_of_guid(&self, guid: Uuid) -> impl Iterator<Item = i32> + use<'_> {
        self.guids.get(&guid).into_iter().flatten().copied()
    }

    /// Oldest first, with their numbers. `deleted` includes those that are soft deleted.
    pub fn versions(&self, subject: &str, deleted: bool) -> impl DoubleEndedIterator<Item = (i32, Version)> + use<'_> {
        let all = self.subjects.get(subject).into_iter().flatten();
        all.map(|(number, version)| (*number, *version)).filter(move |(_, version)| deleted || !version.is_deleted)
    }

    /// Without a number, the latest.
    pub fn version(&self, subject: &str, number: Option<i32>, deleted: bool) -> Result<(i32, Version)> {
        let latest = self.versions(subject, deleted).next_back().ok_or_else(|| Error::NoSubject(subject.to_owned()))?;
        let Some(number) = number else { return Ok(latest) };
        let found = self.subjects.get(subject).and_then(|versions| versions.get(&number));
        Ok((number, *found.filter(|version| deleted || !version.is_deleted).ok_or(Error::NoVersion(number))?))
    }

    /// The subject's latest version with that schema.
    pub fn find(&self, subject: &str, digest: &str, deleted: bool) -> Option<(i32, Version)> {
        let has_digest = |id| self.schema(id).is_ok_and(|stored| stored.digest == digest);
        self.versions(subject, deleted).rfind(|(_, version)| has_digest(version.id))
    }

    pub fn uses(&self, id: i32, deleted: bool) -> impl Iterator<Item = &(String, i32)> {
        let all = self.uses.get(&id).into_iter().flatten();
        all.filter(move |(subject, number)| self.version(subject, Some(*number), deleted).is_ok())
    }

    /// The ids in use that refer to a version.
    pub fn referrers(&self, subject: &str, number: i32, deleted: bool) -> impl Iterator<Item = i32> + use<'_> {
        let all = self.referrers.get(&(subject.to_owned(), number)).into_iter().flatten();
        all.copied().filter(move |id| self.uses(*id, deleted).next().is_some())
    }

    pub fn level(&self, scope: &Scope) -> Level {
        self.levels.get(scope).or_else(|| self.levels.get(&None)).copied().unwrap_or_default()
    }

    pub fn normalizes(&self, scope: &Scope) -> Option<bool> {
        self.normalizing.get(scope).or_else(|| self.normalizing.get(&None)).copied()
    }

    pub fn mode(&self, scope: &Scope) -> Mode {
        let global = self.modes.get(&None).copied().unwrap_or_default();
        self.modes.get(scope).copied().filter(|_| global != Mode::ReadonlyOverride).unwrap_or(global)
    }
}

/// The catalog with the changes that are not yet committed.
pub struct Draft {
    catalog: SchemaCatalog,
    changes: Vec<Change>,
}

impl Draft {
    pub fn new(catalog: SchemaCatalog) -> Self {
        Self { catalog, changes: Vec::new() }
    }

    pub fn record(&mut self, change: Change) {
        self.changes.push(change.clone());
        self.catalog.apply(change);
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }
}

impl Deref for Draft {
    type Target = SchemaCatalog;

    fn deref(&self) -> &SchemaCatalog {
        &self.catalog
    }
}
