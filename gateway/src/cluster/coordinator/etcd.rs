//! etcd 3.4 and later, through its JSON gateway.
//!
//! A session is an etcd lease. The keys `/logweir/<cluster>/nodes/<id>` and `/logweir/<cluster>/leases/<name>` are
//! attached to it, so etcd removes them together. Renewals write nothing, so an etcd that is never compacted does not
//! fill up. `/logweir/<cluster>/bucket` is attached to nothing.
//!
//! The client is ours because those on crates.io speak gRPC. They would bring a second HTTP stack and a protobuf compiler
//! into the build, for a handful of calls that etcd also takes as JSON.

use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use change::Secret;
use futures::stream::{BoxStream, StreamExt};
use parking_lot::Mutex;
use reqwest::header::AUTHORIZATION;
use reqwest::{Client, RequestBuilder};
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::backend::{Backend, Binding, Change, Error, Record, Revision};
use super::http::Http;
use crate::config::EtcdConfig;

pub(super) struct Etcd {
    http: Http,
    /// Without its closing slash.
    folder: String,
    login: Option<(String, Secret)>,
    token: Mutex<Option<Secret>>,
}

/// The fields of all the answers that are used. The gateway leaves out those that are zero or empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    header: Header,
    kvs: Vec<Pair>,
    succeeded: bool,
    #[serde(rename = "TTL")]
    ttl: Option<IgnoredAny>,
    events: Vec<Event>,
    canceled: bool,
    cancel_reason: Option<String>,
    token: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    #[serde(deserialize_with = "number")]
    revision: Revision,
    #[serde(deserialize_with = "number")]
    raft_term: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pair {
    #[serde(deserialize_with = "base64")]
    key: String,
    /// Empty in the event of a deletion.
    #[serde(deserialize_with = "base64")]
    value: String,
    #[serde(deserialize_with = "number")]
    mod_revision: Revision,
}

#[derive(Deserialize)]
struct Event {
    kv: Pair,
}

/// One message of a call that streams.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Streamed {
    Result(Reply),
    Error { message: String },
}

impl Streamed {
    fn reply(self) -> Result<Reply, Error> {
        match self {
            Self::Result(Reply { canceled: true, cancel_reason, .. }) => {
                Err(Error::Refused(cancel_reason.unwrap_or_else(|| "the revision is compacted".to_owned())))
            }
            Self::Result(reply) => Ok(reply),
            Self::Error { message } => Err(Error::Refused(message)),
        }
    }
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

fn base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Pair {
    fn record(&self) -> Result<Record, Error> {
        Record::decode(&self.key, self.value.as_bytes())
    }

    fn change(self) -> Change {
        Change { record: self.record().ok(), key: self.key, revision: self.mod_revision }
    }
}

impl Etcd {
    pub fn new(config: &EtcdConfig, cluster: &str, timeout: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            http: Http::new(config.endpoints.clone(), config.tls.clone(), timeout)?,
            folder: format!("/logweir/{cluster}"),
            login: config.login.clone(),
            token: Mutex::default(),
        })
    }

    fn member_key(&self, member: &Record) -> String {
        STANDARD.encode(format!("{}/nodes/{}", self.folder, member.node_id))
    }

    fn binding_key(&self) -> String {
        STANDARD.encode(format!("{}/bucket", self.folder))
    }

    fn whole_folder(&self) -> (String, String) {
        // `0` follows `/`.
        (STANDARD.encode(format!("{}/", self.folder)), STANDARD.encode(format!("{}0", self.folder)))
    }

    async fn token(&self) -> Result<Option<Secret>, Error> {
        let Some((name, password)) = &self.login else { return Ok(None) };
        if let Some(token) = self.token.lock().clone() {
            return Ok(Some(token));
        }
        let body = json!({"name": name, "password": password.reveal()});
        let reply: Reply = self.http.call(post("auth/authenticate", &body, None)).await?.json()?;
        Ok(Some(self.token.lock().insert(Secret::new(reply.token)).clone()))
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, body: Value) -> Result<T, Error> {
        let answer = self.http.call(post(method, &body, self.token().await?)).await?;
        // A token expires, and is void after a restart or a change of roles. Each is refused in its own way.
        if answer.status.is_client_error() && self.token.lock().take().is_some() {
            return self.http.call(post(method, &body, self.token().await?)).await?.json();
        }
        answer.json()
    }

    /// Stores the record, attached to its session, if the key is attached to `lease`: 0 for a key that is absent.
    async fn put_if(&self, key: &str, lease: i64, record: &Record) -> Result<Option<Revision>, Error> {
        let value = STANDARD.encode(serde_json::to_vec(record)?);
        let transaction = json!({
            "compare": [{"key": key, "target": "LEASE", "result": "EQUAL", "lease": lease.to_string()}],
            "success": [{"request_put": {"key": key, "value": value, "lease": record.session.0.to_string()}}],
        });
        let reply: Reply = self.call("kv/txn", transaction).await?;
        Ok(reply.succeeded.then_some(reply.header.revision))
    }
}

