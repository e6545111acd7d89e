//! A view, compiled for one schema of its base.

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, SchemaRef};
use change::document::{REMOVED_FIELDS, TRUNCATED_ARRAYS, UPDATED_FIELDS};
use change::{Content, Op, STATEMENT_FIELD, TableSchema, layout};

use super::columns::Projection;
use super::keys::{KeyHasher, keyless};
use super::options::Shard;
use super::options::{Form, ViewOptions};
use super::outcome::{ChangeFilter, FilterOutcome};
use super::rewrite::Rewriter;
use crate::error::{Error, Result};
use crate::filter::{Filter, Statistics};
use crate::format::edit_options::Edit;
use crate::format::spec::MergedName;
use crate::format::spec::{Flat, RenderSpec, Shape};
use crate::format::{Converter, Deletes, Registration, Renderer, SchemaIds, dialect};
use crate::route::{self, Redaction};

pub struct CompiledView {
    change_filter: Option<ChangeFilter>,
    retractions: Option<bool>,
    hasher: Option<KeyHasher>,
    /// Keys whose hash is below this are in the sample.
    sample: Option<u128>,
    rewriter: Rewriter,
    /// Where the view is flattened, which leaves some changes without a record.
    flat: Option<Flat>,
    redaction: Option<Redaction>,
    /// A truncate would stand for the other shards' rows too. The source gives a delete for each key instead.
    drops_truncates: bool,
    /// The fields of `source` that can hold what the view hides.
    revealing: &'static [&'static str],
    schema: SchemaRef,
    mismatch: Option<String>,
}

/// What lies before a batch in the base.
#[derive(Clone, Copy, Default)]
pub struct Preceding<'a> {
    /// The record just before, as a batch of one. Only needed where [`CompiledView::needs_previous`].
    pub previous: Option<&'a RecordBatch>,
    /// How many of the first rows may follow changes of their keys that compaction or conflation has removed.
    pub lossy_rows: usize,
}

impl CompiledView {
    /// `base` is the schema of a routed batch. `secret` is known to no consumer, and never changes.
    pub fn compile(options: &ViewOptions, base: &SchemaRef, secret: &str) -> Result<Self> {
        let table = layout::table_of(base)?;
        let mut spec = RenderSpec::read(base)?;
        if spec.shape == Shape::Plain {
            check_plain(options)?;
        }
        let bound = options.filter.as_ref().map(|filter| bind_filter(filter, &table, &spec));
        let (change_filter, mismatch) = bound.transpose()?.unzip();
        let hasher = KeyHasher::new(&table, &spec);
        if options.sample.is_some() && hasher.is_none() {
            return Err(keyless("sample", &table));
        }
        let projection = Projection::new(options, &table, &spec, secret)?;
        let (redaction, missing) = projection.map(|each| (each.redaction, each.mismatch)).unzip();
        update_spec(&mut spec, options, &table, redaction.as_ref())?;
        options.shard.iter().for_each(|shard| name_shard(&mut spec, shard, &table));
        let (shown, bare_schema) = redaction.as_ref().map_or((&table, base), |each| (&each.table, &each.schema));
        // Names can collide, and a registered schema cannot hold every outbox.
        Renderer::new(shown, &spec)?;
        let has_schema = spec.format.value == Converter::ConnectJson || spec.format.value.is_registered();
        let retraction =
            if has_schema && !table.partial_before && table.documents.is_none() { Op::Tombstone } else { Op::Delete };
        Ok(Self {
            revealing: match redaction {
                Some(_) => &[STATEMENT_FIELD, UPDATED_FIELDS, REMOVED_FIELDS, TRUNCATED_ARRAYS],
                None if change_filter.is_some() || options.sample.is_some() => &[STATEMENT_FIELD],
                None => &[],
            },
            change_filter,
            retractions: options.retractions,
            drops_truncates: options.shard.is_some() && !table.key.is_empty(),
            hasher,
            sample: options.sample.filter(|share| *share < 1.0).map(|share| (share * u128::MAX as f64) as u128),
            rewriter: Rewriter { key: table.key.clone(), retraction },
            schema: spec.apply(bare_schema)?,
            flat: if let Shape::Flat(flat) = spec.shape { Some(flat) } else { None },
            redaction,
            mismatch: mismatch.flatten().or(missing.flatten()),
        })
    }

    /// Why the options do not fit this schema, with the remedy. The view works all the same: a missing column is
    /// `NULL` to the filter and absent from the records, and a row whose past is unknown is retracted.
    pub fn mismatch(&self) -> Option<&str> {
        self.mismatch.as_deref()
    }

    /// Refuses a base that leaves changes out, for the reason given, unless the view can do without them.
    pub fn check_lossy_base(&self, reason: &str) -> Result<()> {
        match self.change_filter.as_ref().is_some_and(|change_filter| change_filter.retracts)
            && self.retractions.is_none()
        {
            true => Err(needs_consent(&format!("{reason}, and `where` reads other columns than the key's"))),
            false => Ok(()),
        }
    }

