//! Topics that clients create and write to, spread over shards that each have a journal.
//!
//! A topic is created in the shard that its name gives. Those that a single node made before a cluster took its
//! bucket over stay in shard 0. Writes must come to the shard's leader; other changes are sent on to it.

mod log;
mod own_writes;
mod shard;
mod stored;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use futures::future::BoxFuture;
use ids::Offset;
use serde::{Deserialize, Serialize};
use tiered_storage::{Compaction, Journal, JournalOptions, Retention, Writer};
use tokio_util::sync::CancellationToken;

use uuid::Uuid;
use wire::{
    ActiveProducer, Commits, Mode, OFFSETS_TOPIC, OpenTransaction, Settings, TopicChange, TopicDefaults, TopicError,
    TopicStore, Verdict, Write,
};

use self::shard::{Change, Shard};
use super::groups::ForgetTopic;
use super::shards::ShardNames;
use super::source::{self, Sources};
use crate::administered::AdminVersions;
use crate::cluster::{LeaderWait, Leaders, Rpc, RpcHandlers, Service};
use crate::config::Config;
use crate::topics::{Claim, ClaimError, TopicCatalog};

const JOURNAL_KIND: &str = "produced";
const REFRESH_PAUSE: Duration = Duration::from_millis(250);

pub struct ProducedService {
    names: ShardNames,
    /// One for each of `names`.
    shards: Vec<Shard>,
    catalog: TopicCatalog,
    defaults: TopicDefaults,
    sources: Sources,
    leaders: Leaders,
    administered: AdminVersions,
}

/// Asks a shard's leader for a change that a client asked this node for.
#[derive(Serialize, Deserialize)]
struct ChangeTopic {
    name: String,
    change: Change,
    validate_only: bool,
}

impl Rpc for ChangeTopic {
    const METHOD: &str = "change-topic";
    type Response = Option<Result<(), (i16, Option<String>)>>;
}

#[async_trait]
impl Service for ProducedService {
    fn owns(&self, journal: &str) -> bool {
        self.shard_with(journal).is_some()
    }

    fn journals(&self) -> Vec<String> {
        self.names.all().to_vec()
    }

    fn journal_options(&self, journal: &str, defaults: JournalOptions) -> JournalOptions {
        match self.shard_with(journal) {
            Some(shard) => shard.journal_options(defaults, self.administered.clone()),
            None => defaults,
        }
    }

    fn add_handlers(self: Arc<Self>, handlers: &mut RpcHandlers) {
        handlers.add(self.clone(), |service, request| async move { service.append_here(request).await });
        handlers.add(self, Self::change_for_peer);
    }

    fn attach(&self, journal: Journal) {
        self.catalog.add_journal(&journal);
        if let Some(shard) = self.shard_with(journal.name()) {
            shard.journal.get_or_init(|| journal);
        }
    }

    /// An old default must never decide what is dropped.
    async fn before_takeover(&self) {
        while self.administered.refresh().await.is_err() {
            tokio::time::sleep(REFRESH_PAUSE).await;
        }
    }

    async fn lead(&self, writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        let shard = self.shard_with(writer.journal().name()).context("the journal holds no produced topics")?;
        let journal = writer.journal();
        let mut administered = self.administered.changes();
        let following_defaults = async {
            while administered.changed().await.is_ok() {
                journal.retention_changed();
            }
            std::future::pending().await
        };
        tokio::select! {
            outcome = shard.lead(writer, stop) => outcome,
            never = following_defaults => never,
        }
    }
}

impl ProducedService {
    /// `stored` names the journals that the bucket has.
    pub fn new(
        config: &Config,
        stored: &[String],
        catalog: TopicCatalog,
        sources: Sources,
        leaders: Leaders,
        administered: AdminVersions,
    ) -> Self {
        let names = ShardNames::new(JOURNAL_KIND, config.cluster.is_some(), stored);
        let shards = names.all().iter().map(|_| Shard::default()).collect();
        Self { names, shards, catalog, defaults: config.produced_topics, sources, leaders, administered }
    }

    /// Of a topic of any kind.
    pub fn settings_of(&self, name: &str) -> Settings {
        if name == OFFSETS_TOPIC {
            return Settings::read_only(None, None, Some(Compaction::default().tombstone_retention));
        }
        let Some(captured) = self.catalog.read_only(name) else {
            let own = self.shards[self.shard_of(name)].settings(name).unwrap_or_default();
            return Settings { inherited: self.administered.topic_defaults(), ..own };
        };
        let Retention { max_age, max_bytes, compaction } = captured.retention();
        Settings::read_only(max_age, max_bytes, compaction.map(|compaction| compaction.tombstone_retention))
    }

    fn shard_with(&self, journal: &str) -> Option<&Shard> {
        self.shards.get(self.names.shard_of(journal)?)
    }

    async fn change_for_peer(self: Arc<Self>, request: ChangeTopic) -> <ChangeTopic as Rpc>::Response {
        let mut commits = Commits::default();
        let outcome = self.change_here(&request, &mut commits).await?;
        Some(commits.done().await.and(outcome).map_err(|refusal| refusal.parts()))
    }

    /// A name leaves shard 0 only once its deletion there is committed, so no two shards ever have it.
    fn shard_of(&self, name: &str) -> usize {
        let is_in_first = || self.shards[0].journal.get().is_some_and(|first| first.topic(name).is_some());
        let home = self.home_of(name);
        if home == 0 || is_in_first() { 0 } else { home }
    }

    fn home_of(&self, name: &str) -> usize {
        wire::shard_of(name, self.shards.len())
    }

