//! The `cluster` section.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use change::Secret;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::error::{ConfigError, Under};
use super::listeners::check_pem_paths;
use super::quantity::{self, Span};
use super::{Config, address};
use crate::client_tls::ClientTls;

const DEFAULT_NAME: &str = "logweir";
const DEFAULT_LEASE: Duration = Duration::from_secs(5);
/// With its default timings, etcd grants no shorter one.
const MIN_LEASE: Duration = Duration::from_secs(2);
const MAX_LEASE: Duration = Duration::from_secs(300);
/// That of a Kubernetes label.
const MAX_NAME_BYTES: usize = 63;
const MAX_RACK_BYTES: usize = 255;
const MIN_SECRET_BYTES: usize = 16;
const MAX_ENDPOINTS: usize = 32;
const ETCD_PORT: u16 = 2379;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const COORDINATOR_FORM: &str =
    "expected `kubernetes`, or etcd's addresses as etcd://host:2379,other:2379, with etcds:// for TLS";

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterConfig {
    pub coordinator: CoordinatorConfig,
    /// Keeps apart the clusters that share a coordinator.
    pub name: String,
    pub rack: Option<String>,
    /// For other nodes. [`Config::peer_listen`] gives the default.
    pub listen: Option<SocketAddr>,
    pub advertise: Option<(String, u16)>,
    pub secret: Option<Secret>,
    pub tls: Option<PeerTls>,
    /// How long a silent node keeps what it leads, in whole seconds.
    pub lease: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PeerTls {
    /// A PEM file.
    pub cert: PathBuf,
    /// A PEM file.
    pub key: PathBuf,
    /// A PEM file of the nodes' authority.
    pub ca: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CoordinatorConfig {
    Etcd(EtcdConfig),
    Kubernetes(KubernetesConfig),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EtcdConfig {
    pub endpoints: Vec<Url>,
    pub tls: Option<ClientTls>,
    pub login: Option<(String, Secret)>,
}

/// What is `None` is found in the pod when the node starts.
#[derive(Clone, Debug, PartialEq)]
pub struct KubernetesConfig {
    pub url: Option<Url>,
    pub namespace: Option<String>,
    pub namespace_file: PathBuf,
    pub token_file: PathBuf,
    pub ca: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClusterKeys {
    /// `etcd://host:2379`, or `kubernetes`.
    coordinator: String,
    /// Default: logweir.
    name: Option<String>,
    /// This node's rack, for `client.rack`.
    rack: Option<String>,
    /// Where the other nodes connect.
    listen: Option<String>,
    /// The host:port that they are told to use.
    advertise: Option<String>,
    /// Shared by the nodes: give it by reference.
    secret: Option<Secret>,
    /// TLS between nodes.
    tls: Option<PeerTls>,
    /// In whole seconds. Default: 5s.
    lease: Option<Span>,
    /// How etcd is reached.
    etcd: Option<EtcdKeys>,
    /// How the API server is reached. Default: as from a pod.
    kubernetes: Option<KubernetesKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct EtcdKeys {
    /// Its user.
    user: Option<String>,
    /// A secret: give it by reference.
    password: Option<Secret>,
    /// A PEM file.
    ca: Option<PathBuf>,
    /// A PEM file.
    cert: Option<PathBuf>,
    /// A PEM file.
    key: Option<PathBuf>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct KubernetesKeys {
    /// The API server.
    url: Option<String>,
    /// That of the Leases.
    namespace: Option<String>,
    /// A file with the bearer token.
    token_file: Option<PathBuf>,
    /// A PEM file.
    ca: Option<PathBuf>,
}

impl ClusterKeys {
    pub fn build(self) -> Result<ClusterConfig, ConfigError> {
        let lease = quantity::span(self.lease, MIN_LEASE..=MAX_LEASE).under("lease")?.unwrap_or(DEFAULT_LEASE);
        if lease.subsec_nanos() != 0 {
            return Err("expected whole seconds, in which coordinators count").under("lease");
        }
        if self.secret.as_ref().is_some_and(|secret| secret.reveal().len() < MIN_SECRET_BYTES) {
            let remedy = "`openssl rand -hex 32` makes one";
            return Err(format!("expected at least {MIN_SECRET_BYTES} characters; {remedy}")).under("secret");
        }
        if self.rack.as_ref().is_some_and(|rack| rack.len() > MAX_RACK_BYTES) {
            return Err(format!("expected at most {MAX_RACK_BYTES} bytes")).under("rack");
        }
        if let Some(PeerTls { cert, key, ca }) = &self.tls {
            check_pem_paths([("cert", Some(cert)), ("key", Some(key)), ("ca", Some(ca))]).under("tls")?;
        }
        let listen = self.listen.as_deref().map(address::listener).transpose().under("listen")?;
        let advertise = self.advertise.as_deref().map(address::advertised).transpose().under("advertise")?;
        if advertise.is_some() && listen.is_none() {
            return Err("this needs `listen`, since by default any free port is taken").under("advertise");
        }
        Ok(ClusterConfig {
            coordinator: coordinator(self.coordinator.trim(), self.etcd, self.kubernetes)?,
            name: label(self.name.unwrap_or_else(|| DEFAULT_NAME.to_owned())).under("name")?,
            rack: self.rack.filter(|rack| !rack.is_empty()),
            listen,
            advertise,
            secret: self.secret,
            tls: self.tls,
            lease,
        })
    }
}

fn coordinator(
    text: &str,
    etcd: Option<EtcdKeys>,
    kubernetes: Option<KubernetesKeys>,
) -> Result<CoordinatorConfig, ConfigError> {
    if text.eq_ignore_ascii_case("kubernetes") {
        if etcd.is_some() {
            return Err("these keys are for a `coordinator` that is etcd").under("etcd");
        }
        return kubernetes.unwrap_or_default().build().map(CoordinatorConfig::Kubernetes).under("kubernetes");
    }
    let endpoints = etcd_endpoints(text).under("coordinator")?;
    if kubernetes.is_some() {
        return Err("these keys are for `coordinator: kubernetes`").under("kubernetes");
    }
    etcd.unwrap_or_default().build(endpoints).map(CoordinatorConfig::Etcd).under("etcd")
}

/// Each address after the first may repeat the scheme.
fn etcd_endpoints(text: &str) -> Result<Vec<Url>, String> {
    if text.contains('@') {
        return Err("the address takes no credentials; give them as `etcd.user` and `etcd.password`".into());
    }
    let text = text.to_ascii_lowercase();
    let mut schemes = [("etcd://", "http"), ("etcds://", "https")].into_iter();
    let (prefix, scheme) = schemes.find(|(prefix, _)| text.starts_with(prefix)).ok_or(COORDINATOR_FORM)?;
    let endpoint = |address: &str| {
        let address = address.trim().trim_start_matches(prefix).trim_end_matches('/');
        let has_port = address.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = if has_port { String::new() } else { format!(":{ETCD_PORT}") };
        Url::parse(&format!("{scheme}://{address}{port}")).ok().filter(|_| !address.contains(['/', '?', '#']))
    };
    let endpoints = text.split(',').map(endpoint).collect::<Option<Vec<_>>>().ok_or(COORDINATOR_FORM)?;
    if endpoints.len() > MAX_ENDPOINTS {
        return Err(format!("there may be at most {MAX_ENDPOINTS} addresses"));
    }
    Ok(endpoints)
}

impl EtcdKeys {
    fn build(self, endpoints: Vec<Url>) -> Result<EtcdConfig, ConfigError> {
        let Self { user, password, ca, cert, key } = self;
        check_pem_paths([("ca", ca.as_ref()), ("cert", cert.as_ref()), ("key", key.as_ref())])?;
        if user.is_some() != password.is_some() {
            return Err("`user` and `password` go together".into());
        }
        if cert.is_some() != key.is_some() {
            return Err("`cert` and `key` go together".into());
        }
        let tls = ClientTls { ca, identity: cert.zip(key) };
        let is_tls = endpoints.iter().all(|endpoint| endpoint.scheme() == "https");
        if !is_tls && tls != ClientTls::default() {
            return Err("certificates are used only with TLS; begin `coordinator` with etcds://".into());
        }
        Ok(EtcdConfig { endpoints, tls: is_tls.then_some(tls), login: user.zip(password) })
    }
}

impl KubernetesKeys {
    fn build(self) -> Result<KubernetesConfig, ConfigError> {
        check_pem_paths([("ca", self.ca.as_ref())])?;
        let url = self.url.map(|text| {
            let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "https" && !text.contains(['@', '?']));
            url.ok_or("expected the API server's address, as https://host:6443")
        });
        let in_pod = |file| PathBuf::from(SERVICE_ACCOUNT).join(file);
        Ok(KubernetesConfig {
            url: url.transpose().under("url")?,
            namespace: self.namespace.map(label).transpose().under("namespace")?,
            namespace_file: in_pod("namespace"),
            token_file: self.token_file.unwrap_or_else(|| in_pod("token")),
            ca: self.ca.unwrap_or_else(|| in_pod("ca.crt")),
        })
    }
}

/// A name that Kubernetes takes as a label's value and as part of an object's name.
fn label(text: String) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches('-') == text {
        return Ok(text);
    }
    Err(format!("expected 1 to {MAX_NAME_BYTES} lower-case letters, digits and inner hyphens"))
}

impl Config {
    /// Where a node of a cluster listens for the others: by default on any free port beside Kafka's first listener.
    pub fn peer_listen(&self) -> Option<SocketAddr> {
        let beside_kafka = || Some(SocketAddr::new(self.listeners.first()?.listen.ip(), 0));
        self.cluster.as_ref()?.listen.or_else(beside_kafka)
    }

    /// Runs once the flags have had their say.
    pub(super) fn check_peer_address(&self) -> anyhow::Result<()> {
        let Some((cluster, address)) = self.cluster.as_ref().zip(self.peer_listen()) else { return Ok(()) };
        let mut others = self.listeners.iter().map(|listener| listener.listen).chain([self.admin]);
        ensure!(
            address.port() == 0 || others.all(|other| other != address),
            "`cluster.listen` is {address}, which clients use too; give it a port of its own"
        );
        ensure!(
            cluster.secret.is_some() || address.ip().to_canonical().is_loopback() || self.allow_unauthenticated,
            "nodes on other machines could connect to {}, and prove only that they can read the coordinator. Give \
             every node the same `cluster.secret`; or, on a network that you trust, set `allow_unauthenticated: true`",
            address.ip()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(keys: &str) -> Result<Config, String> {
        Config::parse(&format!("cluster: {{{keys}}}"), &|name| Ok(name.to_owned())).map_err(|error| error.to_string())
    }

    #[test]
    fn etcd_is_named_by_one_or_several_addresses() {
        for (text, expected) in [
            ("etcd://127.0.0.1:2379", "http://127.0.0.1:2379/"),
            ("ETCD://a, b:1/,[::1]", "http://a:2379/ http://b:1/ http://[::1]:2379/"),
            ("etcds://a:443,etcds://[::1]:2", "https://a/ https://[::1]:2/"),
        ] {
            let endpoints: Vec<_> = etcd_endpoints(text).unwrap().iter().map(Url::to_string).collect();
            assert_eq!(endpoints.join(" "), expected);
        }
    }

    #[test]
    fn each_error_names_its_key_and_no_secret() {
        for (keys, expected) in [
            ("", "cluster: the key `coordinator` is missing"),
            ("coordinator: 'zk://a'", "cluster.coordinator: expected `kubernetes`, or etcd's"),
            ("coordinator: 'etcd://'", "cluster.coordinator: expected"),
            ("coordinator: 'etcd://a/prefix'", "cluster.coordinator: expected"),
            ("coordinator: 'etcds://a,etcd://b'", "cluster.coordinator: expected"),
            ("coordinator: 'etcd://u:hunter2@a'", "cluster.coordinator: the address takes no credentials"),
            ("coordinator: 'etcd://a', etcd: {password: hunter2}", "cluster.etcd: `user` and `password` go together"),
            ("coordinator: 'etcd://a', etcd: {ca: ca.pem}", "cluster.etcd: certificates are used only with TLS"),
            ("coordinator: 'etcds://a', etcd: {key: -----hunter2}", "cluster.etcd.key: expected the path"),
            ("coordinator: 'etcd://a', kubernetes: {}", "cluster.kubernetes: these keys are for"),
            ("coordinator: kubernetes, kubernetes: {url: 'http://a'}", "cluster.kubernetes.url: expected"),
            ("coordinator: kubernetes, name: a.b", "cluster.name: expected 1 to 63"),
            ("coordinator: kubernetes, lease: 1s", "cluster.lease: must be from 2s to 5m"),
            ("coordinator: kubernetes, lease: 2500ms", "cluster.lease: expected whole seconds"),
            ("coordinator: kubernetes, secret: hunter2", "cluster.secret: expected at least 16"),
            ("coordinator: kubernetes, advertise: 'a:1'", "cluster.advertise: this needs `listen`"),
        ] {
            let message = parse(keys).unwrap_err();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{keys}: {message}");
        }
    }

    #[test]
    fn peers_beyond_loopback_need_a_secret() {
        let check = |keys| parse(&format!("coordinator: kubernetes, {keys}")).unwrap().check_peer_address();
        assert!(check("").is_ok() && check("listen: '0.0.0.0:9645', secret: 0123456789abcdef").is_ok());
        assert!(check("listen: '0.0.0.0:9645'").unwrap_err().to_string().contains("`cluster.secret`"));
        assert!(check("listen: 9644").unwrap_err().to_string().contains("a port of its own"));
    }
}
