//! One journal of produced topics. All concurrent writes to it share a commit.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use ids::Offset;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tiered_storage::{Alteration, Append, Compaction, Journal, JournalOptions, NewTopic, Retention, Writer};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use wire::{Commits, Given, IN_FLIGHT_MAX, Mode, Settings, TopicError, Verdict, Write};

use super::log::ProducedLog;
use super::{failed, stored};
use crate::administered::AdminVersions;
use crate::cluster::LeaderOnly;
use crate::render::produced::{self, Columns};

const TOPIC_PARTITIONS_MAX: u32 = 10_000;
const ALL_PARTITIONS_MAX: u32 = 50_000;
const INSPECTION_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct TopicEntry {
    settings: Settings,
    partitions: u32,
}

struct PlannedChange {
    /// `None` for a topic that is deleted.
    after: Option<TopicEntry>,
    /// What it does to stored partitions.
    alteration: Option<Alteration>,
}

/// A change to a topic, in a form that can be sent to the leader of its shard.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Create {
        partitions: u32,
        given: Given,
    },
    Delete,
    Grow {
        partitions: u32,
    },
    /// Takes effect only if the settings are still `from`.
    Configure {
        from: Option<Given>,
        to: Given,
    },
    Trim {
        partition: u32,
        start: Offset,
    },
}

#[derive(Default)]
pub struct Shard {
    pub journal: OnceLock<Journal>,
    log: LeaderOnly<ProducedLog>,
    /// As of the last change, while this node leads. Without it, everything is kept.
    topics: Arc<RwLock<Option<HashMap<String, TopicEntry>>>>,
    /// When a write was last refused, or may have been dropped, because this node did not lead.
    refused_at: Mutex<Option<Instant>>,
}

struct Leading<'a>(&'a Shard);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        // Another leader may change the settings, and old ones must never decide what is dropped.
        *self.0.topics.write() = None;
        self.0.note_refusal();
    }
}

impl Shard {
    pub fn journal_options(&self, options: JournalOptions, administered: AdminVersions) -> JournalOptions {
        let topics = self.topics.clone();
        let retention = move |name: &str| {
            let given = topics.read().as_ref()?.get(name)?.settings.given.clone();
            Some(retention(&Settings { inherited: administered.topic_defaults(), ..Settings::of(given) }))
        };
        let retention = Arc::new(move |name: &str| retention(name).unwrap_or_default());
        JournalOptions { retention, row_keys: Arc::new(produced::row_keys), has_transactions: true, ..options }
    }

    /// Takes writes and changes until `stop`, then closes the journal.
    pub async fn lead(&self, mut writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        let mut topics = HashMap::new();
        for stored in stored::settings(&writer.state()) {
            let (name, settings) = stored?;
            let partitions = writer.topic(&name).map_or(0, |topic| topic.partition_count());
            topics.insert(name, TopicEntry { settings, partitions });
        }
        *self.topics.write() = Some(topics);
        let _leading = Leading(self);
        writer.retention_changed();
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        let Some(log) = self.log.hold(ProducedLog::new(writer)?, stop).await else { return Ok(()) };
        log.writer.close().await.context("cannot close the journal of produced topics")
    }

    /// As of the last change on the leader, and of the last commit elsewhere.
    pub fn settings(&self, name: &str) -> Option<Settings> {
        match self.topics.read().as_ref() {
            Some(topics) => topics.get(name).map(|entry| entry.settings.clone()),
            None => stored::settings_of(self.journal.get()?, name),
        }
    }

    pub async fn write(&self, writes: Vec<Write>, commits: &mut Commits) -> Vec<Result<Offset, TopicError>> {
        let count = writes.len();
        let with_columns = |write: Write| {
            let columns = Columns::new(&write.batch).map_err(failed);
            (write, columns)
        };
        let writes: Vec<_> = writes.into_iter().map(with_columns).collect();
        let written = self.log.with(async |log| {
            let follows_refusals = self.refused_at.lock().is_some_and(|at| at.elapsed() < IN_FLIGHT_MAX);
            let offsets = log.write(writes, follows_refusals).await;
            commits.push(committed(&log.writer));
            offsets
        });
        written.await.unwrap_or_else(|| vec![Err(self.refuse()); count])
    }

    /// See [`wire::TopicStore::finish`].
    pub async fn finish(&self, transactional_id: &str, verdict: Verdict) -> Result<(), TopicError> {
        let finishing = self.log.with(async |log| {
            log.finish(transactional_id, verdict).await?;
            // A decision is committed even if it changes nothing, which proves that there is no successor.
            let decision = log.writer.journal().status().unavailable.is_some();
            log.writer.append(Append { decision, ..Append::default() }).await.map_err(failed)?;
            Ok::<_, TopicError>(committed(&log.writer))
        });
        finishing.await.ok_or_else(TopicError::unavailable)??.await
    }

