//! Takes a reader's batches to their topics.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch, StringArray};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::filter::filter_record_batch;
use parking_lot::Mutex;

use super::cache::SchemaCache;
use super::course::{Course, Step};
use super::redact::{MAX_MASK_CHARS, Redaction};
use super::{ColumnOptions, Error, OnUpdate, Result, RouteOptions, TopicNames, outbox, partition};
use crate::change::{Content, Op, TableSchema, layout};
use crate::format::stamp::{Shape, Stamp};
use crate::format::{FormatOptions, NameMode, Renderer, SourceTypes, names};

/// How many values of a topic column are remembered for a table. Past that they are worked out again.
const MAX_BRANCHES: usize = 10_000;

pub struct Router {
    source: String,
    /// Without `source_types`, which become parameters of single columns.
    format: FormatOptions,
    source_types: SourceTypes,
    columns: ColumnOptions,
    topic_names: TopicNames,
    steps: Vec<Step>,
    tables: Mutex<SchemaCache<TablePlan>>,
}

struct TablePlan {
    redaction: Option<Box<Redaction>>,
    plan: Plan,
}

struct Plan {
    dropped: Vec<Op>,
    target: Target,
}

enum Target {
    Topic(Arc<str>, SchemaRef),
    Fork(Box<Fork>),
}

struct Fork {
    column: usize,
    course: Course,
    table: TableSchema,
    branches: HashMap<Option<String>, Plan>,
}

type Routed = Vec<(Arc<str>, RecordBatch)>;

impl Router {
    pub fn new(source: &str, format: &FormatOptions, options: &RouteOptions) -> Result<Self> {
        if let Some(rule) = options.columns.mask.iter().find(|rule| rule.length > MAX_MASK_CHARS) {
            let length = rule.length;
            return Err(Error::Options(format!(
                "a mask of {length} characters is too long: use at most {MAX_MASK_CHARS}"
            )));
        }
        Ok(Self {
            source: source.to_owned(),
            format: FormatOptions { source_types: SourceTypes::default(), ..format.clone() },
            source_types: format.source_types.clone(),
            columns: options.columns.clone(),
            topic_names: options.topic_names.clone(),
            steps: options.routes.iter().map(Step::new).collect::<Result<_>>()?,
            tables: Mutex::default(),
        })
    }

    /// The topic that a table has even while it is empty, or `None` if its rows choose their topics.
    pub fn topic_of(&self, table: &TableSchema) -> Result<Option<String>> {
        let (_, course) = self.course(table)?;
        Ok(course.fork.is_none().then(|| names::topic(&course.topic, false)))
    }

    /// What a [`super::Partitioner`] needs to keep a topic's keys in their partitions when the format changes.
    pub fn key_encoding(&self) -> String {
        partition::key_encoding(&self.format)
    }

    /// The changes to store, by topic, in their order.
    pub fn route(&self, batch: RecordBatch) -> Result<Routed> {
        let mut tables = self.tables.lock();
        let table = tables.get(batch.schema_ref(), || self.plan_table(batch.schema_ref()))?;
        let batch = match &table.redaction {
            Some(redaction) => RecordBatch::try_new(redaction.schema.clone(), redaction.apply(&batch)?)?,
            None => batch,
        };
        let mut routed = Vec::with_capacity(1);
        self.follow(&mut table.plan, batch, &mut routed)?;
        Ok(routed)
    }

    fn own_topic(&self, table: &TableSchema) -> String {
        let (names, source) = (&self.topic_names, self.source.as_str());
        let parts: &[&str] = match (table.content, &names.heartbeat) {
            (Content::Rows, _) => &[source, &table.name.namespace, &table.name.table],
            (Content::SchemaChanges, _) => &[source],
            (Content::Transactions, _) => &[source, names.transaction_suffix.as_deref().unwrap_or("transaction")],
            (Content::Heartbeats, Some(name)) => &[name],
            (Content::Heartbeats, None) => {
                &[names.heartbeat_prefix.as_deref().unwrap_or("__debezium-heartbeat"), source]
            }
        };
        let name = parts.join(names.delimiter.as_deref().unwrap_or("."));
        names::topic(&name, names.unicode && table.content == Content::Rows)
    }

    fn course(&self, table: &TableSchema) -> Result<(Option<Redaction>, Course)> {
        let has_rules = self.columns != ColumnOptions::default() || self.source_types != SourceTypes::default();
        let redaction = match table.content {
            Content::Rows if has_rules => Redaction::new(table, &self.columns, &self.source_types)?,
            _ => None,
        };
        let stamp = Stamp {
            format: self.format.clone(),
            prefix: self.own_topic(table),
            columns: redaction.as_ref().map(|redaction| redaction.notes.clone()).unwrap_or_default(),
            ..Stamp::default()
        };
        let stored = redaction.as_ref().map_or(table, |redaction| &redaction.table);
        let course = Course::new(stamp).advance(&self.steps, stored)?;
        Ok((redaction, course))
    }

    fn plan_table(&self, schema: &SchemaRef) -> Result<TablePlan> {
        let table = layout::table_of(schema)?;
        let (redaction, course) = self.course(&table)?;
        let plan = match &redaction {
            Some(redaction) => Plan::new(course, &redaction.table, &redaction.schema)?,
            None => Plan::new(course, &table, schema)?,
        };
        Ok(TablePlan { redaction: redaction.map(Box::new), plan })
    }

