//! A view's `where`: SQL's three-valued logic over a row's columns and the operation.

mod bind;
pub(crate) mod columns;
mod comparator;
mod condition;
mod evaluate;
mod json;
mod like;
mod number;
mod prune;
mod sql;
mod time;

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, SchemaRef};
use change::{Op, TableSchema, layout};

use self::bind::Binder;
use self::condition::Condition;
use self::evaluate::Image;
use self::prune::Pruner;
pub use self::prune::Statistics;
use self::sql::error::ErrorAt;
pub use self::sql::error::FilterError;
use self::sql::tree::Expression;
use crate::format::dialect::{self, Dialect};
use crate::format::spec::RenderSpec;

#[derive(Clone)]
pub struct Filter {
    text: Arc<str>,
    expression: Arc<Expression>,
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        let expression = sql::parser::parse(text).map_err(|error| error.within(text))?;
        Ok(Self { text: text.into(), expression: Arc::new(expression) })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Finds the columns in the batches of `schema`, and gives each literal the type of its column.
    pub fn bind(&self, schema: &SchemaRef) -> Result<BoundFilter, FilterError> {
        let (bound, mismatch) = self.bind_stored(schema)?;
        mismatch.map_or(Ok(bound), Err)
    }

    /// As [`Self::bind`], for a schema of the past: what does not fit it is `NULL`.
    pub fn bind_any(&self, schema: &SchemaRef) -> Result<BoundFilter, FilterError> {
        self.bind_stored(schema).map(|(bound, _)| bound)
    }

    fn bind_stored(&self, schema: &SchemaRef) -> Result<(BoundFilter, Option<FilterError>), FilterError> {
        let unfiltered = || ErrorAt::new(0, "only captured changes can be filtered").within(&self.text);
        let table = layout::table_of(schema).map_err(|_| unfiltered())?;
        let dialect = dialect::of(table.engine).map_err(|_| unfiltered())?;
        Ok(self.bind_leniently(&table, &RenderSpec::read(schema).unwrap_or_default(), dialect))
    }

    /// What does not fit the table is `NULL` in the result, and the first such thing is given beside it.
    pub(super) fn bind_leniently(
        &self,
        table: &TableSchema,
        spec: &RenderSpec,
        dialect: &dyn Dialect,
    ) -> (BoundFilter, Option<FilterError>) {
        let mut binder = Binder::new(table, spec, dialect);
        let condition = binder.bind(&self.expression);
        let name = |index: &usize| Some(table.columns.get(*index)?.name.clone());
        let unlogged = binder.columns.iter().filter(|index| table.partial_before && !table.key.contains(index));
        let bound = BoundFilter {
            condition,
            columns: binder.columns.iter().filter_map(name).collect(),
            unlogged: unlogged.filter_map(name).collect(),
        };
        (bound, binder.error.map(|error| error.within(&self.text)))
    }
}

/// A filter for the batches of one schema.
#[derive(Debug)]
pub struct BoundFilter {
    condition: Condition,
    pub(super) columns: Vec<String>,
    /// Those of them that the log's old rows lack.
    pub(super) unlogged: Vec<String>,
}

impl BoundFilter {
    /// The changes whose row passes, before or after. A tombstone goes with the delete before it in the batch.
    pub fn matches(&self, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
        let was = self.passes(batch, layout::BEFORE)?;
        let is = self.passes(batch, layout::AFTER)?;
        let had_row = layout::column(batch, layout::BEFORE)?;
        let truncates = self.admits(Op::Truncate);
        let mut previous = false;
        let passes = |(row, op)| {
            previous = match op {
                Op::Read | Op::Create | Op::Message => is.value(row),
                Op::Update => is.value(row) || (had_row.is_valid(row) && was.value(row)),
                Op::Delete => was.value(row),
                Op::Tombstone => previous,
                Op::Truncate => truncates,
            };
            previous
        };
        Ok(layout::ops(batch)?.enumerate().map(passes).collect())
    }

    /// Where the filter is true of one side. It means nothing for a change that lacks that side.
    pub(super) fn passes(&self, batch: &RecordBatch, side: &'static str) -> Result<BooleanBuffer, ArrowError> {
        Ok(Image { batch, side }.evaluate(&self.condition)?.yes)
    }

    /// Whether any change of this operation can pass.
    pub(super) fn admits(&self, op: Op) -> bool {
        self.may_pass(op, &|_| None)
    }

    pub(super) fn may_pass(&self, op: Op, column: &dyn Fn(&str) -> Option<Statistics>) -> bool {
        Pruner { op, column }.may_pass(&self.condition)
    }
}
