//! Subjects, versions, ids and compatibility tests.

use std::collections::BTreeSet;

use axum::Json;
use axum::body::Bytes;
use serde::Serialize;
use utoipa::ToSchema;
use wire::Operation;

use super::request::{
    Deleted, DeletedOnly, LatestOnly, Limit, Permanent, RegistryRequest, Skip, SubjectPrefix, Verbose,
};
use crate::registry::{Error, Reference, Result, SchemaCatalog, Stored, Submission, Version};

#[derive(Serialize, ToSchema)]
pub struct SchemaText {
    schema: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    references: Vec<Reference>,
}

impl SchemaText {
    fn of(stored: &Stored) -> Self {
        Self { schema: stored.text.clone(), references: stored.references.clone() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct SchemaVersion {
    #[serde(flatten)]
    text: SchemaText,
    subject: String,
    version: i32,
    id: i32,
}

impl SchemaVersion {
    fn of(catalog: &SchemaCatalog, subject: &str, (number, version): (i32, Version)) -> Result<Self> {
        let text = SchemaText::of(catalog.schema(version.id)?);
        Ok(Self { text, subject: subject.to_owned(), version: number, id: version.id })
    }
}

#[derive(Serialize, ToSchema)]
pub struct SubjectVersion {
    subject: String,
    version: i32,
}

#[derive(Serialize, ToSchema)]
pub struct SchemaId {
    id: i32,
}

#[derive(Serialize, ToSchema)]
pub struct Compatibility {
    is_compatible: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    messages: Option<Vec<String>>,
}

/// The one context.
#[utoipa::path(get, path = "/contexts", responses((status = 200, body = Vec<String>)))]
pub async fn list_contexts(_: RegistryRequest) -> Json<Vec<String>> {
    Json(vec![".".to_owned()])
}

/// The versions that the caller may read.
#[utoipa::path(
    get,
    path = "/schemas",
    params(SubjectPrefix, LatestOnly, Deleted, Skip, Limit),
    responses((status = 200, body = Vec<SchemaVersion>)),
)]
pub async fn list_schemas(request: RegistryRequest) -> Result<Json<Vec<SchemaVersion>>> {
    let count = if request.flag(LatestOnly) { 1 } else { usize::MAX };
    request.registry.read(|catalog| {
        let all = request.subjects(catalog).flat_map(|subject| {
            let versions: Vec<_> = catalog.versions(subject, request.flag(Deleted)).rev().take(count).collect();
            versions.into_iter().rev().filter_map(move |version| SchemaVersion::of(catalog, subject, version).ok())
        });
        Ok(request.page(all))
    })
}

/// The kinds of schema.
#[utoipa::path(get, path = "/schemas/types", responses((status = 200, body = Vec<String>)))]
pub async fn list_schema_types(_: RegistryRequest) -> Json<Vec<String>> {
    Json(vec!["AVRO".to_owned()])
}

/// A schema.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/ids/{id}",
    params(("id" = i32, Path)),
    responses((status = 200, body = SchemaText)),
)]
pub async fn show_schema(request: RegistryRequest) -> Result<Json<SchemaText>> {
    request.by_id(|_, _, stored| Json(SchemaText::of(stored)))
}

/// A schema's text.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/ids/{id}/schema",
    params(("id" = i32, Path)),
    responses((status = 200, body = Value)),
)]
pub async fn show_schema_text(request: RegistryRequest) -> Result<String> {
    request.by_id(|_, _, stored| stored.text.clone())
}

/// The subjects that use a schema.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/ids/{id}/subjects",
    params(("id" = i32, Path), Deleted, Skip, Limit),
    responses((status = 200, body = Vec<String>)),
)]
pub async fn subjects_of_schema(request: RegistryRequest) -> Result<Json<Vec<String>>> {
    request.by_id(|catalog, id, _| {
        let subjects: BTreeSet<_> = catalog.uses(id, request.flag(Deleted)).map(|(subject, _)| subject).collect();
        request.page(subjects.into_iter().filter(|subject| request.may_read(subject)).cloned())
    })
}

/// The versions that use a schema.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/ids/{id}/versions",
    params(("id" = i32, Path), Deleted, Skip, Limit),
    responses((status = 200, body = Vec<SubjectVersion>)),
)]
pub async fn versions_of_schema(request: RegistryRequest) -> Result<Json<Vec<SubjectVersion>>> {
    request.by_id(|catalog, id, _| {
        let uses = catalog.uses(id, request.flag(Deleted)).filter(|(subject, _)| request.may_read(subject));
        request.page(uses.map(|(subject, version)| SubjectVersion { subject: subject.clone(), version: *version }))
    })
}

/// The subjects that the caller may read.
#[utoipa::path(
    get,
    path = "/subjects",
    params(SubjectPrefix, Deleted, DeletedOnly, Skip, Limit),
    responses((status = 200, body = Vec<String>)),
)]
pub async fn list_subjects(request: RegistryRequest) -> Result<Json<Vec<String>>> {
    request.registry.read(|catalog| Ok(request.page(request.subjects(catalog).cloned())))
}

/// Finds a schema under a subject.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    post,
    path = "/subjects/{subject}",
    params(Deleted),
    request_body = Submission,
    responses((status = 200, body = SchemaVersion)),
)]
pub async fn look_up_schema(request: RegistryRequest, body: Bytes) -> Result<Json<SchemaVersion>> {
    let subject = request.subject_of_client()?;
    let submission = request.submission(&body)?;
    let deleted = request.flag(Deleted);
    request.registry.read(|catalog| {
        catalog.version(&subject, None, deleted)?;
        let found = catalog.find(&subject, &catalog.candidate(&submission)?.schema.digest, deleted);
        SchemaVersion::of(catalog, &subject, found.ok_or(Error::NoSchema)?).map(Json)
    })
}

