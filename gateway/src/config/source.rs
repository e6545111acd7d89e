//! The keys of one source, and what no two sources may share.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use capture::postgres::{PostgresOptions, PublicationOptions, SlotOptions};
use capture::{DatabaseUrl, Operation, Secret, Selection, SnapshotMode, SnapshotOptions, SourceOptions, TlsOptions};
use change::Engine;
use events::format::FormatOptions;
use events::route::{Action, ColumnOptions, KeyRule, Route, RouteOptions, Router, TopicNames};
use serde::Deserialize;

use super::decode::Ordered;
use super::error::{ConfigError, Under};
use super::is_name_char;
use super::quantity::{self, Span};
use super::topics::{RetentionKeys, TopicConfig, TopicKeys, Topics};

const MAX_NAME_BYTES: usize = 128;
const MAX_CHUNK_ROWS: u32 = 10_000_000;
const MAX_MASK_CHARS: u32 = 65_535;
/// The name of a source whose URL is given on the command line and has no database.
const SERVER_SOURCE_NAME: &str = "mysql";

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub options: SourceOptions,
    pub format: FormatOptions,
    pub routes: RouteOptions,
    topics: Topics,
}

impl SourceConfig {
    /// The settings of one of this source's topics, by its name after routing.
    pub fn topic(&self, name: &str) -> TopicConfig {
        self.topics.settings(name)
    }

    /// Whether the two differ at most in the settings of their topics.
    pub fn reads_as(&self, other: &Self) -> bool {
        (&self.options, &self.format, &self.routes) == (&other.options, &other.format, &other.routes)
    }

    /// Whether the two give their topics the same settings.
    pub fn keeps_as(&self, other: &Self) -> bool {
        self.topics == other.topics
    }

