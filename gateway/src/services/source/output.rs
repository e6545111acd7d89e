//! Turns a source's steps into a journal's appends.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use capture::LogBatches;
use capture::snapshot::holds_values;
use capture::{Appender, CaptureStep, CommitWatch, Recovery, SourceError, TopicForm, TopicQueries, Truncation};
use change::state::State;
use change::{Op, Origin, TableName, TableSchema, layout};
use events::route::{ColumnOptions, Partitioner, Router, StoredForm};
use ids::Offset;
use tiered_storage::{Append, NewTopic, Writer};
use tokio::sync::watch;

use super::comparison::Comparing;
use super::errors::{claim_error, journal_error, route_error};
use super::history::block_from;
use super::imported::{Edges, MovedEdges};
use super::replacing::{Replacing, Target};
use super::schema_ids::SchemaIds;
use super::{Role, idle_mark, local, seal};
use crate::config::SourceConfig;
use crate::registry::Registry;
use crate::topics::{Claim, Owner, TopicCatalog};

/// A route that takes topics from a column could otherwise make one for every row.
const TOPICS_MAX: usize = 100_000;

pub struct JournalOutput {
    pub(super) writer: Writer,
    pub(super) config: Arc<SourceConfig>,
    /// The settings of topics change without a new output.
    latest: watch::Receiver<Role>,
    pub(super) router: Router,
    pub(super) schema_ids: SchemaIds,
    topics: TopicCatalog,
    /// One for each topic of the journal that this process has written to.
    partitioners: HashMap<Arc<str>, Partitioner>,
    topic_count: usize,
    /// The table that was last declared for each topic, or `None` once several have been.
    sole_tables: HashMap<Arc<str>, Option<TableName>>,
    replacing: Option<Replacing>,
    edges: Edges,
    pub(super) comparing: Option<Box<Comparing>>,
}

/// An append under construction, and the partitioners of the topics that it creates.
#[derive(Default)]
pub(super) struct Outgoing {
    pub append: Append,
    new: HashMap<Arc<str>, Partitioner>,
    edges: MovedEdges,
}

impl JournalOutput {
    pub fn new(
        writer: Writer,
        config: Arc<SourceConfig>,
        latest: watch::Receiver<Role>,
        router: Router,
        registry: Registry,
        topics: TopicCatalog,
    ) -> Result<Self, SourceError> {
        let edges = Edges::restore(&writer.state(), config.options.kind().events)?;
        let topic_count = writer.journal().topics().len();
        Ok(Self {
            writer,
            config,
            latest,
            router,
            schema_ids: SchemaIds::new(registry),
            topics,
            topic_count,
            partitioners: HashMap::new(),
            sole_tables: HashMap::new(),
            replacing: None,
            edges,
            comparing: None,
        })
    }

    pub fn into_writer(self) -> Writer {
        self.writer
    }

    async fn claim(&self, topics: &HashMap<Arc<str>, Partitioner>) -> Result<(), SourceError> {
        if topics.is_empty() {
            return Ok(());
        }
        let journal = self.writer.journal();
        let mut names = Vec::from_iter(topics.keys().map(|name| &**name));
        names.sort_unstable();
        let claim = Claim::Source { journal: journal.name().to_owned(), epoch: journal.status().epoch };
        self.topics.claim(&names, claim).await.map_err(claim_error)
    }

    /// A routed batch as it is stored, by partition.
    pub(super) async fn partitioned(
        &mut self,
        topic: &Arc<str>,
        batch: RecordBatch,
        outgoing: &mut Outgoing,
    ) -> Result<Vec<(u32, RecordBatch)>, SourceError> {
        let batch = self.schema_ids.stamp(topic, batch, &mut self.writer).await?;
        self.ensure_topic(topic, outgoing)?.split(batch).map_err(route_error)
    }

    pub(super) async fn send(&mut self, Outgoing { mut append, new, edges }: Outgoing) -> Result<(), SourceError> {
        self.claim(&new).await?;
        append.state.extend(self.router.unsaved());
        self.edges.store(&edges, &mut append.state);
        self.writer.append(append).await.map_err(journal_error)?;
        self.router.note_saved();
        self.edges.note_stored(edges);
        self.topic_count += new.len();
        Ok(())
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
        let serving = self.replacing.take().filter(|replacing| replacing.serves(job, &table.name, &name.0));
        let replacing =
            self.replacing.insert(serving.unwrap_or_else(|| Replacing::new(&self.config.options.spill_dir)));
        let target = Target { name, partition, first_offset };
        if !replacing.knows(&target) {
            self.writer.committed().await.map_err(journal_error)?;
        }
        replacing.complete((job, table), &target, &reads, &self.config.routes.columns).await
    }

