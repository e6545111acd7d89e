//! `logweir import-kafka`: copies a source's history and its groups from the old Kafka, before the source first starts.
//!
//! Three things are read in this order, so that each is covered by the next: the groups' offsets, the connector's
//! position, and the ends of the topics. The bucket is written only after that. From the first write to the last, the
//! journal is marked as half imported, which keeps the source from starting on a history with a hole.

mod copy;
mod groups;
mod plan;
mod position;
mod tail;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use change::Pattern;
use tiered_storage::{Copier, Inspector};

use self::plan::{ImportedTopic, Plan};
use self::position::Position;
use super::broker::OldBroker;
use super::history::History;
use super::{complain, say, table};
use crate::cluster::{Admission, FileEffect};
use crate::config::{self, Config, SourceConfig};
use crate::connectors;
use crate::registry::{self, SchemaCatalog};
use crate::services::source::{Imported, journal_name};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The configuration file that has the source
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// The bucket [default: the file's, or ./logweir-data]
    #[arg(long, value_name = "URL_OR_FOLDER")]
    storage: Option<String>,
    /// The source, if the file has several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Also copy the topics that match this regular expression, as those that rows choose
    #[arg(long = "topic", value_name = "PATTERN")]
    topics: Vec<String>,
    /// The worker's `offset.storage.topic` [default: any with "offset" in its name]
    #[arg(long, value_name = "TOPIC")]
    offsets_topic: Option<String>,
    /// Where the old broker has trimmed past an earlier run's end, drop what that run has copied
    #[arg(long)]
    drop_trimmed: bool,
    #[command(flatten)]
    old: OldBroker,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let config = config::Args::for_storage(Some(args.config.clone()), args.storage.clone()).load()?;
    let source = chosen_source(&config, args.source.as_deref())?;
    let name = &source.options.name;
    let patterns = args.topics.iter().map(|pattern| Pattern::try_from(pattern.clone()));
    let patterns = patterns.collect::<Result<Vec<_>, _>>().map_err(anyhow::Error::msg).context("--topic")?;
    let history = History::read(&config, name).await?;
    ensure!(
        connectors::of_state(&history.state).is_none(),
        "{name} has already run on {}, and history cannot go before its records; import into a new bucket",
        config.storage.url
    );
    let schemas = schemas_of_stopped(history.bucket.as_ref()).await?;

    let old = args.old.connect().await?;
    let plan = Plan::of(source, &old, &patterns).await?;
    let offsets = groups::read(&old, &plan).await?;
    let position = Position::read(source, &old, args.offsets_topic.as_deref()).await?;
    let mut topics = Vec::new();
    for topic in plan.topics {
        topics.push(ImportedTopic { offsets: old.offsets(&topic).await?, topic });
    }
    let tails = tail::read(source, &old, &topics, &schemas).await?;
    let start = position.start(source, &tails).await?;

    let bucket = Admission::open(&config, async |_: &Inspector| Ok(FileEffect::Harmless)).await?.bucket;
    plan::check_owners(&config, &bucket, name, &topics).await?;
    let options = tiered_storage::JournalOptions {
        retention: Arc::new(|_| Default::default()),
        ..config.storage.journal_options()
    };
    let writer = bucket.open_journal(&journal_name(name), options).await?;
    let state = writer.state();
    let mut copier = Copier::new(writer).await?;
    let mut imported = Imported {
        cluster_id: topics.iter().map(|it| it.topic.cluster_id.clone()).next().unwrap_or_default(),
        start: None,
    };
    if let Err(error) = copy::check(&copier.journal(), &old, &imported, &topics, args.drop_trimmed) {
        copier.close(Vec::new()).await?;
        return Err(error);
    }
    let new_topics = topics.iter().map(|topic| topic.as_new(&plan.key_encoding)).collect();
    copier.prepare(new_topics, imported.changes(&[], &state)).await?;
    let copied = copy::run(&mut copier, &old, &topics).await?;
    groups::write(&config, &bucket, &offsets).await?;
    imported.start = Some(start.clone());
    copier.close(imported.changes(&tails.edges, &state)).await?;

    let rows = topics.iter().zip(copied).map(|(it, copied)| {
        let groups = offsets.values().filter(|offsets| offsets.iter().any(|(topic, ..)| *topic == it.topic.name));
        [it.topic.name.clone(), it.offsets.len().to_string(), copied.to_string(), groups.count().to_string()]
    });
    table::print(["TOPIC", "PARTITIONS ", "RECORDS COPIED ", "GROUPS "], rows)?;
    let mut has_grown = false;
    for it in &topics {
        has_grown |= old.offsets(&it.topic).await?.iter().zip(&it.offsets).any(|(now, then)| now.end > then.end);
        it.warnings(source, &old.name).for_each(|warning| complain(&format!("warning: {warning}")));
    }
    plan.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    if tails.safe_event.is_none() {
        complain("warning: the records have no positions, so the connector's last changes may come once more");
    }
    if has_grown {
        complain("warning: the connector is still writing; stop it and run this again before logweir starts");
    }
    say(&format!("\n{name} goes on from {start}"))
}

fn chosen_source<'a>(config: &'a Config, name: Option<&str>) -> anyhow::Result<&'a SourceConfig> {
    let has_events = |source: &&SourceConfig| source.options.kind().events.is_some();
    let candidates = config.sources.iter().filter(has_events);
    match candidates.filter(|source| name.is_none_or(|name| source.options.name == name)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => bail!("the file has no such {} source", connectors::names(|kind| kind.events.is_some())),
        _ => bail!("the file has several sources: name one with --source"),
    }
}

/// The bucket's registry. Every gateway writes to that journal, which thus tells whether one is running.
async fn schemas_of_stopped(bucket: Option<&Inspector>) -> anyhow::Result<SchemaCatalog> {
    let Some(bucket) = bucket else { return Ok(SchemaCatalog::default()) };
    ensure!(
        bucket.last_writer(registry::JOURNAL).await?.is_none_or(|writer| writer.has_closed),
        "a gateway is using {}; stop it first. If it has crashed, start it and stop it",
        bucket.location()
    );
    SchemaCatalog::restore(&bucket.journal_state(registry::JOURNAL).await?)
}
