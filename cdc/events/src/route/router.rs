//! Takes a reader's batches to their topics.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use change::state::{State, StateChanges};
use change::{Content, Op, TableSchema, layout};
use parking_lot::Mutex;

use super::cache::SchemaCache;
use super::chain::{ChainState, Step};
use super::column_options::ColumnOptions;
use super::distinct::DistinctNames;
use super::options::{Action, KeyRule, Route, RouteOptions, TopicNames};
use super::plan::{Plan, Routed};
use super::redact::{MAX_MASK_CHARS, Redaction};
use super::{documents, partition, plain};
use crate::error::{Error, Result};
use crate::format::spec::{Flat, RenderSpec, Shape};
use crate::format::{Deletes, FormatOptions, Renderer, SchemaIds, SourceTypes, dialect, names};

pub struct Router {
    source: String,
    /// Without `source_types`, which become parameters of single columns.
    format: FormatOptions,
    source_types: SourceTypes,
    columns: ColumnOptions,
    /// Salts the tokens in keys.
    secret: String,
    topic_names: TopicNames,
    steps: Vec<Step>,
    /// The `rekey` routes, by their places among the steps.
    rekeys: Vec<(usize, KeyRule)>,
    tables: Mutex<SchemaCache<TablePlan>>,
    distinct: Arc<Mutex<DistinctNames>>,
}

/// What the routes would do with a table.
pub struct DryRun {
    /// Its topic and the schema of its batches there, unless its rows choose their topics.
    pub stored: Option<(Arc<str>, SchemaRef)>,
    /// The places of the routes that act on it.
    pub taken: Vec<usize>,
}

/// What the rules and the routes make of a table.
pub struct StoredForm {
    /// Its definition in stored batches.
    pub table: TableSchema,
    pub is_outbox: bool,
    /// Whether its records can say that the table was emptied.
    pub is_envelope: bool,
    pub is_merged: bool,
    /// Whether a delete leaves no record at all.
    pub drops_deletes: bool,
}

/// Stored records without what the rules have come to hide of `table` since.
pub fn conceal(stored: RecordBatch, table: &TableSchema, rules: &ColumnOptions) -> Result<RecordBatch> {
    if !rules.has_rules() {
        return Ok(stored);
    }
    let then = layout::table_of(stored.schema_ref())?;
    if let Some((earlier, present)) = then.documents.as_ref().zip(table.documents.as_ref()) {
        return if earlier.rules == present.rules { Ok(stored) } else { documents::without_documents(&stored, &then) };
    }
    let spec = RenderSpec::read(stored.schema_ref())?;
    let Some(redaction) = Redaction::of_stored(&then, &spec, table, rules)? else { return Ok(stored) };
    let spec = RenderSpec { columns: redaction.notes.clone(), schema_ids: SchemaIds::default(), ..spec };
    Ok(RecordBatch::try_new(spec.apply(&redaction.schema)?, redaction.apply(&stored)?)?)
}

struct TablePlan {
    redaction: Option<Box<Redaction>>,
    plan: Plan,
}

impl Router {
    pub fn new(source: &str, format: &FormatOptions, options: &RouteOptions) -> Result<Self> {
        if let Some(rule) = options.columns.mask.iter().find(|rule| rule.length > MAX_MASK_CHARS) {
            let length = rule.length;
            return Err(Error::Options(format!(
                "a mask of {length} characters is too long: use at most {MAX_MASK_CHARS}"
            )));
        }
        let rekey = |(place, route): (usize, &Route)| match &route.action {
            Action::Rekey(rule) => Some((place, rule.clone())),
            _ => None,
        };
        Ok(Self {
            source: source.to_owned(),
            format: FormatOptions { source_types: SourceTypes::default(), ..format.clone() },
            source_types: format.source_types.clone(),
            columns: options.columns.clone(),
            secret: String::new(),
            topic_names: options.topic_names.clone(),
            steps: options.routes.iter().map(Step::new).collect::<Result<_>>()?,
            rekeys: options.routes.iter().enumerate().filter_map(rekey).collect(),
            tables: Mutex::default(),
            distinct: Arc::default(),
        })
    }

    /// For a router whose batches are stored. No client may learn the secret, and it must never change.
    pub fn with_secret(self, secret: &[u8]) -> Self {
        Self { secret: secret.iter().map(|byte| format!("{byte:02x}")).collect(), ..self }
    }

