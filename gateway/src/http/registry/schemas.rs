//! Schemas, by id and by GUID.

use std::collections::BTreeSet;

use axum::Json;
use events::format::SchemaKind;
use serde::Serialize;
use utoipa::ToSchema;

use super::request::{Deleted, Format, LatestOnly, Limit, RegistryRequest, Skip, SubjectPrefix};
use crate::registry::{Reference, Result, SchemaCatalog, Stored, Version, schema_types};

#[derive(Serialize, ToSchema)]
pub struct SchemaText {
    guid: String,
    /// Absent for Avro.
    #[serde(rename = "schemaType", skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = schema_types)]
    kind: Option<SchemaKind>,
    schema: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    references: Vec<Reference>,
}

impl SchemaText {
    fn of(request: &RegistryRequest, catalog: &SchemaCatalog, stored: &Stored) -> Result<Self> {
        Ok(Self {
            guid: stored.guid().to_string(),
            kind: Some(stored.kind).filter(|kind| *kind != SchemaKind::Avro),
            schema: request.text_of(catalog, stored)?,
            references: stored.references.clone(),
        })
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
    pub(super) fn of(
        request: &RegistryRequest,
        catalog: &SchemaCatalog,
        subject: &str,
        (number, version): (i32, Version),
    ) -> Result<Self> {
        let text = SchemaText::of(request, catalog, catalog.schema(version.id)?)?;
        Ok(Self { text, subject: subject.to_owned(), version: number, id: version.id })
    }
}

#[derive(Serialize, ToSchema)]
pub struct SubjectVersion {
    subject: String,
    version: i32,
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
pub async fn list_schemas(mut request: RegistryRequest) -> Result<Json<Vec<SchemaVersion>>> {
    // One request must not compile every schema.
    request.ignore(Format);
    let count = if request.flag(LatestOnly) { 1 } else { usize::MAX };
    request.registry.read(|catalog| {
        let all = request.subjects(catalog).flat_map(|subject| {
            let versions: Vec<_> = catalog.versions(subject, request.flag(Deleted)).rev().take(count).collect();
            versions.into_iter().rev().map(move |version| (subject, version))
        });
        let page = request.page(all).0.into_iter();
        page.map(|(subject, version)| SchemaVersion::of(&request, catalog, subject, version))
            .collect::<Result<_>>()
            .map(Json)
    })
}

/// The kinds of schema.
#[utoipa::path(get, path = "/schemas/types", responses((status = 200, body = Vec<String>)))]
pub async fn list_schema_types(_: RegistryRequest) -> Json<Vec<String>> {
    Json(SchemaKind::ALL.map(|kind| kind.name().to_owned()).into())
}

/// A schema.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/ids/{id}",
    params(("id" = i32, Path), Format),
    responses((status = 200, body = SchemaText)),
)]
pub async fn show_schema(request: RegistryRequest) -> Result<Json<SchemaText>> {
    request.by_id(|catalog, _, stored| SchemaText::of(&request, catalog, stored)).map(Json)
}

/// A schema, by the GUID that a record's header has.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/guids/{guid}",
    params(("guid" = String, Path), Format),
    responses((status = 200, body = SchemaText)),
)]
pub async fn show_schema_by_guid(request: RegistryRequest) -> Result<Json<SchemaText>> {
    show_schema(request).await
}

/// A schema's text.
///
/// Needs `read` or `write` on one of its subjects.
#[utoipa::path(
    get,
    path = "/schemas/ids/{id}/schema",
    params(("id" = i32, Path), Format),
    responses((status = 200, body = Value)),
)]
pub async fn show_schema_text(request: RegistryRequest) -> Result<String> {
    request.by_id(|catalog, _, stored| request.text_of(catalog, stored))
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
        Ok(request.page(subjects.into_iter().filter(|subject| request.may_read(subject)).cloned()))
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
        Ok(request.page(uses.map(|(subject, version)| SubjectVersion { subject: subject.clone(), version: *version })))
    })
}
