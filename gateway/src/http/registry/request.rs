//! A request to the registry: its parameters, and what its caller may see.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};
use wire::{Operation, Resource};

use crate::http::{Caller, Node};
use crate::registry::{Error, Registry, Result, SchemaCatalog, Stored, Submission, Version};

/// A key of the query. Clients send many that mean nothing here, so a handler picks its own and ignores the rest.
pub(super) trait QueryKey {
    const NAME: &str;
}

macro_rules! query_keys {
    ($($key:ident $name:literal $kind:ident $about:literal;)*) => {$(
        pub(super) struct $key;

        impl QueryKey for $key {
            const NAME: &str = $name;
        }

        impl IntoParams for $key {
            fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
                vec![query_parameter($name, Type::$kind, $about)]
            }
        }
    )*};
}

query_keys! {
    DefaultToGlobal "defaultToGlobal" Boolean "Gives the registry's setting where the subject has none.";
    Deleted "deleted" Boolean "Includes what is soft deleted.";
    DeletedOnly "deletedOnly" Boolean "Gives only what is soft deleted.";
    Force "force" Boolean "Sets `IMPORT` even where there are schemas.";
    Format "format" String "With `serialized`, a Protobuf schema is its descriptor in base64.";
    LatestOnly "latestOnly" Boolean "Only each subject's latest version.";
    Limit "limit" Integer "The most entries to give.";
    Normalize "normalize" Boolean "Sorts what has no order in the schema first.";
    Permanent "permanent" Boolean "Deletes for good what is soft deleted.";
    Skip "offset" Integer "How many entries to skip.";
    SubjectPrefix "subjectPrefix" String "Only the subjects that start with this.";
    Verbose "verbose" Boolean "Adds `messages`.";
}

fn query_parameter(name: &str, kind: Type, about: &str) -> Parameter {
    ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Query)
        .required(Required::False)
        .description(Some(about))
        .schema(Some(ObjectBuilder::new().schema_type(kind)))
        .build()
}

pub struct RegistryRequest {
    pub(super) registry: Registry,
    pub(super) caller: Caller,
    pub(super) path: HashMap<String, String>,
    query: HashMap<String, String>,
}

impl FromRequestParts<Arc<Node>> for RegistryRequest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> std::result::Result<Self, Response> {
        let bad = |text| Error::BadRequest(text).into_response();
        let caller = Caller::from_request_parts(parts, node).await.map_err(IntoResponse::into_response)?;
        let Path(path) = Path::from_request_parts(parts, node).await.map_err(|error| bad(error.body_text()))?;
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(|error| bad(error.body_text()))?;
        Ok(Self { registry: node.registry.clone(), caller, path, query })
    }
}

impl RegistryRequest {
    fn get<K: QueryKey>(&self, _: K) -> Option<&str> {
        self.query.get(K::NAME).map(String::as_str)
    }

    pub(super) fn ignore<K: QueryKey>(&mut self, _: K) {
        self.query.remove(K::NAME);
    }

    pub(super) fn flag(&self, key: impl QueryKey) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The subject in the path, if the caller has that permission on it.
    pub(super) fn subject(&self, operation: Operation) -> Result<String> {
        let subject = self.path.get("subject").cloned().unwrap_or_default();
        self.caller.authorize(operation, Resource::Subject(&subject))?;
        Ok(subject)
    }

    pub(super) fn may_read(&self, subject: &str) -> bool {
        self.caller.may(Operation::Read, Resource::Subject(subject))
    }

    /// A producer looks up and tests its schemas, and need not be a reader.
    pub(super) fn subject_of_client(&self) -> Result<String> {
        self.subject(Operation::Write).or_else(|_| self.subject(Operation::Read))
    }

    pub(super) fn submission(&self, body: &[u8]) -> Result<Submission> {
        let mut submission: Submission = parse_body(body)?;
        refuse_rules(&submission.rule_set)?;
        submission.normalizes = self.flag(Normalize);
        for reference in submission.references.iter().flatten() {
            self.caller.authorize(Operation::Read, Resource::Subject(&reference.subject))?;
        }
        Ok(submission)
    }

