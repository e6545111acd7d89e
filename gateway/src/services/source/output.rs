//! Turns a source's steps into a journal's appends.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use capture::snapshot::holds_values;
use capture::{Appender, CaptureStep, CommitWatch, Problem, Recovery, SourceError, TopicQueries};
use change::state::State;
use change::{Op, Origin, TableSchema, layout};
use events::route::{ColumnOptions, Partitioner, Router};
use ids::Offset;
use tiered_storage::{Append, NewTopic, Writer};
use tokio::sync::watch;

use super::repair::{Repair, Target};
use super::schema_ids::SchemaIds;
use super::sweep::{Sweep, block_from};
use super::{Role, idle_mark, seal};
use crate::config::SourceConfig;
use crate::registry::Registry;
use crate::topics::{Claim, ClaimError, Owner, TopicCatalog};

/// A route that takes topics from a column could otherwise make one for every row.
const TOPICS_MAX: usize = 100_000;

pub struct JournalOutput {
    writer: Writer,
    config: Arc<SourceConfig>,
    /// The settings of topics change without a new output.
    latest: watch::Receiver<Role>,
    router: Router,
    schema_ids: SchemaIds,
    topics: TopicCatalog,
    /// One for each topic of the journal that this process has written to.
    partitioners: HashMap<Arc<str>, Partitioner>,
    topic_count: usize,
    repair: Option<Repair>,
}

pub(super) fn journal_error(error: tiered_storage::Error) -> SourceError {
    match error {
        tiered_storage::Error::Refused { reason } => SourceError::data(reason, "correct the source's configuration"),
        error if error.is_retriable() => SourceError::environment(error.to_string(), "check the store"),
        error => SourceError::Journal(Problem::new(error.to_string(), "restart the gateway once that is fixed")),
    }
}

pub(super) fn route_error(error: events::Error) -> SourceError {
    SourceError::data(error.to_string(), "correct the source's `routes`, `columns` or `format`")
}

fn claim_error(error: ClaimError) -> SourceError {
    match error {
        ClaimError::Storage(error) => journal_error(error),
        taken => SourceError::data(taken.to_string(), "give this source a route that renames the topic"),
    }
}

impl JournalOutput {
    pub fn new(
        writer: Writer,
        config: Arc<SourceConfig>,
        latest: watch::Receiver<Role>,
        router: Router,
        registry: Registry,
        topics: TopicCatalog,
    ) -> Self {
        let topic_count = writer.journal().topics().len();
        Self {
            writer,
            config,
            latest,
            router,
            schema_ids: SchemaIds::new(registry),
            topics,
            topic_count,
            partitioners: HashMap::new(),
            repair: None,
        }
    }

    pub fn into_writer(self) -> Writer {
        self.writer
    }

    async fn claim(&self, topics: &[NewTopic]) -> Result<(), SourceError> {
        if topics.is_empty() {
            return Ok(());
        }
        let journal = self.writer.journal();
        let names = Vec::from_iter(topics.iter().map(|topic| topic.name.as_str()));
        let claim = Claim::Source { journal: journal.name().to_owned(), epoch: journal.status().epoch };
        self.topics.claim(&names, claim).await.map_err(claim_error)
    }

    /// Routed reads of a table, with the rows that they replace in their partition.
    async fn with_old_rows(
        &mut self,
        (job, table): (u64, &TableSchema),
        name: (Arc<str>, u32),
        reads: RecordBatch,
    ) -> Result<RecordBatch, SourceError> {
        let Some(partition) = self.writer.topic(&name.0).and_then(|topic| topic.partition(name.1)) else {
            return Ok(reads);
        };
        let first_offset =
            self.config.topic(&name.0).start_offsets.get(name.1 as usize).map_or(Offset::ZERO, |first| Offset(*first));
        let repair = match self.repair.take().filter(|repair| repair.serves(job, &table.name, &name.0)) {
            Some(repair) => self.repair.insert(repair),
            None => self.repair.insert(Repair::new(&self.config.options.spill_dir)?),
        };
        let target = Target { name, partition, first_offset };
        if !repair.knows(&target) {
            self.writer.committed().await.map_err(journal_error)?;
        }
        repair.complete((job, table), &target, &reads, &self.router).await
    }

    /// Adds the topic to `append` if the journal lacks it, and gives its partitioner.
    fn ensure_topic<'a>(
        &'a mut self,
        name: &Arc<str>,
        append: &mut Append,
        new: &'a mut HashMap<Arc<str>, Partitioner>,
    ) -> Result<&'a Partitioner, SourceError> {
        if self.partitioners.contains_key(name) {
            return Ok(&self.partitioners[name]);
        }
        if let Some(topic) = self.writer.topic(name) {
            // Format 1 has no claims, so two journals can have the topic, and only one's is served.
            let us = Owner::Source(self.config.options.name.clone());
            self.topics.check_claim(name, &us).map_err(|conflict| claim_error(conflict.into()))?;
            let pinned = Partitioner::new(topic.attributes(), topic.partition_count());
            return Ok(self.partitioners.entry(name.clone()).or_insert(pinned));
        }
        if self.topic_count + new.len() >= TOPICS_MAX && !new.contains_key(name) {
            let cause = format!("the topic {name} would be one more than the {TOPICS_MAX} that a source may have");
            return Err(SourceError::data(cause, "narrow its `tables`, or the `from` of the route that makes topics"));
        }
        Ok(new.entry(name.clone()).or_insert_with(|| {
            let settings = self.latest.borrow().config().unwrap_or(&self.config).topic(name);
            let attributes = self.router.key_encoding();
            let partitions = settings.partitions;
            let start_offsets = settings.start_offsets.into_iter().map(Offset).collect();
            append.topics.push(NewTopic {
                name: name.to_string(),
                partitions,
                start_offsets,
                attributes: attributes.clone(),
            });
            Partitioner::new(attributes, partitions)
        }))
    }
}

