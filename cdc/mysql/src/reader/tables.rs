//! Keeps the set of captured tables, their topics and their decoders in step with the catalog.

use capture::snapshot::{Job, SnapshotSession};
use capture::{Cause, SourceError};
use change::{Content, Origin, SourceValues, TableName};
use events::format::dialect::Dialect;

use super::BinlogSession;
use crate::catalog::{Applied, CHANGED_LATER, SchemaNotice};
use crate::ddl::{Ddl, Query};
use crate::server::cascade_warning;

impl BinlogSession<'_> {
    /// Whether a table's changes are wanted now. The tables of a newly selected database wait for its definitions.
    pub(super) fn reads(&self, table: &TableName) -> bool {
        let known = self.checkpoint.databases == self.scope.databases_digest;
        !self.buffer.capture_state.commands().set_aside.contains(table)
            && (self.buffer.capture_state.captured().contains(table) || known && self.selects(table))
    }

    /// A MariaDB sequence is logged like a table, but is not one.
    fn selects(&self, table: &TableName) -> bool {
        self.scope.selects(table) && !matches!(self.catalog.table(table), Some(Ok(definition)) if definition.sequence)
    }

    /// Brings the captured tables into line with the catalog and the options, and returns the ones that are new.
    pub(super) fn reconcile(&mut self) -> Result<Vec<TableName>, SourceError> {
        let captured = self.buffer.capture_state.captured();
        let mut tables: Vec<_> = self.catalog.tables().filter(|table| !captured.contains(table)).cloned().collect();
        let new_count = tables.len();
        tables.extend(captured.iter().cloned());
        for table in &tables {
            self.refresh_table(table)?;
        }
        self.follow_foreign_keys(&[]);
        self.buffer.declare_notices(self.server.flavor.engine(), "")?;
        if self.scope.options.records.schema_change_topic {
            self.buffer.declare_notice(Content::SchemaChanges)?;
        }
        tables.truncate(new_count);
        tables.retain(|table| self.buffer.capture_state.captured().contains(table));
        Ok(tables)
    }

    /// Starts a new schema version of a table, or ends its capture.
    pub(super) fn refresh_table(&mut self, table: &TableName) -> Result<(), SourceError> {
        self.buffer.forget(table)?;
        self.maps.clear();
        let entry = self.catalog.table(table).filter(|_| self.selects(table));
        let definition = entry.and_then(Result::ok).cloned();
        let pending_database = self.checkpoint.databases != self.scope.databases_digest;
        let was_captured = self.buffer.capture_state.captured().contains(table);
        self.buffer
            .capture_state
            .set_captured(table, definition.is_some() || entry.is_some() && (was_captured || !pending_database));
        if entry.is_none() {
            for id in self.buffer.snapshots.jobs_of(table).map(|job| job.id).collect::<Vec<_>>() {
                self.buffer.snapshots.remove(id);
            }
        }
        let subject = format!("cascade/{table}");
        match definition
            .as_ref()
            .and_then(|definition| cascade_warning(self.server, self.scope.options, table, definition))
        {
            Some(warning) => self.buffer.shared.warn(&subject, warning.to_string()),
            None => self.buffer.shared.clear_warning(&subject),
        }
        if let Some(definition) = definition {
            self.buffer.snapshots.set_key(table, self.identity(table));
            let schema = self.scope.schema(table, &definition);
            self.buffer.note_definition(&schema);
            self.buffer.declare(schema);
        }
        Ok(())
    }

    pub(super) fn follow_ddl(
        &mut self,
        ddl: &Ddl,
        query: &Query,
        origin: &Origin<impl SourceValues>,
    ) -> Result<(), SourceError> {
        let scope = self.scope;
        let applied = self.catalog.apply(ddl, query, &self.server.dialect, &|database| scope.tracks(database));
        // A table that is renamed during its snapshot takes the snapshot with it.
        let gone = applied.changed.iter().filter(|table| self.catalog.table(table).is_none());
        let orphan = gone.flat_map(|table| self.buffer.snapshots.jobs_of(table)).next().map(|job| job.purpose);
        for table in &applied.renamed {
            if let Some(entry) = self.catalog.table(table).filter(|_| self.selects(table)) {
                self.buffer.note_rename(table, entry.ok().and_then(|definition| definition.identity.0.id));
            }
        }
        for table in &applied.changed {
            self.buffer.gather()?;
            if let Some(purpose) = orphan
                && self.catalog.table(table).is_some()
                && self.scope.selects(table)
                && self.buffer.snapshots.jobs_of(table).next().is_none()
            {
                self.buffer.snapshots.enqueue(Job::new(table.clone(), purpose));
            }
            self.refresh_table(table)?;
        }
        self.follow_unlogged_changes(&applied);
        if self.scope.options.records.schema_change_topic {
            applied.notices.iter().try_for_each(|notice| self.announce(notice, origin))?;
        }
        Ok(())
    }

    /// Asks for the repairs that a statement needs, and tells the row store what it has changed.
    fn follow_unlogged_changes(&mut self, applied: &Applied) {
        for rewrite in &applied.rewrites {
            if let Some(id) = self.catalog.table(&rewrite.table).and_then(|table| table.ok()?.identity.0.id) {
                rewrite.null.iter().for_each(|column| self.buffer.rows.note_null_column(id, *column));
                rewrite.changed.iter().for_each(|column| _ = self.buffer.rows.forget_values(id, *column));
            }
            if !rewrite.changed.is_empty() && self.reads(&rewrite.table) {
                self.buffer.request_repair(&rewrite.table, Cause::Columns);
            }
        }
        for table in applied.changed.iter().filter(|table| !applied.created.contains(table)) {
            // What a statement that was not understood did to the rows is not known either.
            if self.reads(table) && matches!(self.catalog.table(table), Some(Err(cause)) if cause != CHANGED_LATER) {
                self.buffer.request_repair(table, Cause::Columns);
            }
        }
        let is_child = |table: &TableName| self.catalog.has_cascading_keys(table);
        if applied
            .changed
            .iter()
            .chain(&applied.renamed)
            .any(|table| is_child(table) || self.cascades.node(table).is_some())
        {
            self.follow_foreign_keys(&applied.created);
        }
        for table in &applied.rows_moved {
            self.buffer.snapshots.invalidate(table);
            self.drop_kept_rows(table, false);
            if self.reads(table) {
                self.buffer.request_repair(table, Cause::Partitions);
            }
        }
    }

    pub(super) fn announce(
        &mut self,
        notice: &SchemaNotice,
        origin: &Origin<impl SourceValues>,
    ) -> Result<(), SourceError> {
        let concealed =
            notice.subject.as_ref().filter(|_| self.buffer.lineage.has_rules()).map(|(name, definition)| {
                let hidden =
                    definition.as_ref().map(|it| self.buffer.lineage.hidden_columns(&self.scope.schema(name, it)));
                notice.concealing(hidden.as_deref())
            });
        let SchemaNotice { database, table, ddl, table_changes, .. } = concealed.as_ref().unwrap_or(notice);
        self.buffer.notice(
            Content::SchemaChanges,
            origin,
            &[Some(database), table.as_deref(), Some(ddl), Some(table_changes)],
        )
    }
}
