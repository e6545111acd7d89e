//! Reads one side's topics.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use events::format::SchemaKind;
use ids::Offset;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde_json::Value;
use wire::client::Fetched;

use super::digest::{Digest, Digester, HEADER_PREFIX, KEY, Origin, VALUE};
use super::entry::Location;
use super::shapes::Shapes;
use super::sorter::NO_ROOM;
use super::topics::Pair;
use crate::cli::admin::Admin;
use crate::cli::broker::Broker;
use crate::cli::payload::{Fields, sides};
use crate::cli::remote_registry::RemoteRegistry;
use crate::registry::framing::SchemaName;

/// Where a side's registered schemas are.
#[derive(Clone, Copy)]
pub(super) struct Registries<'a> {
    pub old: Option<&'a RemoteRegistry>,
    pub admin: &'a Admin,
}

pub(super) struct Reader<'a> {
    side: usize,
    broker: &'a Broker,
    registries: Registries<'a>,
    digester: Arc<Mutex<Digester>>,
}

impl<'a> Reader<'a> {
    pub fn new(side: usize, broker: &'a Broker, registries: Registries<'a>, shapes: &Arc<Mutex<Shapes>>) -> Self {
        Self { side, broker, registries, digester: Arc::new(Mutex::new(Digester::new(side, shapes.clone()))) }
    }

    pub async fn read(&mut self, topics: &[Pair], bar: &ProgressBar) -> anyhow::Result<()> {
        for (number, topic) in (0..).zip(topics) {
            for (partition, offsets) in (0..).zip(&topic.sides[self.side].offsets) {
                let origin = Origin { topic: number, partition, is_late: false };
                self.read_partition(&topic.name, origin, offsets.clone(), bar).await?;
            }
        }
        Ok(())
    }

    /// What has come since the command began. It begins a record early, since a tombstone goes by its delete.
    pub async fn read_late(&mut self, topics: &[Pair]) -> anyhow::Result<()> {
        let mut rests = Vec::new();
        for (number, pair) in (0..).zip(topics) {
            let Some(topic) = self.broker.ask(async |client| client.topic(&pair.name, false).await).await? else {
                continue;
            };
            for (partition, now) in (0..).zip(self.broker.offsets(&topic).await?) {
                let from = pair.sides[self.side].offsets.get(partition as usize).map_or(now.start, |then| then.end);
                let origin = Origin { topic: number, partition, is_late: true };
                rests
                    .extend((from < now.end).then(|| (&pair.name, origin, Offset(from.0 - 1).max(now.start)..now.end)));
            }
        }
        for (name, origin, rest) in rests {
            self.read_partition(name, origin, rest, &ProgressBar::hidden()).await?;
        }
        Ok(())
    }

    async fn read_partition(
        &self,
        topic: &str,
        origin: Origin,
        mut rest: Range<Offset>,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let mut reached = rest.start;
        let mut next = self.broker.read(topic, origin.partition, &mut rest).await?;
        while let Some(fetched) = next {
            self.learn_schemas(topic, &fetched).await?;
            bar.inc(fetched.next.saturating_since(reached) as u64);
            reached = fetched.next;
            let digester = self.digester.clone();
            let digesting = tokio::task::spawn_blocking(move || digester.lock().add(origin, &fetched));
            next = self.broker.read(topic, origin.partition, &mut rest).await?;
            digesting.await?.context(NO_ROOM)?;
        }
        Ok(())
    }

    async fn learn_schemas(&self, topic: &str, fetched: &Fetched) -> anyhow::Result<()> {
        let names = self.digester.lock().decoder.unknown_schemas(fetched);
        for name in names {
            let path = ["schemas", if let SchemaName::Id(_) = name { "ids" } else { "guids" }, &name.to_string()];
            let answer = match self.registries.old {
                Some(registry) => {
                    registry.get::<Value>(&path, true).await.and_then(|found| found.context("it is not found"))
                }
                None => self.registries.admin.get(&path, &[]).await,
            };
            let broker = &self.broker.name;
            let answer = answer.with_context(|| {
                format!("cannot get the schema {name} of {topic} on {broker}; check --old-registry and --admin")
            })?;
            let kind = answer["schemaType"].as_str().and_then(SchemaKind::named).unwrap_or_default();
            self.digester.lock().decoder.learn(name, kind, answer["schema"].as_str().unwrap_or_default())?;
        }
        Ok(())
    }

    pub fn take_digest(&self) -> Digest {
        std::mem::take(&mut self.digester.lock().digest)
    }

    /// A field of a record, for an example. `None` if there is none, or no longer the record.
    pub async fn field(&self, topic: &str, at: Location, name: &str) -> Option<String> {
        let fetched = self.broker.read(topic, at.partition, &mut (at.offset..at.offset + 1)).await.ok()??;
        let (_, record) = fetched.records().next()?;
        let decoder = &mut self.digester.lock().decoder;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if let Some(header) = name.strip_prefix(HEADER_PREFIX) {
            return record.headers().find(|(name, _)| *name == header)?.1.map(text);
        }
        let json = decoder.read(sides(&record)[usize::from(name != KEY)]?).json;
        match Fields::of(json).filter(|_| name != KEY) {
            Some(fields) => fields
                .0
                .iter()
                .find(|it| name.strip_prefix(it.part.prefix()) == Some(&it.name))
                .map(|it| it.json.to_owned()),
            None => [KEY, VALUE].contains(&name).then(|| text(json)),
        }
    }
}
