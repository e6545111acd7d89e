//! Where the source starts: a place up to which the old topics surely have every change.

use anyhow::{Context, ensure};
use serde_json::Value;

use super::tail::Tails;
use crate::cli::broker::Broker;
use crate::cli::complain;
use crate::cli::payload::Decoder;
use crate::config::SourceConfig;
use crate::registry::framing::Side;

/// It is in the name of `offset.storage.topic` in Kafka's examples, and under Strimzi and the managed services.
const OFFSETS_TOPIC_WORD: &str = "offset";
const NAME_THE_TOPIC: &str = "name the worker's `offset.storage.topic` with --offsets-topic";

pub(super) struct Position {
    /// From the file, or from the database.
    known: Option<String>,
    /// What the worker has stored for the connector. It stores that only once the broker has all records before it.
    connect_offset: Option<Value>,
}

impl Position {
    pub async fn read(source: &SourceConfig, old: &Broker, offsets_topic: Option<&str>) -> anyhow::Result<Self> {
        if let Some(start) = &source.options.reading.start {
            return Ok(Self { known: Some(start.clone()), connect_offset: None });
        }
        let prefix = &source.options.name;
        let connect_offset = connect_offset(old, offsets_topic, prefix).await?;
        if let Some(topic) = offsets_topic {
            ensure!(
                connect_offset.is_some(),
                "{topic} on {} has no offset of a connector with the prefix {prefix}",
                old.name
            );
        }
        ensure!(
            !connect_offset.as_ref().is_some_and(is_in_snapshot),
            "the connector is taking a snapshot, whose other rows would never come; let it finish"
        );
        Ok(Self { known: source.options.start_of_predecessor().await?, connect_offset })
    }

    pub async fn start(self, source: &SourceConfig, tails: &Tails) -> anyhow::Result<String> {
        ensure!(
            self.connect_offset.is_some() || source.options.reading.start.is_some() || tails.is_past_snapshot,
            "nothing shows that the connector's snapshot is over; let it finish, or {NAME_THE_TOPIC}"
        );
        if let Some(start) = self.known {
            return Ok(start);
        }
        if self.connect_offset.is_none() {
            complain(&format!(
                "warning: the start is taken from the records; to be sure that none is missing, {NAME_THE_TOPIC}"
            ));
        }
        let event = self.connect_offset.as_ref().or(tails.safe_event.as_ref());
        let event =
            event.with_context(|| format!("no record says where the connector has stopped; {NAME_THE_TOPIC}"))?;
        Ok(source.options.start_of_event(event).await?)
    }
}

fn is_in_snapshot(offset: &Value) -> bool {
    let has_snapshot = offset["snapshot"] == true
        || offset["initsync"] == true
        || matches!(offset["snapshot"].as_str(), Some("true" | "INITIAL" | "BLOCKING"));
    let has_backfill =
        offset["incremental_snapshot_collections"].as_str().is_some_and(|tables| !matches!(tables, "" | "[]"));
    has_backfill || (has_snapshot && offset["snapshot_completed"] != true && offset["last_snapshot_record"] != true)
}

/// A key is the connector's name and `{"server": PREFIX}`. Of several connectors, the one that wrote last counts.
async fn connect_offset(old: &Broker, named: Option<&str>, prefix: &str) -> anyhow::Result<Option<Value>> {
    let is_meant = |name: &str| {
        named.map_or_else(|| name.to_ascii_lowercase().contains(OFFSETS_TOPIC_WORD), |named| name == named)
    };
    let mut decoder = Decoder::default();
    let mut json = |bytes: Option<&[u8]>| serde_json::from_slice::<Value>(decoder.read(Side::bare(bytes?)).json).ok();
    let mut newest = None;
    'topics: for topic in old.topics.iter().filter(|topic| is_meant(&topic.name)) {
        for (partition, mut rest) in (0..).zip(old.offsets(topic).await?) {
            let mut last = None;
            while let Some(fetched) = old.read(&topic.name, partition, &mut rest).await? {
                for (_, record) in fetched.records() {
                    let Some(key) = json(record.key).filter(Value::is_array) else { continue 'topics };
                    if key[1]["server"] == prefix {
                        last = json(record.value).map(|offset| (record.timestamp_ms, offset));
                    }
                }
            }
            newest = newest.into_iter().chain(last).max_by_key(|(timestamp_ms, _)| *timestamp_ms);
        }
    }
    Ok(newest.map(|(_, offset)| offset))
}
