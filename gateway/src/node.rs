//! `logweir run`: starts the parts of a node in order, and stops them cleanly.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::TryFutureExt;
use tiered_storage::Bucket;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::broker::{self, BrokerOptions, Produced, Topics};
use crate::config::{Args, Config};
use crate::http;
use crate::listeners::Listeners;
use crate::live::{Live, Parts};
use crate::pipeline::{Solo, Sources};
use crate::registry::{self, Registry};
use crate::views::Views;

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

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.load()?;
    let mut signals = Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
    let outcome = tokio::select! {
        outcome = serve(args, config, &stop, &mut tasks) => outcome,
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
    args: Args,
    config: Config,
    stop: &CancellationToken,
    tasks: &mut JoinSet<anyhow::Result<()>>,
) -> anyhow::Result<()> {
    // Opening a journal fences its last writer, so all that can be refused comes first.
    let bucket = Bucket::open(&config.storage.url, config.storage.bucket_options()).await?;
    let Listeners { kafka, admin, summary } = Listeners::bind(&config)?;
    let users = Arc::new(wire::Users::new(Vec::new(), config.limits.failed_logins_per_minute));
    let site = http::Site { hosts: config.admin_hosts.clone(), is_loopback: config.admin.ip().is_loopback() };
    let admin = http::Server { listener: admin, users: users.clone(), limits: config.limits.clone(), site };
    let topics = Topics::new(config.fetch_compression);
    let registry = Registry::default();
    let sources = Sources::new(topics.clone(), registry.clone());
    let views = Views::new(topics.clone(), registry.clone());
    let parts = Parts { users: users.clone(), sources: sources.clone(), topics: topics.clone(), views: views.clone() };
    let live = Live::start(args, config.clone(), bucket.clone(), parts).await?;
    let mut versions = live.versions();
    let (shards, traffic) = (wire::Groups::new(1), Arc::<wire::Traffic>::default());
    let watched = http::Watched::new(shards.clone(), bucket.clone(), traffic.clone());
    let node = http::Node::new(
        config.node_id,
        live.clone(),
        sources.clone(),
        topics.clone(),
        views,
        registry.clone(),
        watched,
    );
    let node = Arc::new(node);
    tasks.spawn(http::serve(admin, node.clone(), stop.clone()));

    let (bucket, options) = (&bucket, || config.storage.journal_options());
    let solo = Solo { sources: sources.clone(), bucket: bucket.clone(), options: options(), stop: stop.clone() };
    solo.find_stored().await?;
    let (produced, groups, schemas, opened) = tokio::try_join!(
        Produced::open(bucket, options(), topics.clone(), config.produced_topics, sources),
        bucket.open_journal(GROUPS_JOURNAL, options()).err_into(),
        bucket.open_journal(registry::JOURNAL, options()).err_into(),
        solo.open_new().err_into(),
    )?;
    let stopped = [groups.journal(), produced.journal(), schemas.journal()];
    let mut stopped =
        futures::future::select_all(stopped.map(|journal| Box::pin(async move { journal.stopped().await })));

    registry.open(schemas).await?;
    tasks.spawn(registry.close_at(stop.clone()));
    solo.start(opened, tasks);
    let options = BrokerOptions {
        node_id: config.node_id,
        users,
        limits: config.limits,
        cluster_id: CLUSTER_ID.to_owned(),
        shards,
        traffic,
    };
    tasks.spawn(broker::serve(kafka, options, topics, produced, groups, stop.clone()));
    node.set_ready();
    tracing::info!("serving {summary}");

    tasks.spawn(live.follow(stop.clone()));

    loop {
        tokio::select! {
            (error, _, _) = &mut stopped => return Err(error.into()),
            Ok(()) = versions.changed() => solo.start(solo.open_persistently().await?, tasks),
            Some(ended) = tasks.join_next() => {
                ended??;
                bail!("a part of the node ended by itself")
            }
        }
    }
}
