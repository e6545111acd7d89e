//! Topics that clients create and write to. They share one journal, so that all concurrent writes share a commit.

mod log;
pub(super) mod rows;
mod stored;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use anyhow::Context;
use futures::future::BoxFuture;
use parking_lot::RwLock;
use tiered_storage::{Alteration, Append, Bucket, Compaction, Journal, JournalOptions, NewTopic, Retention};
use tokio::sync::Mutex;
use wire::{Commits, Mode, Refusal, Settings, TopicChange, TopicDefaults, TopicStore, Write};

use self::log::Log;
use self::rows::Columns;
use super::Topics;
use crate::pipeline::Sources;

const TOPIC_PARTITIONS_MAX: u32 = 10_000;
const ALL_PARTITIONS_MAX: u32 = 50_000;

/// Each topic's settings and partition count, as of the last change.
type Catalog = Arc<RwLock<HashMap<String, (Settings, u32)>>>;

pub struct Produced {
    /// `None` once closed. The lock is fair, so writes are appended in the order in which they came.
    log: Mutex<Option<Log>>,
    journal: Journal,
    catalog: Catalog,
    all_topics: Topics,
    defaults: TopicDefaults,
    sources: Sources,
}

impl Produced {
    pub const JOURNAL: &str = "produced";

    pub async fn open(
        bucket: &Bucket,
        options: JournalOptions,
        all_topics: Topics,
        defaults: TopicDefaults,
        sources: Sources,
    ) -> anyhow::Result<Self> {
        let catalog = Catalog::default();
        let known = catalog.clone();
        // Until the settings are read, everything is kept.
        let retention = move |name: &str| known.read().get(name).map(|(kept, _)| retention(kept)).unwrap_or_default();
        let options = JournalOptions { retention: Arc::new(retention), row_keys: Arc::new(rows::row_keys), ..options };
        let mut writer = bucket.open_journal(Self::JOURNAL, options).await?;
        for stored in stored::settings(&writer.state()) {
            let (name, settings) = stored?;
            let partitions = writer.topic(&name).map_or(0, |topic| topic.partition_count());
            catalog.write().insert(name, (settings, partitions));
        }
        writer.retention_changed();
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        writer.committed().await?;
        let journal = writer.journal();
        all_topics.add_produced(journal.clone());
        Ok(Self { log: Mutex::new(Some(Log::new(writer)?)), journal, catalog, all_topics, defaults, sources })
    }

    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    pub(super) async fn close(&self) -> anyhow::Result<()> {
        let Some(log) = self.log.lock().await.take() else { return Ok(()) };
        log.writer.close().await.context("cannot close the journal of produced topics")
    }