    /// The source of `logweir run URL`, named after its database.
    pub(super) fn from_url(text: &str, spill_dir: &Path) -> Result<Self, String> {
        let url = text.parse::<DatabaseUrl>()?;
        let database = url.database.as_deref().unwrap_or(if url.engine == Engine::Postgres {
            &url.user
        } else {
            SERVER_SOURCE_NAME
        });
        let name: String = database.chars().map(|c| if is_name_char(c) { c } else { '_' }).collect();
        check_name(&name)?;
        let options = SourceOptions { spill_dir: spill_dir.join(&name), ..SourceOptions::new(name, url) };
        Ok(Self { options, format: Default::default(), routes: Default::default(), topics: Default::default() })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SourceKeys {
    url: Option<String>,
    password: Option<String>,
    tls: TlsOptions,
    server_id: Option<u32>,
    databases: Selection,
    schemas: Selection,
    tables: Selection,
    columns: ColumnOptions,
    keys: Vec<KeyRule>,
    snapshot: SnapshotMode,
    snapshots: SnapshotOptions,
    start: Option<String>,
    tombstones: Option<bool>,
    skip_operations: Vec<Operation>,
    skip_unchanged: bool,
    include_query: bool,
    heartbeat: Option<Span>,
    heartbeat_query: Option<String>,
    transaction_topic: bool,
    schema_change_topic: bool,
    slot: SlotOptions,
    publication: PublicationOptions,
    messages: Selection,
    format: FormatOptions,
    topic_names: TopicNames,
    routes: Vec<Route>,
    partitions: Option<u32>,
    retention: Option<RetentionKeys>,
    topics: Ordered<TopicKeys>,
}

impl SourceKeys {
    pub fn build(mut self, name: &str, spill_dir: &Path) -> Result<SourceConfig, ConfigError> {
        check_name(name)?;
        self.check()?;
        let url =
            self.url.as_ref().ok_or("the key `url` is missing; give it as mysql://user:password@host:3306/database")?;
        let mut url = url.parse::<DatabaseUrl>().under("url")?;
        self.check_for(url.engine)?;
        if let Some(password) = self.password {
            if !url.password.reveal().is_empty() {
                return Err("the URL has a password too; keep one of the two").under("password");
            }
            url.password = Secret::new(password);
        }
        let defaults = SourceOptions::new(name.to_owned(), url);
        let tombstones = self.tombstones.unwrap_or(defaults.tombstones);
        for route in &mut self.routes {
            match &mut route.action {
                Action::Rekey(rule) => self.keys.push(rule.clone()),
                Action::Split(split) => split.tombstones = tombstones,
                _ => {}
            }
        }
        let options = SourceOptions {
            tls: self.tls,
            server_id: self.server_id,
            databases: self.databases,
            tables: self.tables,
            keys: self.keys,
            snapshot: self.snapshot,
            snapshots: self.snapshots,
            start: self.start.filter(|start| !start.trim().is_empty()),
            tombstones,
            skip_operations: self.skip_operations,
            skip_unchanged: self.skip_unchanged,
            kept_columns: Selection { include: self.columns.include.clone(), exclude: self.columns.exclude.clone() },
            include_query: self.include_query,
            heartbeat: self.heartbeat.map(|span| span.0),
            heartbeat_query: self.heartbeat_query,
            transaction_topic: self.transaction_topic,
            schema_change_topic: self.schema_change_topic,
            postgres: PostgresOptions {
                schemas: self.schemas,
                slot: self.slot,
                publication: self.publication,
                messages: self.messages,
            },
            spill_dir: spill_dir.join(name),
            ..defaults
        };
        let routes = RouteOptions { columns: self.columns, topic_names: self.topic_names, routes: self.routes };
        Router::new(name, &self.format, &routes).map_err(|error| error.to_string()).under("routes")?;
        let topics = Topics::new(self.partitions, self.retention, self.topics)?;
        Ok(SourceConfig { options, format: self.format, routes, topics })
    }

    /// The keys that depend on the kind of database.
    fn check_for(&self, engine: Engine) -> Result<(), ConfigError> {
        let of_mysql = [
            ("server_id", self.server_id.is_some()),
            ("databases", !self.databases.is_empty()),
            ("include_query", self.include_query),
            ("schema_change_topic", self.schema_change_topic),
        ];
        let of_postgres = [
            ("schemas", !self.schemas.is_empty()),
            ("slot", self.slot != SlotOptions::default()),
            ("publication", self.publication != PublicationOptions::default()),
            ("messages", !self.messages.is_empty()),
        ];
        let (foreign, owner) =
            if engine == Engine::Postgres { (of_mysql, "MySQL") } else { (of_postgres, "PostgreSQL") };
        if let Some((key, _)) = foreign.iter().find(|(_, given)| *given) {
            return Err(format!("this key is only for a {owner} source; remove it")).under(key);
        }
        self.slot.name.as_deref().map_or(Ok(()), PostgresOptions::check_slot_name).under("name").under("slot")?;
        let catch_up_bytes = self.slot.catch_up_bytes.map_or(Ok(()), PostgresOptions::check_catch_up_bytes);
        catch_up_bytes.under("catch_up_bytes").under("slot")?;
        let publication = self.publication.name.as_deref().map_or(Ok(()), PostgresOptions::check_publication_name);
        publication.under("name").under("publication")?;
        let start = self.start.as_deref().filter(|start| !start.trim().is_empty());
        start.map_or(Ok(()), |start| capture::check_start(engine, start)).under("start")
    }

    fn check(&self) -> Result<(), ConfigError> {
        quantity::number(self.server_id, 1..=u32::MAX).under("server_id")?;
        quantity::span(self.heartbeat, Duration::from_millis(1)..=quantity::YEAR).under("heartbeat")?;
        let SnapshotOptions { chunk_rows, hold, .. } = self.snapshots;
        quantity::number(Some(chunk_rows), 1..=MAX_CHUNK_ROWS).under("chunk_rows").under("snapshots")?;
        quantity::span(Some(Span(hold)), Duration::ZERO..=quantity::DAY).under("hold").under("snapshots")?;
        for (index, rule) in self.columns.mask.iter().enumerate() {
            let length = quantity::number(Some(rule.length), 0..=MAX_MASK_CHARS).under("length");
            length.map_err(|error| error.in_item(index)).under("mask").under("columns")?;
        }
        if let Some(index) = self.keys.iter().position(|rule| rule.columns.is_empty()) {
            return Err(ConfigError::new("a key needs at least one column").under("columns").in_item(index))
                .under("keys");
        }
        if self.heartbeat_query.is_some() && self.heartbeat.is_none() {
            return Err("this runs at each heartbeat; add an interval, as in `heartbeat: 10s`")
                .under("heartbeat_query");
        }
        if self.tls.cert.is_some() != self.tls.key.is_some() {
            return Err("a client certificate needs both `cert` and `key`").under("tls");
        }
        Ok(())
    }
}

/// A name starts every topic's name, and is a folder in the bucket and in the cache.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_name_char) || name.starts_with('.') {
        let rule = "ASCII letters, digits, `_`, `-` and `.`, and does not start with `.`";
        return Err(format!("a source's name has 1 to {MAX_NAME_BYTES} {rule}"));
    }
    Ok(())
}

