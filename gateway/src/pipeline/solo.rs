//! The sources of a node that is alone with its bucket: it writes every journal.

use std::time::Duration;

use anyhow::anyhow;
use futures::future::try_join_all;
use tiered_storage::{Bucket, JournalOptions};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Sources, journal_name, source_name};

const RETRY: Duration = Duration::from_secs(1);

pub struct Solo {
    pub sources: Sources,
    pub bucket: Bucket,
    pub options: JournalOptions,
    pub stop: CancellationToken,
}

impl Solo {
    /// Takes in the journals of sources that are no longer configured.
    pub async fn find_stored(&self) -> anyhow::Result<()> {
        for name in self.bucket.journals().await?.iter().filter_map(|journal| source_name(journal)) {
            self.sources.entry(name);
        }
        Ok(())
    }

    /// Opens the journals that are not open yet, and gives the work that runs their sources.
    pub async fn open_new(&self) -> tiered_storage::Result<Opened> {
        let new = self.sources.all().into_iter().filter(|view| view.journal().is_none());
        let opened = try_join_all(new.map(|view| async move {
            let options = self.sources.journal_options(&view.name, self.options.clone());
            let writer = self.bucket.open_journal(&journal_name(&view.name), options).await?;
            Ok::<_, tiered_storage::Error>((view.name.clone(), writer))
        }));
        Ok(Opened(opened.await?))
    }

    /// For a node that is serving, which a store's passing fault must not stop.
    pub async fn open_persistently(&self) -> tiered_storage::Result<Opened> {
        loop {
            match self.open_new().await {
                Err(error) if error.is_retriable() => tracing::warn!("cannot open a new source's journal yet: {error}"),
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Each task ends before `stop` only if its journal is fenced or broken.
    pub fn start(&self, opened: Opened, tasks: &mut JoinSet<anyhow::Result<()>>) {
        for (name, writer) in &opened.0 {
            self.sources.serve(name, writer.journal());
        }
        for (name, writer) in opened.0 {
            let (journal, stop) = (writer.journal(), self.stop.clone());
            tasks.spawn(self.sources.run(&name, writer, stop.clone()));
            tasks.spawn(async move {
                tokio::select! {
                    biased;
                    () = stop.cancelled() => Ok(()),
                    error = journal.stopped() => Err(anyhow!(error)),
                }
            });
        }
    }
}

/// Journals whose sources have not started.
pub struct Opened(Vec<(String, tiered_storage::Writer)>);
