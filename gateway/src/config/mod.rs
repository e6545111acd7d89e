//! The configuration: a YAML file, and the flags that override it.

mod address;
mod args;
mod cluster;
mod compression;
mod connector_keys;
mod decode;
mod difference;
mod document;
mod error;
mod group_sync;
mod kafka_url;
mod limits;
mod listeners;
mod oidc;
mod past_source;
mod produced;
mod quantity;
mod resolve;
mod schema;
mod secrecy;
mod sinks;
mod source;
mod storage;
#[cfg(test)]
mod tests;
mod topic_set;
mod topics;
mod users;
mod variables;
mod view_base;
mod views;
mod yaml;

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ids::NodeId;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub use self::address::{admin_url, remote_address};
pub use self::args::Args;
use self::cluster::ClusterKeys;
pub use self::cluster::{ClusterConfig, CoordinatorConfig, EtcdConfig, KubernetesConfig};
use self::compression::Compression;
pub use self::difference::{Action, Change, EntryKind};
use self::document::SecretIds;
pub use self::document::{Document, Withheld};
use self::error::{ConfigError, Under};
pub(crate) use self::error::{nearest, quotable};
use self::group_sync::GroupSyncKeys;
pub use self::group_sync::{GroupSyncConfig, SYNC_EVERY};
pub use self::kafka_url::{RemoteKafka, Sasl};
use self::limits::LimitKeys;
use self::listeners::{ListenerConfig, ListenerKeys, TlsKeys};
use self::oidc::OidcKeys;
pub use self::oidc::{OidcConfig, issuer_url};
pub use self::past_source::PastSource;
use self::produced::ProducedKeys;
pub use self::resolve::Resolved;
#[cfg(test)]
pub use self::schema::assert_published;
pub use self::schema::json_schema;
use self::sinks::SinkKeys;
pub use self::sinks::{HttpTarget, KafkaTarget, SINK_GROUP_PREFIX, SinkConfig, SinkTarget};
pub use self::source::SourceConfig;
pub(crate) use self::source::check_name;
pub use self::storage::StorageConfig;
use self::storage::StorageKeys;
pub use self::topic_set::TopicSet;
pub use self::topics::MAX_PARTITIONS;
use self::users::{UserKeys, UserList};
use self::variables::Environment;
pub use self::view_base::Shards;
pub use self::views::ViewConfig;
use self::views::ViewKeys;
use self::yaml::{Node, Value};

pub(crate) const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_SOURCES: usize = 1_000;
/// As in Compose files, keys that start with this hold anchors for the rest of the file.
const IGNORED_PREFIX: &str = "x-";
pub const KAFKA_PORT: u16 = 9092;
const ADMIN_PORT: u16 = 9644;

#[derive(Clone, Debug)]
pub struct Config {
    /// Kafka's. There is at least one, and flags apply to the first.
    pub listeners: Vec<ListenerConfig>,
    pub admin: SocketAddr,
    pub admin_tls: Option<wire::TlsFiles>,
    /// The names, in lower case, under which browsers may reach `admin`.
    pub admin_hosts: Vec<String>,
    pub users: UserList,
    pub oidc: Option<OidcConfig>,
    allow_unauthenticated: bool,
    pub limits: wire::Limits,
    pub node_id: NodeId,
    pub cluster: Option<ClusterConfig>,
    pub fetch_compression: Option<wire::Codec>,
    pub storage: StorageConfig,
    pub sources: Vec<SourceConfig>,
    /// Each comes after its base.
    pub views: Vec<ViewConfig>,
    pub sinks: Vec<SinkConfig>,
    pub group_sync: Option<GroupSyncConfig>,
    pub produced_topics: wire::TopicDefaults,
    /// As it was written.
    tree: Arc<Node>,
    /// The keys for which a flag was given.
    overridden: Vec<&'static str>,
    /// The file that it was read from.
    file: Option<PathBuf>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct FileKeys {
    /// Where Kafka clients connect.
    listen: Option<String>,
    /// The host:port that clients are told to use.
    advertise: Option<String>,
    /// TLS for Kafka clients.
    tls: Option<TlsKeys>,
    /// Further Kafka listeners, by name.
    #[schemars(extend("maxProperties" = listeners::MAX_LISTENERS))]
    listeners: IndexMap<String, ListenerKeys>,
    /// Where HTTP is served. Default: 127.0.0.1:9644.
    admin: Option<String>,
    /// TLS for HTTP.
    admin_tls: Option<TlsKeys>,
    /// The domain names under which browsers may reach `admin`.
    admin_hosts: Vec<String>,
    /// Users by name. They change without a restart.
    #[schemars(extend("maxProperties" = users::MAX_USERS))]
    users: IndexMap<String, UserKeys>,
    /// The issuer whose tokens are logins.
    oidc: Option<OidcKeys>,
    /// Allows an address beyond loopback with no login.
    allow_unauthenticated: bool,
    /// Limits on clients.
    limits: LimitKeys,
    /// The Kafka broker id. Default: 1.
    #[schemars(range(min = 0, max = i32::MAX))]
    node_id: Option<i32>,
    /// Makes this node one of several on the bucket.
    cluster: Option<ClusterKeys>,
    /// The codec of the batches that consumers get. Default: none.
    fetch_compression: Compression,
    /// The bucket.
    storage: StorageKeys,
    /// The databases to capture, by name. They change without a restart.
    #[schemars(schema_with = "schema::sources")]
    sources: IndexMap<String, IgnoredAny>,
    /// Topics that are computed from others, by name. They change without a restart.
    #[schemars(extend("maxProperties" = views::MAX_VIEWS))]
    views: IndexMap<String, ViewKeys>,
    /// Where topics are pushed to, by name. They change without a restart.
    #[schemars(extend("maxProperties" = sinks::MAX_SINKS))]
    sinks: IndexMap<String, SinkKeys>,
    /// The other deployment whose groups are kept in step here.
    group_sync: Option<GroupSyncKeys>,
    /// The topics that clients create.
    produced_topics: ProducedKeys,
}

impl Config {
    fn parse(text: &str, environment: Environment<'_>) -> Result<Self, ConfigError> {
        let mut root = yaml::parse(text, environment, None)?;
        if let Value::Map(entries) = &mut root.value {
            entries.retain(|key, _| !key.starts_with(IGNORED_PREFIX));
            entries.get_mut("sources").map_or(Ok(()), |sources| sources.expand_keys(environment)).under("sources")?;
        }
        Self::build(root)
    }

