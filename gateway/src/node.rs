//! `logweir run`: starts the parts of a node in order, and stops them cleanly.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::TryFutureExt;
use futures::future::try_join_all;
use tiered_storage::Bucket;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::broker::{self, BrokerOptions, Produced, Topics};
use crate::config::Config;
use crate::http;
use crate::listeners::Listeners;
use crate::pipeline::{self, Pipeline};
use crate::registry;

const GROUPS_JOURNAL: &str = "groups";
const CLUSTER_ID: &str = "logweir";
/// How long the last commits may take. After that the stop is an unclean one, which is safe.
const STOP_MAX: Duration = Duration::from_secs(20);

struct Signals([Signal; 2]);

impl Signals {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut signals = Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
    let outcome = tokio::select! {
        outcome = serve(config, &stop, &mut tasks) => outcome,
        () = signals.next() => Ok(()),
    };
    stop.cancel();
    let stopping = async {
        let mut outcome = Ok(());
        while let Some(ended) = tasks.join_next().await {
            outcome = outcome.and(ended?);
        }
        outcome
    };
    let unclean = "stopped before the last commit; the next start reads the last changes again";
    let stopped = tokio::select! {
        stopped = tokio::time::timeout(STOP_MAX, stopping) => stopped.unwrap_or_else(|_| Err(anyhow!(unclean))),
        () = signals.next() => Err(anyhow!(unclean)),
    };
    outcome.and(stopped).inspect(|()| tracing::info!("stopped"))
}

/// Returns only when the node cannot go on.
async fn serve(
    config: Config,
    stop: &CancellationToken,
    tasks: &mut JoinSet<anyhow::Result<()>>,
) -> anyhow::Result<()> {
    // Opening a journal fences its last writer, so all that can be refused comes first.
    let bucket = Bucket::open(&config.storage.url, config.storage.bucket_options()).await?;
    let Listeners { kafka, admin, summary } = Listeners::bind(&config)?;
    let users = Arc::new(wire::Users::new(config.users.0, config.limits.failed_logins_per_minute));
    let admin = http::Server { listener: admin, users: users.clone(), limits: config.limits.clone() };
    let topics = Topics::new(config.fetch_compression);
    let pipelines = config.sources.into_iter().map(|source| Pipeline::new(source, topics.clone()));
    let pipelines = pipelines.collect::<Result<Vec<_>, _>>()?;
    let node = Arc::new(http::Node::new(config.node_id, pipelines.iter().map(Pipeline::view).collect()));
    tasks.spawn(http::serve(admin, node.clone(), stop.clone()));

    let own = [GROUPS_JOURNAL, Produced::JOURNAL, registry::JOURNAL].map(str::to_owned);
    let configured: BTreeSet<_> = pipelines.iter().map(Pipeline::journal_name).chain(own).collect();
    let source_names = pipelines.iter().map(|pipeline| pipeline.view().name).collect();
    let retired = bucket.journals().await?.into_iter().filter(|name| !configured.contains(name));
    let (bucket, storage) = (&bucket, &config.storage);
    let produced =
        Produced::open(bucket, storage.journal_options(), topics.clone(), config.produced_topics, source_names);
    let (produced, groups, schemas, writers, retired) = tokio::try_join!(
        produced,
        bucket.open_journal(GROUPS_JOURNAL, storage.journal_options()).err_into(),
        bucket.open_journal(registry::JOURNAL, storage.journal_options()).err_into(),
        try_join_all(pipelines.iter().map(|pipeline| pipeline.open(bucket, storage.journal_options()))).err_into(),
        try_join_all(retired.map(|name| async move { bucket.open_journal(&name, storage.journal_options()).await }))
            .err_into(),
    )?;
    let journals: Vec<_> = writers.iter().chain(&retired).map(|writer| writer.journal()).collect();
    journals.iter().for_each(|journal| topics.add(journal.clone()));
    let stopped = journals
        .iter()
        .cloned()
        .chain([groups.journal(), produced.journal(), schemas.journal()])
        .map(|journal| Box::pin(async move { journal.stopped().await }));
    let stopped = futures::future::select_all(stopped);

    node.registry.open(schemas).await?;
    tasks.spawn(node.registry.clone().close_at(stop.clone()));
    for (pipeline, writer) in pipelines.into_iter().zip(writers) {
        tasks.spawn(pipeline.run(writer, node.registry.clone(), stop.clone()));
    }
    let mut histories = Vec::new();
    for writer in retired {
        histories.push(pipeline::History::of(&writer)?);
        tasks.spawn(pipeline::keep(writer, stop.clone()));
    }
    let options =
        BrokerOptions { node_id: config.node_id, users, limits: config.limits, cluster_id: CLUSTER_ID.to_owned() };
    tasks.spawn(broker::serve(kafka, options, topics, produced, groups, stop.clone()));
    node.set_ready(histories);
    tracing::info!("serving {summary}");

    tokio::select! {
        (error, _, _) = stopped => Err(error.into()),
        Some(ended) = tasks.join_next() => {
            ended??;
            bail!("a part of the node ended by itself")
        }
    }
}