/// The mistake, if any, is under the name of a source.
pub(super) fn check_distinct(sources: &[SourceConfig]) -> Result<(), ConfigError> {
    for (index, source) in sources.iter().enumerate() {
        let clash = sources.iter().take(index).find_map(|earlier| clash(earlier, source));
        clash.map_or(Ok(()), Err).under(&source.options.name)?;
    }
    let mut owners = HashMap::new();
    for source in sources {
        for topic in fixed_topics(source) {
            if let Some(owner) = owners.insert(topic, &source.options.name).filter(|o| **o != source.options.name) {
                let message = format!("source `{owner}` writes to the topic `{topic}` too; a topic has one source");
                return Err(message).under(&source.options.name);
            }
        }
    }
    Ok(())
}

fn clash(earlier: &SourceConfig, later: &SourceConfig) -> Option<String> {
    let (a, b) = (&earlier.options, &later.options);
    let covers = |outer: &SourceConfig, inner: &str| {
        let delimiter = outer.routes.topic_names.delimiter.as_deref().unwrap_or(".");
        inner.strip_prefix(&outer.options.name).is_some_and(|rest| rest.starts_with(delimiter))
    };
    let same_server = a.url.hosts.iter().any(|host| b.url.hosts.contains(host));
    if a.name.eq_ignore_ascii_case(&b.name) {
        Some(format!("there is already a source named `{}`; names must differ by more than letter case", a.name))
    } else if covers(earlier, &b.name) || covers(later, &a.name) {
        Some(format!("this source and `{}` could share topics, since one name continues the other; rename one", a.name))
    } else if a.server_id.is_some() && a.server_id == b.server_id && same_server {
        Some(format!("source `{}` has the same `server_id` on the same server; change or remove one", a.name))
    } else if a.postgres.slot.name.is_some() && a.postgres.slot.name == b.postgres.slot.name && same_server {
        Some(format!("source `{}` has the same `slot.name` on the same server; change or remove one", a.name))
    } else {
        None
    }
}

/// The topics whose names owe nothing to the source's name or to a table's.
fn fixed_topics(source: &SourceConfig) -> impl Iterator<Item = &str> {
    use events::route::Action::{Flatten, Merge, Outbox, Rekey, Rename, Split};
    let last_target = source.routes.routes.iter().rev().find_map(|route| match &route.action {
        Rename(rename) => Some(Some(rename.to.as_str())),
        Merge(merge) => Some(Some(merge.to.as_str())),
        Outbox(outbox) => Some(outbox.to.as_deref()),
        Split(split) => Some(split.to.as_deref()),
        Flatten(_) | Rekey(_) => None,
    });
    let heartbeat = source.options.heartbeat.and(source.routes.topic_names.heartbeat.as_deref());
    last_target.flatten().filter(|target| !target.contains('$')).into_iter().chain(heartbeat)
}
