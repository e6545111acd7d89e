//! Stores the changes of one shard's groups.
//!
//! One commit is in flight at a time, and whatever arrives meanwhile shares the next. A later change replaces an
//! earlier one with its key, so the queue is never larger than the groups are, however long the store is down.

use std::collections::HashMap;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tiered_storage::{Append, Journal, Writer};
use tokio::sync::{Notify, watch};
use wire::{GroupChange, GroupStore, StoreUnavailable};

use super::offsets_topic::OffsetsLog;
use super::records;

pub struct ShardStore {
    journal: Journal,
    queue: Mutex<Queue>,
    pub queued: Notify,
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

impl ShardStore {
    pub fn new(journal: Journal) -> Self {
        Self { journal, queue: Mutex::default(), queued: Notify::new(), progress: watch::Sender::default() }
    }

    /// Nobody waits any more for a commit that will not come.
    pub fn end(&self) {
        self.progress.send_modify(|progress| progress.has_ended = true);
    }

    pub async fn commit(&self, writer: &mut Writer, log: &OffsetsLog) -> anyhow::Result<()> {
        let (changes, saves) = {
            let mut queue = self.queue.lock();
            (std::mem::take(&mut queue.changes), queue.saves)
        };
        let batches = if log.exists(writer) { log.batches(changes.values())? } else { Vec::new() };
        let state = changes.into_iter().map(|(key, change)| Ok((key, records::encode(change)?)));
        let state = state.collect::<anyhow::Result<_>>()?;
        // A decision is committed even if it changes nothing, which proves that there is no successor.
        let is_leased = self.is_leased();
        let decision = !is_leased || !batches.is_empty();
        writer.append(Append { state, batches, decision, paced: is_leased, ..Append::default() }).await?;
        writer.committed_paced().await?;
        self.progress.send_modify(|progress| progress.committed_saves = saves);
        Ok(())
    }
}

impl GroupStore for ShardStore {
    fn save(&self, changes: Vec<GroupChange>) {
        let mut queue = self.queue.lock();
        queue.changes.extend(changes.into_iter().map(|change| (records::key(&change), change)));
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
