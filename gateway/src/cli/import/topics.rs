//! The names of topics, heartbeats, and `topic.creation.*`.

use std::time::Duration;

use serde_json::Value;

use super::Keys;
use super::classes::{Kind, set};
use super::connector::{Connector, Property};
use super::references::literal;
use crate::config::{nearest, quotable};

const CREATION: &str = "topic.creation.";
const CARRIED_SETTINGS: [&str; 7] =
    ["include", "exclude", "partitions", "cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms"];
/// Kafka's users write a huge number for "for ever".
const FOR_EVER_MS: i64 = 1_000 * 365 * 86_400_000;

pub(super) fn carry(connector: &mut Connector, name: &str, source: &mut Keys) {
    naming(connector, name, source);
    heartbeat(connector, source);
    let groups = connector.take("topic.creation.groups");
    let routes = source.get("routes").and_then(Value::as_array).into_iter().flatten();
    let partitions = routes.filter_map(|route| route["record"]["partition"]["count"].as_i64()).max();
    let default = Settings::take(connector, "default", Settings { partitions, ..Settings::default() });
    let mut rules = Vec::new();
    for group in groups.iter().flat_map(Property::entries).filter(|group| *group != "default") {
        let pattern = group_pattern(connector, group);
        rules.extend(pattern.zip(Some(Settings::take(connector, group, default))));
    }
    rules.push((".*".to_owned(), default));
    // A topic has its first group's settings and no others, so each entry gives whatever any entry gives.
    let has_partitions = rules.iter().any(|(_, settings)| settings.partitions.is_some());
    let has_retention = rules.iter().any(|(_, settings)| !settings.retention().is_empty());
    let mut topics = Keys::new();
    for (pattern, settings) in rules.into_iter().filter(|_| has_partitions || has_retention) {
        let partitions = has_partitions.then(|| ("partitions".to_owned(), settings.partitions.unwrap_or(1).into()));
        let retention = has_retention.then(|| ("retention".to_owned(), settings.retention().into()));
        topics.entry(pattern).or_insert_with(|| Keys::from_iter(partitions.into_iter().chain(retention)).into());
    }
    if !topics.is_empty() {
        set(source, "topics", topics);
    }
}

fn naming(connector: &mut Connector, name: &str, source: &mut Keys) {
    if let Some(strategy) = connector.take("topic.naming.strategy") {
        match strategy.class() {
            "SchemaTopicNamingStrategy" if connector.is_postgres() => {}
            "SchemaUnicodeTopicNamingStrategy" if connector.is_postgres() => set(source, "topic_names.unicode", true),
            // On PostgreSQL these name a topic after the catalog, which its tables lack, and not the schema.
            "DefaultTopicNamingStrategy" if !connector.is_postgres() => {}
            "DefaultUnicodeTopicNamingStrategy" if !connector.is_postgres() => set(source, "topic_names.unicode", true),
            other => {
                let kind = if connector.is_postgres() { "Schema" } else { "Default" };
                let known = format!("{kind}TopicNamingStrategy and {kind}UnicodeTopicNamingStrategy");
                connector.unsupported::<()>(&strategy.name, &format!("logweir has {known}, not {}", quotable(other)));
            }
        }
    }
    if let Some(topic) = connector.take("transaction.topic") {
        let whole = topic.value.replace("${database.server.name}", name);
        match whole.strip_prefix(name).and_then(|rest| rest.strip_prefix('.')) {
            Some(suffix) => set(source, "topic_names.transaction_suffix", literal(suffix)),
            None => drop(connector.unsupported::<()>(&topic.name, "the topic's name must start with the server's")),
        }
    }
}

fn heartbeat(connector: &mut Connector, source: &mut Keys) -> Option<()> {
    let interval = connector.take_template("heartbeat.interval.ms")?;
    match interval.has_reference() {
        true => set(source, "heartbeat", connector.template(&interval, &interval.value, literal) + "ms"),
        false => set(source, "heartbeat", duration(connector.number(&interval).filter(|ms| *ms > 0)?)),
    }
    let query = connector.take_template("heartbeat.action.query")?;
    set(source, "heartbeat_query", connector.convert(&query, Kind::Text)?);
    Some(())
}

