//! Makes every node give the same answers: a request about a journal goes to its leader, and lists are gathered from
//! all nodes. The node that a client called has logged it in; the one that answers checks its permissions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header, request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Json, RequestPartsExt, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApiError, Caller, Node};
use crate::cluster::{LeaderWait, Rpc};
use crate::config::SINK_GROUP_PREFIX;
use crate::registry;
use crate::services::{groups, source};

/// Of a request or an answer that passes between nodes. Encoded, it must fit one call.
pub(super) const BODY_MAX_BYTES: usize = 11 << 20;
/// How long a read waits for a leader before this node answers as well as it can.
const READ_WAIT: Duration = Duration::from_secs(1);
const PASSED_ON: [header::HeaderName; 2] = [header::CONTENT_TYPE, header::ACCEPT];

/// A client's request, for the leader of `journal` or, without one, for any node's own part of a list.
#[derive(Serialize, Deserialize)]
pub struct Forwarded {
    journal: Option<String>,
    user: String,
    #[serde(default)]
    address: Option<IpAddr>,
    method: String,
    uri: String,
    content: Content,
}

#[derive(Serialize, Deserialize)]
pub struct Content {
    headers: BTreeMap<String, String>,
    /// In base64.
    body: String,
}

impl Rpc for Forwarded {
    const METHOD: &str = "http";
    /// `None` from a node that does not lead the journal.
    type Response = Option<(u16, Content)>;
}

/// Marks a request that came from another node, and must go no further.
#[derive(Clone)]
struct FromPeer;

/// This node's routes, once it serves them.
#[derive(Clone, Default)]
pub struct Routes(Arc<OnceLock<Served>>);

struct Served {
    router: Router,
    node: Arc<Node>,
    users: Arc<wire::Users>,
}

impl Routes {
    pub(super) fn open(&self, router: Router, node: Arc<Node>, users: Arc<wire::Users>) {
        self.0.get_or_init(|| Served { router, node, users });
    }

    pub async fn answer_peer(self, call: Forwarded) -> <Forwarded as Rpc>::Response {
        let Served { router, node, users } = self.0.get()?;
        if call.journal.is_some_and(|name| !node.leaders.is_here(&name)) {
            return None;
        }
        let caller = Caller(users.vouched_for(call.address, &call.user)?);
        let request = Request::builder().method(&*call.method).uri(call.uri).extension(caller).extension(FromPeer);
        let (headers, body) = call.content.decode()?;
        let mut request = request.body(Body::from(body)).ok()?;
        *request.headers_mut() = headers;
        let Ok(response) = TowerToHyperService::new(router.clone()).call(request).await;
        let (head, body) = response.into_parts();
        Some((head.status.as_u16(), Content::encode(&head.headers, &to_bytes(body, BODY_MAX_BYTES).await.ok()?)))
    }
}

impl Content {
    fn encode(headers: &HeaderMap, body: &[u8]) -> Self {
        let text = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
        let headers = PASSED_ON.iter().filter_map(|name| Some((name.to_string(), text(name)?)));
        Self { headers: headers.collect(), body: BASE64_STANDARD.encode(body) }
    }

    fn decode(self) -> Option<(HeaderMap, Vec<u8>)> {
        let headers = self.headers.into_iter().map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        Some((
            headers.collect::<Option<Vec<(header::HeaderName, _)>>>()?.into_iter().collect(),
            BASE64_STANDARD.decode(self.body).ok()?,
        ))
    }
}

/// A request that can be made more than once.
struct BufferedRequest {
    head: request::Parts,
    body: Bytes,
    caller: Caller,
}

impl BufferedRequest {
    async fn read(mut head: request::Parts, body: Body) -> Result<Self, ApiError> {
        let caller = head.extract().await?;
        let large = |_| ApiError(StatusCode::PAYLOAD_TOO_LARGE, "the request is cut off, or too large".into());
        Ok(Self { head, body: to_bytes(body, BODY_MAX_BYTES).await.map_err(large)?, caller })
    }

    fn for_peer(&self, journal: Option<&str>) -> Forwarded {
        Forwarded {
            journal: journal.map(str::to_owned),
            user: self.caller.0.name().to_owned(),
            address: self.caller.0.address(),
            method: self.head.method.to_string(),
            uri: self.head.uri.to_string(),
            content: Content::encode(&self.head.headers, &self.body),
        }
    }

    async fn answer_here(self, next: Next) -> Response {
        next.run(Request::from_parts(self.head, self.body.into())).await
    }
}

