//! `logweir run`: starts the parts of a node in order, and stops them cleanly.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::OptionFuture;
use tiered_storage::{Bucket, Inspector};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::administered::AdminVersions;
use crate::broker::{BrokerBackend, ClusterBrokers};
use crate::cluster::{Admission, JournalManager, Leaders, Membership, RpcHandlers, Service};
use crate::config::{Args, Config};
use crate::listeners::Listeners;
use crate::oidc::Issuer;
use crate::registry::Registry;
use crate::reload::{Components, LiveConfig, StoredConfig};
use crate::render::RenderScheduler;
use crate::services::groups::{self, GroupService};
use crate::services::produced::ProducedService;
use crate::services::sinks::Sinks;
use crate::services::source::{SourceService, Sources};
use crate::topics::TopicCatalog;
use crate::{http, sync};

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
    let mut running = Running::default();
    let outcome = tokio::select! {
        Err(error) = running.serve(args, config) => Err(error),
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
    live: LiveConfig,
    components: Components,
    groups: wire::Groups,
    produced: Arc<ProducedService>,
    backend: Arc<BrokerBackend>,
    broker: Arc<wire::Broker>,
    issuer: Option<Arc<Issuer>>,
    administered: AdminVersions,
    http: Arc<http::Node>,
    journals: JournalManager,
}

impl Assembly {
    async fn new(args: Args, config: &Config, bucket: Bucket, limits: wire::Limits) -> anyhow::Result<Self> {
        let stored = bucket.journals().await?;
        let leaders = Leaders::new(config.node_id);
        let registry = Registry::new(leaders.clone());
        let topics = TopicCatalog::new(registry.clone(), Some(&bucket));
        let sources = Sources::new(topics.clone(), registry.clone());
        let issuer = config.oidc.clone().map(Issuer::new).transpose()?.map(Arc::new);
        let users = wire::Users::new(Vec::new(), config.limits.failed_logins_per_minute);
        let users = Arc::new(users.trusting(issuer.clone().map(|issuer| issuer as _)));
        let administered = AdminVersions::open(&bucket, leaders.clone(), users.clone()).await?;
        let components = Components {
            users: users.clone(),
            sources: sources.clone(),
            topics: topics.clone(),
            sinks: Sinks::default(),
        };
        let live = LiveConfig::new(args, config.clone(), bucket.clone(), leaders.clone(), components.clone());

        let group_service = Arc::new(GroupService::new(config, &stored, administered.changes()));
        let groups = group_service.groups.clone();
        let produced = ProducedService::new(
            config,
            &stored,
            topics.clone(),
            sources.clone(),
            leaders.clone(),
            administered.clone(),
        );
        let produced = Arc::new(produced);
        let live_for_sources = live.clone();
        let refresh_config = move || live_for_sources.clone().refresh_briefly().boxed();
        // One for each kind of journal.
        let services: Vec<Arc<dyn Service>> = vec![
            Arc::new(SourceService::new(sources, refresh_config)),
            group_service.clone(),
            produced.clone(),
            Arc::new(registry.clone()),
        ];
        let journal_options = config.storage.journal_options();
        let journals = JournalManager::new(bucket.clone(), stored, journal_options, leaders.clone(), services);

        let scheduler = RenderScheduler::new(config.fetch_compression, config.storage.rendered_max_bytes);
        let backend = Arc::new(BrokerBackend::new(topics, Arc::new(scheduler)).with_groups(group_service));
        let cluster_id = config.cluster.as_ref().map_or(CLUSTER_ID, |cluster| &cluster.name).to_owned();
        let node = wire::Node { id: config.node_id, cluster_id };
        let traffic = Arc::<wire::Traffic>::default();
        let mut broker = wire::Broker::new(
            node,
            backend.clone(),
            produced.clone(),
            groups.clone(),
            Arc::new(administered.clone()),
            users,
            limits,
        )
        .count_in(traffic.clone())
        .write_history_on(tiered_storage::history_runtime()?);
        if config.cluster.is_some() {
            broker = broker.join(Arc::new(ClusterBrokers { leaders: leaders.clone(), groups: groups.clone() }));
        }

        let http = Arc::new(http::Node::new(
            leaders,
            live.clone(),
            components.clone(),
            registry,
            groups.clone(),
            bucket,
            traffic,
        ));
        Ok(Self {
            live,
            components,
            groups,
            produced,
            backend,
            broker: Arc::new(broker),
            issuer,
            administered,
            http,
            journals,
        })
    }
}

/// What has been started, and must be stopped.
#[derive(Default)]
struct Running {
    tasks: Tasks,
    http: Option<Arc<http::Node>>,
    journals: Option<JournalManager>,
    membership: Option<Membership>,
}

/// The servers and the background work. None ends before `stop`.
#[derive(Default)]
struct Tasks {
    set: JoinSet<()>,
    stop: CancellationToken,
}