    fn follow(&self, plan: &mut Plan, mut batch: RecordBatch, routed: &mut Routed) -> Result<()> {
        if let Target::Fork(fork) = &plan.target {
            fork.check_updates(&batch)?;
        }
        if !plan.dropped.is_empty() {
            let is_kept = |op: Option<Op>| !op.is_some_and(|op| plan.dropped.contains(&op));
            let kept: BooleanArray = ops(&batch)?.map(|op| Some(is_kept(op))).collect();
            if kept.false_count() > 0 {
                batch = filter_record_batch(&batch, &kept)?;
            }
        }
        match &mut plan.target {
            _ if batch.num_rows() == 0 => {}
            Target::Topic(topic, schema) => {
                routed.push((topic.clone(), RecordBatch::try_new(schema.clone(), batch.into_parts().1)?));
            }
            Target::Fork(fork) => self.follow_fork(fork, batch, routed)?,
        }
        Ok(())
    }

    fn follow_fork(&self, fork: &mut Fork, mut batch: RecordBatch, routed: &mut Routed) -> Result<()> {
        if let Some(column) = fork.course.timestamp_column {
            batch = outbox::with_event_times(&batch, column)?;
        }
        let values = fork.values(&batch)?;
        // Several values can lead to one topic, whose order must be the table's. So a run of rows ends where a value
        // would follow another one into its topic, and only within a run are rows gathered by value.
        let mut run: Vec<(Option<&str>, Vec<u32>)> = Vec::new();
        let mut places: HashMap<Option<&str>, usize> = HashMap::new();
        let mut topics = HashSet::new();
        for (row, value) in (0..).zip(&values) {
            if let Some(place) = places.get(&value) {
                run[*place].1.push(row);
                continue;
            }
            let topic = self.branch(fork, value, batch.schema_ref())?.topic();
            if topics.contains(&topic) {
                self.follow_run(fork, &batch, std::mem::take(&mut run), routed)?;
                places.clear();
                topics.clear();
            }
            places.insert(value, run.len());
            topics.insert(topic);
            run.push((value, vec![row]));
        }
        self.follow_run(fork, &batch, run, routed)
    }

    fn follow_run(
        &self,
        fork: &mut Fork,
        batch: &RecordBatch,
        run: Vec<(Option<&str>, Vec<u32>)>,
        routed: &mut Routed,
    ) -> Result<()> {
        run.into_iter().try_for_each(|(value, rows)| {
            self.follow(self.branch(fork, value, batch.schema_ref())?, partition::select(batch, rows)?, routed)
        })
    }

    fn branch<'a>(&self, fork: &'a mut Fork, value: Option<&str>, schema: &SchemaRef) -> Result<&'a mut Plan> {
        if fork.branches.len() > MAX_BRANCHES {
            fork.branches.clear();
        }
        Ok(match fork.branches.entry(value.map(str::to_owned)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Plan::new(fork.course.branch(value, &self.steps, &fork.table)?, &fork.table, schema)?)
            }
        })
    }
}

impl Plan {
    fn new(course: Course, table: &TableSchema, schema: &SchemaRef) -> Result<Self> {
        let dropped = course.dropped.clone();
        if let Some(column) = course.fork {
            let fork = Fork { column, course, table: table.clone(), branches: HashMap::new() };
            return Ok(Self { dropped, target: Target::Fork(Box::new(fork)) });
        }
        if course.stamp.shape != Shape::Envelope || course.stamp.format.field_names != NameMode::Unchanged {
            // Names can collide here, and what cannot be rendered must not be stored.
            Renderer::new(table, &course.stamp)?;
        }
        let topic = names::topic(&course.topic, false);
        Ok(Self { dropped, target: Target::Topic(topic.into(), course.stamp.apply(schema)?) })
    }

    fn topic(&self) -> Option<Arc<str>> {
        match &self.target {
            Target::Topic(topic, _) => Some(topic.clone()),
            Target::Fork(_) => None,
        }
    }
}

impl Fork {
    /// Each change's value in the column. A tombstone has none, so it stays in the table's topic, as in Debezium.
    fn values(&self, batch: &RecordBatch) -> Result<StringArray> {
        let side = |name| -> Result<StringArray> {
            let rows = layout::rows(batch, name)?.values;
            let texts = rows.columns().get(self.column).and_then(|column| column.as_string_opt().cloned());
            Ok(texts.ok_or_else(|| ArrowError::SchemaError("a route's topic column is missing".to_owned()))?)
        };
        let (before, after) = (side(layout::BEFORE)?, side(layout::AFTER)?);
        let value = |(row, op)| {
            let image = if op == Some(Op::Delete) { &before } else { &after };
            (op != Some(Op::Tombstone) && image.is_valid(row)).then(|| image.value(row))
        };
        Ok(ops(batch)?.enumerate().map(value).collect())
    }

    fn check_updates(&self, batch: &RecordBatch) -> Result<()> {
        let Some(on_update) = self.course.on_update else { return Ok(()) };
        let (count, table) = (ops(batch)?.filter(|op| *op == Some(Op::Update)).count(), &self.table.name);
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