    /// Goes on from a source's state.
    pub fn restore(self, state: &State) -> Self {
        *self.distinct.lock() = DistinctNames::restore(state);
        self
    }

    /// What must be stored with the changes that were routed since [`Self::note_saved`].
    pub fn unsaved(&self) -> StateChanges {
        self.distinct.lock().unsaved()
    }

    pub fn note_saved(&mut self) {
        self.distinct.lock().note_saved();
    }

    /// Names the topics of tables that appear together. Of two that collide, one whose name is legal as it is keeps it.
    /// Gives a warning for each that has another name than Debezium would give it.
    pub fn name_topics(&self, tables: &[TableSchema]) -> Vec<String> {
        let mut wanted: Vec<_> = tables.iter().map(|table| (self.usual_topic(table), &table.name)).collect();
        wanted.sort_by_key(|((original, legal), table)| (original != legal, *table));
        let mut distinct = self.distinct.lock();
        let mut warnings = Vec::new();
        for ((original, legal), table) in wanted {
            let topic = distinct.name(&original, &legal);
            if topic != legal {
                warnings.push(format!("the topic of {table} is {topic}, since another table has {legal}"));
            }
        }
        warnings
    }

    /// The topic that a table has even while it is empty, or `None` if its rows choose their topics.
    pub fn topic_of(&self, table: &TableSchema) -> Result<Option<String>> {
        let (_, chain) = self.run_chain(table)?;
        Ok(chain.fork.is_none().then(|| chain.fixed_topic(&mut self.distinct.lock())))
    }

    /// Plans a table's changes as [`Self::route`] would, and so fails where that would for any of them.
    pub fn dry_run(&self, table: &TableSchema) -> Result<DryRun> {
        let (redaction, chain) = self.run_chain(table)?;
        let mut taken = chain.taken.clone();
        if chain.fork.is_some() {
            chain.branch(Some("value"), &self.steps, redaction.as_ref().map_or(table, |it| &it.table))?;
            // What the later routes do depends on the values.
            taken.extend(taken.last().map_or(0, |fork| fork + 1)..self.steps.len());
        }
        taken.extend(self.rekeys_of(table).map(|(at, _)| at));
        Ok(DryRun { stored: self.plan_table(&layout::batch_schema(table)?)?.plan.fixed(), taken })
    }

    fn rekeys_of(&self, table: &TableSchema) -> impl Iterator<Item = &(usize, KeyRule)> {
        self.rekeys
            .iter()
            .filter(|(_, rule)| table.content == Content::Rows && rule.tables.matches(&table.name.to_string()))
    }

    /// A warning, if the format leaves columns of the table out of its events.
    pub fn omissions(&self, table: &TableSchema) -> Option<String> {
        let dialect = dialect::of(table.engine).ok()?;
        let omitted = table.columns.iter().filter(|column| dialect.omits(column, &self.format));
        let names: Vec<_> = omitted.map(|column| column.name.as_str()).collect();
        (!names.is_empty()).then(|| {
            let table = &table.name;
            let names = names.join(", ");
            format!("the events of {table} are without {names}, as Debezium's are: `unknown_types: text` adds them")
        })
    }

