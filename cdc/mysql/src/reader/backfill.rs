//! MySQL's side of snapshots.

use std::collections::HashMap;

use capture::snapshot::{Hold, Job, Purpose, Scanner, SnapshotSession, enqueue_added, enqueue_returning};
use capture::{Session, SourceError, shell_word};
use change::{Rows, TableName, TableSchema};

use super::BinlogSession;
use super::start::catalog_and_consistent_read;
use crate::catalog::{CHANGED_LATER, DefinitionCatalog};
use crate::position::FilePosition;
use crate::server::driver_error;
use crate::snapshot::{self, ConsistentRead, Scan, estimate_rows};

impl SnapshotSession for BinlogSession<'_> {
    type Place = FilePosition;
    type ConsistentRead = ConsistentRead;
    /// One that cannot be planned yet fails as a query would, and so is tried again while the stream goes on.
    type Scan = Result<Scan, SourceError>;

    fn has_reached(&self, place: &FilePosition) -> bool {
        self.place.has_reached(place)
    }

    async fn log_end(&mut self) -> Result<FilePosition, SourceError> {
        let mut conn = self.server.endpoint.connect().await?;
        let end = self.server.log_end(&mut conn).await?.position;
        conn.disconnect().await.map_err(driver_error)?;
        Ok(end)
    }

    async fn describe_table(&mut self, table: &TableName) -> Result<(), SourceError> {
        if self.reads(table) && !matches!(self.catalog.table(table), Some(Ok(_))) {
            self.emit().await?;
            // If it stays unknown, the table has no schema.
            let _ = self.definition(table, None).await?;
            self.emit().await?;
        }
        Ok(())
    }

    async fn keep_rows(&mut self, table: &TableSchema, rows: &Rows) -> Result<(), SourceError> {
        self.keep_read(table, rows).await
    }

    fn schema(&self, table: &TableName) -> Option<TableSchema> {
        let is_needed = self.reads(table) || self.cascades.keeps(table);
        Some(self.scope.schema(table, self.catalog.table(table).filter(|_| is_needed)?.ok()?))
    }

    fn identity(&self, table: &TableName) -> Vec<usize> {
        self.catalog.table(table).and_then(Result::ok).map(|definition| definition.row_identity()).unwrap_or_default()
    }

    async fn estimate(&mut self, tables: &[TableName]) -> Result<HashMap<TableName, u64>, SourceError> {
        let mut conn = self.server.endpoint.connect().await?;
        let estimates = estimate_rows(self.server, &mut conn, tables).await?;
        conn.disconnect().await.map_err(driver_error)?;
        Ok(estimates)
    }

    fn check_condition(&self, condition: &str) -> Result<(), String> {
        snapshot::check_condition(condition)
    }

    async fn try_out(&mut self, job: Job) -> Result<(), SourceError> {
        let Some(Ok(definition)) = self.catalog.table(&job.table) else { return Ok(()) };
        let schema = self.scope.schema(&job.table, definition);
        Scan::new(job, definition.clone(), Vec::new(), schema).try_out(self.server).await
    }

    async fn plan(&mut self, job: Job) -> Result<Option<Self::Scan>, SourceError> {
        let is_for_row_store = job.purpose == Purpose::Background && self.cascades.keeps(&job.table);
        if !self.reads(&job.table) && !is_for_row_store {
            return Ok(None);
        }
        let definition = match self.definition(&job.table, None).await? {
            Ok(definition) => definition,
            Err(cause) if cause == CHANGED_LATER => {
                let cause = format!("the source has yet to reach DDL on {}", job.table);
                return Ok(Some(Err(SourceError::environment(cause, "nothing; the snapshot goes on when it has"))));
            }
            Err(cause) => {
                let [source, name] = [self.buffer.options.name.as_str(), &job.table.to_string()].map(shell_word);
                return Err(SourceError::data(
                    format!("the table {} cannot be read, because its definition is unknown: {cause}", job.table),
                    format!("run `logweir source set-aside {source} {name}` to go on without it"),
                ));
            }
        };
        let schema = self.scope.schema(&job.table, &definition);
        Ok(Some(Ok(Scan::new(job, definition, self.buffer.excluded_columns(&schema), schema))))
    }

    fn scan(&self, scans: Vec<Self::Scan>, hold: Hold<ConsistentRead>, ends_snapshot: bool) -> Scanner<FilePosition> {
        let server = self.server.clone();
        let streamed = self.checkpoint.resume.clone();
        let chunk_rows = self.buffer.options.reading.snapshots.chunk_rows as usize;
        Scanner::start(!matches!(hold, Hold::No), |mut out| async move {
            let finished = match scans.into_iter().collect() {
                Ok(scans) => snapshot::read(&server, scans, hold, &streamed, chunk_rows, &mut out).await,
                Err(error) => Err(error),
            };
            (out, finished.map(|finished| finished && ends_snapshot))
        })
    }
}

impl BinlogSession<'_> {
    pub(super) async fn backfill_added(&mut self, added: Vec<TableName>) -> Result<(), SourceError> {
        if !added.is_empty() {
            self.forget_prepared();
        }
        enqueue_added(self, added).await
    }

    /// For a database that is newly selected, a table that returns, or a catalog that lacks something, reads the
    /// definitions from the server. They wait in `loaded`, and replace the tracked ones when the stream reaches their place.
    pub(super) async fn renew_definitions(
        &mut self,
        loaded: &mut Option<(FilePosition, DefinitionCatalog)>,
    ) -> Result<(), SourceError> {
        if self.checkpoint.databases == self.scope.databases_digest
            && self.buffer.capture_state.commands().returning.is_empty()
            && !self.wants_definitions
        {
            return Ok(());
        }
        if loaded.is_none() {
            let mut conn = self.server.endpoint.connect().await?;
            let (catalog, consistent_read) =
                catalog_and_consistent_read(self.server, &mut conn, self.scope, false).await?;
            *loaded = Some((consistent_read.end, catalog));
        }
        let Some((_, catalog)) = loaded.take_if(|(at, _)| self.place.has_reached(at)) else { return Ok(()) };
        self.emit().await?;
        self.buffer.decide();
        self.forget_prepared();
        self.catalog.replace(catalog);
        self.wants_definitions = false;
        self.checkpoint.databases = self.scope.databases_digest;
        self.checkpoint_moved = true;
        let added = self.reconcile()?;
        self.backfill_added(added).await?;
        enqueue_returning(self).await?;
        self.emit().await?;
        self.buffer.show_activity();
        Ok(())
    }
}
