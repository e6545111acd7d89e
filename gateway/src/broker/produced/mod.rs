//! Topics that clients create and write to, spread over shards that each have a journal.
//!
//! A topic is created in the shard that its name gives. Those that a single node made before a cluster took its
//! bucket over stay in shard 0. Writes must come to the shard's leader; other changes are sent on to it.

mod log;
pub(super) mod rows;
mod shard;
mod stored;

use std::collections::BTreeMap;
use std::fmt::Display;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tiered_storage::{Journal, JournalOptions, Retention, Writer};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;
use wire::{Commits, Mode, Refusal, Settings, TopicChange, TopicDefaults, TopicStore, Write};

use self::shard::{Change, Shard};
use super::{Claim, ClaimError, Owners, Topics};
use crate::cluster::{Call, Leaders, Name, Tries};
use crate::services::source::Sources;

pub struct Produced {
    /// Never empty.
    shards: Vec<Shard>,
    all_topics: Topics,
    owners: Owners,
    defaults: TopicDefaults,
    sources: Sources,
    leaders: Leaders,
}

#[derive(Serialize, Deserialize)]
pub struct ChangeTopic {
    name: String,
    change: Change,
    validate_only: bool,
}

impl Call for ChangeTopic {
    const METHOD: &str = "change-topic";
    type Answer = Option<Result<(), (i16, Option<String>)>>;
}

/// Tells a node that a topic was deleted.
#[derive(Serialize, Deserialize)]
pub struct ForgetTopic {
    name: String,
    id: Uuid,
}

impl Call for ForgetTopic {
    const METHOD: &str = "forget-topic";
    type Answer = ();
}

impl Produced {
    pub fn new(
        shard_count: usize,
        owners: Owners,
        defaults: TopicDefaults,
        sources: Sources,
        leaders: Leaders,
    ) -> Self {
        let shards = std::iter::repeat_with(Shard::default).take(shard_count.max(1)).collect();
        Self { shards, all_topics: owners.topics().clone(), owners, defaults, sources, leaders }
    }

    pub fn journal_options(&self, shard: usize, options: JournalOptions) -> JournalOptions {
        self.shards[shard].journal_options(options)
    }

    /// Call once for each shard, before any is led.
    pub fn add(&self, shard: usize, journal: Journal) {
        self.all_topics.add_produced(journal.clone());
        self.shards[shard].journal.get_or_init(|| journal);
    }

    pub async fn lead(&self, shard: usize, writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        self.shards[shard].lead(writer, stop).await
    }

    /// Makes a change that a client asked another node for.
    pub async fn change_for_peer(&self, call: ChangeTopic) -> <ChangeTopic as Call>::Answer {
        let mut commits = Commits::default();
        let outcome = self.change_here(&call, &mut commits).await?;
        Some(commits.done().await.and(outcome).map_err(|refusal| refusal.parts()))
    }

    pub async fn forget_for_peer(&self, ForgetTopic { name, id }: ForgetTopic, groups: &wire::Groups) {
        self.all_topics.forget(id);
        groups.forget_topics(&[name.as_str()].into()).await;
    }

    /// A name leaves shard 0 only once its deletion there is committed, so no two shards ever have it.
    fn shard_of(&self, name: &str) -> usize {
        let is_in_first = || self.shards[0].journal.get().is_some_and(|first| first.topic(name).is_some());
        Some(self.home_of(name)).filter(|&home| home == 0 || !is_in_first()).unwrap_or(0)
    }

    fn home_of(&self, name: &str) -> usize {
        wire::shard_of(name, self.shards.len())
    }

    /// A topic takes its name with its first record. Until then it gives way, since a consumer that asked too early may
    /// have caused it.
    async fn claim_for(&self, shard: &Shard, write: &Write) -> Result<(), Refusal> {
        let (name, journal) = (write.topic.name(), shard.journal.get().filter(|journal| journal.is_leading()));
        let Some(journal) = journal else { return Err(shard.refuse()) };
        let topic = journal.topic(name).ok_or_else(Refusal::unknown_topic)?;
        if topic.partition(write.partition).is_some_and(|partition| partition.next_offset() > 0) {
            return Ok(());
        }
        let commit = *journal.commits().borrow();
        let claim = Claim::Clients { journal: journal.name().to_owned(), topic: topic.id(), commit };
        self.owners.claim(&[name], claim).await.map_err(|error| match error {
            ClaimError::Taken { .. } => Refusal::captured(),
            ClaimError::Storage(error) => {
                tracing::warn!("cannot give out the name of a topic yet: {error}");
                shard.refuse()
            }
        })
    }

