//! The flags of the commands that take a configuration.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use change::Secret;
use ids::NodeId;

use super::variables::{self, Environment};
use super::{Config, SourceConfig, address, read_text, source, storage};

// The values are checked in `load`, because clap repeats a value that it refuses, and one may be a URL with a password.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Args {
    /// A database to capture, as SCHEME://user:password@host:port/database; the source is named after the database
    #[arg(value_name = "URL")]
    url: Option<Secret>,
    /// The YAML configuration file; flags override it
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to listen for Kafka clients [default: 127.0.0.1:9092]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The host and port that Kafka clients are told to connect to [default: as --listen]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// Where to listen for HTTP: health, status and metrics [default: 127.0.0.1:9644]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Let in clients from other machines without a login or a certificate
    #[arg(long)]
    allow_unauthenticated: bool,
    /// The bucket: a folder, or an s3://, gs:// or az:// URL [default: ./logweir-data]
    #[arg(long, value_name = "URL_OR_FOLDER")]
    storage: Option<String>,
    /// Take the bucket from the deployment that has it; the error at start gives the code
    #[arg(long, value_name = "CODE")]
    take_over: Option<String>,
    /// This node's Kafka broker id [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    node_id: Option<i32>,
}

impl Args {
    pub fn for_file(path: PathBuf) -> Self {
        Self { config: Some(path), ..Self::default() }
    }

    /// For a command that needs only the bucket.
    pub fn for_storage(config: Option<PathBuf>, storage: Option<String>) -> Self {
        Self { config, storage, allow_unauthenticated: true, ..Self::default() }
    }

    pub fn with_url(self, url: Option<Secret>) -> Self {
        Self { url, ..self }
    }

    pub fn file(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        self.load_in(&variables::look_up)
    }

    /// With `text` as the file's content.
    pub fn load_text(&self, text: &str) -> anyhow::Result<Config> {
        self.override_in(Config::parse(text, &variables::look_up)?)
    }

    pub(super) fn load_in(&self, environment: Environment<'_>) -> anyhow::Result<Config> {
        self.override_in(match &self.config {
            Some(path) => {
                Config::parse(&read_text(path)?, environment).map_err(|error| anyhow!("{}, {error}", path.display()))?
            }
            None => Config::parse("", environment)?,
        })
    }

    fn override_in(&self, mut config: Config) -> anyhow::Result<Config> {
        let flags = [
            ("listen", self.listen.is_some()),
            ("advertise", self.advertise.is_some()),
            ("admin", self.admin.is_some()),
            ("storage.url", self.storage.is_some()),
            ("storage.take_over", self.take_over.is_some()),
            ("node_id", self.node_id.is_some()),
        ];
        config.overridden = flags.into_iter().filter_map(|(key, is_given)| is_given.then_some(key)).collect();
        if let Some(first) = config.listeners.first_mut() {
            first.listen = flag("--listen", &self.listen, address::listener)?.unwrap_or(first.listen);
            first.advertise = flag("--advertise", &self.advertise, address::advertised)?.or(first.advertise.take());
        }
        config.admin = flag("--admin", &self.admin, address::listener)?.unwrap_or(config.admin);
        config.storage.url = flag("--storage", &self.storage, storage::location)?.unwrap_or(config.storage.url);
        config.storage.take_over = self.take_over.clone().or(config.storage.take_over);
        config.node_id = self.node_id.map_or(config.node_id, NodeId);
        config.allow_unauthenticated |= self.allow_unauthenticated;
        config.check_addresses()?;
        if let Some(url) = self.url.as_ref().map(Secret::reveal) {
            let is_file = !url.contains("://") && (url.ends_with(".yaml") || url.ends_with(".yml"));
            ensure!(!is_file, "expected a database URL; to name a configuration file, put --config before it");
            let source = SourceConfig::from_url(url, &config.storage.spill_dir()).map_err(anyhow::Error::msg)?;
            Arc::make_mut(&mut config.tree).insert_url(&["sources", &source.options.name, "url"], url);
            config.sources.push(source);
            source::check_distinct(&config.sources)?;
        }
        config.file.clone_from(&self.config);
        config.place_sources();
        Ok(config)
    }
}

fn flag<T>(name: &str, text: &Option<String>, parse: fn(&str) -> Result<T, String>) -> anyhow::Result<Option<T>> {
    text.as_deref().map(parse).transpose().map_err(|message| anyhow!("{name}: {message}"))
}
