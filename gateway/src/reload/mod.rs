//! The configuration that changes while the node runs: sources, views, sinks and users.
//!
//! Invariant: the current version is the highest-numbered one in the bucket. A change is checked whole against the
//! version that it follows, is stored under the next number if that is still free, and only then takes effect. So a
//! refused change leaves no trace, and changes from any number of nodes form one sequence.

mod bases;
mod change;
mod effects;
mod file;
mod peers;
mod pinning;
mod plan;
mod record;
mod start;
mod survey;
mod waits;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tiered_storage::{Bucket, Series, Versions};
use tokio::sync::watch;
use utoipa::ToSchema;

pub use self::bases::check_views;
pub use self::change::{ApplyRequest, Rejection};
pub use self::pinning::{not_checked_here, other_reader};
pub use self::plan::{Plan, check_owners};
use self::record::{Origin, Record};
pub use self::start::StoredConfig;
pub use self::survey::Survey;
use crate::cluster::Leaders;
use crate::config::{Args, Config, Resolved, Withheld};
use crate::services::sinks::Sinks;
use crate::services::source::{Role, Sources};
use crate::topics::{Claim, ClaimError, TopicCatalog};
use crate::views::ViewsPlan;

/// What a version is installed in.
#[derive(Clone)]
pub struct Components {
    pub users: Arc<wire::Users>,
    pub sources: Sources,
    pub topics: TopicCatalog,
    pub sinks: Sinks,
}

impl Components {
    /// Takes the names of the views that `next` adds, before it is stored as that version.
    async fn claim_views(&self, current: &Resolved, next: &Resolved, version: u64) -> Result<(), Rejection> {
        let added = Vec::from_iter(&next.names("views") - &current.names("views"));
        self.topics.claim(&added, Claim::View { version }).await.map_err(|error| match error {
            ClaimError::Storage(error) => error.into(),
            taken => Rejection::Invalid(format!("{taken}: give the view another name")),
        })
    }
}

/// A version as this node runs it.
struct Version {
    /// 0 while the bucket has none.
    number: u64,
    record: Record,
    resolved: Resolved,
    /// The secrets that were written out, in the file or in what was applied here. They are in memory only.
    withheld: Withheld,
}

/// Clones share the configuration.
#[derive(Clone)]
pub struct LiveConfig(Arc<Shared>);

struct Shared {
    args: Args,
    /// As the node was started. Its own keys stay in force.
    local: Config,
    bucket: Bucket,
    stored: Versions,
    leaders: Leaders,
    components: Components,
    /// Changes once a version has been given to the sources, views, sinks and users.
    current: watch::Sender<Arc<Version>>,
    /// Held from the check of a change until it is installed.
    changing: tokio::sync::Mutex<()>,
    state: Mutex<ReloadState>,
}

/// How this node stands to its file and to the bucket.
#[derive(Default)]
struct ReloadState {
    /// The file's document, when it was last taken or passed over.
    file: String,
    file_error: Option<String>,
    /// The node's own keys that have changed in the file.
    restart_for: Vec<String>,
    /// Why the bucket's newest version is not in force here.
    stored_error: Option<String>,
    /// A write failed, and may have landed.
    is_unsure: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Configuration)]
pub struct Status {
    /// 0 while the bucket has none.
    version: u64,
    origin: Origin,
    #[schema(required)]
    applied_at: Option<String>,
    #[schema(required)]
    applied_by: Option<String>,
    /// The file that this node follows.
    #[schema(required)]
    file: Option<String>,
    /// Why the file, or the bucket's newest version, is not in force.
    #[schema(required)]
    error: Option<String>,
    warnings: Vec<String>,
    /// The stored YAML. It takes `describe_configs` on the cluster.
    #[schema(required)]
    pub document: Option<String>,
}