    async fn change_here(&self, call: &ChangeTopic, commits: &mut Commits) -> Option<Result<(), Refusal>> {
        let ChangeTopic { name, change, validate_only } = call;
        let shard = self.shard_of(name);
        if matches!(change, Change::Create { .. }) && shard != self.home_of(name) {
            return Some(Err(Refusal::topic_exists(name)));
        }
        let mode = if *validate_only { Mode::ValidateOnly } else { Mode::Apply };
        self.shards[shard].change(name, change.clone(), mode, commits).await
    }

    /// `None` if it is worth another try.
    async fn try_change(
        &self,
        name: &str,
        change: &TopicChange,
        mode: Mode,
        commits: &mut Commits,
    ) -> Option<Result<(), Refusal>> {
        let shard = self.shard_of(name);
        let change = match sendable(change, self.shards[shard].settings(name)) {
            Ok(change) => change,
            Err(refusal) => return Some(Err(refusal)),
        };
        let call = ChangeTopic { name: name.to_owned(), change, validate_only: mode == Mode::ValidateOnly };
        if let Some(outcome) = self.change_here(&call, commits).await {
            return Some(outcome);
        }
        let outcome = self.leaders.ask(&Name::Produced(shard), &call).await??;
        // So that this node's next answer to the client shows the change.
        let _ = self.shards[shard].journal.get()?.confirm().await;
        Some(outcome.map_err(Refusal::from_parts))
    }

    async fn apply(&self, name: &str, change: TopicChange, mode: Mode, commits: &mut Commits) -> Result<(), Refusal> {
        if self.all_topics.captured(name).is_some() {
            let creates = matches!(change, TopicChange::Create { .. });
            return Err(if creates { Refusal::topic_exists(name) } else { Refusal::captured() });
        }
        // The first shard may have any name.
        if self.shards[0].journal.get().is_none() {
            return Err(Refusal::unavailable());
        }
        let before = self.shards[self.shard_of(name)].journal.get().and_then(|journal| journal.topic(name));
        let tries = Tries::through_a_takeover();
        loop {
            match self.try_change(name, &change, mode, commits).await {
                Some(outcome) => break outcome?,
                None if tries.again().await => {}
                None => return Err(Refusal::unavailable()),
            }
        }
        if let (TopicChange::Delete, Some(topic)) = (change, before) {
            self.all_topics.forget(topic.id());
            let (leaders, call) = (self.leaders.clone(), ForgetTopic { name: name.to_owned(), id: topic.id() });
            commits.push(async move {
                leaders.ask_others(&call).await;
                Ok(())
            });
        }
        Ok(())
    }
}

fn sendable(change: &TopicChange, current: Option<Settings>) -> Result<Change, Refusal> {
    Ok(match *change {
        TopicChange::Create { partitions, ref settings } => {
            Change::Create { partitions, given: settings.given.clone() }
        }
        TopicChange::Delete => Change::Delete,
        TopicChange::Grow { partitions } => Change::Grow { partitions },
        TopicChange::Trim { partition, start } => Change::Trim { partition, start },
        TopicChange::Configure(ref edit) => {
            let to = current.as_ref().map(edit).transpose()?.unwrap_or_default().given;
            Change::Configure { from: current.map(|settings| settings.given), to }
        }
    })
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
        // An empty topic in the place of one that is only out of sight would reset its consumers.
        self.defaults.auto_create && !self.sources.claims(name) && self.knows_all_topics()
    }

    fn knows_all_topics(&self) -> bool {
        !self.leaders.unopened().may_have_topics()
    }

    fn settings(&self, topic: &dyn wire::Topic) -> Settings {
        let Some(captured) = self.all_topics.captured(topic.name()) else {
            return self.shards[self.shard_of(topic.name())].settings(topic.name()).unwrap_or_default();
        };
        let Retention { max_age, max_bytes, compaction } = captured.retention();
        Settings::read_only(max_age, max_bytes, compaction.map(|compaction| compaction.tombstone_retention))
    }

    fn write<'a>(&'a self, writes: Vec<Write>, commits: &'a mut Commits) -> BoxFuture<'a, Vec<Result<i64, Refusal>>> {
        Box::pin(async move {
            let (mut by_shard, mut offsets) = (BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), BTreeMap::new());
            for (place, write) in writes.into_iter().enumerate() {
                let shard = self.shard_of(write.topic.name());
                match self.claim_for(&self.shards[shard], &write).await {
                    Ok(()) => by_shard.entry(shard).or_default().extend([(place, write)]),
                    Err(refusal) => offsets.extend([(place, Err(refusal))]),
                }
            }
            for (shard, (places, writes)) in by_shard {
                offsets.extend(places.into_iter().zip(self.shards[shard].write(writes, commits).await));
            }
            offsets.into_values().collect()
        })
    }

    fn change<'a>(
        &'a self,
        name: &'a str,
        change: TopicChange,
        mode: Mode,
        commits: &'a mut Commits,
    ) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(self.apply(name, change, mode, commits))
    }
}
