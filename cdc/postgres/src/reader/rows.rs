//! Inserts, updates and deletes. This is the hot path.

use capture::{Operation, SourceError};
use change::{Origin, RowBuilder, UNAVAILABLE};

use super::WalSession;
use super::relations::Target;
use crate::Lsn;
use crate::pgoutput::{Cell, Old, Tuple};
use crate::types::DecodeError;

impl WalSession<'_> {
    pub(super) async fn apply_row(
        &mut self,
        lsn: Lsn,
        relation: u32,
        old: Option<Old<'_>>,
        new: Option<Tuple<'_>>,
        is_update: bool,
    ) -> Result<(), SourceError> {
        let Some(mut target) = self.target(relation).await? else { return Ok(()) };
        let operation = match new {
            Some(_) if is_update => Operation::Update,
            Some(_) => Operation::Create,
            None => Operation::Delete,
        };
        let whole_old = old.filter(|old| old.whole).map(|old| old.tuple);
        let is_unchanged = || whole_old.zip(new).is_some_and(|(old, new)| target.is_unchanged(old, new));
        if self.buffer.options.records.skip_operations.contains(&operation)
            || self.buffer.options.records.skip_unchanged && is_unchanged()
        {
            return Ok(());
        }
        if let Some(tuple) = new.filter(|tuple| !target.unknown_labels(*tuple).is_empty()) {
            target = Box::pin(self.learn_labels(target, tuple)).await?;
        }
        for tuple in whole_old.into_iter().chain(new).filter(|tuple| tuple.has_null) {
            target = self.allow_nulls(target, tuple)?;
        }
        let Some(open) = &mut self.open else { return Ok(()) };
        let origin =
            Origin { events_before: open.progress.events.before(self.buffer, &target.label), ..open.stamp.origin(lsn) };
        let stop = |buffer: &capture::ChangeBuffer, cause: &dyn std::fmt::Display| {
            buffer.stop(origin.position, Some(&target.definition.schema.name), cause)
        };
        let column_count = target.definition.schema.columns.len();
        if old.map(|old| old.tuple).into_iter().chain(new).any(|tuple| tuple.count != column_count) {
            return Err(stop(self.buffer, &"a row has other columns than its table"));
        }
        // An old key is of no use to a topic that is keyed by other columns.
        let before = old.filter(|old| old.whole || !is_update || target.key_is_logged).map(|old| old.tuple);
        let builder = self.buffer.builder(target.builder_id)?;
        let written = before.map_or(Ok(()), |tuple| target.write(tuple, None, &mut builder.before));
        let written = written.and_then(|()| {
            new.map_or(Ok(()), |tuple| target.write(tuple, old.map(|old| old.tuple), &mut builder.after))
        });
        if let Err(error) = written {
            return Err(stop(self.buffer, &error));
        }
        let mut count = 1;
        match (operation, before) {
            (Operation::Update, Some(_)) => count = builder.update(&origin),
            (Operation::Update, None) => builder.update_without_before(&origin),
            (_, Some(_)) => builder.delete(&origin),
            (_, None) => builder.insert(&origin),
        }
        for warning in target.decoder.take_warnings() {
            self.buffer.shared.warn(&format!("{}/{warning}", target.label), format!("in {}, {warning}", target.label));
        }
        open.progress.events.add(self.buffer, &origin, &target.label, count)
    }
}

impl Target {
    /// A value that the new row leaves out is taken from the old one, where that has it.
    #[inline]
    fn write(&self, tuple: Tuple, old: Option<Tuple>, row: &mut RowBuilder) -> Result<(), DecodeError> {
        let mut old_cells = old.map(Tuple::cells);
        for (column, cell) in tuple.cells().enumerate() {
            match (cell, old_cells.as_mut().and_then(Iterator::next)) {
                (Cell::Text(text), _) | (Cell::Unchanged, Some(Cell::Text(text))) => {
                    self.decoder.push(column, text, row)?
                }
                (Cell::Unchanged, _) => row.push_special(column, UNAVAILABLE),
                (Cell::Null, _) => row.push_null(column),
            }
        }
        row.end_row();
        Ok(())
    }

    #[inline]
    pub(super) fn unknown_labels(&self, tuple: Tuple) -> Vec<(usize, String)> {
        self.labels.unknown(tuple.cells().map(|cell| if let Cell::Text(text) = cell { Some(text) } else { None }))
    }

    fn is_unchanged(&self, old: Tuple, new: Tuple) -> bool {
        let mut pairs = old.cells().zip(new.cells()).enumerate();
        pairs.all(|(column, (old, new))| new == old || new == Cell::Unchanged || self.unseen.contains(&column))
    }
}
