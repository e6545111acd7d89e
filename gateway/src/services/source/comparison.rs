//! Compares a table's rows with its folded topics, for a repair or an audit.
//!
//! Invariant: a key is judged only if it has had no record since the fold began. Every append in between is seen here and
//! marks its keys, so a repair never emits over a newer change, and an audit raises no alarm over one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use async_trait::async_trait;
use capture::disk_map::DiskMap;
use capture::{
    Absent, Comparison, Comparisons, Difference, DifferenceKind, Differences, EXAMPLES_MAX, Extra, SourceError,
};
use change::{Origin, TableSchema, layout};
use events::route::{self, ColumnOptions, Replaced};
use ids::Offset;
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use super::errors::{disk_error, route_error};
use super::fold::{Fold, Folded, Key, Mark, Subject, Unmarked};
use super::history::records_at;
use super::output::{JournalOutput, Outgoing};
use super::sweep::next_of;

enum Stage {
    /// With the marks that are set meanwhile.
    Folding(AbortOnDropHandle<Result<Fold, SourceError>>, DiskMap),
    Folded(Fold),
}

pub(super) struct Comparing {
    asked: Comparison,
    /// The table as it is stored now, and its topic unless its rows choose theirs.
    present: TableSchema,
    topic: Option<String>,
    /// The offset with which each of the fold's partitions began.
    first_offsets: Vec<Offset>,
    stage: Stage,
    found: Differences,
}

/// A row of a batch that its topic does not have as it is.
struct Suspect {
    row: usize,
    kind: DifferenceKind,
    replaced: Replaced,
    columns: Vec<usize>,
}

fn not_comparing() -> SourceError {
    SourceError::environment("the comparison with the topic was cut short", "nothing; it starts again")
}

fn pick(batch: &RecordBatch, rows: impl Iterator<Item = usize>) -> Result<RecordBatch, SourceError> {
    Ok(take_record_batch(batch, &UInt32Array::from_iter_values(rows.map(|row| row as u32)))?)
}

impl Comparing {
    /// Notes the keys of routed changes that are being appended.
    pub fn observe(&mut self, topic: &str, batch: &RecordBatch) -> Result<(), SourceError> {
        let is_concerned = match &self.topic {
            Some(own) => own == topic,
            None => layout::table_of(batch.schema_ref())?.name == self.present.name,
        };
        if !is_concerned {
            return Ok(());
        }
        let (Stage::Folding(_, map) | Stage::Folded(Fold { map, .. })) = &mut self.stage;
        let key_of = Key::in_topic(topic);
        let after = layout::rows(batch, layout::AFTER)?;
        for (row, (key, _)) in route::row_keys(batch).map_err(route_error)?.into_iter().enumerate() {
            let mark = if after.is_partial(row) { Mark::Partial } else { Mark::Recent };
            key.into_iter().for_each(|key| key_of(key).mark(mark, map));
        }
        map.settle().map_err(disk_error)
    }

    /// Whether a row of which the topics have no record is one that they should have.
    fn misses_absent_rows(&self, fold: &Fold) -> bool {
        let mut parts = fold.parts.iter();
        let is_whole = parts.all(|part| {
            let first = self.first_offsets.get(part.number as usize).copied().unwrap_or(Offset::ZERO);
            part.partition.start_offset().max(part.partition.copied_end()) <= first
        });
        match self.asked.absent {
            Absent::Missing => true,
            Absent::MissingUnlessExpired => is_whole || fold.has_truncate(),
            Absent::Nothing => false,
        }
    }