fn duration(ms: i64) -> String {
    const DAY_MS: i64 = 86_400_000;
    match ms {
        DAY_MS.. if ms % DAY_MS == 0 => format!("{}d", ms / DAY_MS),
        _ => humantime::format_duration(Duration::from_millis(ms.unsigned_abs())).to_string(),
    }
}

/// One expression for the topics that a group includes and does not exclude. `None` if it includes none.
fn group_pattern(connector: &mut Connector, group: &str) -> Option<String> {
    let [include, exclude] = ["include", "exclude"].map(|list| {
        let list = connector.take(&format!("{CREATION}{group}.{list}"))?;
        let pattern = list.entries().collect::<Vec<_>>().join("|");
        connector.regex(&list, &pattern).map(|_| pattern)
    });
    Some(match exclude {
        Some(exclude) => format!("(?!(?:{exclude})$)(?:{})", include?),
        // In brackets, a plain name stays a pattern, and keeps its place in the order.
        None => {
            include.map(|include| if include.contains(['\\', '*', '|']) { include } else { format!("({include})") })?
        }
    })
}

/// A group's settings. A negative number is Kafka's "no limit", or "as the broker says".
#[derive(Clone, Copy, Default)]
struct Settings {
    partitions: Option<i64>,
    is_compacted: bool,
    is_never_deleted: bool,
    max_age_ms: Option<i64>,
    max_bytes: Option<i64>,
    tombstone_age_ms: Option<i64>,
}

impl Settings {
    fn take(connector: &mut Connector, group: &str, mut settings: Self) -> Self {
        let prefix = format!("{CREATION}{group}.");
        for (name, setting) in [
            ("partitions", &mut settings.partitions),
            ("retention.ms", &mut settings.max_age_ms),
            ("retention.bytes", &mut settings.max_bytes),
            ("delete.retention.ms", &mut settings.tombstone_age_ms),
        ] {
            if let Some(property) = connector.take(&format!("{prefix}{name}")) {
                *setting = connector.number(&property).filter(|number| *number >= 0);
            }
        }
        if let Some(policy) = connector.take(&format!("{prefix}cleanup.policy")) {
            let words = policy.entries().map(|word| Property { name: policy.name.clone(), value: word.to_owned() });
            let choices = &[("compact", "compact"), ("delete", "delete")];
            let words: Vec<_> = words.filter_map(|word| connector.choice(&word, choices)).collect();
            (settings.is_compacted, settings.is_never_deleted) =
                (words.contains(&"compact"), !words.contains(&"delete"));
        }
        for name in connector.names_under(&prefix) {
            connector.properties.remove(&name);
            // Kafka has many more settings, some of them close to ours in spelling.
            let setting = name.trim_start_matches(&prefix);
            match nearest(setting, CARRIED_SETTINGS)
                .filter(|meant| (1..=2).contains(&strsim::levenshtein(meant, setting)))
            {
                Some(meant) => {
                    connector.warnings.push(format!("{} is unknown; did you mean `{meant}`?", quotable(&name)))
                }
                None => connector.ignore(&name, "the bucket keeps, copies and compresses the topics"),
            }
        }
        settings
    }

    fn retention(&self) -> Keys {
        let limit = |limit: Option<i64>| limit.filter(|_| !self.is_never_deleted).map(|limit| limit.max(1));
        let tombstone_age_ms = self.tombstone_age_ms.filter(|_| self.is_compacted);
        let keys = [
            ("max_age", limit(self.max_age_ms).filter(|ms| *ms < FOR_EVER_MS).map(|ms| duration(ms).into())),
            ("max_bytes", limit(self.max_bytes).map(Value::from)),
            ("compact", self.is_compacted.then_some(Value::Bool(true))),
            ("tombstone_age", tombstone_age_ms.map(|ms| duration(ms.min(FOR_EVER_MS)).into())),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}
