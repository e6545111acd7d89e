//! Where the batches of one schema go, worked out once.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch, StringArray};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::filter::filter_record_batch;
use change::{Op, TableSchema, layout};
use parking_lot::Mutex;

use super::chain::{ChainState, Step};
use super::distinct::DistinctNames;
use super::edited::Edited;
use super::options::OnUpdate;
use super::{outbox, partition, split};
use crate::error::{Error, Result};
use crate::format::spec::Shape;
use crate::format::{NameMode, Renderer};

/// How many values of a topic column are remembered for a table. Past that they are worked out again.
const MAX_BRANCHES: usize = 10_000;

pub type Routed = Vec<(Arc<str>, RecordBatch)>;

pub enum Plan {
    Fixed(Box<Destination>),
    /// A column gives the topic. No chain forks twice.
    Forked(Box<Fork>),
}

pub struct Destination {
    topic: Arc<str>,
    schema: SchemaRef,
    dropped: Vec<Op>,
    edited: Option<Edited>,
}

pub struct Fork {
    column: usize,
    chain: ChainState,
    table: TableSchema,
    by_value: HashMap<Option<String>, Arc<Destination>>,
    /// Lets values that lead to the same place share their batches.
    by_topic: HashMap<Arc<str>, Arc<Destination>>,
    names: Arc<Mutex<DistinctNames>>,
}

impl Plan {
    pub fn new(
        chain: ChainState,
        table: &TableSchema,
        schema: &SchemaRef,
        names: &Arc<Mutex<DistinctNames>>,
    ) -> Result<Self> {
        let Some(column) = chain.fork else {
            let topic = chain.fixed_topic(&mut names.lock());
            return Destination::new(topic, chain, table, schema).map(Box::new).map(Self::Fixed);
        };
        Ok(Self::Forked(Box::new(Fork {
            column,
            chain,
            table: table.clone(),
            by_value: HashMap::new(),
            by_topic: HashMap::new(),
            names: names.clone(),
        })))
    }

    /// The topic and the schema that are stored, unless the rows choose them.
    pub fn fixed(&self) -> Option<(Arc<str>, SchemaRef)> {
        match self {
            Self::Fixed(destination) => Some((destination.topic.clone(), destination.schema.clone())),
            Self::Forked(_) => None,
        }
    }

    pub fn follow(&mut self, batch: RecordBatch, steps: &[Step]) -> Result<Routed> {
        match self {
            Self::Fixed(destination) => Ok(Vec::from_iter(destination.take(batch)?)),
            Self::Forked(fork) => fork.follow(batch, steps),
        }
    }
}

impl Destination {
    fn new(topic: String, mut chain: ChainState, table: &TableSchema, schema: &SchemaRef) -> Result<Self> {
        if chain.spec.shape != Shape::Envelope || chain.spec.format.field_names != NameMode::Unchanged {
            // Names can collide here, and what cannot be rendered must not be stored.
            Renderer::new(table, &chain.spec)?;
        }
        let edited = Edited::new(table, &mut chain.spec)?;
        Ok(Self { topic: topic.into(), schema: chain.spec.apply(schema)?, dropped: chain.dropped, edited })
    }

    fn take(&self, batch: RecordBatch) -> Result<Option<(Arc<str>, RecordBatch)>> {
        let mut batch = without(&self.dropped, batch)?;
        if let Some(edited) = &self.edited {
            batch = edited.apply(batch)?;
        }
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        Ok(Some((self.topic.clone(), RecordBatch::try_new(self.schema.clone(), batch.into_parts().1)?)))
    }
}

impl Fork {
    fn follow(&mut self, batch: RecordBatch, steps: &[Step]) -> Result<Routed> {
        self.check_updates(&batch)?;
        let mut batch = without(&self.chain.dropped, batch)?;
        if let Some(column) = self.chain.timestamp_column {
            batch = outbox::with_event_times(&batch, column)?;
        }
        let splitter = self.chain.splitter(steps);
        if let Some(splitter) = splitter {
            let moved = self.moved(&batch, steps)?;
            if !moved.is_empty() {
                batch = split::with_moves(&batch, &moved, splitter.tombstones)?;
            }
        }
        // A row joins only the last group of its topic, so that the topic has the table's order.
        let mut groups: Vec<(Arc<Destination>, Vec<u32>)> = Vec::new();
        let mut last_of_topic: HashMap<Arc<str>, usize> = HashMap::new();
        for (row, value) in (0..).zip(&self.values(&batch, splitter.is_some())?) {
            let destination = self.destination(value, batch.schema_ref(), steps)?;
            match last_of_topic.get(&destination.topic).and_then(|group| groups.get_mut(*group)) {
                Some((same, rows)) if Arc::ptr_eq(same, &destination) => rows.push(row),
                _ => {
                    last_of_topic.insert(destination.topic.clone(), groups.len());
                    groups.push((destination, vec![row]));
                }
            }
        }
        let taken = groups.into_iter().map(|(destination, rows)| destination.take(partition::select(&batch, rows)?));
        taken.filter_map(Result::transpose).collect()
    }

