//! A view, compiled for one schema of its base.

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, SchemaRef};
use change::{Content, Op, TableName, TableSchema, layout};

use super::columns::Projection;
use super::fate::{Fate, Judge};
use super::identity::Identity;
use super::rewrite::Rewriter;
use super::{Form, ViewOptions};
use crate::filter::Statistics;
use crate::format::stamp::{Flat, Shape, Stamp};
use crate::format::{AvroSchemas, Converter, Error, Renderer, Result};
use crate::route::{self, Deletes, Redaction};

pub struct Lens {
    judge: Option<Judge>,
    retractions: Option<bool>,
    identity: Option<Identity>,
    /// Keys whose hash is below this are in the sample.
    sample: Option<u128>,
    rewriter: Rewriter,
    /// Where the view is flattened, which leaves some changes without a record.
    flat: Option<Flat>,
    redaction: Option<Redaction>,
    /// A statement can hold any value of any row.
    hides_statements: bool,
    schema: SchemaRef,
    misfit: Option<String>,
}

/// What lies before a batch in the base.
#[derive(Clone, Copy, Default)]
pub struct Past<'a> {
    /// The record just before, as a batch of one. Only needed where [`Lens::needs_previous`].
    pub previous: Option<&'a RecordBatch>,
    /// How many of the first rows may follow changes of their keys that compaction or conflation has removed.
    pub lossy_rows: usize,
}

impl Lens {
    /// `base` is the schema of a routed batch. `secret` is known to no consumer, and never changes.
    pub fn compile(options: &ViewOptions, base: &SchemaRef, secret: &str) -> Result<Self> {
        let (table, mut stamp) = (layout::table_of(base)?, Stamp::read(base)?);
        let (mut judge, mut misfit) = (None, None);
        if let Some(filter) = &options.filter {
            let (bound, flaw) = filter.bind_leniently(&table, &stamp);
            let made = judge.insert(Judge::new(bound, &table, &stamp));
            let lacking = made.unanswerable().filter(|_| !matches!(stamp.shape, Shape::Outbox(_)));
            misfit =
                flaw.map(|flaw| format!("`where`: {flaw}")).or(lacking.map(|column| unanswerable(&table.name, column)));
        }
        let identity = Identity::new(&table, &stamp);
        if options.sample.is_some() && identity.is_none() {
            return Err(Error::Options(keyless("sample", &table.name)));
        }
        let projection = Projection::new(options, &table, &stamp, secret)?;
        let (redaction, missing) = projection.map(|each| (each.redaction, each.misfit)).unzip();
        restamp(&mut stamp, options, &table, redaction.as_ref())?;
        let (shown, unstamped) = redaction.as_ref().map_or((&table, base), |each| (&each.table, &each.schema));
        // Names can collide, and Avro cannot hold every outbox.
        Renderer::new(shown, &stamp)?;
        let has_schema = matches!(stamp.format.value, Converter::ConnectJson | Converter::Avro);
        let retraction = if has_schema && !table.partial_before { Op::Tombstone } else { Op::Delete };
        Ok(Self {
            hides_statements: judge.is_some() || options.sample.is_some() || redaction.is_some(),
            judge,
            retractions: options.retractions,
            identity,
            sample: options.sample.filter(|share| *share < 1.0).map(|share| (share * u128::MAX as f64) as u128),
            rewriter: Rewriter { key: table.key.clone(), retraction },
            schema: stamp.apply(unstamped)?,
            flat: if let Shape::Flat(flat) = stamp.shape { Some(flat) } else { None },
            redaction,
            misfit: misfit.or(missing.flatten()),
        })
    }

    /// Why the options do not fit this schema, with the remedy. The lens works all the same: a missing column is
    /// `NULL` to the filter and absent from the records, and a row whose past is unknown is retracted.
    pub fn misfit(&self) -> Option<&str> {
        self.misfit.as_deref()
    }

    /// Refuses a base that leaves changes out, for the reason given, unless the view can do without them.
    pub fn check_lossy_base(&self, reason: &str) -> Result<()> {
        match self.judge.as_ref().is_some_and(|judge| judge.retracts) && self.retractions.is_none() {
            true => Err(needs_consent(&format!("{reason}, and `where` reads other columns than the key's"))),
            false => Ok(()),
        }
    }