fn post(method: &str, body: &Value, token: Option<Secret>) -> impl FnOnce(&Client, &str) -> RequestBuilder {
    move |client, address| {
        // A server that is cut off from its peers then refuses at once, and ends its watches.
        let request =
            client.post(format!("{address}/v3/{method}")).header("Grpc-Metadata-Hasleader", "true").json(body);
        token.into_iter().fold(request, |request, token| request.header(AUTHORIZATION, token.reveal()))
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn join(&self, member: &Record) -> Result<Option<Record>, Error> {
        let key = self.member_key(member);
        if let Some(holder) = self.call::<Reply>("kv/range", json!({"key": key})).await?.kvs.first() {
            return holder.record().map(Some);
        }
        let grant = json!({"ID": member.session.0.to_string(), "TTL": member.lease_seconds});
        self.call::<Reply>("lease/grant", grant).await?;
        self.put_if(&key, 0, member).await?.map(|_| None).ok_or(Error::NotJoined)
    }

    async fn renew(&self, member: &Record) -> Result<bool, Error> {
        let key = self.member_key(member);
        let session = member.session;
        let renewal = self.call::<Streamed>("lease/keepalive", json!({"ID": session.0.to_string()})).await?.reply()?;
        // A leader that has been replaced unawares still renews leases. A read is confirmed by a majority.
        let read: Reply = self.call("kv/range", json!({"key": key})).await?;
        let stored = read.kvs.first().and_then(|pair| pair.record().ok()).filter(|stored| stored.session == session);
        if renewal.ttl.is_none() || stored.is_none() {
            return Ok(false);
        }
        if renewal.header.raft_term != read.header.raft_term {
            return Err(Error::Refused("etcd has a new leader".to_owned()));
        }
        Ok(stored.as_ref() == Some(member) || self.put_if(&key, session.0, member).await?.is_some())
    }

    async fn leave(&self, member: &Record) -> Result<(), Error> {
        self.call::<Reply>("lease/revoke", json!({"ID": member.session.0.to_string()})).await.map(drop)
    }

    async fn acquire(&self, name: &str, record: &Record) -> Result<Option<Revision>, Error> {
        let key = STANDARD.encode(format!("{}/leases/{name}", self.folder));
        match self.put_if(&key, 0, record).await? {
            None => self.put_if(&key, record.session.0, record).await,
            acquired => Ok(acquired),
        }
    }

    async fn remove(&self, key: &str, revision: Revision) -> Result<(), Error> {
        let key = STANDARD.encode(key);
        let transaction = json!({
            "compare": [{"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision.to_string()}],
            "success": [{"request_delete_range": {"key": key}}],
        });
        self.call::<Reply>("kv/txn", transaction).await.map(drop)
    }

    async fn list(&self) -> Result<(Vec<Change>, Revision), Error> {
        let (key, end) = self.whole_folder();
        let reply: Reply = self.call("kv/range", json!({"key": key, "range_end": end})).await?;
        Ok((reply.kvs.into_iter().map(Pair::change).collect(), reply.header.revision))
    }

    async fn watch(&self, after: Revision) -> Result<BoxStream<'static, Result<Vec<Change>, Error>>, Error> {
        let ((key, end), start) = (self.whole_folder(), after.saturating_add(1).to_string());
        let body = json!({"create_request": {"key": key, "range_end": end, "start_revision": start}});
        let messages = self.http.stream::<Streamed>(post("watch", &body, self.token().await?)).await?;
        let changes = messages.map(|messages| {
            let replies = messages?.into_iter().map(Streamed::reply).collect::<Result<Vec<_>, _>>()?;
            Ok(replies.into_iter().flat_map(|reply| reply.events).map(|event| event.kv.change()).collect())
        });
        Ok(changes.boxed())
    }

    async fn binding(&self) -> Result<Option<(Binding, Revision)>, Error> {
        let reply: Reply = self.call("kv/range", json!({"key": self.binding_key()})).await?;
        reply.kvs.first().map(|pair| Ok((serde_json::from_str(&pair.value)?, pair.mod_revision))).transpose()
    }

    async fn bind(&self, binding: &Binding, over: Option<Revision>) -> Result<bool, Error> {
        let key = self.binding_key();
        let revision = over.unwrap_or(0).to_string();
        let transaction = json!({
            "compare": [{"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision}],
            "success": [{"request_put": {"key": key, "value": STANDARD.encode(serde_json::to_vec(binding)?)}}],
        });
        Ok(self.call::<Reply>("kv/txn", transaction).await?.succeeded)
    }

    fn place(&self) -> String {
        format!("etcd at {}", self.http.addresses())
    }

    fn expires_sessions(&self) -> bool {
        true
    }
}