#[async_trait]
impl Appender for JournalOutput {
    async fn append(&mut self, step: CaptureStep) -> Result<(), SourceError> {
        let mut append = Append { state: step.state, decision: step.decision, ..Append::default() };
        let mut new = HashMap::new();
        self.router.name_topics(&step.tables).iter().for_each(|warning| tracing::warn!("{warning}"));
        for table in &step.tables {
            if let Some(topic) = self.topic_of(table)? {
                self.ensure_topic(&topic, &mut append, &mut new)?;
            }
        }
        for batch in step.batches {
            let repair = step.repair.filter(|_| layout::ops(&batch).is_ok_and(|mut ops| ops.next() == Some(Op::Read)));
            let repair =
                repair.map(|job| layout::table_of(batch.schema_ref()).map(|table| (job, table))).transpose()?;
            for (topic, batch) in self.router.route(batch).map_err(route_error)? {
                let batch = self.schema_ids.stamp(&topic, batch, &mut self.writer).await?;
                let parts = self.ensure_topic(&topic, &mut append, &mut new)?.split(batch).map_err(route_error)?;
                for (partition, mut batch) in parts {
                    if let Some((job, table)) = &repair {
                        batch = self.with_old_rows((*job, table), (topic.clone(), partition), batch).await?;
                    }
                    append.batches.push((topic.clone(), partition, batch));
                }
            }
        }
        if self.column_rules().has_rules() {
            for (_, value) in append.state.iter_mut().filter(|(key, _)| holds_values(key)) {
                *value = value.take().map(|plain| seal::seal(self.writer.journal().secret(), &plain).unwrap_or(plain));
            }
        }
        self.claim(&append.topics).await?;
        append.state.extend(self.router.unsaved());
        self.writer.append(append).await.map_err(journal_error)?;
        self.router.note_saved();
        self.topic_count += new.len();
        Ok(())
    }

    async fn delete_vanished(
        &mut self,
        tables: &[TableSchema],
        since_sequence: u64,
        origin: &Origin<'_>,
        tombstones: bool,
    ) -> Result<(), SourceError> {
        self.repair = None;
        self.commit().await?;
        let names: Option<std::collections::BTreeSet<_>> =
            tables.iter().map(|table| self.topic_of(table)).collect::<Result<_, _>>()?;
        let topics = match names {
            Some(names) => names.iter().filter_map(|name| self.writer.topic(name)).collect(),
            None => self.writer.journal().topics(),
        };
        let tables = tables.iter().map(|table| (&table.name, table)).collect();
        let router = &self.router;
        let spill_dir = &self.config.options.spill_dir;
        let sweep = Sweep { tables, router, since_sequence, origin, tombstones, spill_dir };
        for topic in topics {
            for number in 0..topic.partition_count() {
                sweep.run(&topic, number, &mut self.writer, &mut self.schema_ids).await?;
            }
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), SourceError> {
        self.writer.committed().await.map_err(journal_error)
    }

    fn watch_commits(&self, key: &'static str) -> CommitWatch {
        let journal = self.writer.journal();
        Box::new(move || (journal.committed_state(key), journal.status().commit_age))
    }
}

#[async_trait]
impl Recovery for JournalOutput {
    fn state(&self) -> State {
        let mut state = self.writer.state();
        let journal = self.writer.journal();
        for (_, value) in state.iter_mut().filter(|(key, _)| holds_values(key)) {
            *value = seal::open(journal.secret(), value).unwrap_or_else(|| value.clone());
        }
        state
    }

    async fn bind(&mut self, fingerprint: &str) -> Result<(), SourceError> {
        // A hash that cannot be reversed, because the routes hold the salts of hashed columns.
        let settings = serde_json::to_vec(&(&self.config.format, &self.config.routes)).unwrap_or_default();
        let digest = ring::digest::digest(&ring::digest::SHA256, &settings);
        let digest: String = digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        self.writer.bind(&format!("{fingerprint} routes {digest}")).await.map_err(journal_error)?;
        idle_mark::end(&mut self.writer).await.map_err(journal_error)
    }

    fn is_settled(&self) -> bool {
        self.writer.is_settled()
    }

    fn pass_horizon(&mut self) {
        self.writer.pass_horizon();
    }

    async fn jump(&mut self) -> Result<(), SourceError> {
        self.writer.jump().await.map_err(journal_error)
    }
}

#[async_trait]
impl TopicQueries for JournalOutput {
    fn topic_of(&mut self, table: &TableSchema) -> Result<Option<Arc<str>>, SourceError> {
        Ok(self.router.topic_of(table).map_err(route_error)?.map(Arc::from))
    }

    fn column_rules(&self) -> &ColumnOptions {
        &self.config.routes.columns
    }

    fn omissions(&self, table: &TableSchema) -> Option<String> {
        self.router.omissions(table)
    }

    async fn newest_definitions(&mut self) -> Result<Vec<TableSchema>, SourceError> {
        let mut tables = Vec::new();
        for topic in self.writer.journal().topics() {
            for partition in (0..topic.partition_count()).filter_map(|number| topic.partition(number)) {
                let Some(last) = partition.last_offset() else { continue };
                if let Some(block) = block_from(&partition, last).await? {
                    tables.push((
                        block.last_sequence().map_err(journal_error)?,
                        layout::table_of(block.batch.schema_ref())?,
                    ));
                }
            }
        }
        tables.sort_by_key(|(sequence, _)| *sequence);
        Ok(tables.into_iter().map(|(_, table)| table).collect())
    }
}