    /// The schema of the view's batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn set_schema_ids(&mut self, registered: [Option<Registration>; 3]) -> Result<()> {
        self.schema = SchemaIds::attach(registered, &self.schema)?;
        Ok(())
    }

    /// Whether the first record's outcome depends on the one before it.
    pub fn needs_previous(&self, batch: &RecordBatch) -> bool {
        self.change_filter.is_some() && layout::ops(batch).is_ok_and(|mut ops| ops.next() == Some(Op::Tombstone))
    }

    /// The view's records among `batch`, and the index that each has there. `None` if there are none.
    pub fn apply(&self, batch: &RecordBatch, preceding: Preceding) -> Result<Option<(RecordBatch, Vec<u32>)>> {
        let (rows, outcomes): (Vec<_>, Vec<_>) = self.shown(batch, preceding)?.into_iter().unzip();
        if rows.is_empty() {
            return Ok(None);
        }
        let taken = self.rewriter.apply(batch, &rows, &outcomes)?;
        let mut columns = match &self.redaction {
            Some(redaction) => redaction.apply(&taken)?,
            None => taken.into_parts().1,
        };
        let source = self.schema.index_of(layout::SOURCE).ok().and_then(|index| columns.get_mut(index));
        if let Some(source) = source.filter(|_| !self.revealing.is_empty()) {
            *source = route::without_source_fields(source, self.revealing)?;
        }
        Ok(Some((RecordBatch::try_new(self.schema.clone(), columns)?, rows)))
    }

    fn shown(&self, batch: &RecordBatch, preceding: Preceding) -> Result<Vec<(u32, FilterOutcome)>> {
        let outcomes = match &self.change_filter {
            Some(change_filter) => {
                change_filter.outcomes(batch, outcome_of_delete(change_filter, preceding)?, preceding.lossy_rows)?
            }
            None => vec![FilterOutcome::Kept; batch.num_rows()],
        };
        let is_shown = |outcome: &FilterOutcome| {
            *outcome != FilterOutcome::Hidden && (*outcome, self.retractions) != (FilterOutcome::Retracted, Some(false))
        };
        let mut shown: Vec<_> = (0..).zip(outcomes).filter(|(_, outcome)| is_shown(outcome)).collect();
        if let (Some(limit), Some(hasher), false) = (self.sample, &self.hasher, shown.is_empty()) {
            let keys = hasher.keys(batch)?;
            shown.retain(|(row, _)| keys.get(*row as usize).copied().flatten().is_none_or(|key| key < limit));
        }
        if self.drops_truncates {
            let ops: Vec<_> = layout::ops(batch)?.collect();
            shown.retain(|(row, _)| ops.get(*row as usize) != Some(&Op::Truncate));
        }
        if let Some(flat) = &self.flat {
            let ops: Vec<_> = layout::ops(batch)?.collect();
            shown.retain(|(row, outcome)| match ops.get(*row as usize).map(|op| self.rewriter.op(*op, *outcome)) {
                Some(Op::Truncate) => false,
                Some(Op::Delete) => flat.deletes != Deletes::Drop,
                // Compaction leaves nothing else of a delete, and a retraction can be nothing else.
                Some(Op::Tombstone) => {
                    let is_all = (*row as usize) < preceding.lossy_rows || ops[*row as usize] != Op::Tombstone;
                    flat.keep_tombstones || (is_all && flat.deletes != Deletes::Drop)
                }
                _ => true,
            });
        }
        if self.retractions.is_none() && shown.iter().any(|(_, outcome)| *outcome == FilterOutcome::Retracted) {
            return Err(needs_consent("the base has a change whose old row is not known"));
        }
        Ok(shown)
    }

    /// The columns that [`CompiledView::candidates`] reads: a name, and for a struct that of a field.
    pub fn filter_columns(&self) -> Vec<Vec<String>> {
        let columns = self.change_filter.as_ref().map_or(&[][..], ChangeFilter::columns);
        let of_side = |side: &'static str| {
            let special = (!columns.is_empty()).then(|| vec![layout::SPECIAL.to_owned(), side.to_owned()]);
            columns.iter().map(move |column| vec![side.to_owned(), column.clone()]).chain(special)
        };
        [layout::BEFORE, layout::AFTER].into_iter().flat_map(of_side).chain([vec![layout::OP.to_owned()]]).collect()
    }

    /// Rows that include all of the view's, where nothing is lossy. Giving [`CompiledView::apply`] only these changes nothing.
    pub fn candidates(&self, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
        let Some(change_filter) = &self.change_filter else { return Ok(BooleanBuffer::new_set(batch.num_rows())) };
        Ok(change_filter
            .outcomes(batch, Some(FilterOutcome::Kept), 0)?
            .iter()
            .map(|outcome| *outcome != FilterOutcome::Hidden)
            .collect())
    }

    /// Whether there may be candidates among rows that begin with `first`, have the operations for which `has` is
    /// true, and whose fields `column` describes.
    pub fn may_show(
        &self,
        first: Op,
        has: impl Fn(Op) -> bool,
        column: impl Fn(&str, &str) -> Option<Statistics>,
    ) -> bool {
        first == Op::Tombstone
            || self.change_filter.as_ref().is_none_or(|change_filter| change_filter.may_show(has, column))
    }
}