    /// Marks the keys of routed reads as seen. Gives the rows that differ, and where the topic has those that it has.
    fn find_suspects(&mut self, topic: &str, reads: &RecordBatch) -> Result<(Vec<Suspect>, Wanted), SourceError> {
        let Stage::Folded(fold) = &self.stage else { return Err(not_comparing()) };
        let misses_absent_rows = self.misses_absent_rows(fold);
        let Stage::Folded(fold) = &mut self.stage else { return Err(not_comparing()) };
        let digests = route::digests_under(reads, &self.present).map_err(route_error)?;
        let key_of = Key::in_topic(topic);
        let mut suspects = Vec::new();
        let mut wanted = Wanted::new();
        let mut folded = Folded::default();
        for (row, (key, _)) in route::row_keys(reads).map_err(route_error)?.into_iter().enumerate() {
            let Some(key) = key.map(&key_of) else { continue };
            fold.look_up(key, &mut folded).map_err(disk_error)?;
            key.mark(folded.mark.filter(|mark| *mark == Mark::Recent).unwrap_or(Mark::Seen), &mut fold.map);
            let mut suspect = |kind, replaced| suspects.push(Suspect { row, kind, replaced, columns: Vec::new() });
            match (folded.mark, folded.last()) {
                (Some(Mark::Partial), _) if self.asked.emits => suspect(DifferenceKind::Changed, Replaced::Unknown),
                (Some(Mark::Recent | Mark::Partial), _) => {}
                (Some(Mark::Seen), _) => self.found.sharing_a_key += 1,
                (None, None) if misses_absent_rows => suspect(DifferenceKind::Missing, Replaced::Nothing),
                (None, None) => self.found.unjudged += 1,
                (None, Some(_)) if !self.asked.judges_known_keys => {}
                (None, Some(last)) if !last.is_live => suspect(DifferenceKind::Missing, Replaced::Nothing),
                (None, Some(last)) if last.subject.is_none() => self.found.sharing_a_key += 1,
                (None, Some(last)) if last.digest == digests[row] => {}
                (None, Some(last)) => {
                    // Until it is found: retention may take it first.
                    suspect(DifferenceKind::Changed, Replaced::Unknown);
                    wanted.entry(last.part).or_default().push((last.offset, suspects.len() - 1));
                }
            }
        }
        fold.map.settle().map_err(disk_error)?;
        Ok((suspects, wanted))
    }

    /// The routed reads that differ from their topic, each with the row that it replaces there.
    async fn judge(
        &mut self,
        topic: &str,
        reads: &RecordBatch,
        rules: &ColumnOptions,
    ) -> Result<RecordBatch, SourceError> {
        self.found.rows += reads.num_rows() as u64;
        let (mut suspects, wanted) = block_in_place(|| self.find_suspects(topic, reads))?;
        let Stage::Folded(fold) = &self.stage else { return Err(not_comparing()) };
        let mut stored = Vec::new();
        let mut cleared = HashSet::new();
        for (part, offsets) in wanted {
            for (records, places) in records_at(&fold.parts[part].partition, offsets).await? {
                // A record from before a rule is no difference, if the rule makes it what the row would be.
                let records = route::conceal(records, &self.asked.table, rules).map_err(route_error)?;
                let rows = pick(reads, places.iter().map(|place| suspects[*place].row))?;
                let columns = route::differing_columns(&records, &rows, &self.present).map_err(route_error)?;
                for (row, (place, columns)) in places.into_iter().zip(columns).enumerate() {
                    let is_another_row = self.is_of_another_row(&columns);
                    self.found.sharing_a_key += u64::from(is_another_row);
                    cleared.extend((is_another_row || columns.is_empty()).then_some(suspects[place].row));
                    suspects[place].replaced = Replaced::Row(stored.len(), row);
                    suspects[place].columns = columns;
                }
                stored.push(records);
            }
        }
        suspects.retain(|suspect| !cleared.contains(&suspect.row));
        for Suspect { row, kind, columns, .. } in &suspects {
            *if *kind == DifferenceKind::Missing { &mut self.found.missing } else { &mut self.found.changed } += 1;
            let columns = columns.iter().map(|place| self.present.columns[*place].name.clone());
            name(&mut self.found, *kind, topic, (reads, *row), columns)?;
        }
        let replaced: Vec<_> = suspects.iter().map(|suspect| suspect.replaced).collect();
        let differing = pick(reads, suspects.iter().map(|suspect| suspect.row))?;
        route::with_replaced(&differing, &replaced, &stored).map_err(route_error)
    }

    /// Under a key that a rule has chosen, a record may be of another row that has the same.
    fn is_of_another_row(&self, differing: &[usize]) -> bool {
        let Comparison { table, identity, .. } = &self.asked;
        let is_differing = |name: &str| differing.iter().any(|place| self.present.columns[*place].name == name);
        let own = identity.iter().filter(|place| !table.key.contains(place));
        own.filter_map(|place| table.columns.get(*place)).any(|column| is_differing(&column.name))
    }
}

/// By part, the offsets of records, each with the place of its suspect.
type Wanted = BTreeMap<usize, Vec<(Offset, usize)>>;

