//! The keys of one source, and what no two sources may share.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use capture::{AnyOptions, ReadOptions, RecordOptions, Selection, SnapshotOptions, SourceOptions};
use change::{Pattern, Secret, SecretUrl};
use events::format::FormatOptions;
use events::route::{Action, ColumnOptions, Route, RouteOptions, Router, TopicNames};
use ids::NodeId;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::TopicSet;
use super::connector_keys::{ConnectorKeys, check_keys};
use super::error::{ConfigError, Under};
use super::is_name_char;
use super::quantity::{self, Span};
use super::topics::{MAX_PARTITIONS, RetentionKeys, TopicConfig, TopicKeys, Topics};
use super::yaml::Node;
use crate::connectors;

pub(super) const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub options: AnyOptions,
    /// The only node that may read it, if its connector is pinned.
    pub node: Option<NodeId>,
    pub format: FormatOptions,
    pub routes: RouteOptions,
    pub(super) topics: Arc<Topics>,
    /// The captured topics, of any source, with a view that has no `t` event: a flattened one, or one over many shards.
    pub without_truncates: Arc<TopicSet>,
}

impl SourceConfig {
    /// The settings of one of this source's topics, by its name after routing.
    pub fn topic(&self, name: &str) -> TopicConfig {
        self.topics.settings(name)
    }

    /// The names and patterns under `topics` that match none of these.
    pub fn idle_topic_keys(&self, topics: &[String]) -> Vec<String> {
        self.topics.idle_keys(topics)
    }

    /// Whether a `t` event in this topic takes the earlier rows from all that read it.
    pub fn passes_truncates(&self, topic: &str) -> bool {
        !self.topics.compacts(topic) && !self.without_truncates.contains(topic)
    }

    /// Whether the two differ at most in the settings of their topics.
    pub fn reads_as(&self, other: &Self) -> bool {
        self.options == other.options
            && self.node == other.node
            && self.format == other.format
            && self.routes == other.routes
    }

    /// Whether the two give their topics the same settings.
    pub fn keeps_as(&self, other: &Self) -> bool {
        self.topics == other.topics
    }

    /// The source of `logweir run URL`, under the name that its connector gives it.
    pub(super) fn from_url(url: &str, spill_dir: &Path) -> Result<Self, String> {
        let name = ConnectorKeys::of_url(url)?.default_name(url)?;
        let name: String = name.chars().map(|c| if is_name_char(c) { c } else { '_' }).collect();
        Self::with_only_url(url, &name, spill_dir)
    }

    /// The options of a source of which a command is given only the name and the URL.
    pub fn options_at(name: &str, url: &str) -> Result<AnyOptions, String> {
        Ok(Self::with_only_url(url, name, &std::env::temp_dir())?.options)
    }

    fn with_only_url(url: &str, name: &str, spill_dir: &Path) -> Result<Self, String> {
        let mut keys = Node::default();
        keys.insert_url(&["url"], url);
        Self::build(&keys, name, spill_dir).map_err(|error| error.message)
    }

    /// `keys` is the source's map in the file.
    pub(super) fn build(keys: &Node, name: &str, spill_dir: &Path) -> Result<Self, ConfigError> {
        check_keys(keys)?;
        let mut own = SourceKeys::deserialize(keys)?;
        let mut records = RecordOptions::deserialize(keys)?;
        let mut reading = ReadOptions::deserialize(keys)?;
        check_name(name)?;
        own.check()?;
        check_shared(&records, &reading)?;

        reading.start.take_if(|start| start.trim().is_empty());
        include_signals(&mut records.tables, &reading).under("signals")?;
        for route in &mut own.routes {
            match &mut route.action {
                Action::Rekey(rule) => records.keys.push(rule.clone()),
                Action::Split(split) => split.tombstones = records.tombstones,
                _ => {}
            }
        }
        let source = SourceOptions {
            records,
            reading,
            kept_columns: Selection { include: own.columns.include.clone(), exclude: own.columns.exclude.clone() },
            spill_dir: spill_dir.join(name),
            ..SourceOptions::new(name.to_owned())
        };
        let url =
            own.url.ok_or_else(|| format!("the key `url` is missing; give it as {}", connectors::example_urls()))?;
        let connector = ConnectorKeys::of_url(url.reveal()).under("url")?;
        let options = connector.options(keys, source, url.reveal(), own.password)?;

        let routes = RouteOptions { columns: own.columns, topic_names: own.topic_names, routes: own.routes };
        Router::new(name, &own.format, &routes).map_err(|error| error.to_string()).under("routes")?;
        let topics = Topics::new(own.partitions, own.retention, own.topics)?;
        Ok(Self {
            options,
            node: own.node.map(NodeId),
            format: own.format,
            routes,
            topics: Arc::new(topics),
            without_truncates: Arc::default(),
        })
    }
}

