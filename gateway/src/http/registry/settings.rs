//! Compatibility levels and modes, of the whole registry and of single subjects.

use axum::Json;
use axum::body::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use wire::{Operation, Resource};

use super::request::{DefaultToGlobal, Force, RegistryRequest, parse_body, refuse_rules};
use crate::registry::{Change, Error, Level, Mode, Result, SchemaCatalog, Scope, check_subject};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LevelSetting {
    #[serde(skip_serializing_if = "Option::is_none")]
    compatibility: Option<Level>,
    /// Every request is taken to have `normalize=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    normalize: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CurrentLevel {
    compatibility_level: Level,
    #[serde(skip_serializing_if = "Option::is_none")]
    normalize: Option<bool>,
}

impl CurrentLevel {
    fn of(catalog: &SchemaCatalog, scope: &Scope) -> Self {
        Self { compatibility_level: catalog.level(scope), normalize: catalog.normalizes(scope) }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModeSetting {
    mode: Mode,
}

/// Gives the registry's compatibility level.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/config", responses((status = 200, body = CurrentLevel)))]
pub async fn show_global_level(request: RegistryRequest) -> Result<Json<CurrentLevel>> {
    show_level(&request)
}

/// Sets the registry's compatibility level.
///
/// Needs `alter` on the cluster.
#[utoipa::path(put, path = "/config", request_body = LevelSetting, responses((status = 200, body = LevelSetting)))]
pub async fn set_global_level(request: RegistryRequest, body: Bytes) -> Result<Json<LevelSetting>> {
    set_level(&request, &body).await
}

/// Resets the registry's compatibility level.
///
/// Needs `alter` on the cluster.
#[utoipa::path(delete, path = "/config", responses((status = 200, body = CurrentLevel)))]
pub async fn reset_global_level(request: RegistryRequest) -> Result<Json<CurrentLevel>> {
    reset_level(&request).await
}

/// Gives a subject's compatibility level.
///
/// Needs `read` on the subject.
#[utoipa::path(
    get,
    path = "/config/{subject}",
    params(DefaultToGlobal),
    responses((status = 200, body = CurrentLevel)),
)]
pub async fn show_subject_level(request: RegistryRequest) -> Result<Json<CurrentLevel>> {
    show_level(&request)
}

/// Sets a subject's compatibility level.
///
/// Needs `alter` on the subject.
#[utoipa::path(
    put,
    path = "/config/{subject}",
    request_body = LevelSetting,
    responses((status = 200, body = LevelSetting)),
)]
pub async fn set_subject_level(request: RegistryRequest, body: Bytes) -> Result<Json<LevelSetting>> {
    set_level(&request, &body).await
}

/// Resets a subject's compatibility level.
///
/// Needs `alter` on the subject.
#[utoipa::path(delete, path = "/config/{subject}", responses((status = 200, body = CurrentLevel)))]
pub async fn reset_subject_level(request: RegistryRequest) -> Result<Json<CurrentLevel>> {
    reset_level(&request).await
}

/// Gives the registry's mode.
///
/// Needs `describe` on the cluster.
#[utoipa::path(get, path = "/mode", responses((status = 200, body = ModeSetting)))]
pub async fn show_global_mode(request: RegistryRequest) -> Result<Json<ModeSetting>> {
    show_mode(&request)
}

/// Sets the registry's mode.
///
/// Needs `alter` on the cluster.
#[utoipa::path(
    put,
    path = "/mode",
    params(Force),
    request_body = ModeSetting,
    responses((status = 200, body = ModeSetting)),
)]
pub async fn set_global_mode(request: RegistryRequest, body: Bytes) -> Result<Json<ModeSetting>> {
    set_mode(&request, &body).await
}

/// Resets the registry's mode.
///
/// Needs `alter` on the cluster.
#[utoipa::path(delete, path = "/mode", responses((status = 200, body = ModeSetting)))]
pub async fn reset_global_mode(request: RegistryRequest) -> Result<Json<ModeSetting>> {
    reset_mode(&request).await
}

/// Gives a subject's mode.
///
/// Needs `read` on the subject.
#[utoipa::path(get, path = "/mode/{subject}", params(DefaultToGlobal), responses((status = 200, body = ModeSetting)))]
pub async fn show_subject_mode(request: RegistryRequest) -> Result<Json<ModeSetting>> {
    show_mode(&request)
}

/// Sets a subject's mode.
///
/// Needs `alter` on the subject.
#[utoipa::path(
    put,
    path = "/mode/{subject}",
    params(Force),
    request_body = ModeSetting,
    responses((status = 200, body = ModeSetting)),
)]
pub async fn set_subject_mode(request: RegistryRequest, body: Bytes) -> Result<Json<ModeSetting>> {
    set_mode(&request, &body).await
}

/// Resets a subject's mode.
///
/// Needs `alter` on the subject.
#[utoipa::path(delete, path = "/mode/{subject}", responses((status = 200, body = ModeSetting)))]
pub async fn reset_subject_mode(request: RegistryRequest) -> Result<Json<ModeSetting>> {
    reset_mode(&request).await
}