impl Tasks {
    /// For work that has nothing to finish.
    fn spawn_until_stop(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.set.spawn(self.stop.clone().run_until_cancelled_owned(work).map(drop));
    }
}

impl Running {
    /// Returns only when the node cannot go on.
    async fn serve(&mut self, args: Args, config: Config) -> anyhow::Result<Infallible> {
        let patience = config.storage.bucket_options().patience;
        patience.set(true);
        // Opening a journal fences its last writer, so all that can be refused comes first.
        let (admission, stored_config) = admit(&config).await?;
        let Listeners { kafka, admin, peer, kafka_limits, admin_limits, summary } = Listeners::bind(&config)?;
        let assembly = Assembly::new(args, &config, admission.bucket.clone(), kafka_limits).await?;
        let Assembly { live, components, groups, produced, backend, broker, issuer, administered, http, journals } =
            assembly;
        let following = config.group_sync.as_ref().map(|it| sync::keep_following(it, http.sync.clone())).transpose()?;
        live.start(stored_config, &journals).await?;
        self.http = Some(http.clone());
        self.journals = Some(journals.clone());

        let routes = http::Routes::default();
        if let Some((cluster, (socket, me))) = config.cluster.as_ref().zip(peer) {
            let mut handlers = RpcHandlers::default();
            handlers.add(routes.clone(), http::Routes::answer_peer);
            live.add_handlers(&mut handlers);
            administered.add_handlers(&mut handlers);
            http.sync.add_handlers(&mut handlers);
            handlers.add(broker.clone(), |broker, call| async move { broker.answer_peer(call).await });
            self.membership = Some(Membership::new(admission, cluster, me, socket, handlers, journals.clone())?);
        }
        let tasks = &mut self.tasks;
        let site = http::Site { hosts: config.admin_hosts, is_loopback: config.admin.ip().is_loopback() };
        let admin = http::Server { listener: admin, users: components.users, limits: admin_limits, site };
        tasks.set.spawn(http::serve(admin, http.clone(), routes, tasks.stop.clone()));

        let membership = self.membership.as_ref();
        let serving = async {
            journals.open_new().await?;
            components.topics.read_layouts().await?;
            patience.set(false);

            tasks.set.spawn(broker.serve(kafka, tasks.stop.clone()));
            tasks.spawn_until_stop(backend.keep_evicting());
            tasks.spawn_until_stop(live.follow());
            tasks.spawn_until_stop(administered.follow());
            following.into_iter().for_each(|following| tasks.spawn_until_stop(following));
            issuer.into_iter().for_each(|issuer| tasks.spawn_until_stop(issuer.keep_fetching()));
            tasks.spawn_until_stop(components.topics.clone().keep_reviewing_views());
            tasks.spawn_until_stop(groups::keep_placing_shards(
                components.topics.clone(),
                groups.clone(),
                http.leaders.clone(),
            ));
            tasks.spawn_until_stop(groups::keep_carrying(groups.clone(), components.topics.clone()));
            tasks.spawn_until_stop(components.sinks.run(groups.clone(), components.topics.clone(), produced.clone()));
            let retention = config.limits.offsets_retention;
            tasks.spawn_until_stop(groups::keep_expiring(groups, components.topics, produced, retention));
            Err(tokio::select! {
                never = become_ready(membership, &journals, &http, &summary) => match never {},
                error = journals.run() => error,
                Some(_) = tasks.set.join_next() => anyhow!("a part of the node ended by itself"),
            })
        };
        tokio::select! {
            outcome = serving => outcome,
            Some(error) = OptionFuture::from(membership.map(Membership::run)) => Err(error),
        }
    }

    /// A node of a cluster serves its clients until others lead its journals.
    async fn stop(mut self) -> anyhow::Result<()> {
        self.http.inspect(|http| http.set_ready(false));
        if let Some(membership) = &self.membership {
            membership.leave().await;
        }
        self.tasks.stop.cancel();
        while self.tasks.set.join_next().await.is_some() {}
        OptionFuture::from(self.journals.as_ref().map(JournalManager::resign)).await.unwrap_or(Ok(()))
    }
}

/// With the configuration that the bucket had then, unless it was new.
async fn admit(config: &Config) -> anyhow::Result<(Admission, Option<StoredConfig>)> {
    let mut stored_config = None;
    let file_effect = async |bucket: &Inspector| {
        let stored = StoredConfig::read(config, |series| bucket.versions(series)).await?;
        Ok(stored_config.insert(stored).file_effect(config))
    };
    let admission = Admission::open(config, file_effect).await?;
    Ok((admission, stored_config))
}

async fn become_ready(
    membership: Option<&Membership>,
    journals: &JournalManager,
    http: &http::Node,
    addresses: &str,
) -> Infallible {
    match membership {
        Some(membership) => membership.enter().await,
        None => journals.leads_all().await,
    }
    http.set_ready(true);
    tracing::info!("serving {addresses}");
    pending().await
}
