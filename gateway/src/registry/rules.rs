//! When a schema may be registered or deleted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use events::format::{Registration, SchemaKind, SchemaText};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa::openapi::{ObjectBuilder, Type};
use uuid::Uuid;

use super::catalog::{Change, Draft, Level, Mode, Reference, SchemaCatalog, Stored, Version};
use super::schema::{Schema, Source};
use super::{Error, Result};

const SUBJECT_MAX_BYTES: usize = 1024;
const VERSIONS_MAX: usize = 10_000;
/// Steps bound the check against one version, and this the check against many.
const CHECK_MAX_TIME: Duration = Duration::from_secs(10);
/// Clients can fill the registry up to this many schemas. Captured topics are never refused.
const SCHEMAS_MAX: usize = 1_000_000;

/// Captured schemas take their ids from here, and after an import all do. The other registry goes on counting below.
const OWN_IDS_FROM: i32 = 1_000_000_001;
/// What another logweir's registry is left to count in.
const IMPORT_HEADROOM: i32 = 10_000_000;

/// A schema as a client sends it.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    schema: String,
    #[schema(schema_with = schema_types)]
    schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
    id: Option<i32>,
    version: Option<i32>,
    /// Only an import keeps it.
    #[schema(value_type = Option<String>)]
    guid: Option<Uuid>,
    #[serde(default)]
    #[schema(ignore)]
    pub rule_set: Value,
    /// From the query.
    #[serde(skip)]
    pub normalizes: bool,
}

pub fn schema_types() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(SchemaKind::ALL.map(SchemaKind::name)))
}

pub struct Candidate {
    pub schema: Schema,
    references: Vec<Reference>,
    imported_guid: Option<Uuid>,
}

pub fn check_subject(subject: &str) -> Result<()> {
    let is_legal = !subject.starts_with(":.") && !subject.contains(char::is_control);
    let fits = (1..=SUBJECT_MAX_BYTES).contains(&subject.len());
    if is_legal && fits { Ok(()) } else { Err(Error::InvalidSubject(SUBJECT_MAX_BYTES)) }
}

impl SchemaCatalog {
    pub fn candidate(&self, subject: &str, submission: &Submission) -> Result<Candidate> {
        let kind = submission.schema_type.as_deref().map_or(Some(SchemaKind::Avro), SchemaKind::named);
        let kind = kind.ok_or_else(|| Error::InvalidSchema("a `schemaType` is AVRO, JSON or PROTOBUF".into()))?;
        let mut references = submission.references.clone().unwrap_or_default();
        for reference in references.iter_mut().filter(|reference| reference.version == -1) {
            reference.version = self.version(&reference.subject, None, false)?.0;
        }
        // An import keeps a schema as the other registry has it.
        let is_import = submission.id.is_some_and(|id| id >= 0);
        let normalizes =
            !is_import && (submission.normalizes || self.normalizes(&Some(subject.to_owned())) == Some(true));
        let source =
            Source { kind, text: &submission.schema, references: &references, normalizes, ..Source::default() };
        Ok(Candidate { schema: self.parse(source)?, references, imported_guid: submission.guid.filter(|_| is_import) })
    }

    pub fn registration(&self, id: i32) -> Result<Registration> {
        Ok(Registration { id, guid: self.schema(id)?.guid() })
    }

    /// Why the subject's level refuses the schema, if it does. With `only`, against that version alone.
    pub fn conflict(&self, subject: &str, new: &Schema, only: Option<(i32, Version)>) -> Result<Option<String>> {
        let (backward, forward, count) = match self.level(&Some(subject.to_owned())) {
            Level::None => return Ok(None),
            Level::Backward => (true, false, 1),
            Level::Forward => (false, true, 1),
            Level::Full => (true, true, 1),
            Level::BackwardTransitive => (true, false, usize::MAX),
            Level::ForwardTransitive => (false, true, usize::MAX),
            Level::FullTransitive => (true, true, usize::MAX),
        };
        let earlier = || self.versions(subject, false).rev().take(count).collect();
        let started = Instant::now();
        for (number, version) in only.map_or_else(earlier, |only| vec![only]) {
            if started.elapsed() > CHECK_MAX_TIME {
                let remedy = "delete old versions, or use a level that is not transitive";
                return Err(Error::NotPermitted(format!(
                    "Checking every version takes more than {CHECK_MAX_TIME:?}: {remedy}"
                )));
            }
            let old = self.parse_stored(self.schema(version.id)?)?;
            if backward && let Err(reason) = new.check_reads(&old) {
                return Ok(Some(format!("it cannot read what version {number} wrote: {reason}")));
            }
            if forward && let Err(reason) = old.check_reads(new) {
                return Ok(Some(format!("version {number} cannot read what it writes: {reason}")));
            }
        }
        Ok(None)
    }