    /// What a partitioner needs to keep a topic's keys in their partitions when the format changes.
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
        table.plan.follow(batch, &self.steps)
    }

    /// How a table's rows are stored.
    pub fn stored_form(&self, table: &TableSchema) -> Result<StoredForm> {
        let (redaction, chain) = self.run_chain(table)?;
        let table = redaction.map_or_else(|| table.clone(), |redaction| redaction.table);
        let spec = match chain.fork {
            Some(_) => chain.branch(Some("value"), &self.steps, &table)?.spec,
            None => chain.spec,
        };
        let drops_deletes = match &spec.shape {
            Shape::Flat(Flat { deletes: Deletes::Drop, keep_tombstones: false, .. }) => true,
            _ if spec.edits.is_empty() => false,
            _ => Renderer::new(&table, &spec).map(|it| it.drops(Op::Delete) && it.drops(Op::Tombstone))?,
        };
        Ok(StoredForm {
            is_outbox: matches!(spec.shape, Shape::Outbox(_)),
            is_envelope: spec.shape == Shape::Envelope
                && table.documents.is_none()
                && spec.edits.iter().all(|step| step.edit.keeps_envelope()),
            is_merged: spec.merged_key.is_some(),
            drops_deletes,
            table,
        })
    }

    fn own_topic(&self, table: &TableSchema) -> String {
        let (original, legal) = self.usual_topic(table);
        self.distinct.lock().name(&original, &legal)
    }

    /// A text that no other table has, and the name that Debezium gives the topic.
    fn usual_topic(&self, table: &TableSchema) -> (String, String) {
        let names = &self.topic_names;
        let source = self.source.as_str();
        let parts: &[&str] = match (table.content, &names.heartbeat) {
            (Content::Rows, _) if table.plain.is_some() => {
                match table.plain.as_ref().and_then(|plain| plain.topic_suffix.as_deref()) {
                    Some(suffix) => &[source, suffix],
                    None => &[source],
                }
            }
            (Content::Rows, _) => &[source, &table.name.namespace, &table.name.table],
            (Content::SchemaChanges, _) => &[source],
            (Content::Transactions, _) => &[source, names.transaction_suffix.as_deref().unwrap_or("transaction")],
            (Content::Messages, _) => &[source, "message"],
            (Content::Heartbeats, Some(name)) => &[name],
            (Content::Heartbeats, None) => {
                &[names.heartbeat_prefix.as_deref().unwrap_or("__debezium-heartbeat"), source]
            }
        };
        let delimiter = names.delimiter.as_deref().unwrap_or(".");
        let name = parts.join(delimiter);
        let legal = names::topic(&name, names.unicode && table.content == Content::Rows);
        let original = match table.content {
            // The schema `a.b` with the table `c` is not the schema `a` with `b.c`.
            Content::Rows if table.plain.is_none() && table.name.namespace.contains(delimiter) => format!("{parts:?}"),
            Content::Rows => name,
            notice => serde_json::to_string(&notice).unwrap_or_default(),
        };
        (original, legal)
    }

    fn run_chain(&self, table: &TableSchema) -> Result<(Option<Redaction>, ChainState)> {
        if table.plain.is_some() {
            let format = FormatOptions { source_types: self.source_types.clone(), ..self.format.clone() };
            plain::check_options(table, &format, &self.columns)?;
            if self.rekeys_of(table).next().is_some() {
                return Err(plain::unfit_route(table, "rekey"));
            }
        }
        let mut key_columns = self.rekeys_of(table).flat_map(|(_, rule)| &rule.columns);
        if let Some(absent) = key_columns.find(|wanted| !table.columns.iter().any(|it| wanted.matches(&it.name))) {
            let table = &table.name;
            let absent = absent.as_str();
            return Err(Error::Options(format!("`rekey` names the column `{absent}`, which {table} does not have")));
        }
        let has_rules = self.columns != ColumnOptions::default() || self.source_types != SourceTypes::default();
        match table.content {
            Content::Rows if table.documents.is_some() => {
                // Only the route that chooses the topic reads fields, and which one that is shows when all can.
                let all: Vec<_> = self.steps.iter().flat_map(|step| step.fields(&self.format)).collect();
                let (_, trial) = self.advance(table, documents::with_fields(table, &all)?)?;
                let needed = trial.fork.and(self.steps.get(trial.step)).map(|step| step.fields(&self.format));
                self.advance(table, documents::with_fields(table, &needed.unwrap_or_default())?)
            }
            Content::Rows if has_rules => {
                self.advance(table, Redaction::new(table, &self.columns, &self.source_types, &self.secret)?)
            }
            _ => self.advance(table, None),
        }
    }

    fn advance(&self, table: &TableSchema, redaction: Option<Redaction>) -> Result<(Option<Redaction>, ChainState)> {
        let spec = RenderSpec {
            format: self.format.clone(),
            prefix: self.own_topic(table),
            columns: redaction.as_ref().map(|redaction| redaction.notes.clone()).unwrap_or_default(),
            shape: if table.plain.is_some() { Shape::Plain } else { Shape::Envelope },
            ..RenderSpec::default()
        };
        let stored = redaction.as_ref().map_or(table, |redaction| &redaction.table);
        let chain = ChainState::new(spec, stored).advance(&self.steps, stored)?;
        Ok((redaction, chain))
    }

    fn plan_table(&self, schema: &SchemaRef) -> Result<TablePlan> {
        let table = layout::table_of(schema)?;
        let (redaction, chain) = self.run_chain(&table)?;
        let plan = match &redaction {
            Some(redaction) => Plan::new(chain, &redaction.table, &redaction.schema, &self.distinct)?,
            None => Plan::new(chain, &table, schema, &self.distinct)?,
        };
        Ok(TablePlan { redaction: redaction.map(Box::new), plan })
    }
}