fn scope(request: &RegistryRequest, on_subject: Operation, on_cluster: Operation) -> Result<Scope> {
    match request.path.get("subject") {
        Some(subject) => {
            request.caller.authorize(on_subject, Resource::Subject(subject))?;
            check_subject(subject).map(|()| Some(subject.clone()))
        }
        None => Ok(request.caller.authorize(on_cluster, Resource::Cluster).map(|()| None)?),
    }
}

fn scope_to_read(request: &RegistryRequest) -> Result<Scope> {
    scope(request, Operation::Read, Operation::Describe)
}

fn scope_to_alter(request: &RegistryRequest) -> Result<Scope> {
    scope(request, Operation::Alter, Operation::Alter)
}

/// A setting's word may be in any letter case.
fn parse_setting<T: DeserializeOwned>(body: &[u8], invalid: Error) -> Result<T> {
    let Value::Object(mut fields) = parse_body(body)? else { return Err(invalid) };
    ["defaultRuleSet", "overrideRuleSet"].iter().filter_map(|key| fields.get(*key)).try_for_each(refuse_rules)?;
    for value in fields.values_mut() {
        if let Value::String(word) = value {
            word.make_ascii_uppercase();
        }
    }
    serde_json::from_value(Value::Object(fields)).map_err(|_| invalid)
}

fn has_settings(catalog: &SchemaCatalog, scope: &Scope) -> bool {
    catalog.levels.contains_key(scope) || catalog.normalizing.contains_key(scope)
}

fn show_level(request: &RegistryRequest) -> Result<Json<CurrentLevel>> {
    let scope = scope_to_read(request)?;
    request.registry.read(|catalog| match &scope {
        Some(subject) if !has_settings(catalog, &scope) && !request.flag(DefaultToGlobal) => {
            Err(Error::NoLevel(subject.clone()))
        }
        _ => Ok(Json(CurrentLevel::of(catalog, &scope))),
    })
}

async fn set_level(request: &RegistryRequest, body: &[u8]) -> Result<Json<LevelSetting>> {
    let scope = scope_to_alter(request)?;
    let setting: LevelSetting = parse_setting(body, Error::InvalidLevel)?;
    if setting.compatibility.is_none() && setting.normalize.is_none() {
        return Err(Error::InvalidLevel);
    }
    let set = request.registry.change(move |draft| {
        draft.check_writable(scope.as_deref())?;
        if setting.compatibility.is_some() {
            draft.record(Change::Level(scope.clone(), setting.compatibility));
        }
        if setting.normalize.is_some() {
            draft.record(Change::Normalize(scope, setting.normalize));
        }
        Ok(Json(setting))
    });
    set.await
}

async fn reset_level(request: &RegistryRequest) -> Result<Json<CurrentLevel>> {
    let scope = scope_to_alter(request)?;
    let reset = request.registry.change(move |draft| {
        if let Some(subject) = scope.as_ref().filter(|_| !has_settings(draft, &scope)) {
            return Err(Error::NoSubject(subject.clone()));
        }
        draft.check_writable(scope.as_deref())?;
        let former = CurrentLevel::of(draft, &scope);
        draft.record(Change::Level(scope.clone(), None));
        draft.record(Change::Normalize(scope, None));
        Ok(Json(former))
    });
    reset.await
}

fn show_mode(request: &RegistryRequest) -> Result<Json<ModeSetting>> {
    let scope = scope_to_read(request)?;
    request.registry.read(|catalog| match &scope {
        Some(subject) if !catalog.modes.contains_key(&scope) && !request.flag(DefaultToGlobal) => {
            Err(Error::NoMode(subject.clone()))
        }
        _ => Ok(Json(ModeSetting { mode: catalog.mode(&scope) })),
    })
}

async fn set_mode(request: &RegistryRequest, body: &[u8]) -> Result<Json<ModeSetting>> {
    let scope = scope_to_alter(request)?;
    let ModeSetting { mode } = parse_setting(body, Error::InvalidMode)?;
    let is_forced = request.flag(Force);
    let set = request.registry.change(move |draft| {
        let is_live = |subject: &String| draft.version(subject, None, false).is_ok();
        let has_schemas = || scope.as_ref().map_or_else(|| draft.subjects.keys().any(is_live), is_live);
        if mode == Mode::Import && draft.mode(&scope) != mode && !is_forced && has_schemas() {
            return Err(Error::NotPermitted("Cannot import since found existing subjects: set force=true".into()));
        }
        draft.record(Change::Mode(scope, Some(mode)));
        Ok(Json(ModeSetting { mode }))
    });
    set.await
}

async fn reset_mode(request: &RegistryRequest) -> Result<Json<ModeSetting>> {
    let scope = scope_to_alter(request)?;
    let reset = request.registry.change(move |draft| {
        if let Some(subject) = scope.as_ref().filter(|_| !draft.modes.contains_key(&scope)) {
            return Err(Error::NoSubject(subject.clone()));
        }
        let mode = draft.mode(&scope);
        draft.record(Change::Mode(scope, None));
        Ok(Json(ModeSetting { mode }))
    });
    reset.await
}
