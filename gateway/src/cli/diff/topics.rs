//! Which topics are compared, and up to where.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, ensure};
use ids::Offset;

use super::entry::{NEW, OLD};
use crate::cli::broker::Broker;

/// Debezium's heartbeats, and what brokers, workers and registries keep for themselves.
const INTERNAL_PREFIX: char = '_';

pub(super) struct Pair {
    pub name: String,
    pub sides: [Extent; 2],
}

#[derive(Default)]
pub(super) struct Extent {
    /// Of each partition, when the command began. None if the topic does not exist.
    pub offsets: Vec<Range<Offset>>,
    pub is_compacted: bool,
}

impl Extent {
    pub fn is_trimmed(&self) -> bool {
        self.offsets.iter().any(|offsets| offsets.start > Offset::ZERO)
    }
}

impl Pair {
    pub fn offset_count(&self) -> u64 {
        self.sides.iter().flat_map(|side| &side.offsets).map(|it| it.end.saturating_since(it.start) as u64).sum()
    }
}

pub(super) async fn choose(brokers: &[Broker; 2], named: &[String]) -> anyhow::Result<Vec<Pair>> {
    let mut names: BTreeSet<_> = named.iter().map(String::as_str).collect();
    for name in &names {
        let lacking = || format!("neither {} nor {} has a topic {name}", brokers[OLD].name, brokers[NEW].name);
        brokers.iter().find_map(|broker| broker.topic(name)).with_context(lacking)?;
    }
    if named.is_empty() {
        let old = brokers[OLD]
            .topics
            .iter()
            .map(|topic| topic.name.as_str())
            .filter(|name| !name.starts_with(INTERNAL_PREFIX));
        names.extend(old.clone().filter(|name| brokers[NEW].topic(name).is_some()));
        let prefixes: BTreeSet<_> = names.iter().filter_map(|name| Some(name.split_once('.')?.0)).collect();
        names.extend(old.filter(|name| name.split_once('.').is_some_and(|(prefix, _)| prefixes.contains(prefix))));
        ensure!(!names.is_empty(), "{} and {} have no topic in common", brokers[OLD].name, brokers[NEW].name);
    }
    let mut pairs = Vec::new();
    for name in names {
        let ids = brokers.each_ref().map(|broker| broker.topic(name).map(|topic| topic.id));
        ensure!(ids[OLD] != ids[NEW], "{} is the gateway itself; give --old the connector's Kafka", brokers[OLD].name);
        let (old, new) = tokio::try_join!(extent(&brokers[OLD], name), extent(&brokers[NEW], name))?;
        pairs.push(Pair { name: name.to_owned(), sides: [old, new] });
    }
    Ok(pairs)
}

async fn extent(broker: &Broker, name: &str) -> anyhow::Result<Extent> {
    let Some(topic) = broker.topic(name) else { return Ok(Extent::default()) };
    let policy = broker.ask_if_able(async |client| client.topic_setting(name, "cleanup.policy").await);
    let is_compacted = policy.await?.flatten().is_some_and(|policy| policy.contains("compact"));
    Ok(Extent { offsets: broker.offsets(topic).await?, is_compacted })
}
