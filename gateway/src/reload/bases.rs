//! The tables under views, as their databases have them now. An empty table, or a replica identity that has just
//! changed, is known nowhere else.

use std::collections::HashSet;
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use events::transform::Form;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::plan::DATABASES_AT_ONCE;
use super::{LiveConfig, Rejection, Survey};
use crate::config::TopicSet;
use crate::config::{Config, SourceConfig, ViewConfig};
use crate::services::source::Sources;
use crate::topics::TopicCatalog;
use crate::views::Upcoming;

/// After this a view is checked against its base's newest record, so that it can be made while a database is down.
const ANSWER_WAIT: Duration = Duration::from_secs(10);

/// For each view, the one under it that is made from captured topics. `views` has each after its base.
pub(super) fn roots(views: &[ViewConfig]) -> HashMap<&str, &ViewConfig> {
    let mut roots = HashMap::new();
    for view in views {
        roots.insert(view.name.as_str(), roots.get(view.from.as_str()).copied().unwrap_or(view));
    }
    roots
}

/// The captured topics that these are made from.
pub(super) fn topics_of<'a>(roots: impl Iterator<Item = &'a ViewConfig>) -> TopicSet {
    let mut topics = TopicSet::default();
    let mut seen = HashSet::new();
    for root in roots.filter(|root| seen.insert(&root.from)) {
        match &root.shards {
            Some(shards) => {
                topics.names.extend(shards.topics.names.iter().cloned());
                topics.patterns.extend(shards.topics.patterns.iter().cloned());
            }
            None => topics.names.extend([root.from.clone()]),
        }
    }
    topics
}

/// The captured topics under a view that is flattened, or is over many shards.
pub(super) fn without_truncates(views: &[ViewConfig]) -> TopicSet {
    let roots = roots(views);
    let chosen = views.iter().filter(|view| view.shards.is_some() || matches!(view.options.form, Some(Form::Flat(_))));
    topics_of(chosen.filter_map(|view| roots.get(view.name.as_str()).copied()))
}

/// The sources that the named views may stem from: all of them, for a pattern or a topic that is not stored yet.
pub(super) fn sources_of<'a>(
    config: &'a Config,
    views: impl Iterator<Item = &'a str>,
    sources: &Sources,
) -> Vec<&'a SourceConfig> {
    let roots = roots(&config.views);
    let topics = topics_of(views.filter_map(|view| roots.get(view).copied()));
    let owners: Option<BTreeSet<_>> =
        topics.names.iter().map(|topic| Some(sources.find_topic(topic)?.1.name.clone())).collect();
    let owners = owners.filter(|_| topics.patterns.is_empty());
    config.sources.iter().filter(|it| owners.as_ref().is_none_or(|owners| owners.contains(&it.options.name))).collect()
}

/// With a warning for each source that does not answer.
pub(super) async fn ask(sources: Vec<&SourceConfig>, stored: &Sources) -> (Upcoming, Vec<String>) {
    let mut upcoming = Upcoming::new();
    let mut warnings = Vec::new();
    for (_, answer) in survey_briefly(sources, stored).await {
        match answer {
            Ok(survey) => upcoming.extend(survey.topics),
            Err(cause) => warnings.push(format!("views are checked against stored records only, for {cause}")),
        }
    }
    (upcoming, warnings)
}

/// By name. All the databases together have [`ANSWER_WAIT`].
pub(super) async fn survey_briefly(
    sources: Vec<&SourceConfig>,
    stored: &Sources,
) -> Vec<(String, Result<Survey, Rejection>)> {
    let deadline = Instant::now() + ANSWER_WAIT;
    let asking = Vec::from_iter(sources.into_iter().map(|source| survey_until(source, stored, deadline)));
    stream::iter(asking).buffer_unordered(DATABASES_AT_ONCE).collect().await
}

async fn survey_until(
    source: &SourceConfig,
    stored: &Sources,
    deadline: Instant,
) -> (String, Result<Survey, Rejection>) {
    let name = &source.options.name;
    let answer = timeout_at(deadline, Survey::of(source, &stored.stored_state(name))).await;
    let late = |_| Err(Rejection::Unavailable(format!("source {name}: no answer in {ANSWER_WAIT:?}")));
    (name.clone(), answer.unwrap_or_else(late))
}

/// For a command that has no bucket. Gives the views that it cannot check, since no table has their base.
pub async fn check_views(
    config: &Config,
    upcoming: &Upcoming,
    topics: &TopicCatalog,
) -> Result<Vec<ViewConfig>, String> {
    let roots = roots(&config.views);
    let has_base = |view: &ViewConfig| {
        let topics = topics_of(roots.get(view.name.as_str()).copied().into_iter());
        let is_matched = topics.patterns.is_empty() || upcoming.keys().any(|name| topics.contains(name));
        is_matched && topics.names.iter().all(|name| upcoming.contains_key(name))
    };
    let (known, unknown): (Vec<_>, _) = config.views.iter().cloned().partition(has_base);
    topics.plan_views(&known, upcoming, SystemTime::now()).await.map(|_| unknown)
}

impl LiveConfig {
    /// Lets the views that a node starts with report what is wrong with them.
    pub(super) async fn judge_views(&self) {
        let components = &self.0.components;
        let version = self.current();
        let config = &version.resolved.config;
        let asked_at = SystemTime::now();
        let sources = sources_of(config, config.views.iter().map(|it| it.name.as_str()), &components.sources);
        let (upcoming, _) = ask(sources, &components.sources).await;
        let _changing = self.0.changing.lock().await;
        if self.current().number == version.number {
            components.topics.judge_views(&upcoming, asked_at);
        }
    }
}
