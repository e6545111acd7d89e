//! A request's filter, over blocks of any schema version.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use change::{Op, layout};
use events::filter::{BoundFilter, Filter};
use events::format::VisibleSchema;
use events::transform::{CompiledView, Preceding, ViewOptions};
use ids::Offset;
use tiered_storage::Block;
use wire::{Operation, Resource};

use super::cursor::block_before;
use crate::http::error::{bad_request, internal};
use crate::http::{ApiError, Caller, topics};
use crate::render::produced::is_produced;
use crate::views::{ReadablePartition, ReadableTopic};

pub(super) struct RecordFilter {
    criteria: Option<Criteria>,
    /// For the schema that was last met.
    compiled: Option<(SchemaRef, Compiled)>,
}

struct Criteria {
    filter: Filter,
    as_view: bool,
    caller: Caller,
}

enum Compiled {
    Changes(Box<BoundFilter>),
    View(Box<CompiledView>),
}

impl RecordFilter {
    /// The filter must fit the newest record of some partition. To older records, a column that they lack is `NULL`.
    pub async fn new(
        topic: &ReadableTopic,
        caller: &Caller,
        filter: Option<&str>,
        as_view: bool,
    ) -> Result<Self, ApiError> {
        let filter = filter.map(Filter::parse).transpose().map_err(|error| bad_request(error.to_string()))?;
        let criteria = filter.map(|filter| Criteria { filter, as_view, caller: caller.clone() });
        let mut verdict = Ok(());
        if let Some(criteria) = &criteria {
            for (_, partition) in topics::partitions(topic) {
                let Some(newest) = block_before(&partition, Offset::MAX).await? else { continue };
                if is_produced(newest.batch.schema_ref()) {
                    continue;
                }
                verdict = criteria.check(newest.batch.schema_ref());
                if verdict.is_ok() {
                    break;
                }
            }
        }
        verdict.map(|()| Self { criteria, compiled: None })
    }

    /// The records of `block` that pass. There may be none.
    pub async fn apply(&mut self, partition: &ReadablePartition, block: &Block) -> Result<Block, ApiError> {
        let Some(criteria) = &self.criteria else { return Ok(block.clone()) };
        let batch = &block.batch;
        // Imported history has no columns.
        if is_produced(batch.schema_ref()) {
            return Ok(Block {
                batch: batch.slice(0, 0),
                offsets: std::iter::empty().collect(),
                leader_epoch: block.leader_epoch,
            });
        }
        let compiled = match &mut self.compiled {
            Some((schema, compiled)) if schema == batch.schema_ref() => compiled,
            other => &mut other.insert((batch.schema(), criteria.compile(batch.schema_ref())?)).1,
        };
        let previous = previous(partition, block).await?;
        let (batch, rows) = match compiled {
            Compiled::View(view) => {
                let shown = view
                    .apply(batch, Preceding { previous: previous.as_ref(), ..Preceding::default() })
                    .map_err(internal)?;
                let (batch, rows) = shown.unwrap_or_else(|| (batch.slice(0, 0), Vec::new()));
                (batch, rows.into_iter().map(|row| row as usize).collect::<Vec<_>>())
            }
            Compiled::Changes(filter) => {
                let mut passes: Vec<_> = filter.matches(batch).map_err(internal)?.iter().collect();
                if let (Some(first), Some(previous)) = (passes.first_mut(), &previous) {
                    *first = filter.matches(previous).map_err(internal)?.count_set_bits() > 0;
                }
                let passes = BooleanArray::from(passes);
                (filter_record_batch(batch, &passes).map_err(internal)?, passes.values().set_indices().collect())
            }
        };
        let offsets = rows.into_iter().map(|row| block.offset(row)).collect();
        Ok(Block { batch, offsets, leader_epoch: block.leader_epoch })
    }
}

impl Criteria {
    fn check(&self, schema: &SchemaRef) -> Result<(), ApiError> {
        let compiled = self.compile(schema)?;
        self.filter.bind(schema).map_err(|error| bad_request(error.to_string()))?;
        match compiled {
            Compiled::View(view) => view.mismatch().map_or(Ok(()), |misfit| Err(bad_request(misfit))),
            Compiled::Changes(_) => Ok(()),
        }
    }

    fn compile(&self, schema: &SchemaRef) -> Result<Compiled, ApiError> {
        // An outbox's records leave out most of its table, which a filter would give away.
        if VisibleSchema::of(schema).is_ok_and(|visible| visible.is_outbox()) {
            self.caller.authorize(Operation::Alter, Resource::Cluster)?;
        }
        let bound = self.filter.bind_any(schema).map_err(|error| bad_request(error.to_string()))?;
        if !self.as_view {
            return Ok(Compiled::Changes(Box::new(bound)));
        }
        // The secret is for hiding keys, which a filter alone does not do.
        let options =
            ViewOptions { filter: Some(self.filter.clone()), retractions: Some(true), ..ViewOptions::default() };
        let view = CompiledView::compile(&options, schema, "");
        view.map(|view| Compiled::View(Box::new(view))).map_err(|error| bad_request(error.to_string()))
    }
}

/// A tombstone holds only its key, so one that opens a block goes by the delete just before it.
async fn previous(partition: &ReadablePartition, block: &Block) -> Result<Option<RecordBatch>, ApiError> {
    if !layout::ops(&block.batch).is_ok_and(|mut ops| ops.next() == Some(Op::Tombstone)) {
        return Ok(None);
    }
    let earlier = block_before(partition, block.first_offset()).await?;
    let earlier = earlier.filter(|earlier| earlier.batch.schema_ref() == block.batch.schema_ref());
    Ok(earlier.and_then(|earlier| Some(earlier.batch.slice(earlier.row_at(block.first_offset()).checked_sub(1)?, 1))))
}
