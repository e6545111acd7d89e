//! The buffer's part in the row store: opens it, says what it may keep, and has it filled.

use std::sync::Arc;

use change::TableSchema;

use events::route::ColumnTransform;

use super::ChangeBuffer;
use crate::row_store::Fault;
use crate::{Cause, RowPlan, SourceError, Wanted};

impl ChangeBuffer {
    /// On each connection, before its first row.
    pub(super) async fn open_row_store(&mut self) -> Result<(), SourceError> {
        if !self.options.is_exact() {
            // What is not followed now would be wrong if it were switched on again.
            self.rows.retain(|_| false);
            self.repairs.queue.clear();
            self.repairs.versions.clear();
            return Ok(());
        }
        if let Some(Fault::Log(cause)) = self.rows.take_fault() {
            // Without its rows, a replay would not make the records that were served.
            if !self.is_settled() {
                self.jump().await?;
            }
            self.capture_state.record(format!("began to rebuild the row store, which is damaged: {cause}"));
            self.reset_row_store();
            self.decide();
            self.emit().await?;
        }
        if !self.rows.is_open() {
            self.commit().await?;
            self.rows.open(&self.options.spill_dir, self.output.key_seed(), |log| self.output.read_log(log));
        }
        Ok(())
    }

    /// For when changes have passed that the store has not seen.
    pub(super) fn reset_row_store(&mut self) {
        self.rows.reset_all();
        for table in self.rows.unfilled() {
            self.repairs.queue.request(&table, Cause::Fill);
        }
    }

    /// How the store would keep a version of a table. `None` if it cannot, since that has no ids.
    pub fn plan_rows(&self, table: &TableSchema, wanted: Wanted) -> Option<Arc<RowPlan>> {
        RowPlan::new(&self.lineage.annotated(table), self.output.column_rules(), wanted).map(Arc::new)
    }

    /// The places of the columns whose values nothing needs, under any name that they have had.
    pub fn excluded_columns(&self, table: &TableSchema) -> Vec<usize> {
        let mut excluded = self.options.excluded_columns(table);
        if !excluded.is_empty() {
            let traced = self.lineage.annotated(table);
            let transform =
                |place: &usize| ColumnTransform::of_value(self.output.column_rules(), &traced, &traced.columns[*place]);
            excluded.retain(|place| transform(place).ignores_value());
        }
        excluded
    }

    /// Keeps a table's rows by this plan from here on. If it was not kept, `has_unseen_rows` says whether it must be read.
    #[inline]
    pub fn keep_rows(&mut self, plan: &Arc<RowPlan>, has_unseen_rows: bool) {
        self.rows.add_table(plan.id, &plan.name, has_unseen_rows);
        if self.rows.follow(plan) && self.rows.needs_fill(plan.id) {
            self.repairs.queue.request(&plan.name, Cause::Fill);
        }
    }
}
