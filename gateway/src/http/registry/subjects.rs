//! Subjects, versions and compatibility tests.

use axum::Json;
use axum::body::Bytes;
use serde::Serialize;
use utoipa::ToSchema;
use wire::Operation;

use super::request::{
    Deleted, DeletedOnly, Format, Limit, Normalize, Permanent, RegistryRequest, Skip, SubjectPrefix, Verbose,
};
use super::schemas::SchemaVersion;
use crate::registry::{Error, Result, Submission};

#[derive(Serialize, ToSchema)]
pub struct SchemaId {
    id: i32,
    guid: String,
}

#[derive(Serialize, ToSchema)]
pub struct Compatibility {
    is_compatible: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    messages: Option<Vec<String>>,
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
    params(Deleted, Normalize, Format),
    request_body = Submission,
    responses((status = 200, body = SchemaVersion)),
)]
pub async fn look_up_schema(request: RegistryRequest, body: Bytes) -> Result<Json<SchemaVersion>> {
    let subject = request.subject_of_client()?;
    let submission = request.submission(&body)?;
    let deleted = request.flag(Deleted);
    request.registry.read(|catalog| {
        catalog.version(&subject, None, deleted)?;
        let found = catalog.find(&subject, &catalog.candidate(&subject, &submission)?.schema.digest, deleted);
        SchemaVersion::of(&request, catalog, &subject, found.ok_or(Error::NoSchema)?).map(Json)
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
    params(Normalize),
    request_body = Submission,
    responses((status = 200, body = SchemaId)),
)]
pub async fn register_schema(request: RegistryRequest, body: Bytes) -> Result<Json<SchemaId>> {
    let subject = request.subject(Operation::Write)?;
    let submission = request.submission(&body)?;
    let registered = request
        .registry
        .change(move |draft| draft.register(&subject, &submission).and_then(|id| draft.registration(id)))
        .await?;
    Ok(Json(SchemaId { id: registered.id, guid: registered.guid.to_string() }))
}

/// A version.
///
/// Needs `read` or `write` on the subject.
#[utoipa::path(
    get,
    path = "/subjects/{subject}/versions/{version}",
    params(("version" = String, Path, description = "A number, or `latest`."), Deleted, Format),
    responses((status = 200, body = SchemaVersion)),
)]
pub async fn show_version(request: RegistryRequest) -> Result<Json<SchemaVersion>> {
    request.by_version(|catalog, subject, version| SchemaVersion::of(&request, catalog, subject, version)).map(Json)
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
    params(("version" = String, Path, description = "A number, or `latest`."), Deleted, Format),
    responses((status = 200, body = Value)),
)]
pub async fn show_version_text(request: RegistryRequest) -> Result<String> {
    request.by_version(|catalog, _, (_, version)| request.text_of(catalog, catalog.schema(version.id)?))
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
    params(Verbose, Normalize),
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
    params(("version" = String, Path, description = "A number, or `latest`."), Verbose, Normalize),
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
        catalog.conflict(&subject, &catalog.candidate(&subject, &submission)?.schema, only)
    })?;
    let is_compatible = conflict.is_none();
    Ok(Compatibility { is_compatible, messages: request.flag(Verbose).then(|| conflict.into_iter().collect()) })
}