/// For the routes under `/v1`.
pub(super) async fn by_route(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    if !node.leaders.is_clustered() || request.extensions().get::<FromPeer>().is_some() {
        return next.run(request).await;
    }
    let (mut head, body) = request.into_parts();
    let name = head.extract::<Path<Vec<String>>>().await.ok().and_then(|Path(all)| all.into_iter().next());
    let uri = head.uri.clone();
    let journal = match (&uri.path().split('/').collect::<Vec<_>>()[..], name) {
        (["", "v1", list @ ("sources" | "groups" | "sinks" | "syncs")], _) => {
            return gather(&node, list, head, body, next).await.into_response();
        }
        (["", "v1", "sources", ..], Some(name)) => node.sources.known(&name).map(|_| source::journal_name(&name)),
        (["", "v1", "groups", ..], Some(name)) => Some(groups::journal_name(node.groups.shard_of(&name))),
        (["", "v1", "sinks", ..], Some(name)) => {
            Some(groups::journal_name(node.groups.shard_of(&format!("{SINK_GROUP_PREFIX}{name}"))))
        }
        (["", "v1", "topics", ..], Some(name)) if matches!(head.method, Method::POST | Method::DELETE) => {
            node.sources.find_topic(&name).map(|(topic, _)| topic.journal().name().to_owned())
        }
        (["", "v1", "topics", _, "offsets"], Some(name)) => {
            let stored = node.topics.readable(&name).and_then(|topic| node.sources.find_topic(topic.stored().name()));
            stored.map(|(topic, _)| topic.journal().name().to_owned())
        }
        _ => None,
    };
    match journal {
        Some(journal) => to_leader(&node, &journal, head, body, next).await.into_response(),
        None => next.run(Request::from_parts(head, body)).await,
    }
}

pub(super) async fn to_registry(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    if !node.leaders.is_clustered() || request.extensions().get::<FromPeer>().is_some() {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    to_leader(&node, registry::JOURNAL, head, body, next).await.into_response()
}

async fn to_leader(
    node: &Node,
    journal: &str,
    head: request::Parts,
    body: Body,
    next: Next,
) -> Result<Response, ApiError> {
    let request = BufferedRequest::read(head, body).await?;
    let (call, is_read) = (request.for_peer(Some(journal)), request.head.method == Method::GET);
    // Without a leader, a node can still tell a source's state, and read its copy of the registry.
    let has_own_answer =
        is_read && (journal == registry::JOURNAL || request.head.uri.path().starts_with("/v1/sources/"));
    let tries = if has_own_answer { LeaderWait::within(READ_WAIT) } else { LeaderWait::through_a_takeover() };
    let unavailable = |text: &str| ApiError(StatusCode::SERVICE_UNAVAILABLE, format!("the journal {journal} {text}"));
    while !node.leaders.is_here(journal) {
        // A command must not be carried out twice, so it is sent only to a leader that has just answered.
        if is_read || node.leaders.answers_for(journal).await {
            match node.leaders.ask(journal, &call).await {
                Some(Some(answer)) => return respond(answer).ok_or_else(|| unavailable("gave a malformed answer")),
                None if !is_read => return Err(unavailable("lost its leader, which may have carried this out")),
                Some(None) | None => {}
            }
        }
        if !tries.again().await {
            if has_own_answer {
                break;
            }
            return Err(unavailable("has no leader at the moment; see GET /v1/cluster, and try again"));
        }
    }
    Ok(request.answer_here(next).await)
}

/// What the leader of `journal` answers to a GET by `caller`, for a route that needs a second journal.
pub(super) async fn get_from_leader(
    node: &Node,
    journal: &str,
    caller: &Caller,
    uri: String,
) -> Result<Value, ApiError> {
    let call = Forwarded {
        journal: Some(journal.to_owned()),
        user: caller.0.name().to_owned(),
        address: caller.0.address(),
        method: Method::GET.to_string(),
        uri,
        content: Content::encode(&HeaderMap::new(), &[]),
    };
    let answer = node.leaders.ask(journal, &call).await.flatten().and_then(|(status, content)| {
        Some((StatusCode::from_u16(status).ok()?, serde_json::from_slice::<Value>(&content.decode()?.1).ok()?))
    });
    match answer {
        Some((StatusCode::OK, body)) => Ok(body),
        Some((status, body)) => Err(ApiError(status, body["error"].as_str().unwrap_or_default().to_owned())),
        None => {
            Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, "the topic has no leader at the moment; try again".into()))
        }
    }
}

fn respond((status, content): (u16, Content)) -> Option<Response> {
    let (headers, body) = content.decode()?;
    Some((StatusCode::from_u16(status).ok()?, headers, body).into_response())
}

/// Joins the lists under `key`, by the `name` of their entries. Of a source or a sink, its leader's entry counts.
async fn gather(node: &Node, key: &str, head: request::Parts, body: Body, next: Next) -> Result<Response, ApiError> {
    let request = BufferedRequest::read(head, body).await?;
    let call = request.for_peer(None);
    let (own, others) = tokio::join!(request.answer_here(next), node.leaders.ask_others(&call));
    if !own.status().is_success() {
        return Ok(own);
    }
    let own = to_bytes(own.into_body(), usize::MAX).await.unwrap_or_default();
    let mut own: Value = serde_json::from_slice(&own).unwrap_or_default();
    let others = others.into_iter().filter_map(|answer| serde_json::from_slice(&answer?.1.decode()?.1).ok());
    let mut entries = BTreeMap::new();
    for mut part in [own.clone()].into_iter().chain(others) {
        let Some(Value::Array(list)) = part.get_mut(key).map(Value::take) else { continue };
        for entry in list {
            let name = entry["name"].as_str().unwrap_or_default().to_owned();
            let leader = node.leaders.leader_of(&source::journal_name(&name));
            if entries.get(&name).is_none_or(|known: &Value| known["state"] == "waiting")
                || leader.is_some_and(|leader| entry["node"] == leader.0)
            {
                entries.insert(name, entry);
            }
        }
    }
    if let Some(list) = own.get_mut(key) {
        *list = entries.into_values().collect();
    }
    Ok(Json(own).into_response())
}