    fn committed(&self) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let committed = self.journal.committed();
        async move { committed.await.map_err(|_| Refusal::unavailable()) }
    }

    async fn apply(&self, name: &str, change: TopicChange, mode: Mode) -> Result<(), Refusal> {
        let mut log = self.log.lock().await;
        let writer = &mut log.as_mut().ok_or_else(Refusal::unavailable)?.writer;
        let (after, alteration) = self.plan(name, change)?;
        if mode == Mode::ValidateOnly {
            return Ok(());
        }
        let stored = after.as_ref().map(|(settings, _)| stored::encode_settings(settings));
        let state = vec![(stored::settings_key(name), stored)];
        let (id, is_configured) = (writer.topic(name).map(|topic| topic.id()), alteration.is_none());
        match alteration {
            Some(alteration) => writer.alter(name, alteration, state).map_err(failed)?,
            None => {
                let topic = |&(_, partitions): &_| NewTopic { name: name.into(), partitions, ..NewTopic::default() };
                let topics = after.iter().filter(|_| id.is_none()).map(topic).collect();
                writer.append(Append { topics, state, decision: true, ..Append::default() }).await.map_err(failed)?;
            }
        }
        match after {
            Some(after) => drop(self.catalog.write().insert(name.to_owned(), after)),
            None => {
                self.catalog.write().remove(name);
                id.into_iter().for_each(|id| self.all_topics.forget(id));
            }
        }
        // A new topic too: its commit may have been seen before the catalog had it.
        if is_configured {
            writer.retention_changed();
        }
        Ok(())
    }

    /// Checks a change. Returns the catalog's entry after it, and what it does to stored partitions.
    #[expect(clippy::type_complexity, reason = "it is taken apart by its one caller")]
    fn plan(&self, name: &str, change: TopicChange) -> Result<(Option<(Settings, u32)>, Option<Alteration>), Refusal> {
        let is_captured = self.all_topics.captured(name).is_some();
        let current = self.catalog.read().get(name).cloned();
        Ok(match (change, current) {
            (TopicChange::Create { partitions, settings }, None) if !is_captured => {
                self.check_growth(0, partitions)?;
                (Some((settings, partitions)), None)
            }
            (TopicChange::Create { .. }, _) => return Err(Refusal::topic_exists(name)),
            _ if is_captured => return Err(Refusal::captured()),
            (_, None) => return Err(Refusal::unknown_topic()),
            (TopicChange::Delete, _) => (None, Some(Alteration::Delete)),
            (TopicChange::Grow { partitions }, Some((settings, count))) => {
                self.check_growth(count, partitions)?;
                (Some((settings, partitions)), Some(Alteration::Grow { partitions }))
            }
            (TopicChange::Configure(change), Some((settings, count))) => (Some((change(&settings)?, count)), None),
            (TopicChange::Trim { partition, start }, current) => (current, Some(Alteration::Trim { partition, start })),
        })
    }

    fn check_growth(&self, from: u32, to: u32) -> Result<(), Refusal> {
        if to <= from || to > TOPIC_PARTITIONS_MAX {
            let message = format!("The count of partitions must be above {from} and at most {TOPIC_PARTITIONS_MAX}.");
            return Err(Refusal::partitions(message));
        }
        let all: u32 = self.catalog.read().values().map(|(_, partitions)| partitions).sum();
        if all + (to - from) > ALL_PARTITIONS_MAX {
            let message = format!("Produced topics may have {ALL_PARTITIONS_MAX} partitions in all: delete some.");
            return Err(Refusal::partitions(message));
        }
        Ok(())
    }
}

fn retention(settings: &Settings) -> Retention {
    let min_age = settings.compaction_lag();
    let compaction = settings.tombstone_age().map(|tombstone_retention| Compaction { tombstone_retention, min_age });
    Retention { max_age: settings.max_age(), max_bytes: settings.max_bytes(), compaction }
}

fn failed(error: impl Display) -> Refusal {
    tracing::error!("cannot write to a produced topic: {error}");
    Refusal::unavailable()
}

impl TopicStore for Produced {
    fn defaults(&self) -> TopicDefaults {
        self.defaults
    }

    fn creates_on_request(&self, name: &str) -> bool {
        self.defaults.auto_create && !self.sources.claims(name)
    }

    fn settings(&self, topic: &dyn wire::Topic) -> Settings {
        let Some(captured) = self.all_topics.captured(topic.name()) else {
            return self.catalog.read().get(topic.name()).map(|(settings, _)| settings.clone()).unwrap_or_default();
        };
        let Retention { max_age, max_bytes, compaction } = captured.retention();
        Settings::read_only(max_age, max_bytes, compaction.map(|compaction| compaction.tombstone_retention))
    }

    fn write<'a>(&'a self, writes: Vec<Write>, commits: &'a mut Commits) -> BoxFuture<'a, Vec<Result<i64, Refusal>>> {
        Box::pin(async move {
            let with_columns = |write: Write| {
                let columns = Columns::new(&write.batch).map_err(failed);
                (write, columns)
            };
            let writes: Vec<_> = writes.into_iter().map(with_columns).collect();
            match self.log.lock().await.as_mut() {
                Some(log) => {
                    let offsets = log.write(writes).await;
                    commits.push(self.committed());
                    offsets
                }
                None => vec![Err(Refusal::unavailable()); writes.len()],
            }
        })
    }

    fn change<'a>(
        &'a self,
        name: &'a str,
        change: TopicChange,
        mode: Mode,
        commits: &'a mut Commits,
    ) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(async move {
            let outcome = self.apply(name, change, mode).await;
            commits.push(self.committed());
            outcome
        })
    }
}
