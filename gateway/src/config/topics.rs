//! A source's `partitions`, `retention` and `topics`.

use std::collections::HashMap;
use std::time::Duration;

use events::route::TopicPattern;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tiered_storage::{Compaction, Retention};

use super::error::{ConfigError, Under};
use super::is_name_char;
use super::quantity::{self, Size, Span};

pub const MAX_PARTITIONS: u32 = 10_000;
/// Leaves half of the range of offsets for what follows.
const MAX_START_OFFSET: i64 = 1 << 62;
/// Each is tried on every topic. Plain names are not counted.
const MAX_PATTERNS: usize = 1_000;
const MAX_AGE: Duration = quantity::YEAR.saturating_mul(1_000);

#[derive(Clone, Debug)]
pub struct TopicConfig {
    pub partitions: u32,
    /// The first offset of each partition.
    pub start_offsets: Vec<i64>,
    pub retention: Retention,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TopicKeys {
    /// For a topic that is created later.
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    partitions: Option<u32>,
    /// Each partition's first offset.
    #[schemars(inner(range(min = 0, max = MAX_START_OFFSET)))]
    start_offsets: Option<Vec<i64>>,
    /// What the topic keeps.
    retention: Option<RetentionKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetentionKeys {
    /// Drops records at this age.
    max_age: Option<Span>,
    /// Drops a partition's oldest records beyond this many stored bytes.
    max_bytes: Option<Size>,
    /// Keeps only the last record of each key.
    compact: bool,
    /// How long compaction keeps a tombstone. Default: 1d.
    tombstone_age: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Rule {
    partitions: Option<u32>,
    start_offsets: Option<Vec<i64>>,
    retention: Option<Retention>,
}

/// Each setting of a topic comes from the first of these that gives it: the entry with the topic's name, the patterns
/// that match it, in order, and the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topics {
    names: HashMap<String, Rule>,
    patterns: Vec<(TopicPattern, Rule)>,
    source: Rule,
}

impl Topics {
    pub fn compacts(&self, topic: &str) -> bool {
        self.settings(topic).retention.compaction.is_some()
    }

    pub(super) fn compacts_any(&self) -> bool {
        let rules = self.names.values().chain(self.patterns.iter().map(|(_, rule)| rule)).chain([&self.source]);
        rules.filter_map(|rule| rule.retention).any(|retention| retention.compaction.is_some())
    }

    pub(super) fn new(
        partitions: Option<u32>,
        retention: Option<RetentionKeys>,
        entries: IndexMap<String, TopicKeys>,
    ) -> Result<Self, ConfigError> {
        let source = TopicKeys { partitions, start_offsets: None, retention }.build()?;
        let mut topics = Self { source, ..Self::default() };
        let mut offset_counts = Vec::new();
        for (name, keys) in entries {
            offset_counts.extend(keys.start_offsets.as_ref().map(|offsets| (name.clone(), offsets.len())));
            topics.add(&name, keys).under(&name).under("topics")?;
        }
        for (name, count) in offset_counts {
            let partitions = topics.settings(&name).partitions;
            if count != partitions as usize {
                let message = format!(
                    "there are {count} offsets for {partitions} partitions; give one for each partition, or set \
                     `partitions: {count}` beside them"
                );
                return Err(message).under("start_offsets").under(&name).under("topics");
            }
        }
        Ok(topics)
    }

    fn add(&mut self, name: &str, keys: TopicKeys) -> Result<(), ConfigError> {
        let rule = keys.build()?;
        if name.chars().all(is_name_char) {
            self.names.insert(name.to_owned(), rule);
        } else if rule.start_offsets.is_some() {
            return Err("offsets belong to one topic; give them under its name, not a pattern").under("start_offsets");
        } else if self.patterns.len() < MAX_PATTERNS {
            let pattern = TopicPattern::try_from(name.to_owned());
            self.patterns.push((pattern.map_err(|_| "this is neither a topic's name nor a regular expression")?, rule));
        } else {
            return Err(format!("there may be at most {MAX_PATTERNS} patterns; name the topics instead").into());
        }
        Ok(())
    }

    pub fn idle_keys(&self, topics: &[String]) -> Vec<String> {
        let known: std::collections::HashSet<_> = topics.iter().collect();
        let mut idle: Vec<_> = self.names.keys().filter(|name| !known.contains(name)).cloned().collect();
        idle.sort();
        let patterns = self.patterns.iter().filter(|(pattern, _)| !topics.iter().any(|topic| pattern.matches(topic)));
        idle.extend(patterns.map(|(pattern, _)| String::from(pattern.clone())));
        idle
    }

    pub fn settings(&self, name: &str) -> TopicConfig {
        let matching = self.patterns.iter().filter(|(pattern, _)| pattern.matches(name)).map(|(_, rule)| rule);
        let rules: Vec<_> = self.names.get(name).into_iter().chain(matching).chain([&self.source]).collect();
        let partitions = rules.iter().find_map(|rule| rule.partitions).unwrap_or(1);
        let start_offsets = rules.iter().find_map(|rule| rule.start_offsets.clone());
        TopicConfig {
            partitions,
            start_offsets: start_offsets.unwrap_or_else(|| vec![0; partitions as usize]),
            retention: rules.iter().find_map(|rule| rule.retention).unwrap_or_default(),
        }
    }
}

impl TopicKeys {
    fn build(self) -> Result<Rule, ConfigError> {
        for (index, offset) in self.start_offsets.iter().flatten().enumerate() {
            let checked = quantity::number(Some(*offset), 0..=MAX_START_OFFSET);
            checked.map_err(|message| ConfigError::new(message).in_item(index)).under("start_offsets")?;
        }
        Ok(Rule {
            partitions: quantity::number(self.partitions, 1..=MAX_PARTITIONS).under("partitions")?,
            start_offsets: self.start_offsets,
            retention: self.retention.map(RetentionKeys::build).transpose().under("retention")?,
        })
    }
}

impl RetentionKeys {
    fn build(self) -> Result<Retention, ConfigError> {
        if self.tombstone_age.is_some() && !self.compact {
            return Err("only compaction removes tombstones; add `compact: true`").under("tombstone_age");
        }
        let tombstone_age = quantity::span(self.tombstone_age, Duration::ZERO..=MAX_AGE).under("tombstone_age")?;
        let compaction = tombstone_age
            .map_or_else(Compaction::default, |age| Compaction { tombstone_retention: age, ..Compaction::default() });
        Ok(Retention {
            max_age: quantity::span(self.max_age, Duration::from_millis(1)..=MAX_AGE).under("max_age")?,
            max_bytes: quantity::size(self.max_bytes, 1..=u64::MAX).under("max_bytes")?,
            compaction: self.compact.then_some(compaction),
        })
    }
}