    fn destination(&mut self, value: Option<&str>, schema: &SchemaRef, steps: &[Step]) -> Result<Arc<Destination>> {
        let owned = value.map(str::to_owned);
        if let Some(known) = self.by_value.get(&owned) {
            return Ok(known.clone());
        }
        if self.by_value.len() >= MAX_BRANCHES {
            self.by_value.clear();
            self.by_topic.clear();
        }
        let branch = self.chain.branch(value, steps, &self.table)?;
        let topic = branch.chosen_topic(&mut self.names.lock());
        let new = Arc::new(Destination::new(topic, branch, &self.table, schema)?);
        let first = self.by_topic.entry(new.topic.clone()).or_insert_with(|| new.clone());
        let destination =
            if (&first.schema, &first.dropped) == (&new.schema, &new.dropped) { first.clone() } else { new };
        self.by_value.insert(owned, destination.clone());
        Ok(destination)
    }

    fn sides(&self, batch: &RecordBatch) -> Result<(StringArray, StringArray)> {
        Ok((split::texts(batch, layout::BEFORE, self.column)?, split::texts(batch, layout::AFTER, self.column)?))
    }

    /// The updates whose old and new rows have different topics.
    fn moved(&mut self, batch: &RecordBatch, steps: &[Step]) -> Result<Vec<usize>> {
        let (before, after) = self.sides(batch)?;
        let mut moved = Vec::new();
        // Where the old row is partial the column is part of the key, which an update never changes.
        let may_move = !self.table.partial_before;
        for (row, _) in ops(batch)?.enumerate().filter(|(_, op)| may_move && *op == Some(Op::Update)) {
            let old = split::value(&before, row);
            let new = split::value(&after, row);
            let mut topic = |value| self.destination(value, batch.schema_ref(), steps).map(|it| it.topic.clone());
            if old != new && topic(old)? != topic(new)? {
                moved.push(row);
            }
        }
        Ok(moved)
    }

    /// Each change's value in the column. A tombstone has that of the delete before it with `tombstones_follow`.
    /// Otherwise it has none, and stays in the table's topic, as in Debezium.
    fn values(&self, batch: &RecordBatch, tombstones_follow: bool) -> Result<StringArray> {
        let (before, after) = self.sides(batch)?;
        let value = |(row, op): (usize, _)| match op {
            Some(Op::Delete) => split::value(&before, row),
            Some(Op::Tombstone) => split::value(&before, row.checked_sub(1).filter(|_| tombstones_follow)?),
            _ => split::value(&after, row),
        };
        Ok(ops(batch)?.enumerate().map(value).collect())
    }

    fn check_updates(&self, batch: &RecordBatch) -> Result<()> {
        let Some(on_update) = self.chain.on_update else { return Ok(()) };
        let count = ops(batch)?.filter(|op| *op == Some(Op::Update)).count();
        let table = &self.table.name;
        match on_update {
            _ if count == 0 => {}
            OnUpdate::Warn => tracing::warn!(count, "rows of the outbox {table} were updated, which gives no event"),
            OnUpdate::Error => tracing::error!(count, "rows of the outbox {table} were updated, which gives no event"),
            OnUpdate::Fatal => {
                return Err(Error::Options(format!(
                    "a row of the outbox {table} was updated: skip its transaction, or set the route's `on_update: warn`"
                )));
            }
        }
        Ok(())
    }
}

fn ops(batch: &RecordBatch) -> Result<impl Iterator<Item = Option<Op>>> {
    let letters = layout::column(batch, layout::OP)?.as_string_opt::<i32>();
    let letters = letters.ok_or_else(|| ArrowError::SchemaError("`op` is not text".to_owned()))?;
    Ok(letters.iter().map(|letter| Op::parse(letter?)))
}

fn without(dropped: &[Op], batch: RecordBatch) -> Result<RecordBatch> {
    if dropped.is_empty() {
        return Ok(batch);
    }
    let kept: BooleanArray = ops(&batch)?.map(|op| Some(!op.is_some_and(|op| dropped.contains(&op)))).collect();
    Ok(if kept.false_count() == 0 { batch } else { filter_record_batch(&batch, &kept)? })
}
