//! Keeps consumer groups in the checkpoint keys of journals, one journal for each shard.
//!
//! One commit is in flight at a time, and whatever arrives meanwhile shares the next. A later change replaces an
//! earlier one with its key, so the queue is never larger than the groups are, however long the store is down.
//!
//! A single node keeps all groups in shard 0. When a cluster takes its bucket over, the leader of shard 0 commits a
//! mark, and from then on leaves the other shards' groups alone. Each other shard waits for that mark, and copies its
//! groups in the commit that holds its own mark.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tiered_storage::{Append, Journal, Writer};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use wire::{GroupChange, GroupStore, StoreUnavailable};

use super::group_records;

const MARK_KEY: &str = "shards";

pub struct GroupShards {
    pub groups: wire::Groups,
    count: usize,
    first: OnceLock<Journal>,
}

impl GroupShards {
    pub fn new(count: usize) -> Self {
        Self { groups: wire::Groups::new(count), count, first: OnceLock::new() }
    }

    /// Call once for each shard, before any is led.
    pub fn add(&self, shard: usize, journal: Journal) {
        if shard == 0 {
            self.first.get_or_init(|| journal);
        }
    }

    /// Coordinates a shard's groups until `stop`, then closes its journal.
    pub async fn lead(&self, shard: usize, mut writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        let Some(marked) = stop.run_until_cancelled(self.mark(shard, &mut writer)).await else { return Ok(()) };
        marked?;
        let saved = self.groups_of(shard, writer.state())?.into_iter().map(|(.., change)| change).collect();
        let store = Arc::new(Store::new(writer.journal()));
        self.groups.open(shard, store.clone(), saved);
        let open = Open { groups: &self.groups, shard, store };
        while stop.run_until_cancelled(open.store.queued.notified()).await.is_some() {
            open.store.commit(&mut writer).await?;
        }
        self.groups.close(shard);
        open.store.commit(&mut writer).await?;
        writer.close().await.context("cannot close the journal of consumer groups")
    }

    async fn mark(&self, shard: usize, writer: &mut Writer) -> anyhow::Result<()> {
        let mark = Bytes::from(format!(r#"{{"shards_v1":{{"count":{}}}}}"#, self.count));
        let mut state = vec![(MARK_KEY.to_owned(), (self.count > 1).then(|| mark.clone()))];
        match writer.state().get(MARK_KEY) {
            Some(stored) => ensure!(self.count == 1 || *stored == mark, "a newer logweir spread the groups; upgrade"),
            None if shard == 0 => {}
            None => {
                let first = self.first.get().context("the first journal of consumer groups is not open")?;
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
            let change = group_records::decode(&key, &value)?;
            if self.groups.shard_of(change.group()) == shard {
                found.push((key, value, change));
            }
        }
        Ok(found)
    }
}

/// However the lead ends, clients are sent on, and nobody waits for a commit that will not come.
struct Open<'a> {
    groups: &'a wire::Groups,
    shard: usize,
    store: Arc<Store>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.groups.close(self.shard);
        self.store.progress.send_modify(|progress| progress.has_ended = true);
    }
}

struct Store {
    journal: Journal,
    queue: Mutex<Queue>,
    queued: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Queue {
    changes: HashMap<String, GroupChange>,
    /// How many saves there have been.
    saves: u64,
}

#[derive(Default)]
struct Progress {
    committed_saves: u64,
    has_ended: bool,
}

impl Store {
    fn new(journal: Journal) -> Self {
        Self { journal, queue: Mutex::default(), queued: Notify::new(), progress: watch::Sender::default() }
    }

    async fn commit(&self, writer: &mut Writer) -> anyhow::Result<()> {
        let (changes, saves) = {
            let mut queue = self.queue.lock();
            (std::mem::take(&mut queue.changes), queue.saves)
        };
        let state = changes.into_iter().map(|(key, change)| Ok((key, group_records::encode(change)?)));
        let state = state.collect::<anyhow::Result<_>>()?;
        // A decision is committed even if it changes nothing, which proves that there is no successor.
        writer.append(Append { state, decision: !self.is_leased(), ..Append::default() }).await?;
        writer.committed().await?;
        self.progress.send_modify(|progress| progress.committed_saves = saves);
        Ok(())
    }
}

impl GroupStore for Store {
    fn save(&self, changes: Vec<GroupChange>) {
        let mut queue = self.queue.lock();
        queue.changes.extend(changes.into_iter().map(|change| (group_records::key(&change), change)));
        queue.saves += 1;
        self.queued.notify_one();
    }

    fn saved(&self) -> BoxFuture<'_, Result<(), StoreUnavailable>> {
        if !self.is_leased() {
            self.save(Vec::new());
        }
        let saves = self.queue.lock().saves;
        let mut progress = self.progress.subscribe();
        Box::pin(async move {
            match progress.wait_for(|progress| progress.has_ended || progress.committed_saves >= saves).await {
                Ok(progress) if progress.committed_saves >= saves => Ok(()),
                Ok(_) | Err(_) => Err(StoreUnavailable),
            }
        })
    }

    fn is_leased(&self) -> bool {
        !self.progress.borrow().has_ended && self.journal.status().unavailable.is_none()
    }
}
