//! Keeps consumer groups in the checkpoint keys of journals, one journal for each shard.
//!
//! A single node keeps all groups in shard 0. When a cluster takes its bucket over, the leader of shard 0 commits a
//! mark, and from then on leaves the other shards' groups alone. Each other shard waits for that mark, and copies its
//! groups in the commit that holds its own mark.

mod carry;
mod consumer_records;
mod expiry;
mod member_records;
mod new_shards;
mod offsets_topic;
mod records;
mod store;
mod topic_changes;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use tiered_storage::{Append, Journal, JournalOptions, Topic, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use wire::GroupChange;

pub use self::carry::keep_carrying;
pub use self::expiry::keep_expiring;
pub use self::new_shards::keep_placing_shards;
use self::offsets_topic::OffsetsLog;
use self::store::ShardStore;
pub use self::topic_changes::{ForgetTopic, StartPartitions};
use super::shards::{self, ShardNames};
use crate::administered::AdminVersion;
use crate::cluster::{RpcHandlers, Service};
use crate::config::Config;

const JOURNAL_KIND: &str = "groups";
const MARK_KEY: &str = "shards";

pub fn journal_name(shard: usize) -> String {
    shards::journal_name(JOURNAL_KIND, shard)
}

pub struct GroupService {
    pub groups: wire::Groups,
    shards: ShardNames,
    /// One for each of `shards`.
    journals: Vec<OnceLock<Journal>>,
    administered: watch::Receiver<AdminVersion>,
}

#[async_trait]
impl Service for GroupService {
    fn owns(&self, journal: &str) -> bool {
        self.shards.shard_of(journal).is_some()
    }

    fn journals(&self) -> Vec<String> {
        self.shards.all().to_vec()
    }

    fn add_handlers(self: Arc<Self>, handlers: &mut RpcHandlers) {
        topic_changes::add_handlers(&self.groups, handlers);
    }

    fn attach(&self, journal: Journal) {
        if let Some(shard) = self.shards.shard_of(journal.name()) {
            self.journals[shard].get_or_init(|| journal);
        }
    }

    fn journal_options(&self, _: &str, defaults: JournalOptions) -> JournalOptions {
        offsets_topic::journal_options(defaults)
    }

    async fn lead(&self, mut writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        let shard = self.shards.shard_of(writer.journal().name()).context("the journal holds no consumer groups")?;
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        let Some(marked) = stop.run_until_cancelled(self.mark(shard, &mut writer)).await else { return Ok(()) };
        marked?;
        let saved = self.held_by(shard, &writer)?;
        let store = Arc::new(ShardStore::new(writer.journal()));
        self.groups.open(shard, store.clone(), saved);
        let open = OpenShard { groups: &self.groups, shard, store };
        let log = OffsetsLog::new(shard, self.journals.len());
        let mut administered = self.administered.clone();
        loop {
            let wants_log = administered.borrow_and_update().1.has_offsets_topic;
            if wants_log && !log.exists(&writer) {
                let held = self.held_by(shard, &writer)?;
                log.create(&mut writer, &held).await?;
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Ok(()) = administered.changed() => {}
                () = open.store.queued.notified() => open.store.commit(&mut writer, &log).await?,
            }
        }
        self.groups.close(shard);
        open.store.commit(&mut writer, &log).await?;
        writer.close().await.context("cannot close the journal of consumer groups")
    }
}

impl GroupService {
    /// `stored` names the journals that the bucket has.
    pub fn new(config: &Config, stored: &[String], administered: watch::Receiver<AdminVersion>) -> Self {
        let shards = ShardNames::new(JOURNAL_KIND, config.cluster.is_some(), stored);
        let journals = vec![OnceLock::new(); shards.all().len()];
        Self { groups: wire::Groups::new(journals.len()), shards, journals, administered }
    }

    /// What holds each partition of `__consumer_offsets`, once every shard has its own.
    pub fn offsets_topic(&self) -> Option<Vec<Topic>> {
        let journals = self.journals.iter().enumerate();
        journals.map(|(shard, journal)| offsets_topic::stored(journal.get()?, shard, self.journals.len())).collect()
    }

    fn held_by(&self, shard: usize, writer: &Writer) -> anyhow::Result<Vec<GroupChange>> {
        Ok(self.groups_of(shard, writer.state())?.into_iter().map(|(.., change)| change).collect())
    }

    async fn mark(&self, shard: usize, writer: &mut Writer) -> anyhow::Result<()> {
        let count = self.shards.all().len();
        let mark = Bytes::from(format!(r#"{{"shards_v1":{{"count":{count}}}}}"#));
        let mut state = vec![(MARK_KEY.to_owned(), (count > 1).then(|| mark.clone()))];
        match writer.state().get(MARK_KEY) {
            Some(stored) => ensure!(count == 1 || *stored == mark, "a newer logweir spread the groups; upgrade"),
            None if shard == 0 => {}
            None => {
                let first = self.journals[0].get().context("the first journal of consumer groups is not open")?;
                let mut commits = first.commits();
                while first.committed_state(MARK_KEY).is_none() {
                    commits.changed().await?;
                }
                let inherited = self.groups_of(shard, first.committed_states())?;
                state.extend(inherited.into_iter().map(|(key, value, _)| (key, Some(value))));
            }
        }
        writer.append(Append { state, ..Append::default() }).await?;
        // Whatever a client is told waits for a later commit, which holds this one.
        drop(writer.committed());
        Ok(())
    }

    fn groups_of(
        &self,
        shard: usize,
        keys: BTreeMap<String, Bytes>,
    ) -> anyhow::Result<Vec<(String, Bytes, GroupChange)>> {
        let mut found = Vec::new();
        for (key, value) in keys.into_iter().filter(|(key, _)| key != MARK_KEY) {
            let change = records::decode(&key, &value)?;
            if self.groups.shard_of(change.name()) == shard {
                found.push((key, value, change));
            }
        }
        Ok(found)
    }
}

/// However the term ends, clients are sent on.
struct OpenShard<'a> {
    groups: &'a wire::Groups,
    shard: usize,
    store: Arc<ShardStore>,
}

impl Drop for OpenShard<'_> {
    fn drop(&mut self) {
        self.groups.close(self.shard);
        self.store.end();
    }
}