    fn build(root: Node) -> Result<Self, ConfigError> {
        let config =
            FileKeys::deserialize(&root).and_then(|keys| keys.build(&root)).map_err(|error| root.locate(error))?;
        let mut config = Self { tree: Arc::new(root), ..config };
        config.place_sources();
        Ok(config)
    }

    /// Tells the sources where this node keeps its own files.
    fn place_sources(&mut self) {
        let mut private_paths = self.storage.folders();
        private_paths.push(variables::secrets_folder());
        private_paths.extend(self.file.clone());
        if let Some(ClusterConfig { coordinator: CoordinatorConfig::Kubernetes(kubernetes), .. }) = &self.cluster {
            private_paths.push(kubernetes.token_file.clone());
        }
        for source in &mut self.sources {
            source.options.spill_dir = self.storage.spill_dir().join(&source.options.name);
            source.options.private_paths.clone_from(&private_paths);
        }
    }

    pub fn document(&self, ids: SecretIds<'_>) -> Document {
        Document::of(&self.tree, ids)
    }

    /// The document of the node's own file, whose secrets' ids are their places.
    pub fn own_document(&self) -> Document {
        self.document(&|place, _| place.to_owned())
    }
}

impl FileKeys {
    fn build(self, root: &Node) -> Result<Config, ConfigError> {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let top = ListenerKeys { listen: self.listen, advertise: self.advertise, tls: self.tls, anonymous: None };
        let users = UserList::build(self.users).under("users")?;
        if self.sources.len() > MAX_SOURCES {
            return Err(format!("there may be at most {MAX_SOURCES} sources")).under("sources");
        }
        let storage = self.storage.build().under("storage")?;
        // Their keys depend on their connectors, so they are decoded only now.
        let sources = root.get("sources").into_iter().flat_map(Node::entries);
        let sources = sources.map(|(name, keys)| SourceConfig::build(keys, name, &storage.spill_dir()).under(name));
        let sources = sources.collect::<Result<Vec<_>, _>>().under("sources")?;
        source::check_distinct(&sources).under("sources")?;
        let views = views::build(self.views, &sources).under("views")?;
        Ok(Config {
            listeners: listeners::build(top, self.listeners, &users, loopback(KAFKA_PORT))?,
            admin_tls: self.admin_tls.map(TlsKeys::build).transpose().under("admin_tls")?,
            admin_hosts: self
                .admin_hosts
                .iter()
                .map(|name| address::host_name(name))
                .collect::<Result<_, _>>()
                .under("admin_hosts")?,
            tree: Arc::default(),
            overridden: Vec::new(),
            file: None,
            users,
            oidc: self.oidc.map(OidcKeys::build).transpose().under("oidc")?,
            allow_unauthenticated: self.allow_unauthenticated,
            limits: self.limits.build().under("limits")?,
            admin: self.admin.as_deref().map_or(Ok(loopback(ADMIN_PORT)), address::listener).under("admin")?,
            fetch_compression: self.fetch_compression.codec(),
            node_id: NodeId(quantity::number(self.node_id, 0..=i32::MAX).under("node_id")?.unwrap_or(1)),
            cluster: self.cluster.map(ClusterKeys::build).transpose().under("cluster")?,
            storage,
            sources,
            views,
            sinks: sinks::build(self.sinks).under("sinks")?,
            group_sync: self.group_sync.map(GroupSyncKeys::build).transpose().under("group_sync")?,

            produced_topics: self.produced_topics.build().under("produced_topics")?,
        })
    }
}

/// The characters of a Kafka topic's name, which are those of a host's too.
pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

/// Checks a configuration that is for another place, whose environment is not known.
pub(crate) fn check(text: &str, stand_in: impl Fn(&str) -> String) -> Result<(), String> {
    Config::parse(text, &|name| Ok(stand_in(name)))
        .map(drop)
        .map_err(|error| ConfigError { line: None, ..error }.to_string())
}

/// Reads a file that a user wrote.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let name = path.to_string_lossy();
    ensure!(!name.contains("://"), "expected the path of a file, not a URL");
    read_text_from(File::open(path), &name)
}

pub(crate) fn read_text_from(input: std::io::Result<impl Read>, name: &str) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = input.and_then(|input| input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {name}"))?;
    ensure!(length <= MAX_FILE_BYTES, "{name} is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    decode_text(&bytes, name)
}

pub(crate) fn decode_text(bytes: &[u8], name: &str) -> anyhow::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}
