//! Kubernetes Leases, with the verbs get, list, watch, create, patch and delete in one namespace.
//!
//! A session is the Lease `<cluster>.node-<id>`, for as long as that exists and names it as its holder. Kubernetes
//! expires nothing: a node that has seen no write to it for a whole lease deletes it, on condition that there has still
//! been none. The times in a Lease are for people, and are never read. The Lease of a name is not renewed, and is free
//! when the session that it names has ended. The Lease `<cluster>.bucket` has no holder, and stays.
//!
//! The client is ours because it needs one kind of object. `kube` and `k8s-openapi` would add the types of the whole API
//! to the build, and the rule above, which trusts no clock, would still have to be written here.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use async_trait::async_trait;
use futures::stream::{BoxStream, StreamExt};
use ids::NodeId;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use xxhash_rust::xxh3::xxh3_128;

use super::backend::{Backend, Binding, Change, Error, Record, Revision};
use super::http::{Answer, Http};
use crate::client_tls::ClientTls;
use crate::config::{KubernetesConfig, read_text};

const CLUSTER_LABEL: &str = "logweir/cluster";
const RECORD_ANNOTATION: &str = "logweir/record";
/// How much of a lease's name is kept, for people, in the name of its object.
const READABLE_MAX_CHARS: usize = 64;
const WATCH_SECONDS: &str = "300";
const NOT_IN_POD: &str = "outside a pod, set `url`, `namespace`, `token_file` and `ca` under `cluster.kubernetes`";

pub(super) struct Kubernetes {
    http: Http,
    cluster: String,
    namespace: String,
    token_file: PathBuf,
}

/// A Lease, a list of them, or the status that ends a watch.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    items: Vec<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    annotations: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event {
    Added(Object),
    Modified(Object),
    Deleted(Object),
    Error { message: String },
}

impl Object {
    fn revision(&self) -> Result<Revision, Error> {
        self.metadata.resource_version.parse().map_err(|_| Error::Malformed("a resourceVersion is no number".into()))
    }

    fn content(&self) -> &str {
        self.metadata.annotations.get(RECORD_ANNOTATION).and_then(Value::as_str).unwrap_or_default()
    }

    fn record(&self) -> Result<Record, Error> {
        Record::decode(&self.metadata.name, self.content().as_bytes())
    }

    fn change(self) -> Result<Change, Error> {
        Ok(Change { revision: self.revision()?, record: self.record().ok(), key: self.metadata.name })
    }
}

impl Event {
    fn change(self) -> Result<Change, Error> {
        match self {
            Self::Added(lease) | Self::Modified(lease) => lease.change(),
            Self::Deleted(lease) => Ok(Change { record: None, ..lease.change()? }),
            Self::Error { message } => Err(Error::Refused(message)),
        }
    }
}

impl Kubernetes {
    pub fn new(config: &KubernetesConfig, cluster: &str, timeout: Duration) -> anyhow::Result<Self> {
        let url = config.url.clone().or_else(url_in_pod);
        let url = url.with_context(|| format!("KUBERNETES_SERVICE_HOST names no API server; {NOT_IN_POD}"))?;
        let namespace = config.namespace.clone().map_or_else(|| read_text(&config.namespace_file), Ok);
        let namespace = namespace.context(NOT_IN_POD)?;
        read_text(&config.token_file).context(NOT_IN_POD)?;
        let tls = ClientTls { ca: Some(config.ca.clone()), identity: None };
        Ok(Self {
            http: Http::new(vec![url], Some(tls), timeout).context(NOT_IN_POD)?,
            cluster: cluster.to_owned(),
            namespace: namespace.trim().to_owned(),
            token_file: config.token_file.clone(),
        })
    }

    fn member_key(&self, node_id: NodeId) -> String {
        format!("{}.node-{node_id}", self.cluster)
    }

