//! Confluent's REST API: subjects, versions, ids and compatibility tests.

use std::collections::{BTreeSet, HashMap};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router, middleware};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wire::{Operation, Resource};

use super::catalog::{Catalog, Stored, Version};
use super::rules::{SCHEMA_MAX_BYTES, Submission};
use super::{Error, Registry, Result, settings};
use crate::http::Caller;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// A schema's quotes are escaped in a request.
const REQUEST_MAX_BYTES: usize = 2 * SCHEMA_MAX_BYTES;

pub(super) type Answer = Result<Json<Value>>;

pub fn routes<S: Clone + Send + Sync + 'static>(registry: Registry) -> Router<S> {
    Router::new()
        .route("/contexts", get(async |_: Call| Json(json!(["."]))))
        .route("/schemas", get(list_schemas))
        .route("/schemas/types", get(async |_: Call| Json(json!(["AVRO"]))))
        .route("/schemas/ids/{id}", get(async |call: Call| call.by_id(|_, _, stored| Json(described(stored)))))
        .route("/schemas/ids/{id}/schema", get(async |call: Call| call.by_id(|_, _, stored| stored.text.clone())))
        .route("/schemas/ids/{id}/subjects", get(subjects_of_id))
        .route("/schemas/ids/{id}/versions", get(versions_of_id))
        .route("/subjects", get(list_subjects))
        .route("/subjects/{subject}", delete(delete_subject).post(look_up))
        .route("/subjects/{subject}/versions", get(list_versions).post(register))
        .route("/subjects/{subject}/versions/{version}", get(show_version).delete(delete_version))
        .route("/subjects/{subject}/versions/{version}/schema", get(show_text))
        .route("/subjects/{subject}/versions/{version}/referencedby", get(referrers))
        .route("/compatibility/subjects/{subject}/versions", post(test))
        .route("/compatibility/subjects/{subject}/versions/{version}", post(test))
        .merge(settings::routes())
        .route_layer(DefaultBodyLimit::max(REQUEST_MAX_BYTES))
        .route_layer(middleware::map_response(async |response: Response| ([(CONTENT_TYPE, MEDIA_TYPE)], response)))
        .with_state(registry)
}

pub(super) struct Call {
    pub registry: Registry,
    pub caller: Caller,
    pub path: HashMap<String, String>,
    query: HashMap<String, String>,
}

impl FromRequestParts<Registry> for Call {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, registry: &Registry) -> std::result::Result<Self, Response> {
        let bad = |text| Error::BadRequest(text).into_response();
        let caller = Caller::from_request_parts(parts, registry).await.map_err(IntoResponse::into_response)?;
        let Path(path) = Path::from_request_parts(parts, registry).await.map_err(|error| bad(error.body_text()))?;
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(|error| bad(error.body_text()))?;
        Ok(Self { registry: registry.clone(), caller, path, query })
    }
}

impl Call {
    pub fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The subject in the path, if the caller has that right on it.
    fn subject(&self, operation: Operation) -> Result<String> {
        let subject = self.path.get("subject").cloned().unwrap_or_default();
        self.caller.authorize(operation, Resource::Subject(&subject))?;
        Ok(subject)
    }

    fn may_read(&self, subject: &str) -> bool {
        self.caller.may(Operation::Read, Resource::Subject(subject))
    }

    /// A producer looks up and tests its schemas, and need not be a reader.
    fn subject_of_client(&self) -> Result<String> {
        self.subject(Operation::Write).or_else(|_| self.subject(Operation::Read))
    }

    fn submission(&self, body: &[u8]) -> Result<Submission> {
        let submission: Submission = parsed(body)?;
        for reference in submission.references.iter().flatten() {
            self.caller.authorize(Operation::Read, Resource::Subject(&reference.subject))?;
        }
        Ok(submission)
    }

    /// `None` is the latest.
    fn number(&self) -> Result<Option<i32>> {
        let number = self.path.get("version").filter(|text| *text != "-1" && !text.eq_ignore_ascii_case("latest"));
        number.map(|text| text.parse().ok().filter(|number| *number > 0).ok_or(Error::InvalidVersion)).transpose()
    }

    fn by_version<T>(&self, answer: impl FnOnce(&Catalog, &str, (i32, Version)) -> Result<T>) -> Result<T> {
        let (subject, number) = (self.subject_of_client()?, self.number()?);
        self.registry
            .read(|catalog| answer(catalog, &subject, catalog.version(&subject, number, self.flag("deleted"))?))
    }

    fn by_id<T>(&self, answer: impl FnOnce(&Catalog, i32, &Stored) -> T) -> Result<T> {
        let id = self.path.get("id").and_then(|id| id.parse().ok()).ok_or(Error::NoSchema)?;
        self.registry.read(|catalog| {
            let stored = catalog.schema(id)?;
            let subjects = catalog.uses(id, true).map(|(subject, _)| subject);
            let may_use =
                |name: &String| self.may_read(name) || self.caller.may(Operation::Write, Resource::Subject(name));
            if !subjects.chain([&stored.first_subject]).any(may_use) {
                return Err(Error::Forbidden(format!("schema {id} takes the right `read` on one of its subjects")));
            }
            Ok(answer(catalog, id, stored))
        })
    }