/// Adds a difference to those that are named, if there is room.
fn name(
    found: &mut Differences,
    kind: DifferenceKind,
    topic: &str,
    (batch, row): (&RecordBatch, usize),
    columns: impl Iterator<Item = String>,
) -> Result<(), SourceError> {
    if found.differences.len() < EXAMPLES_MAX {
        let text = route::key_text(batch, row).map_err(route_error)?;
        let key = serde_json::from_str(&text).unwrap_or_else(|_| text.into());
        found.differences.push(Difference { kind, topic: topic.to_owned(), key, columns: columns.collect() });
    }
    Ok(())
}

async fn name_extra_keys(found: &mut Differences, fold: &Fold, extra: &Unmarked) -> Result<(), SourceError> {
    for (part, records) in &extra.records {
        let part = &fold.parts[*part];
        let mut next = Offset::ZERO;
        while found.differences.len() < EXAMPLES_MAX
            && let Some(batch) = next_of(part, records, &mut next).await?
        {
            for row in 0..batch.num_rows() {
                name(found, DifferenceKind::Extra, part.topic.name(), (&batch, row), std::iter::empty())?;
            }
        }
    }
    Ok(())
}

#[async_trait]
impl Comparisons for JournalOutput {
    async fn begin_comparison(&mut self, asked: Comparison) -> Result<(), SourceError> {
        let present = self.router.stored_form(&asked.table).map_err(route_error)?.table;
        let subjects = vec![Subject { present: Some(present.clone()), ..self.subject(&asked.table)? }];
        let topic = subjects[0].topic.clone();
        let starts = topic.iter().flat_map(|topic| self.config.topic(topic).start_offsets);
        let first_offsets = starts.map(Offset).collect();
        let parts = self.parts_of(&subjects).await?;
        let folder = self.config.options.spill_dir.clone();
        let marks = DiskMap::above_a_base(&folder);
        let folding = tokio::spawn(async move { Fold::read(subjects, parts, &folder).await });
        let stage = Stage::Folding(AbortOnDropHandle::new(folding), marks);
        self.comparing =
            Some(Box::new(Comparing { asked, present, topic, first_offsets, stage, found: Differences::default() }));
        Ok(())
    }

    async fn is_folded(&mut self) -> Result<bool, SourceError> {
        let mut comparing = self.comparing.take().ok_or_else(not_comparing)?;
        comparing.stage = match comparing.stage {
            Stage::Folding(folding, marks) if folding.is_finished() => {
                let mut fold = folding.await.map_err(|error| disk_error(error.into()))??;
                let folded = std::mem::replace(&mut fold.map, marks);
                fold.map.put_under(folded).map_err(disk_error)?;
                Stage::Folded(fold)
            }
            stage => stage,
        };
        Ok(matches!(self.comparing.insert(comparing).stage, Stage::Folded(_)))
    }

    async fn compare(&mut self, reads: RecordBatch) -> Result<(), SourceError> {
        let config = Arc::clone(&self.config);
        let mut outgoing = Outgoing::default();
        for (topic, reads) in self.router.route(reads).map_err(route_error)? {
            let comparing = self.comparing.as_mut().ok_or_else(not_comparing)?;
            let differing = comparing.judge(&topic, &reads, &config.routes.columns).await?;
            if comparing.asked.emits && differing.num_rows() > 0 {
                let parts = self.partitioned(&topic, differing, &mut outgoing).await?;
                outgoing.append.batches.extend(parts.into_iter().map(|(number, batch)| (topic.clone(), number, batch)));
            }
        }
        // Routing may have given a topic its name.
        outgoing.append.decision = !outgoing.append.batches.is_empty() || !self.router.unsaved().is_empty();
        self.send(outgoing).await
    }

    async fn end_comparison(&mut self, origin: &Origin<'_>) -> Result<Differences, SourceError> {
        let Some(Comparing { asked, mut found, stage: Stage::Folded(fold), .. }) = self.comparing.take().map(|it| *it)
        else {
            return Err(not_comparing());
        };
        if asked.extra != Extra::Ignore {
            let extra = block_in_place(|| fold.unmarked(|_| true)).map_err(disk_error)?;
            found.extra = extra.count;
            name_extra_keys(&mut found, &fold, &extra).await?;
            if asked.extra == Extra::Delete {
                self.delete(&fold, &extra, origin).await?;
            }
        }
        Ok(found)
    }

    fn abandon_comparison(&mut self) {
        self.comparing = None;
    }
}