    /// Adds the topic to `append` if the journal lacks it, and gives its partitioner.
    fn ensure_topic<'a>(
        &'a mut self,
        name: &Arc<str>,
        Outgoing { append, new, .. }: &'a mut Outgoing,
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
        let append = Append { state: step.state, decision: step.decision, paced: step.paced, ..Append::default() };
        let mut outgoing = Outgoing { append, ..Outgoing::default() };
        self.router.name_topics(&step.tables).iter().for_each(|warning| tracing::warn!("{warning}"));
        for table in &step.tables {
            if let Some(topic) = self.topic_of(table)? {
                self.ensure_topic(&topic, &mut outgoing)?;
                self.sole_tables
                    .entry(topic)
                    .or_insert_with(|| Some(table.name.clone()))
                    .take_if(|sole| *sole != table.name);
            }
        }
        for batch in step.batches {
            let repair = step.repair.filter(|_| layout::ops(&batch).is_ok_and(|mut ops| ops.next() == Some(Op::Read)));
            let repair =
                repair.map(|job| layout::table_of(batch.schema_ref()).map(|table| (job, table))).transpose()?;
            for (topic, batch) in self.router.route(batch).map_err(route_error)? {
                outgoing.append.state.extend(local::note_of(&topic, &batch));
                if let Some(comparing) = &mut self.comparing {
                    comparing.observe(&topic, &batch)?;
                }
                for (partition, mut batch) in self.partitioned(&topic, batch, &mut outgoing).await? {
                    if let Some((job, table)) = &repair {
                        batch = self.with_old_rows((*job, table), (topic.clone(), partition), batch).await?;
                    }
                    let batch = self.edges.trim((&topic, partition), batch, &mut outgoing.edges)?;
                    outgoing.append.batches.push((topic.clone(), partition, batch));
                }
            }
        }
        if self.column_rules().has_rules() {
            for (_, value) in outgoing.append.state.iter_mut().filter(|(key, _)| holds_values(key)) {
                *value = value.take().map(|plain| seal::seal(self.writer.journal().secret(), &plain).unwrap_or(plain));
            }
        }
        self.add_kept_rows(step.kept_rows, &mut outgoing.append);
        self.send(outgoing).await?;
        step.row_logs.map_or(Ok(()), |logs| self.delete_other_logs(&logs))
    }

    async fn delete_keys(
        &mut self,
        tables: &[TableSchema],
        sequences: Range<u64>,
        origin: &Origin<'_>,
    ) -> Result<(), SourceError> {
        self.replacing = None;
        self.sweep(tables, sequences, origin).await
    }

    async fn commit(&mut self) -> Result<(), SourceError> {
        self.writer.committed().await.map_err(journal_error)
    }

    fn commit_soon(&mut self) {
        drop(self.writer.committed());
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

    async fn jump_far(&mut self) -> Result<(), SourceError> {
        self.writer.jump_far().await.map_err(journal_error)
    }
}

#[async_trait]
impl TopicQueries for JournalOutput {
    fn topic_of(&mut self, table: &TableSchema) -> Result<Option<Arc<str>>, SourceError> {
        Ok(self.router.topic_of(table).map_err(route_error)?.map(Arc::from))
    }

    fn topic_form(&mut self, table: &TableSchema) -> Result<TopicForm, SourceError> {
        let StoredForm { is_outbox, is_envelope, is_merged, drops_deletes, .. } =
            self.router.stored_form(table).map_err(route_error)?;
        let topic = self.topic_of(table)?;
        let is_shared = topic.as_ref().is_some_and(|topic| self.sole_tables.get(topic) == Some(&None));
        let latest = self.latest.borrow();
        let keeps_event = |topic: Arc<str>| latest.config().unwrap_or(&self.config).passes_truncates(&topic);
        let truncation = if is_merged || is_shared {
            Truncation::Deletes
        } else if is_envelope && topic.is_some_and(keeps_event) {
            Truncation::Event
        } else {
            Truncation::DeletesAndEvent
        };
        Ok(TopicForm { is_outbox, drops_deletes, truncation })
    }

    fn column_rules(&self) -> &ColumnOptions {
        &self.config.routes.columns
    }

    fn omissions(&self, table: &TableSchema) -> Option<String> {
        self.router.omissions(table)
    }

    async fn records_since(&mut self, table: &TableSchema, sequence: u64) -> Result<LogBatches, SourceError> {
        self.read_since(table, sequence).await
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
