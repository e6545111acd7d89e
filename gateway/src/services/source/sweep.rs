//! Deletes keys whose rows have left their table without a record: in a gap, by a truncate, or by DDL.
//!
//! The deletes are made from the keys' last records, so they have the keys that consumers know. The source waits
//! meanwhile, so no key can come back unseen. Sweeping again deletes nothing twice, so a crash in the middle needs no
//! bookkeeping.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use capture::LogBatches;
use capture::{SourceError, TopicQueries, Truncation};
use change::{Origin, TableSchema, layout};
use events::route;
use futures::{StreamExt, TryStreamExt, stream};
use ids::{Offset, Sequence};
use tiered_storage::Append;
use tokio::task::block_in_place;

use super::errors::{disk_error, journal_error, route_error};
use super::fold::{Fold, OffsetSet, Part, Subject, Unmarked};
use super::history::batches_within;
use super::history::block_within;
use super::local::LocalEvent;
use super::output::JournalOutput;

/// The next of a part's records that are in the set, from `next` on.
pub(super) async fn next_of(
    part: &Part,
    set: &OffsetSet,
    next: &mut Offset,
) -> Result<Option<RecordBatch>, SourceError> {
    while let Some(from) = set.skip_to(*next)
        && let Some(block) = block_within(&part.partition, from, part.end).await?
    {
        *next = block.last_offset() + 1;
        let keep: BooleanArray = (0..block.batch.num_rows()).map(|row| Some(set.contains(block.offset(row)))).collect();
        if keep.true_count() > 0 {
            return Ok(Some(filter_record_batch(&block.batch, &keep)?));
        }
    }
    Ok(None)
}

/// Where a part's records reach a sequence.
async fn first_from(part: &Part, sequence: u64) -> Result<Offset, SourceError> {
    let found = part.partition.offset_for_sequence(Sequence(sequence)).await.map_err(journal_error)?;
    Ok(found.map_or(part.end, |found| found.offset))
}

impl JournalOutput {
    pub(super) fn subject(&mut self, table: &TableSchema) -> Result<Subject, SourceError> {
        Ok(Subject {
            table: table.clone(),
            present: None,
            topic: self.router.topic_of(table).map_err(route_error)?,
            obeys_truncates: !self.config.options.is_exact() || self.topic_form(table)?.truncation == Truncation::Event,
        })
    }

    /// The partitions that may have records of the subjects, once all of those can be read.
    pub(super) async fn parts_of(&self, subjects: &[Subject]) -> Result<Vec<Part>, SourceError> {
        self.writer.committed().await.map_err(journal_error)?;
        let names: Option<BTreeSet<_>> = subjects.iter().map(|subject| subject.topic.as_ref()).collect();
        let topics = match names {
            Some(names) => names.iter().filter_map(|name| self.writer.topic(name)).collect(),
            None => self.writer.journal().topics(),
        };
        Ok(topics.into_iter().flat_map(Part::all_of).collect())
    }

    pub(super) async fn read_since(&mut self, table: &TableSchema, sequence: u64) -> Result<LogBatches, SourceError> {
        let subject = self.subject(table)?;
        let parts = stream::iter(self.parts_of(&[subject]).await?);
        let batches = parts.then(move |part| async move {
            let start = first_from(&part, sequence).await?.max(part.partition.copied_end());
            Ok::<_, SourceError>(batches_within(part.partition, start..part.end))
        });
        Ok(batches.try_flatten().boxed())
    }

    pub(super) async fn sweep(
        &mut self,
        tables: &[TableSchema],
        sequences: Range<u64>,
        origin: &Origin<'_>,
    ) -> Result<(), SourceError> {
        let subjects = tables.iter().map(|table| self.subject(table)).collect::<Result<Vec<_>, _>>()?;
        let mut parts = self.parts_of(&subjects).await?;
        let mut has_any = false;
        for part in &mut parts {
            part.start = first_from(part, sequences.start).await?;
            has_any = has_any || part.start < first_from(part, sequences.end).await?;
        }
        if !has_any {
            return Ok(());
        }
        let fold = Fold::read(subjects, parts, &self.config.options.spill_dir).await?;
        let gone = block_in_place(|| fold.unmarked(|entry| sequences.contains(&entry.sequence))).map_err(disk_error)?;
        self.delete(&fold, &gone, origin).await
    }

    pub(super) async fn delete(
        &mut self,
        fold: &Fold,
        keys: &Unmarked,
        origin: &Origin<'_>,
    ) -> Result<(), SourceError> {
        for (part, records) in &keys.records {
            let part = &fold.parts[*part];
            let topic = part.topic.name();
            let mut next = Offset::ZERO;
            while let Some(stored) = next_of(part, records, &mut next).await? {
                let Some(subject) = fold.subject_of(&layout::table_of(stored.schema_ref())?, topic) else { continue };
                let schema = stored.schema();
                let mut rows =
                    route::conceal(stored, &fold.subjects[subject].table, self.column_rules()).map_err(route_error)?;
                if rows.schema() != schema {
                    rows = self.schema_ids.stamp(topic, rows, &mut self.writer).await?;
                }
                let deletes =
                    route::deletes_of(&rows, origin, self.config.options.records.tombstones).map_err(route_error)?;
                let state = vec![LocalEvent::Records.note(topic, origin.sequence)];
                let batches = vec![(topic.clone(), part.number, deletes)];
                self.writer
                    .append(Append { batches, state, decision: true, ..Append::default() })
                    .await
                    .map_err(journal_error)?;
            }
        }
        Ok(())
    }
}
