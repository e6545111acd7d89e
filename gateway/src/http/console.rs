//! The console's files, which are part of the binary.

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::ApiError;
use super::error::not_found;

/// Nothing but the console's own files runs or loads, no string can become markup, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "api.js",
    "browser.js",
    "chart.js",
    "cluster.js",
    "dom.js",
    "flow.js",
    "format.js",
    "groups.js",
    "health.js",
    "icon.svg",
    "index.html",
    "main.js",
    "overview.js",
    "pages.css",
    "parts.css",
    "parts.js",
    "poll.js",
    "preview.js",
    "records.js",
    "schemas.js",
    "shell.css",
    "sources.js",
    "topics.js",
];

#[derive(Serialize, ToSchema)]
struct EmptyObject {}

/// The console, or the registry's empty object for a client that accepts only JSON.
///
/// Clients of the schema registry, which shares the address, probe it here.
#[utoipa::path(
    get,
    path = "/",
    responses((status = 200, content((String = "text/html"), (EmptyObject = "application/json")))),
)]
pub(super) async fn console(headers: HeaderMap) -> Result<Response, ApiError> {
    let accepts =
        |kind| headers.get(header::ACCEPT).is_some_and(|all| all.to_str().is_ok_and(|all| all.contains(kind)));
    if accepts("json") && !accepts("html") {
        return Ok(Json(EmptyObject {}).into_response());
    }
    console_file(Path("index.html".to_owned())).await
}

/// A file of the console.
#[utoipa::path(get, path = "/console/{file}", responses((status = 200, body = String, content_type = "*/*")))]
pub(super) async fn console_file(Path(name): Path<String>) -> Result<Response, ApiError> {
    let found = FILES.iter().find(|(each, _)| *each == name);
    let (_, text) = found.ok_or_else(|| not_found(format!("the console has no file `{name}`")))?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, no module of the old release may meet one of the new.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
