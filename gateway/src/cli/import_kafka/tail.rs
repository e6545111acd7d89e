//! What the last records of the old partitions say of where the connector has stopped.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Context;
use capture::{EventPlace, EventSyntax};

use ids::Offset;
use serde_json::Value;
use wire::ProducedRecord;

use super::plan::ImportedTopic;
use crate::cli::broker::Broker;
use crate::cli::payload::{Decoder, Fields, Part, sides};
use crate::config::SourceConfig;
use crate::moment;
use crate::registry::SchemaCatalog;
use crate::registry::framing::SchemaName;
use crate::services::source::Edge;

/// More than the rows at one place of a log. Too few would repeat changes, and lose none.
const TAIL_OFFSETS: i64 = 10_000;
/// How long a record is taken to have waited in the connector, at most, while later ones reached other partitions.
const IN_FLIGHT_MAX_MS: i64 = 120_000;
/// By how much a change's time may be after that of a later one in the log. Past it, changes are repeated.
const DISORDER_MAX_MS: i64 = 60_000;

#[derive(Default)]
pub(super) struct Tails {
    pub edges: Vec<Edge>,
    /// The `source` of an event before which nothing can have been under way.
    pub safe_event: Option<Value>,
    /// There is a snapshot's last read, or a change.
    pub is_past_snapshot: bool,
}

struct Event {
    place: EventPlace,
    timestamp_ms: i64,
    source: Value,
}

struct Scanner<'a> {
    old: &'a Broker,
    syntax: EventSyntax,
    /// `None` if the source's format uses no registry.
    schemas: Option<&'a SchemaCatalog>,
    decoder: Decoder,
}

/// Of one stretch of a partition.
#[derive(Default)]
struct Scan {
    record_count: usize,
    first: Option<Event>,
    last: Option<Event>,
    /// The last change, with how many records in a row have its offset in the log.
    run: Option<(EventPlace, u64)>,
    /// Their keys. One that comes again is the connector's repeat, with which the count starts over.
    run_keys: HashSet<(Vec<u8>, u32)>,
    /// When that change was made.
    changed_at_ms: i64,
    is_after_change: bool,
    has_snapshot_end: bool,
}

pub(super) async fn read(
    source: &SourceConfig,
    old: &Broker,
    topics: &[ImportedTopic],
    schemas: &SchemaCatalog,
) -> anyhow::Result<Tails> {
    let syntax = source.options.kind().events.context("the source's events have no positions")?;
    let schemas = source.format.uses_registry().then_some(schemas);
    let mut scanner = Scanner { old, syntax, schemas, decoder: Decoder::default() };
    let now_ms = moment::now_ms();
    let mut tails = Tails::default();
    let mut lasts = Vec::new();
    for ImportedTopic { topic, offsets } in topics {
        for (partition, offsets) in (0..).zip(offsets) {
            let scan = scanner.tail(&topic.name, partition, offsets).await?;
            tails.is_past_snapshot |= scan.has_snapshot_end || scan.run.is_some();
            let latest_us = scan.changed_at_ms.saturating_add(DISORDER_MAX_MS).min(now_ms).saturating_mul(1000);
            let edge = |(place, count)| Edge { topic: topic.name.as_str().into(), partition, place, count, latest_us };
            tails.edges.extend(scan.run.map(edge));
            lasts.extend(scan.last.map(|last| (topic.name.as_str(), partition, offsets, last)));
        }
    }
    let since_ms = lasts.iter().map(|(.., last)| last.timestamp_ms - IN_FLIGHT_MAX_MS).max().unwrap_or(0).max(0);
    let mut settled = Vec::new();
    let mut recent = Vec::new();
    for (topic, partition, offsets, last) in lasts {
        if last.timestamp_ms < since_ms {
            settled.push(last);
            continue;
        }
        let from = old.ask(async |client| client.find_offset(topic, partition, since_ms).await).await?;
        let from = from.unwrap_or(offsets.start).clamp(offsets.start, offsets.end);
        settled.extend(scanner.tail(topic, partition, &(offsets.start..from)).await?.last);
        let after = scanner.scan(topic, partition, from..offsets.end.min(from + TAIL_OFFSETS)).await?;
        recent.push(after.first.unwrap_or(last));
    }
    let order = |event: &Event| (event.timestamp_ms, event.place.file, event.place.offset);
    let safe = settled.into_iter().max_by_key(order).or_else(|| recent.into_iter().min_by_key(order));
    tails.safe_event = safe.map(|event| event.source);
    Ok(tails)
}