/// The keys of a source that no reader sees. `connector_keys` says how they join the others.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct SourceKeys {
    /// What to read. Give a password in it by reference, as `${PASSWORD}`.
    url: Option<SecretUrl>,
    /// The password, if the URL has none.
    password: Option<Secret>,
    /// The id of the only node that reads the source, for a kind that is pinned to one.
    #[schemars(range(min = 0, max = i32::MAX))]
    node: Option<i32>,
    /// What is dropped or hidden before anything is stored.
    columns: ColumnOptions,
    /// A converter's name, or a map.
    format: FormatOptions,
    /// How topics are named.
    topic_names: TopicNames,
    /// Applied in order, before anything is stored.
    routes: Vec<Route>,
    /// Of a new topic. Default: 1.
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    partitions: Option<u32>,
    /// What the topics keep. Default: everything.
    retention: Option<RetentionKeys>,
    /// Settings by a topic's name or a pattern.
    topics: IndexMap<String, TopicKeys>,
}

impl SourceKeys {
    fn check(&self) -> Result<(), ConfigError> {
        quantity::number(self.node, 0..=i32::MAX).under("node")?;
        for (index, rule) in self.columns.mask.iter().enumerate() {
            let length = quantity::number(Some(rule.length), 0..=ColumnOptions::MASK_MAX_CHARS).under("length");
            length.map_err(|error| error.in_item(index)).under("mask").under("columns")?;
        }
        Ok(())
    }
}

fn include_signals(tables: &mut Selection, reading: &ReadOptions) -> Result<(), ConfigError> {
    if reading.signals.topic.as_ref().is_some_and(|topic| !wire::is_topic_name(topic)) {
        return Err("expected the name of a topic").under("topic");
    }
    let Some(table) = reading.signals.table.as_ref().filter(|table| !tables.selects(table)) else { return Ok(()) };
    if tables.exclude.iter().any(|pattern| pattern.matches(table)) {
        return Err("`tables.exclude` leaves this table out, so its signals would never be seen").under("table");
    }
    tables.include.push(Pattern::try_from(fancy_regex::escape(table).into_owned()).under("table")?);
    Ok(())
}

fn check_shared(records: &RecordOptions, reading: &ReadOptions) -> Result<(), ConfigError> {
    quantity::span(reading.heartbeat.map(Span), Duration::from_millis(1)..=quantity::YEAR).under("heartbeat")?;
    let SnapshotOptions { chunk_rows, hold, .. } = reading.snapshots;
    quantity::number(Some(chunk_rows), 1..=SnapshotOptions::CHUNK_MAX_ROWS).under("chunk_rows").under("snapshots")?;
    quantity::span(Some(Span(hold)), Duration::ZERO..=quantity::DAY).under("hold").under("snapshots")?;
    quantity::span(Some(Span(reading.repairs.delay)), Duration::ZERO..=quantity::DAY)
        .under("delay")
        .under("repairs")?;
    quantity::number(Some(reading.repairs.rows_per_second), 1..=u32::MAX).under("rows_per_second").under("repairs")?;
    quantity::span(reading.audit.every.map(Span), Duration::from_secs(1)..=quantity::YEAR)
        .under("every")
        .under("audit")?;
    if reading.audit.repair && reading.audit.every.is_none() {
        return Err("this is for scheduled audits; add an interval, as in `every: 7d`").under("repair").under("audit");
    }
    if let Some(index) = records.keys.iter().position(|rule| rule.columns.is_empty()) {
        return Err(ConfigError::new("a key needs at least one column").under("columns").in_item(index)).under("keys");
    }
    if reading.heartbeat_query.is_some() && reading.heartbeat.is_none() {
        return Err("this runs at each heartbeat; add an interval, as in `heartbeat: 10s`").under("heartbeat_query");
    }
    if reading.tls.cert.is_some() != reading.tls.key.is_some() {
        return Err("a client certificate needs both `cert` and `key`").under("tls");
    }
    Ok(())
}

/// A name starts every topic's name, and is a folder in the bucket and in the cache.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_name_char) || name.starts_with('.') {
        let rule = "ASCII letters, digits, `_`, `-` and `.`, and does not start with `.`";
        return Err(format!("a source's name has 1 to {MAX_NAME_BYTES} {rule}"));
    }
    Ok(())
}

/// The error, if any, is under the name of a source.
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
    if a.name.eq_ignore_ascii_case(&b.name) {
        Some(format!("there is already a source named `{}`; names must differ by more than letter case", a.name))
    } else if covers(earlier, &b.name) || covers(later, &a.name) {
        Some(format!("this source and `{}` could share topics, since one name continues the other; rename one", a.name))
    } else {
        let key = a.clash(b)?;
        Some(format!("source `{}` has the same `{key}` on the same server; change or remove one", a.name))
    }
}

/// The topics whose names owe nothing to the source's name or to a table's.
fn fixed_topics(source: &SourceConfig) -> impl Iterator<Item = &str> {
    use events::route::Action::{Edit, Flatten, Merge, Outbox, Rekey, Rename, Split};
    let last_target = source.routes.routes.iter().rev().find_map(|route| match &route.action {
        Rename(rename) => Some(Some(rename.to.as_str())),
        Merge(merge) => Some(Some(merge.to.as_str())),
        Outbox(outbox) => Some(outbox.to.as_deref()),
        Split(split) => Some(split.to.as_deref()),
        Edit(_) | Flatten(_) | Rekey(_) => None,
    });
    let heartbeat = source.options.reading.heartbeat.and(source.routes.topic_names.heartbeat.as_deref());
    last_target.flatten().filter(|target| !target.contains('$')).into_iter().chain(heartbeat)
}
