//! The routes of compatibility levels and modes, of the whole registry and of single subjects.

use axum::body::Bytes;
use axum::routing::get;
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wire::{Operation, Resource};

use super::catalog::{Change, Level, Mode, Scope};
use super::routes::{Answer, Call, parsed};
use super::rules::check_subject;
use super::{Error, Registry, Result};

pub fn routes() -> Router<Registry> {
    let level = get(show_level).put(set_level).delete(reset_level);
    let mode = get(show_mode).put(set_mode).delete(reset_mode);
    Router::new()
        .route("/config", level.clone())
        .route("/config/{subject}", level)
        .route("/mode", mode.clone())
        .route("/mode/{subject}", mode)
}

fn scope(call: &Call, on_subject: Operation, on_cluster: Operation) -> Result<Scope> {
    match call.path.get("subject") {
        Some(subject) => {
            call.caller.authorize(on_subject, Resource::Subject(subject))?;
            check_subject(subject).map(|()| Some(subject.clone()))
        }
        None => Ok(call.caller.authorize(on_cluster, Resource::Cluster).map(|()| None)?),
    }
}

fn scope_to_read(call: &Call) -> Result<Scope> {
    scope(call, Operation::Read, Operation::Describe)
}

fn scope_to_alter(call: &Call) -> Result<Scope> {
    scope(call, Operation::Alter, Operation::Alter)
}

/// One of the body's fields, in any letter case.
fn word<T: DeserializeOwned>(body: &[u8], field: &str, invalid: Error) -> Result<T> {
    let word = parsed::<Value>(body)?.get(field).and_then(Value::as_str).map(str::to_ascii_uppercase);
    serde_json::from_value(word.into()).map_err(|_| invalid)
}

async fn show_level(call: Call) -> Answer {
    let scope = scope_to_read(&call)?;
    call.registry.read(|catalog| match &scope {
        Some(subject) if !catalog.levels.contains_key(&scope) && !call.flag("defaultToGlobal") => {
            Err(Error::NoLevel(subject.clone()))
        }
        _ => Ok(Json(json!({ "compatibilityLevel": catalog.level(&scope) }))),
    })
}

async fn set_level(call: Call, body: Bytes) -> Answer {
    let (scope, level) = (scope_to_alter(&call)?, word::<Level>(&body, "compatibility", Error::InvalidLevel)?);
    let set = call.registry.change(move |draft| {
        draft.check_writable(scope.as_deref())?;
        draft.record(Change::Level(scope, Some(level)));
        Ok(Json(json!({ "compatibility": level })))
    });
    set.await
}

async fn reset_level(call: Call) -> Answer {
    let scope = scope_to_alter(&call)?;
    let reset = call.registry.change(move |draft| {
        if let Some(subject) = scope.as_ref().filter(|_| !draft.levels.contains_key(&scope)) {
            return Err(Error::NoSubject(subject.clone()));
        }
        draft.check_writable(scope.as_deref())?;
        let level = draft.level(&scope);
        draft.record(Change::Level(scope, None));
        Ok(Json(json!({ "compatibilityLevel": level })))
    });
    reset.await
}

async fn show_mode(call: Call) -> Answer {
    let scope = scope_to_read(&call)?;
    call.registry.read(|catalog| match &scope {
        Some(subject) if !catalog.modes.contains_key(&scope) && !call.flag("defaultToGlobal") => {
            Err(Error::NoMode(subject.clone()))
        }
        _ => Ok(Json(json!({ "mode": catalog.mode(&scope) }))),
    })
}

async fn set_mode(call: Call, body: Bytes) -> Answer {
    let (scope, mode) = (scope_to_alter(&call)?, word::<Mode>(&body, "mode", Error::InvalidMode)?);
    let is_forced = call.flag("force");
    let set = call.registry.change(move |draft| {
        let is_live = |subject: &String| draft.version(subject, None, false).is_ok();
        let has_schemas = || scope.as_ref().map_or_else(|| draft.subjects.keys().any(is_live), is_live);
        if mode == Mode::Import && draft.mode(&scope) != mode && !is_forced && has_schemas() {
            return Err(Error::NotPermitted("Cannot import since found existing subjects: set force=true".into()));
        }
        draft.record(Change::Mode(scope, Some(mode)));
        Ok(Json(json!({ "mode": mode })))
    });
    set.await
}

async fn reset_mode(call: Call) -> Answer {
    let scope = scope_to_alter(&call)?;
    let reset = call.registry.change(move |draft| {
        if let Some(subject) = scope.as_ref().filter(|_| !draft.modes.contains_key(&scope)) {
            return Err(Error::NoSubject(subject.clone()));
        }
        let mode = draft.mode(&scope);
        draft.record(Change::Mode(scope, None));
        Ok(Json(json!({ "mode": mode })))
    });
    reset.await
}