    /// A topic takes its name with its first record. Until then it gives way, since a consumer that asked too early may
    /// have caused it.
    async fn claim_for(&self, shard: &Shard, write: &Write) -> Result<(), TopicError> {
        let name = write.topic.name();
        let Some(journal) = shard.journal.get().filter(|journal| journal.is_leading()) else {
            return Err(shard.refuse());
        };
        let topic = journal.topic(name).ok_or_else(TopicError::unknown_topic)?;
        if topic.partition(write.partition).is_some_and(|partition| partition.next_offset() > Offset::ZERO) {
            return Ok(());
        }
        let commit = *journal.commits().borrow();
        let claim = Claim::Clients { journal: journal.name().to_owned(), topic: topic.id(), commit };
        self.catalog.claim(&[name], claim).await.map_err(|error| match error {
            ClaimError::Taken(_) => TopicError::captured(),
            ClaimError::Storage(error) => {
                tracing::warn!("cannot give out the name of a topic yet: {error}");
                shard.refuse()
            }
        })
    }

    async fn change_here(&self, request: &ChangeTopic, commits: &mut Commits) -> Option<Result<(), TopicError>> {
        let ChangeTopic { name, change, validate_only } = request;
        let shard = self.shard_of(name);
        if matches!(change, Change::Create { .. }) && shard != self.home_of(name) {
            return Some(Err(TopicError::topic_exists(name)));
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
    ) -> Option<Result<(), TopicError>> {
        let shard = self.shard_of(name);
        let change = match sendable(change, self.shards[shard].settings(name)) {
            Ok(change) => change,
            Err(refusal) => return Some(Err(refusal)),
        };
        let request = ChangeTopic { name: name.to_owned(), change, validate_only: mode == Mode::ValidateOnly };
        if let Some(outcome) = self.change_here(&request, commits).await {
            return Some(outcome);
        }
        let outcome = self.leaders.ask(&self.names.all()[shard], &request).await??;
        // So that this node's next answer to the client shows the change.
        let _ = self.shards[shard].journal.get()?.confirm().await;
        Some(outcome.map_err(TopicError::from_parts))
    }

    async fn apply(
        &self,
        name: &str,
        change: TopicChange,
        mode: Mode,
        commits: &mut Commits,
    ) -> Result<(), TopicError> {
        if name == OFFSETS_TOPIC || self.catalog.read_only(name).is_some() {
            let creates = matches!(change, TopicChange::Create { .. });
            return Err(if creates { TopicError::topic_exists(name) } else { TopicError::captured() });
        }
        // The first shard may have any name.
        if self.shards[0].journal.get().is_none() {
            return Err(TopicError::unavailable());
        }
        let before = self.shards[self.shard_of(name)].journal.get().and_then(|journal| journal.topic(name));
        let wait = LeaderWait::through_a_takeover();
        loop {
            match self.try_change(name, &change, mode, commits).await {
                Some(outcome) => break outcome?,
                None if wait.again().await => {}
                None => return Err(TopicError::unavailable()),
            }
        }
        if matches!(change, TopicChange::Delete) && before.is_some() {
            let leaders = self.leaders.clone();
            let request = ForgetTopic { name: name.to_owned() };
            commits.push(async move {
                leaders.ask_others(&request).await;
                Ok(())
            });
        }
        Ok(())
    }
}

fn sendable(change: &TopicChange, current: Option<Settings>) -> Result<Change, TopicError> {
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

fn failed(error: impl Display) -> TopicError {
    tracing::error!("cannot write to a produced topic: {error}");
    TopicError::unavailable()
}

impl TopicStore for ProducedService {
    fn defaults(&self) -> TopicDefaults {
        self.defaults
    }

    fn creates_on_request(&self, name: &str) -> bool {
        // An empty topic in the place of one that is only out of sight would reset its consumers.
        self.defaults.auto_create && !self.sources.reserves(name) && self.knows_all_topics()
    }

    fn knows_all_topics(&self) -> bool {
        !self.leaders.unopened().any(|journal| self.owns(journal) || source::source_name(journal).is_some())
    }

    fn settings(&self, topic: &dyn wire::Topic) -> Settings {
        self.settings_of(topic.name())
    }

    fn write<'a>(
        &'a self,
        writes: Vec<Write>,
        commits: &'a mut Commits,
    ) -> BoxFuture<'a, Vec<Result<Offset, TopicError>>> {
        Box::pin(async move {
            let mut by_shard = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
            let mut offsets = BTreeMap::new();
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
    ) -> BoxFuture<'a, Result<(), TopicError>> {
        Box::pin(self.apply(name, change, mode, commits))
    }

    fn journals(&self) -> Vec<String> {
        self.names.all().to_vec()
    }

    fn finish<'a>(
        &'a self,
        journal: &'a str,
        transactional_id: &'a str,
        verdict: Verdict,
    ) -> BoxFuture<'a, Result<(), TopicError>> {
        Box::pin(async move {
            self.shard_with(journal).ok_or_else(TopicError::unavailable)?.finish(transactional_id, verdict).await
        })
    }

    fn open_transactions<'a>(&'a self, journal: &'a str) -> BoxFuture<'a, Option<Vec<OpenTransaction>>> {
        Box::pin(async { self.shard_with(journal)?.inspect(|log| log.transactions.all()).await })
    }

    fn producers<'a>(
        &'a self,
        journal: &'a str,
        partitions: &'a BTreeSet<(Uuid, u32)>,
    ) -> BoxFuture<'a, Option<Vec<ActiveProducer>>> {
        Box::pin(async { self.shard_with(journal)?.inspect(|log| log.producers_in(partitions)).await })
    }
}
