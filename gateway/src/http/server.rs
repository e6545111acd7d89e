//! HTTP connections, and the login that every request passes before it reaches a route.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tokio::time::timeout;
use wire::{Accepted, Limits, Listener, LoginError, Principal, Users};

use super::metrics::ResponseCounts;
use super::{ApiError, Caller, Site};

/// Probes have no credentials.
const OPEN_PATHS: [&str; 2] = ["/healthz", "/readyz"];
/// The most that a request's line and headers may take.
const HEAD_MAX_BYTES: usize = 64 << 10;
/// Longer than any route waits, so it ends only a request whose body does not arrive.
const REQUEST_TIME_MAX: std::time::Duration = std::time::Duration::from_secs(140);

pub struct Server {
    pub listener: Listener<()>,
    pub users: Arc<Users>,
    pub limits: Limits,
    pub site: Site,
}

impl Server {
    /// Serves for as long as it is polled.
    pub(super) async fn serve(self, routes: Router, responses: ResponseCounts) {
        let Self { listener, users, limits, site } = self;
        let site = Arc::new(site);
        let mut protocol = http1::Builder::new();
        protocol.timer(TokioTimer::new()).header_read_timeout(limits.idle).max_buf_size(HEAD_MAX_BYTES);
        let serve = move |(), Accepted { stream, peer, certified_names }| {
            let client = Client {
                peer: peer.ip(),
                certified_names,
                site: site.clone(),
                users: users.clone(),
                routes: routes.clone(),
            };
            let responses = responses.clone();
            let service = service_fn(move |request| {
                let responses = responses.clone();
                client.clone().answer(request).inspect_ok(move |response| responses.count(response.status()))
            });
            let connection = protocol.serve_connection(TokioIo::new(stream), service);
            async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%peer, %error, "lost an HTTP connection");
                }
            }
        };
        wire::accept(&[listener], &limits, &mut JoinSet::new(), serve).await;
    }
}

#[derive(Clone)]
struct Client {
    peer: IpAddr,
    /// Looked up for each request, since users change.
    certified_names: Vec<String>,
    site: Arc<Site>,
    users: Arc<Users>,
    routes: Router,
}

impl Client {
    async fn answer(self, mut request: Request<Incoming>) -> Result<Response, Infallible> {
        // Confluent's Java client ends some paths in a slash.
        if let Some(uri) = without_last_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        if !OPEN_PATHS.contains(&request.uri().path()) {
            if let Err(error) = self.site.check(request.method(), request.headers(), self.users.is_empty()) {
                return Ok(error.into_response());
            }
            match self.log_in(request.headers_mut().remove(header::AUTHORIZATION)).await {
                Ok(principal) => drop(request.extensions_mut().insert(Caller(principal))),
                Err(error) => {
                    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="logweir", charset="UTF-8""#)];
                    // A client that has not logged in does not get to hold a connection.
                    return Ok((challenge, [(header::CONNECTION, "close")], error).into_response());
                }
            }
        }
        let change = request.extensions().get::<Caller>().cloned().zip(change_of(&request));
        let late = ApiError(StatusCode::REQUEST_TIMEOUT, "the request took too long".into());
        let answer = timeout(REQUEST_TIME_MAX, TowerToHyperService::new(self.routes).call(request)).await;
        let Ok(response) = answer.unwrap_or_else(|_| Ok(late.into_response()));
        if let Some((caller, change)) = change.filter(|_| response.status().is_success()) {
            caller.0.log_change(format_args!("{change}"));
        }
        Ok(response)
    }

    async fn log_in(&self, authorization: Option<HeaderValue>) -> Result<Arc<Principal>, ApiError> {
        let absent =
            || ApiError(StatusCode::UNAUTHORIZED, "give a user and a password, by Basic authentication".into());
        let Some(authorization) = authorization.filter(|_| !self.users.is_empty()) else {
            return self.users.recognize(self.peer, &self.certified_names).ok_or_else(absent);
        };
        let (scheme, credentials) =
            authorization.to_str().ok().and_then(|text| text.split_once(' ')).ok_or_else(absent)?;
        let outcome = if scheme.eq_ignore_ascii_case("bearer") {
            self.users.log_in_by_token(self.peer, credentials.trim()).await
        } else {
            let decoded =
                BASE64_STANDARD.decode(credentials.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
            let credentials = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(absent)?;
            let (name, password) = credentials.split_once(':').ok_or_else(absent)?;
            self.users.log_in(self.peer, name, password.as_bytes()).await
        };
        outcome.map_err(|error| {
            let is_limited = error == LoginError::TooMany;
            ApiError(
                if is_limited { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::UNAUTHORIZED },
                error.to_string(),
            )
        })
    }
}

fn without_last_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| !path.is_empty())?;
    uri.query().map_or_else(|| path.parse(), |query| format!("{path}?{query}").parse()).ok()
}

/// What a request changes, for the log. The registry also takes its questions by POST, and a sync logs only what it moves.
fn change_of<B>(request: &Request<B>) -> Option<String> {
    let path = Vec::from_iter(request.uri().path().split('/'));
    let is_question = request.method() == Method::POST
        && matches!(path[..], ["", "compatibility", ..] | ["", "subjects", _] | ["", "v1", "groups", _, "places"]);
    (!request.method().is_safe() && !is_question)
        .then(|| format!("{} {:?}", request.method(), request.uri().to_string()))
}