/// The filter for this table, and why it does not fit, if it does not.
fn bind_filter(filter: &Filter, table: &TableSchema, spec: &RenderSpec) -> Result<(ChangeFilter, Option<String>)> {
    let dialect = dialect::of(table.engine)?;
    let (bound, error) = filter.bind_leniently(table, spec, dialect);
    let change_filter = ChangeFilter::new(bound, table, spec);
    let mismatch = match (error, change_filter.missing_old_column()) {
        (Some(error), _) => Some(format!("`where`: {error}")),
        (None, Some(column)) if !matches!(spec.shape, Shape::Outbox(_)) => Some(format!(
            "`where` reads `{column}`, which the log lacks for the old row of an update or a delete of {}, and for a \
             large value that an update left unchanged: {}, or filter on the key's columns alone",
            table.name,
            dialect.old_rows_remedy(&table.name)
        )),
        (None, _) => None,
    };
    Ok((change_filter, mismatch))
}

/// A plain record's value is served whole, and may hold every other column. So a view can only leave records out.
fn check_plain(options: &ViewOptions) -> Result<()> {
    let given = [
        ("columns", options.columns.is_some()),
        ("masks", !options.masks.is_empty()),
        ("format", options.format.as_ref().is_some_and(|format| *format != Converter::Bytes.into())),
        ("flatten", options.form.is_some()),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(Error::Options(format!(
            "the base's records are served as they were written, so `{option}` cannot hide or change anything in them: \
             remove it"
        ))),
        None => Ok(()),
    }
}

fn outcome_of_delete(change_filter: &ChangeFilter, preceding: Preceding) -> Result<Option<FilterOutcome>> {
    let is_delete = |batch: &&RecordBatch| layout::ops(batch).is_ok_and(|ops| ops.eq([Op::Delete]));
    let Some(delete) = preceding.previous.filter(is_delete) else { return Ok(None) };
    Ok(change_filter.outcomes(delete, None, preceding.lossy_rows)?.pop())
}

fn update_spec(
    spec: &mut RenderSpec,
    options: &ViewOptions,
    table: &TableSchema,
    redaction: Option<&Redaction>,
) -> Result<()> {
    spec.schema_ids = SchemaIds::default();
    if let Some(format) = &options.format {
        spec.format = format.clone();
    }
    if let Some(redaction) = redaction {
        spec.columns = redaction.notes.clone();
    }
    spec.shape = match &options.form {
        None => return Ok(()),
        Some(_) if table.content != Content::Rows || matches!(spec.shape, Shape::Outbox(_)) => {
            return Err(Error::Options("the base's records are not a table's rows: remove `flatten`".to_owned()));
        }
        Some(_) if !spec.edits.is_empty() => {
            return Err(Error::Options(
                "routes edit the base's records, so they have one form: remove `flatten`".to_owned(),
            ));
        }
        Some(Form::Envelope) => Shape::Envelope,
        Some(Form::Flat(flatten)) => Shape::Flat(route::flat_for(&route::flat(flatten)?, table)),
    };
    Ok(())
}

/// Where the key is no struct that could take a field, a header has it.
fn name_shard(spec: &mut RenderSpec, shard: &Shard, table: &TableSchema) {
    let has_own_key = matches!(spec.shape, Shape::Plain | Shape::Outbox(_))
        || spec.edits.iter().any(|step| matches!(step.edit, Edit::Key(_)));
    if has_own_key || table.key.is_empty() || table.content != Content::Rows {
        spec.shard_header = shard.key_field.clone().zip(Some(shard.topic.clone()));
    } else if let Some(field) =
        shard.key_field.as_ref().filter(|field| spec.key_fields.iter().all(|(merged, _)| merged != *field))
    {
        spec.key_fields.push((field.clone(), shard.topic.clone()));
    }
    spec.merged_key = Some(MergedName { prefix: shard.view.clone(), mode: spec.format.schema_names });
    spec.merged_value = spec.merged_key.clone();
}

fn needs_consent(cause: &str) -> Error {
    Error::Options(format!(
        "{cause}, so nothing tells whether the view held a row that is now outside its filter. Set `retractions: true` \
         to delete all such rows, which shows consumers their keys, or `retractions: false` to let consumers keep a row \
         that has left"
    ))
}