    /// The schema of the view's batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn set_schema_ids(&mut self, ids: AvroSchemas<i32>) -> Result<()> {
        self.schema = ids.stamp(&self.schema)?;
        Ok(())
    }

    /// Whether the first record's fate depends on the one before it.
    pub fn needs_previous(&self, batch: &RecordBatch) -> bool {
        self.judge.is_some() && layout::ops(batch).is_ok_and(|mut ops| ops.next() == Some(Op::Tombstone))
    }

    /// The view's records among `batch`, and the index that each has there. `None` if there are none.
    pub fn apply(&self, batch: &RecordBatch, past: Past) -> Result<Option<(RecordBatch, Vec<u32>)>> {
        let (rows, fates): (Vec<_>, Vec<_>) = self.shown(batch, past)?.into_iter().unzip();
        if rows.is_empty() {
            return Ok(None);
        }
        let taken = self.rewriter.apply(batch, &rows, &fates)?;
        let mut columns = match &self.redaction {
            Some(redaction) => redaction.apply(&taken)?,
            None => taken.into_parts().1,
        };
        let source = self.schema.index_of(layout::SOURCE).ok().and_then(|index| columns.get_mut(index));
        if let Some(source) = source.filter(|_| self.hides_statements) {
            *source = route::without_query(source)?;
        }
        Ok(Some((RecordBatch::try_new(self.schema.clone(), columns)?, rows)))
    }

    fn shown(&self, batch: &RecordBatch, past: Past) -> Result<Vec<(u32, Fate)>> {
        let fates = match &self.judge {
            Some(judge) => judge.fates(batch, fate_of_delete(judge, past)?, past.lossy_rows)?,
            None => vec![Fate::Kept; batch.num_rows()],
        };
        let is_shown =
            |fate: &Fate| *fate != Fate::Hidden && (*fate, self.retractions) != (Fate::Retracted, Some(false));
        let mut shown: Vec<_> = (0..).zip(fates).filter(|(_, fate)| is_shown(fate)).collect();
        if let (Some(limit), Some(identity), false) = (self.sample, &self.identity, shown.is_empty()) {
            let keys = identity.keys(batch)?;
            shown.retain(|(row, _)| keys.get(*row as usize).copied().flatten().is_none_or(|key| key < limit));
        }
        if let Some(flat) = &self.flat {
            let ops: Vec<_> = layout::ops(batch)?.collect();
            shown.retain(|(row, fate)| match ops.get(*row as usize).map(|op| self.rewriter.op(*op, *fate)) {
                Some(Op::Truncate) => false,
                Some(Op::Delete) => flat.deletes != Deletes::Drop,
                // Compaction leaves nothing else of a delete, and a retraction can be nothing else.
                Some(Op::Tombstone) => {
                    let is_all = (*row as usize) < past.lossy_rows || ops[*row as usize] != Op::Tombstone;
                    flat.keep_tombstones || (is_all && flat.deletes != Deletes::Drop)
                }
                _ => true,
            });
        }
        if self.retractions.is_none() && shown.iter().any(|(_, fate)| *fate == Fate::Retracted) {
            return Err(needs_consent("the base has a change whose old row is not known"));
        }
        Ok(shown)
    }

    /// The columns that [`Lens::candidates`] reads: a name, and for a struct that of a field.
    pub fn filter_columns(&self) -> Vec<Vec<String>> {
        let columns = self.judge.as_ref().map_or(&[][..], Judge::columns);
        let of_side = |side: &'static str| {
            let special = (!columns.is_empty()).then(|| vec![layout::SPECIAL.to_owned(), side.to_owned()]);
            columns.iter().map(move |column| vec![side.to_owned(), column.clone()]).chain(special)
        };
        [layout::BEFORE, layout::AFTER].into_iter().flat_map(of_side).chain([vec![layout::OP.to_owned()]]).collect()
    }

    /// Rows that include all of the view's, where nothing is lossy. Giving [`Lens::apply`] only these changes nothing.
    pub fn candidates(&self, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
        let Some(judge) = &self.judge else { return Ok(BooleanBuffer::new_set(batch.num_rows())) };
        Ok(judge.fates(batch, Some(Fate::Kept), 0)?.iter().map(|fate| *fate != Fate::Hidden).collect())
    }

    /// Whether there may be candidates among rows that begin with `first`, have the operations for which `has` is
    /// true, and whose fields `column` describes.
    pub fn may_show(
        &self,
        first: Op,
        has: impl Fn(Op) -> bool,
        column: impl Fn(&str, &str) -> Option<Statistics>,
    ) -> bool {
        first == Op::Tombstone || self.judge.as_ref().is_none_or(|judge| judge.may_show(has, column))
    }
}

fn fate_of_delete(judge: &Judge, past: Past) -> Result<Option<Fate>> {
    let is_delete = |batch: &&RecordBatch| layout::ops(batch).is_ok_and(|ops| ops.eq([Op::Delete]));
    let Some(delete) = past.previous.filter(is_delete) else { return Ok(None) };
    Ok(judge.fates(delete, None, past.lossy_rows)?.pop())
}

fn restamp(stamp: &mut Stamp, options: &ViewOptions, table: &TableSchema, redaction: Option<&Redaction>) -> Result<()> {
    stamp.schema_ids = AvroSchemas::default();
    if let Some(format) = &options.format {
        stamp.format = format.clone();
    }
    if let Some(redaction) = redaction {
        stamp.columns = redaction.notes.clone();
    }
    stamp.shape = match &options.form {
        None => return Ok(()),
        Some(_) if table.content != Content::Rows || matches!(stamp.shape, Shape::Outbox(_)) => {
            return Err(Error::Options("the base's records are not a table's rows: remove `flatten`".to_owned()));
        }
        Some(Form::Envelope) => Shape::Envelope,
        Some(Form::Flat(flatten)) => Shape::Flat(route::flat(flatten)?),
    };
    Ok(())
}

fn needs_consent(cause: &str) -> Error {
    Error::Options(format!(
        "{cause}, so nothing tells whether the view held a row that is now outside its filter. Set `retractions: true` \
         to delete all such rows, which shows consumers their keys, or `retractions: false` to let consumers keep a row \
         that has left"
    ))
}

fn unanswerable(table: &TableName, column: &str) -> String {
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    format!(
        "`where` reads `{column}`, which the log lacks for the old row of an update or a delete of {table}, and for a \
         large value that an update left unchanged: run `ALTER TABLE {}.{} REPLICA IDENTITY FULL`, or filter on the \
         key's columns alone",
        quoted(&table.namespace),
        quoted(&table.table)
    )
}

pub(super) fn keyless(option: &str, table: &TableName) -> String {
    format!(
        "`{option}` goes by key, and {table} has none: give it a primary key, or name one under its source's `keys`"
    )
}