impl LiveConfig {
    /// It has no sources, views or users until [`Self::start`].
    pub fn new(args: Args, local: Config, bucket: Bucket, leaders: Leaders, components: Components) -> Self {
        let resolved = local.without_live_sections();
        let empty = Version { number: 0, record: Record::default(), resolved, withheld: Withheld::default() };
        Self(Arc::new(Shared {
            args,
            local,
            stored: bucket.versions(Series::Configuration),
            bucket,
            leaders,
            components,
            current: watch::Sender::new(Arc::new(empty)),
            changing: tokio::sync::Mutex::default(),
            state: Mutex::default(),
        }))
    }

    /// Takes up what another node has stored.
    async fn refresh(&self) {
        let _changing = self.0.changing.lock().await;
        if let Err(error) = self.catch_up().await {
            tracing::debug!("cannot look for a newer configuration: {error}");
        }
    }

    pub fn status(&self) -> Status {
        let version = self.current();
        let state = self.0.state.lock();
        let Record { document, origin, applied_at, applied_by, .. } = version.record.clone();
        let file = self.0.args.file().map(|path| path.display().to_string());
        let mut warnings: Vec<_> = version.problems().collect();
        if let Some(file) = file.as_ref().filter(|_| state.file != document && self.0.local.has_live_keys()) {
            warnings.push(format!("{file} is older than the current version; saving a change in it replaces that"));
        }
        warnings.extend(plan::restart_note(&state.restart_for));
        let error = state.file_error.clone().or_else(|| state.stored_error.clone());
        let document = Some(document);
        Status { version: version.number, origin, applied_at, applied_by, file, error, warnings, document }
    }

    fn current(&self) -> Arc<Version> {
        self.0.current.borrow().clone()
    }

    /// Returns the bucket's newest version, which is installed unless it does not suit this node. Hold `changing`.
    async fn catch_up(&self) -> tiered_storage::Result<(u64, Record)> {
        let current = self.current();
        let newer = self.0.stored.newer::<Record>(current.number).await?;
        self.0.state.lock().is_unsure = false;
        let Some((number, record)) = newer else { return Ok((current.number, current.record.clone())) };
        self.adopt(number, record.clone(), current.withheld.clone());
        Ok((number, record))
    }

    /// Installs a version that has been checked before, here or on another node. Hold `changing`.
    fn adopt(&self, number: u64, record: Record, withheld: Withheld) {
        match tokio::task::block_in_place(|| self.0.local.resolve(&record.document, &withheld)) {
            Ok(resolved) => self.install(Arc::new(Version { number, record, resolved, withheld }), None),
            Err(error) => {
                let error = format!("version {number} of the configuration is not in force on this node: {error:#}");
                if self.0.state.lock().stored_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::error!("{error}");
                }
            }
        }
    }

    /// `planned` has its views, if they were checked on this node.
    fn install(&self, version: Arc<Version>, planned: Option<ViewsPlan>) {
        let Components { users, sources, topics, sinks } = &self.0.components;
        let Resolved { config, lacking, .. } = &version.resolved;
        topics.reserve_view_names(version.number, version.resolved.names("views"));
        users.replace(config.users.0.clone());
        let without_truncates = Arc::new(bases::without_truncates(&config.views));
        let captured = config.sources.iter().map(|source| {
            let mut source = source.clone();
            source.without_truncates.clone_from(&without_truncates);
            (source.options.name.clone(), pinning::role_of(source, config))
        });
        let blocked = lacking.iter().filter(|((section, _), _)| *section == "sources");
        let blocked = blocked.map(|((_, name), problem)| (name.clone(), Role::Blocked(problem.clone())));
        sources.configure(captured.chain(blocked).collect());
        match planned {
            Some(planned) => topics.install_views(planned, &version.record.floors),
            None => topics.start_views(&config.views, &version.record.floors),
        }
        sinks.configure(&config.sinks);
        version.problems().for_each(|problem| tracing::error!("{problem}"));
        if version.number > 0 {
            tracing::info!("version {} of the configuration is in force", version.number);
        }
        self.0.state.lock().stored_error = None;
        self.0.current.send_replace(version);
    }
}

impl Version {
    fn problems(&self) -> impl Iterator<Item = String> {
        let lacking = self.resolved.lacking.iter();
        lacking.map(|((section, name), problem)| format!("{section}.{name} is out of service: {problem}"))
    }
}