    /// `None` is the latest.
    pub(super) fn version_number(&self) -> Result<Option<i32>> {
        let number = self.path.get("version").filter(|text| *text != "-1" && !text.eq_ignore_ascii_case("latest"));
        number.map(|text| text.parse().ok().filter(|number| *number > 0).ok_or(Error::InvalidVersion)).transpose()
    }

    pub(super) fn by_version<T>(
        &self,
        answer: impl FnOnce(&SchemaCatalog, &str, (i32, Version)) -> Result<T>,
    ) -> Result<T> {
        let subject = self.subject_of_client()?;
        let number = self.version_number()?;
        self.registry.read(|catalog| answer(catalog, &subject, catalog.version(&subject, number, self.flag(Deleted))?))
    }

    /// The schema of the id or the GUID in the path.
    pub(super) fn by_id<T>(&self, answer: impl FnOnce(&SchemaCatalog, i32, &Stored) -> Result<T>) -> Result<T> {
        let id = self.path.get("id").and_then(|id| id.parse().ok());
        let guid = self.path.get("guid").and_then(|guid| guid.parse().ok());
        self.registry.read(|catalog| {
            let mut refusal = Error::NoSchema;
            for id in id.into_iter().chain(guid.into_iter().flat_map(|guid| catalog.ids_of_guid(guid))) {
                let stored = catalog.schema(id)?;
                let subjects = catalog.uses(id, true).map(|(subject, _)| subject);
                let may_use =
                    |name: &String| self.may_read(name) || self.caller.may(Operation::Write, Resource::Subject(name));
                if subjects.chain([&stored.first_subject]).any(may_use) {
                    return answer(catalog, id, stored);
                }
                refusal = Error::Forbidden(format!("schema {id} takes the permission `read` on one of its subjects"));
            }
            Err(refusal)
        })
    }

    /// In the form that the query asks for.
    pub(super) fn text_of(&self, catalog: &SchemaCatalog, stored: &Stored) -> Result<String> {
        if self.get(Format) == Some("serialized") { catalog.serialized(stored) } else { Ok(stored.text.clone()) }
    }

    /// Those with the prefix that the caller may read.
    pub(super) fn subjects<'a>(&'a self, catalog: &'a SchemaCatalog) -> impl Iterator<Item = &'a String> {
        let prefix = self.get(SubjectPrefix).unwrap_or_default().trim_start_matches(":*:");
        let has = |name, deleted| catalog.version(name, None, deleted).is_ok();
        let exists = move |name| {
            if self.flag(DeletedOnly) { has(name, true) && !has(name, false) } else { has(name, self.flag(Deleted)) }
        };
        catalog.subjects.keys().filter(move |name| name.starts_with(prefix) && exists(name) && self.may_read(name))
    }

    pub(super) fn page<T>(&self, items: impl Iterator<Item = T>) -> Json<Vec<T>> {
        let skip = self.get(Skip).and_then(|text| text.parse().ok()).unwrap_or(0);
        let limit = self.get(Limit).and_then(|text| text.parse().ok()).unwrap_or(usize::MAX);
        Json(items.skip(skip).take(limit).collect())
    }
}

pub(super) fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| Error::BadRequest(format!("The body cannot be read: {error}")))
}

/// Clients run a schema's rules, such as one that encrypts a field, only if the registry gives them back.
pub(super) fn refuse_rules(set: &Value) -> Result<()> {
    let mut lists = set.as_object().into_iter().flat_map(Map::values).filter_map(Value::as_array);
    match lists.any(|rules| !rules.is_empty()) {
        true => Err(Error::NotPermitted(
            "This registry keeps no rules, so no client would run them: remove the rule set".into(),
        )),
        false => Ok(()),
    }
}
