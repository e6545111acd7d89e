//! Keeps consumer groups in a journal's checkpoint keys.
//!
//! One commit is in flight at a time, and whatever arrives meanwhile shares the next. A later change replaces an
//! earlier one with its key, so the queue is never larger than the groups are, however long the store is down.

use std::collections::HashMap;

use anyhow::Context;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tiered_storage::{Append, Writer};
use tokio::sync::{Notify, watch};
use wire::{GroupChange, GroupStore, StoreUnavailable};

use super::group_records;

#[derive(Default)]
pub struct JournalGroups {
    queue: Mutex<Queue>,
    queued: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Queue {
    changes: HashMap<String, GroupChange>,
    /// How many saves there have been.
    saves: u64,
    is_finished: bool,
}

#[derive(Default)]
struct Progress {
    committed_saves: u64,
    has_failed: bool,
}

impl JournalGroups {
    /// Commits what is saved until [`finish`](Self::finish), then closes the journal.
    pub async fn write_to(&self, mut writer: Writer) -> anyhow::Result<()> {
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        if let Err(error) = self.commit_until_finished(&mut writer).await {
            tracing::error!("consumer groups can no longer commit: {error:#}");
            self.progress.send_modify(|progress| progress.has_failed = true);
            return Err(error);
        }
        writer.close().await.context("cannot close the journal of consumer groups")
    }

    pub fn finish(&self) {
        self.queue.lock().is_finished = true;
        self.queued.notify_one();
    }

    async fn commit_until_finished(&self, writer: &mut Writer) -> anyhow::Result<()> {
        loop {
            self.queued.notified().await;
            let (changes, saves, is_finished) = {
                let mut queue = self.queue.lock();
                (std::mem::take(&mut queue.changes), queue.saves, queue.is_finished)
            };
            let state = changes.into_iter().map(|(key, change)| Ok((key, group_records::encode(change)?)));
            writer.append(Append { state: state.collect::<anyhow::Result<_>>()?, ..Append::default() }).await?;
            if is_finished {
                return Ok(());
            }
            writer.committed().await?;
            self.progress.send_modify(|progress| progress.committed_saves = saves);
        }
    }
}

impl GroupStore for JournalGroups {
    fn save(&self, changes: Vec<GroupChange>) {
        let mut queue = self.queue.lock();
        queue.changes.extend(changes.into_iter().map(|change| (group_records::key(&change), change)));
        queue.saves += 1;
        self.queued.notify_one();
    }

    fn is_leased(&self) -> bool {
        true
    }

    fn saved(&self) -> BoxFuture<'_, Result<(), StoreUnavailable>> {
        let saves = self.queue.lock().saves;
        let mut progress = self.progress.subscribe();
        Box::pin(async move {
            match progress.wait_for(|progress| progress.has_failed || progress.committed_saves >= saves).await {
                Ok(progress) if !progress.has_failed => Ok(()),
                Ok(_) | Err(_) => Err(StoreUnavailable),
            }
        })
    }
}
