//! A schema registry with Confluent's API, kept in a journal's checkpoint keys.
//!
//! No id is shown to anyone before it is committed, and a committed id never gets another schema. Changes are made to
//! a draft, one caller at a time, and reach the catalog that is read only after their commit.

mod catalog;
mod error;
mod resolution;
mod routes;
mod rules;
mod schema;
mod settings;

use std::sync::Arc;

use anyhow::Context;
use parking_lot::RwLock;
use tiered_storage::{Append, Writer};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::catalog::{Catalog, Draft};
pub use self::error::Error;
use self::error::Result;
pub use self::routes::routes;

pub const JOURNAL: &str = "registry";

/// Answers [`Error::Unavailable`] until it is open.
#[derive(Clone, Default)]
pub struct Registry {
    committed: Arc<RwLock<Option<Catalog>>>,
    writing: Arc<Mutex<Option<(Writer, Draft)>>>,
}

impl Registry {
    pub async fn open(&self, mut writer: Writer) -> anyhow::Result<()> {
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        let catalog = Catalog::restore(&writer.state()).context("cannot read the schema registry")?;
        *self.writing.lock().await = Some((writer, Draft::new(catalog.clone())));
        *self.committed.write() = Some(catalog);
        Ok(())
    }

    pub async fn close_at(self, stop: CancellationToken) -> anyhow::Result<()> {
        stop.cancelled().await;
        let Some((writer, _)) = self.writing.lock().await.take() else { return Ok(()) };
        writer.close().await.context("cannot close the journal of the schema registry")
    }

    /// Gives the ids of a captured topic's schemas, by subject. The database has changed already, so neither a
    /// compatibility level nor a mode can refuse them.
    pub async fn register_captured<const N: usize>(
        &self,
        schemas: [(String, Option<String>); N],
    ) -> Result<[Option<i32>; N]> {
        self.change(move |draft| {
            let mut ids = [None; N];
            for (id, (subject, text)) in ids.iter_mut().zip(schemas) {
                *id = text.map(|text| draft.register_captured(&subject, &text)).transpose()?;
            }
            Ok(ids)
        })
        .await
    }

    fn read<T>(&self, query: impl FnOnce(&Catalog) -> Result<T>) -> Result<T> {
        query(self.committed.read().as_ref().ok_or(Error::Unavailable)?)
    }

    async fn change<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Draft) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut writing, committed) = (self.writing.clone().lock_owned().await, self.committed.clone());
        // In a task of its own, so that a caller who leaves does not leave the draft ahead of the journal.
        let task = tokio::spawn(async move {
            let (mut writer, mut draft) = writing.take().ok_or(Error::Unavailable)?;
            let outcome = edit(&mut draft);
            let changes = draft.take_changes();
            if !changes.is_empty() {
                commit(&mut writer, &changes).await.map_err(|error| {
                    tracing::error!("the schema registry can no longer commit: {error:#}");
                    Error::Unavailable
                })?;
                if let Some(catalog) = committed.write().as_mut() {
                    changes.into_iter().for_each(|change| catalog.apply(change));
                }
            }
            *writing = Some((writer, draft));
            outcome
        });
        task.await.map_err(|_| Error::Unavailable)?
    }
}

async fn commit(writer: &mut Writer, changes: &[catalog::Change]) -> anyhow::Result<()> {
    let state = changes.iter().map(catalog::Change::encode).collect::<serde_json::Result<_>>()?;
    writer.append(Append { state, ..Append::default() }).await?;
    Ok(writer.committed().await?)
}
