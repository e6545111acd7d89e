//! Definitions that the log did not give. They come from the server, and are taken back to where the stream is.

use std::sync::Arc;

use capture::snapshot::{Job, Purpose};
use capture::{Session, SourceError, shell_word};
use change::TableName;

use super::BinlogSession;
use super::lookahead::Lookahead;
use super::start::catalog_and_consistent_read;
use crate::catalog::{CHANGED_LATER, DefinitionCatalog, TableDef};
use crate::server::{driver_error, missing_grant};

impl BinlogSession<'_> {
    /// A table's definition between transactions, or `inside` one. The inner error says why it cannot be known.
    pub(super) async fn definition(
        &mut self,
        table: &TableName,
        inside: Option<&str>,
    ) -> Result<Result<Arc<TableDef>, String>, SourceError> {
        let reason = match self.catalog.table(table) {
            Some(Ok(definition)) => return Ok(Ok(definition.clone())),
            entry => entry.and_then(Result::err).map(str::to_owned),
        };
        let from_server = self.catalog_from_server(inside).await?;
        match from_server.table(table) {
            Some(Ok(_)) => {
                if reason.is_none() {
                    self.backfill_unseen(table)?;
                }
                self.adopt(&from_server, table)?;
            }
            Some(Err(cause)) => return Ok(Err(cause.to_owned())),
            None if reason.is_some() => return Ok(Err(CHANGED_LATER.to_owned())),
            None => {
                self.require_grant(table).await?;
                return Ok(Err("it has since been dropped".to_owned()));
            }
        }
        let reason = reason.as_deref().unwrap_or("the user could not see it when the source started");
        if reason != CHANGED_LATER {
            let text = format!("the definition of {table} was taken from the server and not from the log: {reason}");
            self.buffer.shared.warn(&format!("definition/{table}"), text);
        }
        Ok(self.catalog.table(table).unwrap_or(Err(reason)).cloned().map_err(str::to_owned))
    }

    async fn require_grant(&self, table: &TableName) -> Result<(), SourceError> {
        let mut conn = self.server.endpoint.connect().await?;
        let grant = missing_grant(&mut conn, table).await?;
        conn.disconnect().await.map_err(driver_error)?;
        let Some(grant) = grant else { return Ok(()) };
        let source = shell_word(&self.buffer.options.name);
        Err(SourceError::data(
            format!("the log has a change of {table}, which the user may not read"),
            format!(
                "{grant}, and run `logweir source retry {source}`, which loses nothing; or leave the table out with \
                 `tables.exclude`"
            ),
        ))
    }

    /// The table has rows from before the user could see it.
    fn backfill_unseen(&mut self, table: &TableName) -> Result<(), SourceError> {
        if self.buffer.options.backfills_added(table) {
            self.buffer.gather()?;
            self.buffer.snapshots.enqueue(Job::new(table.clone(), Purpose::Backfill));
        }
        Ok(())
    }

    /// For when the stream has caught up: a table that was unknown for the DDL ahead gets its topic without a row.
    pub(super) async fn learn_passed_definitions(&mut self) -> Result<(), SourceError> {
        let is_waiting = |table: &&TableName| matches!(self.catalog.table(table), Some(Err(CHANGED_LATER)));
        let waiting: Vec<_> = self.catalog.tables().filter(is_waiting).cloned().collect();
        if waiting.is_empty() {
            return Ok(());
        }
        self.emit().await?;
        let from_server = self.catalog_from_server(None).await?;
        for table in waiting.iter().filter(|table| matches!(from_server.table(table), Some(Ok(_)))) {
            self.adopt(&from_server, table)?;
        }
        self.emit().await
    }

    async fn catalog_from_server(&mut self, inside: Option<&str>) -> Result<DefinitionCatalog, SourceError> {
        let ahead = match self.lookahead.take().filter(|ahead| !self.place.has_reached(&ahead.end)) {
            Some(ahead) => ahead,
            None => {
                let mut conn = self.server.endpoint.connect().await?;
                let (present, consistent_read) =
                    catalog_and_consistent_read(self.server, &mut conn, self.scope, false).await?;
                conn.disconnect().await.map_err(driver_error)?;
                consistent_read.conn.disconnect().await.map_err(driver_error)?;
                Lookahead::read(self.server, self.scope, &self.checkpoint.resume, consistent_read.end, present).await?
            }
        };
        Ok(self.lookahead.insert(ahead).catalog_at(self.server, self.scope, &self.checkpoint.resume, inside))
    }

    fn adopt(&mut self, from_server: &DefinitionCatalog, table: &TableName) -> Result<(), SourceError> {
        self.catalog.copy_table(from_server, table);
        self.buffer.decide();
        self.refresh_table(table)?;
        self.follow_foreign_keys(&[]);
        Ok(())
    }
}