    fn lease_key(&self, name: &str) -> String {
        let readable = name.chars().take(READABLE_MAX_CHARS);
        let readable: String = readable.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        format!("{}.lease-{}-{:032x}", self.cluster, readable.to_ascii_lowercase(), xxh3_128(name.as_bytes()))
    }

    fn binding_key(&self) -> String {
        format!("{}.bucket", self.cluster)
    }

    fn held_object(&self, key: &str, record: &Record) -> Result<Value, Error> {
        let spec =
            json!({"holderIdentity": holder(record), "leaseDurationSeconds": record.lease_seconds, "renewTime": now()});
        self.object(key, record, spec)
    }

    fn object(&self, key: &str, content: &impl Serialize, spec: Value) -> Result<Value, Error> {
        Ok(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": key,
                "labels": {CLUSTER_LABEL: self.cluster},
                "annotations": {RECORD_ANNOTATION: serde_json::to_string(content)?},
            },
            "spec": spec,
        }))
    }

    /// A request for one Lease, or for all. The token is read each time, because the kubelet replaces it.
    fn request(
        &self,
        method: Method,
        key: Option<&str>,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<impl FnOnce(&Client, &str) -> RequestBuilder, Error> {
        let token = read_text(&self.token_file).map_err(Error::Credentials)?;
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace);
        let path = key.map_or_else(|| collection.clone(), |key| format!("{collection}/{key}"));
        Ok(move |client: &Client, address: &str| {
            finish(client.request(method, format!("{address}{path}")).bearer_auth(token.trim()))
        })
    }

    async fn get(&self, key: &str) -> Result<Option<Object>, Error> {
        let answer = self.http.call(self.request(Method::GET, Some(key), |request| request)?).await?;
        if answer.status == StatusCode::NOT_FOUND { Ok(None) } else { answer.json() }
    }

    /// `None` if it exists.
    async fn create(&self, object: Value) -> Result<Option<Revision>, Error> {
        let answer = self.http.call(self.request(Method::POST, None, |request| request.json(&object))?).await?;
        if answer.status == StatusCode::CONFLICT { Ok(None) } else { answer.json::<Object>()?.revision().map(Some) }
    }

    /// `None` if it has been written or deleted since `revision`.
    async fn replace(&self, key: &str, mut object: Value, revision: Revision) -> Result<Option<Revision>, Error> {
        object["metadata"]["resourceVersion"] = revision.to_string().into();
        let answer = self.patch(key, "application/merge-patch+json", object).await?;
        if has_lost_race(&answer) { Ok(None) } else { answer.json::<Object>()?.revision().map(Some) }
    }

    /// Unlike a put, a patch never brings back a Lease that was deleted.
    async fn patch(&self, key: &str, content_type: &str, patch: Value) -> Result<Answer, Error> {
        let finish = |request: RequestBuilder| request.header(CONTENT_TYPE, content_type).json(&patch);
        self.http.call(self.request(Method::PATCH, Some(key), finish)?).await
    }

    /// The revision of the member whose session a record names, unless that has ended.
    async fn session_revision(&self, record: &Record) -> Result<Option<Revision>, Error> {
        match self.get(&self.member_key(record.node_id)).await? {
            Some(member) if member.record()?.session == record.session => member.revision().map(Some),
            _ => Ok(None),
        }
    }

    fn selector(&self) -> (&'static str, String) {
        ("labelSelector", format!("{CLUSTER_LABEL}={}", self.cluster))
    }
}

fn url_in_pod() -> Option<Url> {
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let port = std::env::var("KUBERNETES_SERVICE_PORT").ok()?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Url::parse(&format!("https://{host}:{port}")).ok()
}

fn holder(record: &Record) -> String {
    format!("node-{}_{:x}", record.node_id, record.session.0)
}

/// Being new each time, it also makes every patch a write.
fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

fn has_lost_race(answer: &Answer) -> bool {
    matches!(answer.status, StatusCode::CONFLICT | StatusCode::NOT_FOUND)
}