    /// `None` unless this node leads, and can read it soon: a write holds it for as long as the store is down.
    pub async fn inspect<T>(&self, read: impl FnOnce(&ProducedLog) -> T) -> Option<T> {
        timeout(INSPECTION_WAIT, self.log.with(async |log| read(log))).await.ok()?
    }

    /// For a write that its client will send again.
    pub fn refuse(&self) -> TopicError {
        self.note_refusal();
        TopicError::unavailable()
    }

    fn note_refusal(&self) {
        *self.refused_at.lock() = Some(Instant::now());
    }

    /// `None` if this node does not lead the shard, or the settings are not those that the change was made from.
    pub async fn change(
        &self,
        name: &str,
        change: Change,
        mode: Mode,
        commits: &mut Commits,
    ) -> Option<Result<(), TopicError>> {
        let changed = self.log.with(async |log| {
            let outcome = match self.plan(name, change).transpose()? {
                Ok(planned) if mode == Mode::Apply => self.apply(&mut log.writer, name, planned).await,
                other => other.map(drop),
            };
            // A refusal too: that a topic exists is said of one that may not be committed yet.
            commits.push(committed(&log.writer));
            Some(outcome)
        });
        changed.await.flatten()
    }

    async fn apply(&self, writer: &mut Writer, name: &str, planned: PlannedChange) -> Result<(), TopicError> {
        let PlannedChange { after, alteration } = planned;
        let stored = after.as_ref().map(|entry| stored::encode_settings(&entry.settings));
        let state = vec![(stored::settings_key(name), stored)];
        let is_configured = alteration.is_none();
        match alteration {
            Some(alteration) => writer.alter(name, alteration, state).map_err(failed)?,
            None => {
                let topic = |&TopicEntry { partitions, .. }: &_| NewTopic {
                    name: name.into(),
                    partitions,
                    ..NewTopic::default()
                };
                let topics = after.iter().map(topic).collect();
                writer.append(Append { topics, state, decision: true, ..Append::default() }).await.map_err(failed)?;
            }
        }
        if let Some(topics) = self.topics.write().as_mut() {
            match after {
                Some(after) => topics.insert(name.to_owned(), after),
                None => topics.remove(name),
            };
        }
        // A new topic too: its commit may have been seen before its settings were here.
        if is_configured {
            writer.retention_changed();
        }
        Ok(())
    }

    fn plan(&self, name: &str, change: Change) -> Result<Option<PlannedChange>, TopicError> {
        let topics = self.topics.read();
        let Some(topics) = topics.as_ref() else { return Ok(None) };

        let (after, alteration) = match (change, topics.get(name).cloned()) {
            (Change::Create { partitions, given }, None) => {
                check_growth(topics, 0, partitions)?;
                (Some(TopicEntry { settings: Settings::of(given), partitions }), None)
            }
            (Change::Create { .. }, Some(_)) => return Err(TopicError::topic_exists(name)),
            (_, None) => return Err(TopicError::unknown_topic()),
            (Change::Delete, _) => (None, Some(Alteration::Delete)),
            (Change::Grow { partitions }, Some(now)) => {
                check_growth(topics, now.partitions, partitions)?;
                (Some(TopicEntry { partitions, ..now }), Some(Alteration::Grow { partitions }))
            }
            (Change::Configure { from, .. }, Some(now)) if from.as_ref() != Some(&now.settings.given) => {
                return Ok(None);
            }
            (Change::Configure { to, .. }, Some(now)) => (Some(TopicEntry { settings: Settings::of(to), ..now }), None),
            (Change::Trim { partition, start }, current) => (current, Some(Alteration::Trim { partition, start })),
        };
        Ok(Some(PlannedChange { after, alteration }))
    }
}

fn committed(writer: &Writer) -> impl Future<Output = Result<(), TopicError>> + use<> {
    let committed = writer.committed_paced();
    async move { committed.await.map_err(|_| TopicError::unavailable()) }
}

fn check_growth(topics: &HashMap<String, TopicEntry>, from: u32, to: u32) -> Result<(), TopicError> {
    if to <= from || to > TOPIC_PARTITIONS_MAX {
        let message = format!("The count of partitions must be above {from} and at most {TOPIC_PARTITIONS_MAX}.");
        return Err(TopicError::partitions(message));
    }
    let all: u32 = topics.values().map(|entry| entry.partitions).sum();
    if all + (to - from) > ALL_PARTITIONS_MAX {
        let message = format!("Produced topics may have {ALL_PARTITIONS_MAX} partitions in all: delete some.");
        return Err(TopicError::partitions(message));
    }
    Ok(())
}

fn retention(settings: &Settings) -> Retention {
    let min_age = settings.compaction_lag();
    let compaction = settings.tombstone_age().map(|tombstone_retention| Compaction { tombstone_retention, min_age });
    Retention { max_age: settings.max_age(), max_bytes: settings.max_bytes(), compaction }
}