impl Scanner<'_> {
    /// Reaches further back where compaction has left few records.
    async fn tail(&mut self, topic: &str, partition: u32, offsets: &Range<Offset>) -> anyhow::Result<Scan> {
        let mut reach = TAIL_OFFSETS;
        loop {
            let from = Offset(offsets.end.0.saturating_sub(reach)).max(offsets.start);
            let scan = self.scan(topic, partition, from..offsets.end).await?;
            if scan.record_count > 1 || from == offsets.start {
                return Ok(scan);
            }
            reach = reach.saturating_mul(16);
        }
    }

    async fn scan(&mut self, topic: &str, partition: u32, mut rest: Range<Offset>) -> anyhow::Result<Scan> {
        let mut scan = Scan::default();
        while let Some(fetched) = self.old.read(topic, partition, &mut rest).await? {
            if let Some(schemas) = self.schemas {
                for name in self.decoder.unknown_schemas(&fetched) {
                    let lacking = || {
                        format!(
                            "the records of {topic} have the schema {name}, which the bucket lacks; run `logweir import-registry` first"
                        )
                    };
                    let id = match name {
                        SchemaName::Id(id) => Some(id),
                        SchemaName::Guid(guid) => schemas.ids_of_guid(guid).next(),
                    };
                    let stored = id.and_then(|id| schemas.schema(id).ok()).with_context(lacking)?;
                    self.decoder.learn(name, stored.kind, &stored.text)?;
                }
            }
            fetched.records().for_each(|(_, record)| scan.add(&record, &mut self.decoder, &self.syntax));
        }
        Ok(scan)
    }
}

impl Scan {
    fn add(&mut self, record: &ProducedRecord<'_>, decoder: &mut Decoder, syntax: &EventSyntax) {
        self.record_count += 1;
        let is_after_change = std::mem::take(&mut self.is_after_change);
        let [_, Some(value)] = sides(record) else {
            self.run.iter_mut().for_each(|(_, count)| *count += u64::from(is_after_change));
            return;
        };
        let Some(fields) = Fields::of(decoder.read(value).json) else { return };
        let Some(place) = fields.place(syntax) else { return };
        let event = || {
            // Protobuf may have an empty text for a null.
            let source = fields.0.iter().filter(|field| field.part == Part::Source && field.json != r#""""#);
            let source =
                source.map(|field| (field.name.to_string(), serde_json::from_str(field.json).unwrap_or_default()));
            Event { place, timestamp_ms: record.timestamp_ms, source: Value::Object(source.collect()) }
        };
        let snapshot = fields.text(Part::Source, "snapshot");
        if snapshot != Some("incremental") {
            self.first.get_or_insert_with(event);
            self.last = Some(event());
        }
        self.has_snapshot_end |= matches!(snapshot, Some("last" | "incremental"));
        if fields.is_read() {
            return;
        }
        let key = (record.key.unwrap_or(value.bytes).to_vec(), place.row);
        let goes_on = |(last, _): &(EventPlace, u64)| (last.file, last.offset) == (place.file, place.offset);
        let before = self.run.filter(goes_on).filter(|_| !self.run_keys.contains(&key)).map_or(0, |(_, count)| count);
        if before == 0 {
            self.run_keys.clear();
        }
        self.run_keys.insert(key);
        self.run = Some((place, before + 1));
        self.is_after_change = true;
        self.changed_at_ms = fields.text(Part::Source, "ts_ms").and_then(|time| time.parse().ok()).unwrap_or(0);
    }
}