#[async_trait]
impl Backend for Kubernetes {
    async fn join(&self, member: &Record) -> Result<Option<Record>, Error> {
        let key = self.member_key(member.node_id);
        match self.get(&key).await? {
            Some(holder) => holder.record().map(Some),
            None => self.create(self.held_object(&key, member)?).await?.map(|_| None).ok_or(Error::NotJoined),
        }
    }

    async fn renew(&self, member: &Record) -> Result<bool, Error> {
        let annotation = format!("/metadata/annotations/{}", RECORD_ANNOTATION.replace('/', "~1"));
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": holder(member)},
            {"op": "add", "path": "/spec/renewTime", "value": now()},
            {"op": "add", "path": annotation, "value": serde_json::to_string(member)?},
        ]);
        let answer = self.patch(&self.member_key(member.node_id), "application/json-patch+json", patch).await?;
        match answer.status {
            StatusCode::NOT_FOUND => Ok(false),
            // The test failed, or an admission rule did.
            StatusCode::UNPROCESSABLE_ENTITY if self.session_revision(member).await?.is_none() => Ok(false),
            _ => answer.json::<Object>()?.revision().map(|_| true),
        }
    }

    async fn leave(&self, member: &Record) -> Result<(), Error> {
        // The second turn is for a last renewal that was still on its way.
        for _ in 0..2 {
            let Some(revision) = self.session_revision(member).await? else { break };
            self.remove(&self.member_key(member.node_id), revision).await?;
        }
        Ok(())
    }

    async fn acquire(&self, name: &str, record: &Record) -> Result<Option<Revision>, Error> {
        let key = self.lease_key(name);
        let object = self.held_object(&key, record)?;
        let Some(current) = self.get(&key).await? else { return self.create(object).await };
        let holder = current.record()?;
        if holder.session != record.session && self.session_revision(&holder).await?.is_some() {
            return Ok(None);
        }
        self.replace(&key, object, current.revision()?).await
    }

    async fn remove(&self, key: &str, revision: Revision) -> Result<(), Error> {
        let options = json!({"preconditions": {"resourceVersion": revision.to_string()}});
        let answer = self.http.call(self.request(Method::DELETE, Some(key), |request| request.json(&options))?).await?;
        if answer.status.is_success() || has_lost_race(&answer) { Ok(()) } else { Err(answer.refusal()) }
    }

    async fn list(&self) -> Result<(Vec<Change>, Revision), Error> {
        let request = self.request(Method::GET, None, |request| request.query(&[self.selector()]))?;
        let list: Object = self.http.call(request).await?.json()?;
        let revision = list.revision()?;
        Ok((list.items.into_iter().map(Object::change).collect::<Result<_, _>>()?, revision))
    }

    async fn watch(&self, after: Revision) -> Result<BoxStream<'static, Result<Vec<Change>, Error>>, Error> {
        let after = after.to_string();
        let query = [("watch", "true"), ("resourceVersion", &after), ("timeoutSeconds", WATCH_SECONDS)];
        let request = self.request(Method::GET, None, |request| request.query(&[self.selector()]).query(&query))?;
        let events = self.http.stream::<Event>(request).await?;
        Ok(events.map(|events| events?.into_iter().map(Event::change).collect()).boxed())
    }

    async fn binding(&self) -> Result<Option<(Binding, Revision)>, Error> {
        let lease = self.get(&self.binding_key()).await?;
        lease.map(|lease| Ok((serde_json::from_str(lease.content())?, lease.revision()?))).transpose()
    }

    async fn bind(&self, binding: &Binding, over: Option<Revision>) -> Result<bool, Error> {
        let key = self.binding_key();
        let object = self.object(&key, binding, json!({}))?;
        let written = match over {
            None => self.create(object).await?,
            Some(revision) => self.replace(&key, object, revision).await?,
        };
        Ok(written.is_some())
    }

    fn place(&self) -> String {
        format!("the namespace {} of Kubernetes at {}", self.namespace, self.http.addresses())
    }

    fn expires_sessions(&self) -> bool {
        false
    }
}
