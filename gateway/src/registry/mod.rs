//! A schema registry with Confluent's API, kept in a journal's checkpoint keys.
//!
//! No id is shown to anyone before it is committed, and a committed id never gets another schema. Changes are made to
//! a draft, one caller at a time, and reach the catalog that is read only after their commit. Only the journal's
//! leader makes them. Any node can read.

pub mod avro;
mod catalog;
mod error;
pub mod framing;
mod json;
pub mod protobuf;
mod references;
mod rules;
mod schema;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use async_trait::async_trait;
use events::format::{Registration, SchemaText};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tiered_storage::{Append, Journal, Writer};
use tokio_util::sync::CancellationToken;

use self::catalog::Draft;
pub use self::catalog::{Change, Level, Mode, Reference, SchemaCatalog, Scope, Stored, Version};
pub use self::error::{Error, Result};
pub use self::references::SCHEMA_MAX_BYTES;
pub use self::rules::{Submission, check_subject, schema_types};
pub use self::schema::{Parsed, Schema, Source};
use crate::cluster::{LeaderOnly, LeaderWait, Leaders, Rpc, RpcHandlers, Service};

pub const JOURNAL: &str = "registry";

/// Answers [`Error::Unavailable`] until it has its journal.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    leaders: Leaders,
    journal: OnceLock<Journal>,
    committed: RwLock<Committed>,
    writing: LeaderOnly<(Writer, Draft)>,
}

#[derive(Default)]
struct Committed {
    catalog: SchemaCatalog,
    /// The commit that it was read from. The leader keeps it up to date instead.
    read_at: Option<u64>,
}

/// Schemas of a captured topic, each with its subject.
#[derive(Clone, Serialize, Deserialize)]
struct RegisterCaptured(Vec<(String, Option<SchemaText>)>);

impl Rpc for RegisterCaptured {
    const METHOD: &str = "register-captured";
    /// The ids, or why there are none. `None` from a node that does not lead.
    type Response = Option<std::result::Result<Vec<Option<Registration>>, String>>;
}

#[async_trait]
impl Service for Registry {
    fn owns(&self, journal: &str) -> bool {
        journal == JOURNAL
    }

    fn journals(&self) -> Vec<String> {
        vec![JOURNAL.to_owned()]
    }

    fn add_handlers(self: Arc<Self>, handlers: &mut RpcHandlers) {
        handlers.add(self, |registry, request| async move { registry.register_here(request).await });
    }

    fn attach(&self, journal: Journal) {
        self.0.journal.get_or_init(|| journal);
    }

    /// Takes changes until `stop`, then closes the journal.
    async fn lead(&self, mut writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        // Nothing is served from this journal before it is committed, so there is nothing to replay.
        writer.pass_horizon();
        let catalog = SchemaCatalog::restore(&writer.state()).context("cannot read the schema registry")?;
        *self.0.committed.write() = Committed { catalog: catalog.clone(), read_at: None };
        let Some((writer, _)) = self.0.writing.hold((writer, Draft::new(catalog)), stop).await else { return Ok(()) };
        writer.close().await.context("cannot close the journal of the schema registry")
    }
}

impl Registry {
    pub fn new(leaders: Leaders) -> Self {
        Self(Arc::new(Shared {
            leaders,
            journal: OnceLock::new(),
            committed: RwLock::default(),
            writing: LeaderOnly::default(),
        }))
    }

    /// Gives the ids of a captured topic's schemas, by subject. The database has changed already, so neither a
    /// compatibility level nor a mode can refuse them.
    pub async fn register_captured<const N: usize>(
        &self,
        schemas: [(String, Option<SchemaText>); N],
    ) -> Result<[Option<Registration>; N]> {
        let request = RegisterCaptured(schemas.into());
        let wait = LeaderWait::through_a_takeover();
        loop {
            let mut answer = self.register_here(request.clone()).await;
            if answer.is_none() {
                answer = self.0.leaders.ask(JOURNAL, &request).await.flatten();
            }
            match answer {
                Some(ids) => return ids.map_err(Error::NotPermitted)?.try_into().map_err(|_| Error::Unavailable),
                None if wait.again().await => {}
                None => return Err(Error::Unavailable),
            }
        }
    }

    async fn register_here(&self, RegisterCaptured(schemas): RegisterCaptured) -> <RegisterCaptured as Rpc>::Response {
        let registered = self.change(move |draft| {
            let register = |(subject, text): (String, Option<SchemaText>)| {
                text.map(|text| draft.register_captured(&subject, &text)).transpose()
            };
            schemas.into_iter().map(register).collect()
        });
        match registered.await {
            Err(Error::Unavailable) => None,
            outcome => Some(outcome.map_err(|error| error.to_string())),
        }
    }

    pub fn read<T>(&self, query: impl FnOnce(&SchemaCatalog) -> Result<T>) -> Result<T> {
        if !self.0.writing.is_held() {
            let journal = self.0.journal.get().ok_or(Error::Unavailable)?;
            let (mut committed, read_at) = (self.0.committed.write(), Some(journal.status().commits));
            if committed.read_at != read_at && !self.0.writing.is_held() {
                let catalog = SchemaCatalog::restore(&journal.committed_states()).map_err(|_| Error::Unavailable)?;
                *committed = Committed { catalog, read_at };
            }
        }
        query(&self.0.committed.read().catalog)
    }

    pub async fn change<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Draft) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        // In a task of its own, so that a caller who leaves does not leave the draft ahead of the journal.
        let task = tokio::spawn(async move {
            let changing = shared.writing.with(async |(writer, draft): &mut (Writer, Draft)| {
                let outcome = edit(draft);
                let changes = draft.take_changes();
                // With no changes too: after a commit that failed, the draft holds ids that must not be shown.
                commit(writer, &changes).await.map_err(|_| Error::Unavailable)?;
                let mut committed = shared.committed.write();
                changes.into_iter().for_each(|change| committed.catalog.apply(change));
                outcome
            });
            changing.await.unwrap_or(Err(Error::Unavailable))
        });
        task.await.map_err(|_| Error::Unavailable)?
    }
}

async fn commit(writer: &mut Writer, changes: &[Change]) -> anyhow::Result<()> {
    let state = changes.iter().map(Change::encode).collect::<serde_json::Result<_>>()?;
    writer.append(Append { state, ..Append::default() }).await?;
    Ok(writer.committed().await?)
}
