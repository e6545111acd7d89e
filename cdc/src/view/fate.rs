//! What a filter makes of each change, such that folding the results gives the rows that pass.
//!
//! A change's fate depends on its own two images, and a tombstone's on its delete. So it is the same wherever a batch
//! begins. Where the old image may not be what a consumer last saw, a row outside the filter is deleted to be sure.

use arrow_array::{Array, RecordBatch, cast::AsArray};
use arrow_schema::ArrowError;

use super::{BoundFilter, Statistics};
use crate::change::{Op, TableSchema, UNAVAILABLE, layout, special};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Hidden,
    Kept,
    /// An update that becomes a create.
    Enters,
    /// An update that becomes a delete.
    Leaves,
    /// A delete with nothing but the key, of a row that may once have passed.
    Retracted,
}

pub(super) struct Judge {
    filter: BoundFilter,
    has_old_rows: bool,
    shows_truncates: bool,
    /// False if the filter is only about the operation, or lets no delete through.
    retracts: bool,
    key_column: Option<String>,
}

impl Judge {
    pub fn new(filter: BoundFilter, table: &TableSchema) -> Self {
        let retracts = !filter.columns.is_empty() && !table.key.is_empty() && filter.admits(Op::Delete);
        let key_column = table.key.first().and_then(|index| Some(table.columns.get(*index)?.name.clone()));
        Self {
            has_old_rows: !table.partial_before,
            shows_truncates: filter.admits(Op::Truncate),
            retracts,
            key_column,
            filter,
        }
    }

    pub fn columns(&self) -> &[String] {
        &self.filter.columns
    }

    /// A column that the filter needs from old rows, and that they lack.
    pub fn unanswerable(&self) -> Option<&String> {
        self.filter.unlogged.first().filter(|_| self.filter.admits(Op::Update) || self.filter.admits(Op::Delete))
    }

    /// `previous` is the fate of a delete just before the batch. The first `lossy_rows` may follow removed changes.
    pub fn fates(
        &self,
        batch: &RecordBatch,
        mut previous: Option<Fate>,
        lossy_rows: usize,
    ) -> Result<Vec<Fate>, ArrowError> {
        let has_before = layout::ops(batch)?.any(|op| matches!(op, Op::Update | Op::Delete));
        let is = self.filter.passes(batch, layout::AFTER)?;
        let was = if has_before { self.filter.passes(batch, layout::BEFORE)? } else { is.clone() };
        let is_blind = !self.filter.unlogged.is_empty();
        // A read has a `before` if it replaces a row whose changes were missed.
        let replaced = batch.column_by_name(layout::BEFORE).filter(|before| before.null_count() < before.len());
        let fate = |(row, op)| {
            let outside = |is_unsure| if self.retracts && is_unsure { Fate::Retracted } else { Fate::Hidden };
            let is_lossy = row < lossy_rows;
            let fate = match (op, was.value(row), is.value(row)) {
                (Op::Read | Op::Create | Op::Message, _, true) => Fate::Kept,
                (Op::Read, _, false) => outside(is_lossy || replaced.is_some_and(|before| before.is_valid(row))),
                (Op::Create | Op::Message, _, false) => outside(is_lossy),
                (Op::Update, ..) if is_blind && self.lacks_value(batch, row) => Fate::Hidden,
                (Op::Update, _, true) if !self.has_old_rows => Fate::Kept,
                (Op::Update, _, false) if !self.has_old_rows => outside(is_lossy || is_blind),
                (Op::Delete, ..) if is_blind => outside(true),
                (Op::Update, true, true) | (Op::Delete, true, _) => Fate::Kept,
                (Op::Update, false, true) => Fate::Enters,
                (Op::Update, true, false) => Fate::Leaves,
                (Op::Update, false, false) | (Op::Delete, false, _) => outside(is_lossy),
                (Op::Tombstone, ..) if previous == Some(Fate::Hidden) => Fate::Hidden,
                (Op::Tombstone, ..) if previous.is_none() && !self.filter.admits(Op::Delete) => Fate::Hidden,
                (Op::Truncate, ..) if !self.shows_truncates => Fate::Hidden,
                (Op::Tombstone | Op::Truncate, ..) => Fate::Kept,
            };
            previous = (op == Op::Delete).then_some(fate);
            fate
        };
        Ok(layout::ops(batch)?.enumerate().map(fate).collect())
    }

    /// Whether the log left out a large value that the filter reads. Nothing then says if the row may be shown.
    fn lacks_value(&self, batch: &RecordBatch, row: usize) -> bool {
        let all =
            batch.column_by_name(layout::SPECIAL).and_then(|all| all.as_struct_opt()?.column_by_name(layout::AFTER));
        let Some(all) = all.and_then(|all| all.as_string_opt::<i32>()).filter(|all| all.is_valid(row)) else {
            return false;
        };
        self.filter.unlogged.iter().any(|column| special::find(all.value(row), column) == Some(UNAVAILABLE))
    }

    /// Whether any of some changes may have another fate than [`Fate::Hidden`], given that each tombstone's delete is
    /// among them. `column` takes the name of a struct and that of its field.
    pub fn may_show(&self, has: impl Fn(Op) -> bool, column: impl Fn(&str, &str) -> Option<Statistics>) -> bool {
        let may_pass = |op, side| {
            let is_ordinary = column(layout::SPECIAL, side).is_some_and(|special| !special.has_values);
            has(op) && self.filter.may_pass(op, &|name| column(side, name).filter(|_| is_ordinary))
        };
        let may_replace = |key: &String| column(layout::BEFORE, key).is_none_or(|keys| keys.has_values);
        (has(Op::Truncate) && self.shows_truncates)
            || (has(Op::Read) && self.retracts && self.key_column.as_ref().is_some_and(may_replace))
            || (!self.filter.unlogged.is_empty() && (has(Op::Update) || has(Op::Delete)))
            || (has(Op::Tombstone) && !has(Op::Delete))
            || [Op::Read, Op::Create, Op::Update, Op::Message].into_iter().any(|op| may_pass(op, layout::AFTER))
            || [Op::Update, Op::Delete].into_iter().any(|op| may_pass(op, layout::BEFORE))
    }
}
