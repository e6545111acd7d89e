//! Makes a view's records from its base's, a block at a time.
//!
//! What an offset becomes does not depend on the tier that holds it or on where a scan starts. In Parquet the filter
//! goes to storage, which passes over row groups by their statistics, and decodes only the rows that it picks.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, SchemaRef};
use change::Op;
use events::filter::Statistics;
use events::transform::Preceding;
use ids::Offset;
use tiered_storage::{Block, Partition, Read, RowFilter, RowGroupStatistics, Scanned, Topic};

use super::ReadError;
use super::conflated::Conflated;
use super::release::{Bound, Release};
use super::rounds::Rounds;
use super::view::{Transform, View};

pub struct Scanner {
    pub view: Arc<View>,
    pub stored: Partition,
    pub rounds: Arc<Rounds>,
    pub topic: Topic,
    pub number: u32,
    /// That of the base, if it is a view too.
    base: Option<Box<Scanner>>,
    pub release: Release,
    conflated: Option<Conflated>,
}

impl Scanner {
    pub fn new(view: &Arc<View>, topic: &Topic, number: u32, rounds: &Arc<Rounds>) -> Option<Self> {
        Some(Self {
            view: view.clone(),
            stored: topic.partition(number)?,
            rounds: rounds.clone(),
            topic: topic.clone(),
            number,
            base: view.parent.as_ref().and_then(|parent| Self::new(parent, topic, number, rounds)).map(Box::new),
            release: Release::default(),
            conflated: view.config.conflate.map(Conflated::new),
        })
    }

    /// Rises when compaction removes records, and when it reaches further.
    pub fn revision(&self) -> u64 {
        self.stored.revision().wrapping_add(self.stored.compacted_end().0.cast_unsigned())
    }

    /// How far the view may be scanned now.
    pub async fn bound(&self) -> Result<Bound, ReadError> {
        let own = self.release.bound(&self.view, &self.stored).await?;
        let Some(base) = &self.base else { return Ok(own) };
        let base = Box::pin(base.bound()).await?;
        Ok(if base.until < own.until { Bound { end: own.end, ..base } } else { own })
    }

    /// The next of the view's records in a range that lies within [`Scanner::bound`].
    pub async fn scan(&self, from: Offset, until: Offset) -> Result<Scanned, ReadError> {
        match &self.conflated {
            Some(conflated) => Box::pin(conflated.scan(self, from, until)).await,
            None => self.unconflated(from, until).await,
        }
    }

    pub async fn unconflated(&self, from: Offset, until: Offset) -> Result<Scanned, ReadError> {
        let scanned = match self.filtered(from, until).await? {
            Some(filtered) => filtered,
            None => self.input(from, until).await?,
        };
        let Some(block) = &scanned.block else { return Ok(scanned) };
        let first = block.first_offset();
        let transform = self.transform_at(block.batch.schema_ref(), block.first_offset()).await?;
        let previous = match transform.compiled.needs_previous(&block.batch) {
            true => self.input(first - 1, first).await?.block,
            false => None,
        };
        // Asked last, so that it covers a compaction that came before the block was read.
        let lossy_rows = block.row_at(self.lossy_end());
        let past = Preceding { previous: previous.as_ref().map(|previous| &previous.batch), lossy_rows };
        let shown = transform.compiled.apply(&block.batch, past).map_err(ReadError::from);
        let shown = shown.inspect_err(|error| self.view.note_obstacle(error))?.map(|(batch, rows)| {
            let offsets = match rows.len() == block.batch.num_rows() {
                true => block.offsets.clone(),
                false => rows.into_iter().map(|row| block.offset(row as usize)).collect(),
            };
            Block { batch, offsets, leader_epoch: block.leader_epoch }
        });
        Ok(Scanned { block: shown, next: scanned.next })
    }

    async fn transform_at(&self, base: &SchemaRef, offset: Offset) -> Result<Arc<Transform>, ReadError> {
        self.view.transform_at(base, &self.topic, (self.number, offset)).await
    }

    /// Before this offset, the base may lack changes that came before the ones that it has.
    fn lossy_end(&self) -> Offset {
        match &self.base {
            Some(base) if base.conflated.is_some() => Offset::MAX,
            Some(base) => base.lossy_end(),
            None => self.stored.compacted_end(),
        }
    }

    /// The base's next records in the range.
    async fn input(&self, from: Offset, until: Offset) -> Result<Scanned, ReadError> {
        if let Some(base) = &self.base {
            return Box::pin(base.scan(from, until)).await;
        }
        let nothing_before = |next: Offset| Scanned { block: None, next: next.clamp(from + 1, until) };
        // Imported records are bytes, in which nothing can be filtered or hidden.
        if from < self.stored.copied_end() {
            return Ok(nothing_before(self.stored.copied_end()));
        }
        Ok(match self.rounds.read(from).await? {
            Read::Block(block) => {
                let next = until.min(block.last_offset() + 1);
                Scanned { block: block.within(from, until), next }
            }
            Read::Gap { end } => nothing_before(end),
            Read::OutOfRange if from < self.stored.start_offset() => nothing_before(self.stored.start_offset()),
            // The end has fallen with a change of leader. The revision tells the caller so.
            Read::OutOfRange | Read::AtEnd | Read::Unavailable(_) => nothing_before(until),
        })
    }

    /// Those of them that may pass the filter, if they are in Parquet. A failure is left for a plain read to report.
    async fn filtered(&self, from: Offset, until: Offset) -> Result<Option<Scanned>, ReadError> {
        if self.base.is_some() || self.view.config.options.filter.is_none() || from < self.stored.compacted_end() {
            return Ok(None);
        }
        let Some(file) = self.stored.file_at(from).await else { return Ok(None) };
        // Whether a definition is history is known by offset, so it must hold for the last that may be passed over.
        let transform = match self.transform_at(file.schema(), file.end().min(until) - 1).await {
            Err(ReadError::Unfit(_)) => return Ok(None),
            other => other?,
        };
        let filtered = file.read_filtered(from, until, transform).await.ok();
        Ok(filtered.filter(|_| from >= self.stored.compacted_end()))
    }
}

impl RowFilter for Transform {
    fn id(&self) -> u64 {
        self.serial
    }

    fn columns(&self) -> Vec<Vec<String>> {
        self.compiled.filter_columns()
    }

    fn may_match(&self, group: &RowGroupStatistics) -> bool {
        let column = |parent: &str, field: &str| {
            let column = group.field(parent, field)?;
            Some(Statistics { has_nulls: column.has_nulls, has_values: column.has_values, bounds: column.bounds })
        };
        let first = group.first_op().and_then(Op::from_byte);
        first.is_none_or(|first| self.compiled.may_show(first, |op| group.has_op(op as u8), column))
    }

    fn matching(&self, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
        self.compiled.candidates(batch)
    }
}
