//! `logweir run`: starts the parts of a node in order, and stops them cleanly.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::OptionFuture;
use tiered_storage::Bucket;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::broker::{GroupShards, Produced};
use crate::cluster::{self, Admission, Brokers, Duties, Leaders, Membership, Name, Ownership};
use crate::config::{Args, Config};
use crate::listeners::Listeners;
use crate::registry::Registry;
use crate::reload::{Live, Parts};
use crate::{http, views};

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

/// What has been started, and must be stopped.
#[derive(Default)]
struct Running {
    /// Ends `servers`.
    stop: CancellationToken,
    servers: JoinSet<()>,
    http: Option<Arc<http::Node>>,
    ownership: Option<Ownership>,
    membership: Option<Membership>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.load()?;
    let mut signals = Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let mut running = Running::default();
    let outcome = tokio::select! {
        outcome = running.serve(args, config) => outcome,
        () = signals.next() => Ok(()),
    };
    let unclean = "stopped before the last commit; the next start reads the last changes again";
    let stopped = tokio::select! {
        stopped = tokio::time::timeout(STOP_MAX, running.stop()) => stopped.unwrap_or_else(|_| Err(anyhow!(unclean))),
        () = signals.next() => Err(anyhow!(unclean)),
    };
    outcome.and(stopped).inspect(|()| tracing::info!("stopped"))
}

/// The parts of a node, joined but not started.
struct Assembly {
    live: Live,
    users: Arc<wire::Users>,
    broker: wire::Broker,
    http: Arc<http::Node>,
    ownership: Ownership,
}

impl Assembly {
    async fn new(args: Args, config: &Config, bucket: Bucket) -> anyhow::Result<Self> {
        let stored: Vec<_> = bucket.journals().await?.iter().filter_map(|name| Name::parse(name)).collect();
        let shard_count = Name::shard_count(config.cluster.is_some(), &stored);
        let leaders = Leaders::new(config.node_id);
        let registry = Registry::new(leaders.clone());
        let parts = Parts::new(config, &bucket, &registry);
        let live = Live::start(args, config.clone(), bucket.clone(), parts.clone()).await?;
        let Parts { users, sources, topics, owners, .. } = parts.clone();
        let produced = Produced::new(shard_count, owners, config.produced_topics, sources.clone(), leaders.clone());
        let (produced, groups) = (Arc::new(produced), GroupShards::new(shard_count));

        tokio::spawn(views::keep_carrying(groups.groups.clone(), topics.clone()));

        let cluster_id = config.cluster.as_ref().map_or(CLUSTER_ID, |cluster| &cluster.name).to_owned();
        let (node, traffic) = (wire::Node { id: config.node_id, cluster_id }, Arc::<wire::Traffic>::default());
        let (topics, limits) = (Arc::new(topics), config.limits.clone());
        let mut broker =
            wire::Broker::new(node, topics, produced.clone(), groups.groups.clone(), users.clone(), limits)
                .count_in(traffic.clone())
                .write_history_on(tiered_storage::history_runtime()?);
        if config.cluster.is_some() {
            broker = broker.join(Arc::new(Brokers { leaders: leaders.clone(), groups: groups.groups.clone() }));
        }
        let watched = http::Watched::new(groups.groups.clone(), bucket.clone(), traffic);
        let http = Arc::new(http::Node::new(leaders.clone(), live.clone(), parts, registry.clone(), watched));

        let options = config.storage.journal_options();
        let duties = Duties { options, live: live.clone(), sources, groups, produced, registry };
        let ownership = Ownership::new(bucket, leaders, duties, Name::own(shard_count).chain(stored).collect());
        Ok(Self { live, users, broker, http, ownership })
    }
}

impl Running {
    /// Returns only when the node cannot go on.
    async fn serve(&mut self, args: Args, config: Config) -> anyhow::Result<()> {
        // Opening a journal fences its last writer, so all that can be refused comes first.
        let admission = Admission::open(&config).await?;
        let bucket = admission.bucket.clone();
        let Listeners { kafka, admin, peer, summary } = Listeners::bind(&config)?;
        let Assembly { live, users, broker, http, ownership } = Assembly::new(args, &config, bucket).await?;
        (self.http, self.ownership) = (Some(http.clone()), Some(ownership.clone()));

        let routes = http::Routes::default();
        if let Some((cluster, (socket, me))) = config.cluster.as_ref().zip(peer) {
            let handler = cluster::handler(ownership.clone(), routes.clone());
            self.membership = Some(Membership::join(admission, cluster, me, socket, handler, ownership.clone())?);
        }
        let site = http::Site { hosts: config.admin_hosts, is_loopback: config.admin.ip().is_loopback() };
        let admin = http::Server { listener: admin, users, limits: config.limits, site };
        self.servers.spawn(http::serve(admin, http.clone(), routes, self.stop.clone()));
        ownership.open_new().await?;
        self.servers.spawn(broker.serve(kafka, self.stop.clone()));
        self.servers.spawn(live.follow(self.stop.clone()));

        let membership = self.membership.as_ref();
        let becoming_ready = async {
            match membership {
                Some(membership) => membership.enter().await,
                None => ownership.leads_all().await,
            }
            http.set_ready(true);
            tracing::info!("serving {summary}");
            pending().await
        };
        Err(tokio::select! {
            never = becoming_ready => never,
            error = ownership.run() => error,
            Some(error) = OptionFuture::from(membership.map(Membership::run)) => error,
            Some(_) = self.servers.join_next() => anyhow!("a part of the node ended by itself"),
        })
    }

    /// A node of a cluster serves its clients until others lead its journals.
    async fn stop(mut self) -> anyhow::Result<()> {
        self.http.inspect(|http| http.set_ready(false));
        if let Some(membership) = &self.membership {
            membership.leave().await;
        }
        self.stop.cancel();
        while self.servers.join_next().await.is_some() {}
        OptionFuture::from(self.ownership.as_ref().map(Ownership::resign)).await.unwrap_or(Ok(()))
    }
}