    /// Those with the prefix that the caller may read.
    fn subjects<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a String> {
        let prefix = self.query.get("subjectPrefix").map_or("", |prefix| prefix.trim_start_matches(":*:"));
        let exists = |name| catalog.version(name, None, self.flag("deleted")).is_ok();
        catalog.subjects.keys().filter(move |name| name.starts_with(prefix) && exists(name) && self.may_read(name))
    }

    fn page<T: Into<Value>>(&self, items: impl Iterator<Item = T>) -> Json<Value> {
        let count = |name| self.query.get(name).and_then(|text| text.parse().ok());
        Json(items.skip(count("offset").unwrap_or(0)).take(count("limit").unwrap_or(usize::MAX)).collect())
    }
}

pub(super) fn parsed<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| Error::BadRequest(format!("The body cannot be read: {error}")))
}

fn described(stored: &Stored) -> Value {
    let mut described = json!({ "schema": stored.text });
    if !stored.references.is_empty() {
        described["references"] = json!(stored.references);
    }
    described
}

fn entity(catalog: &Catalog, subject: &str, (number, version): (i32, Version)) -> Result<Value> {
    let mut entity = described(catalog.schema(version.id)?);
    (entity["subject"], entity["version"], entity["id"]) = (subject.into(), number.into(), version.id.into());
    Ok(entity)
}

async fn list_schemas(call: Call) -> Answer {
    let count = if call.flag("latestOnly") { 1 } else { usize::MAX };
    call.registry.read(|catalog| {
        let entities = call.subjects(catalog).flat_map(|subject| {
            let versions: Vec<_> = catalog.versions(subject, call.flag("deleted")).rev().take(count).collect();
            versions.into_iter().rev().filter_map(move |version| entity(catalog, subject, version).ok())
        });
        Ok(call.page(entities))
    })
}

async fn subjects_of_id(call: Call) -> Answer {
    call.by_id(|catalog, id, _| {
        let subjects: BTreeSet<_> = catalog.uses(id, call.flag("deleted")).map(|(subject, _)| &**subject).collect();
        call.page(subjects.into_iter().filter(|subject| call.may_read(subject)))
    })
}

async fn versions_of_id(call: Call) -> Answer {
    call.by_id(|catalog, id, _| {
        let uses = catalog.uses(id, call.flag("deleted")).filter(|(subject, _)| call.may_read(subject));
        call.page(uses.map(|(subject, version)| json!({ "subject": subject, "version": version })))
    })
}

async fn list_subjects(call: Call) -> Answer {
    call.registry.read(|catalog| Ok(call.page(call.subjects(catalog).map(String::as_str))))
}

async fn list_versions(call: Call) -> Answer {
    call.by_version(|catalog, subject, _| {
        Ok(call.page(catalog.versions(subject, call.flag("deleted")).map(|(number, _)| number)))
    })
}

async fn show_version(call: Call) -> Answer {
    call.by_version(entity).map(Json)
}

async fn show_text(call: Call) -> Result<String> {
    call.by_version(|catalog, _, (_, version)| Ok(catalog.schema(version.id)?.text.clone()))
}

async fn referrers(call: Call) -> Answer {
    call.by_version(|catalog, subject, (number, _)| Ok(call.page(catalog.referrers(subject, number, false))))
}

async fn look_up(call: Call, body: Bytes) -> Answer {
    let (subject, submission, deleted) = (call.subject_of_client()?, call.submission(&body)?, call.flag("deleted"));
    call.registry.read(|catalog| {
        catalog.version(&subject, None, deleted)?;
        let found = catalog.find(&subject, &catalog.candidate(&submission)?.schema.digest, deleted);
        entity(catalog, &subject, found.ok_or(Error::NoSchema)?).map(Json)
    })
}

async fn register(call: Call, body: Bytes) -> Answer {
    let (subject, submission) = (call.subject(Operation::Write)?, call.submission(&body)?);
    let id = call.registry.change(move |draft| draft.register(&subject, &submission)).await?;
    Ok(Json(json!({ "id": id })))
}

async fn test(call: Call, body: Bytes) -> Answer {
    let (subject, number, submission) = (call.subject_of_client()?, call.number()?, call.submission(&body)?);
    let conflict = call.registry.read(|catalog| {
        let only = match catalog.version(&subject, number, false) {
            Err(error) if number.is_some() => return Err(error),
            found => found.ok().filter(|_| call.path.contains_key("version")),
        };
        catalog.conflict(&subject, &catalog.candidate(&submission)?.schema, only)
    })?;
    let mut answer = json!({ "is_compatible": conflict.is_none() });
    if call.flag("verbose") {
        answer["messages"] = conflict.into_iter().collect();
    }
    Ok(Json(answer))
}

async fn delete_subject(call: Call) -> Answer {
    let (subject, permanent) = (call.subject(Operation::Delete)?, call.flag("permanent"));
    Ok(Json(call.registry.change(move |draft| draft.delete_subject(&subject, permanent)).await?.into()))
}

async fn delete_version(call: Call) -> Answer {
    let (subject, number, permanent) = (call.subject(Operation::Delete)?, call.number()?, call.flag("permanent"));
    Ok(Json(call.registry.change(move |draft| draft.delete_version(&subject, number, permanent)).await?.into()))
}
