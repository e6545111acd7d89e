//! PostgreSQL's side of snapshots. A table is read as the catalog has it now, whatever definition the stream is at.

use std::collections::HashMap;
use std::time::Duration;

use capture::SourceError;
use capture::snapshot::{Chunk, Hold, Job, Scanner, SnapshotSession};
use change::{Rows, TableName, TableSchema};

use super::WalSession;
use crate::Lsn;
use crate::client::Client;
use crate::definition::{Definition, TableFacts, load_types};
use crate::snapshot::{self, Scan, TableReader, Visible};

const VISIBLE_WAIT_MAX: Duration = Duration::from_secs(1);

/// The captured tables, as the catalog last described them.
#[derive(Default)]
pub(super) struct Described {
    definitions: HashMap<TableName, Definition>,
    /// Each serves one scan, so that a scan that is planned again sees the DDL that ended the last.
    facts: HashMap<TableName, TableFacts>,
}

impl Described {
    pub fn definition(&self, table: &TableName) -> Option<&Definition> {
        self.definitions.get(table)
    }
}

impl WalSession<'_> {
    pub(super) async fn describe(&mut self, tables: &[TableName]) -> Result<(), SourceError> {
        let oids: Vec<_> = tables.iter().filter_map(|table| self.members.oids.get(table).copied()).collect();
        self.described.definitions.retain(|table, _| self.members.oids.contains_key(table));
        self.described.facts.retain(|table, _| self.members.oids.contains_key(table));
        if oids.is_empty() {
            return Ok(());
        }
        let facts = TableFacts::load(&self.server, &mut self.client, oids, true).await?;
        let described: Vec<_> = facts.into_values().map(|facts| (facts.relation(), facts)).collect();
        let types = load_types(&mut self.client, described.iter().map(|(relation, _)| relation).collect()).await?;
        for (relation, facts) in described {
            let definition = facts.definition(&self.options, relation, &types);
            self.described.facts.insert(definition.schema.name.clone(), facts);
            self.described.definitions.insert(definition.schema.name.clone(), definition);
        }
        Ok(())
    }
}

impl SnapshotSession for WalSession<'_> {
    type Place = Lsn;
    type ConsistentRead = Client;
    type Scan = Scan;

    fn has_reached(&self, place: &Lsn) -> bool {
        self.checkpoint.next >= *place
    }

    async fn log_end(&mut self) -> Result<Lsn, SourceError> {
        Ok(Visible::default().end(&mut self.client).await?)
    }

    async fn look_for_changes(&mut self) -> Result<(), SourceError> {
        self.sync_members().await.map(drop)
    }

    async fn describe_table(&mut self, table: &TableName) -> Result<(), SourceError> {
        if let Some(oid) = self.members.oids.get(table) {
            self.forget_doubted_values(*oid, table);
        }
        self.estimate(std::slice::from_ref(table)).await.map(drop)
    }

    async fn keep_rows(&mut self, table: &TableSchema, rows: &Rows) -> Result<(), SourceError> {
        self.keep_read(table, rows).await
    }

    fn schema(&self, table: &TableName) -> Option<TableSchema> {
        let is_set_aside = self.buffer.capture_state.commands().set_aside.contains(table);
        let definition = self.described.definition(table).filter(|_| !is_set_aside)?;
        Some(self.buffer.options.with_key(definition.schema.clone()))
    }

    fn identity(&self, table: &TableName) -> Vec<usize> {
        self.described.definition(table).map(|definition| definition.schema.key.clone()).unwrap_or_default()
    }

    async fn estimate(&mut self, tables: &[TableName]) -> Result<HashMap<TableName, u64>, SourceError> {
        // Jobs are about to be queued, and the stream must say again where its batches have their keys.
        self.relations.forget_targets(false);
        self.describe(tables).await?;
        Ok(tables
            .iter()
            .filter_map(|table| Some((table.clone(), self.described.facts.get(table)?.rows as u64)))
            .collect())
    }

    fn check_condition(&self, condition: &str) -> Result<(), String> {
        snapshot::check_condition(condition)
    }

    async fn try_out(&mut self, job: Job) -> Result<(), SourceError> {
        let Some(scan) = self.plan(job).await? else { return Ok(()) };
        let mut client = snapshot::connect(&self.server).await?;
        TableReader::new(&scan, 1)?.try_out(&mut client).await?;
        client.close().await;
        Ok(())
    }

    async fn plan(&mut self, job: Job) -> Result<Option<Scan>, SourceError> {
        let table = job.table.clone();
        if self.members.oids.contains_key(&table) && !self.described.facts.contains_key(&table) {
            let waiting = self.buffer.snapshots.jobs().map(|job| job.table.clone()).chain([table.clone()]);
            self.describe(&waiting.collect::<Vec<_>>()).await?;
            // It was renamed or dropped a moment ago. A job follows its table to a new name.
            if !self.described.facts.contains_key(&table) {
                Box::pin(self.sync_members()).await?;
            }
        }
        let facts = self.described.facts.remove(&table);
        let identity = self.identity(&table);
        let keeps_shapes = self.buffer.options.records.exact_tables;
        Ok(facts.zip(self.schema(&table)).map(|(facts, schema)| {
            let excluded = self.buffer.excluded_columns(&schema);
            Scan { job, facts, schema, identity, excluded, keeps_shapes }
        }))
    }

    fn scan(&self, scans: Vec<Scan>, hold: Hold<Client>, ends_snapshot: bool) -> Scanner<Lsn> {
        let server = self.server.clone();
        Scanner::start(!matches!(hold, Hold::No), |mut out| async move {
            let finished = snapshot::read(&server, scans, hold, &mut out).await;
            (out, finished.map(|finished| finished && ends_snapshot))
        })
    }

    async fn read_again(&mut self, job: Job, chunk: &Chunk<Lsn>) -> Result<Rows, SourceError> {
        let overtaken = || SourceError::environment("the table changed while a chunk was read", "it is read again");
        let scan = self.plan(job).await?.ok_or_else(overtaken)?;
        if !chunk.has_schema(&scan.schema) || !self.await_visible(VISIBLE_WAIT_MAX).await? {
            return Err(overtaken());
        }
        let mut client = snapshot::connect(&self.server).await?;
        // The stream is waiting, so this must not wait for DDL in turn.
        client.command("SET lock_timeout = '1s'").await?;
        let rows = TableReader::new(&scan, 1)?.read_range(&mut client, &chunk.cursor).await?;
        client.close().await;
        Ok(rows)
    }
}
