//! Inserts, updates and deletes. This is the hot path.

use std::fmt::Display;

use capture::{Cause, Operation, SourceError};
use change::{Origin, Row, RowBuilder, UNAVAILABLE};

use super::WalSession;
use super::keeping::{Keeping, Kept};
use super::kept_rows::Images;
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
        let is_left_out =
            self.buffer.options.skips(operation) || self.buffer.options.records.skip_unchanged && is_unchanged();
        let is_kept = target.kept.as_ref().zip(new).is_some_and(|(kept, new)| kept.keeps_tuple(new));
        let may_be_stored = |kept: &Kept| kept.keeping != Keeping::Large || self.buffer.rows.has_table(kept.plan.id);
        let needs_store = is_kept || operation != Operation::Create && target.kept.as_ref().is_some_and(may_be_stored);
        if is_left_out && !needs_store {
            return Ok(());
        }
        if let Some(tuple) = new.filter(|tuple| !target.unknown_labels(*tuple).is_empty()) {
            target = Box::pin(self.learn_labels(target, tuple)).await?;
        }
        for tuple in whole_old.into_iter().chain(new).filter(|tuple| tuple.has_null) {
            target = self.allow_nulls(target, tuple)?;
        }
        let column_count = target.definition.schema.columns.len();
        if old.map(|old| old.tuple).into_iter().chain(new).any(|tuple| tuple.count != column_count) {
            return Err(self.stop_in(&target, "a row has other columns than its table"));
        }
        if let Some(kept) = target.kept.as_ref().filter(|_| needs_store) {
            let mut images = target.decode(kept, operation, old, new).map_err(|error| self.stop_in(&target, error))?;
            self.complete(kept, &mut images, is_kept).await?;
            return self.write_completed(lsn, (&target, kept), images, is_left_out);
        }
        if whole_old.is_none() && new.is_some_and(|new| new.has_unchanged) {
            self.buffer.request_repair(&target.definition.schema.name, Cause::Value);
        }
        let Some(open) = &mut self.open else { return Ok(()) };
        let origin =
            Origin { events_before: open.progress.events.before(self.buffer, &target.label), ..open.stamp.origin(lsn) };
        // An old key is of no use to a topic that is keyed by other columns.
        let before = old.filter(|old| old.whole || !is_update || target.key_is_logged).map(|old| old.tuple);
        let builder = self.buffer.builder(target.builder_id)?;
        let written = before.map_or(Ok(()), |tuple| target.write(tuple, None, &mut builder.before));
        let written = written.and_then(|()| {
            new.map_or(Ok(()), |tuple| target.write(tuple, old.map(|old| old.tuple), &mut builder.after))
        });
        if let Err(error) = written {
            return Err(self.stop_in(&target, error));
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

    fn stop_in(&self, target: &Target, cause: impl Display) -> SourceError {
        let position = self.open.as_ref().map_or("", |open| &open.stamp.position);
        self.buffer.stop(position, Some(&target.definition.schema.name), cause)
    }

    fn write_completed(
        &mut self,
        lsn: Lsn,
        (target, kept): (&Target, &Kept),
        images: Images,
        is_left_out: bool,
    ) -> Result<(), SourceError> {
        let Images { operation, old, is_old_whole, new, survivor } = images;
        let is_unchanged = |(old, new): (&Row, &Row)| {
            let is_same = |place: usize| old[place] == new[place] && !kept.plan.is_hidden(place);
            (0..old.len()).all(|place| is_same(place) || target.unseen.contains(&place))
        };
        let skips_unchanged = self.buffer.options.records.skip_unchanged && is_old_whole;
        let is_left_out = is_left_out || skips_unchanged && old.as_ref().zip(new.as_ref()).is_some_and(is_unchanged);
        let has_key = |old: &Row| kept.topic_key.iter().all(|place| old[*place] != change::Cell::Unknown);
        let before =
            old.filter(|old| (is_old_whole || operation == Operation::Delete || target.key_is_logged) && has_key(old));
        let changes = [
            (!is_left_out).then_some((operation, before, new)),
            survivor.map(|row| (Operation::Create, None, Some(row))),
        ];
        let Some(open) = &mut self.open else { return Ok(()) };
        for (operation, before, after) in changes.into_iter().flatten() {
            let events_before = open.progress.events.before(self.buffer, &target.label);
            let origin = Origin { events_before, ..open.stamp.origin(lsn) };
            let builder = self.buffer.builder(target.builder_id)?;
            let count = match (operation, before, after) {
                (Operation::Update, None, Some(after)) => {
                    builder.after.push_row(&after);
                    builder.update_without_before(&origin);
                    1
                }
                // Without its key there is nothing to delete, and a repair follows.
                (_, None, None) => continue,
                (_, before, after) => builder.change(before.as_deref(), after.as_deref(), &origin),
            };
            open.progress.events.add(self.buffer, &origin, &target.label, count)?;
        }
        Ok(())
    }
}

impl Target {
    fn decode(
        &self,
        kept: &Kept,
        operation: Operation,
        old: Option<Old>,
        new: Option<Tuple>,
    ) -> Result<Images, DecodeError> {
        let mut scratch = kept.scratch.lock();
        let mut decode = |tuple, old| self.write(tuple, old, &mut scratch).map(|()| scratch.take_row());
        let old_tuple = old.map(|old| old.tuple);
        Ok(Images {
            operation,
            old: old_tuple.map_or(Ok(None), |tuple| decode(tuple, None))?,
            is_old_whole: old.is_some_and(|old| old.whole),
            new: new.map_or(Ok(None), |tuple| decode(tuple, old_tuple))?,
            survivor: None,
        })
    }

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