/// Deletes a subject.
///
/// Needs `delete` on the subject.
#[utoipa::path(delete, path = "/subjects/{subject}", params(Permanent), responses((status = 200, body = Vec<i32>)))]
pub async fn delete_subject(request: RegistryRequest) -> Result<Json<Vec<i32>>> {
    let subject = request.subject(Operation::Delete)?;
    let permanent = request.flag(Permanent);
    request.registry.change(move |draft| draft.delete_subject(&subject, permanent)).await.map(Json)
}

/// A subject's versions.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    get,
    path = "/subjects/{subject}/versions",
    params(Deleted, DeletedOnly, Skip, Limit),
    responses((status = 200, body = Vec<i32>)),
)]
pub async fn list_versions(request: RegistryRequest) -> Result<Json<Vec<i32>>> {
    let subject = request.subject_of_client()?;
    let deleted_only = request.flag(DeletedOnly);
    let deleted = deleted_only || request.flag(Deleted);
    request.registry.read(|catalog| {
        catalog.version(&subject, None, deleted)?;
        let numbers = catalog.versions(&subject, deleted).map(|(number, _)| number);
        Ok(request
            .page(numbers.filter(|number| !deleted_only || catalog.version(&subject, Some(*number), false).is_err())))
    })
}

/// Registers a schema.
///
/// Needs `write` on the subject.
#[utoipa::path(
    post,
    path = "/subjects/{subject}/versions",
    request_body = Submission,
    responses((status = 200, body = SchemaId)),
)]
pub async fn register_schema(request: RegistryRequest, body: Bytes) -> Result<Json<SchemaId>> {
    let subject = request.subject(Operation::Write)?;
    let submission = request.submission(&body)?;
    let id = request.registry.change(move |draft| draft.register(&subject, &submission)).await?;
    Ok(Json(SchemaId { id }))
}

/// A version.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    get,
    path = "/subjects/{subject}/versions/{version}",
    params(("version" = String, Path, description = "A number, or `latest`."), Deleted),
    responses((status = 200, body = SchemaVersion)),
)]
pub async fn show_version(request: RegistryRequest) -> Result<Json<SchemaVersion>> {
    request.by_version(SchemaVersion::of).map(Json)
}

/// Deletes a version.
///
/// Needs `delete` on the subject.
#[utoipa::path(
    delete,
    path = "/subjects/{subject}/versions/{version}",
    params(("version" = String, Path, description = "A number, or `latest`."), Permanent),
    responses((status = 200, body = i32)),
)]
pub async fn delete_version(request: RegistryRequest) -> Result<Json<i32>> {
    let subject = request.subject(Operation::Delete)?;
    let number = request.version_number()?;
    let permanent = request.flag(Permanent);
    request.registry.change(move |draft| draft.delete_version(&subject, number, permanent)).await.map(Json)
}

/// A version's text.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    get,
    path = "/subjects/{subject}/versions/{version}/schema",
    params(("version" = String, Path, description = "A number, or `latest`."), Deleted),
    responses((status = 200, body = Value)),
)]
pub async fn show_version_text(request: RegistryRequest) -> Result<String> {
    request.by_version(|catalog, _, (_, version)| Ok(catalog.schema(version.id)?.text.clone()))
}

/// The ids of the schemas that refer to a version.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    get,
    path = "/subjects/{subject}/versions/{version}/referencedby",
    params(("version" = String, Path, description = "A number, or `latest`."), Skip, Limit),
    responses((status = 200, body = Vec<i32>)),
)]
pub async fn list_referrers(request: RegistryRequest) -> Result<Json<Vec<i32>>> {
    request.by_version(|catalog, subject, (number, _)| Ok(request.page(catalog.referrers(subject, number, false))))
}

/// Tests a schema under the subject's level.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    post,
    path = "/compatibility/subjects/{subject}/versions",
    params(Verbose),
    request_body = Submission,
    responses((status = 200, body = Compatibility)),
)]
pub async fn test_subject(request: RegistryRequest, body: Bytes) -> Result<Json<Compatibility>> {
    compatibility(&request, &body).map(Json)
}

/// Tests a schema against one version.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    post,
    path = "/compatibility/subjects/{subject}/versions/{version}",
    params(("version" = String, Path, description = "A number, or `latest`."), Verbose),
    request_body = Submission,
    responses((status = 200, body = Compatibility)),
)]
pub async fn test_version(request: RegistryRequest, body: Bytes) -> Result<Json<Compatibility>> {
    compatibility(&request, &body).map(Json)
}

fn compatibility(request: &RegistryRequest, body: &[u8]) -> Result<Compatibility> {
    let subject = request.subject_of_client()?;
    let number = request.version_number()?;
    let submission = request.submission(body)?;
    let conflict = request.registry.read(|catalog| {
        let only = match catalog.version(&subject, number, false) {
            Err(error) if number.is_some() => return Err(error),
            found => found.ok().filter(|_| request.path.contains_key("version")),
        };
        catalog.conflict(&subject, &catalog.candidate(&submission)?.schema, only)
    })?;
    let is_compatible = conflict.is_none();
    Ok(Compatibility { is_compatible, messages: request.flag(Verbose).then(|| conflict.into_iter().collect()) })
}
