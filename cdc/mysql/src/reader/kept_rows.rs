//! Keeps the rows of the tables that cascades can reach, from the log and from reads of the tables.

use std::collections::HashSet;
use std::sync::Arc;

use capture::{Cause, RowKey, RowPlan, SourceError, StoredRow};
use change::{Cell, Row, RowReader, Rows, TableName, TableSchema};

use super::BinlogSession;
use crate::cascade::{Form, Graph, Link, Tables};
use crate::catalog::TableDef;

impl Tables for BinlogSession<'_> {
    fn reads(&self, table: &TableName) -> bool {
        BinlogSession::reads(self, table)
    }

    fn followed(&self, table: &TableName) -> Option<&Arc<TableDef>> {
        let is_set_aside = self.buffer.capture_state.commands().set_aside.contains(table);
        self.catalog.table(table)?.ok().filter(|_| !is_set_aside && !self.server.logs_cascades())
    }

    fn schema_of(&self, table: &TableName, definition: &TableDef) -> TableSchema {
        self.scope.schema(table, definition)
    }
}

impl BinlogSession<'_> {
    /// Call after any change of the catalog, or of what is read, that may touch a cascade. `created` are empty.
    pub(super) fn follow_foreign_keys(&mut self, created: &[TableName]) {
        self.cascades = match self.buffer.options.is_exact() {
            true => self.cascades.rebuilt(&self.catalog, self, self.buffer),
            false => Graph::default(),
        };
        self.maps.clear();
        let plans: Vec<_> = self.cascades.forms().filter_map(|form| form.plan.as_ref()).collect();
        let kept: HashSet<_> = plans.iter().map(|plan| plan.id).collect();
        self.buffer.rows.retain(|id| kept.contains(&id));
        plans.into_iter().for_each(|plan| self.buffer.keep_rows(plan, !created.contains(&plan.name)));
    }

    /// A cascade may have changed rows of this table unseen, and so of those below it.
    pub(super) fn repair_from(&mut self, table: &TableName, may_move_keys: bool) {
        for table in self.cascades.reach(table) {
            self.buffer.request_repair(table, Cause::Cascade);
            // A row may have moved behind a read that is under way.
            if let Some(plan) = self.cascades.form(table).and_then(|form| form.plan.as_ref()).filter(|_| may_move_keys)
            {
                self.buffer.rows.want_fill(plan.id);
            }
        }
    }

    /// A table that is not read has had changes that cannot be followed.
    pub(super) fn lose_track_of(&mut self, table: &TableName) {
        if self.cascades.node(table).is_some() {
            self.drop_kept_rows(table, false);
            self.repair_from(table, true);
        }
    }

    pub(super) fn drop_kept_rows(&mut self, table: &TableName, is_empty: bool) {
        if let Some(plan) = self.cascades.form(table).and_then(|form| form.plan.as_ref()) {
            self.buffer.rows.reset(plan.id, is_empty);
            if !is_empty {
                self.buffer.request_repair(table, Cause::Fill);
            }
        }
    }

    /// The link for the values at `places`, which must be true ones. `None` if one is null.
    pub(super) async fn link_of(
        &mut self,
        link: &Link,
        row: &[Cell],
        places: &[usize],
    ) -> Result<Option<u128>, SourceError> {
        let mut bytes = Vec::with_capacity(64);
        bytes.extend_from_slice(&link.seed.to_le_bytes());
        for (place, collation) in places.iter().zip(&link.collations) {
            let start = bytes.len();
            match (&row[*place], collation) {
                (Cell::Null, _) => return Ok(None),
                (Cell::Value(text), Some(collation)) => {
                    self.weights.write(self.server, collation, text, &mut bytes).await?
                }
                (cell, _) => cell.write_identity(&mut bytes),
            }
            bytes.extend_from_slice(&((bytes.len() - start) as u32).to_le_bytes());
        }
        Ok(Some(self.buffer.rows.link_of(&bytes)))
    }

    async fn links_of(&mut self, form: &Form, row: &[Cell]) -> Result<Vec<u128>, SourceError> {
        let mut links = Vec::with_capacity(form.links.len());
        for link in &form.links {
            links.extend(self.link_of(link, row, &link.columns).await?);
        }
        Ok(links)
    }

    pub(super) fn key_of(&mut self, form: &Form, plan: &RowPlan, row: &[Cell]) -> Option<RowKey> {
        if !form.identity.is_empty() {
            return self.buffer.rows.key_of(plan.id, row);
        }
        // A cascade has such a row only as it is stored.
        self.buffer.rows.key_of(plan.id, &plan.as_stored(row))
    }

    /// Takes one row with this key out of the store.
    pub(super) async fn take_out(
        &mut self,
        form: &Form,
        plan: &RowPlan,
        key: RowKey,
        links: &[u128],
    ) -> Result<(), SourceError> {
        let mut left = if form.identity.is_empty() { self.buffer.rows.get(plan.id, key).await? } else { Vec::new() };
        left.retain_mut(|row| row.copies.checked_sub(1).map(|copies| row.copies = copies).is_some());
        self.buffer.rows.put(plan.id, key, &left, links, false);
        Ok(())
    }

    /// Adds a row, in place of the one with its key if the table has a key.
    pub(super) async fn put_in(
        &mut self,
        form: &Form,
        plan: &RowPlan,
        (key, mut row): (RowKey, StoredRow),
        old_links: &[u128],
    ) -> Result<(), SourceError> {
        if form.identity.is_empty() {
            row.copies = self.buffer.rows.get(plan.id, key).await?.first().map_or(0, |equal| equal.copies + 1);
        }
        self.buffer.rows.put(plan.id, key, std::slice::from_ref(&row), old_links, false);
        Ok(())
    }

    /// Follows a change from the log.
    pub(super) async fn keep_logged(
        &mut self,
        form: &Form,
        old: Option<Row>,
        new: Option<Row>,
    ) -> Result<(), SourceError> {
        let Some(plan) = &form.plan else { return Ok(()) };
        let new_key = new.as_ref().and_then(|new| self.key_of(form, plan, new));
        let mut old_links = Vec::new();
        if let Some(old) = &old {
            old_links = self.links_of(form, old).await?;
            let is_replaced = |key: &RowKey| !form.identity.is_empty() && Some(*key) == new_key;
            if let Some(key) = self.key_of(form, plan, old).filter(|key| !is_replaced(key)) {
                self.take_out(form, plan, key, &std::mem::take(&mut old_links)).await?;
            }
        }
        if let Some((key, new)) = new_key.zip(new) {
            let links = self.links_of(form, &new).await?;
            self.put_in(form, plan, (key, StoredRow::new(new, links)), &old_links).await?;
        }
        Ok(())
    }

    /// Takes rows from a read of the table.
    pub(super) async fn keep_read(&mut self, table: &TableSchema, rows: &Rows) -> Result<(), SourceError> {
        let Some(form) = self.cascades.form(&table.name).filter(|form| form.schema.id == table.id).cloned() else {
            return Ok(());
        };
        let Some(plan) = &form.plan else { return Ok(()) };
        let reader = RowReader::new(rows);
        for row in (0..rows.len()).map(|row| reader.row(row)) {
            if form.identity.is_empty() {
                self.keep_logged(&form, None, Some(row)).await?;
            } else if let Some(key) = self.key_of(&form, plan, &row) {
                let links = self.links_of(&form, &row).await?;
                self.buffer.rows.fill(plan.id, key, StoredRow::new(row, links)).await?;
            }
        }
        Ok(())
    }
}
