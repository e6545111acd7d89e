//! What a filter makes of each change, such that folding the results gives the rows that pass.
//!
//! A change's outcome depends on its own two images, and a tombstone's on its delete. So it is the same wherever a batch
//! begins. Where the old image may not be what a consumer last saw, a row outside the filter can only be deleted to be
//! sure. That shows its key, so it takes the view's consent.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, StringArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::ArrowError;
use change::{Op, TableSchema, UNAVAILABLE, layout, special};

use crate::filter::{BoundFilter, Statistics};
use crate::format::Deletes;
use crate::format::spec::{RenderSpec, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FilterOutcome {
    Hidden,
    Kept,
    /// An update that becomes a create, or a read that loses the row that it replaces.
    Enters,
    /// A read that replaces a row which may not have passed. Only the key of that row stays.
    Replaces,
    /// An update or a read that becomes a delete.
    Leaves,
    /// The same with nothing but the key, since the old row lacks a column that is required now.
    Withdrawn,
    /// A delete with nothing but the key, of a row that may once have passed.
    Retracted,
}

pub(super) struct ChangeFilter {
    filter: BoundFilter,
    has_old_rows: bool,
    shows_truncates: bool,
    /// False if no change of a row can take it out of the filter, or the filter lets no delete through.
    pub retracts: bool,
    /// The base has tombstones without their deletes.
    drops_deletes: bool,
    /// In format 1, a read that replaces a row has only its key.
    has_replaced_rows: bool,
    key_column: Option<String>,
    required_columns: Vec<String>,
}

impl ChangeFilter {
    pub fn new(filter: BoundFilter, table: &TableSchema, spec: &RenderSpec) -> Self {
        let key: Vec<_> = table.key.iter().filter_map(|index| Some(&table.columns.get(*index)?.name)).collect();
        let has_rows = !key.is_empty() && !matches!(spec.shape, Shape::Outbox(_));
        Self {
            has_old_rows: !table.partial_before,
            shows_truncates: filter.admits(Op::Truncate),
            retracts: has_rows && filter.columns.iter().any(|name| !key.contains(&name)) && filter.admits(Op::Delete),
            drops_deletes: matches!(&spec.shape, Shape::Flat(flat) if flat.deletes == Deletes::Drop),
            has_replaced_rows: table.id.is_some(),
            key_column: key.first().map(|name| (*name).clone()),
            required_columns: table.columns.iter().filter(|it| !it.nullable).map(|it| it.name.clone()).collect(),
            filter,
        }
    }

    pub fn columns(&self) -> &[String] {
        &self.filter.columns
    }

    /// A column that the filter needs from old rows, and that they lack.
    pub fn missing_old_column(&self) -> Option<&String> {
        self.filter.unlogged.first().filter(|_| self.filter.admits(Op::Update) || self.filter.admits(Op::Delete))
    }

    /// `previous` is the outcome of a delete just before the batch. The first `lossy_rows` may follow removed changes.
    pub fn outcomes(
        &self,
        batch: &RecordBatch,
        mut previous: Option<FilterOutcome>,
        lossy_rows: usize,
    ) -> Result<Vec<FilterOutcome>, ArrowError> {
        let before = batch.column_by_name(layout::BEFORE).filter(|before| before.null_count() < before.len());
        let new_passes = self.filter.passes(batch, layout::AFTER)?;
        let has_before = before.is_some() || layout::ops(batch)?.any(|op| matches!(op, Op::Update | Op::Delete));
        let old_passes = if has_before { self.filter.passes(batch, layout::BEFORE)? } else { new_passes.clone() };
        let reads_unlogged = !self.filter.unlogged.is_empty();
        let old_specials = specials(batch, layout::BEFORE);
        let new_specials = specials(batch, layout::AFTER);
        let lone_tombstones = self.lone_tombstones(batch)?;
        let outcome = |(row, op)| {
            let outside =
                |is_unsure| if self.retracts && is_unsure { FilterOutcome::Retracted } else { FilterOutcome::Hidden };
            let is_lossy = row < lossy_rows;
            // A read has a `before` if it replaces a row whose changes were missed.
            let replaces = op == Op::Read && before.is_some_and(|before| before.is_valid(row));
            let is_unknown = self.retracts
                && (lacks(old_specials, row, [special::ALL_BUT_KEY]) || lacks(old_specials, row, &self.filter.columns));
            let replaces_unknown = replaces && self.retracts && (is_unknown || !self.has_replaced_rows);
            let outcome = match (op, old_passes.value(row), new_passes.value(row)) {
                (Op::Read, _, true) if replaces_unknown => FilterOutcome::Replaces,
                (Op::Read, _, false) if replaces_unknown => FilterOutcome::Retracted,
                (Op::Read, false, true) if replaces => FilterOutcome::Enters,
                (Op::Read, true, false) if replaces && self.retracts && self.is_whole(batch, row) => {
                    FilterOutcome::Leaves
                }
                (Op::Read, true, false) if replaces && self.retracts => FilterOutcome::Withdrawn,
                (Op::Read | Op::Create | Op::Message, _, true) => FilterOutcome::Kept,
                (Op::Read | Op::Create | Op::Message, _, false) => outside(is_lossy),
                (Op::Update, ..) if lacks(new_specials, row, &self.filter.unlogged) => FilterOutcome::Hidden,
                (Op::Update, _, true) if !self.has_old_rows || is_unknown => FilterOutcome::Kept,
                (Op::Update, _, false) if is_unknown => outside(true),
                (Op::Update, _, false) if !self.has_old_rows => outside(is_lossy || reads_unlogged),
                (Op::Delete, ..) if reads_unlogged || is_unknown => outside(true),
                (Op::Update, true, true) | (Op::Delete, true, _) => FilterOutcome::Kept,
                (Op::Update, false, true) => FilterOutcome::Enters,
                (Op::Update, true, false) => FilterOutcome::Leaves,
                (Op::Update, false, false) | (Op::Delete, false, _) => outside(is_lossy),
                (Op::Tombstone, ..) => match (previous, &lone_tombstones) {
                    (Some(FilterOutcome::Hidden), _) => FilterOutcome::Hidden,
                    (Some(FilterOutcome::Retracted), _) => FilterOutcome::Retracted,
                    (Some(_), _) => FilterOutcome::Kept,
                    (None, Some(passing)) if passing.value(row) => FilterOutcome::Kept,
                    (None, _) => outside(is_lossy || is_unknown || self.drops_deletes),
                },
                (Op::Truncate, ..) if !self.shows_truncates => FilterOutcome::Hidden,
                (Op::Truncate, ..) => FilterOutcome::Kept,
            };
            previous = (op == Op::Delete).then_some(outcome);
            outcome
        };
        Ok(layout::ops(batch)?.enumerate().map(outcome).collect())
    }

    /// Where the key alone decides, the rows that would pass as deletes. Compaction leaves a tombstone without its own.
    fn lone_tombstones(&self, batch: &RecordBatch) -> Result<Option<BooleanBuffer>, ArrowError> {
        if self.retracts || !self.filter.admits(Op::Delete) || !layout::ops(batch)?.any(|op| op == Op::Tombstone) {
            return Ok(None);
        }
        let (schema, mut columns, rows) = batch.clone().into_parts();
        columns[schema.index_of(layout::OP)?] = Arc::new(StringArray::new_repeated(Op::Delete.letter(), rows));
        self.filter.passes(&RecordBatch::try_new(schema, columns)?, layout::BEFORE).map(Some)
    }

    /// Whether an old row has every column that its schema requires.
    fn is_whole(&self, batch: &RecordBatch, row: usize) -> bool {
        let before = batch.column_by_name(layout::BEFORE).and_then(|before| before.as_struct_opt());
        let mut columns = self.required_columns.iter().filter_map(|name| before?.column_by_name(name));
        columns.all(|column| column.is_valid(row))
    }

    /// Whether any of some changes may have another outcome than [`FilterOutcome::Hidden`], given that each tombstone's delete is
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

fn specials<'a>(batch: &'a RecordBatch, side: &str) -> Option<&'a StringArray> {
    let all = batch.column_by_name(layout::SPECIAL)?.as_struct_opt()?.column_by_name(side)?;
    all.as_string_opt().filter(|all| all.null_count() < all.len())
}

/// Whether a row is without the value of one of these columns, as the log is without a large one that did not change.
fn lacks(specials: Option<&StringArray>, row: usize, columns: impl IntoIterator<Item: AsRef<str>>) -> bool {
    let Some(all) = specials.filter(|all| all.is_valid(row)) else { return false };
    columns.into_iter().any(|column| special::find(all.value(row), column.as_ref()) == Some(UNAVAILABLE))
}