    pub fn check_writable(&self, subject: Option<&str>) -> Result<Mode> {
        match self.mode(&subject.map(str::to_owned)) {
            Mode::Readonly | Mode::ReadonlyOverride => {
                let what = subject.map_or("The registry".to_owned(), |subject| format!("Subject {subject}"));
                Err(Error::NotPermitted(format!("{what} is in read-only mode")))
            }
            mode => Ok(mode),
        }
    }
}

fn after(last: i32) -> Result<i32> {
    last.checked_add(1).ok_or_else(|| Error::NotPermitted("No higher id or version is left".into()))
}

impl Draft {
    pub fn register(&mut self, subject: &str, submission: &Submission) -> Result<i32> {
        check_subject(subject)?;
        let candidate = self.candidate(subject, submission)?;
        let (id, number) = (submission.id.filter(|id| *id >= 0), submission.version.filter(|number| *number > 0));
        if let Some((found, version)) = self.find(subject, &candidate.schema.digest, false)
            && id.is_none_or(|id| id == version.id && number.is_none_or(|number| number == found))
        {
            return Ok(version.id);
        }
        let refuse = |reason: String| Err(Error::NotPermitted(reason));
        if self.schemas.len() >= SCHEMAS_MAX || self.versions(subject, true).count() >= VERSIONS_MAX {
            return refuse(format!(
                "The registry holds at most {SCHEMAS_MAX} schemas, and {VERSIONS_MAX} in a subject"
            ));
        }
        match (self.check_writable(Some(subject))?, id) {
            (Mode::Import, Some(id)) => self.import(subject, candidate, id, number),
            (Mode::Import, None) => refuse(format!("Subject {subject} is in import mode: give the schema's id")),
            (_, Some(_)) => refuse(format!("Subject {subject} is not in import mode")),
            (_, None) => match self.conflict(subject, &candidate.schema, None)? {
                Some(reason) => Err(Error::Incompatible(subject.to_owned(), reason)),
                None => self.add(subject, candidate, None, None),
            },
        }
    }

    pub fn register_captured(&mut self, subject: &str, SchemaText { kind, text }: &SchemaText) -> Result<Registration> {
        let text = &self.imported_spelling(subject, *kind, text).unwrap_or(text).to_owned();
        let schema = Source { kind: *kind, text, ..Source::default() }.parse().map_err(Error::InvalidSchema)?;
        let id = match self.find(subject, &schema.digest, false) {
            Some((_, version)) => version.id,
            None => {
                // A topic's keys are hashed with their id, so it stays the subject's own after a soft delete.
                let id = self.find(subject, &schema.digest, true).map(|(_, version)| version.id);
                let id = id.or_else(|| self.id_of(&schema.digest)).map_or_else(|| self.new_id(OWN_IDS_FROM), Ok)?;
                self.add(subject, Candidate { schema, references: Vec::new(), imported_guid: None }, Some(id), None)?
            }
        };
        self.registration(id)
    }

    /// Confluent's converter writes a JSON Schema's keywords in the order of Java's hash tables.
    fn imported_spelling(&self, subject: &str, kind: SchemaKind, text: &str) -> Option<&str> {
        let document = |text| serde_json::from_str::<Value>(text).ok();
        let wanted = (kind == SchemaKind::Json).then(|| document(text))??;
        let stored = self.versions(subject, true).rev().filter_map(|(_, version)| self.schema(version.id).ok());
        let mut texts = stored.filter(|stored| stored.kind == kind).map(|stored| stored.text.as_str());
        texts.find(|text| document(text).as_ref() == Some(&wanted))
    }

    fn import(&mut self, subject: &str, candidate: Candidate, id: i32, number: Option<i32>) -> Result<i32> {
        if self.schema(id).is_ok_and(|stored| stored.digest != candidate.schema.digest) {
            let remedy = "import before any producer registers a schema";
            return Err(Error::NotPermitted(format!("The id {id} belongs to another schema: {remedy}")));
        }
        let floor = if id < OWN_IDS_FROM { OWN_IDS_FROM } else { id.saturating_add(IMPORT_HEADROOM) };
        if floor > self.floor && self.schema(id).is_err() {
            self.record(Change::Floor(floor));
        }
        let taken =
            number.and_then(|number| self.version(subject, Some(number), true).ok()).filter(|(_, it)| it.id != id);
        match taken {
            None => self.add(subject, candidate, Some(id), number),
            Some((number, version)) if version.id < OWN_IDS_FROM && !self.has_own_version(subject) => {
                Err(Error::NotPermitted(format!("Version {number} of {subject} has another schema")))
            }
            // Both registries have gone on with the subject. Records need only the id.
            Some(_) if self.versions(subject, true).any(|(_, version)| version.id == id) => Ok(id),
            Some(_) => self.add(subject, candidate, Some(id), None),
        }
    }

    fn has_own_version(&self, subject: &str) -> bool {
        self.versions(subject, true).any(|(_, version)| version.id >= OWN_IDS_FROM)
    }

    /// The next in the range that `from` is in.
    fn new_id(&self, from: i32) -> Result<i32> {
        let from = from.max(self.floor);
        let until = if from < OWN_IDS_FROM { OWN_IDS_FROM - 1 } else { i32::MAX };
        let last = self.schemas.range(from..=until).next_back().map(|(id, _)| *id);
        last.map_or(Ok(from), after)
    }

    fn add(&mut self, subject: &str, candidate: Candidate, id: Option<i32>, number: Option<i32>) -> Result<i32> {
        let kind = candidate.schema.kind();
        let Candidate { schema: Schema { text, digest, .. }, references, imported_guid } = candidate;
        let id = id.or_else(|| self.id_of(&digest)).map_or_else(|| self.new_id(1), Ok)?;
        let number =
            number.map_or_else(|| after(self.versions(subject, true).next_back().map_or(0, |last| last.0)), Ok)?;
        if !self.schemas.contains_key(&id) {
            let mut stored =
                Stored { text, references, digest, first_subject: subject.to_owned(), kind, own_guid: None };
            stored.own_guid = self.unusual_guid(&stored, imported_guid);
            self.record(Change::Schema(id, Arc::new(stored)));
        }
        self.record(Change::Version(subject.to_owned(), number, Some(Version { id, is_deleted: false })));
        Ok(id)
    }

    /// A GUID never names two schemas, although one text can be a schema of two kinds.
    fn unusual_guid(&self, stored: &Stored, imported: Option<Uuid>) -> Option<Uuid> {
        let is_same = |id| self.schema(id).is_ok_and(|other| other.digest == stored.digest);
        let usual = stored.guid();
        let free = imported.into_iter().chain([usual]).find(|guid| self.ids_of_guid(*guid).all(is_same));
        Some(free.unwrap_or_else(Uuid::new_v4)).filter(|guid| *guid != usual)
    }

    pub fn delete_version(&mut self, subject: &str, number: Option<i32>, permanent: bool) -> Result<i32> {
        let (number, version) = self.version(subject, number, permanent || number.is_some())?;
        match (permanent, version.is_deleted) {
            (true, false) => Err(Error::VersionNotDeleted(number)),
            (false, true) => Err(Error::VersionDeleted(number)),
            _ => self.delete(subject, &[(number, version)], permanent).map(|()| number),
        }
    }

    pub fn delete_subject(&mut self, subject: &str, permanent: bool) -> Result<Vec<i32>> {
        self.version(subject, None, true)?;
        match (permanent, self.version(subject, None, false).is_ok()) {
            (true, true) => return Err(Error::SubjectNotDeleted(subject.to_owned())),
            (false, false) => return Err(Error::SubjectDeleted(subject.to_owned())),
            _ => {}
        }
        let versions: Vec<_> = self.versions(subject, permanent).collect();
        self.delete(subject, &versions, permanent)?;
        self.record(Change::Level(Some(subject.to_owned()), None));
        self.record(Change::Mode(Some(subject.to_owned()), None));
        self.record(Change::Normalize(Some(subject.to_owned()), None));
        Ok(versions.iter().map(|(number, _)| *number).collect())
    }

    fn delete(&mut self, subject: &str, versions: &[(i32, Version)], permanent: bool) -> Result<()> {
        self.check_writable(Some(subject))?;
        if let Some(id) = versions.iter().find_map(|(number, _)| self.referrers(subject, *number, permanent).next()) {
            return Err(Error::Referenced(id));
        }
        for (number, version) in versions {
            let kept = (!permanent).then_some(Version { is_deleted: true, ..*version });
            self.record(Change::Version(subject.to_owned(), *number, kept));
        }
        Ok(())
    }
}
